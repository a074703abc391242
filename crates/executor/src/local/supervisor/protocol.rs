//! What the local executor and a supervisor say to each other, as lines of JSON.
//!
//! A supervisor is the child process that starts and ends a run's processes. It is the same binary as its executor and
//! ends with it, so this format never has to work between two releases.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use muster_model::privacy::Private;
use serde::{Deserialize, Serialize};

use crate::lease::StringMap;

/// The exit code that container runtimes report for a command that could not be started.
pub const START_FAILURE_CODE: i32 = 128;

/// The exit code of a process that got SIGKILL.
pub const KILLED_CODE: i32 = 128 + 9;

/// A line on the supervisor's standard input.
#[derive(Serialize, Deserialize)]
pub enum ToSupervisor {
    Run(RunPlan),
    /// Stops the current run, with its grace period. Between runs this means nothing.
    Stop,
    /// Kills the current run's containers at once. Between runs this means nothing.
    Kill,
}

/// A line on the supervisor's standard output.
#[derive(Serialize, Deserialize)]
pub enum FromSupervisor {
    /// The supervisor has started up. It says this once.
    Ready,
    /// The run's main containers have started.
    Running,
    /// No process of the run is left.
    Ended(RunOutcome),
}

/// All that a supervisor needs to carry out one run.
#[derive(Serialize, Deserialize)]
pub struct RunPlan {
    /// One for each of the pod's containers, in the order in which they start.
    pub processes: Vec<ProcessSpec>,
    /// The time between SIGTERM and SIGKILL when the run is stopped.
    pub grace_period: Duration,
    /// How long the run may take before it is stopped.
    pub deadline: Option<Duration>,
    /// Whether the run is over as soon as any main container is, and not only when one has failed.
    pub must_keep_running: bool,
}

/// The process that stands for one container: the container's own command, or podman or docker running its image.
#[derive(Serialize, Deserialize)]
pub struct ProcessSpec {
    /// The container's name.
    pub name: String,
    pub role: ContainerRole,
    /// The program's name for messages. Its variables are not expanded, since their values may be secret.
    pub program: String,
    /// The program, and then its arguments. `Private` keeps these and the variables out of debug output.
    pub command_line: Private<Vec<String>>,
    pub variables: Private<StringMap>,
    /// Variables that are not UTF-8. One of the same name in `variables` goes before them.
    pub byte_variables: Private<Vec<(OsString, OsString)>>,
    /// The volumes of a plain process. A container runtime gets them among its arguments instead.
    pub mounts: Vec<BindMount>,
    /// The working directory.
    pub directory: PathBuf,
    /// If this is `None`, the process runs as the supervisor does.
    pub run_as: Option<UserIds>,
    /// The supplementary groups that go with `run_as`.
    pub groups: Vec<u32>,
    /// When the machine runs out of memory, the kernel adds this to the thousandths of it that a process uses, and kills
    /// the process with the highest sum.
    pub oom_score: u16,
    /// Present if the program is a container runtime, whose container does not end when the process does.
    pub runtime_commands: Option<RuntimeCommands>,
}

/// When a container starts and ends, as in Kubernetes.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum ContainerRole {
    /// It must succeed before the next container starts.
    Init,
    /// It starts among the init containers, and is stopped when the main containers have ended.
    Sidecar,
    /// It starts together with the other main containers.
    Main,
}

/// The numbers of a Unix user and group.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct UserIds {
    pub uid: u32,
    pub gid: u32,
}

/// A file or directory that the process is to see at `target`.
#[derive(Serialize, Deserialize)]
pub struct BindMount {
    pub source: PathBuf,
    pub target: PathBuf,
}

/// The podman or docker command lines that act on one container.
#[derive(Serialize, Deserialize)]
pub struct RuntimeCommands {
    /// Prints "true" if the container ran out of memory, and fails if there is no such container.
    pub inspect: Vec<String>,
    pub kill: Vec<String>,
    pub remove: Vec<String>,
}

/// How a run ended.
#[derive(Serialize, Deserialize)]
pub struct RunOutcome {
    /// The exits that decide whether the run succeeded. That of a sidecar which has started does not, and is left out,
    /// as is that of a container which was stopped because another had ended the run.
    pub exits: Vec<ContainerExit>,
    pub has_missed_deadline: bool,
}

/// How one container ended.
#[derive(Serialize, Deserialize)]
pub struct ContainerExit {
    pub name: String,
    /// The exit code, or 128 plus the number of the signal that ended the process.
    pub code: i32,
    /// Why the container did not start, if it did not.
    pub start_error: Option<String>,
    pub ran_out_of_memory: bool,
}

impl ContainerExit {
    pub fn with_code(name: String, code: i32) -> Self {
        Self { name, code, start_error: None, ran_out_of_memory: false }
    }

    pub fn not_started(name: &str, error: String) -> Self {
        Self { start_error: Some(error), ..Self::with_code(name.into(), START_FAILURE_CODE) }
    }
}

pub fn encode_line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
