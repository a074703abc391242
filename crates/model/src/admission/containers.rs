//! Checks the resources of a pod and its containers, fills in what they leave out, and adds up what the pod needs of a
//! node.

use muster_proto::EncodedPod;
use muster_proto::core::{Container, PodSpec, ResourceRequirements};

use super::field_path::{convert_each, under};
use crate::resources::{self, Amounts, CPU, MEMORY, PodTotal, Quantities};
use crate::{Invalid, excerpt, quantity, require};

const HUGE_PAGES_PREFIX: &str = "hugepages-";

/// What Armada's rules add to Kubernetes'.
#[derive(Clone, Copy)]
pub struct ArmadaResources<'a> {
    /// The request and the limit of a container that states neither. A command has `None`, and then a request alone is
    /// no limit either.
    pub defaults: Option<&'a Quantities>,
    /// The least that a main container must request.
    pub min_requests: &'a Amounts,
}

/// Returns whether an init container is a sidecar, which keeps running beside the main containers.
pub fn is_sidecar(container: &Container) -> bool {
    container.restart_policy() == "Always"
}

/// Returns whether a resource is a device or the like, which Kubernetes itself does not define.
pub fn is_extended(resource: &str) -> bool {
    resource.contains('/') && !resource.contains("kubernetes.io/")
}

/// Fills in what each container leaves out, and returns what the pod needs of a node. `pod` is `encoded`, decoded.
///
/// Under Kubernetes' rules `armada` is `None`. A container that asks for nothing then counts as nothing.
pub fn apply_resource_defaults(
    encoded: &mut EncodedPod,
    pod: &PodSpec,
    armada: Option<ArmadaResources>,
) -> Result<Amounts, Invalid> {
    let resolve = |container, is_main| resolve_resources(container, is_main, pod, armada).map_err(under("resources"));
    let mut total = PodTotal::default();
    let main_patches = convert_each("containers", &pod.containers, |container| {
        let (requests, patch) = resolve(container, true)?;
        total.add_main(&requests);
        Ok(patch)
    })?;
    let init_patches = convert_each("initContainers", &pod.init_containers, |container| {
        let (requests, patch) = resolve(container, false)?;
        total.add_init(requests, is_sidecar(container));
        Ok(patch)
    })?;
    if main_patches.iter().chain(&init_patches).any(Option::is_some) {
        encoded.patch_containers(&main_patches, &init_patches);
    }

    let mut requests = total.amounts();
    if let Some(of_pod) = &pod.resources {
        apply_pod_level(&mut requests, of_pod).map_err(under("resources"))?;
    }
    for (name, text) in &pod.overhead {
        let overhead = read_amount("overhead", name, text.string())?;
        resources::add(&mut requests, &[(name.clone(), overhead)].into());
    }
    requests.retain(|_, amount| *amount > 0);
    Ok(requests)
}

/// Returns a container's requests, and a patch with the requests and limits that it gets, if there are any.
fn resolve_resources(
    container: &Container,
    is_main: bool,
    pod: &PodSpec,
    armada: Option<ArmadaResources>,
) -> Result<(Amounts, Option<Container>), Invalid> {
    let empty = ResourceRequirements::default();
    let given = container.resources.as_ref().unwrap_or(&empty);
    let of_pod = pod.resources.as_ref().unwrap_or(&empty);
    // A default could be more than the pod as a whole is allowed.
    let configured = armada.and_then(|armada| armada.defaults);
    let defaults = (configured.into_iter().flatten())
        .filter(|(name, _)| !of_pod.requests.contains_key(*name) && !of_pod.limits.contains_key(*name));
    let mut missing = ResourceRequirements::default();
    let mut requests = Amounts::new();
    // The first mention of a resource is its request.
    for (name, text) in given.requests.iter().chain(&given.limits).chain(defaults) {
        if requests.contains_key(name) {
            continue;
        }
        let field = if given.requests.contains_key(name) { "requests" } else { "limits" };
        let request = read_amount(field, name, text.string())?;
        requests.insert(name.clone(), request);
        if !given.requests.contains_key(name) {
            missing.requests.insert(name.clone(), text.clone());
        }
        let problem =
            |what: String| Invalid(format!("{field}.{}: the request {} {what}", excerpt(name), excerpt(text.string())));

        // A device is never shared beyond its request, so a limit on it takes nothing from the container.
        let is_exclusive = is_extended(name) || name.starts_with(HUGE_PAGES_PREFIX);
        let is_strict = armada.is_some() && is_main;
        match given.limits.get(name) {
            None if configured.is_some() || is_exclusive => drop(missing.limits.insert(name.clone(), text.clone())),
            Some(limit) if limit != text => {
                let amount = read_amount("limits", name, limit.string())?;
                let limit = excerpt(limit.string());
                if request > amount {
                    return Err(problem(format!("is above the limit {limit}")));
                } else if request < amount && (is_strict || is_exclusive) {
                    return Err(problem(format!("and the limit {limit} must be equal")));
                }
            }
            _ => {}
        }
        let minimum = armada.filter(|_| is_main).map_or(0, |armada| resources::amount(armada.min_requests, name));
        if request < minimum {
            return Err(problem(format!("is below the minimum {}", quantity::format(minimum))));
        }
    }
    let patch = (missing != empty).then(|| Container { resources: Some(missing), ..Default::default() });
    Ok((requests, patch))
}

/// Puts the requests of the pod as a whole in place of its containers' total. Where the pod has only a limit, that is
/// its request unless a container has one.
fn apply_pod_level(total: &mut Amounts, of_pod: &ResourceRequirements) -> Result<(), Invalid> {
    for (field, quantities) in [("requests", &of_pod.requests), ("limits", &of_pod.limits)] {
        for (name, text) in quantities {
            let amount = read_amount(field, name, text.string())?;
            require!(
                name == CPU || name == MEMORY || name.starts_with(HUGE_PAGES_PREFIX),
                "{field}.{}: a pod as a whole can have only cpu, memory and huge pages",
                excerpt(name)
            );
            let requested = resources::amount(total, name);
            require!(
                amount >= requested,
                "{field}.{}: {} is less than the {} that is requested within the pod",
                excerpt(name),
                excerpt(text.string()),
                quantity::format(requested)
            );
            if field == "requests" || !total.contains_key(name) {
                total.insert(name.clone(), amount);
            }
        }
    }
    Ok(())
}

/// Returns the thousandths of one entry of the map in `field`.
fn read_amount(field: &str, name: &str, text: &str) -> Result<i64, Invalid> {
    require!(!name.is_empty(), "{field}: a resource has no name");
    let name = excerpt(name);
    let amount = quantity::parse_request(text).map_err(|error| error.within(format_args!("{field}.{name}")))?;
    require!(amount >= 0, "{field}.{name}: {} is negative", excerpt(text));
    Ok(amount)
}
