//! `muster usage`, which prints the resource-hours that `muster_query::past::usage` adds up.

use anyhow::Result;
use muster_client::v1::{GetUsageRequest, UsageRow};
use serde_json::{Value as Json, json};

use super::LIMITED_NOTE;
use crate::args::moment::format_local;
use crate::args::{ConnectionArgs, PastSourceArgs, PeriodArgs};
use crate::output::{Printer, print_note};

/// Add up resource-hours.
///
/// A run counts with what it asked for, from its lease to its end, as far as that lies in the period. The hours of runs
/// that were preempted are shown apart. This asks a server or reads a journal, as `muster history` does.
#[derive(clap::Args)]
pub struct UsageArgs {
    /// What to group the hours by. Several may be given, with commas between them.
    #[arg(long, value_enum, value_delimiter = ',', default_value = "queue")]
    by: Vec<GroupBy>,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    source: PastSourceArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum GroupBy {
    Queue,
    User,
    #[value(alias = "jobset")]
    JobSet,
}

impl UsageArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let request = GetUsageRequest {
            since: self.period.since_text(),
            until: self.period.until_text(),
            by_queue: self.by.contains(&GroupBy::Queue),
            by_user: self.by.contains(&GroupBy::User),
            by_job_set: self.by.contains(&GroupBy::JobSet),
        };
        let columns = columns_for(&request);
        let report = self.source.open(connection, self.period.to_period().just_before()).await?.usage(request).await?;
        let [since, until] = [report.since, report.until].map(|time| format_local(time.unwrap_or_default().into()));
        print_note(format_args!("from {since} to {until}"));
        if report.is_limited {
            print_note(LIMITED_NOTE);
        }

        if printer.is_json() {
            let to_object = |row| Json::from_iter(columns.iter().map(|column| (column.key, (column.value)(row))));
            return report.rows.iter().try_for_each(|row| printer.line(to_object(row)));
        }
        let heading = |column: &UsageColumn| if printer.is_csv() { column.key } else { column.heading }.to_owned();
        let mut rows: Vec<Vec<String>> = vec![columns.iter().map(heading).collect()];
        for row in &report.rows {
            rows.push(columns.iter().map(|column| to_cell(&(column.value)(row))).collect());
        }
        printer.table(rows)
    }
}

struct UsageColumn {
    /// The column's name in JSON and CSV.
    key: &'static str,
    /// The column's name in a text table.
    heading: &'static str,
    value: fn(&UsageRow) -> Json,
}

fn columns_for(request: &GetUsageRequest) -> Vec<UsageColumn> {
    let mut columns = Vec::new();
    if request.by_queue || request.by_job_set {
        columns.push(UsageColumn { key: "queue", heading: "QUEUE", value: |row| json!(row.queue) });
    }
    if request.by_job_set {
        columns.push(UsageColumn { key: "jobSet", heading: "JOB SET", value: |row| json!(row.job_set) });
    }
    if request.by_user {
        columns.push(UsageColumn { key: "user", heading: "USER", value: |row| json!(row.user) });
    }
    columns.extend([
        UsageColumn { key: "resource", heading: "RESOURCE", value: |row| json!(row.resource) },
        UsageColumn { key: "unit", heading: "UNIT", value: |row| json!(row.unit) },
        UsageColumn { key: "hours", heading: "HOURS", value: |row| json!(row.hours) },
        UsageColumn { key: "lostHours", heading: "LOST TO PREEMPTION", value: |row| json!(row.lost_hours) },
    ]);
    columns
}

fn to_cell(value: &Json) -> String {
    match value.as_f64() {
        Some(hours) => format!("{hours:.6}"),
        None => value.as_str().unwrap_or_default().to_owned(),
    }
}
