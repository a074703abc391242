//! Builds the manifests of workloads for tests, as one line of YAML each. A parameter called `spec` has further fields
//! for the manifest's `spec`, such as `replicas: 2, paused: true`.
//!
//! The tests in `tests/journal/workloads` include this file too.

use muster_model::files;
use serde_json::Value;

/// The fields of a container that asks for one core.
pub const CONTAINER: &str = "name: main, image: i, resources: {requests: {cpu: 1, memory: 1Mi, ephemeral-storage: 0}}";

pub fn yaml(text: &str) -> Value {
    files::parse_values(text.as_bytes()).unwrap().remove(0)
}

/// Returns a Job called `j`, whose pods are not restarted in place.
pub fn job(spec: &str) -> String {
    job_with_pod(spec, "Never", "")
}

/// Returns a Job called `j`, whose pods have this restart policy and these fields in their metadata.
pub fn job_with_pod(spec: &str, restart_policy: &str, metadata: &str) -> String {
    format!(
        "{{apiVersion: batch/v1, kind: Job, metadata: {{name: j}}, spec: {{template: {{metadata: {{{metadata}}}, \
         spec: {{restartPolicy: {restart_policy}, containers: [{{{CONTAINER}}}]}}}}, {spec}}}}}"
    )
}

/// Adds fields to the metadata of a manifest that one of these functions has made.
pub fn with_metadata(manifest: &str, fields: &str) -> String {
    manifest.replacen("metadata: {", &format!("metadata: {{{fields}, "), 1)
}

/// Returns a JobSet called `s`.
pub fn job_set(replicated_jobs: &[String], spec: &str) -> String {
    format!(
        "{{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {{name: s}}, \
         spec: {{replicatedJobs: [{}], {spec}}}}}",
        replicated_jobs.join(", ")
    )
}

/// Returns an entry for a JobSet, whose Jobs each have so many `pods` and fail with the first of them.
pub fn replicated_job(name: &str, pods: u32, fields: &str) -> String {
    format!(
        "{{name: {name}, template: {{spec: {{parallelism: {pods}, completions: {pods}, backoffLimit: 0, \
         template: {{spec: {{restartPolicy: Never, containers: [{{{CONTAINER}}}]}}}}}}}}, {fields}}}"
    )
}

/// Returns a CronJob called `c`, whose Jobs fail with their first pod.
pub fn cron_job(spec: &str) -> String {
    format!(
        "{{apiVersion: batch/v1, kind: CronJob, metadata: {{name: c}}, spec: {{jobTemplate: {{spec: {{backoffLimit: 0, \
         template: {{spec: {{restartPolicy: Never, containers: [{{{CONTAINER}}}]}}}}}}}}, {spec}}}}}"
    )
}

/// Returns a Deployment called `d`.
pub fn deployment(spec: &str) -> String {
    format!(
        "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: d}}, spec: {{selector: {{matchLabels: {{a: b}}}}, \
         template: {{metadata: {{labels: {{a: b}}}}, spec: {{containers: [{{{CONTAINER}}}]}}}}, {spec}}}}}"
    )
}

/// Returns a Pod that joins the PodGroup `group`, unless that is empty.
pub fn pod(name: &str, restart_policy: &str, group: &str) -> String {
    let annotation =
        if group.is_empty() { String::new() } else { format!("godel.bytedance.com/pod-group-name: {group}") };
    format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: {name}, annotations: {{{annotation}}}}}, \
         spec: {{restartPolicy: {restart_policy}, containers: [{{{CONTAINER}}}]}}}}"
    )
}

/// Returns a PodGroup called `g`.
pub fn pod_group(spec: &str) -> String {
    format!(
        "{{apiVersion: scheduling.godel.kubewharf.io/v1alpha1, kind: PodGroup, metadata: {{name: g}}, \
         spec: {{{spec}}}}}"
    )
}

/// Returns a training job called `j`. `roles` gives each role's name, its replicas and perhaps its restart policy, as
/// in `Master:1 Worker:2:Never`.
pub fn training_job(kind: &str, roles: &str, spec: &str) -> String {
    let (prefix, container) = match kind {
        "TFJob" => ("tf", "tensorflow"),
        "PyTorchJob" => ("pytorch", "pytorch"),
        "XGBoostJob" => ("xgb", "xgboost"),
        "MXJob" => ("mx", "mxnet"),
        "PaddleJob" => ("paddle", "paddle"),
        "JAXJob" => ("jax", "jax"),
        _ => ("mpi", "mpi"),
    };
    let template = format!("template: {{spec: {{containers: [{{{}}}]}}}}", CONTAINER.replace("main", container));
    let replica_spec = |role: &str| {
        let parts: Vec<_> = role.split(':').collect();
        let restart_policy = parts.get(2).unwrap_or(&"null");
        format!("{}: {{replicas: {}, restartPolicy: {restart_policy}, {template}}}", parts[0], parts[1])
    };
    let replica_specs = roles.split(' ').map(replica_spec).collect::<Vec<_>>().join(",");
    format!(
        "{{apiVersion: kubeflow.org/v1, kind: {kind}, metadata: {{name: j}}, \
         spec: {{{prefix}ReplicaSpecs: {{{replica_specs}}}, {spec}}}}}"
    )
}
