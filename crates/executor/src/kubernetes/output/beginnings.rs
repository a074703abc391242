//! Remembers how the log of each of a pod's containers began.
//!
//! A kubelet serves only what a container has printed since its log was last rotated, and does not say whether it was.
//! So the executor looks at the first line early, and later sees whether that is still the first.

use std::time::Duration;

use foldhash::HashMap;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::LogParams;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use super::gaps;
use super::lines::LogLines;
use crate::kubernetes::api_server::ApiServer;
use crate::kubernetes::pod_status;
use crate::kubernetes::run_table::PodObservation;

/// A container that has printed nothing is looked at again after this pause. Later pauses double, so that a silent
/// container costs few calls.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LOOK_TIMEOUT: Duration = Duration::from_secs(10);

/// So many bytes hold a line's timestamp.
const STAMP_BYTES: i64 = 64;

/// A kubelet looks this often for logs to rotate, so a line that came sooner after the start is very likely the first.
const ROTATION_INTERVAL: SignedDuration = SignedDuration::from_secs(10);

/// The time of each container's first line.
pub struct LogBeginnings {
    times: Mutex<HashMap<String, i64>>,
    /// Nobody was looking before this time.
    executor_started: Timestamp,
}

impl LogBeginnings {
    pub fn new(executor_started: Timestamp) -> Self {
        Self { times: Mutex::default(), executor_started }
    }

    /// Looks until every running container has printed something, or the pod has ended. Each look takes one of the
    /// `permits`, so that kubelets which do not answer hold up no other call.
    pub async fn find(&self, api: &ApiServer, permits: &Semaphore, mut observations: watch::Receiver<PodObservation>) {
        let mut pause = FIRST_PAUSE;
        loop {
            let Some(pod) = observations.borrow().pod.clone() else { return };
            let mut has_found_all = true;
            for container in pod_status::container_statuses(&pod).filter(|status| pod_status::is_running(status)) {
                if self.times.lock().contains_key(&container.name) {
                    continue;
                }
                let _permit = permits.acquire().await;
                match timeout(LOOK_TIMEOUT, first_time(api, &pod, &container.name)).await {
                    Ok(Some(time)) => _ = self.times.lock().insert(container.name.clone(), time),
                    _ => has_found_all = false,
                }
            }
            if has_found_all || timeout(pause, observations.wait_for(PodObservation::is_over)).await.is_ok() {
                return;
            }
            pause *= 2;
        }
    }

    /// Says what is missing of a container whose log now starts at `first_time`, or is empty.
    pub fn gap_before(&self, container: &ContainerStatus, first_time: Option<i64>) -> Option<String> {
        // A restart has a gap of its own.
        if container.restart_count > 0 {
            return None;
        }
        let beginning = self.times.lock().get(&container.name).copied();
        if beginning.is_some_and(|beginning| first_time.is_none_or(|first| first > beginning)) {
            return Some(gaps::rotated(&container.name));
        }
        let started = pod_status::start_time(container)?;
        let first = Timestamp::from_nanosecond(first_time?.into()).ok()?;
        let is_late = |time: Timestamp| time.duration_since(started) > ROTATION_INTERVAL;
        (is_late(self.executor_started) && is_late(first)).then(|| gaps::perhaps_rotated(&container.name))
    }
}

async fn first_time(api: &ApiServer, pod: &Pod, container: &str) -> Option<i64> {
    let options = LogParams { limit_bytes: Some(STAMP_BYTES), ..Default::default() };
    let mut lines = LogLines::open(api, pod, container, 0, options).await.ok()?;
    Some(lines.next().await.ok()??.time)
}
