//! The supervisor: a child process of the local executor that runs one job after another.
//!
//! Whatever a job starts stays a descendant of the supervisor, which can therefore end all of it when the run ends or
//! the executor dies. The supervisor sits in the run's cgroup, so that a job is born there. It is used again, so that a
//! short job pays neither for starting it nor for making the cgroup.
//!
//! Requests come on standard input and replies go to standard output, as `protocol` defines them. Jobs write to the
//! supervisor's standard error. This file has the order in which containers start and stop, and `process_tree` does the
//! starting and killing. The executor's side is in `../supervisor_pool.rs`.

mod command;
mod mounts;
mod process_tree;
pub(super) mod protocol;

use std::io::{self, Write};
use std::os::fd::AsFd;

use rustix::fs::{Mode, OFlags, fchmod, fcntl_setfl};
use rustix::process::{Signal, getpid, set_child_subreaper};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::unix::pipe;
use tokio::runtime::Builder;
use tokio::signal::unix::{Signal as SignalStream, SignalKind, signal};
use tokio::time::{Instant, sleep_until};

use self::process_tree::ProcessTree;
use self::protocol::{ContainerRole, FromSupervisor, RunOutcome, RunPlan, START_FAILURE_CODE, ToSupervisor};

/// The main function of a supervisor. It returns when the executor is gone. The process must have no other children,
/// because the supervisor kills them all after each run.
pub fn supervise() -> io::Result<()> {
    if mounts::is_helper() {
        let Err(cause) = mounts::mount_and_exec();
        let _ = writeln!(io::stderr(), "The container did not start: {cause}");
        std::process::exit(START_FAILURE_CODE);
    }
    // A job's orphans become children of this process, and not of init.
    set_child_subreaper(Some(getpid()))?;
    // A job that runs as another user must be able to open /dev/stdout, which is this pipe.
    fchmod(io::stderr(), Mode::from_raw_mode(0o622))?;
    Builder::new_current_thread().enable_all().build()?.block_on(serve_runs())
}

async fn serve_runs() -> io::Result<()> {
    let mut requests = RequestReader::open()?;
    let mut child_ended = signal(SignalKind::child())?;
    reply(&FromSupervisor::Ready)?;
    while let Some(request) = requests.next().await {
        let ToSupervisor::Run(plan) = request else { continue };
        // The job before may have changed the flags of the shared pipe.
        fcntl_setfl(io::stderr(), OFlags::empty())?;
        let Some(outcome) = run(&plan, &mut requests, &mut child_ended).await else { break };
        reply(&FromSupervisor::Ended(outcome))?;
    }
    Ok(())
}

/// Runs the init containers in turn, and then the main containers together. Sidecars live until those have ended.
/// A main container that fails ends the others too.
///
/// Returns `None` if the supervisor must end. Either way, no process of the run is left afterwards.
async fn run(plan: &RunPlan, requests: &mut RequestReader, child_ended: &mut SignalStream) -> Option<RunOutcome> {
    let mut tree = ProcessTree::default();
    let mut unstarted = &plan.processes[..];
    let mut has_missed_deadline = false;
    let mut is_stopping = false;
    // At first this is the run's deadline. Once the run is stopping, it is the end of the grace period.
    let mut alarm = plan.deadline.and_then(|deadline| Instant::now().checked_add(deadline));
    loop {
        tree.reap();
        while !unstarted.is_empty() && !tree.is_running(ContainerRole::Init) && !tree.has_failure() {
            let count = if unstarted[0].role == ContainerRole::Main { unstarted.len() } else { 1 };
            for process in &unstarted[..count] {
                tree.start(process);
            }
            unstarted = &unstarted[count..];
            if tree.is_running(ContainerRole::Main) {
                reply(&FromSupervisor::Running).ok()?;
            }
        }
        if tree.is_empty() {
            return Some(RunOutcome { exits: tree.take_exits(), has_missed_deadline });
        }

        let has_only_sidecars = !tree.is_running(ContainerRole::Init) && !tree.is_running(ContainerRole::Main);
        let has_lost_a_container = tree.has_failure() || (plan.must_keep_running && tree.has_main_exited());
        let mut must_stop = (has_only_sidecars || has_lost_a_container) && !is_stopping;
        if must_stop {
            tree.ignore_later_exits();
        }
        if !must_stop {
            tokio::select! {
                _ = child_ended.recv() => {}
                request = requests.next() => match request? {
                    ToSupervisor::Stop => must_stop = true,
                    ToSupervisor::Kill => tree.kill(),
                    ToSupervisor::Run(_) => {}
                },
                () = sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => {
                    if is_stopping {
                        tree.kill();
                        alarm = None;
                    } else {
                        has_missed_deadline = true;
                        must_stop = true;
                    }
                }
            }
        }
        if must_stop && !is_stopping {
            is_stopping = true;
            unstarted = &[];
            tree.signal(Signal::TERM);
            alarm = Instant::now().checked_add(plan.grace_period);
        }
    }
}

fn reply(message: &FromSupervisor) -> io::Result<()> {
    io::stdout().write_all(&protocol::encode_line(message)?)
}

/// Reads the executor's requests from standard input.
struct RequestReader {
    lines: Lines<BufReader<pipe::Receiver>>,
    terminate: SignalStream,
}

impl RequestReader {
    fn open() -> io::Result<Self> {
        let input = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
        Ok(Self { lines: BufReader::new(input).lines(), terminate: signal(SignalKind::terminate())? })
    }

    /// Returns `None` if the executor is gone, or this process got SIGTERM.
    async fn next(&mut self) -> Option<ToSupervisor> {
        tokio::select! {
            line = self.lines.next_line() => serde_json::from_str(&line.ok()??).ok(),
            _ = self.terminate.recv() => None,
        }
    }
}
