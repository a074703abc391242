//! What a client's create, patch or apply makes of an object, and what the client is told.

use muster_model::object::Object;
use muster_model::{RecordId, Time};
use muster_workloads::patch::PatchType;
use muster_workloads::revision::{Rejection, WriteRequest, WriteVerb};
use muster_workloads::{ObjectKind, render};
use serde_json::json;

use crate::manifests::{
    cron_job, deployment, job, job_set, job_with_pod, replicated_job, training_job, with_metadata, yaml,
};

const APPLY: WriteVerb = WriteVerb::Apply { force: false };

/// Writes a YAML `body` to the object `d` of a kind, and returns the object as it would be stored.
fn write(
    resource: &str,
    current: Option<&Object>,
    verb: WriteVerb,
    manager: &str,
    body: &str,
) -> Result<Object, Rejection> {
    let kind = ObjectKind::from_resource(resource).unwrap();
    let request = WriteRequest {
        kind,
        namespace: "ns".into(),
        name: "d".into(),
        verb,
        body: yaml(body),
        manager: manager.into(),
        is_strict: true,
    };
    let manifest = request.revise(current)?.json;
    Ok(Object { manifest, ..Object::new(kind.key("ns", "d"), RecordId(1 << 32), Time(0)) })
}

fn refusal(resource: &str, body: &str) -> String {
    match write(resource, None, WriteVerb::Create, "test", body) {
        Err(Rejection::Malformed(error) | Rejection::Invalid(error)) => error.0,
        outcome => panic!("{outcome:?}"),
    }
}

#[test]
fn an_apply_removes_the_fields_that_its_manager_no_longer_sends() {
    let first = write("deployments", None, APPLY, "ci", &deployment("minReadySeconds: 5")).unwrap();
    let paused = write("deployments", Some(&first), WriteVerb::Patch(PatchType::Merge), "ann", "spec: {paused: true}");
    let second = write("deployments", Some(&paused.unwrap()), APPLY, "ci", &deployment("")).unwrap();
    let spec = &render::document(&second)["spec"];
    assert!(spec["minReadySeconds"].is_null());
    assert_eq!(spec["paused"], true);
}

#[test]
fn an_apply_takes_a_field_from_another_manager_only_by_force() {
    let first = write("deployments", None, APPLY, "ci", &deployment("replicas: 2")).unwrap();
    let scale = |verb| write("deployments", Some(&first), verb, "ann", "spec: {replicas: 3}");
    assert_eq!(scale(APPLY), Err(Rejection::Conflicts(vec!["conflict with \"ci\": .spec.replicas".into()])));
    assert_eq!(render::document(&scale(WriteVerb::Apply { force: true }).unwrap())["spec"]["replicas"], 3);
}

#[test]
fn a_secrets_string_data_becomes_data_and_a_null_in_it_deletes_a_key() {
    let first =
        write("secrets", None, WriteVerb::Create, "test", "{data: {a: eA==}, stringData: {a: one, b: two}}").unwrap();
    assert_eq!(render::document(&first)["data"], json!({"a": "b25l", "b": "dHdv"}));
    for (patch_type, patch) in [
        (PatchType::Merge, "stringData: {a: null, b: x}"),
        (PatchType::Json, "[{op: remove, path: /data/a}, {op: add, path: /stringData, value: {b: x}}]"),
    ] {
        let patched = write("secrets", Some(&first), WriteVerb::Patch(patch_type), "test", patch).unwrap();
        assert_eq!(render::document(&patched)["data"], json!({"b": "eA=="}));
        assert!(render::document(&patched)["stringData"].is_null());
    }
    assert_eq!(refusal("secrets", "stringData: {a: 1}"), "stringData.a must be a text; quote it");
}

#[test]
fn a_value_of_the_wrong_type_is_refused_with_its_path() {
    for (resource, body, message) in [
        ("jobs", "spec: 1", "spec is 1; it must be a map"),
        ("deployments", "spec: {strategy: [a]}", "spec.strategy[0] is \"a\"; it must be RollingUpdate or Recreate"),
        ("jobs", "spec: {suspend: 'no'}", "spec.suspend is the text \"no\"; it must be true or false"),
        ("jobs", "spec: {parallelism: -1}", "spec.parallelism is -1; it must be a whole number from 0 to 4294967295"),
        (
            "jobs",
            "spec: {completionMode: indexed}",
            "spec.completionMode is \"indexed\"; it must be NonIndexed or Indexed",
        ),
        ("jobs", "spec: {completionMode: 1}", "spec.completionMode is 1; it must be a text"),
        (
            "jobs",
            "spec: {podFailurePolicy: FailJob}",
            "spec.podFailurePolicy is the text \"FailJob\"; it must be a map",
        ),
        ("jobs", "spec: {podFailurePolicy: {}}", "spec.podFailurePolicy.rules is missing"),
        ("jobsets", "spec: {replicatedJobs: {}}", "spec.replicatedJobs is a map; it must be a list"),
        ("priorityclasses", "value: 0.5", "value is 0.5; it must be a whole number of at most 9 digits"),
    ] {
        assert_eq!(refusal(resource, body), message);
    }
}

/// Returns why the manifest is refused, whatever its kind and its name.
fn refusal_of(manifest: &str) -> String {
    let mut document = yaml(manifest);
    document["metadata"]["name"] = "d".into();
    refusal(ObjectKind::from_document(&document).unwrap().resource, &document.to_string())
}

#[test]
fn a_field_that_cannot_be_honoured_is_refused_with_its_path() {
    let with_pod_field =
        |manifest: &str, field: &str| manifest.replace("containers:", &format!("{field}, containers:"));
    let claims = "resourceClaims: [{name: a}]";
    let workers = [replicated_job("w", 2, "")];
    let quota = |spec: &str| format!("{{apiVersion: kueue.x-k8s.io/v1beta2, kind: ClusterQueue, spec: {{{spec}}}}}");
    let service = |spec: &str| {
        format!("{{apiVersion: v1, kind: Service, spec: {{selector: {{a: b}}, clusterIP: None, {spec}}}}}")
    };
    let annotated = |annotation: &str| with_metadata(&job("parallelism: 2"), &format!("annotations: {{{annotation}}}"));
    for (manifest, path) in [
        (with_pod_field(&job(""), claims), "spec.template.spec.resourceClaims "),
        (
            with_pod_field(&cron_job("schedule: '@daily'"), claims),
            "spec.jobTemplate.spec.template.spec.resourceClaims ",
        ),
        (
            with_pod_field(&job_set(&workers, ""), claims),
            "spec.replicatedJobs[0].template.spec.template.spec.resourceClaims ",
        ),
        (
            with_pod_field(&training_job("TFJob", "Worker:1", ""), claims),
            "spec.tfReplicaSpecs.Worker.template.spec.resourceClaims ",
        ),
        (
            job("").replace("requests:", "claims: [{name: a}], requests:"),
            "spec.template.spec.containers[0].resources.claims ",
        ),
        (job("managedBy: example.com/other"), "spec.managedBy "),
        (
            job("podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: Ready}]}]}"),
            "spec.podFailurePolicy.rules[0].onPodConditions[0]:",
        ),
        (
            job_with_pod("", "Never", "labels: {scheduling.x-k8s.io/pod-group: g}"),
            "spec.template.metadata.labels.scheduling.x-k8s.io/pod-group ",
        ),
        (
            job_with_pod(
                "",
                "Never",
                "annotations: {kueue.x-k8s.io/podset-slice-size: '2', kueue.x-k8s.io/podset-slice-required-topology: r}",
            ),
            "spec.template.metadata.annotations.kueue.x-k8s.io/podset-slice-size ",
        ),
        (
            annotated("kueue.x-k8s.io/prebuilt-workload-name: w"),
            "metadata.annotations.kueue.x-k8s.io/prebuilt-workload-name ",
        ),
        (
            annotated("kueue.x-k8s.io/job-min-parallelism: '3'"),
            "metadata.annotations.kueue.x-k8s.io/job-min-parallelism ",
        ),
        (
            annotated("kueue.x-k8s.io/max-exec-time-seconds: soon"),
            "metadata.annotations.kueue.x-k8s.io/max-exec-time-seconds ",
        ),
        (annotated("kueue.x-k8s.io/queue-name: q"), "metadata.annotations.kueue.x-k8s.io/queue-name "),
        (with_pod_field(&job(""), "tolerations: [{operator: exists}]"), "spec.template.spec.tolerations[0].operator "),
        (annotated("muster/dependsOn: job/1"), "metadata.annotations.muster/dependsOn "),
        (
            training_job("PyTorchJob", "Worker:2", "elasticPolicy: {metrics: [{type: Resource}]}"),
            "spec.elasticPolicy.metrics ",
        ),
        (job_set(&workers, "failurePolicy: {restartStrategy: InPlaceRestart}"), "spec.failurePolicy.restartStrategy "),
        (job_set(&workers, "successPolicy: {targetReplicatedJobs: [x]}"), "spec.successPolicy.targetReplicatedJobs:"),
        (job_set(&[replicated_job("w", 1, "dependsOn: [{name: w}]")], ""), "spec.replicatedJobs[0].dependsOn:"),
        (job_set(&[replicated_job("w", 1, "replicas: 9000")], ""), "spec.replicatedJobs "),
        (cron_job("schedule: '61 * * * *'"), "spec.schedule "),
        (cron_job("schedule: '* * * * * *'"), "spec.schedule "),
        (cron_job("schedule: '@daily', timeZone: Mars/Olympus"), "spec.timeZone "),
        (quota("admissionChecksStrategy: {admissionChecks: [{name: a}]}"), "spec.admissionChecksStrategy "),
        (
            quota("admissionScope: {admissionMode: UsageBasedAdmissionFairSharing}"),
            "spec.admissionScope.admissionMode ",
        ),
        (service("type: LoadBalancer"), "spec.type "),
        (service("externalIPs: [192.0.2.1]"), "spec.externalIPs "),
        ("{apiVersion: kueue.x-k8s.io/v1beta2, kind: Workload, spec: {}}".into(), "kind:"),
    ] {
        let message = refusal_of(&manifest);
        assert!(message.starts_with(path), "{message:?} does not begin with {path:?}");
    }
}

#[test]
fn a_kind_that_needs_its_own_operator_is_refused_with_that_reason() {
    let error = ObjectKind::from_document(&yaml("{apiVersion: ray.io/v1, kind: RayJob}")).unwrap_err();
    assert!(error.0.contains("RayJob needs its own operator"), "{error}");
}

#[test]
fn a_services_ports_are_merged_by_their_numbers() {
    let body = "spec: {selector: {a: b}, ports: [{port: 80, name: a}, {port: 81, name: b}]}";
    let first = write("services", None, APPLY, "ci", body).unwrap();
    assert_eq!(write("services", Some(&first), APPLY, "ci", body).unwrap(), first);
    let patch = "spec: {ports: [{port: 81, name: c}]}";
    let patched = write("services", Some(&first), WriteVerb::Patch(PatchType::Strategic), "ci", patch).unwrap();
    assert_eq!(
        render::document(&patched)["spec"]["ports"],
        json!([{"name": "a", "port": 80}, {"name": "c", "port": 81}])
    );
}
