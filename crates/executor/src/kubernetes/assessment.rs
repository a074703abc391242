//! Decides what the state of a pod means for its run: whether the run waits, runs or has ended, and how.
//!
//! Kubernetes would wait for ever for a pod that will not end, so the timeouts for that are applied here, and those for
//! a pod that cannot start in `pending`. This module makes no calls. It only reads the pod and the clock.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use muster_proto::api::Cause;
use muster_proto::v1::{Obstacle, RunDetail};

use super::ending::{PodAssessment, RunEnding};
use super::pending::{PendingAssessor, is_older_than};
use super::run_table::PodObservation;
use super::settings::KubernetesSettings;
use super::{failure, markers, pod_status};

/// Assesses the successive states of one pod, and remembers what a single state does not show.
pub struct PodAssessor<'a> {
    settings: &'a KubernetesSettings,
    node_missing_since: Option<Timestamp>,
    /// A kubelet that has removed a pod's containers may no longer say that they ran.
    has_been_running: bool,
    pub pending: PendingAssessor<'a>,
}

impl<'a> PodAssessor<'a> {
    pub fn new(settings: &'a KubernetesSettings) -> Self {
        Self { settings, node_missing_since: None, has_been_running: false, pending: PendingAssessor::new(settings) }
    }

    /// Records whether the pod's node is missing from the cluster now.
    pub fn set_node_missing(&mut self, is_missing: bool) {
        if is_missing {
            self.node_missing_since.get_or_insert_with(Timestamp::now);
        } else {
            self.node_missing_since = None;
        }
    }

    pub fn has_node_been_missing_too_long(&self) -> bool {
        self.node_missing_since.is_some_and(|since| is_older_than(since, self.settings.slack))
    }

    /// Assesses `pod`, which is the one in `observation`.
    pub fn assess(&mut self, pod: &Pod, observation: &PodObservation) -> PodAssessment {
        // Kubernetes' garbage collector fails the pods of a node that was deleted.
        let is_collected = pod_status::disruption(pod)
            .is_some_and(|disruption| disruption.reason.as_deref() == Some("DeletionByPodGC"));
        let is_node_gone = self.has_node_been_missing_too_long() || is_collected;
        let is_disrupted = observation.is_disrupted;
        let has_ended_by_itself = pod_status::has_ended(pod) && !observation.was_deleted_live && !is_disrupted;
        self.has_been_running |=
            pod_status::has_main_container_started(pod) || !(pod_status::is_pending(pod) || pod_status::has_ended(pod));

        let mut ending = if has_ended_by_itself && pod_status::has_succeeded(pod) {
            RunEnding::Succeeded
        } else if has_ended_by_itself && !is_node_gone {
            self.ending_of_failed_pod(pod)
        } else if is_node_gone && !self.has_been_running {
            RunEnding::obstructed(Obstacle::OnNode, "The node left the cluster before the pod started".into())
        } else if is_disrupted && observation.is_over() && !self.has_been_running {
            let why = failure::describe_disruption(pod);
            RunEnding::obstructed(Obstacle::OnNode, format!("The pod was evicted before it started: {why}"))
        } else if let Some(detail) = self.find_interruption(pod, observation, is_node_gone) {
            let disrupted = is_disrupted || is_node_gone;
            RunEnding::Failed(RunDetail { containers: failure::container_exits(pod), disrupted, ..detail })
        } else if !is_disrupted && has_lost_a_container(pod) {
            RunEnding::Failed(failure::of_failed_pod(pod))
        } else if pod_status::is_pending(pod) {
            return self.pending.assess(pod);
        } else {
            return PodAssessment::Running;
        };
        if let RunEnding::Failed(detail) = &mut ending {
            detail.pod_conditions = pod_status::custom_conditions(pod).collect();
        }
        PodAssessment::Ended(ending)
    }

    /// A pod that the kubelet has turned away before any container started is given back. Any other has failed.
    fn ending_of_failed_pod(&self, pod: &Pod) -> RunEnding {
        let reason = pod_status::reason(pod);
        let message = pod_status::message(pod);
        let has_passed_own_limit = reason == "DeadlineExceeded" || (reason == "Evicted" && message.contains("exceed"));
        let has_started = self.has_been_running || pod_status::container_statuses(pod).any(pod_status::has_started);
        if reason.is_empty() || has_passed_own_limit || has_started {
            return RunEnding::Failed(failure::of_failed_pod(pod));
        }
        RunEnding::obstructed(Obstacle::OnNode, format!("The node turned the pod away. {reason}: {message}"))
    }

    /// Describes what has cut short a pod that did not end by itself, if anything has.
    fn find_interruption(&self, pod: &Pod, observation: &PodObservation, is_node_gone: bool) -> Option<RunDetail> {
        let slack = self.settings.slack;
        if is_node_gone {
            return Some(failure::internal("node-gone", Cause::Error, "The pod's node left the cluster".into()));
        }
        let of_removed_pod = || match observation {
            PodObservation { is_disrupted: true, .. } => failure::of_disrupted_pod(pod),
            PodObservation { was_deleted_live, .. } => failure::of_deleted_pod(*was_deleted_live),
        };
        if observation.is_over() {
            return Some(of_removed_pod());
        }
        if pod.metadata.deletion_timestamp.as_ref().is_some_and(|due| is_older_than(due.0, slack)) {
            let cause = of_removed_pod().cause();
            let message = "The pod was deleted by someone else, and did not end in time".into();
            return Some(failure::internal("stuck-terminating", cause, message));
        }
        if has_outlived_deadline(pod, slack) == Some(true) {
            let message = "The pod passed its deadline, and its node did not end it".into();
            return Some(failure::internal("active-deadline", Cause::DeadlineExceeded, message));
        }
        None
    }
}

/// Returns whether one main container has ended the job while others go on, as Kubernetes lets them for ever.
/// Any exit does so if the job's workload restarts it always, and otherwise only a failure.
fn has_lost_a_container(pod: &Pod) -> bool {
    let is_being_stopped = pod.metadata.deletion_timestamp.is_some() || !pod_status::reason(pod).is_empty();
    let exits = || pod_status::main_statuses(pod).map(pod_status::exit_of);
    !is_being_stopped
        && exits().any(|exit| exit.is_none())
        && exits().flatten().any(|exit| exit.exit_code != 0 || markers::must_keep_running(pod))
}

/// Returns whether the pod has outlived its deadline, its grace period and `slack` together. Returns `None` if it has
/// no deadline, or has not started.
fn has_outlived_deadline(pod: &Pod, slack: Duration) -> Option<bool> {
    let spec = pod.spec.as_ref()?;
    let start = pod.status.as_ref()?.start_time.as_ref()?.0;
    let seconds = spec.active_deadline_seconds?.saturating_add(spec.termination_grace_period_seconds.unwrap_or(0));
    Some(is_older_than(start, Duration::from_secs(seconds.try_into().ok()?).saturating_add(slack)))
}
