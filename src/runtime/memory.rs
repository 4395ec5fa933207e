//! Stops a job before the system does, and says which operator has grown.
//!
//! The measure is the resident size of the process, which only Linux tells this way.

use std::fs;
use std::time::{Duration, Instant};

use super::{Job, metrics, report};
use crate::error::{Error, Result};

const PERIOD: Duration = Duration::from_millis(100);

/// In bytes, from a line such as `VmRSS: 1024 kB`.
fn read_size(path: &str, label: &str) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    let number =
        text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?;
    number.parse::<u64>().ok()?.checked_mul(1024)
}

/// The memory of the machine, or the limit of the process's control group if that is less.
fn available() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = groups.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or("/");
    let files = std::path::Path::new(group)
        .ancestors()
        .map(|it| format!("/sys/fs/cgroup{}/memory.max", it.display()));
    let files = files.chain(["/sys/fs/cgroup/memory/memory.limit_in_bytes".to_owned()]);
    let limits = files.filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok());
    limits.chain(read_size("/proc/meminfo", "MemTotal:")).min()
}

pub(super) struct MemoryGuard {
    limit: Option<u64>,
    last: Option<Instant>,
}

impl MemoryGuard {
    pub fn new(job: &Job) -> MemoryGuard {
        MemoryGuard {
            limit: job.shared.plan.settings.memory_limit.or_else(|| Some(available()? / 5 * 4)),
            last: None,
        }
    }

    pub fn check(&mut self, job: &Job) -> Result<()> {
        if self.last.is_some_and(|last| last.elapsed() < PERIOD) {
            return Ok(());
        }
        self.last = Some(Instant::now());
        let Some(limit) =
            self.limit.filter(|&limit| read_size("/proc/self/status", "VmRSS:") > Some(limit))
        else {
            return Ok(());
        };
        let mut error = Error::data(format!(
            "the process uses more than its limit of {} MB of memory",
            limit >> 20
        ));
        let sizes = job
            .shared
            .plan
            .nodes()
            .into_iter()
            .map(|node| (metrics::of(job, &node).state_size, node));
        if let Some((size, node)) =
            sizes.filter(|(size, _)| *size > 0).max_by_key(|(size, _)| *size)
        {
            let largest = format!(
                "the largest state is that of {}, with {size} keys and rows",
                report::describe(&node)
            );
            error = Error::data(format!("{}; {largest}", error.message()))
                .at(&node.span)
                .help("bound that state with a window, an interval or 'table.exec.state.ttl'");
        }
        Err(error.help("or raise the limit: SET 'plimsoll.memory.limit'"))
    }
}
