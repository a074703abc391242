use std::time::Duration;

use anyhow::Result;
use muster_client::Client;
use muster_client::v1::GetOutputRequest;
use serde_json::json;
use tokio::sync::Notify;

use crate::output::{Output, note};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Logs {
    job: String,
    /// Go on until the job ends
    #[arg(short, long)]
    follow: bool,
}

impl Logs {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        let mut tail = Tail::new(client, &self.job, output);
        if self.follow {
            return tail.follow(&Notify::new()).await;
        }
        tail.print_new().await?;
        if tail.request.run_id.is_empty() {
            note("the job has not started");
        }
        Ok(())
    }
}

/// Prints a job's output piece by piece.
pub struct Tail<'a> {
    client: &'a Client,
    /// For the next piece.
    request: GetOutputRequest,
    output: Output,
}

impl<'a> Tail<'a> {
    pub fn new(client: &'a Client, job: &str, output: Output) -> Self {
        Self { client, request: GetOutputRequest { job_id: job.into(), ..Default::default() }, output }
    }

    /// Follows the job from run to run. `news` cuts a pause short.
    pub async fn follow(&mut self, news: &Notify) -> Result<()> {
        loop {
            if self.print_new().await? {
                let job = self.client.job_details(std::slice::from_ref(&self.request.job_id)).await?.pop_first();
                let job = job.map(|(_, job)| job).unwrap_or_default();
                if job.latest_run_id != self.request.run_id {
                    (self.request.run_id, self.request.offset) = (job.latest_run_id, 0);
                    continue;
                }
                if job.state() != muster_client::api::JobState::Queued {
                    return Ok(());
                }
            }
            let _ = tokio::time::timeout(POLL_INTERVAL, news.notified()).await;
        }
    }

    /// Says whether the run had ended, so that nothing more will come.
    async fn print_new(&mut self) -> Result<bool> {
        loop {
            let piece = self.client.output(self.request.clone()).await?;
            self.request.run_id = piece.run_id;
            let mut data = &piece.data[..];
            if self.output.is_json {
                data = whole_characters(data, piece.finished);
            }
            if piece.dropped_bytes > 0 {
                note(format_args!("[{} bytes of output are no longer kept]", piece.dropped_bytes));
            }
            // Only an executor whose offsets count bytes cuts a character in two.
            self.request.offset = piece.next_offset.saturating_sub((piece.data.len() - data.len()) as u64);
            if data.is_empty() {
                return Ok(piece.finished);
            }
            match self.output.is_json {
                true => {
                    self.output.line(json!({"runId": self.request.run_id, "output": String::from_utf8_lossy(data)}))?
                }
                false => self.output.bytes(data)?,
            }
        }
    }
}

/// Leaves a character that the piece cuts in two for the next piece, unless it ends the output.
fn whole_characters(data: &[u8], finished: bool) -> &[u8] {
    let cut = data.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
    if finished && cut == data.len() { data } else { &data[..data.len() - cut] }
}
