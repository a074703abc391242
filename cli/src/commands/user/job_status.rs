//! `muster status JOB`, which says how far jobs, arrays or a job set have come.

use anyhow::Result;
use muster_client::JobChoice;
use muster_model::job_reference::JobReference;

use super::progress::{ProgressExit, print_progress};
use super::selection::JobSetArgs;
use crate::args::ConnectionArgs;
use crate::output::{Printer, ignore_closed_stdout};

/// The arguments with which `muster status` is about jobs, and not about the cell.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("named").args(["jobs", "job_set"]).conflicts_with("digest"))]
pub struct JobStatusArgs {
    /// The id of a job or an array, the start of one, or ARRAY:INDEX for one task.
    #[arg(value_name = "JOB", conflicts_with = "queue")]
    jobs: Vec<JobReference>,
    #[command(flatten)]
    set: JobSetArgs,
    /// Print one word for all of the jobs together: running, success or failed.
    #[arg(long, requires = "named")]
    outcome: bool,
    /// Exit as `muster wait` would: with 1 if a job did not succeed, with 124 if one has not ended, and with 125 if
    /// that could not be found out.
    #[arg(long, requires = "named")]
    check: bool,
}

impl JobStatusArgs {
    /// Returns `None` if no job is named.
    pub fn to_choice(&self) -> Option<JobChoice> {
        let ids = || JobChoice::Ids(self.jobs.iter().map(ToString::to_string).collect());
        self.set.to_choice().or_else(|| (!self.jobs.is_empty()).then(ids))
    }

    pub async fn run(&self, jobs: &JobChoice, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let ask = async { anyhow::Ok(connection.connect().await?.progress(jobs).await?) };
        let progress =
            ask.await.map_err(|error| if self.check { ProgressExit::unknown(error).into() } else { error })?;
        if self.outcome {
            ignore_closed_stdout(printer.result(&progress.outcome, serde_json::json!({"outcome": progress.outcome})))?;
        } else {
            print_progress(&progress, printer)?;
        }
        if self.check { Ok(ProgressExit::check(&progress.targets)?) } else { Ok(()) }
    }
}
