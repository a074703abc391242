//! `muster logs`, which fetches what a job has printed from the job's executor, by way of the server.
//!
//! A job that is retried has several runs, and each run has its own output.

use std::collections::HashSet;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use muster_client::api::JobState;
use muster_client::v1::{ByteRange, GetOutputRequest, ListJobsRequest};
use muster_client::{Client, Error, printable};
use serde_json::json;
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::args::ConnectionArgs;
use crate::output::{Printer, print_note};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// An executor stops waiting for an attached reader that it has not heard from, so one that is held up asks this often.
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);

/// Show the output of a job's latest run.
///
/// The output stays with the executor, and is gone when the executor or its cluster no longer has it.
#[derive(clap::Args)]
pub struct LogsArgs {
    /// The id of a job or an array, the start of one, or ARRAY:INDEX for one task.
    ///
    /// An array's tasks are shown one after another. The line that names each goes to standard error.
    job: String,
    /// Keep printing new output until the job ends.
    #[arg(short, long)]
    follow: bool,
}

impl LogsArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let client = connection.connect().await?;
        let target =
            client.resolve_jobs(std::slice::from_ref(&self.job)).await?.pop().context("the server gave no job")?;
        if target.tasks == 0 {
            return self.print_output(&client, &target.id, printer).await;
        }
        let mut request = ListJobsRequest { id: target.id, ..Default::default() };
        let mut unavailable = 0;
        loop {
            let page = client.list_jobs(request.clone()).await?;
            for task in page.jobs.iter().filter(|task| self.follow || task.runs > 0) {
                print_note(format_args!("==> {}:{} <==", printable(&task.array_id), task.index()));
                // One machine that is gone must not hide the output of the others.
                match self.print_output(&client, &task.job_id, printer).await {
                    Err(error) if matches!(error.downcast_ref(), Some(Error::Status(_))) => {
                        print_note(format_args!("[{}]", printable(&error.to_string())));
                        unavailable += 1;
                    }
                    printed => printed?,
                }
            }
            if page.next_page_token.is_empty() {
                ensure!(unavailable == 0, "the output of {unavailable} tasks could not be fetched");
                return Ok(());
            }
            request.page_token = page.next_page_token;
        }
    }

    async fn print_output(&self, client: &Client, job: &str, printer: Printer) -> Result<()> {
        let mut follower = OutputFollower::new(client, job, printer);
        if self.follow {
            return follower.follow(&Notify::new()).await;
        }
        follower.print_new_output().await?;
        if follower.next_request.run_id.is_empty() {
            print_note("the job has not started");
        }
        Ok(())
    }
}

/// Prints a job's output chunk by chunk, and remembers how far it has come.
pub struct OutputFollower<'a> {
    client: &'a Client,
    /// Names the run and the offset of the next chunk. The run is empty until the job has started.
    next_request: GetOutputRequest,
    /// The notes about this run that have been printed, since the executor may repeat one in each chunk.
    notes: HashSet<String>,
    /// Whether a part of this run's output was no longer kept.
    has_missed_bytes: bool,
    printer: Printer,
}

impl<'a> OutputFollower<'a> {
    pub fn new(client: &'a Client, job: &str, printer: Printer) -> Self {
        let next_request = GetOutputRequest { job_id: job.into(), ..Default::default() };
        Self { client, next_request, notes: HashSet::new(), has_missed_bytes: false, printer }
    }

    /// Makes this the reader for which an attached job waits. Only the job's owner may be that.
    pub fn attached(mut self) -> Self {
        self.next_request.attached = true;
        self
    }

    /// Returns whether the latest run is known to have written more than was printed, if following it ended so.
    pub fn is_incomplete(&self, failure: Option<&Error>) -> bool {
        // Some executors never give output, and say so at once.
        let is_withheld = |error: &Error| error.is_transient() || error.code() == Some(tonic::Code::PermissionDenied);
        self.has_missed_bytes || failure.is_some_and(|error| is_withheld(error) || self.next_request.offset > 0)
    }

    /// Prints the output of one run after another, until the job has ended. `job_changed` cuts short the pause between
    /// two polls.
    pub async fn follow(&mut self, job_changed: &Notify) -> Result<()> {
        self.next_request.follow = true;
        loop {
            let failure = match self.print_new_output().await {
                Ok(false) => {
                    let _ = timeout(POLL_INTERVAL, job_changed.notified()).await;
                    continue;
                }
                Ok(true) => None,
                Err(error) => match error.downcast::<Error>()? {
                    answer @ Error::Status(_) => Some(answer),
                    // An attached reader also watches the job's events, and gives up when that fails.
                    Error::Unreachable { .. } if self.next_request.attached => continue,
                    unreachable => return Err(unreachable.into()),
                },
            };
            let details = self.client.job_details(std::slice::from_ref(&self.next_request.job_id)).await;
            let Some(job) = details.as_ref().ok().and_then(|details| details.values().next()) else {
                return failure.or(details.err()).map_or(Ok(()), |error| Err(error.into()));
            };
            let is_replaced = job.latest_run_id != self.next_request.run_id;
            let is_live = matches!(job.state(), JobState::Leased | JobState::Pending | JobState::Running);
            let has_asked_for_a_run = failure.is_none() || !self.next_request.run_id.is_empty();
            let will_run_again = (is_replaced && has_asked_for_a_run) || job.state() == JobState::Queued;
            match failure {
                // The client has already asked again for as long as it does by itself.
                Some(error) if will_run_again || (is_live && error.is_transient()) => self.note(error.to_string()),
                Some(error) => return Err(error.into()),
                None if !will_run_again => return Ok(()),
                None => {}
            }
            if is_replaced {
                self.next_request.run_id.clone_from(&job.latest_run_id);
                self.next_request.offset = 0;
                self.notes.clear();
                self.has_missed_bytes = false;
            } else {
                let _ = timeout(POLL_INTERVAL, job_changed.notified()).await;
            }
        }
    }

    /// Prints a note once. `printable` escapes control characters, since the text may come from an executor.
    fn note(&mut self, text: String) {
        if !self.notes.contains(&text) {
            print_note(format_args!("[{}]", printable(&text)));
            self.notes.insert(text);
        }
    }

    /// Prints all that the run has written so far. Returns whether the run had ended, so that nothing more will come.
    async fn print_new_output(&mut self) -> Result<bool> {
        loop {
            let chunk = self.client.output(self.next_request.clone()).await?;
            self.next_request.run_id = chunk.run_id;
            let data = if self.printer.is_json() { whole_characters(&chunk.data, chunk.finished) } else { &chunk.data };
            if chunk.dropped_bytes > 0 {
                self.has_missed_bytes = true;
                print_note(format_args!("[{} bytes of output are no longer kept]", chunk.dropped_bytes));
            }
            for gap in chunk.gaps {
                self.note(gap);
            }
            // Only an executor whose offsets count bytes cuts a character in two, so stepping back by bytes is safe.
            let held_back = (chunk.data.len() - data.len()) as u64;
            if !data.is_empty() {
                self.print(data.to_vec(), chunk.stderr_ranges).await?;
            }
            self.next_request.offset = chunk.next_offset.saturating_sub(held_back);
            if data.is_empty() {
                return Ok(chunk.finished);
            }
        }
    }

    /// Prints on another thread, so that signals and input are still seen to while a pager takes its time.
    async fn print(&self, data: Vec<u8>, stderr_ranges: Vec<ByteRange>) -> Result<()> {
        let printer = self.printer;
        let run_id = self.next_request.run_id.clone();
        let mut printing = spawn_blocking(move || print_streams(printer, &run_id, &data, &stderr_ranges));
        loop {
            match timeout(REMINDER_INTERVAL, &mut printing).await {
                Ok(printed) => return printed?,
                Err(_) if self.next_request.attached => drop(self.client.output(self.next_request.clone()).await),
                Err(_) => {}
            }
        }
    }
}

/// Prints each part of a chunk on the stream that the job wrote it to.
fn print_streams(printer: Printer, run_id: &str, data: &[u8], stderr_ranges: &[ByteRange]) -> Result<()> {
    let stderr_bounds =
        stderr_ranges.iter().flat_map(|range| [(range.start as usize, false), (range.end as usize, true)]);
    let mut start = 0;
    for (end, is_stderr) in stderr_bounds.chain([(data.len(), false)]) {
        let part = &data[start..end.clamp(start, data.len())];
        start += part.len();
        if part.is_empty() {
            continue;
        }
        if printer.is_json() {
            let mut line = json!({"runId": run_id, "output": String::from_utf8_lossy(part)});
            if is_stderr {
                line["stream"] = "stderr".into();
            }
            printer.line(line)?;
        } else if is_stderr {
            // A closed standard error is no reason to withhold the rest.
            let _ = io::stderr().write_all(part);
        } else {
            printer.bytes(part)?;
        }
    }
    Ok(())
}

/// Drops a UTF-8 character that the end of the chunk cuts in two, so that the next chunk can bring it whole. If that
/// fragment is all that is left of a finished run, it is kept.
fn whole_characters(data: &[u8], is_finished: bool) -> &[u8] {
    let fragment = data.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
    if is_finished && fragment == data.len() { data } else { &data[..data.len() - fragment] }
}
