//! Gives the jobs of a random history labels, and rules about each other.

use muster_proto::api::JobSubmitRequestItem;
use rand::prelude::*;
use rand::rngs::StdRng;

use crate::world::parse;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub fn add_to(job: &mut JobSubmitRequestItem, random: &mut StdRng) {
    let mut pick = |choices: &[&'static str]| *choices.choose(random).unwrap();
    let app = pick(&["x", "y", "z"]);
    job.namespace = pick(&["ours", "ours", "theirs"]).into();
    job.labels.extend([("app".into(), app.into()), ("part".into(), pick(&["1", "2", "{JobId}"]).into())]);
    let term = format!(
        "topologyKey: {}, labelSelector: {{matchLabels: {{app: {}}}}}, {}",
        pick(&["kubernetes.io/hostname", "kubernetes.io/hostname", "rack", "disk"]),
        pick(&[app, app, "x"]),
        pick(&["", "", "matchLabelKeys: [part],"]),
    );
    let scope = pick(&["", "", "namespaces: [ours]", "namespaceSelector: {}"]);
    let policy = pick(&["", "nodeAffinityPolicy: Ignore", "nodeTaintsPolicy: Honor"]);
    let spread =
        |action| format!("topologySpreadConstraints: [{{maxSkew: 1, whenUnsatisfiable: {action}, {term} {policy}}}]");
    let rules = match random.random_range(0..14) {
        0..2 => format!("affinity: {{podAntiAffinity: {{{REQUIRED}: [{{{term} {scope}}}]}}}}"),
        2..4 => format!("affinity: {{podAffinity: {{{REQUIRED}: [{{{term} {scope}}}]}}}}"),
        4..6 => spread("DoNotSchedule"),
        6 => spread("ScheduleAnyway"),
        7 => format!("affinity: {{podAffinity: {{{PREFERRED}: [{{weight: 1, podAffinityTerm: {{{term}}}}}]}}}}"),
        8..11 => "initContainers: [{restartPolicy: Always, ports: [{containerPort: 80, hostPort: 80}], \
              resources: {requests: {cpu: 0, memory: 0, ephemeral-storage: 0}}}]"
            .into(),
        _ => return,
    };
    job.pod_spec.as_mut().unwrap().patch(&parse(&rules));
}
