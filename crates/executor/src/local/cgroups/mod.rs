//! Enforces local jobs' memory and CPU limits with Linux cgroups, of version 1 or 2.
//!
//! The executor makes a *root*, `muster-ID`, below the cgroup that it was started in. Below that, each supervisor (the
//! process that starts a run's processes) gets a numbered [`Cgroup`], into which the job's processes are born. Version
//! 2 has one hierarchy. Version 1 has one for memory and one for the CPU, so there each directory exists twice.
//!
//! An executor and its supervisors hold a shared lock on their root. A root that nobody has locked is abandoned.

mod delegation;
mod hierarchy;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};
use muster_client::unique_id;
use muster_model::quantity::UNIT;
use muster_model::resources::{Amounts, CPU, MEMORY};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use self::delegation::ControllerDelegation;
pub use self::hierarchy::OwnCgroups;
use self::hierarchy::{CgroupVersion, write_control};
use super::limits;

const ROOT_PREFIX: &str = "muster-";

/// A CPU limit is a quota of time in each period. These are the kernel's default period and its smallest quota.
const PERIOD_MICROSECONDS: i64 = 100_000;
const MIN_QUOTA_MICROSECONDS: i64 = 1000;

/// The supervisor is in its run's cgroup, so the memory limit is raised by this much.
const SUPERVISOR_BYTES: i64 = 2 << 20;

/// If a cgroup uses more than this after a run, the rest may be files in memory, which would count against the next
/// run.
const MAX_RESIDUE_BYTES: u64 = 4 << 20;

/// The executor's root in each hierarchy.
pub struct CgroupRoots {
    /// The first has the memory controller. In version 1 a second has the CPU controller, if that is mounted.
    directories: Vec<PathBuf>,
    version: CgroupVersion,
    has_cpu: bool,
    /// Only version 2 needs this.
    delegation: Option<ControllerDelegation>,
    next_child_number: AtomicU64,
    /// These tell other executors that the roots are in use.
    _locks: Vec<File>,
}

impl CgroupRoots {
    /// Creates the roots. The error says why no limit can be set.
    pub fn create() -> io::Result<Self> {
        let OwnCgroups { directories: parents, version } = OwnCgroups::find()?;
        let mut roots = Self {
            directories: Vec::new(),
            version,
            has_cpu: parents.len() > 1,
            delegation: None,
            next_child_number: AtomicU64::new(0),
            _locks: Vec::new(),
        };
        let name = format!("{ROOT_PREFIX}{}", unique_id());
        for parent in &parents {
            let root = parent.join(&name);
            let lock = create_locked_root(parent, &root)
                .map_err(|error| io::Error::other(format!("cannot write {}: {error}", parent.display())))?;
            roots.directories.push(root);
            roots._locks.push(lock);
        }
        if version == CgroupVersion::V2 {
            let delegation = ControllerDelegation::new(&parents[0], &roots.directories[0])?;
            roots.has_cpu = delegation.has_cpu;
            roots.delegation = Some(delegation);
        }
        if !roots.has_cpu {
            tracing::warn!("jobs' CPU limits are not enforced: the executor's cgroup has no cpu controller");
        }
        Ok(roots)
    }

    /// Creates a cgroup, and moves the process `pid` into it. This blocks.
    pub fn create_child(&self, pid: u32) -> io::Result<Cgroup> {
        let name = self.next_child_number.fetch_add(1, Ordering::Relaxed).to_string();
        let directories = self.directories.iter().map(|root| root.join(&name)).collect();
        let cgroup = Cgroup { directories, version: self.version, has_cpu: self.has_cpu, memory_limit_bytes: None };
        for directory in &cgroup.directories {
            fs::create_dir_all(directory)?;
            write_control(directory, "cgroup.procs", pid)?;
        }
        cgroup.forbid_swapping();
        Ok(cgroup)
    }

    /// Sets an adopted run's limits again. In version 2 they were lifted when the earlier executor ended.
    pub fn restore_limits(&self, cgroup: &mut Cgroup, run_limits: &Amounts) -> io::Result<()> {
        let Some(delegation) = &self.delegation else { return Ok(()) };
        cgroup.roots().try_for_each(|root| delegation.extend_to(root))?;
        cgroup.forbid_swapping();
        cgroup.set_limits(run_limits)
    }
}

impl Drop for CgroupRoots {
    /// Roots that still have runs, and those of an executor that is killed, are removed by the next one.
    fn drop(&mut self) {
        self.delegation = None;
        for root in &self.directories {
            let _ = fs::remove_dir(root);
        }
    }
}

/// The cgroup of one supervisor, and so of one run at a time.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cgroup {
    /// One for each of the executor's roots, in their order.
    directories: Vec<PathBuf>,
    version: CgroupVersion,
    has_cpu: bool,
    /// The limit that was last written, which need not be written again.
    #[serde(skip)]
    memory_limit_bytes: Option<i64>,
}

impl Cgroup {
    /// Replaces the limits with those of the next run.
    pub fn set_limits(&mut self, run_limits: &Amounts) -> io::Result<()> {
        let files = self.version.files();
        let as_text = |limit: Option<i64>| limit.map_or(files.unlimited.into(), |limit| limit.to_string());

        let memory_bytes = limits::on_resource(run_limits, MEMORY).map(|amount| amount / UNIT + SUPERVISOR_BYTES);
        if memory_bytes != self.memory_limit_bytes {
            write_control(self.memory_directory(), files.memory_limit, as_text(memory_bytes))?;
            self.memory_limit_bytes = memory_bytes;
        }

        let Some(cpu_directory) = self.cpu_directory() else { return Ok(()) };
        let quota = limits::on_resource(run_limits, CPU)
            .map(|millicores| millicores.saturating_mul(PERIOD_MICROSECONDS / UNIT).max(MIN_QUOTA_MICROSECONDS));
        // The quota is written even if it is unchanged, because that also gives the run a fresh period. Version 1
        // refuses more than the executor's own quota, which then holds anyway.
        write_control(cpu_directory, files.cpu_quota, as_text(quota))
            .or_else(|_| write_control(cpu_directory, files.cpu_quota, files.unlimited))
    }

    /// Swapping would let a job pass its limit. A kernel without swap lacks the file.
    fn forbid_swapping(&self) {
        let _ = write_control(self.memory_directory(), self.version.files().swap, 0);
    }

    /// While these files are open, no executor takes the roots for abandoned.
    pub fn lock_roots(&self) -> io::Result<Vec<File>> {
        self.roots().map(lock_root).collect()
    }

    /// Returns the memory that the cgroup's processes hold now.
    pub fn resident_bytes(&self) -> Option<u64> {
        let statistics = self.read_memory_file("memory.stat");
        let value_of = |name: &str| {
            statistics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse::<u64>().ok())
        };
        self.version.files().resident_entries.into_iter().map(value_of).sum()
    }

    /// Returns whether the kernel has ever killed a process of this cgroup for lack of memory.
    pub fn has_run_out_of_memory(&self) -> bool {
        let events = self.read_memory_file(self.version.files().memory_events);
        events.lines().any(|line| line.strip_prefix("oom_kill ").is_some_and(|count| count != "0"))
    }

    /// Returns whether the last run has left so little memory in use that the cgroup can serve another.
    pub fn is_reusable(&self) -> bool {
        let usage = self.read_memory_file(self.version.files().memory_usage);
        usage.trim().parse().is_ok_and(|bytes: u64| bytes <= MAX_RESIDUE_BYTES)
    }

    /// Kills whatever is inside, and removes the cgroup. This blocks.
    pub fn remove(self) {
        for directory in &self.directories {
            kill_and_remove(directory);
        }
    }

    /// Removes the cgroup of an earlier executor, and that one's roots too if they have no other.
    pub fn remove_with_roots(self) {
        self.clone().remove();
        for root in self.roots() {
            let _ = fs::remove_dir(root);
        }
    }

    fn roots(&self) -> impl Iterator<Item = &Path> {
        self.directories.iter().filter_map(|directory| directory.parent())
    }

    fn read_memory_file(&self, name: &str) -> String {
        fs::read_to_string(self.memory_directory().join(name)).unwrap_or_default()
    }

    fn memory_directory(&self) -> &Path {
        &self.directories[0]
    }

    fn cpu_directory(&self) -> Option<&PathBuf> {
        self.directories.last().filter(|_| self.has_cpu)
    }
}

/// Creates `root` in `parent`, and returns the lock that marks it as in use.
fn create_locked_root(parent: &Path, root: &Path) -> io::Result<File> {
    // With the parent locked, no other executor can take the new directory for an abandoned one.
    let parent_lock = File::open(parent)?;
    parent_lock.lock()?;
    remove_abandoned_roots(parent);
    fs::create_dir_all(root)?;
    lock_root(root)
}

fn lock_root(root: &Path) -> io::Result<File> {
    let lock = File::open(root)?;
    lock.lock_shared()?;
    Ok(lock)
}

/// Kills whatever is in a cgroup, and removes the cgroup. This gives up after two seconds.
fn kill_and_remove(directory: &Path) {
    let is_busy = |error: &io::Error| error.kind() == io::ErrorKind::ResourceBusy;
    let pauses = ConstantBuilder::new().with_delay(Duration::from_millis(10)).with_max_times(200);
    let removed =
        (|| fs::remove_dir(directory)).retry(pauses).when(is_busy).notify(|_, _| kill_members(directory)).call();
    if removed.as_ref().is_err_and(is_busy) {
        tracing::warn!("cannot remove the cgroup {}", directory.display());
    }
}

fn kill_members(directory: &Path) {
    let members = fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
    for pid in members.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)) {
        let _ = kill_process(pid, Signal::KILL);
    }
}

/// Removes the roots whose executor and supervisors have all ended, with any jobs that are still running in them.
fn remove_abandoned_roots(parent: &Path) {
    for root in subdirectories(parent).filter(|directory| is_executor_root(directory)) {
        let is_abandoned = File::open(&root).is_ok_and(|lock| lock.try_lock().is_ok());
        if is_abandoned {
            for child in subdirectories(&root) {
                kill_and_remove(&child);
            }
            let _ = fs::remove_dir(root);
        }
    }
}

/// The name must end in an id, since other programs may name a cgroup after Muster too.
fn is_executor_root(directory: &Path) -> bool {
    let id = directory.file_name().and_then(|name| name.to_str()?.strip_prefix(ROOT_PREFIX));
    id.is_some_and(|id| id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn subdirectories(directory: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).filter(|path| path.is_dir())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_2_has_its_own_files() {
        let directory = tempfile::tempdir().unwrap();
        let file = |name| directory.path().join(name);
        for (name, text) in [("memory.max", ""), ("cpu.max", ""), ("memory.events", "oom 2\noom_kill 1\n")] {
            fs::write(file(name), text).unwrap();
        }
        let directories = vec![directory.path().into()];
        let mut cgroup = Cgroup { directories, version: CgroupVersion::V2, has_cpu: true, memory_limit_bytes: None };
        cgroup.set_limits(&[(CPU.into(), 1500), (MEMORY.into(), (8 << 20) * UNIT)].into()).unwrap();
        assert_eq!(
            ["memory.max", "cpu.max"].map(|name| fs::read_to_string(file(name)).unwrap()),
            ["10485760", "150000"]
        );
        assert!(cgroup.has_run_out_of_memory());
    }
}
