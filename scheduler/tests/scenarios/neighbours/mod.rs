//! What pods ask of the other pods near them, and which nodes they prefer.

mod gangs;
mod preemption;
mod preferences;
mod required;

use muster_proto::api::JobSubmitRequestItem;

use crate::harness::{cores_with, node};

pub const HOST: &str = "kubernetes.io/hostname";
pub const PORT_80: &str = "initContainers: [{restartPolicy: Always, ports: [{containerPort: 80, hostPort: 80}], \
                           resources: {requests: {cpu: 0, memory: 0, ephemeral-storage: 0}}}]";

/// A job of one core and this priority class, with the label `app`.
pub fn pod(app: &str, class: &str, pod_fields: &str) -> JobSubmitRequestItem {
    labelled(cores_with(1, class, pod_fields), "app", app)
}

pub fn labelled(mut job: JobSubmitRequestItem, key: &str, value: &str) -> JobSubmitRequestItem {
    job.labels.insert(key.into(), value.into());
    job
}

/// The fields of a term that selects the pods with this label `app`.
pub fn term(app: &str, key: &str) -> String {
    format!("topologyKey: {key}, labelSelector: {{matchLabels: {{app: {app}}}}}")
}

fn required(kind: &str, term: &str) -> String {
    format!("{kind}: {{requiredDuringSchedulingIgnoredDuringExecution: [{{{term}}}]}}")
}

pub fn near(term: &str) -> String {
    format!("affinity: {{{}}}", required("podAffinity", term))
}

pub fn apart(term: &str) -> String {
    format!("affinity: {{{}}}", required("podAntiAffinity", term))
}

pub fn spread(term: &str) -> String {
    format!("topologySpreadConstraints: [{{maxSkew: 1, whenUnsatisfiable: DoNotSchedule, {term}}}]")
}

/// A pod of the group `name`, which wants a zone of its own as JobSet's exclusive topology does.
fn exclusive(name: &str) -> JobSubmitRequestItem {
    let any = "topologyKey: zone, labelSelector: {matchExpressions: [{key: app, operator: Exists}]}";
    let together = required("podAffinity", &format!("{any}, matchLabelKeys: [app]"));
    let alone = required("podAntiAffinity", &format!("{any}, mismatchLabelKeys: [app]"));
    pod(name, "N", &format!("affinity: {{{together}, {alone}}}"))
}

/// Nodes with so many cores, each in the zone that is the first letter of its name.
pub fn zoned(nodes: &[(&str, u32)]) -> Vec<String> {
    nodes.iter().map(|(name, cpu)| node(name, *cpu, &format!("labels: {{zone: '{}'}}", &name[..1]))).collect()
}
