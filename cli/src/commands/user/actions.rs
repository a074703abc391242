//! `muster cancel`, `reprioritize`, `preempt`, `hold`, `release` and `rerun`, which act on jobs that were submitted
//! earlier.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use muster_client::v1::{JobsChanged, RerunJobsRequest};
use muster_client::{Client, Error, JobChoice, printable};
use muster_model::quantity;
use muster_model::resources::{CPU, MEMORY};
use serde_json::json;
use tonic::Code;

use super::progress::{describe_state, progress_json};
use super::selection::JobSelectionArgs;
use crate::args::ConnectionArgs;
use crate::args::values::{parse_amount, parse_duration, parse_resource};
use crate::output::{Printer, print_note};

/// The most ids that the server takes in one call.
const IDS_PER_CALL: usize = 10_000;

/// Cancel jobs, arrays or a whole job set.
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
        let cancel = async |client: &Client, jobs: &JobChoice| client.cancel(jobs, &self.reason).await;
        act(connection, &self.selection, "cancelled", cancel, printer).await
    }
}

/// Change the priority of jobs, arrays or a whole job set.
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
        let change = async |client: &Client, jobs: &JobChoice| client.set_priority(jobs, self.priority).await;
        act(connection, &self.selection, "reprioritised", change, printer).await
    }
}

/// Preempt running jobs of a preemptible priority class.
#[derive(clap::Args)]
pub struct PreemptArgs {
    #[command(flatten)]
    selection: JobSelectionArgs,
    /// Why the jobs are preempted. Their events give this reason.
    #[arg(long, default_value = "")]
    reason: String,
}

impl PreemptArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let preempt = async |client: &Client, jobs: &JobChoice| client.preempt(jobs, &self.reason).await;
        act(connection, &self.selection, "preempted", preempt, printer).await
    }
}

/// Keep queued jobs from starting until they are released.
///
/// Jobs that have a node already go on. A held job keeps its place in its queue.
#[derive(clap::Args)]
pub struct HoldArgs {
    #[command(flatten)]
    selection: JobSelectionArgs,
}

impl HoldArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let hold = async |client: &Client, jobs: &JobChoice| client.hold(jobs).await;
        act(connection, &self.selection, "held", hold, printer).await
    }
}

/// Let jobs that are on hold start.
#[derive(clap::Args)]
pub struct ReleaseArgs {
    #[command(flatten)]
    selection: JobSelectionArgs,
}

impl ReleaseArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let release = async |client: &Client, jobs: &JobChoice| client.release(jobs).await;
        act(connection, &self.selection, "released", release, printer).await
    }
}

/// Run the jobs or tasks again that have ended without success.
///
/// They keep their ids, so an array or a job set counts as succeeded once they have. The command fails if it has to
/// leave unsuccessful jobs as they are and can rerun none.
#[derive(clap::Args)]
pub struct RerunArgs {
    #[command(flatten)]
    selection: JobSelectionArgs,
    /// Give the jobs this many cores, such as 4 or 500m.
    #[arg(long, value_parser = parse_amount, value_name = "QUANTITY")]
    cpu: Option<i64>,
    /// Give the jobs this much memory, such as 8Gi.
    #[arg(long, value_parser = parse_amount, value_name = "QUANTITY")]
    memory: Option<i64>,
    /// Change the amount of another resource that the jobs ask for, such as nvidia.com/gpu=2.
    #[arg(long = "resource", value_parser = parse_resource, value_name = "NAME=QUANTITY")]
    others: Vec<(String, i64)>,
    /// Give the jobs this deadline, such as 2h.
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    deadline: Option<Duration>,
    /// Also take the jobs of an array or a job set that a user has cancelled.
    #[arg(long)]
    cancelled: bool,
}

impl RerunArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let mut amounts = BTreeMap::from_iter(self.others);
        amounts.extend(self.cpu.map(|amount| (CPU.into(), amount)));
        amounts.extend(self.memory.map(|amount| (MEMORY.into(), amount)));
        let changes = RerunJobsRequest {
            resources: amounts.into_iter().map(|(name, amount)| (name, quantity::format(amount))).collect(),
            deadline_seconds: self.deadline.map_or(0, |deadline| deadline.as_secs_f64().ceil() as u32),
            cancelled: self.cancelled,
            ..Default::default()
        };
        let client = connection.connect().await?;
        let mut all = JobsChanged::default();
        for jobs in in_parts(&client, self.selection.to_choice()).await? {
            add_and_print_notes(&mut all, client.rerun(&jobs, changes.clone()).await?);
        }
        ensure!(all.changed > 0 || all.notes.is_empty(), "no job was queued again");
        let text = format_args!("queued {} of {} jobs again", all.changed, all.changed + all.unchanged);
        printer.result(text, json!({"changed": all.changed, "unchanged": all.unchanged}))
    }
}

/// Makes the call, and shows what became of the jobs, since one that had already ended is left as it was.
async fn act(
    connection: &ConnectionArgs,
    selection: &JobSelectionArgs,
    past_tense: &str,
    call: impl AsyncFn(&Client, &JobChoice) -> Result<JobsChanged, Error>,
    printer: Printer,
) -> Result<()> {
    let client = connection.connect().await?;
    let parts = in_parts(&client, selection.to_choice()).await?;
    let mut all = JobsChanged::default();
    for jobs in &parts {
        add_and_print_notes(&mut all, call(&client, jobs).await?);
    }
    for jobs in &parts {
        if let JobChoice::Set(set) = jobs {
            let JobsChanged { changed, unchanged, .. } = all;
            let text =
                format_args!("{past_tense} {changed} of the {} jobs of job set {}", changed + unchanged, set.name);
            let json = json!({"queue": set.queue, "jobSetId": set.name, "changed": changed, "unchanged": unchanged});
            return printer.result(text, json);
        }
        let targets = match client.progress(jobs).await {
            // The right to change a job does not include that to read it.
            Err(error) if error.code() == Some(Code::PermissionDenied) => Vec::new(),
            progress => progress?.targets,
        };
        for target in targets {
            printer.result(format_args!("{} {}", target.id, describe_state(&target)), progress_json(&target))?;
        }
    }
    Ok(())
}

/// Splits a list that is too long for one call. Its ids are looked up first, so that a mistyped one changes nothing.
async fn in_parts(client: &Client, jobs: JobChoice) -> Result<Vec<JobChoice>> {
    let mut parts = Vec::new();
    match jobs {
        JobChoice::Ids(ids) if ids.len() > IDS_PER_CALL => {
            for ids in ids.chunks(IDS_PER_CALL) {
                client.resolve_jobs(ids).await?;
                parts.push(JobChoice::Ids(ids.into()));
            }
        }
        whole => parts.push(whole),
    }
    Ok(parts)
}

fn add_and_print_notes(all: &mut JobsChanged, part: JobsChanged) {
    all.changed += part.changed;
    all.unchanged += part.unchanged;
    for note in part.notes {
        print_note(printable(&note));
        all.notes.push(note);
    }
}
