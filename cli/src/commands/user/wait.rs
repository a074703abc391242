//! `muster wait`, with which a script waits for jobs and learns their outcome from the exit status.

use std::time::Duration;

use anyhow::{Result, ensure};
use muster_client::{Client, JobChoice, JobSet};
use muster_model::job_reference::JobReference;
use tonic::Code;

use super::job_sets::{JOB_SET_COLUMNS, JobSetTotals};
use super::progress::{ProgressExit, print_progress};
use super::selection::JobSetArgs;
use crate::args::ConnectionArgs;
use crate::args::values::parse_duration;
use crate::output::{Printer, ignore_closed_stdout};

/// Wait until jobs, arrays or a job set have ended, and fail unless all succeeded.
///
/// The exit status is 0 if all jobs succeeded, 1 if one did not, 124 if some had not ended at the timeout, and 125 if
/// the command could not find out. The form `wait QUEUE JOB_SET` prints the set's row of `muster job-sets`, and exits
/// with 1 in all three cases.
#[derive(clap::Args)]
pub struct WaitArgs {
    /// The id of a job or an array, the start of one, or ARRAY:INDEX for one task. Or else a queue and a job set.
    #[arg(value_name = "JOB", required_unless_present = "job_set", conflicts_with_all = ["job_set", "queue"])]
    words: Vec<String>,
    #[command(flatten)]
    set: JobSetArgs,
    /// Return as soon as one of the jobs or arrays has ended. The exit status is about those that have.
    #[arg(long, conflicts_with_all = ["job_set", "until_closed"])]
    any: bool,
    /// Also wait until the job set has been closed, so that no job can follow. The set then need not exist yet.
    ///
    /// The command prints and exits as `wait QUEUE JOB_SET` does.
    #[arg(long)]
    until_closed: bool,
    /// Fail if some jobs have not ended after this long.
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    timeout: Option<Duration>,
}

impl WaitArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let are_ids = self.words.iter().all(|word| word.parse::<JobReference>().is_ok());
        let set_in_words = match &self.words[..] {
            [queue, job_set] if !self.any => Some(JobSet::new(queue, job_set)),
            _ => None,
        };
        let jobs = match (self.set.to_choice(), &set_in_words) {
            (Some(JobChoice::Set(set)), _) if self.until_closed => {
                return self.wait_for_set(&connection.connect().await?, &set, printer).await;
            }
            (_, Some(set)) if self.until_closed || !are_ids => {
                return self.wait_for_set(&connection.connect().await?, set, printer).await;
            }
            (choice, _) => choice.unwrap_or_else(|| JobChoice::Ids(self.words.clone())),
        };
        ensure!(!self.until_closed, "only a job set can be closed; name one with --job-set");
        let client = connection.connect().await.map_err(ProgressExit::unknown)?;
        let mut progress = match (client.wait_for(&jobs, self.any, self.timeout).await, set_in_words) {
            // The names of a queue and a job set, such as 2030 and 0131, may look like the starts of ids.
            (Err(error), Some(set))
                if error.code() == Some(Code::NotFound) && client.job_set_status(&set).await.is_ok() =>
            {
                return self.wait_for_set(&client, &set, printer).await;
            }
            (progress, _) => progress.map_err(ProgressExit::unknown)?,
        };
        print_progress(&progress, printer)?;
        if self.any && progress.targets.iter().any(|target| target.outcome != "running") {
            progress.targets.retain(|target| target.outcome != "running");
        }
        Ok(ProgressExit::check(&progress.targets)?)
    }

    async fn wait_for_set(&self, client: &Client, set: &JobSet, printer: Printer) -> Result<()> {
        let set = if self.until_closed {
            client.wait_for_closed_job_set(set, self.timeout).await?
        } else {
            client.wait_for_job_set(set, self.timeout).await?
        };
        ignore_closed_stdout(printer.list(std::slice::from_ref(&set), JOB_SET_COLUMNS))?;
        let JobSetTotals { all, queued, leased, unsuccessful, .. } = JobSetTotals::from(&set);
        ensure!(set.closed || !self.until_closed, "the job set had not been closed at the timeout");
        ensure!(set.finished, "{} of {all} jobs had not ended at the timeout", queued + leased);
        ensure!(unsuccessful == 0, "{unsuccessful} of {all} jobs did not succeed");
        Ok(())
    }
}
