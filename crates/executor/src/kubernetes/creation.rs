//! Creates a run's pod and the other Kubernetes objects that the pod needs.
//!
//! Each step is safe to repeat, because a call may succeed although it seemed to fail, and because the process may end
//! half way and be sent the lease again.

use k8s_openapi::api::core::v1::{Namespace, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use muster_model::RunId;

use super::api_server::{ApiServer, CreateError, Impersonation, NamespacedObject};
use super::manifests::RunManifests;
use super::markers::{self, DEPENDENTS_CREATED};
use super::run_table::RunTable;
use super::settings::KubernetesSettings;
use crate::lease::Lease;

/// Creates the objects of one lease.
pub struct ObjectCreator<'a> {
    pub api: &'a ApiServer,
    pub settings: &'a KubernetesSettings,
    /// Tells whether another run still needs an object whose name this run wants.
    pub runs: &'a RunTable,
    pub lease: &'a Lease,
}

impl ObjectCreator<'_> {
    /// Creates the object, unless the run has it already, and returns it as it is in the cluster.
    ///
    /// Every run of a job uses the same names, as does every job that stands for the same member of a training job. So
    /// an object that an earlier run has left is deleted, and the caller must try again.
    pub async fn ensure<K: NamespacedObject>(&self, object: &K) -> Result<K, CreateError> {
        if let Some(created) = self.api.create(object, self.owner()).await? {
            return Ok(created);
        }
        let Some(present) = self.api.fetch(object).await? else {
            return Err(CreateError::Transient("its name was still taken".into()));
        };
        let what = format!("{} {}", K::kind(&()).to_lowercase(), object.name_any());
        let obstacle = match markers::run_of(present.meta(), &self.settings.name) {
            Some(run) if run == self.lease.run => return Ok(present),
            Some(run) if self.is_predecessor(run) => {
                self.api.delete(&present).await?;
                format!("the {what} of an earlier run is not gone yet")
            }
            Some(run) if run.job() != self.lease.run.job() => format!("job {} has the {what}", run.job()),
            _ => format!("there is a {what} that this executor did not make"),
        };
        Err(CreateError::Transient(obstacle))
    }

    /// Returns the user in whose name objects are made, unless that is the executor's own.
    pub fn owner(&self) -> Option<Impersonation<'_>> {
        let owner = Impersonation { user: &self.lease.spec.owner, groups: &self.lease.spec.groups };
        self.settings.impersonate.then_some(owner)
    }

    /// Tells a refusal that is due to the job's namespace from one that is due to the job. Kubernetes checks rights
    /// first, and rights come from within the namespace. So that is all it complains of while the namespace is missing,
    /// or has only just been made for the job.
    pub async fn review(&self, error: CreateError) -> CreateError {
        let CreateError::Refused(cause) = &error else { return error };
        if !cause.contains("is forbidden: User") {
            return error;
        }
        let name = &self.lease.job().namespace;
        let submitted = self.lease.run.job().record().generated_at();
        let is_newer_than_job = |made: &Time| made.0.as_millisecond() >= submitted.0;
        match self.api.call(self.api.cluster_wide::<Namespace>().get_metadata_opt(name)).await {
            Ok(None) => CreateError::Obstructed(format!("the cluster has no namespace {name:?}")),
            Ok(Some(namespace)) if namespace.metadata.creation_timestamp.as_ref().is_some_and(is_newer_than_job) => {
                CreateError::Obstructed(cause.clone())
            }
            _ => error,
        }
    }

    /// Returns whether this lease's run takes the place of `run`.
    fn is_predecessor(&self, run: RunId) -> bool {
        if run.job() == self.lease.run.job() {
            run.attempt() < self.lease.run.attempt()
        } else {
            self.lease.job().membership.is_some() && self.runs.is_over(run)
        }
    }

    /// Creates the objects that belong to `pod`, such as its secrets and services, and then marks the pod as having
    /// them all.
    pub async fn ensure_dependents(&self, manifests: &mut RunManifests, pod: &Pod) -> Result<(), CreateError> {
        if markers::has_all_dependents(pod) {
            return Ok(());
        }
        manifests.set_owner(pod);
        for secret in &manifests.secrets {
            self.ensure(secret).await?;
        }
        for config_map in &manifests.config_maps {
            self.ensure(config_map).await?;
        }
        for service in &manifests.services {
            self.ensure(service).await?;
        }
        for ingress in &manifests.ingresses {
            self.ensure(ingress).await?;
        }
        manifests.companions.ensure_services(self.api, self.owner(), pod).await?;
        if let Some(launcher) = &manifests.launcher {
            // The kubelet waits for the files, so with those last, the launcher has its rights before it starts.
            self.ensure(&launcher.role).await?;
            self.ensure(&launcher.role_binding).await?;
            self.ensure(&launcher.files).await?;
        }
        Ok(self.api.annotate(pod, DEPENDENTS_CREATED, "true").await?)
    }
}
