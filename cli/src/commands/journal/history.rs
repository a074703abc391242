//! `muster history`, which prints the lines that `muster_query::history` gives.

use anyhow::Result;
use muster_client::printable;
use muster_client::v1::{GetHistoryRequest, HistoryLine, HistoryPage};
use muster_model::Time;
use muster_model::job_reference::JobReference;
use muster_replay::{Error, Until};
use serde_json::{Value as Json, json};

use super::LIMITED_NOTE;
use crate::args::{ConnectionArgs, PastSourceArgs, PeriodArgs, moment};
use crate::output::{Printer, ProgressDisplay, print_note};

/// The keys of a line in JSON, and the headings in CSV. [`field_values`] gives the values in the same order.
const FIELDS: [&str; 10] = ["position", "time", "who", "action", "job", "queue", "jobSet", "node", "forJob", "detail"];

/// A job's id holds the time on its writer's clock, which is assumed to be no further ahead of the log's than this.
const CLOCK_SKEW_SECONDS: i64 = 3600;

/// Show who did what to a job, a job set, a queue or a node, or what a user did.
///
/// This also finds jobs that have been pruned. It asks the server, unless --data or --log names a journal to read. With
/// neither named, it reads `./muster-data` if that exists.
#[derive(clap::Args)]
pub struct HistoryArgs {
    #[command(subcommand)]
    subject: HistoryCommand,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    source: PastSourceArgs,
}

#[derive(clap::Subcommand)]
enum HistoryCommand {
    /// Show a job or an array, the runs that were preempted for it, and the settings that changed while it was
    /// unfinished.
    Job {
        /// The id of a job or an array, the start of one, or ARRAY:INDEX.
        id: JobReference,
    },
    /// Show a job set's jobs, and changes to its queue and to the settings.
    #[command(alias = "jobset")]
    JobSet {
        /// The queue that the job set is in.
        queue: String,
        /// The name of the job set.
        job_set: String,
    },
    /// Show a queue's jobs, and changes to the queue and to the settings.
    Queue {
        /// The queue's name.
        name: String,
    },
    /// Show a node's runs, and changes to the node, to its executor and to the settings.
    Node {
        /// The node's name.
        name: String,
        /// The node's executor. Without this, every node of that name is shown.
        #[arg(long)]
        executor: Option<String>,
    },
    /// Show what a user did, and what happened to their jobs.
    User {
        /// The name under which the user signs in.
        name: String,
    },
}

impl HistoryArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let mut start = self.period.to_period().just_before();
        let since = self.period.since_text();
        let until = self.period.until_text();
        let mut request = GetHistoryRequest { since, until, ..Default::default() };
        match self.subject {
            HistoryCommand::Job { id } => {
                let submitted = id.records().start().generated_at();
                start = start.is_none().then(|| Until::Time(submitted.plus_seconds(-CLOCK_SKEW_SECONDS)));
                request.job = id.to_string();
            }
            HistoryCommand::JobSet { queue, job_set } => {
                request.queue = named(queue)?;
                request.job_set = named(job_set)?;
            }
            HistoryCommand::Queue { name } => request.queue = named(name)?,
            HistoryCommand::Node { name, executor } => {
                request.node = named(name)?;
                request.executor = executor.map(named).transpose()?.unwrap_or_default();
            }
            HistoryCommand::User { name } => request.user = named(name)?,
        }
        let may_span_queues = !(request.node.is_empty() && request.user.is_empty());
        let source = self.source.open(connection, start).await?;
        let mut progress = ProgressDisplay::new("records read");
        let page = loop {
            let HistoryPage { lines, page } = source.history(request.clone()).await?;
            if printer.is_csv() && request.page_token.is_empty() {
                printer.table([FIELDS.map(String::from)])?;
            }
            if !lines.is_empty() {
                progress.suspend(|| print_lines(&lines, printer))?;
            }
            let page = page.unwrap_or_default();
            if page.next_page_token.is_empty() {
                break page;
            }
            progress.set(page.position, page.last_position);
            request.page_token = page.next_page_token;
        };
        drop(progress);
        if page.is_limited && may_span_queues {
            print_note(LIMITED_NOTE);
        }
        match page.missing_through {
            0 => Ok(()),
            base => Err(Error::PartlyArchived { base }.into()),
        }
    }
}

/// In a request, an empty name would stand for everything.
fn named(name: String) -> Result<String> {
    anyhow::ensure!(!name.is_empty(), "the name is empty");
    Ok(name)
}

pub(super) fn print_lines(lines: &[HistoryLine], printer: Printer) -> Result<()> {
    if printer.is_csv() {
        return printer.table(lines.iter().map(|line| field_values(line).map(to_csv_cell)));
    }
    let format = if printer.is_json() { to_json_text } else { to_sentence };
    printer.line(lines.iter().map(format).collect::<Vec<_>>().join("\n"))
}

/// Returns a value for each of [`FIELDS`]. A field that does not apply is null.
fn field_values(line: &HistoryLine) -> [Json; FIELDS.len()] {
    let time = jiff::Timestamp::from_millisecond(time_of(line).0).unwrap_or_default();
    let text = |text: &String| if text.is_empty() { Json::Null } else { json!(text) };
    [
        json!(line.position),
        json!(format!("{time:.3}")),
        json!(line.who),
        json!(line.action),
        text(&line.job),
        text(&line.queue),
        text(&line.job_set),
        text(&line.node),
        text(&line.for_job),
        text(&line.detail),
    ]
}

fn time_of(line: &HistoryLine) -> Time {
    line.time.unwrap_or_default().into()
}

fn to_csv_cell(value: Json) -> String {
    match value {
        Json::String(text) => text,
        Json::Null => String::new(),
        _ => value.to_string(),
    }
}

pub(super) fn line_to_json(line: &HistoryLine) -> Json {
    FIELDS.into_iter().zip(field_values(line)).filter(|(_, value)| !value.is_null()).collect()
}

fn to_json_text(line: &HistoryLine) -> String {
    line_to_json(line).to_string()
}

/// Returns a line such as `8  TIME  scheduler: leased JOB on gpu-1`.
fn to_sentence(line: &HistoryLine) -> String {
    let mut text =
        format!("{:>8}  {}  {}: {}", line.position, moment::format_local(time_of(line)), line.who, line.action);
    match (line.job.as_str(), line.node.as_str()) {
        ("", "") if line.job_set.is_empty() => text += format!(" {}", line.queue).trim_end(),
        ("", "") => text += &format!(" {} in {}", line.job_set, line.queue),
        ("", name) | (name, "") => text += &format!(" {name}"),
        (job, node) => text += &format!(" {job} on {node}"),
    }
    if !line.detail.is_empty() {
        text += &format!(" ({})", line.detail);
    }
    printable(&text).into_owned()
}
