//! `muster cancel`, `muster reprioritize` and `muster preempt`, which act on jobs that were submitted earlier.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use muster_client::{Client, JobSet};
use muster_model::JobId;
use serde_json::json;

use crate::args::{ConnectionArgs, DEFAULT_QUEUE};
use crate::output::Printer;

/// Job ids by their job set, since each call to the server acts within one set.
type JobsBySet = BTreeMap<JobSet, Vec<String>>;

/// Cancel jobs or a whole job set.
///
/// The command prints the state of each job that it names afterwards. A job that had already ended is left as it was.
#[derive(clap::Args)]
pub struct CancelArgs {
    #[command(flatten)]
    selection: JobSelectionArgs,
    /// Why the jobs are cancelled. Their events give this reason.
    #[arg(long, default_value = "")]
    reason: String,
}

impl CancelArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let client = connection.connect().await?;
        if let Some(set) = self.selection.find_job_set(&client).await? {
            client.cancel_job_set(&set, &self.reason).await?;
            return print_job_set("cancelled", &set, printer);
        }
        let jobs = group_by_job_set(&client, &self.selection.jobs).await?;
        for (set, ids) in &jobs {
            client.cancel_jobs(set, ids, &self.reason).await?;
        }
        print_states(&client, jobs, printer).await
    }
}

/// Change the priority of jobs or of a whole job set.
#[derive(clap::Args)]
pub struct ReprioritizeArgs {
    /// The new priority. Within a queue, a lower number goes first, so -1 goes before the default.
    #[arg(long, allow_negative_numbers = true)]
    priority: i64,
    #[command(flatten)]
    selection: JobSelectionArgs,
}

impl ReprioritizeArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let client = connection.connect().await?;
        if let Some(set) = self.selection.find_job_set(&client).await? {
            client.reprioritize_job_set(&set, self.priority).await?;
            return print_job_set("reprioritised", &set, printer);
        }
        let jobs = group_by_job_set(&client, &self.selection.jobs).await?;
        for (set, ids) in &jobs {
            client.reprioritize_jobs(set, ids, self.priority).await?;
        }
        print_states(&client, jobs, printer).await
    }
}

/// Preempt running jobs of a preemptible priority class.
#[derive(clap::Args)]
pub struct PreemptArgs {
    /// The ids of the jobs.
    #[arg(value_name = "JOB", required = true)]
    jobs: Vec<JobId>,
    /// Why the jobs are preempted. Their events give this reason.
    #[arg(long, default_value = "")]
    reason: String,
}

impl PreemptArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let client = connection.connect().await?;
        let jobs = group_by_job_set(&client, &self.jobs).await?;
        for (set, ids) in &jobs {
            client.preempt_jobs(set, ids, &self.reason).await?;
        }
        print_states(&client, jobs, printer).await
    }
}

/// The jobs to act on: either some ids, or a whole job set.
#[derive(clap::Args)]
struct JobSelectionArgs {
    /// The ids of the jobs.
    #[arg(value_name = "JOB", required_unless_present = "job_set", conflicts_with_all = ["job_set", "queue"])]
    jobs: Vec<JobId>,
    /// Act on every unfinished job of this job set.
    #[arg(long)]
    job_set: Option<String>,
    /// The queue that the job set is in.
    #[arg(long, default_value = DEFAULT_QUEUE)]
    queue: String,
}

impl JobSelectionArgs {
    /// Returns the job set that was named, if one was. It is an error if the set has no event, and so does not exist.
    async fn find_job_set(&self, client: &Client) -> Result<Option<JobSet>> {
        let Some(name) = &self.job_set else { return Ok(None) };
        let set = JobSet::new(&self.queue, name);
        let first_event = client.history(&set).next().await?;
        first_event.with_context(|| format!("could not find job set {:?} in queue {:?}", set.name, set.queue))?;
        Ok(Some(set))
    }
}

/// Looks up each job's set. The server silently ignores unknown jobs, so this also catches a mistyped id before
/// anything is changed.
async fn group_by_job_set(client: &Client, jobs: &[JobId]) -> Result<JobsBySet> {
    let ids: Vec<_> = jobs.iter().map(|job| job.text()).collect();
    let details = client.job_details(&ids).await?;
    let mut by_set = JobsBySet::new();
    for id in ids {
        let job = details.get(&id).with_context(|| format!("could not find job {id}"))?;
        by_set.entry(JobSet::new(&job.queue, &job.jobset)).or_default().push(id);
    }
    Ok(by_set)
}

/// Shows what became of the jobs, since a job that had already ended is left as it was.
async fn print_states(client: &Client, jobs: JobsBySet, printer: Printer) -> Result<()> {
    let ids: Vec<_> = jobs.into_values().flatten().collect();
    for (id, state) in client.job_states(&ids).await? {
        let state = state.as_str_name();
        printer.result(format_args!("{id} {}", state.to_lowercase()), json!({"jobId": id, "state": state}))?;
    }
    Ok(())
}

fn print_job_set(past_tense: &str, set: &JobSet, printer: Printer) -> Result<()> {
    let text = format_args!("{past_tense} the unfinished jobs of job set {}", set.name);
    printer.result(text, json!({"queue": set.queue, "jobSetId": set.name}))
}
