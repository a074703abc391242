//! Starts, signals and reaps the processes of one run, inside the supervisor that is the ancestor of them all.
//!
//! Each container is one process, which leads a process group. The supervisor is a *subreaper*, so any descendant that
//! loses its parent, such as a daemon, becomes the supervisor's child, and can be found and killed.

use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter};
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, getpgid, kill_process, kill_process_group};

use super::processes::{descendants, handles, own_children};
use super::protocol::{ContainerExit, ContainerRole, KILLED_CODE, ProcessSpec, RuntimeCommands};
use super::rights::with_umask_of;
use super::usage::UsageMeter;
use super::{command, mounts};

/// What podman and docker exit with when they fail themselves.
const RUNTIME_FAILURE_CODE: i32 = 125;

/// The pauses in which killed processes get time to die.
const KILL_PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_micros(200))
    .with_max_delay(Duration::from_millis(100))
    .without_max_times();

/// The containers of one run. Dropping the tree kills all that is left of them.
pub struct ProcessTree<'a> {
    running: Vec<RunningProcess<'a>>,
    /// The exit of a sidecar that has started is not recorded, since it does not decide the run.
    exits: Vec<ContainerExit>,
    has_main_exited: bool,
    /// The run has been decided, and the containers that are left are only being stopped.
    is_decided: bool,
    /// Whether the process group of a main container outlives its leader.
    spares_leftovers: bool,
    pub usage: UsageMeter,
}

struct RunningProcess<'a> {
    /// This is also the id of the container's process group.
    pid: Pid,
    spec: &'a ProcessSpec,
}

impl<'a> ProcessTree<'a> {
    pub fn new(spares_leftovers: bool) -> Self {
        Self {
            running: Vec::new(),
            exits: Vec::new(),
            has_main_exited: false,
            is_decided: false,
            spares_leftovers,
            usage: UsageMeter::default(),
        }
    }

    /// Returns whether no container is running. Processes that containers have left behind do not count.
    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// Returns whether a process that the containers have left behind is alive. No container may be running.
    pub fn has_leftovers(&mut self) -> bool {
        while let Ok(reaped) = self.usage.reap_child() {
            if reaped.is_none() {
                return true;
            }
        }
        false
    }

    pub fn is_running(&self, role: ContainerRole) -> bool {
        self.running.iter().any(|process| process.spec.role == role)
    }

    pub fn has_failure(&self) -> bool {
        self.exits.iter().any(|exit| exit.code != 0)
    }

    pub fn has_main_exited(&self) -> bool {
        self.has_main_exited
    }

    pub fn ignore_later_exits(&mut self) {
        self.is_decided = true;
    }

    pub fn take_exits(&mut self) -> Vec<ContainerExit> {
        std::mem::take(&mut self.exits)
    }

    /// Starts a container, with this standard input, output and error. A failure to start is recorded as its exit.
    pub fn start(&mut self, spec: &'a ProcessSpec, input: Option<PipeReader>, outputs: [&PipeWriter; 2]) {
        match spawn(spec, input, outputs) {
            Ok(pid) => self.running.push(RunningProcess { pid, spec }),
            Err(error) => self.exits.push(ContainerExit::not_started(&spec.name, error)),
        }
    }

    /// Records the exits of containers that have ended. This also reaps orphans, which would otherwise stay as zombies.
    pub fn reap(&mut self) {
        while !self.running.is_empty()
            && let Ok(Some((pid, status))) = self.usage.reap_child()
        {
            let Some(index) = self.running.iter().position(|process| process.pid == pid) else { continue };
            let spec = self.running.remove(index).spec;
            if !(self.spares_leftovers && spec.role == ContainerRole::Main) {
                // The rest of the group ends with its leader, as in a real container. The group may be gone already.
                let _ = kill_process_group(pid, Signal::KILL);
            }
            let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(-1);
            let mut exit = ContainerExit::with_code(spec.name.clone(), code);
            if let Some(commands) = &spec.runtime_commands {
                explain_runtime_exit(&mut exit, spec, commands);
                call_runtime(spec, &commands.remove);
            }
            self.has_main_exited |= spec.role == ContainerRole::Main;
            if spec.role != ContainerRole::Sidecar && !self.is_decided {
                self.exits.push(exit);
            }
        }
    }

    /// Sends a signal to the process group of each running container.
    pub fn signal(&self, signal: Signal) {
        for process in &self.running {
            let _ = kill_process_group(process.pid, signal);
        }
    }

    /// Sends a signal to those processes of each main container that handle it, since it would kill the others. If
    /// none does, the container's own process gets it.
    pub fn warn(&self, signal: Signal) {
        for main in self.running.iter().filter(|process| process.spec.role == ContainerRole::Main) {
            let is_ready = |&pid: &Pid| getpgid(Some(pid)) == Ok(main.pid) && handles(pid, signal);
            let ready: Vec<_> = descendants().into_iter().filter(is_ready).collect();
            for &pid in if ready.is_empty() { std::slice::from_ref(&main.pid) } else { &ready } {
                let _ = kill_process(pid, signal);
            }
        }
    }

    /// Kills the running containers. Under podman or docker, killing the process alone would leave the container.
    pub fn kill(&self) {
        self.signal(Signal::KILL);
        for RunningProcess { spec, .. } in &self.running {
            if let Some(commands) = &spec.runtime_commands {
                call_runtime(spec, &commands.kill);
            }
        }
    }

    /// Kills every descendant of this process, and waits until all are gone. The children of each process that dies
    /// become children of this process, so the loop reaches every generation.
    pub fn kill_all(&mut self) {
        self.kill();
        for RunningProcess { spec, .. } in self.running.drain(..) {
            if let Some(commands) = &spec.runtime_commands {
                call_runtime(spec, &commands.remove);
            }
        }
        let mut pauses = KILL_PAUSES.build();
        while let Ok(reaped) = self.usage.reap_child() {
            if reaped.is_none() {
                for child in own_children() {
                    let _ = kill_process(child, Signal::KILL);
                }
                std::thread::sleep(pauses.next().expect("the pauses never run out"));
            }
        }
    }
}

impl Drop for ProcessTree<'_> {
    fn drop(&mut self) {
        self.kill_all();
    }
}

fn spawn(spec: &ProcessSpec, input: Option<PipeReader>, outputs: [&PipeWriter; 2]) -> Result<Pid, String> {
    command::check_directory(spec)?;
    // The child inherits the score, so when memory runs out, the kernel kills the job and not its supervisor.
    set_oom_score(&spec.oom_score.to_string());
    let child = with_umask_of(spec, || spawn_child(spec, input.as_ref(), outputs));
    set_oom_score("0");
    child.map(|child| Pid::from_child(&child)).map_err(|error| command::describe_failure(spec, &error))
}

fn spawn_child(
    spec: &ProcessSpec,
    input: Option<&PipeReader>,
    [stdout, stderr]: [&PipeWriter; 2],
) -> io::Result<Child> {
    let needs_helper = !spec.mounts.is_empty() || !spec.groups.is_empty();
    let helper_input = needs_helper.then(|| mounts::helper_input(spec)).transpose()?;
    let start = |mut command: Command| {
        command.stdin(input.map(PipeReader::try_clone).transpose()?.map_or_else(Stdio::null, Stdio::from));
        command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).spawn()
    };
    if let Some(file) = &helper_input {
        return start(mounts::helper_command(file));
    }
    match start(command::build(spec, spec.command_line.expose())) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NOEXEC) => {
            start(command::build_for_shell(spec).ok_or(error)?)
        }
        child => child,
    }
}

fn set_oom_score(score: &str) {
    static FILE: LazyLock<io::Result<File>> = LazyLock::new(|| File::create("/proc/self/oom_score_adj"));
    if let Ok(file) = &*FILE {
        let _ = file.write_at(score.as_bytes(), 0);
    }
}

/// Asks podman or docker whether the container ran out of memory, or was never made.
fn explain_runtime_exit(exit: &mut ContainerExit, spec: &ProcessSpec, commands: &RuntimeCommands) {
    if exit.code == KILLED_CODE {
        // On cgroups of version 1, podman 4 does not answer "true", and only leaves the file `oom`.
        exit.ran_out_of_memory =
            call_runtime(spec, &commands.inspect) == "true" || fs::remove_file(spec.directory.join("oom")).is_ok();
    }
    // A job may exit with this code too, but then its container exists.
    if exit.code == RUNTIME_FAILURE_CODE && call_runtime(spec, &commands.inspect).is_empty() {
        exit.start_error = Some(format!("{} failed, and the job's output says why", spec.program));
    }
}

/// Runs a command of podman or docker, and returns what it prints. The text is empty if the command fails.
fn call_runtime(spec: &ProcessSpec, command_line: &[String]) -> String {
    match command::build(spec, command_line).output() {
        Ok(output) if output.status.success() => String::from_utf8_lossy(&output.stdout).trim().to_owned(),
        _ => String::new(),
    }
}
