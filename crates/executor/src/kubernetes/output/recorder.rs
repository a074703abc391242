//! Copies a pod's logs into a recording as they grow, until the pod has ended.
//!
//! Each container has a stream that stays open, on which the kubelet goes on through a rotation. A stream that breaks,
//! as when the kubelet is restarted, is opened again where it was.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::join_all;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::api::LogParams;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::beginnings::LogBeginnings;
use super::gaps;
use super::lines::{LastLine, LogCursor, LogLines};
use super::recording::OutputRecording;
use crate::kubernetes::api_server::ApiServer;
use crate::kubernetes::pod_status;
use crate::kubernetes::run_table::PodObservation;

const REOPEN_PAUSE: Duration = Duration::from_millis(500);

/// After the pod is gone, its streams have this long to deliver the rest.
const LAST_LINES_TIMEOUT: Duration = Duration::from_secs(5);

/// A log that no reader is following is recorded from this many lines before its end.
const TAIL_LINES: i64 = 10_000;

/// Where a recording starts.
pub enum RecordingStart {
    /// It starts with the last lines of each log. The sender is dropped once every log has been opened, or has failed.
    Tails { opening: mpsc::Sender<()> },
    /// It starts where a reader has left each log, and a log that has no cursor at the time `from`.
    Cursors { ends: HashMap<String, LogCursor>, from: i64 },
}

/// Fills one recording.
pub struct OutputRecorder<'a> {
    pub api: &'a ApiServer,
    pub observations: watch::Receiver<PodObservation>,
    pub beginnings: Arc<LogBeginnings>,
    pub recording: Arc<Mutex<OutputRecording>>,
}

/// The progress on one container's log.
struct LogCopy {
    container: String,
    cursor: LogCursor,
    last_line: LastLine,
    wants_tail_only: bool,
    opening: Option<mpsc::Sender<()>>,
}

impl OutputRecorder<'_> {
    pub async fn run(&self, start: RecordingStart) {
        let pod = self.observations.borrow().pod.clone();
        let containers = pod.iter().flat_map(|pod| pod_status::containers(pod));
        let copies = join_all(containers.map(|container| self.copy_until_end(start.for_container(&container.name))));
        drop(start);
        let mut observations = self.observations.clone();
        let give_up = async {
            let _ = observations.wait_for(|observation| observation.is_gone).await;
            sleep(LAST_LINES_TIMEOUT).await;
        };
        tokio::select! {
            _ = copies => {}
            () = give_up => {}
        }
        self.recording.lock().is_complete = true;
    }

    async fn copy_until_end(&self, mut copy: LogCopy) {
        let mut observations = self.observations.clone();
        // A stream ends by itself when its container does, and the log of a deleted pod goes right after that.
        let mut has_reached_end = false;
        loop {
            let observation = observations.borrow_and_update().clone();
            let Some(pod) = &observation.pod else { return };
            let status = pod_status::container_statuses(pod).find(|status| status.name == copy.container);
            let is_last_try = observation.is_over()
                || status.is_some_and(|status| {
                    pod_status::exit_of(status).is_some() && !pod_status::is_sidecar(pod, &status.name)
                });
            match status.filter(|status| pod_status::has_log(status) || pod_status::is_lost(status)) {
                None if is_last_try => return,
                None => {}
                Some(_) if observation.is_gone => break,
                Some(status) => match self.copy_once(pod, status, &mut copy).await {
                    Ok(()) if is_last_try => return,
                    Ok(()) => has_reached_end = true,
                    Err(error) if is_last_try && gaps::is_removal(status, &error) => break,
                    Err(_) => has_reached_end &= pod.metadata.deletion_timestamp.is_some(),
                },
            }
            copy.opening = None;
            if matches!(timeout(REOPEN_PAUSE, observations.changed()).await, Ok(Err(_))) {
                break;
            }
        }
        if !has_reached_end {
            self.recording.lock().add_gaps([gaps::cut_short(&copy.container)]);
        }
    }

    /// Opens the log, and copies it until the stream ends.
    async fn copy_once(&self, pod: &Pod, container: &ContainerStatus, copy: &mut LogCopy) -> Result<(), String> {
        let start = copy.cursor;
        let tail_lines = (copy.wants_tail_only && start.bytes.is_none()).then_some(TAIL_LINES);
        let options = LogParams { follow: true, tail_lines, ..Default::default() };
        let mut lines = LogLines::open(self.api, pod, &container.name, start.time, options).await?;
        copy.opening = None;
        let mut next = lines.next_after(start).await?;
        let mut first_time = next.as_ref().map(|line| line.time);
        if let Some(repeated) = next.as_mut().filter(|first| copy.last_line.is_repeated_by(first, start)) {
            repeated.text.clear();
            first_time = None;
        }
        let gap = if container.restart_count > 0 {
            Some(gaps::restarted(&container.name))
        } else if start.bytes.is_some() {
            first_time.filter(|&first| first > start.time).map(|_| gaps::ROTATED_MEANWHILE.into())
        } else if copy.wants_tail_only {
            self.beginnings.gap_before(container, first_time)
        } else {
            None
        };
        self.recording.lock().add_gaps(gap);
        while let Some(line) = next {
            if !line.text.is_empty() {
                copy.cursor = lines.position();
                copy.last_line.set(&line);
                self.recording.lock().add(line);
            }
            next = lines.next_after(start).await?;
        }
        Ok(())
    }
}

impl RecordingStart {
    fn for_container(&self, container: &str) -> LogCopy {
        let (cursor, opening) = match self {
            Self::Tails { opening } => (LogCursor::before(0), Some(opening.clone())),
            Self::Cursors { ends, from } => (ends.get(container).copied().unwrap_or(LogCursor::before(*from)), None),
        };
        let last_line = LastLine::default();
        LogCopy { container: container.into(), cursor, last_line, wants_tail_only: opening.is_some(), opening }
    }
}
