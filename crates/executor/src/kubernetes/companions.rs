//! Provides the Services and volume claims that came in a workload's file. Many pods share these *companions*, so they
//! belong to no single run.
//!
//! A claim holds data, and so is never deleted. A Service has all of its pods as owners, and Kubernetes deletes it with
//! the last of them.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Service};
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use muster_model::spec::QUEUE_LABEL;
use serde_json::{Value, json};

use super::api_server::{ApiServer, CreateError, Impersonation};
use super::markers::EXECUTOR_LABEL;
use crate::lease::Lease;

/// The companions of one pod, ready to be created.
pub struct Companions {
    pub services: Vec<Service>,
    claims: Vec<PersistentVolumeClaim>,
}

impl Companions {
    /// Puts the objects into the pod's namespace, and labels them with the job's queue and the `executor`.
    pub fn new(
        mut services: Vec<Service>,
        mut claims: Vec<PersistentVolumeClaim>,
        lease: &Lease,
        executor: &str,
    ) -> Self {
        let queue = lease.queue_label();
        let all = services.iter_mut().map(Resource::meta_mut).chain(claims.iter_mut().map(Resource::meta_mut));
        for metadata in all {
            let ObjectMeta { name, labels, annotations, .. } = std::mem::take(metadata);
            let mut labels = labels.unwrap_or_default();
            labels.insert(QUEUE_LABEL.into(), queue.clone());
            labels.insert(EXECUTOR_LABEL.into(), executor.into());
            let namespace = Some(lease.job().namespace.clone());
            *metadata = ObjectMeta { name, namespace, labels: Some(labels), annotations, ..Default::default() };
        }
        // Queues may share a namespace, and a Service must lead only to its own queue's pods. One without a selector
        // leads to no pod, and stays so.
        let selectors = services.iter_mut().filter_map(|service| service.spec.as_mut()?.selector.as_mut());
        for selector in selectors.filter(|selector| !selector.is_empty()) {
            selector.insert(QUEUE_LABEL.into(), queue.clone());
        }
        Self { services, claims }
    }

    /// Creates the claims that are absent.
    pub async fn ensure_claims(&self, api: &ApiServer, owner: Option<Impersonation<'_>>) -> Result<(), CreateError> {
        for claim in &self.claims {
            // A full quota would refuse even a claim that exists.
            if api.fetch(claim).await?.is_none() {
                api.create(claim, owner).await?;
            }
        }
        Ok(())
    }

    /// Creates the Services that are absent, and makes `pod` an owner of each. One that no executor has made is the
    /// cluster's own, and is left as it is.
    pub async fn ensure_services(
        &self,
        api: &ApiServer,
        owner: Option<Impersonation<'_>>,
        pod: &Pod,
    ) -> Result<(), CreateError> {
        for service in &self.services {
            let mut wanted = service.clone();
            wanted.owner_references_mut().extend(pod.owner_ref(&()));
            let name = wanted.name_any();
            let stored = match api.fetch(&wanted).await? {
                None => api.create(&wanted, owner).await?,
                Some(present) if !present.labels().contains_key(EXECUTOR_LABEL) => continue,
                Some(present) if present.labels().get(QUEUE_LABEL) != wanted.labels().get(QUEUE_LABEL) => {
                    return Err(CreateError::Obstructed(format!("another queue has the service {name}")));
                }
                Some(present) if present.metadata.deletion_timestamp.is_some() => None,
                Some(present) => api.patch(&present, joining_patch(&present, &wanted), owner).await?,
            };
            stored.ok_or_else(|| CreateError::Transient(format!("the service {name} is being made or removed")))?;
        }
        Ok(())
    }
}

/// Returns the patch that adds an owner to a Service. It also brings the selector and the ports up to date, since the
/// pods of an earlier workload may have kept the Service from a time when its manifest was different.
fn joining_patch(present: &Service, wanted: &Service) -> Value {
    let mut patch = json!({"metadata": {"uid": present.uid(), "ownerReferences": wanted.owner_references()}});
    let Some(spec) = &wanted.spec else { return patch };
    if let Some(selector) = &spec.selector {
        patch["spec"]["selector"] = json!(selector);
        patch["spec"]["selector"]["$patch"] = "replace".into();
    }
    if let Some(ports) = &spec.ports {
        patch["spec"]["ports"] = ports.iter().map(|port| json!(port)).chain([json!({"$patch": "replace"})]).collect();
    }
    patch
}
