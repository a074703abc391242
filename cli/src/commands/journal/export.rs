//! `muster export`, which writes jobs, runs or events to a file for other tools to read.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use muster_client::v1::{ExportRequest, GetHistoryRequest, HistoryLine, PastPage};
use muster_model::{JobId, files};
use serde_json::json;
use tokio::sync::mpsc;

use super::LIMITED_NOTE;
use super::export_columns::{event_columns, job_columns, run_columns};
use crate::args::{ConnectionArgs, PastSourceArgs, PeriodArgs};
use crate::input::read_file;
use crate::output::data_file::{DataColumn, DataFile, DataFormat, create_beside};
use crate::output::{Printer, ProgressDisplay, print_note};

/// Write jobs, runs or events to a file of Parquet, CSV or JSON lines.
///
/// This includes jobs that have been pruned. It asks a server or reads a journal, as `muster history` does. The file
/// appears only once it is complete.
#[derive(clap::Args)]
pub struct ExportArgs {
    /// What to write a row for.
    #[arg(value_enum)]
    what: ExportKind,
    /// The file to write. Its ending gives the format: .parquet, .csv or .jsonl.
    file: PathBuf,
    /// Go on from the position in this file if it exists, and leave the new position there.
    ///
    /// A series of such exports has each row exactly once. Each needs a FILE that does not exist yet, and --since counts
    /// only for the first.
    #[arg(long, value_name = "FILE")]
    position_file: Option<PathBuf>,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    source: PastSourceArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ExportKind {
    /// Each job that finished in the period.
    Jobs,
    /// Each run that ended in the period.
    Runs,
    /// Each line of history in the period, of all jobs, queues, nodes and settings.
    Events,
}

/// What an export came to.
struct Exported {
    rows: usize,
    last_page: PastPage,
}

impl ExportArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let format = DataFormat::of(&self.file)?;
        let after = self.last_head()?;
        let since = if after.is_empty() { self.period.since_text() } else { String::new() };
        let start = self.period.to_period().just_before().filter(|_| after.is_empty());
        let first = ExportRequest { since, until: self.period.until_text(), after, ..Default::default() };
        let request = |page_token| ExportRequest { page_token, ..first.clone() };
        // A position that cannot be kept must show before there are rows which the next export would repeat.
        let position_file =
            self.position_file.as_deref().map(|path| Ok::<_, anyhow::Error>((create_beside(path)?, path)));
        let position_file = position_file.transpose()?;
        let source = self.source.open(connection, start).await?;

        let Exported { rows, last_page } = match self.what {
            ExportKind::Jobs => {
                let fetch =
                    async |token| source.export_jobs(request(token)).await.map(|found| (found.jobs, found.page));
                write_pages(&self.file, format, job_columns(), fetch).await?
            }
            ExportKind::Runs => {
                let fetch =
                    async |token| source.export_runs(request(token)).await.map(|found| (found.runs, found.page));
                write_pages(&self.file, format, run_columns(), fetch).await?
            }
            ExportKind::Events => {
                let fetch = async |token| {
                    let ExportRequest { since, until, after, page_token, .. } = request(token);
                    let everything = GetHistoryRequest { since, until, after, page_token, ..Default::default() };
                    source.history(everything).await.map(|found| (row_for_each_job(found.lines), found.page))
                };
                write_pages(&self.file, format, event_columns(), fetch).await?
            }
        };
        if let Some((mut file, path)) = position_file {
            writeln!(file, "{}", last_page.head)?;
            file.as_file().sync_all()?;
            file.persist(path).with_context(|| format!("cannot write {}", path.display()))?;
        }
        if last_page.is_limited {
            print_note(LIMITED_NOTE);
        }
        if last_page.missing_through > 0 {
            print_note(format_args!("the journal begins after position {}", last_page.missing_through));
        }
        let file = self.file.display().to_string();
        printer.fields(&json!({"file": file, "rows": rows, "position": last_page.last_position}))
    }

    /// Returns where the last export of a series ended, or nothing if this is the first.
    fn last_head(&self) -> Result<String> {
        let Some(path) = &self.position_file else { return Ok(String::new()) };
        ensure!(*path != self.file, "the position needs a file of its own");
        ensure!(
            !self.file.exists(),
            "{} exists, and its rows would be lost. Give each export of a series a new name",
            self.file.display()
        );
        if !path.exists() {
            return Ok(String::new());
        }
        let head = read_file(path, |bytes| files::decode(bytes).map(|text| text.trim().to_owned()))?;
        ensure!(!head.is_empty(), "{} is empty. Delete it to export from the beginning", path.display());
        Ok(head)
    }
}

/// A history has one line for all jobs of a submission, where a table that is joined by the job's id needs one for each.
fn row_for_each_job(lines: Vec<HistoryLine>) -> Vec<HistoryLine> {
    let mut rows = Vec::with_capacity(lines.len());
    for line in lines {
        match line.job.parse::<JobId>() {
            Ok(first) if line.job_count > 1 => {
                let jobs = (0..line.job_count).map(|offset| JobId(first.0 + u128::from(offset)).text());
                let template = HistoryLine { job: String::new(), detail: String::new(), ..line };
                rows.extend(jobs.map(|job| HistoryLine { job, ..template.clone() }));
            }
            _ => rows.push(line),
        }
    }
    rows
}

/// Fetches each page by its token while another thread writes the one before.
async fn write_pages<T: Send + 'static>(
    path: &Path,
    format: DataFormat,
    columns: Vec<DataColumn<T>>,
    fetch: impl AsyncFn(String) -> Result<(Vec<T>, Option<PastPage>)>,
) -> Result<Exported> {
    let cannot_write = || format!("cannot write {}", path.display());
    let mut file = DataFile::create(path, format, columns)?;
    let (sender, mut receiver) = mpsc::channel::<Vec<T>>(2);
    let writer = tokio::task::spawn_blocking(move || {
        while let Some(rows) = receiver.blocking_recv() {
            file.write(&rows)?;
        }
        anyhow::Ok(file)
    });
    let mut progress = ProgressDisplay::new("records exported");
    let mut exported = Exported { rows: 0, last_page: PastPage::default() };
    let fetched = async {
        loop {
            let (rows, page) = fetch(exported.last_page.next_page_token.clone()).await?;
            exported = Exported { rows: exported.rows + rows.len(), last_page: page.unwrap_or_default() };
            progress.set(exported.last_page.position, exported.last_page.last_position);
            // If the writer has gone, it has an error to give.
            if sender.send(rows).await.is_err() || exported.last_page.next_page_token.is_empty() {
                return anyhow::Ok(());
            }
        }
    }
    .await;
    drop(sender);
    let file = writer.await?.with_context(cannot_write)?;
    fetched?;
    file.finish(path).with_context(cannot_write)?;
    Ok(exported)
}
