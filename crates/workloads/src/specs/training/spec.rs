//! The spec of a Kubeflow training job of any kind. `reconcile::training` acts on it.

use std::collections::BTreeMap;

use muster_model::{Invalid, excerpt};
use muster_proto::core::Container;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::frameworks::{FrameworkProfile, RestartPolicy};
use super::options::{CleanPodPolicy, LauncherCreationPolicy, RunPolicy, SchedulingPolicy, TrainingOptions};
use crate::kinds::Framework;
use crate::specs::pod_template::PodTemplate;
use crate::typed_json::{read_json, write_json};
use crate::warnings::Warnings;

/// The default `backoffLimit` of a Kubernetes Job.
const JOB_BACKOFF_LIMIT: u32 = 6;

/// The `spec` of a training job. It is stored without defaults, and with the roles spelt as the client spelt them, so
/// that the client's next patch fits. [`Self::roles`] applies the defaults.
#[derive(Debug, PartialEq)]
pub struct TrainingJobSpec {
    pub framework: Framework,
    /// The replicas of each role, such as Master or Worker. Kubeflow calls a role a replica type.
    pub replica_specs: BTreeMap<String, ReplicaSpec>,
    pub options: TrainingOptions,
}

/// The replicas of one role, as the client wrote them.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ReplicaSpec {
    replicas: Option<u32>,
    restart_policy: Option<RestartPolicy>,
    pub template: PodTemplate,
}

/// One role of a training job, with its defaults applied.
pub struct TrainingRole<'a> {
    /// The role's name as Kubeflow spells it, such as `PS`. Statuses and messages use this.
    pub display_name: &'a str,
    /// The role's name in lower case. Host names, labels and lookups use this.
    pub name: String,
    pub replicas: u32,
    pub restart_policy: RestartPolicy,
    pub template: &'a PodTemplate,
}

/// Which replicas of the leading role must succeed for the job to succeed.
#[derive(Clone, Copy, PartialEq)]
pub enum SuccessQuorum {
    All,
    /// The replica with index 0.
    First,
    Any,
}

impl TrainingJobSpec {
    pub fn read(framework: Framework, spec: &Value, warnings: &mut Warnings) -> Result<Self, Invalid> {
        let profile = FrameworkProfile::new(framework);
        let mut fields: Map<_, _> = read_json("spec", spec, warnings)?;
        let roles = fields.shift_remove(profile.replica_specs_field).unwrap_or_default();
        // `TrainingOptions` would also accept the options of other frameworks.
        fields.retain(|key, _| {
            let is_known = key == "runPolicy" || profile.extra_fields.contains(&key.as_str());
            if !is_known {
                warnings.unknown_field(format!("spec.{}", excerpt(key)));
            }
            is_known
        });
        let replica_specs = read_json(&format!("spec.{}", profile.replica_specs_field), &roles, warnings)?;
        let options = read_json("spec", &fields.into(), warnings)?;
        Ok(Self { framework, replica_specs, options })
    }

    pub fn to_json(&self) -> Result<Value, Invalid> {
        let mut spec = write_json(&self.options)?;
        spec[self.profile().replica_specs_field] = write_json(&self.replica_specs)?;
        Ok(spec)
    }

    pub fn profile(&self) -> FrameworkProfile {
        FrameworkProfile::new(self.framework)
    }

    /// Returns the roles in the order of `replica_specs`.
    pub fn roles(&self) -> impl Iterator<Item = TrainingRole<'_>> {
        let profile = self.profile();
        self.replica_specs.iter().map(move |(given_name, spec)| {
            let known_name = profile.roles.iter().copied().find(|known| known.eq_ignore_ascii_case(given_name));
            let display_name = known_name.unwrap_or(given_name);
            let default_replicas = if self.framework == Framework::Mpi && display_name == "Worker" { 0 } else { 1 };
            let restart_policy = if self.is_of_mpi_operator() && display_name == "Launcher" {
                // The MPI operator runs its launcher as a Job, which tries again under either policy.
                RestartPolicy::OnFailure
            } else {
                spec.restart_policy.unwrap_or(profile.default_restart_policy)
            };
            TrainingRole {
                display_name,
                name: given_name.to_lowercase(),
                replicas: spec.replicas.unwrap_or(default_replicas),
                restart_policy,
                template: &spec.template,
            }
        })
    }

    /// Returns how many replicas the role with this lower-case name has, which is 0 if there is no such role.
    pub fn replicas_of(&self, name: &str) -> u32 {
        self.roles().find(|role| role.name == name).map_or(0, |role| role.replicas)
    }

    pub fn total_replicas(&self) -> u32 {
        self.roles().fold(0, |sum, role| sum.saturating_add(role.replicas))
    }

    /// Returns the container of a role that runs the framework.
    pub fn main_container<'a>(&self, role: &TrainingRole<'a>) -> Option<&'a Container> {
        role.template.pod().containers.iter().find(|container| self.can_be_main_container(container))
    }

    /// The main container is the first one that has the framework's name. In an MPIJob, any name will do.
    pub fn can_be_main_container(&self, container: &Container) -> bool {
        self.framework == Framework::Mpi || container.name() == self.profile().container
    }

    /// Returns the name of the leading role: the job is running when that role runs, and succeeds when it succeeds.
    pub fn leading_role(&self) -> String {
        let worker = || ["worker", "tuner"].into_iter().find(|name| self.replicas_of(name) > 0);
        match self.coordinator_role().or_else(worker) {
            Some(name) => name.into(),
            None => self.roles().find(|role| role.replicas > 0).map(|role| role.name).unwrap_or_default(),
        }
    }

    pub fn success_quorum(&self) -> SuccessQuorum {
        if self.coordinator_role().is_some() {
            return SuccessQuorum::All;
        }
        match self.framework {
            Framework::TensorFlow if self.options.success_policy.as_deref() != Some("AllWorkers") => {
                SuccessQuorum::First
            }
            Framework::PyTorch if self.options.elastic_policy.is_some() => SuccessQuorum::Any,
            _ => SuccessQuorum::All,
        }
    }

    /// Returns the role that directs the workers, if the job has one.
    fn coordinator_role(&self) -> Option<&'static str> {
        ["chief", "master", "scheduler", "launcher"].into_iter().find(|name| self.replicas_of(name) > 0)
    }

    /// Returns whether this is an MPIJob with the rules of `kubeflow.org/v2beta1`.
    pub fn is_of_mpi_operator(&self) -> bool {
        self.options.mpi_implementation.is_some()
    }

    /// Returns whether the launcher starts only once every worker runs.
    pub fn launcher_waits_for_workers(&self) -> bool {
        self.options.launcher_creation_policy == Some(LauncherCreationPolicy::WaitForWorkersReady)
    }

    /// Returns how many restarts the job may have in all, if there is a limit.
    pub fn backoff_limit(&self) -> Option<u32> {
        let given = self.run_policy().backoff_limit;
        if !self.is_of_mpi_operator() {
            return given;
        }
        // A Job whose pods are replaced fails when it passes its limit, and one that restarts them when it reaches it.
        let is_replaced = self.replica_specs.iter().any(|(role, replicas)| {
            role.eq_ignore_ascii_case("launcher") && replicas.restart_policy == Some(RestartPolicy::Never)
        });
        Some(given.unwrap_or(JOB_BACKOFF_LIMIT).saturating_add(is_replaced.into()))
    }

    /// Returns how many replicas must start together, unless all must.
    pub fn min_replicas(&self) -> Option<u32> {
        let elastic = self.options.elastic_policy.as_ref().and_then(|elastic| elastic.min_replicas);
        let with_other_roles =
            |workers: u32| workers.saturating_add(self.total_replicas() - self.replicas_of("worker"));
        self.scheduling_policy().and_then(|policy| policy.min_available).or(elastic.map(with_other_roles))
    }

    pub fn has_dynamic_workers(&self) -> bool {
        self.options.enable_dynamic_worker == Some(true)
    }

    /// Returns whether the job goes on when a replica of this role has failed for good.
    pub fn tolerates_failure_of(&self, role: &str) -> bool {
        role == "worker" && self.has_dynamic_workers()
    }

    pub fn run_policy(&self) -> RunPolicy {
        self.options.run_policy.clone().unwrap_or_default()
    }

    /// Returns whether the remaining replicas run on when the job has finished. Unlike in Kubeflow, that takes an
    /// explicit `cleanPodPolicy: None`, because they keep their resources.
    pub fn leaves_members_running(&self) -> bool {
        self.run_policy().clean_pod_policy.or(self.options.clean_pod_policy) == Some(CleanPodPolicy::None)
    }

    pub fn scheduling_policy(&self) -> Option<&SchedulingPolicy> {
        self.options.run_policy.as_ref()?.scheduling_policy.as_ref()
    }

    pub fn queue(&self) -> Option<&str> {
        self.scheduling_policy()?.queue.as_deref()
    }

    /// Returns the priority class of all replicas, since a gang can have only one. It is the scheduling policy's, or
    /// else the first that a role names.
    pub fn priority_class(&self) -> Option<&str> {
        let from_policy = self.scheduling_policy().and_then(|policy| policy.priority_class.as_deref());
        let from_roles = self.replica_specs.values().map(|replicas| replicas.template.pod().priority_class_name());
        from_policy.into_iter().chain(from_roles).find(|name| !name.is_empty())
    }
}
