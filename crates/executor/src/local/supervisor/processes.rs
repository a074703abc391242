//! What `/proc` says about the processes below a supervisor.

use std::fs;

use rustix::param::page_size;
use rustix::process::{Pid, Signal, getpid};

/// This looks at every process of the machine. Unlike [`descendants`], it misses none that is a child throughout.
pub fn own_children() -> impl Iterator<Item = Pid> {
    let own_pid = getpid().as_raw_nonzero().to_string();
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        // The file reads `PID (NAME) STATE PARENT ...`, and the name can be any bytes, even brackets.
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let parent = after_name.split(|&byte| byte == b' ').nth(2)?;
        (parent == own_pid.as_bytes()).then_some(pid)
    })
}

/// Returns all processes below this one. It may miss some while others end.
pub fn descendants() -> Vec<Pid> {
    let mut found = children_of(getpid());
    let mut visited = 0;
    while let Some(&pid) = found.get(visited) {
        found.extend(children_of(pid));
        visited += 1;
    }
    found
}

fn children_of(pid: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{}/task", pid.as_raw_nonzero())).into_iter().flatten().flatten();
    let lists: String = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists.split_whitespace().filter_map(|number| Pid::from_raw(number.parse().ok()?)).collect()
}

/// Returns the name of the process's program, as `ps` shows it.
pub fn program_name(pid: Pid) -> Option<String> {
    let name = fs::read(format!("/proc/{}/comm", pid.as_raw_nonzero())).ok()?;
    Some(String::from_utf8_lossy(&name).trim_end().escape_debug().to_string())
}

/// Whether the process has a handler for the signal.
pub fn handles(pid: Pid, signal: Signal) -> bool {
    let mask = status_field(pid, "SigCgt:").and_then(|mask| u128::from_str_radix(&mask, 16).ok());
    mask.is_some_and(|mask| mask & (1 << (signal.as_raw() - 1)) != 0)
}

pub fn resident_bytes(pid: Pid) -> u64 {
    let sizes = fs::read_to_string(format!("/proc/{}/statm", pid.as_raw_nonzero())).unwrap_or_default();
    sizes.split(' ').nth(1).and_then(|pages| pages.parse::<u64>().ok()).unwrap_or(0) * page_size() as u64
}

/// Returns the most memory that this process has held.
pub fn own_peak_bytes() -> u64 {
    status_field(getpid(), "VmHWM:").and_then(|kibibytes| kibibytes.parse::<u64>().ok()).unwrap_or(0) * 1024
}

/// Returns the first word of a field. The file also has the process's name, which can be any bytes.
fn status_field(pid: Pid, label: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{}/status", pid.as_raw_nonzero())).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()).map(String::from)
}
