//! Checks a submitted pod, gives it the configured defaults, and works out its shape: the requests, node constraints
//! and priority class by which the scheduler places it.

use std::collections::{BTreeMap, BTreeSet};

use muster_proto::EncodedPod;
use muster_proto::api::IngressConfig;
use muster_proto::core::{PodSpec, Toleration};
use muster_proto::v1::shape::Rules;
use muster_proto::v1::{Config, PodConstraints, PriorityClass, ResourceDefaults, Shape};
use prost::Message;

use super::containers::ArmadaResources;
use super::rules::PodRules;
use super::{constraints, containers, neighbours};
use crate::quantity::{MAX_AMOUNT, UNIT};
use crate::resources::{self, Amounts, GPU};
use crate::{Invalid, excerpt, require};

const KUBERNETES_GRACE_PERIOD_SECONDS: i64 = 30;

/// How the names of the resources begin that stand for a slice of a GPU.
const MIG_PREFIX: &str = "nvidia.com/mig-";

/// Checks the pod, patches its defaults into `encoded`, and returns its shape. `required_node_labels` is the field of
/// Armada's request that adds to the pod's node selector, and `min_requests` is the parsed setting `minJobResources`.
pub fn admit(
    encoded: &mut EncodedPod,
    required_node_labels: BTreeMap<String, String>,
    config: &Config,
    min_requests: &Amounts,
    rules: PodRules,
) -> Result<Shape, Invalid> {
    let mut pod = decode_and_check(encoded, config, rules)?;
    let defaults = (rules == PodRules::Armada).then_some(&config.default_job_limits);
    let armada = (rules != PodRules::Kubernetes).then_some(ArmadaResources { defaults, min_requests });
    let mut requests = containers::apply_resource_defaults(encoded, &pod, armada)?;
    check_total_requests(&requests)?;
    let constraints =
        PodConstraints { preferred_nodes: constraints::preferred_nodes(&pod, rules)?, ..neighbours::convert(&pod)? };

    let class_name = match pod.priority_class_name() {
        "" => config.default_priority_class_name().to_owned(),
        given => given.to_owned(),
    };
    let class = find_priority_class(config, &class_name)?;
    let deadline = default_deadline_seconds(config, &requests, rules);
    let mut defaults = PodSpec {
        priority_class_name: pod.priority_class_name().is_empty().then(|| class_name.clone()),
        termination_grace_period_seconds: default_grace_period(&pod, config, rules)?,
        active_deadline_seconds: (pod.active_deadline_seconds.is_none() && deadline > 0).then_some(deadline),
        tolerations: missing_tolerations(&pod, config, class, &requests, rules),
        node_selector: required_node_labels,
        ..Default::default()
    };
    encoded.patch(&defaults);
    pod.tolerations.append(&mut defaults.tolerations);
    pod.node_selector.append(&mut defaults.node_selector);

    // A floating resource, such as a licence, belongs to a pool and not to a node, so the shape lists it apart.
    let floating =
        config.floating_resources.iter().filter_map(|resource| requests.remove_entry(&resource.name)).collect();
    Ok(Shape {
        requests,
        floating,
        admitted_under: Rules::from(rules).into(),
        needs_pod_slot: config.respect_node_pod_limits(),
        constraints: (constraints != PodConstraints::default()).then_some(constraints),
        deadline_seconds: pod.active_deadline_seconds.unwrap_or(deadline).max(0),
        affinity: constraints::node_affinity(&pod)?,
        // A pod may lower the priority of its class, but not raise it.
        priority: pod.priority.map_or(class.priority, |asked| asked.min(class.priority).max(0)),
        tolerations: constraints::tolerations(pod.tolerations),
        node_selector: pod.node_selector,
        priority_class: class_name,
        preemptible: class.preemptible,
        ..Default::default()
    })
}

fn decode_and_check(encoded: &EncodedPod, config: &Config, rules: PodRules) -> Result<PodSpec, Invalid> {
    let size = encoded.encoded_len();
    let limit = config.max_pod_spec_size_bytes();
    require!(size <= limit as usize, "the pod spec has {size} bytes; the limit is {limit}");
    let pod = encoded.to_pod_spec().map_err(|error| Invalid(format!("the pod spec is malformed: {error}")))?;
    require!(!pod.containers.is_empty(), "containers: the pod has no container");
    if rules != PodRules::Kubernetes {
        check_ports(&pod)?;
        require!(
            pod.scheduling_gates.is_empty(),
            "schedulingGates: a job cannot be edited, so its gates could never be lifted; use a workload, or a dependency"
        );
    }
    Ok(pod)
}

fn check_total_requests(requests: &Amounts) -> Result<(), Invalid> {
    let gpus = resources::amount(requests, GPU);
    require!(
        gpus < UNIT || gpus % UNIT == 0,
        "containers: the pod asks for {} GPUs; ask for a part of one, or whole ones",
        gpus as f64 / 1e3
    );
    require!(requests.values().all(|&amount| amount <= MAX_AMOUNT), "containers: together they ask for more than 4Pi");
    Ok(())
}

fn find_priority_class<'a>(config: &'a Config, name: &str) -> Result<&'a PriorityClass, Invalid> {
    config.priority_classes.get(name).ok_or_else(|| {
        let known: Vec<_> = config.priority_classes.keys().map(String::as_str).collect();
        Invalid(format!("priorityClassName: priority class {:?} is not one of {}", excerpt(name), known.join(", ")))
    })
}

/// A slice of a GPU counts as a GPU here, since its nodes have the same taints.
fn asks_for(requests: &Amounts, resource: &str) -> bool {
    requests.contains_key(resource) || (resource == GPU && requests.keys().any(|name| name.starts_with(MIG_PREFIX)))
}

/// Returns the defaults that the configuration has for pods that request these resources, such as a GPU.
fn resource_defaults<'a>(config: &'a Config, requests: &Amounts) -> impl Iterator<Item = &'a ResourceDefaults> {
    let by_resource = config.defaults_by_resource_request.iter();
    by_resource.filter(|(resource, _)| asks_for(requests, resource)).map(|(_, defaults)| defaults)
}

/// Returns the tolerations that the configuration or Kubernetes would give the pod, and that it does not have yet.
fn missing_tolerations(
    pod: &PodSpec,
    config: &Config,
    class: &PriorityClass,
    requests: &Amounts,
    rules: PodRules,
) -> Vec<Toleration> {
    let by_resource = resource_defaults(config, requests).flat_map(|defaults| &defaults.tolerations);
    let configured = config.default_job_tolerations.iter().chain(&class.tolerations).chain(by_resource);
    // As with Kubernetes' ExtendedResourceToleration, a pod may use the nodes that are kept for a device it asks for.
    let is_floating = |name: &str| config.floating_resources.iter().any(|resource| resource.name == name);
    let names = requests.keys().map(String::as_str).chain(asks_for(requests, GPU).then_some(GPU));
    let devices: BTreeSet<_> = names.filter(|name| containers::is_extended(name) && !is_floating(name)).collect();
    // A pod that names its node bypasses Kubernetes' scheduler, and with it every taint that only bars scheduling.
    let any_key = (rules == PodRules::Kubernetes && !pod.node_name().is_empty()).then_some(None);
    let implied = devices.into_iter().map(|name| Some(name.to_owned())).chain(any_key).map(|key| Toleration {
        key,
        operator: Some("Exists".into()),
        effect: Some("NoSchedule".into()),
        ..Default::default()
    });
    configured.cloned().chain(implied).filter(|toleration| !pod.tolerations.contains(toleration)).collect()
}

/// Returns how long a pod that sets no deadline may run, or 0 for no limit. The longest default for any resource that
/// it requests takes precedence over the general one.
fn default_deadline_seconds(config: &Config, requests: &Amounts, rules: PodRules) -> i64 {
    if rules != PodRules::Armada {
        return 0;
    }
    let by_resource = resource_defaults(config, requests).map(|defaults| defaults.active_deadline_seconds).max();
    by_resource.filter(|&seconds| seconds > 0).unwrap_or(config.default_active_deadline_seconds()).into()
}

/// Checks the pod's grace period, and returns the one to give it if it has none.
fn default_grace_period(pod: &PodSpec, config: &Config, rules: PodRules) -> Result<Option<i64>, Invalid> {
    if rules == PodRules::Kubernetes {
        return Ok(match pod.termination_grace_period_seconds {
            None => Some(KUBERNETES_GRACE_PERIOD_SECONDS),
            // Kubernetes reads a negative period as one second.
            Some(seconds) => (seconds < 0).then_some(1),
        });
    }
    let min = i64::from(config.min_termination_grace_period_seconds());
    let max = i64::from(config.max_termination_grace_period_seconds());
    if rules == PodRules::Command {
        let Some(given) = pod.termination_grace_period_seconds else {
            return Ok(Some(KUBERNETES_GRACE_PERIOD_SECONDS.min(max).max(min)));
        };
        let settings = "minTerminationGracePeriodSeconds and maxTerminationGracePeriodSeconds";
        require!((min..=max).contains(&given), "the grace period is {given} s; {settings} allow {min} to {max}");
        return Ok(None);
    }
    let given = pod.termination_grace_period_seconds();
    require!(
        given == 0 || (min..=max).contains(&given),
        "terminationGracePeriodSeconds is {given}; it must be from {min} to {max}"
    );
    Ok((given == 0).then_some(min))
}

fn check_ports(pod: &PodSpec) -> Result<(), Invalid> {
    let mut seen = BTreeSet::new();
    for (index, container) in pod.containers.iter().enumerate() {
        for port in container.ports.iter().map(|port| port.container_port()) {
            require!(seen.insert(port), "containers[{index}].ports: containerPort {port} appears twice");
        }
    }
    Ok(())
}

/// Checks that each of a job's ingresses has ports, and that no port is in two of them.
pub fn check_ingress(configs: &[IngressConfig]) -> Result<(), Invalid> {
    let mut seen = BTreeSet::new();
    for config in configs {
        require!(!config.ports.is_empty(), "an ingress has no port");
        for port in &config.ports {
            require!(seen.insert(port), "port {port} appears twice among the ingresses");
        }
    }
    Ok(())
}
