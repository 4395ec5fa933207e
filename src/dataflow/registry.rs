//! The stateful operators of one worker, each under the name by which a checkpoint knows it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::{Rc, Weak};

use serde::{Deserialize, Serialize};

use super::exchange::Inlet;
use super::operator::{Operator, SharedOperator};
use super::progress::Demand;
use super::saved::{Restoring, Saving, WorkerPlace};
use crate::error::{Error, Result, Span};
use crate::plan::{self, Node};
use crate::sql;
use crate::types::Blob;

/// What tells the [`Keeper`](super::differential::Keeper) of a node's input from the node's own operator.
pub(super) const KEEPER: &str = "/input";

/// What one worker has saved of one operator.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Section {
    pub(super) identity: String,
    /// The types of its input and its output, and its key.
    pub(super) layout: String,
    /// None if it had ended.
    pub(super) entries: Option<Blob>,
}

/// Gives each operator its identity, in the order in which they are built.
#[derive(Default)]
pub(super) struct Identities {
    /// How many operators have had each name.
    namesakes: HashMap<String, usize>,
}

impl Identities {
    /// That of the operator of `node`, or of its helper `part`. It follows from the kind of operator and the SQL
    /// that it stands for, and not from its place in the plan, which an optimiser may change.
    pub fn next(&mut self, node: &Node, part: &str) -> String {
        let name = format!("{}{part} {}", plan::name(node), sql::digest(node.span.text()));
        let namesakes = self.namesakes.entry(name.clone()).or_default();
        *namesakes += 1;
        format!("{name} {namesakes}")
    }
}

/// See [`Section::layout`].
pub(super) fn layout(node: &Node, inlets: &[Inlet]) -> String {
    let list = |types: &[_]| types.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let inlets =
        inlets.iter().map(|inlet| format!("({}) by {:?} ", list(&inlet.types), inlet.keys));
    format!("{}gives ({})", String::from_iter(inlets), list(&node.types()))
}

#[derive(Default)]
pub(crate) struct Registry {
    members: Vec<Member>,
    identities: Identities,
}

pub(super) struct Member {
    identity: String,
    layout: String,
    /// Such as "the Join", and its place.
    title: String,
    span: Span,
    demand: Demand,
    /// An operator is dropped when it ends, unless it is `_kept`.
    operator: Weak<RefCell<Box<dyn Operator>>>,
    _kept: Option<SharedOperator>,
}

/// What a checkpoint says of an operator.
#[derive(PartialEq)]
pub(super) enum Restored {
    Running,
    Ended,
}

impl Registry {
    /// Names the operator of `node`, or its helper `part`.
    pub(super) fn name(
        &mut self,
        node: &Node,
        part: &str,
        inlets: &[Inlet],
        demand: Demand,
    ) -> Member {
        Member {
            identity: self.identities.next(node, part),
            layout: layout(node, inlets),
            title: format!("the {}", plan::name(node)),
            span: node.span.clone(),
            demand,
            operator: Weak::new(),
            _kept: None,
        }
    }

    /// `operator` is None if it has ended.
    pub(super) fn add(&mut self, mut member: Member, operator: Option<&SharedOperator>) {
        if let Some(operator) = operator {
            member.operator = Rc::downgrade(operator);
            if operator.borrow().outlives_input() {
                member._kept = Some(Rc::clone(operator));
            }
        }
        self.members.push(member);
    }

    /// One at a time, so that only one operator's state is in memory twice.
    pub fn save(&self) -> impl Iterator<Item = Result<Section>> {
        self.members.iter().map(Member::save)
    }
}

impl Member {
    fn save(&self) -> Result<Section> {
        let mut entries = None;
        // An operator under a satisfied LIMIT counts as ended on every worker, even where it has yet to notice.
        if let Some(operator) = self.operator.upgrade()
            && self.demand.is_wanted()
        {
            let mut out = Saving::default();
            operator.borrow().save(&mut out);
            let failed =
                |error: Error| error.context(format!("cannot save {}", self.title)).at(&self.span);
            entries = Some(Blob(out.finish().map_err(failed)?));
        }
        Ok(Section { identity: self.identity.clone(), layout: self.layout.clone(), entries })
    }

    pub fn restore(
        &self,
        operator: &mut dyn Operator,
        sections: &[Section],
        inlets: &[Inlet],
        place: WorkerPlace,
    ) -> Result<Restored> {
        let own: Vec<_> = sections.iter().filter(|it| it.identity == self.identity).collect();
        let parts: Vec<_> = own.iter().flat_map(|it| &it.entries).map(|it| &it.0[..]).collect();
        let outcome = match own.first() {
            None => Err(Error::data("the checkpoint has no state for it")),
            Some(saved) if saved.layout != self.layout => Err(Error::data(format!(
                "it was saved as {}, and is now {}",
                saved.layout, self.layout
            ))),
            Some(_) if parts.is_empty() => Ok(Restored::Ended),
            Some(_) => {
                operator.restore(&Restoring { parts, inlets, place }).map(|()| Restored::Running)
            }
        };
        outcome
            .map_err(|error| error.context(format!("cannot restore {}", self.title)).at(&self.span))
    }
}
