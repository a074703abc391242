//! Tells when a part of a container's output is missing, and words that for the reader.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};

use crate::kubernetes::pod_status;

/// With these words, a kubelet says that it no longer has a container or its log.
const REMOVAL_PHRASES: [&str; 5] =
    ["unable to retrieve container logs", "no such file", "is terminated", "not found", "is not available"];

pub const ROTATED_MEANWHILE: &str = "A log was rotated while it was read, so some output may be missing";
pub const START_NOT_KEPT: &str = "Earlier output is no longer kept";

pub fn removed(container: &str) -> String {
    format!("The kubelet has removed the output of container {container}")
}

pub fn rotated(container: &str) -> String {
    format!("Earlier output of container {container} is no longer kept")
}

pub fn perhaps_rotated(container: &str) -> String {
    format!("Container {container} started before this executor did, so its earlier output may no longer be kept")
}

pub fn restarted(container: &str) -> String {
    format!("Container {container} has been restarted, and Kubernetes keeps only the output since its latest start")
}

pub fn cut_short(container: &str) -> String {
    format!("The last output of container {container} could not be read before it was removed")
}

/// Returns the gaps that the pod's status shows by itself.
pub fn of_pod(pod: &Pod) -> impl Iterator<Item = String> {
    pod_status::container_statuses(pod).filter_map(|container| {
        let name = &container.name;
        if pod_status::is_lost(container) {
            Some(removed(name))
        } else if container.restart_count > 0 {
            Some(restarted(name))
        } else {
            None
        }
    })
}

/// Returns whether the failure to read a container's log means that the log is gone for good.
pub fn is_removal(container: &ContainerStatus, error: &str) -> bool {
    !pod_status::is_running(container) && REMOVAL_PHRASES.iter().any(|phrase| error.contains(phrase))
}
