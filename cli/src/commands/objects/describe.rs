//! `muster describe`, which shows one object or job set in full.
//!
//! A workload or a job set may run on several clusters, each with its own executor. Its status then has a part for
//! each.

use anyhow::Result;
use muster_client::v1::job_set_status::Part;
use muster_client::v1::{JobSetStatus, ListJobsRequest, ObjectKey};
use muster_client::{Client, JobSet};
use muster_model::object::ObjectRef;
use muster_model::privacy;
use muster_proto::json::to_json;
use muster_workloads::kinds::KindFamily;
use muster_workloads::table;
use serde_json::{Value as Json, json};
use tonic::Code;

use super::describe_job::describe_jobs;
use super::manifests::KindedManifest;
use super::selection::ObjectSelectionArgs;
use crate::args::{AtArgs, ConnectionArgs};
use crate::commands::user::JOB_COLUMNS;
use crate::output::{Printer, TableColumn, format_timestamp, table_rows};

/// A workload's description lists this many of its jobs.
pub(super) const JOBS_SHOWN: u32 = 20;

const CONDITION_COLUMNS: &[TableColumn<Json>] = &[
    // Some kinds of workload name a condition by its `phase`.
    TableColumn::new("CONDITION", |condition| {
        to_cell(if condition["type"].is_null() { &condition["phase"] } else { &condition["type"] })
    }),
    TableColumn::new("STATUS", |condition| to_cell(&condition["status"])),
    TableColumn::new("REASON", |condition| to_cell(&condition["reason"])),
    TableColumn::new("SINCE", |condition| to_cell(&condition["lastTransitionTime"])),
    TableColumn::new("MESSAGE", |condition| to_cell(&condition["message"])),
];

const CONTAINER_COLUMNS: &[TableColumn<Json>] = &[
    TableColumn::new("CONTAINER", |container| to_cell(&container["name"])),
    TableColumn::new("RESTARTS", |container| to_cell(&container["restartCount"])),
    TableColumn::new("STATE", |container| to_cell(&container["state"])),
];

const WORKLOAD_PART_COLUMNS: &[TableColumn<Json>] = &[
    TableColumn::new("CLUSTER", |part| to_cell(&part["name"])),
    TableColumn::new("STALE", |part| to_cell(&part["stale"])),
    TableColumn::new("PART", figures_of_part),
];

const JOB_SET_PART_COLUMNS: &[TableColumn<Part>] = &[
    TableColumn::new("CLUSTER", |part| if part.name.is_empty() { "(total)".into() } else { part.name.clone() }),
    TableColumn::new("PHASE", |part| part.phase.clone()),
    TableColumn::new("ACTIVE", |part| part.active.to_string()),
    TableColumn::new("SUCCEEDED", |part| part.succeeded.to_string()),
    TableColumn::new("FAILED", |part| part.failed.to_string()),
    TableColumn::new("STARTED", |part| format_timestamp(part.start_time)),
    TableColumn::new("COMPLETED", |part| format_timestamp(part.completion_time)),
    TableColumn::new("STALE", |part| part.stale.to_string()),
];

/// Show a job, an array, a workload, another object or a job set in full.
///
/// Name a job or an array by its id, by the start of that, or as ARRAY:INDEX. A workload or a job set is shown with its
/// part on each cluster.
#[derive(clap::Args)]
#[command(arg_required_else_help = true, disable_help_subcommand = true)]
pub struct DescribeArgs {
    #[command(subcommand)]
    job_set: Option<DescribeJobSetCommand>,
    #[command(flatten)]
    selection: ObjectSelectionArgs,
    #[command(flatten)]
    at: AtArgs,
}

#[derive(clap::Subcommand)]
enum DescribeJobSetCommand {
    /// Show a job set's status, in total and on each cluster.
    JobSet {
        /// The queue that the job set is in.
        queue: String,
        /// The name of the job set.
        name: String,
    },
}

impl DescribeArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let client = self.at.connect(connection).await?;
        if let Some(DescribeJobSetCommand::JobSet { queue, name }) = self.job_set {
            return describe_job_set(&client.job_set_status(&JobSet::new(queue, name)).await?, printer);
        }
        if let Some(ids) = self.selection.job_ids() {
            return describe_jobs(&client, ids, printer).await;
        }
        for (index, mut object) in self.selection.fetch(&client).await?.into_iter().enumerate() {
            // As in kubectl, only `get` puts a secret's values on the screen.
            if object.kind.family == KindFamily::Secret {
                privacy::redact_values(&mut object.document);
            }
            if printer.is_json() {
                printer.line(object.document)?;
                continue;
            }
            if index > 0 {
                printer.line("")?;
            }
            if object.kind.is_workload() {
                describe_workload(&client, &object, printer).await?;
            } else {
                printer.manifest(object.document)?;
            }
        }
        Ok(())
    }
}

/// Prints the workload's fields, then a table for each list in its status, and then its first jobs.
async fn describe_workload(client: &Client, workload: &KindedManifest, printer: Printer) -> Result<()> {
    let name = workload.metadata("name");
    let namespace = workload.metadata("namespace");
    let job_set = ObjectRef::from(ObjectKey::from(workload.kind.key(namespace, name))).job_set();
    let mut status = workload.document["status"].clone();
    let state = table::status_word(workload.kind, &status).to_owned();

    // These parts of the status are shown by themselves, so they are taken out of it.
    let mut remove = |field| status.as_object_mut().and_then(|fields| fields.shift_remove(field)).unwrap_or_default();
    let queue = remove("queue");
    let conditions = into_items(remove("conditions"));
    let parts = into_items(remove("clusters"));
    let containers = [into_items(remove("initContainerStatuses")), into_items(remove("containerStatuses"))].concat();

    printer.fields(&json!({
        "kind": workload.kind.name,
        "namespace": namespace,
        "name": name,
        "labels": workload.document["metadata"]["labels"],
        "created": workload.metadata("creationTimestamp"),
        "queue": queue,
        "job set": workload.kind.runs_pods().then_some(&job_set),
        "state": state,
        "status": status,
    }))?;
    print_section(CONDITION_COLUMNS, &conditions, printer)?;
    print_section(CONTAINER_COLUMNS, &containers, printer)?;
    print_section(WORKLOAD_PART_COLUMNS, &parts, printer)?;

    let request = ListJobsRequest { queue: to_cell(&queue), job_set, page_size: JOBS_SHOWN, ..Default::default() };
    let page = match client.list_jobs(request).await {
        // A workload's owner need not be allowed to watch its queue.
        Err(error) if error.code() == Some(Code::PermissionDenied) => return Ok(()),
        listed => listed?,
    };
    print_section(JOB_COLUMNS, &page.jobs, printer)?;
    if !page.next_page_token.is_empty() {
        printer.line("`muster jobs` lists the rest")?;
    }
    Ok(())
}

fn describe_job_set(status: &JobSetStatus, printer: Printer) -> Result<()> {
    if printer.is_json() {
        return printer.line(to_json(status)?);
    }
    let parts: Vec<_> = status.clusters.iter().chain(&status.total).cloned().collect();
    printer.list(&parts, JOB_SET_PART_COLUMNS)?;
    if status.condition.is_empty() || printer.is_csv() {
        return Ok(());
    }
    printer.result(format_args!("{} ({}): {}", status.condition, status.reason, status.message), Json::Null)
}

/// Prints a blank line and a table, unless there are no items.
pub(super) fn print_section<T>(columns: &[TableColumn<T>], items: &[T], printer: Printer) -> Result<()> {
    if items.is_empty() {
        return Ok(());
    }
    printer.line("")?;
    printer.table(table_rows(columns, items))
}

/// Returns a cluster's counts, such as `active=2 succeeded=1`. Which counts there are depends on the kind of workload.
fn figures_of_part(part: &Json) -> String {
    let fields = part.as_object().into_iter().flatten();
    let figures = fields.filter(|(name, _)| !matches!(name.as_str(), "name" | "stale" | "latest"));
    figures.map(|(name, value)| format!("{name}={}", to_cell(value))).collect::<Vec<_>>().join(" ")
}

fn into_items(list: Json) -> Vec<Json> {
    if let Json::Array(items) = list { items } else { Vec::new() }
}

fn to_cell(value: &Json) -> String {
    match value {
        Json::String(text) => text.clone(),
        Json::Null => "-".into(),
        _ => value.to_string(),
    }
}
