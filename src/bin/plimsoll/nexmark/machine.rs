//! What the system says of the hardware, and of this process.

use std::num::NonZeroUsize;

pub struct Usage {
    /// User and system time, of all threads.
    pub cpu_seconds: f64,
    /// The most that was ever resident.
    pub peak_bytes: u64,
}

#[cfg(unix)]
pub fn usage() -> Option<Usage> {
    use nix::sys::resource::{UsageWho, getrusage};
    use nix::sys::time::TimeValLike;

    let usage = getrusage(UsageWho::RUSAGE_SELF).ok()?;
    let unit = if cfg!(target_vendor = "apple") { 1 } else { 1024 };
    Some(Usage {
        cpu_seconds: (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6,
        peak_bytes: u64::try_from(usage.max_rss()).ok()? * unit,
    })
}

#[cfg(not(unix))]
pub fn usage() -> Option<Usage> {
    None
}

pub fn cores() -> NonZeroUsize {
    std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN)
}

pub fn processor() -> Option<String> {
    entry("/proc/cpuinfo", "model name").or_else(|| sysctl("machdep.cpu.brand_string"))
}

pub fn memory_bytes() -> Option<u64> {
    match entry("/proc/meminfo", "MemTotal") {
        Some(text) => Some(text.strip_suffix(" kB")?.parse::<u64>().ok()? * 1024),
        None => sysctl("hw.memsize")?.parse().ok(),
    }
}

/// From a file of lines such as `key: value`.
fn entry(path: &str, key: &str) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?;
    let (_, value) = text.lines().find(|line| line.starts_with(key))?.split_once(':')?;
    Some(value.trim().to_owned())
}

fn sysctl(name: &str) -> Option<String> {
    let output = std::process::Command::new("sysctl").args(["-n", name]).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
