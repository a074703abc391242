//! Follows the state of one run's pod, for the tokio task that manages that run.
//!
//! The state normally comes from the cluster's watch. But the watch shows a new pod only after a moment, and never
//! shows one that came and went while the watch was broken. Until it has, the API server's direct answers stand in.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tokio::sync::watch;
use tokio::time::timeout;

use super::api_server::ApiServer;
use super::run_table::PodObservation;

/// The two sources of what is known of a pod.
pub struct PodTracker {
    watched: watch::Receiver<PodObservation>,
    /// The pod as the API server last gave it. This counts only until the watch has shown the pod.
    fetched: PodObservation,
}

impl PodTracker {
    pub fn new(watched: watch::Receiver<PodObservation>) -> Self {
        Self { watched, fetched: PodObservation::default() }
    }

    /// Returns what is known now. [`Self::wait_for_change`] then waits for something newer.
    pub fn latest(&mut self) -> PodObservation {
        let watched = self.watched.borrow_and_update();
        if watched.pod.is_some() { watched.clone() } else { self.fetched.clone() }
    }

    /// Returns a channel of its own with what the watch shows.
    pub fn subscribe(&self) -> watch::Receiver<PodObservation> {
        self.watched.clone()
    }

    /// Records the API server's answer to the call that created the pod.
    pub fn record_created(&mut self, pod: Arc<Pod>) {
        self.fetched.pod = Some(pod);
    }

    /// Waits until the watch shows a change, or for at most `max_wait`. If the watch has still not shown the pod by
    /// then, this asks the API server.
    pub async fn wait_for_change(&mut self, api: &ApiServer, max_wait: Duration) {
        let has_changed = timeout(max_wait, self.watched.changed()).await.is_ok();
        if has_changed || self.watched.borrow().pod.is_some() {
            return;
        }
        let Some(known) = self.fetched.pod.clone() else { return };
        match api.fetch(&*known).await {
            Ok(Some(pod)) if pod.uid() == known.uid() => _ = self.fetched.update(pod, false),
            Ok(_) => self.fetched.is_gone = true,
            // The next call asks again.
            Err(_) => {}
        }
    }

    /// Waits until the watch shows that the pod is gone.
    pub async fn wait_until_gone(&mut self) {
        let _ = self.watched.wait_for(|observation| observation.is_gone).await;
    }
}
