//! Reads single facts from a pod's deeply optional spec and status.

use k8s_openapi::api::core::v1::{
    Container, ContainerState, ContainerStateTerminated, ContainerStatus, Pod, PodCondition,
};
use k8s_openapi::jiff::Timestamp;
use muster_model::job::BUILT_IN_POD_CONDITIONS;

fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending")
}

pub fn is_pending(pod: &Pod) -> bool {
    phase(pod) == "Pending"
}

pub fn has_ended(pod: &Pod) -> bool {
    matches!(phase(pod), "Succeeded" | "Failed")
}

pub fn has_succeeded(pod: &Pod) -> bool {
    phase(pod) == "Succeeded"
}

/// Returns the kubelet's word for why it has ended or refused the pod, if it has done either.
pub fn reason(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.reason.as_deref()).unwrap_or_default()
}

/// Returns the kubelet's sentence that goes with [`reason`].
pub fn message(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.message.as_deref()).unwrap_or_default()
}

/// Returns the specs of the init containers, and then those of the main containers.
pub fn containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten().chain(&spec.containers))
}

/// Returns whether the kubelet starts the container of this name again when it ends, which only a sidecar asks for.
pub fn is_sidecar(pod: &Pod, name: &str) -> bool {
    containers(pod).any(|container| container.name == name && container.restart_policy.as_deref() == Some("Always"))
}

/// Returns the node that the pod is bound to, if it is bound yet.
pub fn node_name(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

/// Returns the statuses of the init containers, and then those of the main containers.
pub fn container_statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let lists = pod.status.iter().flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
    lists.flatten().flatten()
}

pub fn container_states(pod: &Pod) -> impl Iterator<Item = &ContainerState> {
    container_statuses(pod).filter_map(|status| status.state.as_ref())
}

pub fn init_statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten())
}

pub fn main_statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten())
}

pub fn is_running(container: &ContainerStatus) -> bool {
    container.state.as_ref().is_some_and(|state| state.running.is_some())
}

pub fn exit_of(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.state.as_ref()?.terminated.as_ref()
}

/// Returns when a container that is running or has ended was last started.
pub fn start_time(container: &ContainerStatus) -> Option<Timestamp> {
    let running = container.state.as_ref()?.running.as_ref().and_then(|running| running.started_at.as_ref());
    Some(running.or_else(|| exit_of(container)?.started_at.as_ref())?.0)
}

/// Returns whether the kubelet has made up the container's exit, because it cannot find the container. It does so for
/// one that it has removed, and also for one that never started.
pub fn is_lost(container: &ContainerStatus) -> bool {
    exit_of(container).is_some_and(|exit| exit.reason.as_deref() == Some("ContainerStatusUnknown"))
}

/// Returns whether a container is running, or has run.
pub fn has_started(container: &ContainerStatus) -> bool {
    let has_run_before = container.last_state.as_ref().is_some_and(|state| state.terminated.is_some());
    is_running(container) || has_run_before || (exit_of(container).is_some() && !is_lost(container))
}

/// Returns whether the kubelet should have a log of the container.
pub fn has_log(container: &ContainerStatus) -> bool {
    has_started(container) && !is_lost(container)
}

pub fn has_main_container_started(pod: &Pod) -> bool {
    main_statuses(pod).any(has_started)
}

/// Returns the type and status of each condition that a user or a controller has put on the pod.
pub fn custom_conditions(pod: &Pod) -> impl Iterator<Item = (String, String)> {
    let all = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let custom = all.filter(|condition| !BUILT_IN_POD_CONDITIONS.contains(&&*condition.type_));
    custom.map(|condition| (condition.type_.clone(), condition.status.clone()))
}

/// Returns the condition with which Kubernetes marks a pod that it is about to end, as by eviction or preemption.
pub fn disruption(pod: &Pod) -> Option<&PodCondition> {
    condition(pod, "DisruptionTarget", "True")
}

/// Returns whether Kubernetes set out to end the pod before its work was done. Its exit codes then say nothing about the
/// job, since a program may exit with 0 when it is told to stop.
pub fn is_disrupted(pod: &Pod) -> bool {
    // These are the reasons that kubelets of several versions give when their node shuts down.
    if matches!(reason(pod), "Terminated" | "Shutdown" | "NodeShutdown") {
        return true;
    }
    let Some(disruption) = disruption(pod) else { return false };
    // A drain also marks the pods that have ended. A kubelet marks only those that it is killing.
    let has_ended_before = |container| {
        let finished = exit_of(container).and_then(|exit| exit.finished_at.as_ref());
        finished.zip(disruption.last_transition_time.as_ref()).is_some_and(|(finished, marked)| finished < marked)
    };
    disruption.reason.as_deref() == Some("TerminationByKubelet")
        || !has_main_container_started(pod)
        || !main_statuses(pod).all(has_ended_before)
}

/// Returns when Kubernetes' scheduler bound the pod to its node.
pub fn binding_time(pod: &Pod) -> Option<Timestamp> {
    Some(condition(pod, "PodScheduled", "True")?.last_transition_time.as_ref()?.0)
}

/// Returns why Kubernetes' scheduler has not bound the pod to a node, if it has said.
pub fn unscheduled_message(pod: &Pod) -> Option<&str> {
    condition(pod, "PodScheduled", "False")?.message.as_deref()
}

fn condition<'a>(pod: &'a Pod, kind: &str, status: &str) -> Option<&'a PodCondition> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|condition| condition.type_ == kind && condition.status == status)
}
