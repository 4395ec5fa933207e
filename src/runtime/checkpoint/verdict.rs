//! Says what becomes of a job's state under a changed script.

use std::fmt::Write;
use std::sync::Arc;

use super::resumption::Resumption;
use super::roster::Claim;
use super::store::Store;
use crate::catalog::Catalog;
use crate::error::Result;
use crate::plan::*;
use crate::runtime::bookmarks::SavedTable;
use crate::runtime::feed::recognize;
use crate::runtime::report::{count, describe, show_in_zone};
use crate::types::NO_WATERMARK;

fn nodes_with(resumption: &Resumption, plan: &JobPlan, fate: Fate) -> Vec<Plan> {
    let mut nodes = plan.nodes();
    nodes.retain(|node| resumption.change.fates.get(&node.id()) == Some(&fate));
    nodes
}

/// The operators of the checkpoint whose state no operator takes.
fn dropped<'a>(resumption: &'a Resumption, plan: &JobPlan) -> Vec<&'a OperatorOutline> {
    let kept = resumption.kept(plan);
    resumption.earlier.outline.operators.iter().filter(|it| !kept.contains(&it.identity)).collect()
}

/// What a catch-up is about to do.
pub(in crate::runtime) fn announcement(catch_up: &JobPlan) -> String {
    let mut tables = Vec::new();
    for node in catch_up.nodes() {
        let reading = catch_up.readings.get(&node.id());
        if let (Operator::Scan(scan), Some(Reading::Again { .. })) = (&node.op, reading)
            && !scan.is_literal
        {
            tables.push(format!("`{}`", scan.table));
        }
    }
    tables.sort();
    tables.dedup();
    let from = match tables.is_empty() {
        true => "the state that is kept".to_owned(),
        false => format!("{} again, as far as the job has read", tables.join(", ")),
    };
    format!(
        "the script has changed; the changed part catches up by reading {from}, and then the job goes on"
    )
}

pub(super) fn notes(resumption: &Resumption, plan: &JobPlan) -> Vec<String> {
    let (change, earlier) = (&resumption.change, &resumption.earlier);
    let rebuilt = [Fate::RebuiltFromState, Fate::RebuiltFromHistory]
        .map(|it| nodes_with(resumption, plan, it).len());
    let (kept, rebuilt, dropped) =
        (resumption.kept(plan).len(), rebuilt[0] + rebuilt[1], dropped(resumption, plan).len());
    let is_same = dropped == 0
        && change.outputs.len() == earlier.outline.outputs.len()
        && change.outputs.iter().all(|output| !output.differs);
    if is_same {
        return Vec::new();
    }
    let mut note = "the script has changed".to_owned();
    for (operators, fate) in [(kept, "kept"), (rebuilt, "rebuilt"), (dropped, "dropped")] {
        if operators > 0 {
            note += &format!("; the state of {} is {fate}", count(operators as u64, "operator"));
        }
    }
    vec![note]
}

pub(super) fn warnings(resumption: &Resumption, plan: &JobPlan) -> Vec<String> {
    let meanings = Meanings::of(plan);
    let mut warnings = Vec::new();
    for node in nodes_with(resumption, plan, Fate::Empty) {
        let scans = post_order([&node]).into_iter().filter(|it| it.inputs.is_empty());
        let names: Vec<_> = scans.map(|scan| meanings.scan_name(&scan).clone()).collect();
        let tables: Vec<_> =
            resumption.earlier.tables.iter().filter(|it| names.contains(&it.label.name)).collect();
        let lack = short_windows(&node, &tables, plan)
            .unwrap_or_else(|| "its results lack the rows that the job has read so far".to_owned());
        warnings.push(format!("{} starts empty, so {lack}", describe(&node)));
    }
    let (earlier, outline) = (&resumption.earlier, Outline::of(plan, &meanings));
    for (change, output) in
        resumption.change.outputs.iter().zip(&outline.outputs).filter(|(it, _)| it.is_corrected)
    {
        let has_come_back =
            output.table.as_ref().is_some_and(|name| earlier.former_sinks.contains(name));
        match change.predecessor {
            Some(number) if earlier.writers[number].is_mixed => warnings.push(format!(
                "{} was not corrected at an earlier change, so it keeps any row that only the scripts before that have written",
                output.describe()
            )),
            None if has_come_back => warnings.push(format!(
                "{} has been in this job before, and gets the rows of that time again",
                output.describe()
            )),
            _ => {}
        }
    }
    warnings.extend(resumption.change.warnings.iter().cloned());
    warnings
}

/// Which windows of an operator have had rows and have not closed. None unless it has windows.
fn short_windows(node: &Node, tables: &[&SavedTable], plan: &JobPlan) -> Option<String> {
    let windows = match &node.op {
        Operator::Aggregate(aggregation) => &aggregation.windowing()?.windows,
        Operator::TopN(TopN { strategy: TopNStrategy::Window { windows, .. }, .. })
        | Operator::Join(Join { strategy: JoinStrategy::Window { windows, .. }, .. }) => windows,
        _ => return None,
    };
    let all = Some("its windows that are open now will be short".to_owned());
    let (mut watermark, mut latest) = (i64::MAX, NO_WATERMARK);
    for table in tables.iter().filter(|table| !table.has_ended()) {
        let Some(delay) = table.label.time.and_then(|time| time.delay) else { return all };
        let reached =
            table.partitions.iter().map(|it| it.generator.reached()).fold(table.greatest, i64::max);
        (watermark, latest) =
            (watermark.min(table.watermark), latest.max(reached.saturating_add(delay)));
    }
    if node.op.domain() != Some(Domain::Event)
        || watermark == i64::MAX
        || latest < -Windows::MAX_MILLIS
    {
        return all;
    }
    let show = |wall| show_in_zone(wall, false, &plan.settings.zone);
    let last = windows.ends(latest).1;
    Some(match (windows.shape, watermark) {
        (Shape::Session { .. }, _) => {
            format!("its sessions that begin before {} may be short", show(last))
        }
        (_, NO_WATERMARK) => format!("its windows that end by {} will be short", show(last)),
        _ => match windows.ends(watermark + 1).0 {
            first if first >= last => {
                format!("its window that ends at {} will be short", show(last))
            }
            first => {
                format!("its windows that end from {} to {} will be short", show(first), show(last))
            }
        },
    })
}

/// The plan of a job, with what would become of the state of each operator. It changes nothing.
pub(crate) fn explain(plan: &JobPlan, claim: &Claim, catalog: &Catalog) -> Result<String> {
    let Some(folder) = claim.saved_in() else {
        return Ok(format!("A new job, which starts without state in {}\n{plan}", claim.folder));
    };
    let resumption =
        Resumption::work_out(&Arc::new(Store::unlocked(folder.to_owned())), plan, Some(catalog))?;
    let (change, earlier, meanings) = (&resumption.change, &resumption.earlier, Meanings::of(plan));
    let is_finished = if resumption.is_finished() { ", which has finished" } else { "" };
    let mut text = format!("From checkpoint {} in {folder}{is_finished}\n", earlier.number);
    let remark = |node: &Plan| {
        let Some(fate) = change.fates.get(&node.id()) else { return String::new() };
        let saved = earlier.outline.operator(meanings.identity(node));
        let verdict = match fate {
            Fate::Kept if saved.is_none() => "read anew",
            Fate::Kept if saved.is_some_and(|it| it.ttls != node.op.ttls()) => {
                "kept, under the new TTL"
            }
            Fate::Kept => "kept",
            Fate::New => "new",
            Fate::RebuiltFromState => "rebuilt from the state that is kept",
            Fate::RebuiltFromHistory => "rebuilt from history",
            Fate::Empty => "starts empty",
        };
        format!(" [{verdict}]")
    };
    let _ = plan.write(&remark, &mut text);
    for operator in dropped(&resumption, plan) {
        let _ = writeln!(text, "Dropped: {}", operator.title);
    }
    for (output, now) in change.outputs.iter().zip(Outline::of(plan, &meanings).outputs) {
        let verdict = match output {
            OutputChange { predecessor: None, is_corrected: true, .. } => {
                "Added, with what it would have given so far"
            }
            OutputChange { predecessor: None, .. } => "Added",
            OutputChange { is_corrected: true, .. } => "Brought to the new result",
            OutputChange { differs: true, .. } => "Changed from here on",
            _ => continue,
        };
        let _ = writeln!(text, "{verdict}: {}", now.describe());
    }
    for (number, output) in earlier.outline.outputs.iter().enumerate() {
        if change.outputs.iter().all(|it| it.predecessor != Some(number)) {
            let _ = writeln!(text, "Removed: {}", output.describe());
        }
    }
    for warning in warnings(&resumption, plan) {
        let _ = writeln!(text, "Warning: {warning}");
    }
    let refusal = change
        .refusal
        .clone()
        .or_else(|| recognize(plan, &earlier.tables, resumption.is_finished()).err());
    if let Some(refusal) = refusal {
        let _ = writeln!(text, "Refused: {}", refusal.message());
        for help in refusal.advice() {
            let _ = writeln!(text, "  {help}");
        }
    }
    Ok(text)
}
