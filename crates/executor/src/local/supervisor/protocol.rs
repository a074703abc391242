//! What the local executor and a supervisor say to each other, as lines of JSON.
//!
//! A supervisor gets its runs from the process that started it, which is the same binary. But it may be adopted by an
//! executor of a later release. So apart from `SetUp` and `Run`, a message may only gain fields, and those need defaults.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use muster_model::RunId;
use muster_model::job::RunUsage;
use muster_model::privacy::Private;
use serde::{Deserialize, Serialize};

use crate::lease::StringMap;
use crate::local::cgroups::Cgroup;

/// The exit code that container runtimes report for a command that could not be started.
pub const START_FAILURE_CODE: i32 = 128;

/// The exit code of a process that got SIGKILL.
pub const KILLED_CODE: i32 = 128 + 9;

/// What the executor says.
#[derive(Serialize, Deserialize)]
pub enum ToSupervisor {
    /// The first message of the process that has started the supervisor.
    SetUp(Box<SupervisorSetup>),
    /// The first message of any later process.
    Adopt {
        stops_with_executor: bool,
    },
    Run(Box<RunPlan>),
    /// Stops the current run, with its grace period. Between runs this means nothing, and nor do those below.
    Stop,
    Input(EncodedInput),
    /// The attached reader has all output before the offset.
    OutputRead {
        offset: u64,
    },
}

/// What the supervisor says.
#[derive(Serialize, Deserialize)]
pub enum FromSupervisor {
    /// The supervisor has started up. It says this once.
    Ready,
    /// The run's main containers have started. An executor that adopts the run hears this again.
    Running,
    /// This answers each piece of input, and comes again when the job has taken all of it.
    Input(InputProgress),
    /// No process of the run is left.
    Ended(RunOutcome),
}

/// What holds for all runs of one supervisor.
#[derive(Serialize, Deserialize)]
pub struct SupervisorSetup {
    pub run_log: PathBuf,
    pub contact_file: PathBuf,
    pub output_directory: PathBuf,
    /// The most output that one run has on disk.
    pub max_output_bytes: u64,
    /// The cgroup that the supervisor has been put in.
    pub cgroup: Option<Cgroup>,
    /// Whether a run is killed if the executor ends without having stopped it.
    pub stops_with_executor: bool,
}

/// A piece of a run's standard input.
#[derive(Serialize, Deserialize)]
pub struct EncodedInput {
    pub offset: u64,
    pub base64: String,
    pub is_last: bool,
}

/// How much of its standard input a run has been given.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct InputProgress {
    pub next_offset: u64,
    /// The run takes no more.
    pub is_closed: bool,
}

/// All that a supervisor needs to carry out one run.
#[derive(Serialize, Deserialize)]
pub struct RunPlan {
    pub run: RunId,
    /// One for each of the pod's containers, in the order in which they start.
    pub processes: Vec<ProcessSpec>,
    /// The time between SIGTERM and SIGKILL when the run is stopped.
    pub grace_period: Duration,
    /// How long the run may take before it is stopped.
    pub deadline: Option<Duration>,
    /// Whether the run is over as soon as any main container is, and not only when one has failed.
    pub must_keep_running: bool,
    /// Whether the processes that the main containers leave behind get some time to finish.
    pub spares_leftovers: bool,
    /// How long the run may go on while the server is not heard from. Zero means no limit.
    pub max_silence: Duration,
    pub warning: Option<WarningPlan>,
    /// Whether the first main container gets standard input. Any other reads from /dev/null.
    pub has_input: bool,
    pub output: OutputPlan,
}

impl RunPlan {
    pub fn first_main(&self) -> Option<&ProcessSpec> {
        self.processes.iter().find(|process| process.role == ContainerRole::Main)
    }
}

/// The signal that the main containers get before the deadline.
#[derive(Serialize, Deserialize)]
pub struct WarningPlan {
    pub signal: i32,
    /// This counts from the start of the run.
    pub after: Duration,
}

/// Where a run's output goes, besides the executor's own directory.
#[derive(Default, Serialize, Deserialize)]
pub struct OutputPlan {
    /// If this is false, standard error is a part of standard output.
    pub is_split: bool,
    /// Whether the job waits for a reader that is behind.
    pub is_attached: bool,
    pub stdout_file: Option<OutputFileSpec>,
    pub stderr_file: Option<OutputFileSpec>,
}

/// A file that the job has named for one of its streams.
#[derive(Serialize, Deserialize)]
pub struct OutputFileSpec {
    /// This may be relative to the first main container's directory.
    pub path: PathBuf,
    /// Other jobs of the same array or gang write to it too, so it is not emptied first.
    pub is_shared: bool,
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
    /// If this is `None`, the process has the supervisor's.
    pub umask: Option<u32>,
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
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunOutcome {
    /// The exits that decide whether the run succeeded. That of a sidecar which has started does not, and is left out,
    /// as is that of a container which was stopped because another had ended the run.
    pub exits: Vec<ContainerExit>,
    pub has_missed_deadline: bool,
    /// Why the run was cut short, if that was not the job's doing. The exits then mean nothing.
    pub interruption: Option<String>,
    /// Why output could not reach a file that the job named, or its attached reader. That fails the job.
    pub file_error: Option<String>,
    /// Why the executor's own copy of the output is not whole.
    pub kept_output_error: Option<String>,
    /// Whether the main containers were started.
    pub has_run: bool,
    pub has_output: bool,
    pub usage: Option<RunUsage>,
}

impl RunOutcome {
    pub fn with_exit(exit: ContainerExit) -> Self {
        Self { exits: vec![exit], ..Default::default() }
    }

    /// Records that the kernel has killed a process in the run's cgroup for lack of memory.
    pub fn blame_memory(&mut self) {
        // A job may end before the next check, and without having noticed that it lost a process.
        if self.exits.iter().all(|exit| exit.code == 0)
            && let Some(last) = self.exits.last_mut()
        {
            last.code = KILLED_CODE;
        }
        // The kernel does not say whom it killed. If no container was killed, a shell has reported its child's death.
        let is_any_killed = self.exits.iter().any(|exit| exit.code == KILLED_CODE);
        for exit in &mut self.exits {
            exit.ran_out_of_memory = if is_any_killed { exit.code == KILLED_CODE } else { exit.code != 0 };
        }
    }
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
