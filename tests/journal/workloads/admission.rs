//! Workloads under Kueue's rules: admission as a whole, the limits that count from it, priorities, and the Workload
//! objects that show it. `World::letters` has `q` for each queued job, and `r` for each that has a run.

use super::Rig;
use super::manifests::{job, job_set, pod, replicated_job, training_job, with_metadata};

const IN_QUEUE: &str = "kueue.x-k8s.io/queue-name: q";

fn cluster_queue(cores: u32, spec: &str) -> String {
    format!(
        "{{apiVersion: kueue.x-k8s.io/v1beta2, kind: ClusterQueue, metadata: {{name: q}}, spec: {{resourceGroups: \
         [{{coveredResources: [cpu], flavors: [{{name: f, resources: [{{name: cpu, nominalQuota: {cores}}}]}}]}}], {spec}}}}}"
    )
}

/// Returns a rig whose queue has a quota of so many cores, of which the Job `holder` has taken one.
fn with_quota(cores: u32, spec: &str) -> Rig {
    let mut rig = Rig::new(&[("east", 16)]);
    rig.apply("{apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: f}}");
    rig.apply(&cluster_queue(cores, &format!("namespaceSelector: {{}}, {spec}")));
    rig.apply(&named("holder", &job("")));
    rig
}

fn named(name: &str, job: &str) -> String {
    job.replace("name: j}", &format!("name: {name}}}"))
}

fn labelled(manifest: &str, labels: &str) -> String {
    with_metadata(manifest, &format!("labels: {{{IN_QUEUE}, {labels}}}"))
}

fn letters(rig: &Rig) -> String {
    rig.world.letters(&rig.members())
}

/// Runs `act` on the Workload object of the rig's workload.
fn on_workload<T>(rig: &mut Rig, act: impl FnOnce(&mut Rig) -> T) -> T {
    let infix = format!("-{}-", rig.key.name);
    let name = rig.names("workloads").split(' ').find(|name| name.contains(&infix)).unwrap().to_owned();
    rig.on(&format!("workloads/{name}"), act)
}

fn priority_class(name: &str, fields: &str) -> String {
    format!("{{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {{name: {name}}}, {fields}}}")
}

fn with_class(manifest: &str, class: &str) -> String {
    manifest.replace("containers:", &format!("priorityClassName: {class}, containers:"))
}

#[test]
fn a_job_that_is_created_suspended_in_a_queue_runs_and_can_later_be_suspended() {
    let mut rig = with_quota(4, "");
    rig.apply(&named("parked", &job("suspend: true")));
    assert_eq!(letters(&rig), "");
    for manifest in [
        job_set(&[replicated_job("w", 1, "")], "suspend: true"),
        training_job("TFJob", "Worker:1", "runPolicy: {suspend: true}"),
        job("suspend: true"),
    ] {
        rig.apply(&labelled(&manifest, ""));
        assert_eq!(on_workload(&mut rig, |rig| rig.conditions()), "QuotaReserved Admitted");
    }
    rig.apply(&labelled(&job("suspend: true"), ""));
    assert_eq!(letters(&rig), "r", "applying the same file again must not stop it");
    rig.patch("{suspend: false}");
    rig.patch("{suspend: true}");
    assert_eq!((letters(&rig), rig.conditions()), (String::new(), "JobSuspended".into()));
}

#[test]
fn a_job_is_admitted_whole_and_its_deadline_runs_from_then() {
    let mut rig = with_quota(3, "");
    rig.apply(&job("parallelism: 3, completions: 4, activeDeadlineSeconds: 60"));
    rig.wait(100);
    assert_eq!((letters(&rig), rig.status_fields("startTime")), ("qqq".into(), "null".into()));
    assert_eq!(on_workload(&mut rig, |rig| rig.status()["conditions"][0]["reason"].take()), "Pending");
    rig.on("jobs/holder", Rig::delete);
    rig.exit(rig.members()[0], 0);
    rig.wait(59);
    assert_eq!(letters(&rig), "rrr");
    rig.wait(2);
    assert_eq!(rig.conditions(), "DeadlineExceeded");
    assert_eq!(on_workload(&mut rig, |rig| rig.conditions()), "QuotaReserved Admitted Failed");
    rig.delete();
    assert_eq!(rig.names("workloads"), "");
}

#[test]
fn a_job_that_states_a_minimum_starts_with_what_fits() {
    let mut rig = with_quota(3, "");
    let with_minimum = |minimum| {
        with_metadata(
            &job("parallelism: 4"),
            &format!("annotations: {{kueue.x-k8s.io/job-min-parallelism: '{minimum}'}}"),
        )
    };
    rig.apply(&with_minimum(3));
    assert_eq!(letters(&rig), "qqqq");
    rig.apply(&with_minimum(2));
    assert_eq!(letters(&rig), "rrqq");
}

#[test]
fn a_waiting_job_that_is_resized_is_still_admitted_whole() {
    let mut rig = with_quota(1, "");
    rig.apply(&job("parallelism: 1, completions: 9"));
    rig.patch("{parallelism: 3}");
    rig.apply_other(&cluster_queue(3, "namespaceSelector: {}"));
    assert_eq!(letters(&rig), "qqq");
    rig.patch("{parallelism: 1}");
    assert_eq!(letters(&rig), "r");
}

#[test]
fn the_jobs_of_a_job_set_and_the_pods_of_a_group_are_admitted_together() {
    let mut rig = with_quota(4, "");
    rig.apply(&job_set(&[replicated_job("w", 2, "replicas: 2")], ""));
    let all_letters = |rig: &mut Rig, names: [&str; 2]| names.map(|name| rig.on(name, |rig| letters(rig))).concat();
    assert_eq!(all_letters(&mut rig, ["jobs/s-w-0", "jobs/s-w-1"]), "qqqq");
    assert_eq!(rig.names("workloads").split(' ').count(), 2, "only the holder and the JobSet have one");
    rig.on("jobs/holder", Rig::delete);
    assert_eq!(all_letters(&mut rig, ["jobs/s-w-0", "jobs/s-w-1"]), "rrrr");
    rig.delete();

    let group = "labels: {kueue.x-k8s.io/pod-group-name: g, kueue.x-k8s.io/pod-group-total-count: '2'}";
    rig.apply(&with_metadata(&pod("a", "OnFailure", ""), group));
    assert_eq!(letters(&rig), "q");
    rig.apply_other(&with_metadata(&pod("b", "Never", ""), group));
    assert_eq!(all_letters(&mut rig, ["pods/a", "pods/b"]), "rr");
    rig.on("pods/b", |rig| rig.exit_all(0));
    rig.exit_all(1);
    assert_eq!(letters(&rig), "r", "a restart does not wait for a pod that has finished");
}

#[test]
fn a_workload_that_passes_its_execution_time_is_stopped_until_a_user_activates_it() {
    for manifest in [job(""), pod("j", "Always", ""), job_set(&[replicated_job("w", 1, "")], "")] {
        let mut rig = with_quota(1, "");
        rig.apply(&labelled(&manifest, "kueue.x-k8s.io/max-exec-time-seconds: '30'"));
        let runner = if rig.key.name == "s" { "jobs/s-w-0".into() } else { format!("{}/j", rig.key.resource) };
        let letters = |rig: &mut Rig| rig.on(&runner, |rig| letters(rig));
        rig.wait(100);
        rig.on("jobs/holder", Rig::delete);
        for _ in 0..2 {
            rig.wait(29);
            assert_eq!(letters(&mut rig), "r");
            rig.wait(2);
            rig.wait(1000);
            assert_eq!(letters(&mut rig), "");
            on_workload(&mut rig, |rig| {
                assert_eq!(rig.conditions(), "DeactivatedDueToMaximumExecutionTimeExceeded");
                assert_eq!(rig.document()["spec"]["active"], false);
                rig.patch("{active: true}");
            });
        }
    }
}

#[test]
fn a_workload_priority_class_decides_who_gets_the_quota_and_eviction_shows() {
    let mut rig = with_quota(1, "preemption: {withinClusterQueue: LowerPriority}");
    rig.apply(&labelled(&job(""), "kueue.x-k8s.io/priority-class: high"));
    assert_eq!(rig.conditions(), "PriorityClassNotFound");
    rig.apply_other(
        "{apiVersion: kueue.x-k8s.io/v1beta2, kind: WorkloadPriorityClass, metadata: {name: high}, value: 5}",
    );
    assert_eq!(letters(&rig), "r");
    assert_eq!(on_workload(&mut rig, |rig| rig.document()["spec"]["priority"].take()), 5);
    let of_holder = |rig: &mut Rig| rig.on("jobs/holder", |rig| on_workload(rig, |rig| rig.conditions()));
    assert_eq!(of_holder(&mut rig), "Preempted");
    rig.exit_all(0);
    rig.wait(60);
    assert_eq!(of_holder(&mut rig), "QuotaReserved Admitted");
}

#[test]
fn a_pod_of_a_higher_priority_class_preempts_unless_its_class_says_never() {
    let mut rig = Rig::new(&[("east", 1)]);
    rig.apply(&priority_class("low", "value: -5, globalDefault: true"));
    rig.apply(&priority_class("polite", "value: 20, preemptionPolicy: Never"));
    rig.apply(&priority_class("high", "value: 10"));
    rig.apply(&job(""));
    rig.apply_other(&named("polite", &with_class(&job(""), "polite")));
    assert_eq!(letters(&rig), "r");
    rig.on("jobs/polite", Rig::delete);
    rig.apply_other(&named("high", &with_class(&job(""), "high")));
    assert_eq!((letters(&rig), rig.on("jobs/high", |rig| letters(rig))), ("q".into(), "r".into()));
}

#[test]
fn a_gate_holds_a_workload_until_it_is_lifted() {
    let gated = job("").replace("containers:", "schedulingGates: [{name: example.com/wait}], containers:");
    let awaiting = with_metadata(&job(""), "annotations: {kueue.x-k8s.io/admission-gated-by: example.com/wait}");
    for (manifest, reason) in [(gated, "SchedulingGated"), (awaiting, "AdmissionGated")] {
        let mut rig = Rig::with_workload(&manifest);
        assert_eq!((letters(&rig), rig.conditions()), (String::new(), reason.into()));
        rig.apply(&job(""));
        assert_eq!((letters(&rig), rig.conditions()), ("r".into(), String::new()));
    }
}

#[test]
fn a_cluster_queue_follows_the_labels_of_namespaces() {
    let mut rig = with_quota(4, "");
    rig.apply(&cluster_queue(4, "namespaceSelector: {matchLabels: {team: a}}"));
    rig.apply(&job(""));
    assert_eq!(rig.conditions(), "NamespaceNotAdmitted");
    rig.apply_other("{apiVersion: v1, kind: Namespace, metadata: {name: ns, labels: {team: a}}}");
    assert_eq!(letters(&rig), "r");
    rig.on("namespaces/ns", Rig::delete);
    rig.apply(&named("later", &job("")));
    assert_eq!(rig.conditions(), "NamespaceNotAdmitted");
}

#[test]
fn deleting_a_stopped_local_queue_releases_nothing() {
    let mut rig = with_quota(4, "");
    rig.apply("{apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: l}, spec: {clusterQueue: q, stopPolicy: Hold}}");
    rig.apply(&with_metadata(&job(""), "labels: {kueue.x-k8s.io/queue-name: l}"));
    rig.on("localqueues/l", Rig::delete);
    assert_eq!((letters(&rig), rig.conditions()), (String::new(), "LocalQueueNotFound".into()));
}

#[test]
fn an_elastic_job_starts_with_its_minimum() {
    let mut rig = Rig::new(&[("east", 3)]);
    rig.apply(&training_job(
        "PyTorchJob",
        "Worker:5",
        "nprocPerNode: '2', elasticPolicy: {minReplicas: 4, maxReplicas: 5}",
    ));
    assert_eq!(letters(&rig), "qqqqq");
    rig.patch("{elasticPolicy: {minReplicas: 2}}");
    assert_eq!(letters(&rig), "rrrqq");
    let variables = rig.pod(rig.members()[0]).containers.remove(0).env;
    assert!(variables.iter().any(|it| (it.name(), it.value()) == ("PET_NPROC_PER_NODE", "2")));
}
