//! `muster history`, which prints the lines that `muster_query::history` reads from the journal.

use anyhow::Result;
use muster_client::printable;
use muster_log::AccessMode;
use muster_model::JobId;
use muster_model::job_reference::JobReference;
use muster_query::history::{HistoryLine, HistoryReader, HistorySubject, find_in_journal};
use serde_json::{Value as Json, json};

use crate::args::{CheckpointArgs, PeriodArgs, StorageArgs, moment};
use crate::output::{Printer, ProgressDisplay};

/// The keys of a line in JSON, and the headings in CSV. [`field_values`] gives the values in the same order.
const FIELDS: [&str; 10] = ["position", "time", "who", "action", "job", "queue", "jobSet", "node", "forJob", "detail"];

/// Show who did what to a job, a job set, a queue or a node.
///
/// This reads the journal, so it also finds jobs that have been pruned. It needs only to read the log, and works beside
/// a running server.
#[derive(clap::Args)]
pub struct HistoryArgs {
    #[command(subcommand)]
    subject: HistoryCommand,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    storage: StorageArgs,
    #[command(flatten)]
    checkpoints: CheckpointArgs,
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
}

impl HistoryArgs {
    pub fn run(self, printer: Printer) -> Result<()> {
        let log = self.storage.open_log(AccessMode::Read)?;
        let checkpoints = self.checkpoints.open()?;
        let subject = match self.subject {
            HistoryCommand::Job { id } => HistorySubject::Job(find_in_journal(&*log, checkpoints.as_ref(), &id)?),
            HistoryCommand::JobSet { queue, job_set } => HistorySubject::JobSet { queue, job_set },
            HistoryCommand::Queue { name } => HistorySubject::Queue(name),
            HistoryCommand::Node { name, executor } => HistorySubject::Node { name, executor },
        };
        let mut progress = ProgressDisplay::new("records read");
        let on_progress = |done, total| progress.set(done, total);
        let mut history =
            HistoryReader::open(&*log, checkpoints.as_ref(), subject, self.period.to_period(), on_progress)?;
        if printer.is_csv() {
            printer.table([FIELDS.map(String::from)])?;
        }
        while let Some(lines) = history.read()? {
            if !lines.is_empty() {
                progress.suspend(|| print_lines(&lines, printer))?;
            }
            progress.set(history.position(), history.journal_end());
        }
        Ok(())
    }
}

fn print_lines(lines: &[HistoryLine], printer: Printer) -> Result<()> {
    if printer.is_csv() {
        return printer.table(lines.iter().map(|line| field_values(line).map(to_csv_cell)));
    }
    let format = if printer.is_json() { to_json_text } else { to_sentence };
    printer.line(lines.iter().map(format).collect::<Vec<_>>().join("\n"))
}

/// Returns a value for each of [`FIELDS`]. A field that does not apply is null.
fn field_values(line: &HistoryLine) -> [Json; FIELDS.len()] {
    let time = jiff::Timestamp::from_millisecond(line.time.0).unwrap_or_default();
    [
        json!(line.position),
        json!(format!("{time:.3}")),
        json!(line.who),
        json!(line.action),
        json!(line.job.map(JobId::text)),
        json!(line.queue),
        json!(line.job_set),
        json!(line.node),
        json!(line.for_job.map(JobId::text)),
        json!(Some(&line.detail).filter(|detail| !detail.is_empty())),
    ]
}

fn to_csv_cell(value: Json) -> String {
    match value {
        Json::String(text) => text,
        Json::Null => String::new(),
        _ => value.to_string(),
    }
}

fn to_json_text(line: &HistoryLine) -> String {
    let fields = FIELDS.into_iter().zip(field_values(line)).filter(|(_, value)| !value.is_null());
    Json::from_iter(fields).to_string()
}

/// Returns a line such as `8  TIME  scheduler: leased JOB on gpu-1`.
fn to_sentence(line: &HistoryLine) -> String {
    let mut text = format!("{:>8}  {}  {}: {}", line.position, moment::format_local(line.time), line.who, line.action);
    match (line.job, &line.node) {
        (Some(job), Some(node)) => text += &format!(" {job} on {node}"),
        (Some(job), None) => text += &format!(" {job}"),
        (None, Some(node)) => text += &format!(" {node}"),
        (None, None) => {}
    }
    if !line.detail.is_empty() {
        text += &format!(" ({})", line.detail);
    }
    printable(&text).into_owned()
}
