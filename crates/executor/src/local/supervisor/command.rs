//! Builds the operating system's command for one process of a local job.

use std::env::split_paths;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::protocol::ProcessSpec;

/// Returns a command that runs `command_line` with the variables, directory and user of `process`. It gets no input and
/// none of the caller's variables, and leads a process group of its own.
pub fn build(process: &ProcessSpec, command_line: &[String]) -> Command {
    let program = &command_line[0];
    let mut command = Command::new(find_in_path(program, process).unwrap_or_else(|| program.into()));
    command.arg0(program).args(&command_line[1..]);
    command.env_clear().envs(process.byte_variables.expose().iter().cloned()).envs(process.variables.expose());
    command.current_dir(&process.directory).stdin(Stdio::null()).process_group(0);
    if let Some(ids) = process.run_as {
        command.uid(ids.uid).gid(ids.gid);
    }
    command
}

pub fn check_directory(process: &ProcessSpec) -> Result<(), String> {
    if process.directory.is_dir() {
        return Ok(());
    }
    Err(format!("the working directory {} does not exist on this node", process.directory.display()))
}

/// Says why the command did not start. The operating system gives the same error for a directory that the user may not
/// enter as for a program that the user may not run.
pub fn describe_failure(process: &ProcessSpec, error: &io::Error) -> String {
    if error.kind() == io::ErrorKind::PermissionDenied {
        format!("cannot run {:?} in the directory {}: {error}", process.program, process.directory.display())
    } else {
        format!("cannot run {:?}: {error}", process.program)
    }
}

/// Looks a bare name up in the job's own `PATH`. The standard library could do that too, but it would then fork, which
/// is slower than spawning.
fn find_in_path(program: &str, process: &ProcessSpec) -> Option<PathBuf> {
    if program.contains('/') {
        return None;
    }
    let directories = split_paths(process.variables.expose().get("PATH")?);
    directories.map(|directory| process.directory.join(directory).join(program)).find(|file| is_executable(file))
}

fn is_executable(file: &Path) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}
