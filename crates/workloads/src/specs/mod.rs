//! The `spec` of each kind of object: its fields, its defaults and its validation. Types and fields have the names
//! that Kubernetes, Kueue and Kubeflow give them, and those projects' references say what the fields mean.
//!
//! Start at [`ObjectSpec`], which picks the type for a kind. [`job`] is a typical kind. Reading a spec checks only
//! the types of its fields. The rules for their values are in a separate `check`, which runs only when a client
//! writes, so that what one release has stored stays readable when a later one is stricter.

pub mod cluster;
pub mod companions;
pub mod cron_job;
pub mod data;
pub mod deployment;
pub mod job;
pub mod job_set;
pub mod kueue_operator;
pub mod kueue_workload;
pub mod pod_group;
pub mod pod_template;
pub mod priority_class;
pub mod quotas;
pub mod trainer;
pub mod training;

use muster_model::Invalid;
use muster_proto::core::{NamespaceSpec, PersistentVolumeClaimSpec, ServiceSpec};
use muster_proto::meta::ObjectMeta;
use serde_json::Value;

use self::cluster::ClusterSpec;
use self::companions::ServiceAccountFields;
use self::cron_job::CronJobSpec;
use self::data::DataSpec;
use self::deployment::DeploymentSpec;
use self::job::BatchJobSpec;
use self::job_set::JobSetSpec;
use self::kueue_workload::KueueWorkloadSpec;
use self::pod_group::PodGroupSpec;
use self::pod_template::{PodCount, PodTemplate};
use self::priority_class::PriorityClassFields;
use self::quotas::{LocalQueueSpec, QuotaSpec};
use self::trainer::{RuntimeSpec, TrainJobSpec};
use self::training::TrainingJobSpec;
use crate::kinds::{KindFamily, ObjectKind};
use crate::typed_json::{ProtoJson, read_json, write_json};
use crate::warnings::Warnings;

/// Everything in a manifest apart from its kind and its metadata.
#[derive(Debug, PartialEq)]
pub enum ObjectSpec {
    Job(Box<BatchJobSpec>),
    Deployment(Box<DeploymentSpec>),
    /// A Pod is treated as the template of its only member.
    Pod(Box<PodTemplate>),
    PodGroup(Box<PodGroupSpec>),
    Training(Box<TrainingJobSpec>),
    CronJob(Box<CronJobSpec>),
    JobSet(Box<JobSetSpec>),
    TrainJob(Box<TrainJobSpec>),
    KueueWorkload(KueueWorkloadSpec),
    /// Muster's configuration.
    Cluster(Box<ClusterSpec>),
    Quota(Box<QuotaSpec>),
    LocalQueue(LocalQueueSpec),
    /// A PriorityClass or a WorkloadPriorityClass.
    PriorityClass(PriorityClassFields),
    Runtime(Box<RuntimeSpec>),
    Namespace(ProtoJson<NamespaceSpec>),
    /// A Secret or a ConfigMap.
    Data(DataSpec),
    Service(Box<ProtoJson<ServiceSpec>>),
    ServiceAccount(ServiceAccountFields),
    VolumeClaim(Box<ProtoJson<PersistentVolumeClaimSpec>>),
}

impl ObjectSpec {
    /// Reads the spec from a whole document, and fills in its defaults. `metadata` is the document's own.
    pub fn read(
        kind: &ObjectKind,
        document: &Value,
        metadata: &ObjectMeta,
        warnings: &mut Warnings,
    ) -> Result<Self, Invalid> {
        let spec = &document["spec"];
        let top_level = || kind.top_level_fields().iter().map(|&field| (field, document[field].clone())).collect();
        Ok(match kind.family {
            KindFamily::Job => Self::Job(read_json::<BatchJobSpec>("spec", spec, warnings)?.with_defaults().into()),
            KindFamily::Deployment => {
                Self::Deployment(read_json::<DeploymentSpec>("spec", spec, warnings)?.with_defaults().into())
            }
            KindFamily::Pod => {
                let ProtoJson(pod) = read_json("spec", spec, warnings)?;
                Self::Pod(PodTemplate::from_pod(metadata, pod).into())
            }
            KindFamily::PodGroup => Self::PodGroup(read_json("spec", spec, warnings)?),
            KindFamily::Training(framework) => Self::Training(TrainingJobSpec::read(framework, spec, warnings)?.into()),
            KindFamily::CronJob => Self::CronJob(read_json("spec", spec, warnings)?),
            KindFamily::JobSet => Self::JobSet(read_json("spec", spec, warnings)?),
            KindFamily::TrainJob => Self::TrainJob(read_json("spec", spec, warnings)?),
            KindFamily::KueueWorkload => Self::KueueWorkload(read_json("spec", spec, warnings)?),
            KindFamily::PriorityClass | KindFamily::WorkloadPriorityClass => {
                Self::PriorityClass(read_json("", &top_level(), warnings)?)
            }
            KindFamily::TrainingRuntime | KindFamily::ClusterTrainingRuntime => {
                Self::Runtime(read_json("spec", spec, warnings)?)
            }
            KindFamily::Namespace => Self::Namespace(read_json("spec", spec, warnings)?),
            KindFamily::Service => Self::Service(read_json("spec", spec, warnings)?),
            KindFamily::ServiceAccount => Self::ServiceAccount(read_json("", &top_level(), warnings)?),
            KindFamily::VolumeClaim => Self::VolumeClaim(read_json("spec", spec, warnings)?),
            KindFamily::Cluster => Self::Cluster(ClusterSpec::read(spec, warnings)?.into()),
            KindFamily::Quota(kind) => Self::Quota(QuotaSpec::read(kind, spec, warnings)?.into()),
            KindFamily::LocalQueue => Self::LocalQueue(read_json("spec", spec, warnings)?),
            KindFamily::Secret | KindFamily::ConfigMap => Self::Data(DataSpec::read(kind, document)?),
        })
    }

    /// Checks the values of the spec, for an object with this `metadata` whose spec was `previous`.
    pub fn check(
        &self,
        metadata: &ObjectMeta,
        previous: Option<&Self>,
        warnings: &mut Warnings,
    ) -> Result<(), Invalid> {
        let name = metadata.name();
        match self {
            Self::Job(spec) => spec.check(name, metadata, warnings),
            Self::Deployment(spec) => spec.check(warnings),
            Self::Pod(template) => template.check("", PodCount { count: 1, are_numbered: false }, warnings),
            Self::PodGroup(spec) => spec.check(),
            Self::Training(spec) => training::check(spec, name, warnings),
            Self::Cluster(spec) => spec.check(name, warnings),
            Self::Quota(spec) => spec.to_proto(&Default::default(), warnings).map(drop),
            Self::CronJob(spec) => spec.check(name, warnings),
            Self::JobSet(spec) => job_set::check(spec, metadata, warnings),
            Self::TrainJob(spec) => spec.check(name),
            Self::KueueWorkload(spec) => match previous {
                Some(Self::KueueWorkload(previous)) => spec.check(Some(previous)),
                _ => spec.check(None),
            },
            Self::PriorityClass(fields) => fields.check(),
            Self::Runtime(spec) => spec.check(),
            Self::Namespace(_) => crate::names::check_dns_label("metadata.name", name),
            Self::Service(spec) => companions::check_service(name, &spec.0),
            Self::ServiceAccount(_) => {
                companions::warn_of_account(warnings);
                Ok(())
            }
            Self::VolumeClaim(spec) => companions::check_claim(&spec.0),
            Self::LocalQueue(spec) => spec.check(warnings),
            Self::Data(data) => data.check(),
        }
    }

    /// Names a field that differs from `previous`, although it may not change once the object exists.
    pub fn changed_immutable_field(&self, previous: &Self) -> Option<&'static str> {
        match (previous, self) {
            (Self::Job(old), Self::Job(new)) => new.changed_immutable_field(old),
            (Self::Data(old), Self::Data(new)) => new.changed_immutable_field(old),
            (Self::Deployment(old), Self::Deployment(new)) if old.selector != new.selector => Some("spec.selector"),
            (Self::Pod(old), Self::Pod(new)) if !new.only_lifts_gates_of(old) => Some("a Pod's spec"),
            (Self::JobSet(old), Self::JobSet(new)) => job_set::changed_immutable_field(new, old),
            (Self::TrainJob(old), Self::TrainJob(new)) => new.changed_immutable_field(old),
            (Self::VolumeClaim(old), Self::VolumeClaim(new)) if old != new => Some("a claim's spec"),
            (Self::LocalQueue(old), Self::LocalQueue(new)) if old.cluster_queue != new.cluster_queue => {
                Some("spec.clusterQueue")
            }
            _ => None,
        }
    }

    /// Adds the spec to a document that has only its kind and its metadata.
    pub fn write_into(&self, document: &mut Value) -> Result<(), Invalid> {
        let spec = match self {
            Self::Data(data) => {
                data.write_into(document);
                return Ok(());
            }
            Self::PriorityClass(fields) => return add_top_level_fields(document, fields),
            Self::ServiceAccount(fields) => return add_top_level_fields(document, fields),
            Self::Job(spec) => write_json(spec),
            Self::CronJob(spec) => write_json(spec),
            Self::JobSet(spec) => write_json(spec),
            Self::TrainJob(spec) => write_json(spec),
            Self::KueueWorkload(spec) => write_json(spec),
            Self::Runtime(spec) => write_json(spec),
            Self::Namespace(spec) => write_json(spec),
            Self::Service(spec) => write_json(spec),
            Self::VolumeClaim(spec) => write_json(spec),
            Self::Deployment(spec) => write_json(spec),
            Self::Pod(template) => write_json(&ProtoJson(template.pod().clone())),
            Self::PodGroup(spec) => write_json(spec),
            Self::Training(spec) => spec.to_json(),
            Self::Cluster(spec) => write_json(spec),
            Self::Quota(spec) => write_json(spec),
            Self::LocalQueue(spec) => write_json(spec),
        };
        document["spec"] = spec?;
        Ok(())
    }

    /// Returns the templates of the pods that the object runs, by itself or through Jobs. A training job has one for
    /// each role. A TrainJob has none, since they are in its runtime.
    pub fn pod_templates(&self) -> Vec<&PodTemplate> {
        match self {
            Self::Job(spec) => vec![&spec.template],
            Self::Deployment(spec) => vec![&spec.template],
            Self::Pod(template) => vec![template],
            Self::Training(spec) => spec.replica_specs.values().map(|replicas| &replicas.template).collect(),
            Self::CronJob(spec) => vec![&spec.job_template.spec.template],
            Self::JobSet(spec) => spec.replicated_jobs.iter().map(|job| &job.template.spec.template).collect(),
            _ => Vec::new(),
        }
    }

    /// Returns the path of the pod spec in the template that has this place among [`Self::pod_templates`].
    pub fn path_of_pod(&self, index: usize) -> String {
        match self {
            Self::Pod(_) => "spec".into(),
            Self::Training(spec) => {
                let role = spec.replica_specs.keys().nth(index).map_or("", String::as_str);
                format!("spec.{}.{role}.template.spec", spec.profile().replica_specs_field)
            }
            Self::CronJob(_) => "spec.jobTemplate.spec.template.spec".into(),
            Self::JobSet(_) => format!("spec.replicatedJobs[{index}].template.spec.template.spec"),
            _ => "spec.template.spec".into(),
        }
    }

    /// Returns whether the spec says `suspend: true`, wherever its kind has that field.
    pub fn is_suspended(&self) -> bool {
        match self {
            Self::Job(spec) => spec.suspend,
            Self::Training(spec) => spec.options.run_policy.as_ref().is_some_and(|policy| policy.suspend == Some(true)),
            Self::CronJob(spec) => spec.suspend,
            Self::JobSet(spec) => spec.suspend == Some(true),
            Self::TrainJob(spec) => spec.suspend == Some(true),
            _ => false,
        }
    }

    /// Returns whether the object's pods would run anything other than under the `previous` spec.
    pub fn runs_other_pods_than(&self, previous: &Self) -> bool {
        match (previous, self) {
            (Self::TrainJob(old), Self::TrainJob(new)) => {
                old.runtime_patches != new.runtime_patches || old.pod_template_overrides != new.pod_template_overrides
            }
            _ => previous.pod_templates() != self.pod_templates(),
        }
    }
}

fn add_top_level_fields(document: &mut Value, fields: &impl serde::Serialize) -> Result<(), Invalid> {
    json_patch::merge(document, &write_json(fields)?);
    Ok(())
}
