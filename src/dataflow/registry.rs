//! The stateful operators of one worker, each under the name by which a checkpoint knows it. Through this their
//! state is saved, resumed and spilled.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::disk::{Disk, SavedTable};
use super::exchange::Inlet;
use super::hash::owned_hashes;
use super::meter::Footprint;
use super::operator::{Operator, SharedOperator};
use super::progress::Demand;
use super::saved::{FormerTtl, Restoring, Saving, WorkerPlace};
use super::state::Container;
use crate::error::{Error, Result, Span};
use crate::plan::{self, Node, NodeId};
use crate::types::Blob;

/// The identity of the [`Keeper`](super::differential::Keeper) of one of the inputs of an operator.
pub(super) fn keeper_identity(operator: &str, input: usize) -> String {
    format!("{operator}/input {input}")
}

/// What one worker has saved of one operator.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Section {
    pub(super) identity: String,
    /// The types of its input and its output, and its key.
    pub(super) layout: String,
    /// The state that is in no container. None if it had ended.
    pub(super) entries: Option<Blob>,
    /// The tables of its containers, in their order.
    pub(super) tables: Vec<SavedTable>,
    /// About how many keys and rows it had.
    pub held: u64,
}

impl Section {
    /// The identity of the plan's operator that it belongs to.
    pub fn operator(&self) -> &str {
        self.identity.split('/').next().unwrap_or_default()
    }

    pub fn has_ended(&self) -> bool {
        self.entries.is_none()
    }

    /// About how many bytes of the checkpoint are its own.
    pub fn bytes(&self) -> u64 {
        let entries = self.entries.as_ref().map_or(0, |entries| entries.0.len() as u64);
        entries + self.tables.iter().map(SavedTable::bytes).sum::<u64>()
    }

    /// The names of the segments that it lists.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.tables.iter().flat_map(SavedTable::files)
    }
}

/// See [`Section::layout`].
pub(super) fn layout(node: &Node, inlets: &[Inlet]) -> String {
    let list = |types: &[_]| types.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let inlets =
        inlets.iter().map(|inlet| format!("({}) by {:?} ", list(&inlet.types), inlet.keys));
    format!("{}gives ({})", String::from_iter(inlets), list(&node.types()))
}

pub(crate) struct Registry {
    members: Vec<Member>,
    /// The processing time at which the job started.
    pub(super) started_at: i64,
    disk: Arc<Disk>,
    /// See [`Restoring::loads`].
    bytes_to_load: Rc<Cell<u64>>,
}

pub(super) struct Member {
    node: NodeId,
    identity: String,
    layout: String,
    /// False for one that checkpoints leave out.
    is_saved: bool,
    /// Such as "the Join", and its place.
    title: String,
    span: Span,
    demand: Demand,
    disk: Arc<Disk>,
    bytes_to_load: Rc<Cell<u64>>,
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
    /// With a `folder` the job's checkpoints are kept, there. A resume reads up to `bytes_to_load` of them at once.
    pub fn new(folder: Option<PathBuf>, bytes_to_load: u64, now: i64) -> Registry {
        let disk = Disk::new(folder);
        let bytes_to_load = Rc::new(Cell::new(bytes_to_load));
        Registry { bytes_to_load, members: Vec::new(), started_at: now, disk }
    }

    /// For the operator of `node`, or a helper of that.
    pub(super) fn name(
        &self,
        node: &Node,
        identity: String,
        is_saved: bool,
        inlets: &[Inlet],
        demand: Demand,
    ) -> Member {
        Member {
            node: node.id(),
            identity,
            is_saved,
            layout: layout(node, inlets),
            title: format!("the {}", plan::name(node)),
            span: node.span.clone(),
            demand,
            disk: Arc::clone(&self.disk),
            bytes_to_load: Rc::clone(&self.bytes_to_load),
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

    /// Writes what has changed in the containers, and gives each operator's part of the checkpoint with this token.
    pub fn save(&self, token: u64) -> Result<Vec<Section>> {
        self.tidy()?;
        let sections = self.members.iter().filter(|it| it.is_saved).map(Member::save).collect();
        self.disk.note_checkpoint(token);
        sections
    }

    /// See [`Operator::conclude`].
    pub fn conclude(&self) -> Result<()> {
        let mut operators = self.members.iter().filter_map(Member::running);
        operators.try_for_each(|operator| operator.borrow_mut().conclude())
    }

    /// Calls `visit` with each container. It must be called between epochs.
    fn each_container(
        &self,
        visit: &mut dyn FnMut(&mut dyn Container) -> Result<()>,
    ) -> Result<()> {
        for member in &self.members {
            let Some(operator) = member.running() else { continue };
            for (_, container) in operator.borrow_mut().containers() {
                visit(container).map_err(|error| member.cannot("keep the state of", error))?;
            }
        }
        Ok(())
    }

    /// Looks after the merges on disk.
    pub fn tidy(&self) -> Result<()> {
        self.each_container(&mut |container| {
            if container.wants_to_write() {
                container.write_changes()?;
            }
            container.tables(&mut |table| table.tidy())
        })
    }

    /// About how much memory each container takes.
    pub fn sizes(&self) -> Result<Vec<usize>> {
        let mut sizes = Vec::new();
        self.each_container(&mut |container| {
            sizes.push(container.bytes());
            Ok(())
        })?;
        Ok(sizes)
    }

    /// It can be called at any time at which no operator runs.
    pub fn footprints(&self) -> Result<HashMap<NodeId, Footprint>> {
        let mut footprints: HashMap<NodeId, Footprint> = HashMap::new();
        for member in &self.members {
            let footprint = footprints.entry(member.node).or_default();
            let Some(operator) = member.running() else { continue };
            for (_, container) in operator.borrow_mut().containers() {
                footprint.memory += container.bytes() as u64;
                container.tables(&mut |table| {
                    footprint.disk += table.bytes();
                    Ok(())
                })?;
            }
        }
        Ok(footprints)
    }

    /// Moves to disk each container that takes at least this much memory.
    pub fn spill(&self, least_bytes: usize) -> Result<()> {
        self.each_container(&mut |container| {
            if container.bytes() >= least_bytes { container.spill() } else { Ok(()) }
        })
    }
}

impl Member {
    /// An operator under a satisfied LIMIT counts as ended on every worker, even where it has yet to notice.
    fn running(&self) -> Option<SharedOperator> {
        if self.demand.is_wanted() { self.operator.upgrade() } else { None }
    }

    fn cannot(&self, action: &str, error: Error) -> Error {
        error.context(format!("cannot {action} {}", self.title)).at(&self.span)
    }

    fn save(&self) -> Result<Section> {
        let (identity, layout) = (self.identity.clone(), self.layout.clone());
        let mut section = Section { identity, layout, entries: None, tables: Vec::new(), held: 0 };
        if let Some(operator) = self.running() {
            save_into(&mut section, &mut **operator.borrow_mut())
                .map_err(|it| self.cannot("save", it))?;
        }
        Ok(section)
    }

    /// Gives the operator's containers their place on disk.
    pub fn attach(
        &self,
        operator: &mut dyn Operator,
        inlet: &Inlet,
        place: WorkerPlace,
    ) -> Result<()> {
        let workers = if inlet.keys.is_empty() { 1 } else { place.workers };
        for (_, container) in operator.containers() {
            container.route_by(inlet);
            container.tables(&mut |table| {
                table.attach(&self.disk, owned_hashes(place.index, workers));
                table.is_saved &= self.is_saved;
                Ok(())
            })?;
        }
        Ok(())
    }

    pub fn restore(
        &self,
        operator: &mut dyn Operator,
        sections: &[Section],
        inlets: &[Inlet],
        place: WorkerPlace,
        former_ttl: Option<FormerTtl>,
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
            Some(_) => resume(
                operator,
                &own,
                &Restoring { parts, inlets, place, bytes_to_load: &self.bytes_to_load, former_ttl },
            )
            .map(|()| Restored::Running),
        };
        outcome.map_err(|error| self.cannot("restore", error))
    }
}

fn save_into(section: &mut Section, operator: &mut dyn Operator) -> Result<()> {
    for (_, container) in operator.containers() {
        let mut is_saved = false;
        container.tables(&mut |table| {
            is_saved |= table.is_saved;
            Ok(())
        })?;
        if is_saved {
            container.write_changes()?;
        }
        container.tables(&mut |table| {
            section.tables.push(table.save());
            Ok(())
        })?;
    }
    section.held = operator.held() as u64;
    let mut out = Saving::default();
    operator.save(&mut out);
    section.entries = Some(Blob(out.finish()?));
    Ok(())
}

/// `sections` has what each worker has saved of the operator.
fn resume(operator: &mut dyn Operator, sections: &[&Section], from: &Restoring) -> Result<()> {
    let mut place = 0;
    for (number, container) in operator.containers() {
        container.tables(&mut |table| {
            let saved: Vec<_> = sections.iter().filter_map(|it| it.tables.get(place)).collect();
            place += 1;
            table.resume(&saved)
        })?;
        container.resume(from, number)?;
    }
    operator.restore(from)
}
