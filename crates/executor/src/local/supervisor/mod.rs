//! The supervisor: a small process that the local executor starts, and that runs one job after another.
//!
//! Whatever a job starts stays a descendant of the supervisor, which can therefore end all of it when the run ends. The
//! supervisor sits in the run's cgroup, so that a job is born there. It is used again, so that a short job pays neither
//! for starting it nor for making the cgroup.
//!
//! A run needs nothing of the executor once it has begun. If the executor ends, the supervisor finishes its run, writes
//! the outcome to its run log, and ends too. Meanwhile the executor's next process may connect to it, and adopt the run.
//!
//! - `link` keeps the `connection` to the executor, and `protocol` has its messages.
//! - `run` has the order in which containers start and stop. `process_tree` does the starting and killing, with the help
//!   of `command`, `mounts`, `processes` and `rights`, and `usage` measures.
//! - `input`, `output` and `output_file` carry the job's standard streams.
//!
//! The executor's side is in `../supervisor_handle.rs`.

mod command;
pub(super) mod connection;
mod input;
mod link;
mod mounts;
mod output;
mod output_file;
mod process_tree;
mod processes;
pub(super) mod protocol;
mod rights;
mod run;
mod usage;

use std::io::{self, Write};

use rustix::process::{getpid, set_child_subreaper, setsid};
use tokio::runtime::Builder;
use tokio::signal::unix::{Signal as SignalStream, SignalKind, signal};

use self::link::ExecutorLink;
use self::output::OutputPipes;
use self::protocol::{FromSupervisor, START_FAILURE_CODE, SupervisorSetup, ToSupervisor};
use super::run_log::RunLogFile;

/// The main function of a supervisor. Its standard input is the socket at which it listens. The process must have no
/// other children, because the supervisor kills them all after each run.
pub fn supervise() -> io::Result<()> {
    if mounts::is_helper() {
        let Err(cause) = mounts::mount_and_exec();
        let _ = writeln!(io::stderr(), "The container did not start: {cause}");
        std::process::exit(START_FAILURE_CODE);
    }
    // In a session of its own, it gets neither the terminal's Ctrl-C nor its hang-up.
    setsid()?;
    // A job's orphans become children of this process, and not of init.
    set_child_subreaper(Some(getpid()))?;
    Builder::new_current_thread().enable_all().build()?.block_on(serve_runs())
}

/// What a supervisor keeps from one run to the next.
struct Supervisor {
    link: ExecutorLink,
    setup: SupervisorSetup,
    log: RunLogFile,
    pipes: OutputPipes,
    child_ended: SignalStream,
}

async fn serve_runs() -> io::Result<()> {
    // A job would inherit that these are ignored, as under `nohup`, and a shell could then not trap them as warnings.
    for kind in [SignalKind::hangup(), SignalKind::quit()] {
        drop(signal(kind)?);
    }
    let child_ended = signal(SignalKind::child())?;
    let pipes = OutputPipes::new()?;
    let mut link = ExecutorLink::accept().await?;
    link.send(&FromSupervisor::Ready).await;
    let Some(ToSupervisor::SetUp(setup)) = link.next_between_runs().await else { return Ok(()) };
    let _root_locks = setup.cgroup.as_ref().map(|cgroup| cgroup.lock_roots()).transpose()?;
    let log = RunLogFile::open(&setup.run_log)?;
    let mut supervisor = Supervisor { link, setup: *setup, log, pipes, child_ended };

    while let Some(request) = supervisor.link.next_between_runs().await {
        let ToSupervisor::Run(plan) = request else { continue };
        let outcome = run::carry_out(&mut supervisor, &plan).await?;
        // If this fails and the executor is away too, the run counts as lost.
        let _ = supervisor.log.record_outcome(plan.run, &outcome);
        supervisor.link.send(&FromSupervisor::Ended(outcome)).await;
    }
    Ok(())
}
