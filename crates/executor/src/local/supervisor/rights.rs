//! Lets the supervisor act for a moment with a job's user or umask. It has one thread, so nothing else runs under them.

use std::io;

use nix::unistd::{Gid, Uid, getgroups, setegid, seteuid, setgroups};
use rustix::fs::Mode;
use rustix::process::umask;

use super::protocol::ProcessSpec;

/// Only the effective ids change.
pub fn with_rights_of<T>(process: &ProcessSpec, action: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let Some(ids) = process.run_as.filter(|_| Uid::effective().is_root()) else { return action() };
    let own_group = Gid::effective();
    let own_groups = getgroups()?;
    let result = setgroups(&process.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())
        .and_then(|()| setegid(Gid::from_raw(ids.gid)))
        .and_then(|()| seteuid(Uid::from_raw(ids.uid)))
        .map_err(io::Error::from)
        .and_then(|()| action());
    seteuid(Uid::from_raw(0)).and_then(|()| setegid(own_group)).expect("a process can take its own ids back");
    // This fails only where the groups could not be changed in the first place.
    let _ = setgroups(&own_groups);
    result
}

/// A child that `action` starts keeps the mask. Setting it in the child would take a fork, which is slower.
pub fn with_umask_of<T>(process: &ProcessSpec, action: impl FnOnce() -> T) -> T {
    let Some(mask) = process.umask else { return action() };
    let own_mask = umask(Mode::from_raw_mode(mask));
    let result = action();
    umask(own_mask);
    result
}
