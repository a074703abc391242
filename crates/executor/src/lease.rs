//! A lease, and what every runner derives from it: the pod's name, labels, annotations and environment variables.
//!
//! The names of those labels and variables are Armada's, the scheduler whose protocol Muster speaks, so that jobs which
//! were written for Armada keep working.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use muster_model::quantity::UNIT;
use muster_model::resources::{self, CPU};
use muster_model::{RunId, command, gang, spec};
use muster_proto::core::LocalObjectReference;
use muster_proto::v1::{AssignedSpec, DataObject, JobSpec};
use muster_workloads::member;

use crate::names;

pub const RUN_ID_LABEL: &str = "armada_job_run_id";

/// Labels, annotations or environment variables, by name.
pub type StringMap = BTreeMap<String, String>;

/// The server's order to carry out one run, which is one attempt at a job, on one node.
#[non_exhaustive]
pub struct Lease {
    pub run: RunId,
    pub node: String,
    /// If the job asks for a part of a GPU, this says which of the node's shared devices it gets, from 1. Otherwise it
    /// is 0.
    pub device: u32,
    /// The job's spec, with its queue, its owner and the secrets that it may use. Leases of like jobs share one.
    pub spec: Arc<AssignedSpec>,
}

/// A pod's reference to a *data object*: a secret or a config map.
#[derive(Clone, Copy)]
pub(crate) struct DataObjectName<'a> {
    pub is_secret: bool,
    pub name: &'a str,
    /// Whether the pod may start without the object, or without the key that it wants.
    pub is_optional: bool,
}

impl<'a> DataObjectName<'a> {
    pub fn secret(object: &'a Option<LocalObjectReference>, is_optional: bool) -> Self {
        Self { is_secret: true, ..Self::config_map(object, is_optional) }
    }

    pub fn config_map(object: &'a Option<LocalObjectReference>, is_optional: bool) -> Self {
        Self { is_secret: false, name: object.as_ref().map_or("", |object| object.name()), is_optional }
    }
}

impl Lease {
    /// Returns the job's spec, or an empty one if the server sent none.
    pub fn job(&self) -> &JobSpec {
        static EMPTY: LazyLock<JobSpec> = LazyLock::new(JobSpec::default);
        self.spec.spec.as_ref().unwrap_or(&EMPTY)
    }

    /// Finds a secret or config map among those that came with the lease. One that is missing is an error, unless the
    /// reference is optional.
    pub(crate) fn data_object(&self, reference: DataObjectName) -> Result<Option<&DataObject>, String> {
        let DataObjectName { is_secret, name, is_optional } = reference;
        let found = self.spec.data_objects.iter().find(|object| object.is_secret == is_secret && object.name == name);
        if found.is_none() && !is_optional {
            let kind = if is_secret { "secret" } else { "config map" };
            let namespace = &self.job().namespace;
            return Err(format!(
                "Muster has no {kind} {name:?} in namespace {namespace:?} that is its owner's or is shared with its \
                 queue"
            ));
        }
        Ok(found)
    }

    /// Finds one value of a secret or config map. One that is missing is an error, unless the reference is optional.
    pub(crate) fn data_value(&self, reference: DataObjectName, key: &str) -> Result<Option<&[u8]>, String> {
        let value = self.data_object(reference)?.and_then(|object| object.data.get(key));
        if value.is_none() && !reference.is_optional {
            return Err(format!("{:?} has no key {key:?}", reference.name));
        }
        Ok(value.map(Vec::as_slice))
    }

    /// Returns the files that came with a command, if it has any.
    pub(crate) fn attached_files(&self) -> Option<&BTreeMap<String, Vec<u8>>> {
        self.spec.attachments.as_ref().map(|attachments| &attachments.files).filter(|files| !files.is_empty())
    }

    /// A pod is named after its job, except that a member of a training job has the name by which its peers find it.
    pub(crate) fn pod_name(&self) -> String {
        let membership = self.job().membership.as_ref();
        let member_name = membership.and_then(|membership| member::pod_name(membership, membership.index));
        member_name.unwrap_or_else(|| self.run.job().pod_name())
    }

    /// Returns what stands for the job's queue in a label. A queue may have a name that no label can hold.
    pub(crate) fn queue_label(&self) -> String {
        names::to_label_value(&self.spec.queue)
    }

    /// Returns the labels that the pod shares with its services and ingresses.
    pub(crate) fn identifying_labels(&self) -> StringMap {
        StringMap::from([
            (spec::JOB_ID_LABEL.into(), self.run.job().text()),
            (RUN_ID_LABEL.into(), self.run.text()),
            (spec::QUEUE_LABEL.into(), self.queue_label()),
            ("armada_pod_number".into(), "0".into()),
        ])
    }

    /// Returns all of the pod's labels: the job's own, and Muster's over them.
    pub(crate) fn labels(&self) -> StringMap {
        let mut labels = spec::fill_templates(&self.job().labels, self.run.job());
        labels.extend(self.identifying_labels());
        labels.insert("armada_pod_count".into(), "1".into());
        labels.insert(spec::PREEMPTIBLE_LABEL.into(), self.spec.preemptible.to_string());
        labels
    }

    /// Returns the pod's annotations: the job's own, and Muster's over them.
    pub(crate) fn annotations(&self) -> StringMap {
        let mut annotations = spec::fill_templates(&self.job().annotations, self.run.job());
        annotations.insert(spec::JOB_SET_ANNOTATION.into(), self.spec.job_set.clone());
        annotations.insert(spec::OWNER_ANNOTATION.into(), self.spec.owner.clone());
        annotations
    }

    /// Returns the environment variables that every container gets, unless the container sets them itself.
    pub(crate) fn variables(&self) -> StringMap {
        let mut variables = StringMap::from([
            ("ARMADA_JOB_ID".into(), self.run.job().text()),
            ("ARMADA_QUEUE".into(), self.spec.queue.clone()),
            ("ARMADA_JOB_SET_ID".into(), self.spec.job_set.clone()),
        ]);
        if command::is_command(&self.job().annotations) {
            variables.insert("MUSTER_JOB_ID".into(), self.run.job().text());
            variables.extend(self.whole_cores().map(|cores| ("MUSTER_CPUS".into(), cores.to_string())));
        }
        for (annotation, value) in &self.job().annotations {
            let name = match annotation.as_str() {
                gang::ID => "ARMADA_GANG_ID",
                gang::CARDINALITY => "ARMADA_GANG_CARDINALITY",
                name @ (gang::UNIFORMITY_NAME | gang::UNIFORMITY_VALUE) => name,
                _ => continue,
            };
            variables.insert(name.into(), value.clone());
        }
        variables
    }

    /// Returns the cores that the first container asks for, rounded up.
    fn whole_cores(&self) -> Option<u64> {
        let pod = self.job().pod.as_ref()?.to_pod_spec().ok()?;
        let requests = resources::requests_from(&pod.containers.first()?.resources.as_ref()?.requests).ok()?;
        Some((resources::amount(&requests, CPU) as u64).div_ceil(UNIT as u64).max(1))
    }
}
