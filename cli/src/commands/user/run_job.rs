//! Follows the job, or the members of the gang, that `muster run` has submitted, and works out its exit status.
//!
//! A job that goes well adds nothing to its own output, so that `muster run` can stand in a pipeline.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fmt::{self, Display};
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::future::try_join_all;
use muster_client::api::Cause;
use muster_client::api::event_message::Events;
use muster_client::{Client, Event, JobSet, Kind, printable};
use rustix::io::Errno;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::logs::OutputFollower;
use super::run_array::cancel_interrupted;
use super::run_input;
use crate::output::{Printer, StdoutClosed, print_note};
use crate::signal::Interruption;

/// The status when there is none of the job's to give. `env`, `timeout` and `docker run` use the same.
const MUSTER_FAILED: u8 = 125;
/// A shell gives these for a program that it cannot run, and for one that it cannot find.
const NOT_RUNNABLE: u8 = 126;
const NOT_FOUND: u8 = 127;
/// A shell gives this plus a signal's number for a command that the signal ended.
const SIGNALLED: u8 = 128;
const LAST_SIGNAL: u8 = 64;
const BROKEN_PIPE: u8 = SIGNALLED + 13;

/// A person at a terminal is told of a job that has not started after this long.
const QUIET_WAIT: Duration = Duration::from_secs(3);
/// A job outlives a restart of its server, and so should the command that follows it.
const SERVER_PATIENCE: Duration = Duration::from_secs(600);

/// The error with which `muster run` ends, unless its job has succeeded.
#[derive(Debug)]
pub struct RunExit {
    status: u8,
    /// This is `None` where a shell would say nothing either.
    message: Option<String>,
}

impl RunExit {
    pub(super) fn from_error(error: anyhow::Error) -> Self {
        Self { status: MUSTER_FAILED, message: Some(format!("{error:#}")) }
    }

    /// Takes the final event of a job that did not succeed.
    fn from_event(last: &Event) -> Self {
        let message = format!("job {} {}: {}", last.job_id(), last.kind().name(), last.detail());
        let message = message.trim_end_matches([':', ' ']).to_owned();
        if let Some(Events::Failed(failure)) = last.body()
            && let Some(exited) = failure.container_statuses.iter().find(|status| status.exit_code != 0)
            && let Ok(status) = u8::try_from(exited.exit_code)
        {
            if exited.reason == "StartError" {
                return Self { status: status_of_start_error(&exited.message), message: Some(message) };
            }
            let is_its_own_doing =
                failure.cause() == Cause::Error && !(SIGNALLED + 1..=SIGNALLED + LAST_SIGNAL).contains(&status);
            return Self { status, message: (!is_its_own_doing).then_some(message) };
        }
        Self { status: MUSTER_FAILED, message: Some(message) }
    }

    /// Prints the message, if there is one, and exits. A return from `main` would wait for a write that is blocked.
    pub fn end_process(&self) -> ! {
        if let Some(message) = &self.message {
            print_note(format_args!("error: {}", printable(message)));
        }
        std::process::exit(self.status.into())
    }
}

/// Kubernetes has one exit code for every process that does not start, so only the executor's words tell the cause.
fn status_of_start_error(cause: &str) -> u8 {
    match cause.starts_with("cannot run") {
        true if cause.ends_with(&io::Error::from(Errno::NOENT).to_string()) => NOT_FOUND,
        true => NOT_RUNNABLE,
        false => MUSTER_FAILED,
    }
}

impl Display for RunExit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.message.as_deref().unwrap_or("the job failed"))
    }
}

impl std::error::Error for RunExit {}

/// The jobs of one command, which are several only for a gang.
pub struct JobFollower<'a> {
    pub client: &'a Client,
    pub set: &'a JobSet,
    pub ids: &'a [String],
    /// Whether the first job is sent this program's standard input.
    pub has_input: bool,
    pub is_verbose: bool,
    pub printer: Printer,
}

/// For each job that is followed, what tells the reader of its output that it has had an event.
type JobChanges<'a> = HashMap<&'a str, Notify>;

impl JobFollower<'_> {
    /// Shows the jobs' output until all have ended, and fails as the first did that failed. The jobs are cancelled if
    /// `stop` completes first, or if nobody reads the output any more.
    pub async fn follow(&self, stop: impl Future<Output = Interruption>) -> Result<(), RunExit> {
        let changes: JobChanges = self.ids.iter().map(|id| (id.as_str(), Notify::new())).collect();
        let started = CancellationToken::new();
        let (input_run, input_runs) = watch::channel(String::new());
        let outputs = try_join_all(changes.iter().map(|(id, job_changed)| self.show_output(id, job_changed)));
        let following = async { tokio::try_join!(self.show_events(&changes, &started, &input_run), outputs) };
        let job = &self.ids[0];
        let cancelled = |error: anyhow::Error| RunExit::from_error(error.context(format!("job {job} is cancelled")));
        let cancel = async || {
            let cancelling = cancel_interrupted(self.client, self.set, self.ids).await;
            cancelling.with_context(|| format!("cannot cancel job {job}")).map_err(RunExit::from_error)
        };
        let exit = tokio::select! {
            interruption = stop => {
                cancel().await?;
                print_note(format_args!("error: interrupted; job {job} is cancelled"));
                interruption.end_process()
            }
            never = self.remark_on_waiting(&started) => match never {},
            Err(error) = run_input::relay(self.client, job, input_runs) => cancelled(error),
            followed = following => match followed {
                Ok((Some(failure), _)) => return Err(RunExit::from_event(&failure)),
                Ok((None, are_whole)) if are_whole.contains(&false) => {
                    return Err(RunExit::from_error(anyhow!("job {job} succeeded, but some of its output is lost")));
                }
                Ok(_) => return Ok(()),
                Err(error) if error.is::<StdoutClosed>() => RunExit { status: BROKEN_PIPE, message: None },
                Err(error) if error.is::<io::Error>() => cancelled(error.context("its output cannot be written")),
                Err(error) => return Err(RunExit::from_error(error.context(format!("cannot follow job {job}")))),
            },
        };
        cancel().await?;
        Err(exit)
    }

    /// Prints the events that are wanted, until every job has ended. Returns the first final event that is no success.
    async fn show_events(
        &self,
        changes: &JobChanges<'_>,
        started: &CancellationToken,
        input_run: &watch::Sender<String>,
    ) -> Result<Option<Event>> {
        let mut events = self.client.clone().with_patience(SERVER_PATIENCE).watch(self.set);
        let mut unfinished = changes.len();
        let mut first_failure = None;
        while unfinished > 0 {
            let event = events.next().await?.context("the watch ended before the job did")?;
            let Some(job_changed) = changes.get(event.job_id()) else { continue };
            // These events explain why the output starts again.
            let is_setback = matches!(event.kind(), Kind::Failed | Kind::LeaseReturned | Kind::LeaseExpired);
            if self.printer.is_json() {
                self.printer.event(&event)?;
            } else if self.is_verbose || (is_setback && !event.is_final()) {
                print_note(&event);
            }
            job_changed.notify_one();
            if event.kind() == Kind::Leased || event.is_final() {
                started.cancel();
            }
            if self.has_input && event.kind() == Kind::Running && event.job_id() == self.ids[0] {
                for job in self.client.job_details(&self.ids[..1]).await?.into_values() {
                    if *input_run.borrow() != job.latest_run_id {
                        input_run.send_replace(job.latest_run_id);
                    }
                }
            }
            if event.is_final() {
                unfinished -= 1;
                if event.kind() != Kind::Succeeded && first_failure.is_none() {
                    if unfinished > 0 {
                        // The others may be waiting for this member, and would do so for ever.
                        print_note(format_args!("{event}\nthe other members of the gang are cancelled"));
                        self.client.cancel_jobs(self.set, self.ids, "another member of its gang has ended").await?;
                    }
                    first_failure = Some(event);
                }
            }
        }
        Ok(first_failure)
    }

    async fn remark_on_waiting(&self, started: &CancellationToken) -> Infallible {
        if io::stderr().is_terminal() && tokio::time::timeout(QUIET_WAIT, started.cancelled()).await.is_err() {
            print_note(format_args!("the job is waiting; `muster explain {}` says why", self.ids[0]));
        }
        std::future::pending().await
    }

    /// Prints a job's output, and returns whether none of it was lost. The job may succeed either way.
    async fn show_output(&self, id: &str, job_changed: &Notify) -> Result<bool> {
        let mut follower = OutputFollower::new(self.client, id, self.printer).attached();
        let failure = follower.follow(job_changed).await.err().map(|error| error.downcast::<muster_client::Error>());
        let failure = failure.transpose()?;
        if let Some(error) = &failure {
            // `printable` escapes control characters, since the text may come from an executor.
            print_note(format_args!("no output: {}", printable(&error.to_string())));
        }
        Ok(!follower.is_incomplete(failure.as_ref()))
    }
}
