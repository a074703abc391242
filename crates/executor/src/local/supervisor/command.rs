//! Builds the operating system's command for one process of a local job.

use std::env::split_paths;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::OFlags;

use super::protocol::ProcessSpec;
use super::rights::with_rights_of;

/// Linux reads this much of a file to tell how to run it.
const HEAD_BYTES: u64 = 256;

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

/// Returns the command that has `/bin/sh` read the program, as a shell does with a file that the kernel cannot run.
/// Returns `None` if the file is no text.
pub fn build_for_shell(process: &ProcessSpec) -> Option<Command> {
    let file = program_file(process).filter(|file| first_line(file, process).is_some_and(|line| !line.contains(&0)))?;
    let mut command = build(process, &["/bin/sh".into(), "--".into()]);
    command.arg(file).args(&process.command_line.expose()[1..]);
    Some(command)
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
    } else if error.kind() == io::ErrorKind::NotFound
        && let Some(cause) = describe_missing_interpreter(process)
    {
        format!("cannot run {:?}: {cause}: {error}", process.program)
    } else {
        format!("cannot run {:?}: {error}", process.program)
    }
}

/// The operating system gives the same error for a missing interpreter as for a missing program. This returns `None` if
/// it is the program that is missing.
fn describe_missing_interpreter(process: &ProcessSpec) -> Option<String> {
    let line = first_line(&program_file(process)?, process)?;
    let line = String::from_utf8_lossy(&line);
    let Some(words) = line.strip_prefix("#!") else {
        return Some("it exists, but was built for a loader that this node lacks".into());
    };
    let interpreter = words.split([' ', '\t']).find(|word| !word.is_empty())?;
    Some(if interpreter.ends_with('\r') {
        format!("it has Windows line ends (CRLF), so its #! line names the interpreter {interpreter:?}")
    } else {
        format!("its #! line names the interpreter {interpreter:?}")
    })
}

/// The path may be relative to the process's directory.
fn program_file(process: &ProcessSpec) -> Option<PathBuf> {
    let program = &process.command_line.expose()[0];
    if program.contains('/') { Some(program.into()) } else { find_in_path(program, process) }
}

fn first_line(file: &Path, process: &ProcessSpec) -> Option<Vec<u8>> {
    // The file may have become a named pipe, which must not block the supervisor.
    let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32;
    let open = || File::options().read(true).custom_flags(flags).open(process.directory.join(file));
    let mut head = Vec::new();
    with_rights_of(process, open).ok()?.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
    head.split(|&byte| byte == b'\n').next().map(<[u8]>::to_vec)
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
