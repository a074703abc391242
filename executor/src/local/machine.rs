use std::io;
use std::path::Path;

use muster_model::files::nodes;
use muster_model::quantity::{MAX_AMOUNT, UNIT};
use muster_model::resources::{Amounts, CPU, MEMORY, STORAGE};
use muster_proto::v1::Node;
use sysinfo::System;

/// This machine as a node: its cores, its memory, and the size of the file system that holds `directory`.
/// `overrides` replaces those amounts and adds others.
pub fn this_machine(directory: &Path, overrides: Amounts) -> io::Result<Node> {
    let mut system = System::new().map_err(io::Error::other)?;
    system.refresh_memory();
    let memory = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    let disk = rustix::fs::statvfs(directory)?;
    let units = |count: u64| i64::try_from(count).unwrap_or(i64::MAX).saturating_mul(UNIT).min(MAX_AMOUNT);
    let mut capacity = Amounts::from([
        (CPU.into(), units(std::thread::available_parallelism()?.get() as u64)),
        (MEMORY.into(), units(memory)),
        (STORAGE.into(), units(disk.f_blocks.saturating_mul(disk.f_frsize))),
    ]);
    capacity.extend(overrides);
    Ok(nodes::named(
        System::host_name().ok().filter(|name| !name.is_empty()).unwrap_or_else(|| "localhost".into()),
        capacity,
    ))
}
