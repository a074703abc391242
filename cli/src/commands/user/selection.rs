//! The arguments that say which jobs a command is about.

use muster_client::{JobChoice, JobSet};
use muster_model::job_reference::JobReference;

use crate::args::DEFAULT_QUEUE;

/// Either some jobs and arrays, or a whole job set.
#[derive(clap::Args)]
pub struct JobSelectionArgs {
    /// The id of a job or an array, the start of one, or ARRAY:INDEX for one task.
    #[arg(value_name = "JOB", required_unless_present = "job_set", conflicts_with_all = ["job_set", "queue"])]
    jobs: Vec<JobReference>,
    #[command(flatten)]
    set: JobSetArgs,
}

impl JobSelectionArgs {
    pub fn to_choice(&self) -> JobChoice {
        self.set.to_choice().unwrap_or_else(|| JobChoice::Ids(self.jobs.iter().map(ToString::to_string).collect()))
    }
}

#[derive(clap::Args)]
pub struct JobSetArgs {
    /// Take the jobs of this job set.
    #[arg(long)]
    job_set: Option<String>,
    /// The queue that the job set is in.
    #[arg(long, default_value = DEFAULT_QUEUE, requires = "job_set")]
    queue: String,
}

impl JobSetArgs {
    pub fn to_choice(&self) -> Option<JobChoice> {
        self.job_set.as_ref().map(|name| JobChoice::Set(JobSet::new(&self.queue, name)))
    }
}
