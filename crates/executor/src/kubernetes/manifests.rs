//! Turns a lease into the Kubernetes objects of its run: the pod, and the pod's *dependents*, which are its services,
//! ingresses, secrets, config maps and an MPI launcher's role.
//!
//! Names, labels and variables are those that Armada's executor would give. Nothing here calls the cluster.

use std::borrow::Cow;

use k8s_openapi::api::core::v1::{ConfigMap, Container, EnvVar, Pod, PodSpec, Secret, Service};
use k8s_openapi::api::networking::v1::Ingress;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use muster_model::network::ExposedJob;
use muster_model::run_options::RunOptions;
use muster_model::{excerpt, spec};
use muster_proto::json::to_json;
use muster_proto::v1::{AssignedSpec, Node};
use muster_workloads::member::{self, ServiceNetwork};
use serde::de::DeserializeOwned;

use super::companions::Companions;
use super::data_objects::{self, DataCopies};
use super::settings::KubernetesSettings;
use super::training::{self, LauncherObjects};
use super::{ingress, markers};
use crate::lease::{Lease, RUN_ID_LABEL, StringMap};
use crate::names;

/// All objects of one run, ready to be created.
pub struct RunManifests {
    pub pod: Pod,
    pub services: Vec<Service>,
    pub ingresses: Vec<Ingress>,
    /// Only the launcher of an MPIJob has these.
    pub launcher: Option<LauncherObjects>,
    pub secrets: Vec<Secret>,
    pub config_maps: Vec<ConfigMap>,
    pub companions: Companions,
}

impl RunManifests {
    /// `node` is the one that the lease names. The error tells the job's owner why the job cannot run here.
    pub fn new(lease: &Lease, node: &Node, settings: &KubernetesSettings) -> Result<Self, String> {
        let namespace = &lease.job().namespace;
        if !settings.allows_namespace(namespace) || !names::is_namespace_name(namespace) {
            return Err(format!("this executor runs no jobs in namespace {:?}", excerpt(namespace)));
        }
        let options = RunOptions::read(&lease.job().annotations).map_err(|invalid| invalid.0)?;
        if let Some(feature) = options.local_only_feature() {
            return Err(format!("{feature} needs a local executor"));
        }
        let mut pod_spec = pod_spec(lease, node, settings)?;
        let mut metadata = pod_metadata(lease, node);
        // Each restart is another job, so that the workload counts it and does not take the pod for ready meanwhile.
        let restart_policy = pod_spec.restart_policy.replace("Never".into());
        if restart_policy.as_deref() == Some("Always") && lease.job().membership.is_some() {
            metadata.annotations.get_or_insert_default().insert(markers::MUST_KEEP_RUNNING.into(), "true".into());
        }
        let launcher = match &lease.job().membership {
            Some(membership) => training::adapt_pod(&mut pod_spec, membership, namespace, &settings.helper_image)?,
            None => None,
        };
        let AssignedSpec { queue, job_set, owner, .. } = &*lease.spec;
        let exposed = ExposedJob { job: lease.run.job(), queue, job_set, owner, spec: lease.job() }.objects();
        let DataCopies { secrets, config_maps } = DataCopies::new(lease);
        let mut manifests = Self {
            pod: Pod { metadata, spec: Some(pod_spec), status: None },
            services: exposed.services.iter().map(from_protobuf).collect::<Result<_, _>>()?,
            ingresses: exposed.ingresses.iter().map(from_protobuf).collect::<Result<_, _>>()?,
            launcher,
            secrets,
            config_maps,
            companions: companions(lease, &settings.name)?,
        };
        for ingress in &mut manifests.ingresses {
            ingress::apply_settings(ingress, settings);
        }
        manifests.point_services_at_pod(lease);
        manifests.label_all(lease, &settings.name);
        manifests.note_dependents_on_pod();
        Ok(manifests)
    }

    /// Makes `pod` the owner of its dependents. Kubernetes then deletes them with the pod, should the executor be away.
    pub fn set_owner(&mut self, pod: &Pod) {
        for metadata in self.dependents_mut() {
            metadata.owner_references = pod.owner_ref(&()).map(|owner| vec![owner]);
        }
    }

    /// The selector names the job, and not the run, as Armada's does.
    fn point_services_at_pod(&mut self, lease: &Lease) {
        for service_spec in self.services.iter_mut().flat_map(|service| &mut service.spec) {
            let mut selector = lease.identifying_labels();
            selector.remove(RUN_ID_LABEL);
            service_spec.selector = Some(selector);
        }
    }

    /// Labels every object with its run and its executor, by which it is found again.
    fn label_all(&mut self, lease: &Lease, executor: &str) {
        let mut labels = lease.identifying_labels();
        labels.insert(markers::EXECUTOR_LABEL.into(), executor.into());
        for metadata in self.dependents_mut() {
            metadata.labels.get_or_insert_default().extend(labels.clone());
        }
        if let Some(account) = self.launcher.as_mut().and_then(|launcher| launcher.account.as_mut()) {
            account.labels_mut().extend(labels.clone());
        }
        self.pod.labels_mut().extend(labels);
    }

    /// A later process has no lease for the pod, and learns from these annotations what there is to clear away.
    fn note_dependents_on_pod(&mut self) {
        let annotations = self.pod.annotations_mut();
        if !self.secrets.is_empty() {
            annotations.insert(markers::HAS_SECRETS.into(), "true".into());
        }
        if !self.config_maps.is_empty() {
            annotations.insert(markers::HAS_CONFIG_MAPS.into(), "true".into());
        }
        let has_data = !self.secrets.is_empty() || !self.config_maps.is_empty();
        let has_services = !self.services.is_empty() || !self.companions.services.is_empty();
        if has_data || has_services || self.launcher.is_some() {
            annotations.insert(markers::NEEDS_DEPENDENTS.into(), "true".into());
            annotations.insert(markers::SERVICE_COUNT.into(), self.services.len().to_string());
            annotations.insert(markers::INGRESS_COUNT.into(), self.ingresses.len().to_string());
        }
    }

    fn dependents_mut(&mut self) -> impl Iterator<Item = &mut ObjectMeta> {
        (self.services.iter_mut().map(Resource::meta_mut))
            .chain(self.ingresses.iter_mut().map(Resource::meta_mut))
            .chain(self.secrets.iter_mut().map(Resource::meta_mut))
            .chain(self.config_maps.iter_mut().map(Resource::meta_mut))
            .chain(self.launcher.iter_mut().flat_map(LauncherObjects::dependents_mut))
    }
}

fn companions(lease: &Lease, executor: &str) -> Result<Companions, String> {
    let membership = lease.job().membership.iter();
    let services = membership.clone().flat_map(|membership| &membership.services).map(from_protobuf);
    let claims = membership.flat_map(|membership| &membership.volume_claims).map(from_protobuf);
    Ok(Companions::new(services.collect::<Result<_, _>>()?, claims.collect::<Result<_, _>>()?, lease, executor))
}

fn pod_metadata(lease: &Lease, node: &Node) -> ObjectMeta {
    let name = lease.pod_name();
    let mut annotations = lease.annotations();
    annotations.retain(|annotation, _| !markers::is_reserved_annotation(annotation));
    annotations.insert(spec::POOL.into(), node.pool.clone());
    if lease.spec.max_silence_seconds > 0 {
        annotations.insert(markers::MAX_SILENCE_SECONDS.into(), lease.spec.max_silence_seconds.to_string());
    }
    if name != lease.run.job().pod_name() {
        annotations.insert(markers::POD_NAME.into(), name.clone());
    }
    ObjectMeta {
        name: Some(name),
        namespace: Some(lease.job().namespace.clone()),
        labels: Some(lease.labels()),
        annotations: Some(annotations),
        ..Default::default()
    }
}

/// Returns the job's pod spec, tied to its node and with Muster's variables.
fn pod_spec(lease: &Lease, node: &Node, settings: &KubernetesSettings) -> Result<PodSpec, String> {
    let mut pod = submitted_pod_spec(lease, &settings.cluster_domain)?;
    let AssignedSpec { node_id_label, priority_class_name_override, .. } = &*lease.spec;

    // A selector is better than a node name, because Kubernetes' scheduler then waits until the pods that were stopped
    // to make room for this one are gone.
    let node_selector = pod.node_selector.get_or_insert_default();
    if let Some(node_id) = node.labels.get(node_id_label) {
        node_selector.insert(node_id_label.clone(), node_id.clone());
        pod.node_name = None;
    } else {
        pod.node_name = Some(node.name.clone());
    }

    // Muster has spread the pods already. Kubernetes sees only the chosen node's domain, and would wait for more.
    for constraint in pod.topology_spread_constraints.iter_mut().flatten() {
        constraint.min_domains = None;
    }

    // Kubernetes refuses a pod whose priority or preemption policy differs from that of its class.
    pod.priority = None;
    pod.preemption_policy = None;
    if !priority_class_name_override.is_empty() {
        pod.priority_class_name = Some(priority_class_name_override.clone());
    }
    if pod.scheduler_name.as_ref().is_none_or(String::is_empty) {
        pod.scheduler_name.clone_from(&settings.scheduler_name);
    }
    data_objects::mount_attached_files(&mut pod, lease);
    let variables = lease.variables();
    for container in pod.containers.iter_mut().chain(pod.init_containers.iter_mut().flatten()) {
        add_variables(container, &variables);
    }
    Ok(pod)
}

/// Decodes the job's pod spec, with the cluster's domain in a training job's addresses, and with references to the
/// run's own copies of secrets and config maps.
fn submitted_pod_spec(lease: &Lease, cluster_domain: &str) -> Result<PodSpec, String> {
    let mut job = Cow::Borrowed(lease.job());
    if job.membership.is_some() && !cluster_domain.is_empty() {
        member::readdress(job.to_mut(), &ServiceNetwork { namespace: &lease.job().namespace, domain: cluster_domain });
    }
    let mut encoded = Cow::Borrowed(job.pod.as_ref().ok_or("the lease has no pod")?);
    if !lease.spec.data_objects.is_empty() {
        let mut pod = encoded.to_pod_spec().map_err(|error| error.to_string())?;
        data_objects::refer_to_copies(&mut pod, lease);
        encoded = Cow::Owned((&pod).into());
    }
    from_protobuf(&*encoded)
}

/// Adds the variables that the container does not set itself. They come first, so that its own can refer to them.
fn add_variables(container: &mut Container, variables: &StringMap) {
    let own = container.env.take().unwrap_or_default();
    let mut env = Vec::new();
    for (name, value) in variables {
        if !own.iter().any(|variable| variable.name == *name) {
            // A dollar in the name of a queue or a job set must not be read as a reference to a variable.
            env.push(EnvVar { name: name.clone(), value: Some(value.replace('$', "$$")), value_from: None });
        }
    }
    env.extend(own);
    container.env = Some(env);
}

/// Converts one of Muster's protobuf messages to the `k8s_openapi` type for the same object, by way of their JSON.
fn from_protobuf<K: DeserializeOwned>(message: &impl prost::Name) -> Result<K, String> {
    let json = to_json(message).map_err(|error| error.to_string())?;
    serde_json::from_value(json).map_err(|error| error.to_string())
}
