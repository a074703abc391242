//! Removes a run's pod and its other objects from the cluster.
//!
//! Nobody else would remove them, so each call here is repeated until it succeeds.

use std::sync::Arc;

use backon::{ExponentialBuilder, Retryable};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret, Service, ServiceAccount};
use k8s_openapi::api::networking::v1::Ingress;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use muster_model::RunId;
use tokio::time::timeout;

use super::api_server::{ApiServer, FIRST_RETRY_PAUSE, NamespacedObject, describe_error};
use super::markers::{self, HAS_CONFIG_MAPS, HAS_SECRETS, RETURN_REASON};
use super::output::PodOutputs;
use super::pod_tracker::PodTracker;
use super::retention::RetainedPods;
use super::run_table::PodObservation;
use super::settings::KubernetesSettings;
use super::{pod_status, training};

/// Removes the objects of one run.
pub struct RunCleanup<'a> {
    pub api: &'a ApiServer,
    pub settings: &'a KubernetesSettings,
    pub outputs: &'a Arc<PodOutputs>,
    pub run: RunId,
}

impl RunCleanup<'_> {
    /// Removes the pod and all that belongs to it, and keeps its output for a while. A live pod goes first, and leaves
    /// a recording of its output. A pod that has ended goes last, and until then has the output itself.
    pub async fn remove_everything(
        &self,
        pod: &Pod,
        has_failed: bool,
        tracker: &mut PodTracker,
        retained_pods: &RetainedPods,
    ) {
        let has_ended = pod_status::has_ended(pod);
        if !has_ended {
            self.remove_pod(tracker).await;
        }
        self.remove_dependents(pod).await;
        let is_recorded = self.outputs.has_recorded(self.run);
        if !has_ended && !is_recorded {
            return;
        }
        let has_failed = has_failed || (has_ended && !pod_status::has_succeeded(pod));
        let stay = if has_failed { self.settings.keep_failed } else { self.settings.keep_succeeded };
        let must_make_room = retained_pods.admit();
        if is_recorded {
            return self.outputs.keep_recording(self.run, stay, must_make_room);
        }
        let _free_place_afterwards = must_make_room.drop_guard_ref();
        let _ = timeout(stay, must_make_room.run_until_cancelled(tracker.wait_until_gone())).await;
        self.remove_pod(tracker).await;
    }

    /// Deletes the pod with its grace period, and by force if it outstays that by more than the settings' `slack`.
    pub async fn remove_pod(&self, tracker: &mut PodTracker) {
        let PodObservation { pod: Some(pod), is_gone: false, .. } = tracker.latest() else { return };
        let has_output_to_lose =
            !pod_status::has_ended(&pod) && pod_status::container_statuses(&pod).any(pod_status::has_log);
        if has_output_to_lose && !self.outputs.has_recorded(self.run) {
            self.outputs.record_before_deletion(self.run, tracker.subscribe()).await;
        }
        let Some(terminating) = self.until_success(|| self.api.delete(&*pod)).await else { return };
        let due = terminating.metadata.deletion_timestamp.map_or_else(Timestamp::now, |due| due.0);
        let slack = self.settings.slack.try_into().unwrap_or_default();
        let time_left = due.duration_since(Timestamp::now()).saturating_add(slack).try_into().unwrap_or_default();
        if timeout(time_left, tracker.wait_until_gone()).await.is_err() {
            self.until_success(|| self.api.force_delete(&*pod)).await;
        }
    }

    /// Writes on the pod that its lease is being given back, so that a later process would finish that work.
    pub async fn mark_as_returned(&self, pod: &Pod, reason: &str) {
        self.until_success(|| self.api.annotate(pod, RETURN_REASON, reason)).await;
    }

    pub async fn remove_object<K: NamespacedObject>(&self, object: &K) {
        self.until_success(|| self.api.delete(object)).await;
    }

    /// The pod's annotations say which kinds it may have, which saves listing the others.
    async fn remove_dependents(&self, pod: &Pod) {
        let has_dependents = markers::needs_dependents(pod);
        let is_mpi_launcher = has_dependents && training::is_launcher(pod);
        if has_dependents {
            self.remove_kind::<Ingress>(pod).await;
            self.remove_kind::<Service>(pod).await;
        }
        if is_mpi_launcher {
            self.remove_kind::<RoleBinding>(pod).await;
            self.remove_kind::<Role>(pod).await;
            self.remove_kind::<ServiceAccount>(pod).await;
        }
        if is_mpi_launcher || pod.annotations().contains_key(HAS_CONFIG_MAPS) {
            self.remove_kind::<ConfigMap>(pod).await;
        }
        if pod.annotations().contains_key(HAS_SECRETS) {
            self.remove_kind::<Secret>(pod).await;
        }
    }

    async fn remove_kind<K: NamespacedObject>(&self, pod: &Pod) {
        for object in self.until_success(|| self.api.list_of_run_if_allowed::<K>(self.run, pod)).await {
            self.remove_object(&object).await;
        }
    }

    /// Repeats a call with growing pauses until it succeeds. Only its first failure is logged.
    async fn until_success<T, F: Future<Output = Result<T, kube::Error>>>(&self, call: impl FnMut() -> F) -> T {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(FIRST_RETRY_PAUSE)
            .with_max_delay(self.settings.recheck_interval().max(FIRST_RETRY_PAUSE * 2))
            .without_max_times();
        let mut has_warned = false;
        let warn_once = |error: &kube::Error, _| {
            if !has_warned {
                tracing::warn!("run {}: {}; trying again", self.run, describe_error(error));
                has_warned = true;
            }
        };
        call.retry(pauses).notify(warn_once).await.expect("the pauses never run out")
    }
}
