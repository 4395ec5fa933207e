//! The stateful operators of one worker, each under the name by which a checkpoint knows it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::{Rc, Weak};

use serde::{Deserialize, Serialize};

use super::driver::{Logic, Operator};
use super::exchange::Inlet;
use super::saved::{Restoring, Saving};
use crate::error::{Error, Result, Span};
use crate::plan::{self, Node};
use crate::sql;
use crate::types::Blob;

/// What one worker has saved of one operator.
#[derive(Serialize, Deserialize)]
pub(crate) struct Section {
    identity: String,
    /// The types of its input and its output, and its key.
    layout: String,
    /// None if it had ended.
    entries: Option<Blob>,
}

#[derive(Default)]
pub(crate) struct Registry {
    members: Vec<Member>,
    /// How many operators have had each name.
    namesakes: HashMap<String, usize>,
}

pub(super) struct Member {
    identity: String,
    layout: String,
    /// Such as "the Join", and its place.
    title: String,
    span: Span,
    /// An operator is dropped when it ends, unless it is `kept`.
    operator: Weak<RefCell<Box<dyn Operator>>>,
    _kept: Option<Logic>,
}

impl Registry {
    /// Names the operator of `node`, or its helper `part`. The name follows from the kind of operator
    /// and the SQL that it stands for, and not from its place in the plan, which an optimiser may change.
    pub(super) fn name(&mut self, node: &Node, part: &str, inlets: &[Inlet]) -> Member {
        let name = format!("{}{part} {}", plan::name(node), sql::digest(node.span.text()));
        let namesakes = self.namesakes.entry(name.clone()).or_default();
        *namesakes += 1;
        let list =
            |types: &[_]| types.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let inlets = inlets.iter().map(|it| format!("({}) by {:?} ", list(&it.types), it.keys));
        Member {
            identity: format!("{name} {namesakes}"),
            layout: format!("{}gives ({})", String::from_iter(inlets), list(&node.types())),
            title: format!("the {}", plan::name(node)),
            span: node.span.clone(),
            operator: Weak::new(),
            _kept: None,
        }
    }

    /// `operator` is None if it has ended.
    pub(super) fn add(&mut self, member: Member, operator: Option<&Logic>) {
        self.members.push(Member {
            operator: operator.map_or_else(Weak::new, Rc::downgrade),
            _kept: operator.filter(|it| it.borrow().outlives_input()).cloned(),
            ..member
        });
    }

    /// One at a time, so that only one operator's state is in memory twice.
    pub fn save(&self) -> impl Iterator<Item = Result<Section>> {
        self.members.iter().map(|Member { identity, layout, title, span, operator, .. }| {
            let save = |operator: Logic| {
                let mut out = Saving::default();
                operator.borrow().save(&mut out);
                out.finish()
                    .map(Blob)
                    .map_err(|it| it.context(format!("cannot save {title}")).at(span))
            };
            let entries = operator.upgrade().map(save).transpose()?;
            Ok(Section { identity: identity.clone(), layout: layout.clone(), entries })
        })
    }
}

impl Member {
    /// False if the operator had ended.
    pub fn restore(
        &self,
        operator: &mut dyn Operator,
        sections: &[Section],
        inlets: &[Inlet],
        (worker, workers): (usize, usize),
    ) -> Result<bool> {
        let own: Vec<_> = sections.iter().filter(|it| it.identity == self.identity).collect();
        let parts: Vec<_> = own.iter().flat_map(|it| &it.entries).map(|it| &it.0[..]).collect();
        let outcome = match own.first() {
            None => Err(Error::data("the checkpoint has no state for it")),
            Some(saved) if saved.layout != self.layout => Err(Error::data(format!(
                "it was saved as {}, and is now {}",
                saved.layout, self.layout
            ))),
            Some(_) if parts.is_empty() => Ok(false),
            Some(_) => {
                operator.restore(&Restoring { parts, inlets, worker, workers }).map(|()| true)
            }
        };
        outcome
            .map_err(|error| error.context(format!("cannot restore {}", self.title)).at(&self.span))
    }
}
