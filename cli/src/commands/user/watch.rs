//! `muster watch`, which prints a job set's past events and then follows the new ones.

use std::collections::HashSet;

use anyhow::Result;
use muster_client::{Event, JobSet, Kind};
use muster_model::EventId;
use tonic::Code;

use crate::args::ConnectionArgs;
use crate::output::Printer;

/// Show a job set's events, and keep showing new ones as they happen.
///
/// The watch ends when the set is closed and its last job has ended. If the server restarts, the watch goes on where it
/// was.
#[derive(clap::Args)]
pub struct WatchArgs {
    /// The queue that the job set is in.
    queue: String,
    /// The name of the job set.
    job_set: String,
    /// Start after the event with this id, such as 12:0:1.
    #[arg(long, value_name = "EVENT_ID", conflicts_with = "exit_if_inactive")]
    from: Option<EventId>,
    /// Show the events so far, and return.
    #[arg(long)]
    no_follow: bool,
    /// Return once the set has jobs and all of them have ended, even if it is not closed.
    #[arg(long, conflicts_with = "no_follow")]
    exit_if_inactive: bool,
}

impl WatchArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let client = connection.connect().await?;
        let set = JobSet::new(self.queue, self.job_set);
        let mut activity = JobSetActivity::default();

        // All past events are read before `--exit-if-inactive` is tested, since a set that was once inactive may have
        // jobs again.
        let mut history = client.history(&set).after(&self.from.map(EventId::text).unwrap_or_default());
        while let Some(event) = history.next().await? {
            activity.record(&event);
            printer.event(&event)?;
        }

        let last_printed = history.last_id().parse::<EventId>().ok();
        let mut watch = client.watch(&set).after(history.last_id());
        let mut may_restart = self.from.is_none();
        while !(self.no_follow || self.exit_if_inactive && activity.is_inactive()) {
            let event = match watch.next().await {
                // The server warns that events after the last printed one may have been pruned. Without `--from`, the
                // user wants whatever remains, so the watch starts over and skips what has been printed.
                Err(error) if may_restart && error.code() == Some(Code::OutOfRange) => {
                    may_restart = false;
                    watch = client.watch(&set);
                    continue;
                }
                next => next?,
            };
            let Some(event) = event else { break };
            if event.id().parse().ok() > last_printed {
                activity.record(&event);
                printer.event(&event)?;
                may_restart = false;
            }
        }
        Ok(())
    }
}

/// Tells from a job set's events whether all of its jobs have ended.
#[derive(Default)]
struct JobSetActivity {
    has_events: bool,
    unfinished_jobs: HashSet<String>,
}

impl JobSetActivity {
    fn record(&mut self, event: &Event) {
        self.has_events = true;
        // A job that is rerun is queued without being submitted.
        if matches!(event.kind(), Kind::Submitted | Kind::Queued) {
            self.unfinished_jobs.insert(event.job_id().to_owned());
        } else if event.is_final() {
            self.unfinished_jobs.remove(event.job_id());
        }
    }

    fn is_inactive(&self) -> bool {
        self.has_events && self.unfinished_jobs.is_empty()
    }
}
