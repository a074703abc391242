//! From the events of Armada's executor to reports.

use std::collections::BTreeMap;

use muster_model::RunId;
use muster_model::resources::Quantities;
use muster_proto::api::{Cause, ContainerStatus};
use muster_proto::armadaevents::error::Reason;
use muster_proto::armadaevents::event_sequence::event::Event;
use muster_proto::armadaevents::{ContainerError, Error, KubernetesReason, KubernetesResourceInfo, ObjectMeta};
use muster_proto::v1::{RunDetail, RunReport, run_report::Kind};

/// Nothing for an event that changes no run, or that names a run which cannot be ours.
pub fn to_report(event: Event) -> Option<RunReport> {
    let pod = |infos: Vec<KubernetesResourceInfo>| infos.into_iter().next().and_then(|info| info.object_meta);
    let (run, kind, pod, detail) = match event {
        Event::JobRunAssigned(event) => (event.run_id, Kind::Pending, pod(event.resource_infos), None),
        Event::JobRunRunning(event) => (event.run_id, Kind::Running, pod(event.resource_infos), None),
        Event::JobRunSucceeded(event) => (event.run_id, Kind::Succeeded, None, None),
        Event::JobRunErrors(event) => {
            let (kind, pod, detail) = problem(event.errors.into_iter().min_by_key(|error| !error.terminal)?);
            (event.run_id, kind, pod, Some(detail))
        }
        Event::JobRunPreempted(event) => {
            let message = if event.reason.is_empty() { "Preempted on its cluster".into() } else { event.reason };
            (event.preempted_run_id, Kind::Preempted, None, Some(RunDetail { message, ..Default::default() }))
        }
        Event::StandaloneIngressInfo(event) => {
            let detail = RunDetail { ingress_addresses: event.ingress_addresses, ..Default::default() };
            (event.run_id, Kind::Ingress, event.object_meta, Some(detail))
        }
        Event::ResourceUtilisation(event) => {
            let detail = RunDetail {
                max_usage: texts(event.max_resources_for_period),
                average_usage: texts(event.avg_resources_for_period),
                cumulative_usage: texts(event.total_cumulative_usage),
                ..Default::default()
            };
            (event.run_id, Kind::Utilisation, event.resource_info.and_then(|info| info.object_meta), Some(detail))
        }
        _ => return None,
    };
    Some(RunReport {
        run: Some(run.parse::<RunId>().ok()?.into()),
        kind: kind.into(),
        pod_uid: pod.map(|pod| pod.kubernetes_id).filter(|uid| *uid != run).unwrap_or_default(),
        detail: detail.map(Box::new),
    })
}

/// An error that is not terminal only says why the pod waits.
fn problem(error: Error) -> (Kind, Option<ObjectMeta>, RunDetail) {
    let is_terminal = error.terminal;
    let (kind, pod, detail) = ending(error);
    (if is_terminal { kind } else { Kind::Waiting }, pod, detail)
}

fn ending(error: Error) -> (Kind, Option<ObjectMeta>, RunDetail) {
    let Error { reason, failure_category, failure_subcategory, .. } = error;
    let detail = RunDetail { failure_category, failure_subcategory, ..Default::default() };
    match reason {
        Some(Reason::PodError(error)) => {
            let cause = cause(error.kubernetes_reason()).into();
            let containers = error.container_errors.into_iter().map(container_status).collect();
            (Kind::Failed, error.object_meta, RunDetail { message: error.message, cause, containers, ..detail })
        }
        Some(Reason::PodLeaseReturned(error)) => (
            Kind::Returned,
            error.object_meta,
            RunDetail { message: error.message, attempted: error.run_attempted, ..detail },
        ),
        Some(Reason::JobRunPreemptedError(error)) => {
            (Kind::Preempted, None, RunDetail { message: error.reason, ..detail })
        }
        other => {
            (Kind::Failed, None, RunDetail { message: format!("The executor ended the run: {other:?}"), ..detail })
        }
    }
}

fn container_status(error: ContainerError) -> ContainerStatus {
    ContainerStatus {
        cause: cause(error.kubernetes_reason()).into(),
        name: error.object_meta.unwrap_or_default().name,
        exit_code: error.exit_code,
        message: error.message,
        reason: error.reason,
    }
}

fn cause(reason: KubernetesReason) -> Cause {
    match reason {
        KubernetesReason::AppError => Cause::Error,
        KubernetesReason::Evicted => Cause::Evicted,
        KubernetesReason::Oom => Cause::Oom,
        KubernetesReason::DeadlineExceeded => Cause::DeadlineExceeded,
    }
}

fn texts(quantities: Quantities) -> BTreeMap<String, String> {
    quantities.into_iter().map(|(name, quantity)| (name, quantity.string.unwrap_or_default())).collect()
}
