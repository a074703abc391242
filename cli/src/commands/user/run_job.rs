//! Follows the job, or the members of the gang, that `muster run` has submitted, and works out its exit status.
//!
//! A job that goes well adds nothing to its own output, so that `muster run` can stand in a pipeline.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use muster_client::api::Cause;
use muster_client::api::event_message::Events;
use muster_client::{Client, Event, JobSet, Kind, printable};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::logs::OutputFollower;
use super::run_array::cancel_interrupted;
use crate::output::{Printer, StdoutClosed, print_note};

/// The status when there is none of the job's to give. `env`, `timeout` and `docker run` use the same.
const MUSTER_FAILED: u8 = 125;
/// A shell gives this plus a signal's number for a command that the signal ended.
const SIGNALLED: u8 = 128;
const INTERRUPTED: u8 = SIGNALLED + 2;
const BROKEN_PIPE: u8 = SIGNALLED + 13;

/// A person at a terminal is told of a job that has not started after this long.
const PATIENCE: Duration = Duration::from_secs(3);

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
            && exited.reason != "StartError"
            && let Ok(status) = u8::try_from(exited.exit_code)
        {
            let is_its_own_doing = failure.cause() == Cause::Error && status <= SIGNALLED;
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
    pub is_verbose: bool,
    pub printer: Printer,
}

/// For each job that is followed, what tells the reader of its output that it has had an event.
type JobChanges<'a> = HashMap<&'a str, Notify>;

impl JobFollower<'_> {
    /// Shows the jobs' output until all have ended, and fails as the first did that failed. The jobs are cancelled if
    /// `stop` completes first, or if nobody reads the output any more.
    pub async fn follow(&self, stop: impl Future<Output = ()>) -> Result<(), RunExit> {
        let changes: JobChanges = self.ids.iter().map(|id| (id.as_str(), Notify::new())).collect();
        let started = CancellationToken::new();
        let outputs = try_join_all(changes.iter().map(|(id, job_changed)| self.show_output(id, job_changed)));
        let following = async { tokio::try_join!(self.show_events(&changes, &started), outputs) };
        let exit = tokio::select! {
            () = stop => {
                RunExit { status: INTERRUPTED, message: Some(format!("interrupted; job {} is cancelled", self.ids[0])) }
            }
            never = self.remark_on_waiting(&started) => match never {},
            followed = following => match followed {
                Ok((first_failure, _)) => return first_failure.map_or(Ok(()), |last| Err(RunExit::from_event(&last))),
                Err(error) if error.is::<StdoutClosed>() => RunExit { status: BROKEN_PIPE, message: None },
                Err(error) => return Err(RunExit::from_error(error.context(format!("cannot follow job {}", self.ids[0])))),
            },
        };
        cancel_interrupted(self.client, self.set, self.ids).await.map_err(RunExit::from_error)?;
        Err(exit)
    }

    /// Prints the events that are wanted, until every job has ended. Returns the first final event that is no success.
    async fn show_events(&self, changes: &JobChanges<'_>, started: &CancellationToken) -> Result<Option<Event>> {
        let mut watch = self.client.watch(self.set);
        let mut unfinished = changes.len();
        let mut first_failure = None;
        while unfinished > 0 {
            let event = watch.next().await?.context("the watch ended before the job did")?;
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
            if event.is_final() {
                unfinished -= 1;
                if event.kind() != Kind::Succeeded {
                    first_failure.get_or_insert(event);
                }
            }
        }
        Ok(first_failure)
    }

    async fn remark_on_waiting(&self, started: &CancellationToken) -> std::convert::Infallible {
        if io::stderr().is_terminal() && tokio::time::timeout(PATIENCE, started.cancelled()).await.is_err() {
            print_note(format_args!("the job is waiting; `muster explain {}` says why", self.ids[0]));
        }
        std::future::pending().await
    }

    /// Prints a job's output. If the executor cannot give it, that is only noted, since the job may still succeed.
    async fn show_output(&self, id: &str, job_changed: &Notify) -> Result<()> {
        match OutputFollower::new(self.client, id, self.printer).follow(job_changed).await {
            Err(error) if error.is::<muster_client::Error>() => {
                // `printable` escapes control characters, since the text may come from an executor.
                print_note(format_args!("no output: {}", printable(&error.to_string())));
                Ok(())
            }
            printed => printed,
        }
    }
}
