//! How a session finds the checkpoint of a statement, and plans it to fit.

use std::sync::Arc;

use super::statement::Prepared;
use super::{Job, Session, Statement};
use crate::catalog::{Catalog, Planning};
use crate::error::Result;
use crate::plan::JobPlan;
use crate::runtime::{Durable, Roster, explain, guarded, savepoint_folder, state_folder};
use crate::storage::Location;
use crate::sync::lock;

/// The catalog before a statement and after it. A CREATE TABLE AS changes it.
#[derive(Clone, Copy)]
struct Around<'a> {
    before: &'a Catalog,
    after: &'a Catalog,
}

impl Session {
    /// The state folder of a job that keeps checkpoints, and its plan as checkpoints would have it.
    pub(super) fn upcoming(&self, mut plan: JobPlan) -> Result<Option<(Location, JobPlan)>> {
        match state_folder(&plan.settings, &self.options)? {
            Some(state) if plan.can_be_resumed() => {
                plan.sort_calls();
                Ok(Some((state, plan)))
            }
            _ => Ok(None),
        }
    }

    /// `plan` is that of the statement without any checkpoint, and has left the catalog as it is in `after`.
    pub(super) fn start(
        &self,
        statement: &Statement,
        plan: JobPlan,
        after: &Catalog,
    ) -> Result<Job> {
        let mut roster = lock(&self.roster).clone();
        let (plan, durable) =
            self.fit(statement, plan, Around { before: &self.catalog, after }, &mut roster)?;
        let job = Job::start(plan, durable, &self.options, &self.engine)?;
        *lock(&self.roster) = roster;
        Ok(job)
    }

    fn fit(
        &self,
        statement: &Statement,
        plan: JobPlan,
        around: Around,
        roster: &mut Roster,
    ) -> Result<(JobPlan, Option<Durable>)> {
        if !plan.can_be_resumed() {
            return Ok((plan, None));
        }
        let upcoming = self.upcoming(plan.clone())?;
        let savepoint = savepoint_folder(&plan.settings, upcoming.is_some())?;
        let Some((state, mut plan)) = upcoming else { return Ok((plan, None)) };
        let claim = roster.claim(&state, savepoint.as_ref(), &plan)?;
        let plan_as = |planning: &Planning| -> Result<JobPlan> {
            let mut catalog = around.before.clone();
            catalog.settings.plan_as(planning);
            let mut plan = statement.plan(&mut catalog)?;
            plan.sort_calls();
            Ok(plan)
        };
        let planning = claim.planning(&plan);
        if planning != Planning::default() {
            plan = plan_as(&planning)?;
        }
        if claim.lacks(&plan) > 0 && !planning.keeps_all_keys {
            // A new condition on the keys of an operator need not be moved below it, where it would change its state.
            let other = plan_as(&Planning { keeps_all_keys: true, ..planning });
            plan =
                other.ok().filter(|other| claim.lacks(other) < claim.lacks(&plan)).unwrap_or(plan);
        }
        plan.script = Some(Arc::new(statement.snapshot(around.after)));
        Ok((plan, Some(Durable { claim, catalog: around.after.clone() })))
    }

    /// Says what a script would do with the checkpoints in the state folder. It gives the plan of each query and
    /// `INSERT`, in which each operator with state is marked as kept, rebuilt or empty, with what would be dropped and what
    /// would be refused. It runs nothing, and changes neither the folder nor the session.
    pub fn explain_resumption(&self, statements: &[Statement]) -> Result<String> {
        let (mut catalog, mut jobs) = (self.catalog.clone(), Vec::new());
        guarded(|| {
            for statement in statements {
                let before = catalog.clone();
                if let Prepared::Planned(plan) = statement.prepare(&mut catalog)?
                    && !plan.digest.is_empty()
                {
                    jobs.push((statement, *plan, before, catalog.clone()));
                }
            }
            let mut roster = lock(&self.roster).clone();
            let upcoming =
                jobs.iter().filter_map(|(_, plan, ..)| self.upcoming(plan.clone()).transpose());
            roster.expect(&upcoming.collect::<Result<Vec<_>>>()?);
            let (mut texts, mut notes) = (Vec::new(), String::new());
            for (statement, plan, before, after) in jobs {
                match self.fit(
                    statement,
                    plan,
                    Around { before: &before, after: &after },
                    &mut roster,
                )? {
                    (plan, Some(Durable { claim, catalog })) => {
                        texts.push(explain(&plan, &claim, &catalog)?);
                        notes.extend(claim.notes.iter().map(|note| format!("Note: {note}\n")));
                    }
                    (plan, None) => texts.push(format!("A job without checkpoints\n{plan}")),
                }
            }
            if !notes.is_empty() {
                texts.push(notes);
            }
            Ok(texts.join("\n"))
        })
    }
}
