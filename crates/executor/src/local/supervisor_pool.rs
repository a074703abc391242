//! The executor's side of its supervisors: it starts them, hands runs to them, and keeps idle ones for reuse.
//!
//! A supervisor is a small child process that starts the processes of one run at a time, and kills what is left of them
//! afterwards. Starting a supervisor and making its cgroup cost more than a short job does, hence the pool.

use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use muster_model::resources::Amounts;
use parking_lot::Mutex;
use rustix::buffer::spare_capacity;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::unix::pipe;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::task::coop::consume_budget;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, interval_at};
use tokio_util::sync::CancellationToken;

use super::cgroups::{Cgroup, CgroupRoots};
use super::output_store::OutputWriter;
use super::settings::SupervisorCommand;
use super::supervisor::protocol::{
    self, ContainerExit, FromSupervisor, KILLED_CODE, RunOutcome, RunPlan, ToSupervisor,
};

const MAX_IDLE_SUPERVISORS: usize = 64;
const READ_BUFFER_BYTES: usize = 64 << 10;

/// How often a run is checked for a process that the kernel has killed for lack of memory.
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Starts supervisors as they are needed, and holds those that have no run.
pub struct SupervisorPool {
    command: SupervisorCommand,
    idle: Mutex<Vec<SupervisorHandle>>,
    /// This is `None` if the executor does not enforce limits.
    cgroups: Option<Arc<CgroupRoots>>,
}

impl SupervisorPool {
    pub fn new(command: SupervisorCommand, cgroups: Option<CgroupRoots>) -> Self {
        Self { command, idle: Mutex::default(), cgroups: cgroups.map(Arc::new) }
    }

    /// Has a supervisor run the plan within `limits`, and waits until no process of the run is left. `on_running` is
    /// called when the main containers have started. An error means that the supervisor failed, and not the job.
    pub async fn run(
        &self,
        plan: RunPlan,
        limits: &Amounts,
        output: &mut OutputWriter<'_>,
        stop: &CancellationToken,
        on_running: impl Fn(),
    ) -> io::Result<RunOutcome> {
        let mut supervisor = self.acquire(limits).await?;
        let last_container = plan.processes.last().map(|process| process.name.clone()).unwrap_or_default();
        let result = supervisor.run(plan, output, stop, on_running).await;
        if supervisor.cgroup.as_ref().is_some_and(Cgroup::has_run_out_of_memory) {
            supervisor.shut_down().await;
            return Ok(out_of_memory_outcome(result.ok(), last_container));
        }
        let is_reusable = result.is_ok() && supervisor.cgroup.as_ref().is_none_or(Cgroup::is_reusable);
        if is_reusable && self.idle.lock().len() < MAX_IDLE_SUPERVISORS {
            self.idle.lock().push(supervisor);
        } else {
            supervisor.shut_down().await;
        }
        result
    }

    /// Ends the idle supervisors.
    pub async fn shut_down(&self) {
        let idle = std::mem::take(&mut *self.idle.lock());
        join_all(idle.into_iter().map(SupervisorHandle::shut_down)).await;
    }

    /// Returns a live supervisor whose cgroup has `limits`. Idle ones that have died or refuse the limits are
    /// discarded.
    async fn acquire(&self, limits: &Amounts) -> io::Result<SupervisorHandle> {
        while let Some(mut supervisor) = self.pop_idle() {
            if supervisor.set_limits(limits).is_ok() && supervisor.is_alive() {
                return Ok(supervisor);
            }
            supervisor.shut_down().await;
        }
        let mut supervisor = SupervisorHandle::spawn(&self.command, self.cgroups.clone()).await?;
        if let Err(error) = supervisor.set_limits(limits) {
            supervisor.shut_down().await;
            return Err(error);
        }
        Ok(supervisor)
    }

    fn pop_idle(&self) -> Option<SupervisorHandle> {
        self.idle.lock().pop()
    }
}

/// Returns the outcome of a run in whose cgroup the kernel has killed a process for lack of memory.
///
/// Under a small limit, the kernel's victim can be the supervisor itself. The whole run then ends with nothing
/// `reported`, and the pod's last container takes the blame.
fn out_of_memory_outcome(reported: Option<RunOutcome>, last_container: String) -> RunOutcome {
    let mut outcome = reported.unwrap_or_else(|| RunOutcome {
        exits: vec![ContainerExit::with_code(last_container, KILLED_CODE)],
        has_missed_deadline: false,
    });
    // A job may end before the next check, and without having noticed that it lost a process.
    if outcome.exits.iter().all(|exit| exit.code == 0)
        && let Some(last) = outcome.exits.last_mut()
    {
        last.code = KILLED_CODE;
    }
    // The kernel does not say whom it killed. If no container was killed, a shell has reported its child's death.
    let is_any_killed = outcome.exits.iter().any(|exit| exit.code == KILLED_CODE);
    for exit in &mut outcome.exits {
        exit.ran_out_of_memory = if is_any_killed { exit.code == KILLED_CODE } else { exit.code != 0 };
    }
    outcome
}

/// One supervisor process, and the pipes to it.
struct SupervisorHandle {
    process: Child,
    /// Closing this pipe tells the supervisor to end.
    requests: ChildStdin,
    replies: Lines<BufReader<ChildStdout>>,
    /// The supervisor's standard error, where jobs write all of their output.
    job_output: pipe::Receiver,
    buffer: Vec<u8>,
    cgroup: Option<Cgroup>,
}

impl SupervisorHandle {
    async fn spawn(supervisor: &SupervisorCommand, cgroups: Option<Arc<CgroupRoots>>) -> io::Result<Self> {
        let (output_reader, output_writer) = io::pipe()?;
        let mut command = Command::new(&supervisor.program);
        command.arg0("muster").args(&supervisor.arguments).env_clear();
        if let Some(path) = std::env::var_os("LD_LIBRARY_PATH") {
            command.env("LD_LIBRARY_PATH", path);
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(output_writer);
        // In a process group of its own, the supervisor does not get the terminal's Ctrl-C.
        let mut process = command.process_group(0).spawn()?;
        // This closes the executor's copy of the writing end.
        drop(command);

        let pid = process.id().expect("the process has not been awaited");
        let mut handle = Self {
            requests: process.stdin.take().expect("standard input is piped"),
            replies: BufReader::new(process.stdout.take().expect("standard output is piped")).lines(),
            process,
            job_output: pipe::Receiver::from_owned_fd(OwnedFd::from(output_reader))?,
            buffer: Vec::with_capacity(READ_BUFFER_BYTES),
            cgroup: None,
        };
        // The supervisor joins its cgroup only once it is ready, so the memory that it takes to start is not counted.
        next_reply(&mut handle.replies).await?;
        if let Some(cgroups) = cgroups {
            handle.cgroup = Some(spawn_blocking(move || cgroups.create_child(pid)).await??);
        }
        Ok(handle)
    }

    fn set_limits(&mut self, limits: &Amounts) -> io::Result<()> {
        self.cgroup.as_mut().map_or(Ok(()), |cgroup| cgroup.set_limits(limits))
    }

    fn is_alive(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }

    /// Sends the plan, and copies the job's output until the supervisor says that the run has ended.
    async fn run(
        &mut self,
        plan: RunPlan,
        output: &mut OutputWriter<'_>,
        stop: &CancellationToken,
        on_running: impl Fn(),
    ) -> io::Result<RunOutcome> {
        self.send(ToSupervisor::Run(plan)).await?;
        let mut is_stopping = false;
        let mut is_output_open = true;
        let mut memory_checks = interval_at(Instant::now() + MEMORY_CHECK_INTERVAL, MEMORY_CHECK_INTERVAL);
        let outcome = loop {
            tokio::select! {
                reply = next_reply(&mut self.replies) => match reply? {
                    FromSupervisor::Ended(outcome) => break outcome,
                    FromSupervisor::Running => on_running(),
                    FromSupervisor::Ready => {}
                },
                Ok(()) = self.job_output.readable(), if is_output_open => {
                    is_output_open = !matches!(self.job_output.try_read_buf(&mut self.buffer), Ok(0));
                    self.flush_buffer(output);
                    // A job that prints without pause must not keep other tasks from running.
                    consume_budget().await;
                }
                // As on Kubernetes, a job does not go on without a process that was killed for its memory.
                _ = memory_checks.tick(), if self.cgroup.is_some() => {
                    if self.cgroup.as_ref().is_some_and(Cgroup::has_run_out_of_memory) {
                        self.send(ToSupervisor::Kill).await?;
                    }
                }
                () = stop.cancelled(), if !is_stopping => {
                    is_stopping = true;
                    self.send(ToSupervisor::Stop).await?;
                }
            }
        };
        // The run's processes are gone, so the pipe holds all the rest. Tokio may not know yet that it is readable.
        while let Ok(1..) = rustix::io::read(&self.job_output, spare_capacity(&mut self.buffer)) {
            self.flush_buffer(output);
        }
        Ok(outcome)
    }

    fn flush_buffer(&mut self, output: &mut OutputWriter<'_>) {
        output.write(&self.buffer);
        self.buffer.clear();
    }

    async fn send(&mut self, request: ToSupervisor) -> io::Result<()> {
        self.requests.write_all(&protocol::encode_line(&request)?).await
    }

    /// Ends the process, and removes its cgroup with anything that is left inside.
    async fn shut_down(self) {
        let Self { mut process, requests, cgroup, .. } = self;
        drop(requests);
        let _ = process.wait().await;
        let _ = spawn_blocking(move || drop(cgroup)).await;
    }
}

async fn next_reply(replies: &mut Lines<BufReader<ChildStdout>>) -> io::Result<FromSupervisor> {
    let line = replies.next_line().await?.ok_or_else(|| io::Error::other("the process that kept it has ended"))?;
    Ok(serde_json::from_str(&line)?)
}
