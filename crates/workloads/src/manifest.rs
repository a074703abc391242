//! A manifest of any kind: the part of an object that a client writes, read into types.
//!
//! This module handles what all kinds share, which is the metadata. Each kind's `spec` is in the module `specs`.

use muster_model::object::Object;
use muster_model::{Invalid, excerpt, require};
use muster_proto::meta::ObjectMeta;
use muster_proto::v1::{Config, QuotaChange};
use serde_json::{Value, json};

pub use crate::keys::QUEUE as QUEUE_LABEL;
use crate::kinds::{Framework, KindFamily, ObjectKind};
use crate::specs::quotas::NamespaceLabels;
use crate::specs::{ObjectSpec, deployment, pod_group};
use crate::typed_json::{ProtoJson, read_json, write_json};
pub use crate::warnings::Warnings;
use crate::{fields, keys, names};

/// An object's kind, metadata and spec, with defaults filled in. It has no status.
#[derive(Debug)]
pub struct Manifest {
    pub kind: &'static ObjectKind,
    /// The metadata without the fields that the server keeps apart, such as `uid` and `resourceVersion`.
    pub metadata: ObjectMeta,
    pub(crate) spec: ObjectSpec,
}

impl Manifest {
    /// Reads a document. Only the types of its fields are checked here, so that what one release has stored stays
    /// readable when a later one is stricter about values.
    pub fn read(kind: &'static ObjectKind, document: &Value, warnings: &mut Warnings) -> Result<Self, Invalid> {
        let fields = document.as_object().ok_or_else(|| Invalid("a manifest must be a map".into()))?;
        for key in fields.keys().filter(|key| !is_top_level_field(kind, key)) {
            warnings.unknown_field(excerpt(key).into());
        }
        let metadata = read_metadata(document, warnings)?;
        let spec = ObjectSpec::read(kind, document, &metadata, warnings)?;
        Ok(Self { kind, metadata, spec })
    }

    /// Reads the JSON text that the state keeps of an object.
    pub fn from_stored(kind: &'static ObjectKind, json: &str) -> Result<Self, Invalid> {
        let document =
            serde_json::from_str(json).map_err(|error| Invalid(format!("the manifest is no JSON: {error}")))?;
        Self::read(kind, &document, &mut Warnings::default())
    }

    /// Reads a stored object's manifest.
    pub fn of_object(object: &Object) -> Result<Self, Invalid> {
        let kind = ObjectKind::from_resource(&object.key.resource);
        Self::from_stored(kind.ok_or_else(|| Invalid("its kind is unknown".into()))?, &object.manifest)
    }

    /// Checks a manifest that a client has written. `previous` is the manifest that it would replace, if any.
    /// Returns [`Self::to_document`], which the check needs too.
    pub(crate) fn check(&self, previous: Option<&Self>, warnings: &mut Warnings) -> Result<Value, Invalid> {
        let metadata = &self.metadata;
        names::check_subdomain("metadata.name", metadata.name())?;
        if self.kind.is_namespaced() {
            names::check_dns_label("metadata.namespace", metadata.namespace())?;
        }
        names::check_labels_and_annotations(metadata)?;
        warnings.no_effect_if(!metadata.finalizers.is_empty(), "metadata.finalizers");
        let has_idle_owner = !metadata.owner_references.is_empty() && !self.kind.goes_with_its_owner();
        warnings.no_effect_if(has_idle_owner, "metadata.ownerReferences");
        if self.kind.is_workload() {
            keys::check_values(metadata)?;
        }
        if self.kind.is_workload() && self.kind.family != KindFamily::Pod {
            keys::check_own_annotations(metadata)?;
        }
        self.spec.check(metadata, previous.map(|previous| &previous.spec), warnings)?;
        let document = self.to_document()?;
        fields::refuse_unsupported(self.kind, &document, warnings)?;
        let changed = previous.and_then(|previous| self.spec.changed_immutable_field(&previous.spec));
        require!(changed.is_none(), "{} cannot change; delete the object and create it again", changed.unwrap_or(""));
        Ok(document)
    }

    pub(crate) fn to_document(&self) -> Result<Value, Invalid> {
        let metadata = write_json(&ProtoJson(self.metadata.clone()))?;
        let mut document = json!({"apiVersion": self.kind.api_version(), "kind": self.kind.name, "metadata": metadata});
        self.spec.write_into(&mut document)?;
        Ok(document)
    }

    /// Returns Muster's whole configuration, if this is the manifest of the object `cluster`.
    pub fn config(&self) -> Result<Option<Config>, Invalid> {
        if let ObjectSpec::Cluster(spec) = &self.spec { spec.config().map(Some) } else { Ok(None) }
    }

    /// Returns what a ClusterQueue, Cohort, ResourceFlavor or Topology means to the scheduler. The journal's record
    /// carries this beside the manifest, so that the fold parses no JSON.
    pub fn quota(&self, namespaces: &NamespaceLabels) -> Result<Option<QuotaChange>, Invalid> {
        let (ObjectSpec::Quota(spec), KindFamily::Quota(kind)) = (&self.spec, self.kind.family) else {
            return Ok(None);
        };
        let part = Some(spec.to_proto(namespaces, &mut Warnings::default())?);
        Ok(Some(QuotaChange { kind: kind.into(), name: self.metadata.name().into(), part }))
    }

    /// Returns whether a release that knows only level 1 of the journal would misread this manifest.
    pub fn needs_level_2(&self) -> bool {
        match &self.spec {
            ObjectSpec::Training(spec) => spec.is_of_mpi_operator() || spec.framework == Framework::Jax,
            ObjectSpec::Job(_)
            | ObjectSpec::Deployment(_)
            | ObjectSpec::Pod(_)
            | ObjectSpec::PodGroup(_)
            | ObjectSpec::Cluster(_)
            | ObjectSpec::Quota(_)
            | ObjectSpec::LocalQueue(_) => false,
            _ => true,
        }
    }

    /// Returns the queue or LocalQueue that the workload asks for: by a label of its own, in a training job's
    /// `schedulingPolicy`, or by a label in a template, where Kueue would find it on the Jobs or the pods.
    pub fn named_queue(&self) -> Option<&str> {
        let in_spec = match &self.spec {
            ObjectSpec::Training(spec) => spec.queue(),
            ObjectSpec::CronJob(spec) => queue_label(&spec.job_template.metadata.0),
            ObjectSpec::JobSet(spec) => {
                spec.replicated_jobs.iter().find_map(|job| queue_label(&job.template.metadata.0))
            }
            _ => None,
        };
        let of_pods = || self.spec.pod_templates().into_iter().find_map(|template| queue_label(template.metadata()));
        queue_label(&self.metadata).or(in_spec).or_else(of_pods).filter(|name| !name.is_empty())
    }

    /// Returns the name of the PodGroup that the workload's members join. A training job joins none, because it is a
    /// gang by itself.
    pub fn pod_group(&self) -> Option<&str> {
        if matches!(self.spec, ObjectSpec::Training(_)) || !self.kind.runs_pods() {
            return None;
        }
        self.spec.pod_templates().first()?.annotation(pod_group::MEMBER_ANNOTATION)
    }

    /// Returns whether the workload runs a part of a JobSet or a TrainJob, which is admitted as a whole.
    pub(crate) fn is_part_of_another(&self) -> bool {
        self.is_owned_by("JobSet") || self.is_owned_by("TrainJob")
    }

    pub(crate) fn is_owned_by(&self, kind: &str) -> bool {
        self.metadata.owner_references.iter().any(|owner| owner.kind() == kind)
    }
}

fn queue_label(metadata: &ObjectMeta) -> Option<&str> {
    [keys::QUEUE, keys::KUEUE_QUEUE].iter().find_map(|key| metadata.labels.get(*key)).map(String::as_str)
}

fn is_top_level_field(kind: &ObjectKind, key: &str) -> bool {
    ["apiVersion", "kind", "metadata"].contains(&key) || kind.top_level_fields().contains(&key)
}

/// Reads a document's metadata, and leaves out what the server sets or derives.
fn read_metadata(document: &Value, warnings: &mut Warnings) -> Result<ObjectMeta, Invalid> {
    let mut json = document["metadata"].clone();
    if let Some(fields) = json.as_object_mut() {
        fields.shift_remove("managedFields");
    }
    let ProtoJson::<ObjectMeta>(given) = read_json("metadata", &json, warnings)?;
    let mut metadata = ObjectMeta {
        uid: None,
        resource_version: None,
        self_link: None,
        creation_timestamp: None,
        deletion_timestamp: None,
        deletion_grace_period_seconds: None,
        ..given
    };
    metadata.annotations.remove(deployment::DIGESTS_ANNOTATION);
    Ok(metadata)
}
