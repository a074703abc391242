//! What admission makes of a request to submit jobs, and what it refuses.

use muster_model::resources::{Amounts, PodTotal};
use muster_model::{admission, config, files};
use muster_proto::v1::{Shape, Submit};

/// Admits a request with these jobs, which are YAML maps separated by commas, under the default configuration.
fn admit(jobs: &str) -> Result<Submit, String> {
    let request = files::parse_one(format!("{{queue: q, jobSetId: s, jobs: [{jobs}]}}").as_bytes()).unwrap();
    admission::admit(request, &config::defaults()).map_err(|error| error.0)
}

/// Returns the shape of a job whose pod has these fields.
fn shape(pod: &str) -> Shape {
    admit(&format!("{{podSpec: {{{pod}}}}}")).unwrap().shapes.remove(0)
}

#[test]
fn a_bare_job_gets_armadas_defaults() {
    let submit = admit("{podSpec: {containers: [{resources: {limits: {cpu: 2}}}]}, scheduler: pulsar}").unwrap();
    let spec = &submit.specs[0];
    let pod = submit.specs[0].pod.as_ref().unwrap().to_pod_spec().unwrap();
    assert_eq!(
        (&*spec.namespace, &*spec.scheduler, pod.priority_class_name()),
        ("default", "pulsar", "armada-default")
    );
    assert_eq!((pod.termination_grace_period_seconds(), pod.active_deadline_seconds()), (1, 72 * 3600));
    let resources = pod.containers[0].resources.as_ref().unwrap();
    assert_eq!(resources.requests, resources.limits);
    assert!(resources.requests.values().map(|quantity| quantity.string()).eq(["2", "8Gi", "1Gi"]));
}

#[test]
fn the_resources_of_the_pod_as_a_whole_take_the_place_of_defaults() {
    let requests = shape("resources: {limits: {cpu: 500m}}, containers: [{}, {}]").requests;
    assert_eq!((requests["cpu"], requests["memory"]), (500, (2 << 30) * 1000));
}

#[test]
fn required_node_labels_join_the_selector() {
    let submit = admit("{requiredNodeLabels: {a: b}, podSpec: {nodeSelector: {c: d}, containers: [{}]}}").unwrap();
    let pod = submit.specs[0].pod.as_ref().unwrap().to_pod_spec().unwrap();
    assert!(pod.node_selector.keys().eq(["a", "c"]) && submit.shapes[0].node_selector == pod.node_selector);
}

#[test]
fn a_pods_priority_may_lower_its_class_but_not_raise_it() {
    assert_eq!(shape("priority: 5, containers: [{}]").priority, 5);
    assert_eq!(shape("priority: 5000, containers: [{}]").priority, 1000);
}

#[test]
fn init_containers_and_sidecars_count_as_in_kubernetes() {
    let container = |cpu, more| format!("{{resources: {{limits: {{cpu: {cpu}}}}}, {more}}}");
    let sidecar = container(2, "restartPolicy: Always");
    let main = container(3, "");
    let cores = |init: [&str; 2]| {
        shape(&format!("initContainers: [{}], containers: [{main}]", init.join(","))).requests["cpu"] / 1000
    };
    assert_eq!(cores([&container(4, ""), &sidecar]), 5);
    assert_eq!(cores([&sidecar, &container(4, "")]), 6);
}

#[test]
fn an_init_container_costs_nothing_for_each_resource_of_the_sidecars() {
    let sidecar: Amounts = (0..20_000).map(|index| (format!("resource-{index}"), 1)).collect();
    let mut total = PodTotal::default();
    total.add_init(sidecar.clone(), true);
    for _ in 0..20_000 {
        total.add_init(Amounts::new(), false);
    }
    assert_eq!(total.amounts(), sidecar);
}

#[test]
fn services_cannot_multiply_a_short_job() {
    let job = |name: &str| {
        let services = "{ports: [80]}, ".repeat(1000);
        let ports = "ports: [{containerPort: 80}]";
        admit(&format!("{{services: [{services}], podSpec: {{containers: [{{name: {name}, {ports}}}]}}}}"))
    };
    assert!(job("main").is_ok());
    assert!(job(&"a".repeat(50_000)).unwrap_err().contains("services and ingresses would take over"));
}

#[test]
fn jobs_share_specs_and_shapes() {
    let job = |priority, word| format!("{{priority: {priority}, podSpec: {{containers: [{{args: [{word}]}}]}}}}");
    let submit = admit(&[job(-1.0, "a"), job(2.6, "a"), job(1e30, "b")].join(",")).unwrap();
    assert!(submit.jobs.iter().map(|job| (job.priority, job.spec, job.shape)).eq([
        (-1, 0, 0),
        (3, 0, 0),
        (u32::MAX.into(), 1, 0)
    ]));
}

#[test]
fn a_refusal_names_the_job_and_the_cause() {
    for (pod, cause) in [
        ("containers: []", "no container"),
        ("containers: [{resources: {requests: {cpu: 2}, limits: {cpu: 1}}}]", "above the limit"),
        ("containers: [{resources: {requests: {memory: 1Ki}}}]", "below the minimum 1Mi"),
        ("containers: [{resources: {requests: {cpu: -1}}}]", "negative"),
        ("containers: [{}], priorityClassName: absent", "is not one of armada-default"),
        ("containers: [{}], terminationGracePeriodSeconds: 301", "from 1 to 300"),
        ("containers: [{ports: [{containerPort: 80}]}, {ports: [{containerPort: 80}]}]", "appears twice"),
        ("containers: [{resources: {requests: {nvidia.com/gpu: 1.5}}}]", "a part of one, or whole ones"),
        ("containers: [{}], schedulingGates: [{name: later}]", "schedulingGates: a job cannot be edited"),
        ("containers: [{}], affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {}}}", "no term"),
    ] {
        let refusal = admit(&format!("{{podSpec: {{containers: [{{}}]}}}}, {{podSpec: {{{pod}}}}}")).unwrap_err();
        assert!(refusal.starts_with("job 1: ") && refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_gangs_annotations_become_its_terms() {
    let member = |more: &str| {
        format!(
            "{{annotations: {{armadaproject.io/gangId: g, armadaproject.io/gangCardinality: 4, {more}}}, \
             podSpec: {{containers: [{{}}]}}}}"
        )
    };
    let topology = "armadaproject.io/gangNodeUniformityLabel: site, muster/gangRequiredTopology: 'site, block', \
                    muster/gangPreferredTopology: rack";
    let terms = admit(&member(topology)).unwrap().gangs.remove(0);
    assert_eq!(
        (terms.minimum, terms.required_topology.join(" "), terms.preferred_topology.join(" ")),
        (4, "site block".into(), "rack".into())
    );
    for (jobs, cause) in [
        (member("armadaproject.io/gangMinimumCardinality: 5"), "is above"),
        (member("muster/gangScheduleTimeoutSeconds: soon"), "a whole number from 1"),
        (member("muster/requeueOnPreemption: maybe"), "true or false"),
        ([member(""), member(topology)].join(","), "differ in uniformity label"),
    ] {
        assert!(admit(&jobs).unwrap_err().contains(cause), "{cause}");
    }
}
