//! What admission makes of a workload's pod, which keeps Kubernetes' rules and not Armada's.

use muster_model::admission::{PodRules, admit_with_rules};
use muster_model::config;
use muster_proto::core::PodSpec;
use muster_proto::v1::Shape;

use crate::message;

/// Returns the pod with these fields as it is stored, and its shape.
fn admit(pod: &str) -> Result<(PodSpec, Shape), String> {
    let request = message(&format!("{{queue: q, jobSetId: s, jobs: [{{podSpec: {{{pod}}}}}]}}"));
    let submit = admit_with_rules(PodRules::Kubernetes, request, &config::defaults(), |_, error| Err(error));
    let mut submit = submit.map_err(|error| error.0)?;
    Ok((submit.specs[0].pod.as_ref().unwrap().to_pod_spec().unwrap(), submit.shapes.remove(0)))
}

fn millicores(pod: &str) -> i64 {
    admit(pod).unwrap().1.requests["cpu"]
}

#[test]
fn a_pod_that_asks_for_nothing_gets_nothing_but_a_pod_slot() {
    let (pod, shape) = admit("containers: [{}]").unwrap();
    assert_eq!((&pod.containers[0].resources, pod.active_deadline_seconds), (&None, None));
    assert!(shape.requests.is_empty() && shape.needs_pod_slot && shape.deadline_seconds == 0);
    assert_eq!(shape.constraints, None);
}

#[test]
fn a_limit_stands_in_for_a_request_and_only_a_device_gets_a_limit() {
    let given = "requests: {memory: 32Mi, nvidia.com/gpu: 1}, limits: {cpu: 2}";
    let (pod, _) = admit(&format!("containers: [{{resources: {{{given}}}}}]")).unwrap();
    let resources = pod.containers[0].resources.as_ref().unwrap();
    assert!(resources.requests.keys().eq(["cpu", "memory", "nvidia.com/gpu"]));
    assert!(resources.limits.keys().eq(["cpu", "nvidia.com/gpu"]));
    assert_eq!(pod.active_deadline_seconds, None);
}

#[test]
fn any_grace_period_is_kept_and_the_default_is_half_a_minute() {
    for (given, kept) in [("null", 30), ("0", 0), ("7200", 7200), ("-5", 1)] {
        let (pod, _) = admit(&format!("containers: [{{}}], terminationGracePeriodSeconds: {given}")).unwrap();
        assert_eq!(pod.termination_grace_period_seconds, Some(kept));
    }
}

#[test]
fn the_pods_own_resources_replace_its_containers_and_overhead_is_added() {
    let small = "containers: [{resources: {requests: {cpu: 100m}}}]";
    assert_eq!(millicores(&format!("{small}, resources: {{requests: {{cpu: 3}}, limits: {{cpu: 4}}}}")), 3000);
    assert_eq!(millicores(&format!("{small}, resources: {{limits: {{cpu: 4}}}}")), 100);
    assert_eq!(millicores("containers: [{}], resources: {limits: {cpu: 4}}"), 4000);
    assert_eq!(millicores(&format!("{small}, resources: {{requests: {{cpu: 1}}}}, overhead: {{cpu: 250m}}")), 1250);
}

#[test]
fn host_ports_are_those_of_main_containers_and_sidecars() {
    let ports = |more: &str| {
        let pod = format!(
            "containers: [{{ports: [{{containerPort: 1}}, {{containerPort: 2, hostPort: 2, protocol: UDP}}]}}],
             initContainers: [{{ports: [{{containerPort: 3, hostPort: 3}}]}},
                              {{restartPolicy: Always, ports: [{{containerPort: 4, hostPort: 4}}]}}], {more}"
        );
        let held = admit(&pod).unwrap().1.constraints.unwrap().host_ports;
        held.iter().map(|held| format!("{}/{}", held.port, held.protocol)).collect::<Vec<_>>()
    };
    assert_eq!(ports(""), ["2/UDP", "4/TCP"]);
    assert_eq!(ports("hostNetwork: true"), ["1/TCP", "2/UDP", "4/TCP"]);
}

#[test]
fn a_refusal_begins_with_the_path_of_the_field() {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
    let second = |fields: &str| format!("initContainers: [{{}}, {{{fields}}}]");
    let apart = |term: &str| format!("affinity: {{podAntiAffinity: {{{REQUIRED}: [{{{term}}}]}}}}");
    let in_term = |field: &str| format!("affinity.podAntiAffinity.{REQUIRED}[0].{field}");
    let spread = |fields: &str| format!("topologySpreadConstraints: [{{topologyKey: zone, {fields}}}]");
    for (fields, path) in [
        (
            second("resources: {requests: {cpu: 2}, limits: {cpu: 1}}"),
            "initContainers[1].resources.requests.cpu:".into(),
        ),
        (second("resources: {limits: {cpu: -1}}"), "initContainers[1].resources.limits.cpu:".into()),
        (
            second("resources: {requests: {a.b/c: 1}, limits: {a.b/c: 2}}"),
            "initContainers[1].resources.requests.a.b/c:".into(),
        ),
        (second("ports: [{hostPort: 70000}]"), "initContainers[1].ports[0].hostPort ".into()),
        (
            second("resources: {limits: {cpu: 2}}") + ", resources: {requests: {cpu: 1}}",
            "resources.requests.cpu:".into(),
        ),
        ("resources: {limits: {nvidia.com/gpu: 1}}".into(), "resources.limits.nvidia.com/gpu:".into()),
        (apart("labelSelector: {}"), in_term("topologyKey ")),
        (apart("topologyKey: k, matchLabelKeys: [a]"), in_term("matchLabelKeys ")),
        (apart("topologyKey: k, namespaceSelector: {matchLabels: {team: a}}"), in_term("namespaceSelector ")),
        (
            apart("topologyKey: k, labelSelector: {matchExpressions: [{key: a, operator: Gt, values: ['1']}]}"),
            in_term("labelSelector.matchExpressions[0].operator:"),
        ),
        (
            format!("affinity: {{nodeAffinity: {{{PREFERRED}: [{{weight: 0}}]}}}}"),
            format!("affinity.nodeAffinity.{PREFERRED}[0].weight "),
        ),
        (spread("whenUnsatisfiable: DoNotSchedule"), "topologySpreadConstraints[0].maxSkew ".into()),
        (spread("maxSkew: 1"), "topologySpreadConstraints[0].whenUnsatisfiable ".into()),
        (
            spread("maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, minDomains: 2"),
            "topologySpreadConstraints[0].minDomains ".into(),
        ),
    ] {
        let refusal = admit(&format!("containers: [{{}}], {fields}")).unwrap_err();
        assert!(refusal.starts_with(&path), "{refusal}");
    }
}
