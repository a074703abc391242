//! Gives a run its own copies of the secrets and config maps that Muster holds, its *data objects*, and of the
//! files that came with a command. A command's environment is not for containers, and never reaches the cluster.
//!
//! The values arrive with the lease. The copies are named after the run, belong to its pod, and go with it.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{self as k8s, ConfigMap, Secret};
use kube::api::ObjectMeta;
use muster_model::command::attachments::{FILES_IN_CONTAINER, FILES_VARIABLE};
use muster_model::references;
use muster_proto::core::PodSpec;
use muster_proto::v1::DataObject;

use crate::lease::Lease;

/// The Kubernetes objects that hold a lease's data objects.
#[derive(Default)]
pub struct DataCopies {
    pub secrets: Vec<Secret>,
    pub config_maps: Vec<ConfigMap>,
}

impl DataCopies {
    pub fn new(lease: &Lease) -> Self {
        let mut copies = Self::default();
        for (index, object) in lease.spec.data_objects.iter().enumerate() {
            let name = Some(name_of_copy(lease, index));
            let metadata = ObjectMeta { name, namespace: Some(lease.job().namespace.clone()), ..Default::default() };
            if object.is_secret {
                copies.secrets.push(secret(metadata, object));
            } else {
                copies.config_maps.push(config_map(metadata, object));
            }
        }
        if let Some(files) = lease.attached_files() {
            let name = Some(name_of_files(lease));
            let metadata = ObjectMeta { name, namespace: Some(lease.job().namespace.clone()), ..Default::default() };
            let object = DataObject { data: files.clone(), secret_type: "Opaque".into(), ..Default::default() };
            copies.secrets.push(secret(metadata, &object));
        }
        copies
    }
}

/// Points the pod's references at the copies. A name that did not come with the lease stays, and means an object of the
/// cluster's own.
pub fn refer_to_copies(pod: &mut PodSpec, lease: &Lease) {
    let objects = &lease.spec.data_objects;
    for reference in references::find_all(pod) {
        let is_meant = |object: &DataObject| object.is_secret == reference.is_secret && object.name == *reference.name;
        let Some(index) = objects.iter().position(is_meant) else { continue };
        *reference.name = name_of_copy(lease, index);
        // The copies are created just after the pod. The kubelet must wait for them, so they cannot stay optional.
        if let Some(optional) = reference.optional
            && reference.keys.iter().all(|key| objects[index].data.contains_key(*key))
        {
            *optional = None;
        }
    }
}

/// Mounts the secret that has a command's files in each container, and tells the container where.
pub fn mount_attached_files(pod: &mut k8s::PodSpec, lease: &Lease) {
    if lease.attached_files().is_none() {
        return;
    }
    let name = "muster-files".to_owned();
    let secret = k8s::SecretVolumeSource { secret_name: Some(name_of_files(lease)), ..Default::default() };
    let volume = k8s::Volume { name: name.clone(), secret: Some(secret), ..Default::default() };
    pod.volumes.get_or_insert_default().push(volume);
    let mount =
        k8s::VolumeMount { name, mount_path: FILES_IN_CONTAINER.into(), read_only: Some(true), ..Default::default() };
    let variable =
        k8s::EnvVar { name: FILES_VARIABLE.into(), value: Some(FILES_IN_CONTAINER.into()), value_from: None };
    for container in &mut pod.containers {
        container.volume_mounts.get_or_insert_default().push(mount.clone());
        container.env.get_or_insert_default().insert(0, variable.clone());
    }
}

fn name_of_files(lease: &Lease) -> String {
    format!("muster-{}-files", lease.run)
}

fn name_of_copy(lease: &Lease, index: usize) -> String {
    format!("muster-{}-{index}", lease.run)
}

fn secret(metadata: ObjectMeta, object: &DataObject) -> Secret {
    Secret {
        metadata,
        immutable: Some(true),
        data: Some(object.data.iter().map(|(key, value)| (key.clone(), ByteString(value.clone()))).collect()),
        type_: Some(object.secret_type.clone()),
        string_data: None,
    }
}

/// A value goes into `data` if it is text, because environment variables cannot come from `binaryData`.
fn config_map(metadata: ObjectMeta, object: &DataObject) -> ConfigMap {
    let mut texts = BTreeMap::new();
    let mut binaries = BTreeMap::new();
    for (key, value) in &object.data {
        if let Ok(text) = str::from_utf8(value) {
            texts.insert(key.clone(), text.into());
        } else {
            binaries.insert(key.clone(), ByteString(value.clone()));
        }
    }
    ConfigMap { metadata, immutable: Some(true), data: Some(texts), binary_data: Some(binaries) }
}
