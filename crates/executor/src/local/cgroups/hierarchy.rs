//! Finds the cgroup that this process is in, and names the kernel's files there, in either version.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use muster_model::resources::{CPU, MEMORY};
use serde::{Deserialize, Serialize};

/// In `/proc/self/cgroup`, the hierarchy of version 2 is listed without a controller's name.
const V2_CONTROLLER: &str = "";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum CgroupVersion {
    V1,
    V2,
}

/// The names of one version's control files.
pub struct ControlFiles {
    pub memory_limit: &'static str,
    pub memory_usage: &'static str,
    /// The entries of `memory.stat` that add up to what the processes hold, without the files that are merely cached.
    pub resident_entries: [&'static str; 2],
    /// This file counts the processes that were killed for lack of memory.
    pub memory_events: &'static str,
    /// Writing 0 to this file turns swapping off.
    pub swap: &'static str,
    pub cpu_quota: &'static str,
    /// The value that lifts a limit.
    pub unlimited: &'static str,
}

impl CgroupVersion {
    pub fn files(self) -> ControlFiles {
        match self {
            Self::V1 => ControlFiles {
                memory_limit: "memory.limit_in_bytes",
                memory_usage: "memory.usage_in_bytes",
                resident_entries: ["rss", "mapped_file"],
                memory_events: "memory.oom_control",
                swap: "memory.swappiness",
                cpu_quota: "cpu.cfs_quota_us",
                unlimited: "-1",
            },
            Self::V2 => ControlFiles {
                memory_limit: "memory.max",
                memory_usage: "memory.current",
                resident_entries: ["anon", "file_mapped"],
                memory_events: "memory.events",
                swap: "memory.swap.max",
                cpu_quota: "cpu.max",
                unlimited: "max",
            },
        }
    }
}

/// The cgroups that this process is in.
pub struct OwnCgroups {
    /// The first has the memory controller. In version 1 a second has the CPU controller, if that is mounted.
    pub directories: Vec<PathBuf>,
    pub version: CgroupVersion,
}

impl OwnCgroups {
    pub fn find() -> io::Result<Self> {
        let own_cgroups = fs::read_to_string("/proc/self/cgroup")?;
        let mounts = fs::read_to_string("/proc/self/mountinfo")?;
        let own_cgroup = |controller| locate(controller, &own_cgroups, &mounts);
        let (directories, version) = match (own_cgroup(MEMORY), own_cgroup(V2_CONTROLLER)) {
            (Some(memory), _) => ([memory].into_iter().chain(own_cgroup(CPU)).collect(), CgroupVersion::V1),
            (None, Some(unified)) => (vec![unified], CgroupVersion::V2),
            (None, None) => return Err(io::Error::other("no cgroups are mounted")),
        };
        Ok(Self { directories, version })
    }

    /// Returns the lowest limit on memory, in bytes, of this cgroup and those above it.
    pub fn memory_limit_bytes(&self) -> Option<u64> {
        let limit_of = |directory: &Path| {
            fs::read_to_string(directory.join(self.version.files().memory_limit)).ok()?.trim().parse().ok()
        };
        self.directories[0].ancestors().filter_map(limit_of).min()
    }
}

/// Writes a value to one of the kernel's control files. The error names the file.
pub fn write_control(directory: &Path, name: &str, value: impl ToString) -> io::Result<()> {
    let path = directory.join(name);
    let written =
        File::options().write(true).open(&path).and_then(|mut file| file.write_all(value.to_string().as_bytes()));
    written.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

/// Finds the directory of a process's cgroup for `controller`, from the texts of its `cgroup` and `mountinfo` files in
/// `/proc`.
fn locate(controller: &str, cgroups: &str, mounts: &str) -> Option<PathBuf> {
    let has_controller = |list: &str| list.split(',').any(|listed| listed == controller);
    // A line is `NUMBER:CONTROLLERS:PATH`.
    let cgroup_path = cgroups.lines().find_map(|line| {
        let (_, rest) = line.split_once(':')?;
        let (controllers, path) = rest.split_once(':')?;
        has_controller(controllers).then_some(Path::new(path))
    })?;
    // In a container, a mount may show only the part of a hierarchy below `mount_root`.
    mounts.lines().find_map(|line| {
        let (mount, file_system) = line.split_once(" - ")?;
        let [_, _, _, mount_root, mount_point, ..] = mount.split(' ').collect::<Vec<_>>()[..] else { return None };
        let [kind, _, options, ..] = file_system.split(' ').collect::<Vec<_>>()[..] else { return None };
        let is_hierarchy = match controller {
            V2_CONTROLLER => kind == "cgroup2",
            _ => kind == "cgroup" && has_controller(options),
        };
        let below_mount = cgroup_path.strip_prefix(mount_root).ok()?;
        is_hierarchy.then(|| Path::new(mount_point).join(below_mount))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_is_found_in_either_version_and_in_a_container() {
        let mounts = "30 1 0:1 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n\
                      31 1 0:2 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n\
                      32 1 0:3 /box /sys/fs/cgroup/cpu rw shared:9 - cgroup cgroup rw,cpu,cpuacct";
        let find = |controller| locate(controller, "3:cpuset:/\n2:cpu,cpuacct:/box/a\n0::/system.slice/b", mounts);
        assert_eq!(find("cpu"), Some("/sys/fs/cgroup/cpu/a".into()));
        assert_eq!(find(V2_CONTROLLER), Some("/sys/fs/cgroup/unified/system.slice/b".into()));
        assert_eq!(find("memory"), None);
    }

    #[test]
    fn the_lowest_limit_on_the_way_up_holds() {
        let top = tempfile::tempdir().unwrap();
        for (path, limit) in [("a", "100\n"), ("a/b", "200\n"), ("a/b/c", "max\n")] {
            fs::create_dir(top.path().join(path)).unwrap();
            fs::write(top.path().join(path).join("memory.max"), limit).unwrap();
        }
        let own = OwnCgroups { directories: vec![top.path().join("a/b/c")], version: CgroupVersion::V2 };
        assert_eq!(own.memory_limit_bytes(), Some(100));
    }
}
