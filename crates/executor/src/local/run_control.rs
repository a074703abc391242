//! The channels between the runner and the task of one run: for stopping it, and for its input and its attached reader.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_model::RunId;
use muster_proto::v1::run_report::Kind;
use muster_proto::v1::{InputPiece, RunDetail};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::supervisor::protocol::{EncodedInput, InputProgress, ToSupervisor};
use crate::runner::Reporter;

/// A request beyond this many is dropped, which is safe because clients repeat theirs.
const MAX_WAITING_REQUESTS: usize = 8;

/// How long the answer to a piece of input waits for the job to read it.
const INPUT_WAIT: Duration = Duration::from_secs(2);

/// The end that the run's task has.
pub struct RunControl {
    pub run: RunId,
    /// Cancelling this stops the run, which then makes no final report.
    pub stop: CancellationToken,
    /// These are for the run's supervisor.
    pub requests: mpsc::Receiver<ToSupervisor>,
    input_progress: watch::Sender<Option<InputProgress>>,
    reporter: Reporter,
    has_reported_running: bool,
}

/// The end that the runner has.
pub struct RunRemote {
    pub stop: CancellationToken,
    requests: mpsc::Sender<ToSupervisor>,
    input_progress: watch::Receiver<Option<InputProgress>>,
}

impl RunControl {
    pub fn new(run: RunId, reporter: Reporter) -> (Self, RunRemote) {
        let stop = CancellationToken::new();
        let (request_sender, requests) = mpsc::channel(MAX_WAITING_REQUESTS);
        let (input_progress, progress_receiver) = watch::channel(None);
        let remote = RunRemote { stop: stop.clone(), requests: request_sender, input_progress: progress_receiver };
        (Self { run, stop, requests, input_progress, reporter, has_reported_running: false }, remote)
    }

    pub fn report(&self, kind: Kind, detail: Option<RunDetail>) {
        self.reporter.report(self.run, kind, detail);
    }

    pub fn report_running(&mut self) {
        if !std::mem::replace(&mut self.has_reported_running, true) {
            self.report(Kind::Running, None);
        }
    }

    pub fn record_input(&self, progress: InputProgress) {
        self.input_progress.send_replace(Some(progress));
    }
}

impl RunRemote {
    /// The attached reader has all output before `offset`.
    pub fn record_reader(&self, offset: u64) {
        let _ = self.requests.try_send(ToSupervisor::OutputRead { offset });
    }

    /// Passes the piece on at once. The future says how far the job has read, or gives `None` if the task has ended.
    pub fn send_input(&self, piece: InputPiece) -> impl Future<Output = Option<InputProgress>> + use<> {
        let InputPiece { offset, data, end, .. } = piece;
        let end_offset = offset.saturating_add(data.len() as u64);
        let input = EncodedInput { offset, base64: BASE64_STANDARD.encode(data), is_last: end };
        let _ = self.requests.try_send(ToSupervisor::Input(input));
        let mut progress = self.input_progress.clone();
        async move {
            let is_taken = |progress: &Option<InputProgress>| {
                progress.is_some_and(|progress| progress.is_closed || (progress.next_offset >= end_offset && !end))
            };
            let has_ended = matches!(timeout(INPUT_WAIT, progress.wait_for(is_taken)).await, Ok(Err(_)));
            let latest = *progress.borrow();
            (!has_ended).then(|| latest.unwrap_or(InputProgress { next_offset: offset, is_closed: false }))
        }
    }
}
