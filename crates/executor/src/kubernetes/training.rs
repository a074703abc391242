//! What a member of a distributed training job needs on Kubernetes, besides its pod and its service.
//!
//! Muster does here what Kubeflow's training operator would do:
//!
//! - A PyTorch worker gets an init container that waits until the master's name resolves.
//! - An MPI *launcher*, which runs `mpirun`, starts the ranks in the *workers* with `kubectl exec`. So it gets kubectl,
//!   a host file and scripts, and a service account that may reach those workers.

use k8s_openapi::api::core::v1::{ConfigMap, Container, Pod, PodSpec, ServiceAccount, VolumeMount};
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use muster_model::quantity::{self, UNIT};
use muster_model::resources::{self, STORAGE};
use muster_proto::v1::Membership;
use muster_workloads::kinds::Framework;
use muster_workloads::member::{self, LABEL_PREFIX, mpi};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::nodes;

/// Where a launcher finds kubectl, and the volume that is mounted there.
const KUBECTL_DIRECTORY: &str = "/opt/kube";
const KUBECTL_VOLUME: &str = "mpi-job-kubectl";

/// This leaves room to spare for kubectl, which takes about 60 MB.
const KUBECTL_BYTES: i64 = 128 << 20;

/// The volume with an MPIJob's host file and scripts.
const FILES_VOLUME: &str = "mpi-job-config";

/// The objects that are created with the pod of an MPI launcher.
pub struct LauncherObjects {
    /// This is `None` if the pod names a service account of its own.
    pub account: Option<ServiceAccount>,
    /// The host file and the scripts, which the workers mount too.
    pub files: ConfigMap,
    pub role: Role,
    pub role_binding: RoleBinding,
}

impl LauncherObjects {
    /// Returns the metadata of the objects that the pod will own. It cannot own the account, which must exist first.
    pub fn dependents_mut(&mut self) -> [&mut ObjectMeta; 3] {
        [self.files.meta_mut(), self.role.meta_mut(), self.role_binding.meta_mut()]
    }
}

pub fn is_launcher(pod: &Pod) -> bool {
    pod.labels().get(&format!("{LABEL_PREFIX}replica-type")).is_some_and(|role| role == "launcher")
}

/// Adds to a member's pod what its framework and role call for. For an MPI launcher, this also returns the objects to
/// create with the pod. `helper_image` is for the init containers.
pub fn adapt_pod(
    pod: &mut PodSpec,
    membership: &Membership,
    namespace: &str,
    helper_image: &str,
) -> Result<Option<LauncherObjects>, String> {
    let has_master = membership.roles.iter().any(|role| role.name == "master");
    match (member::framework_of(membership), &*membership.role) {
        (Some(Framework::PyTorch), "worker") if has_master => {
            let master = format!("{}-master-0", membership.name);
            let script =
                format!("for try in $$(seq 100); do getent hosts {master} >/dev/null && exit; sleep 2; done; exit 1");
            add_init_container(pod, "init-pytorch", helper_image, &script);
        }
        (Some(Framework::Mpi), "worker") => mount_mpi_files(pod, membership, &[mpi::AGENT])?,
        (Some(Framework::Mpi), _) => {
            mount_mpi_files(pod, membership, &[mpi::AGENT, mpi::HOSTFILE, mpi::DISCOVERY])?;
            deliver_kubectl(pod, helper_image)?;
            return launcher_objects(pod, membership, namespace).map(Some);
        }
        _ => {}
    }
    Ok(None)
}

/// Adds an init container that runs a shell script. It asks for the first main container's CPU and memory, so the pod's
/// total and its quality-of-service class stay as they are.
fn add_init_container<'a>(pod: &'a mut PodSpec, name: &str, image: &str, script: &str) -> &'a mut Container {
    let mut helper = Container {
        name: name.into(),
        image: Some(image.into()),
        command: Some(vec!["sh".into(), "-c".into(), script.into()]),
        ..Default::default()
    };
    if let Some(main) = pod.containers.first() {
        helper.resources.clone_from(&main.resources);
        helper.security_context.clone_from(&main.security_context);
    }
    if let Some(resources) = &mut helper.resources {
        for amounts in [&mut resources.requests, &mut resources.limits].into_iter().flatten() {
            amounts.retain(|resource, _| resource == "cpu" || resource == "memory");
        }
    }
    // It goes first, because sidecars that came before it would run beside it and add to the total.
    let init_containers = pod.init_containers.get_or_insert_default();
    init_containers.insert(0, helper);
    &mut init_containers[0]
}

/// Has an init container copy kubectl into a volume of the first main container.
fn deliver_kubectl(pod: &mut PodSpec, helper_image: &str) -> Result<(), String> {
    let script = format!("cp \"$$(command -v kubectl)\" {KUBECTL_DIRECTORY}/");
    let storage_limit = storage_limit(pod);
    let helper = add_init_container(pod, "kubectl-delivery", helper_image, &script);
    add_mount(helper, KUBECTL_VOLUME, KUBECTL_DIRECTORY);
    // The volume counts against the pod's limit on storage, which is at least that of any init container. So a higher
    // limit here makes room for kubectl, and leaves the job's own containers with theirs.
    if storage_limit > 0 {
        let resources = helper.resources.get_or_insert_default();
        let limit = quantity::format(storage_limit.saturating_add(KUBECTL_BYTES * UNIT));
        resources.limits.get_or_insert_default().insert(STORAGE.into(), Quantity(limit));
        resources.requests.get_or_insert_default().insert(STORAGE.into(), Quantity("0".into()));
    }
    if let Some(main) = pod.containers.first_mut() {
        add_mount(main, KUBECTL_VOLUME, KUBECTL_DIRECTORY);
    }
    pod.volumes.get_or_insert_default().push(from_json(json!({"name": KUBECTL_VOLUME, "emptyDir": {}}))?);
    Ok(())
}

/// Returns the pod's limit on ephemeral storage, or 0 if it has none.
fn storage_limit(pod: &PodSpec) -> i64 {
    resources::amount(&nodes::container_total(pod, |resources| &resources.limits), STORAGE)
}

/// Mounts some of the launcher's files in the pod's first container, and in its main container if that is another.
fn mount_mpi_files(pod: &mut PodSpec, membership: &Membership, files: &[&str]) -> Result<(), String> {
    let item = |name: &&str| {
        let mode = if name.ends_with(".sh") { 0o555 } else { 0o444 };
        json!({"key": name, "path": name, "mode": mode})
    };
    let source = json!({"name": files_name(membership), "items": files.iter().map(item).collect::<Value>()});
    pod.volumes.get_or_insert_default().push(from_json(json!({"name": FILES_VOLUME, "configMap": source}))?);
    for (index, container) in pod.containers.iter_mut().enumerate() {
        if index == 0 || container.name == membership.main_container {
            add_mount(container, FILES_VOLUME, mpi::DIRECTORY);
        }
    }
    Ok(())
}

fn add_mount(container: &mut Container, volume: &str, path: &str) {
    let mount = VolumeMount { name: volume.into(), mount_path: path.into(), ..Default::default() };
    container.volume_mounts.get_or_insert_default().push(mount);
}

/// Returns the name of the config map with an MPIJob's files.
fn files_name(membership: &Membership) -> String {
    format!("{}-config", membership.name)
}

/// Builds the launcher's objects, and gives its pod their service account unless it names its own.
fn launcher_objects(pod: &mut PodSpec, membership: &Membership, namespace: &str) -> Result<LauncherObjects, String> {
    let name = mpi::launcher(membership);
    let metadata = json!({"name": name, "namespace": namespace});
    let mut account = None;
    if pod.service_account_name.as_ref().is_none_or(String::is_empty) {
        pod.service_account_name = Some(name.clone());
        account = Some(from_json(json!({"metadata": metadata}))?);
    }
    let files = json!({
        "metadata": {"name": files_name(membership), "namespace": namespace},
        "data": {
            mpi::HOSTFILE: mpi::hostfile(membership),
            mpi::AGENT: kubexec_script(membership),
            mpi::DISCOVERY: mpi::discovery(membership, &list_running_workers_command(membership)),
        },
    });
    let role_binding = json!({
        "metadata": metadata,
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": pod.service_account_name, "namespace": namespace}],
    });
    Ok(LauncherObjects {
        account,
        files: from_json(files)?,
        role: from_json(json!({"metadata": metadata, "rules": launcher_rules(membership)}))?,
        role_binding: from_json(role_binding)?,
    })
}

/// A launcher may see the pods of its namespace, and run commands in its own workers.
fn launcher_rules(membership: &Membership) -> Vec<Value> {
    let mut rules = vec![json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]})];
    let workers = mpi::workers(membership);
    // A rule without names would cover every pod.
    if !workers.is_empty() {
        rules.push(json!({
            "apiGroups": [""], "resources": ["pods/exec"], "verbs": ["create", "get"], "resourceNames": workers,
        }));
    }
    rules
}

/// Returns the script that `mpirun` calls in place of ssh. The script waits until the worker is running, and then
/// uses `kubectl exec`.
fn kubexec_script(membership: &Membership) -> String {
    let container_flag = match membership.main_container.as_str() {
        "" => String::new(),
        name => format!(" --container {name}"),
    };
    format!(
        r#"#!/bin/sh
pod=$1
shift
case $pod in *-launcher) exec /bin/sh -c "$*" ;; esac
for try in $(seq 300); do
    [ "$({KUBECTL_DIRECTORY}/kubectl get pod "$pod" -o 'jsonpath={{.status.phase}}' 2>/dev/null)" = Running ] && break
    sleep 1
done
exec {KUBECTL_DIRECTORY}/kubectl exec "$pod"{container_flag} -- /bin/sh -c "$*"
"#
    )
}

fn list_running_workers_command(membership: &Membership) -> String {
    format!(
        "{KUBECTL_DIRECTORY}/kubectl get pods --no-headers -o custom-columns=:metadata.name \
         --field-selector status.phase=Running \
         -l {LABEL_PREFIX}job-name={},{LABEL_PREFIX}replica-type=worker,{LABEL_PREFIX}operator-name={}",
        membership.name,
        member::operator_name(membership)
    )
}

fn from_json<K: DeserializeOwned>(value: Value) -> Result<K, String> {
    serde_json::from_value(value).map_err(|error| error.to_string())
}
