//! Gives readers what a run's pod has printed. Start reading at [`PodOutputs::read`].
//!
//! A reader asks for the output from an offset on, and each answer gives the next offset. Kubernetes rotates logs, so
//! an offset cannot count bytes here. It is a time, in nanoseconds since 1970.
//!
//! Most queries are answered straight from the kubelet (`direct`). But a kubelet forgets a log when it rotates it, and
//! when the pod is deleted. So the executor makes a `recording` in its memory while a reader follows a pod, and when it
//! stops a pod itself. Whatever is missing all the same is named among the answer's `gaps`.

mod beginnings;
mod direct;
mod gaps;
mod lines;
mod recorder;
mod recording;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use foldhash::HashMap;
use k8s_openapi::jiff::Timestamp;
use muster_model::RunId;
use muster_proto::v1::{OutputQuery, OutputReply};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::beginnings::LogBeginnings;
use self::direct::DirectRead;
use self::recorder::{OutputRecorder, RecordingStart};
use self::recording::OutputRecording;
use super::api_server::ApiServer;
use super::pod_status;
use super::run_table::PodObservation;

/// A followed pod is recorded until nobody has asked for this long.
const FOLLOWER_TIMEOUT: Duration = Duration::from_secs(30);

/// The longest that the deletion of a pod waits for its logs to be opened.
const OPENING_TIMEOUT: Duration = Duration::from_secs(2);

/// So many pods can be recorded at once while they stop, and so many logs are looked at for their first line.
const MAX_STOPPING_PODS: usize = 256;
const MAX_LOOKS_IN_FLIGHT: usize = 8;

type SharedRecording = Arc<Mutex<OutputRecording>>;

/// The output of all of an executor's pods.
pub struct PodOutputs {
    api: Arc<ApiServer>,
    started: Timestamp,
    beginnings: Mutex<HashMap<RunId, Arc<LogBeginnings>>>,
    followed: Mutex<HashMap<RunId, SharedRecording>>,
    stopped: Mutex<HashMap<RunId, SharedRecording>>,
    recorded_bytes: Arc<AtomicUsize>,
    stopping_permits: Semaphore,
    look_permits: Semaphore,
    shutdown: CancellationToken,
}

impl PodOutputs {
    /// The tasks that this starts end with `shutdown`.
    pub fn new(api: Arc<ApiServer>, shutdown: CancellationToken) -> Arc<Self> {
        Arc::new(Self {
            api,
            started: Timestamp::now(),
            beginnings: Mutex::default(),
            followed: Mutex::default(),
            stopped: Mutex::default(),
            recorded_bytes: Arc::default(),
            stopping_permits: Semaphore::new(MAX_STOPPING_PODS),
            look_permits: Semaphore::new(MAX_LOOKS_IN_FLIGHT),
            shutdown,
        })
    }

    /// Answers a query. `observations` are those of the run's pod, if the run is known.
    pub async fn read(
        self: &Arc<Self>,
        run: RunId,
        observations: Option<watch::Receiver<PodObservation>>,
        query: OutputQuery,
    ) -> Result<OutputReply, String> {
        let from = direct::start_of(&query);
        let read_recording = |recording: &SharedRecording| recording.lock().read(from, query.max_bytes as usize);
        let followed = self.followed.lock().get(&run).filter(|_| query.follow).cloned();
        if let Some(recording) = followed.filter(|recording| recording.lock().covers(from)) {
            return Ok(read_recording(&recording));
        }
        let stopped = self.stopped.lock().get(&run).cloned();
        let pod = observations.as_ref().and_then(|observations| observations.borrow().existing_pod());
        let Some(pod) = pod.filter(|pod| stopped.is_none() || !pod_status::has_ended(pod)) else {
            let gone = || format!("the pod of run {run} is no longer in the cluster, and nor is its output");
            return stopped.as_ref().map(read_recording).ok_or_else(gone);
        };
        Ok(match (direct::read(&self.api, &pod, &self.beginnings_of(run), query).await, stopped) {
            (Ok(read), Some(_)) if read.reply.gaps.is_empty() => read.reply,
            (_, Some(recording)) => read_recording(&recording),
            (Ok(DirectRead { reply, ends }), None) => {
                if let Some((ends, observations)) = ends.zip(observations).filter(|_| query.follow && reply.may_grow) {
                    let from = reply.next_offset as i64;
                    self.record_for_follower(run, observations, from, RecordingStart::Cursors { ends, from });
                }
                reply
            }
            (Err(error), None) => OutputReply { error, is_transient: true, ..Default::default() },
        })
    }

    /// Starts to look for the first line of each container of a pod that has begun to run.
    pub fn note_running(self: &Arc<Self>, run: RunId, observations: watch::Receiver<PodObservation>) {
        let beginnings = self.beginnings_of(run);
        self.beginnings.lock().insert(run, beginnings.clone());
        let outputs = self.clone();
        self.spawn(async move { beginnings.find(&outputs.api, &outputs.look_permits, observations).await });
    }

    /// Records the output of a live pod that is about to be deleted, for [`Self::keep_recording`]. This returns when the
    /// logs are open, so that the deletion cannot overtake them.
    pub async fn record_before_deletion(self: &Arc<Self>, run: RunId, observations: watch::Receiver<PodObservation>) {
        let recording = self.new_recording(0);
        let (opening, mut opened) = mpsc::channel(1);
        let outputs = self.clone();
        let filled = recording.clone();
        self.spawn(async move {
            let _permit = outputs.stopping_permits.acquire().await;
            outputs.recorder(run, observations, filled).run(RecordingStart::Tails { opening }).await;
        });
        let _ = timeout(OPENING_TIMEOUT, opened.recv()).await;
        self.stopped.lock().insert(run, recording);
    }

    /// Returns whether [`Self::record_before_deletion`] was called for the run.
    pub fn has_recorded(&self, run: RunId) -> bool {
        self.stopped.lock().contains_key(&run)
    }

    /// Drops the recording of a deleted pod after `stay`, or when `place` is cancelled. That is cancelled in either case.
    pub fn keep_recording(self: &Arc<Self>, run: RunId, stay: Duration, place: CancellationToken) {
        let outputs = self.clone();
        self.spawn(async move {
            let _ = timeout(stay, place.cancelled()).await;
            place.cancel();
            outputs.stopped.lock().remove(&run);
        });
    }

    /// Drops what [`Self::note_running`] has found. Recordings go in their own time.
    pub fn forget(&self, run: RunId) {
        self.beginnings.lock().remove(&run);
    }

    /// A run has one such recording, which later followers join once they have caught up.
    fn record_for_follower(
        self: &Arc<Self>,
        run: RunId,
        observations: watch::Receiver<PodObservation>,
        from: i64,
        start: RecordingStart,
    ) {
        let recording = self.new_recording(from);
        if !Arc::ptr_eq(self.followed.lock().entry(run).or_insert_with(|| recording.clone()), &recording) {
            return;
        }
        let outputs = self.clone();
        self.spawn(async move {
            let recorder = outputs.recorder(run, observations, recording.clone());
            let until_unread = async || {
                while recording.lock().last_read.elapsed() < FOLLOWER_TIMEOUT {
                    sleep(FOLLOWER_TIMEOUT / 4).await;
                }
            };
            tokio::select! {
                () = recorder.run(start) => until_unread().await,
                () = until_unread() => {}
            }
            outputs.followed.lock().remove(&run);
        });
    }

    fn new_recording(&self, from: i64) -> SharedRecording {
        Arc::new(Mutex::new(OutputRecording::new(from, self.recorded_bytes.clone())))
    }

    fn recorder(
        &self,
        run: RunId,
        observations: watch::Receiver<PodObservation>,
        recording: SharedRecording,
    ) -> OutputRecorder<'_> {
        OutputRecorder { api: &self.api, observations, beginnings: self.beginnings_of(run), recording }
    }

    fn beginnings_of(&self, run: RunId) -> Arc<LogBeginnings> {
        self.beginnings.lock().get(&run).cloned().unwrap_or_else(|| Arc::new(LogBeginnings::new(self.started)))
    }

    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.shutdown.clone().run_until_cancelled_owned(work));
    }
}
