//! Gives one member of a workload its own host name, labels and environment variables.
//!
//! A member is one pod of a workload, and is a Muster job. All members of one role share a single stored job spec,
//! whose `Membership` describes the workload. What differs between them is worked out from that and the member's index
//! whenever a job is leased or shown, so that a thousand workers do not store a thousand lists of their peers.
//!
//! Start at `specialize_member`. For training jobs, `variables` has each framework's environment, [`mpi`] has an
//! MPIJob's files, and `network` lets an executor say how members reach each other. `subdomain` does
//! that for the pods of a JobSet or a TrainJob.

mod edit;
mod host_name;
pub mod mpi;
mod network;
pub(crate) mod slices;
mod subdomain;
mod variables;

use std::collections::BTreeMap;

use muster_model::array;
use muster_proto::api::{ServiceConfig, ServiceType};
use muster_proto::core::{Container, EnvVar, PodSpec};
use muster_proto::v1::{JobSpec, Membership};

use self::edit::edit_pod;
use self::host_name::host_name;
pub use self::network::{MemberNetwork, ServiceNetwork};
use self::variables::{env_var, receiving_containers, training_variables};
use crate::kinds::{Framework, JOB, KINDS, KindFamily};
use crate::specs::training::FrameworkProfile;

/// The label and annotation that hold the index of an Indexed Job's pod.
pub const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";
/// The label by which a Job's selector finds its pods.
pub const UID_LABEL: &str = "batch.kubernetes.io/controller-uid";
const COMPLETION_INDEX_VARIABLE: &str = "JOB_COMPLETION_INDEX";
/// The prefix of the labels that Kubeflow puts on a training job's pods.
pub const LABEL_PREFIX: &str = "training.kubeflow.org/";

/// Returns the framework of the member's workload, if that is a training job.
pub fn framework_of(membership: &Membership) -> Option<Framework> {
    match KINDS.iter().find(|kind| kind.name == membership.kind)?.family {
        KindFamily::Training(framework) => Some(framework),
        _ => None,
    }
}

/// Returns the name of the pod of a training job's member. Other pods are named after their job's id.
pub fn pod_name(membership: &Membership, index: u32) -> Option<String> {
    framework_of(membership).map(|_| host_name(membership, &membership.role, index))
}

/// Returns the host name by which the member's peers know it on Kubernetes, if they know it by any.
pub fn known_host_name(membership: &Membership, index: u32) -> Option<String> {
    if membership.indexed { Some(format!("{}-{index}", membership.name)) } else { pod_name(membership, index) }
}

/// Turns the spec that an array's tasks share into one task's, by giving its containers the task's index, and its line
/// if it has one.
pub fn specialize_array_task(spec: &mut JobSpec, index: u32, entry: Option<&str>) {
    let pod = spec.pod.get_or_insert_default();
    let mut env = vec![env_var(array::INDEX_VARIABLE, index)];
    // Kubernetes expands `$(NAME)` in a value, and reads `$$` as one dollar sign.
    env.extend(entry.map(|line| env_var(array::ENTRY_VARIABLE, line.replace('$', "$$"))));
    let patch = Some(Container { env, ..Default::default() });
    let (main, init) = pod.container_counts();
    pod.patch_containers(&vec![patch.clone(); main], &vec![patch; init]);
}

/// Turns the spec that a role's members share into that of the member with this `index`. Its peers get the addresses
/// that they have on Kubernetes, which [`readdress`] can change.
pub fn specialize_member(spec: &mut JobSpec, index: u32) {
    let Some(membership) = spec.membership.as_mut() else { return };
    membership.index = index;
    add_own_labels(&mut spec.labels, membership, index);
    if membership.indexed {
        let hostname = format!("{}-{index}", membership.name);
        specialize_indexed_pod(spec, hostname, index);
    } else if let Some(framework) = framework_of(membership) {
        specialize_replica(spec, framework);
    }
}

/// Adds the labels that the member with this `index` has beyond those of its role's spec. The scheduler matches pod
/// affinity against the result, so every such label must be added here.
pub fn add_own_labels(labels: &mut BTreeMap<String, String>, membership: &Membership, index: u32) {
    slices::add_label(labels, index);
    if membership.kind == JOB.name {
        labels.extend([UID_LABEL, "controller-uid"].map(|key| (key.into(), membership.uid.clone())));
    }
    if membership.indexed {
        labels.insert(COMPLETION_INDEX.into(), index.to_string());
    } else if let Some(framework) = framework_of(membership) {
        let mut add_label = |key, value: String| labels.insert(format!("{LABEL_PREFIX}{key}"), value);
        add_label("job-name", membership.name.clone());
        add_label("replica-type", membership.role.clone());
        add_label("operator-name", operator_name(membership));
        if framework != Framework::Mpi || is_of_mpi_operator(membership) {
            add_label("replica-index", index.to_string());
        }
        if is_of_mpi_operator(membership) {
            add_label("job-role", membership.role.clone());
        } else if is_master(membership, index, framework) {
            add_label("job-role", "master".into());
        }
    }
}

/// Returns the value of the label `operator-name` for a member of a training job.
pub fn operator_name(membership: &Membership) -> String {
    if is_of_mpi_operator(membership) {
        "mpi-operator".into()
    } else {
        format!("{}-controller", membership.kind.to_lowercase())
    }
}

/// Returns whether the member's workload is an MPIJob of `v2beta1`, which alone names an implementation.
fn is_of_mpi_operator(membership: &Membership) -> bool {
    !membership.mpi_implementation.is_empty()
}

/// Returns whether the member knows its peers by addresses that hold only on Kubernetes.
pub fn has_peers(membership: &Membership) -> bool {
    framework_of(membership).is_some() || subdomain::names(membership).next().is_some()
}

/// Gives a member, which `specialize_member` has made, the addresses of its peers on another network.
pub fn readdress(spec: &mut JobSpec, network: &dyn MemberNetwork) {
    let Some(membership) = &spec.membership else { return };
    let Some(framework) = framework_of(membership) else { return subdomain::readdress(spec, network) };
    let old_variables =
        training_variables(membership, framework, &ServiceNetwork { namespace: &spec.namespace, domain: "" });
    let new_variables = training_variables(membership, framework, network);
    edit_pod(&mut spec.pod, |pod| {
        for container in receiving_containers(pod, framework) {
            for (old, new) in old_variables.iter().zip(&new_variables) {
                // Muster's variables come after the container's own, which must stay as they are.
                if let Some(variable) = container.env.iter_mut().rfind(|variable| *variable == old) {
                    variable.clone_from(new);
                }
            }
        }
    });
}

/// Tells a pod of an Indexed Job its index, in the ways that Kubernetes does.
fn specialize_indexed_pod(spec: &mut JobSpec, hostname: String, index: u32) {
    spec.annotations.insert(COMPLETION_INDEX.into(), index.to_string());
    edit_pod(&mut spec.pod, |pod| {
        pod.hostname = Some(hostname);
        for container in pod.containers.iter_mut().chain(&mut pod.init_containers) {
            if container.env.iter().all(|variable| variable.name() != COMPLETION_INDEX_VARIABLE) {
                container.env.push(env_var(COMPLETION_INDEX_VARIABLE, index));
            }
        }
    });
}

/// Gives a replica of a training job the Service and the variables that Kubeflow would.
fn specialize_replica(spec: &mut JobSpec, framework: Framework) {
    let JobSpec { membership, services, pod, namespace, .. } = spec;
    let Some(membership) = membership.as_ref() else { return };
    let host = host_name(membership, &membership.role, membership.index);
    edit_pod(pod, |pod| {
        if framework != Framework::Mpi {
            services.push(headless_service(host.clone(), pod, framework));
        } else if is_of_mpi_operator(membership) {
            // Images for the MPI operator expect every host's name to resolve. The port only makes the Service valid.
            services.push(ServiceConfig { name: host.clone(), ports: vec![22], r#type: ServiceType::Headless.into() });
        }
        // An executor that names pods after their job's id still gives the pod this host name.
        pod.hostname.get_or_insert(host);
        let variables = training_variables(membership, framework, &ServiceNetwork { namespace, domain: "" });
        for container in receiving_containers(pod, framework) {
            add_variables(container, &variables);
        }
    });
}

/// Returns the Service by which a replica's peers find it. It has the ports of the container that runs the framework.
fn headless_service(name: String, pod: &PodSpec, framework: Framework) -> ServiceConfig {
    let main_name = FrameworkProfile::new(framework).container;
    let main = pod.containers.iter().find(|container| container.name() == main_name);
    let ports = main.into_iter().flat_map(|main| &main.ports).map(|port| port.container_port().unsigned_abs());
    ServiceConfig { name, ports: ports.collect(), r#type: ServiceType::Headless.into() }
}

/// Appends variables, so that they override the container's own. Only its own settings for Intel MPI are kept.
fn add_variables(container: &mut Container, variables: &[EnvVar]) {
    let yields_to_own = |variable: &EnvVar| {
        variable.name().starts_with("I_MPI_") && container.env.iter().any(|own| own.name == variable.name)
    };
    let added: Vec<_> = variables.iter().filter(|variable| !yields_to_own(variable)).cloned().collect();
    container.env.extend(added);
}

/// Returns whether Kubeflow would label this replica as the job's master.
fn is_master(membership: &Membership, index: u32, framework: Framework) -> bool {
    let is_chief = |role: &str| matches!(role, "chief" | "master");
    match framework {
        Framework::TensorFlow if membership.roles.iter().any(|role| is_chief(&role.name)) => is_chief(&membership.role),
        Framework::TensorFlow => membership.role == "worker" && index == 0,
        Framework::MxNet => membership.role == "server",
        _ => matches!(&*membership.role, "master" | "launcher"),
    }
}
