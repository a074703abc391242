//! Reads the resource limits of containers and pods. Amounts are in thousandths of a core, a byte or a GPU.

use muster_model::admission::is_sidecar;
use muster_model::resources::{self, Amounts, CPU, MEMORY, PodTotal};
use muster_proto::core::{Container, PodSpec, ResourceRequirements};

use super::gpus::is_gpu_resource;

/// Returns a container's own limits, and its pod's for the resources on which it has none.
pub fn of_container(container: &Container, pod: &PodSpec) -> Amounts {
    let mut limits = stated(pod.resources.as_ref());
    limits.extend(stated(container.resources.as_ref()));
    limits
}

/// Returns the most that the pod's containers may use at one time, by Kubernetes' rule. Unless the pod as a whole has a
/// limit on memory or CPU, it has one only if each of its containers has.
pub fn of_pod(pod: &PodSpec) -> Amounts {
    let own_limits = |container: &Container| stated(container.resources.as_ref());
    let mut total = PodTotal::default();
    for container in &pod.containers {
        total.add_main(&own_limits(container));
    }
    for container in &pod.init_containers {
        total.add_init(own_limits(container), is_sidecar(container));
    }
    let mut limits = total.amounts();
    for container in pod.containers.iter().chain(&pod.init_containers).map(own_limits) {
        limits.retain(|name, _| ![CPU, MEMORY].contains(&name.as_str()) || on_resource(&container, name).is_some());
    }
    limits.extend(stated(pod.resources.as_ref()));
    limits
}

/// The server has checked the limits when the job was submitted, so reading them is not expected to fail.
fn stated(requirements: Option<&ResourceRequirements>) -> Amounts {
    let Some(ResourceRequirements { requests, limits, .. }) = requirements else { return Amounts::new() };
    // A device is not shared, so a request for one is its limit too.
    let mut amounts = resources::requests_from(requests).unwrap_or_default();
    amounts.retain(|name, _| is_gpu_resource(name));
    amounts.extend(resources::requests_from(limits).unwrap_or_default());
    amounts
}

/// Returns the limit on one resource, or `None` if there is none. A limit of zero is no limit.
pub fn on_resource(limits: &Amounts, resource: &str) -> Option<i64> {
    Some(resources::amount(limits, resource)).filter(|&amount| amount > 0)
}

/// Returns how readily the kernel is to kill a container when the whole machine runs out of memory, from 500 to 1000.
///
/// Memory that was asked for is safest. Without a limit, a container's share of the memory is its share of the cores,
/// and the larger that is, the more it may use before it is chosen.
pub fn oom_score(limits: &Amounts, capacity: &Amounts) -> u16 {
    let share = match (on_resource(limits, MEMORY), on_resource(limits, CPU), on_resource(capacity, CPU)) {
        (Some(_), ..) => 1.0,
        (None, Some(cores), Some(all_cores)) => (cores as f64 / all_cores as f64).min(1.0),
        _ => 0.0,
    };
    1000 - (500.0 * share) as u16
}
