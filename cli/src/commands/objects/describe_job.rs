//! `muster describe JOB`, which shows a job with its runs, or an array with its first tasks.

use anyhow::Result;
use muster_client::v1::job_description::Run;
use muster_client::v1::{JobDescription, ListJobsRequest};
use muster_client::{Client, JobChoice, api};
use muster_model::quantity;
use muster_proto::json::to_json;
use serde_json::json;

use super::describe::{JOBS_SHOWN, print_section};
use crate::commands::user::{JOB_COLUMNS, print_progress};
use crate::output::{Printer, TableColumn, format_timestamp, table_rows};

const RUN_COLUMNS: &[TableColumn<Run>] = &[
    TableColumn::new("RUN", |run| details(run).run_id),
    TableColumn::new("STATE", |run| details(run).state().as_str_name().trim_start_matches("RUN_STATE_").to_lowercase()),
    TableColumn::new("NODE", |run| details(run).node),
    TableColumn::new("STARTED", |run| format_timestamp(details(run).started_ts)),
    TableColumn::new("ENDED", |run| format_timestamp(details(run).finished_ts)),
    TableColumn::new("MESSAGE", |run| run.message.trim().into()),
];

pub async fn describe_jobs(client: &Client, ids: &[String], printer: Printer) -> Result<()> {
    for (index, target) in client.resolve_jobs(ids).await?.into_iter().enumerate() {
        if index > 0 && !printer.is_json() {
            printer.line("")?;
        }
        if target.tasks == 0 {
            print_job(&client.describe_job(&target.id).await?, printer)?;
        } else {
            describe_array(client, target.id, printer).await?;
        }
    }
    Ok(())
}

fn print_job(description: &JobDescription, printer: Printer) -> Result<()> {
    if printer.is_json() {
        return printer.line(to_json(description)?);
    }
    let job = description.summary.clone().unwrap_or_default();
    let row: Vec<_> = table_rows(JOB_COLUMNS, std::slice::from_ref(&job)).collect();
    let mut fields = serde_json::Map::new();
    fields.extend(row[0].iter().zip(&row[1]).map(|(heading, cell)| (heading.to_lowercase(), json!(cell))));
    fields.extend((!job.array_id.is_empty()).then(|| ("array".into(), json!(job.array_id))));
    fields.extend((!job.reason.is_empty()).then(|| ("reason".into(), json!(job.reason))));
    fields.insert("owner".into(), json!(job.owner));
    fields.insert("submitted".into(), json!(format_timestamp(job.submitted)));
    fields.insert(
        "requests".into(),
        job.requests.iter().map(|(name, &amount)| (name, quantity::format(amount))).collect(),
    );
    printer.fields(&fields.into())?;
    print_section(RUN_COLUMNS, &description.runs, printer)
}

async fn describe_array(client: &Client, id: String, printer: Printer) -> Result<()> {
    print_progress(&client.progress(&JobChoice::Ids(vec![id.clone()])).await?, printer)?;
    if printer.is_json() {
        return Ok(());
    }
    let page =
        client.list_jobs(ListJobsRequest { id: id.clone(), page_size: JOBS_SHOWN, ..Default::default() }).await?;
    print_section(JOB_COLUMNS, &page.jobs, printer)?;
    if !page.next_page_token.is_empty() {
        printer.line(format_args!("`muster jobs {id}` lists the rest"))?;
    }
    Ok(())
}

fn details(run: &Run) -> api::JobRunDetails {
    run.details.clone().unwrap_or_default()
}
