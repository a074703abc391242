//! Gives a plain process of a local job its volumes, in a mount namespace of its own.
//!
//! The supervisor, which starts a run's processes, starts a second copy of its own binary as a *helper*. The helper
//! makes the mounts, and then replaces itself with the job's program. It becomes the job's user before it makes or
//! mounts anything, so a `mountPath` gives a job no power over the machine's files. A process with supplementary
//! groups starts through the helper too, since the standard library cannot set those.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{Gid, Uid, close, setgid, setgroups, setuid};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use super::command;
use super::protocol::{BindMount, ProcessSpec, UserIds};

/// A process that has this variable is a helper. Its value is the descriptor of a file with the job's [`ProcessSpec`].
const HELPER_VARIABLE: &str = "MUSTER_MOUNTER";

/// Stands for an argument of `mount` that is not needed.
const UNUSED: Option<&str> = None;

/// Returns the file that tells a helper what to do. The next child inherits it, so it must be closed after that one.
pub fn helper_input(process: &ProcessSpec) -> io::Result<File> {
    let mut input = File::from(memfd_create("process", MemfdFlags::empty())?);
    input.write_all(&serde_json::to_vec(process)?)?;
    Ok(input)
}

/// Returns the command that starts a helper. The job gets the helper's standard streams.
pub fn helper_command(input: &File) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("muster").args(std::env::args_os().skip(1)).process_group(0);
    command.env(HELPER_VARIABLE, input.as_raw_fd().to_string());
    command
}

/// Returns whether this process was started by [`helper_command`].
pub fn is_helper() -> bool {
    std::env::var_os(HELPER_VARIABLE).is_some()
}

/// The main function of a helper. It returns only if it fails.
pub fn mount_and_exec() -> Result<Infallible, String> {
    let mut process = read_input().ok_or("its step cannot be read")?;
    if let Some(ids) = process.run_as.take() {
        become_user(ids, &process.groups).map_err(|error| format!("cannot become its user: {error}"))?;
    }
    if !process.mounts.is_empty() {
        enter_mount_namespace()
            .map_err(|error| format!("a process needs a mount namespace for its volumes, and gets none: {error}"))?;
    }
    for volume in &process.mounts {
        bind(volume).map_err(|error| format!("cannot mount a volume at {}: {error}", volume.target.display()))?;
    }
    let error = command::build(&process, process.command_line.expose()).stdin(Stdio::inherit()).exec();
    Err(command::describe_failure(&process, &error))
}

fn read_input() -> Option<ProcessSpec> {
    let descriptor: RawFd = std::env::var(HELPER_VARIABLE).ok()?.parse().ok()?;
    let json = fs::read(format!("/proc/self/fd/{descriptor}")).ok()?;
    close(descriptor).ok()?;
    serde_json::from_slice(&json).ok()
}

fn become_user(ids: UserIds, groups: &[u32]) -> io::Result<()> {
    if Uid::effective().is_root() {
        setgroups(&groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
    }
    setgid(Gid::from_raw(ids.gid))?;
    setuid(Uid::from_raw(ids.uid))?;
    // Otherwise the process's files in /proc would stay root's, and it could not write its own `uid_map`.
    Ok(set_dumpable_behavior(DumpableBehavior::Dumpable)?)
}

fn enter_mount_namespace() -> io::Result<()> {
    let user = Uid::effective();
    let group = Gid::effective();
    // Any user but root needs a user namespace to be allowed to mount. The ids inside are those outside.
    if !user.is_root() {
        unshare(CloneFlags::CLONE_NEWUSER)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    unshare(CloneFlags::CLONE_NEWNS)?;
    // The job still sees what the machine mounts later, and the machine never sees the job's mounts.
    Ok(mount(UNUSED, "/", UNUSED, MsFlags::MS_REC | MsFlags::MS_SLAVE, UNUSED)?)
}

/// Creates the mount point if it is missing, as a directory or a file like the source, and mounts the source there.
fn bind(BindMount { source, target }: &BindMount) -> io::Result<()> {
    if source.is_dir() {
        fs::create_dir_all(target)?;
    } else if !target.exists() {
        if let Some(parent) = target.parent() {
            fs::create_dir_all(parent)?;
        }
        File::options().append(true).create(true).open(target)?;
    }
    Ok(mount(Some(source), target, UNUSED, MsFlags::MS_BIND, UNUSED)?)
}
