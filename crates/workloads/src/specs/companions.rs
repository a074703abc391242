//! The core objects that people keep in one file with a workload: Service, PersistentVolumeClaim, ServiceAccount and
//! Namespace. An executor creates the first two beside the pods that use them, and the cluster must have the others.

use muster_model::{Invalid, excerpt, require};
use muster_proto::core::{LocalObjectReference, ObjectReference, PersistentVolumeClaimSpec, ServiceSpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names;
use crate::typed_json::ProtoJson;
use crate::warnings::Warnings;

/// The fields that a ServiceAccount has in place of a `spec`.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ServiceAccountFields {
    secrets: Option<Vec<ProtoJson<ObjectReference>>>,
    image_pull_secrets: Option<Vec<ProtoJson<LocalObjectReference>>>,
    automount_service_account_token: Option<bool>,
}

/// An account carries rights on its cluster, so only that cluster's administrators can create it.
pub fn warn_of_account(warnings: &mut Warnings) {
    warnings.warn("Muster creates no service account: a pod that names it waits until its cluster has it".into());
}

pub fn check_service(name: &str, spec: &ServiceSpec) -> Result<(), Invalid> {
    names::check_dns_label("metadata.name", name)?;
    require!(
        matches!(spec.r#type(), "" | "ClusterIP" | "NodePort"),
        "spec.type is {:?}; Muster provides only ClusterIP and NodePort, which open nothing outside a cluster's nodes",
        excerpt(spec.r#type())
    );
    require!(
        !spec.selector.is_empty(),
        "spec.selector is missing, and a Service is created for the pods that it selects"
    );
    require!(spec.cluster_ip() == "None" || !spec.ports.is_empty(), "spec.ports is missing, and clusterIP is not None");
    for (index, port) in spec.ports.iter().enumerate() {
        require!((1..=65_535).contains(&port.port()), "spec.ports[{index}].port must be from 1 to 65535");
    }
    Ok(())
}

pub fn check_claim(spec: &PersistentVolumeClaimSpec) -> Result<(), Invalid> {
    let has_size = spec.resources.as_ref().is_some_and(|resources| resources.requests.contains_key("storage"));
    require!(has_size, "spec.resources.requests.storage is missing");
    require!(!spec.access_modes.is_empty(), "spec.accessModes is missing");
    Ok(())
}
