//! Describes the failure of a pod to the Muster server: its cause, a message for the job's owner, and the containers'
//! exit codes. Retry policies match on these.

use k8s_openapi::api::core::v1::{Container, Pod};
use muster_model::failure::{INTERNAL, POD_MISSING};
use muster_proto::api::{Cause, ContainerStatus};
use muster_proto::v1::RunDetail;

use super::pod_status;

pub fn with_cause(cause: Cause, message: String) -> RunDetail {
    RunDetail { message, cause: cause.into(), ..Default::default() }
}

/// Describes a failure that the executor has found itself, and files it under the category for those.
pub fn internal(subcategory: &str, cause: Cause, message: String) -> RunDetail {
    RunDetail {
        failure_category: INTERNAL.into(),
        failure_subcategory: subcategory.into(),
        ..with_cause(cause, message)
    }
}

/// Describes a pod that has failed of itself, or in which a main container has.
pub fn of_failed_pod(pod: &Pod) -> RunDetail {
    let reason = pod_status::reason(pod);
    let containers = container_exits(pod);
    let cause = if reason == "DeadlineExceeded" {
        Cause::DeadlineExceeded
    } else if reason == "Evicted" {
        Cause::Evicted
    } else if containers.iter().any(|container| container.cause() == Cause::Oom) {
        Cause::Oom
    } else {
        Cause::Error
    };
    let exit_lines: Vec<_> = containers.iter().filter(|container| container.exit_code != 0).map(exit_line).collect();
    let last_resort = match containers.last() {
        Some(container) if !pod_status::has_ended(pod) => exit_line(container),
        _ => "The pod failed".into(),
    };
    let texts = [pod_status::message(pod).into(), exit_lines.join("\n"), reason.into()];
    let message = texts.into_iter().find(|text: &String| !text.is_empty()).unwrap_or(last_resort);
    RunDetail { containers, ..with_cause(cause, message) }
}

fn exit_line(ContainerStatus { name, exit_code, reason, message, .. }: &ContainerStatus) -> String {
    format!("Container {name} exited with code {exit_code} ({reason}) {message}").trim().to_owned()
}

/// Describes a pod that Kubernetes has taken off its node.
pub fn of_disrupted_pod(pod: &Pod) -> RunDetail {
    with_cause(Cause::Evicted, format!("The pod was evicted: {}", describe_disruption(pod)))
}

/// Returns Kubernetes' words for why it has taken the pod off its node.
pub fn describe_disruption(pod: &Pod) -> &str {
    let condition = pod_status::disruption(pod);
    let message = condition.and_then(|condition| condition.message.as_deref()).unwrap_or(pod_status::message(pod));
    let reason = condition.and_then(|condition| condition.reason.as_deref()).unwrap_or(pod_status::reason(pod));
    if message.is_empty() { reason } else { message }
}

/// Describes a pod that somebody else has removed. `was_deleted_live` says that the deletion was seen before the pod
/// had ended. Otherwise the pod has simply been found missing.
pub fn of_deleted_pod(was_deleted_live: bool) -> RunDetail {
    if was_deleted_live {
        internal("externally-deleted", Cause::Error, "The pod was deleted by someone else".into())
    } else {
        internal(POD_MISSING, Cause::Error, "The pod is no longer in the cluster".into())
    }
}

/// Returns the exit of each container that has ended. A sidecar is left out: it is killed when the job is over, and how
/// it ends says nothing about the job.
pub fn container_exits(pod: &Pod) -> Vec<ContainerStatus> {
    let mut exits = Vec::new();
    for status in pod_status::container_statuses(pod).filter(|status| !pod_status::is_sidecar(pod, &status.name)) {
        let Some(ended) = pod_status::exit_of(status) else { continue };
        let reason = ended.reason.clone().unwrap_or_default();
        let cause = if reason == "OOMKilled" { Cause::Oom } else { Cause::Error };
        exits.push(ContainerStatus {
            name: status.name.clone(),
            exit_code: ended.exit_code,
            message: redact(pod, ended.message.as_deref().unwrap_or_default()).into(),
            reason,
            cause: cause.into(),
        });
    }
    exits
}

/// Returns a message from Kubernetes about the pod, or a stand-in if the message may give a secret away.
///
/// A container runtime that cannot start a program quotes its name, with the values that the kubelet has put in for
/// `$(VARIABLE)`. Those may come from the cluster's own secrets, which Muster could not recognise.
pub fn redact<'a>(pod: &Pod, message: &'a str) -> &'a str {
    if message.contains("exec: ") && pod_status::containers(pod).any(has_variable_in_program) {
        "The command cannot be started. The runtime's message is left out, since it has the value of a variable"
    } else {
        message
    }
}

fn has_variable_in_program(container: &Container) -> bool {
    let words = container.command.as_ref().or(container.args.as_ref());
    words.and_then(|words| words.first()).is_some_and(|program| program.contains("$("))
}
