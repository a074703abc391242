//! JobSets, which run as the Jobs that they create.

use std::collections::BTreeSet;

use muster_model::files;
use muster_proto::v1::NodeChanges;
use muster_proto::v1::record::Body;
use serde_json::json;

use super::Rig;
use super::manifests::{job_set, replicated_job, with_metadata};
use crate::world::node;

/// Returns a JobSet with the Job `s-lead-0`, and the Jobs `s-work-0` and `s-work-1` of two pods each.
fn lead_and_workers(worker_fields: &str, spec: &str) -> String {
    job_set(&[replicated_job("lead", 1, ""), replicated_job("work", 2, &format!("replicas: 2, {worker_fields}"))], spec)
}

fn end(rig: &mut Rig, job: &str, exit_code: i32) {
    rig.on(&format!("jobs/s-{job}"), |rig| match exit_code {
        0 => rig.exit_all(0),
        _ => rig.exit(rig.members()[0], exit_code),
    });
}

fn uid(rig: &mut Rig, job: &str) -> String {
    rig.on(&format!("jobs/s-{job}"), |rig| rig.document()["metadata"]["uid"].to_string())
}

#[test]
fn its_pods_know_who_they_are_and_it_completes_with_all_of_its_jobs() {
    let mut rig =
        Rig::with_workload(&lead_and_workers("", "coordinator: {replicatedJob: lead}, ttlSecondsAfterFinished: 9"));
    assert_eq!((rig.names("jobs"), rig.names("services")), ("s-lead-0 s-work-0 s-work-1".into(), "s".into()));
    let (spec, pod) = rig.on("jobs/s-work-1", |rig| (rig.spec(rig.member("1")), rig.pod(rig.member("1"))));
    assert_eq!((pod.hostname(), pod.subdomain()), ("s-work-1-1", "s"));
    for (label, value) in
        [("job-index", "1"), ("job-global-index", "2"), ("global-replicas", "3"), ("coordinator", "s-lead-0-0.s")]
    {
        assert_eq!(spec.labels[&format!("jobset.sigs.k8s.io/{label}")], value);
    }
    assert_eq!(spec.membership.unwrap().services.len(), 1);
    end(&mut rig, "lead-0", 0);
    end(&mut rig, "work-0", 0);
    let workers = json!({"name": "work", "ready": 0, "succeeded": 1, "failed": 0, "active": 1, "suspended": 0});
    assert_eq!((rig.conditions(), &rig.status()["replicatedJobsStatus"][1]), (String::new(), &workers));
    end(&mut rig, "work-1", 0);
    assert_eq!((rig.conditions(), rig.status_fields("terminalState")), ("AllJobsCompleted".into(), "Completed".into()));
    rig.wait(10);
    assert_eq!([rig.names("jobsets"), rig.names("jobs"), rig.names("services")], ["", "", ""]);
}

#[test]
fn its_success_policy_ends_it_early_and_stops_the_other_jobs() {
    for (policy, first) in [("operator: All, targetReplicatedJobs: [lead]", "lead-0"), ("operator: Any", "work-1")] {
        let mut rig = Rig::with_workload(&lead_and_workers("", &format!("successPolicy: {{{policy}}}")));
        end(&mut rig, first, 0);
        assert_eq!((rig.conditions(), rig.names("jobs")), ("AllJobsCompleted".into(), format!("s-{first}")));
    }
}

#[test]
fn a_failed_job_fails_it_or_restarts_all_jobs_up_to_its_limit() {
    let mut rig = Rig::with_workload(&lead_and_workers("", ""));
    end(&mut rig, "work-0", 1);
    assert_eq!((rig.conditions(), rig.names("jobs")), ("FailedJobs".into(), "s-work-0".into()));

    let mut rig = Rig::with_workload(&lead_and_workers("", "failurePolicy: {maxRestarts: 1}"));
    let first_lead = uid(&mut rig, "lead-0");
    end(&mut rig, "work-0", 1);
    assert_eq!((rig.conditions(), rig.status_fields("restarts")), ("DefaultFailurePolicy".into(), "1".into()));
    assert_ne!(uid(&mut rig, "lead-0"), first_lead);
    end(&mut rig, "lead-0", 1);
    assert_eq!(rig.conditions(), "ReachedMaxRestarts");
}

#[test]
fn the_first_failure_rule_that_matches_decides() {
    let rules = "{action: FailJobSet, onJobFailureReasons: [DeadlineExceeded]}, \
                 {action: FailJobSet, onJobFailureMessagePatterns: ['code 4\\d']}, \
                 {action: RestartJob, targetReplicatedJobs: [work]}, {action: RestartJobSetAndIgnoreMaxRestarts}";
    let mut rig =
        Rig::with_workload(&lead_and_workers("", &format!("failurePolicy: {{maxRestarts: 1, rules: [{rules}]}}")));
    let before = [uid(&mut rig, "work-0"), uid(&mut rig, "work-1")];
    end(&mut rig, "work-1", 1);
    assert!(uid(&mut rig, "work-0") == before[0] && uid(&mut rig, "work-1") != before[1]);
    assert_eq!(rig.status()["replicatedJobsStatus"][1]["jobRestarts"], json!([0, 1]));
    end(&mut rig, "lead-0", 1);
    assert_eq!(rig.status_fields("restarts restartsCountTowardsMax"), "1 0");
    end(&mut rig, "lead-0", 42);
    assert_eq!(rig.conditions(), "FailJobSetFailurePolicyAction");
}

#[test]
fn later_jobs_wait_for_earlier_ones_and_stay_on_their_cluster() {
    for (fields, spec, waits_for_completion) in [
        ("dependsOn: [{name: lead, status: Complete}]", "", true),
        ("dependsOn: [{name: lead, status: Ready}]", "", false),
        ("", "startupPolicy: {startupPolicyOrder: InOrder}", false),
    ] {
        let mut rig = Rig::new(&[("west", 2)]);
        rig.apply(&lead_and_workers(fields, spec));
        rig.add_cluster("east", 16);
        assert_eq!(rig.names("jobs"), "s-lead-0");
        rig.on("jobs/s-lead-0", Rig::run_all);
        assert_eq!(rig.names("jobs") == "s-lead-0", waits_for_completion);
        end(&mut rig, "lead-0", 0);
        let nodes =
            ["jobs/s-work-0", "jobs/s-work-1"].map(|job| rig.on(job, |rig| rig.world.nodes_of(&rig.leased_members())));
        assert_eq!(nodes.concat(), ["west", "west"]);
    }
}

#[test]
fn suspending_it_stops_its_pods_and_keeps_what_has_succeeded() {
    let mut rig = Rig::with_workload(&lead_and_workers("", ""));
    rig.on("jobs/s-work-0", |rig| rig.exit(rig.member("0"), 0));
    rig.patch("{suspend: true}");
    assert_eq!(
        (rig.conditions(), rig.on("jobs/s-work-1", |rig| rig.member_names())),
        ("SuspendedJobs".into(), String::new())
    );
    rig.patch("{suspend: false}");
    assert_eq!(["jobs/s-work-0", "jobs/s-work-1"].map(|job| rig.on(job, |rig| rig.member_names())), ["1", "0 1"]);
}

/// Returns a rig with one cluster, whose four nodes have so many cores and a rack each.
fn with_racks(cores: u32) -> Rig {
    let mut rig = Rig::new(&[]);
    let in_rack = |number| node(&format!("n{number}"), cores, &format!("labels: {{rack: r{number}}}"));
    let put = files::nodes::parse(format!("nodes: [{}]", [0, 1, 2, 3].map(in_rack).join(",")).as_bytes()).unwrap();
    rig.world.write(Body::NodeChanges(NodeChanges { executor: "east".into(), put, removed: Vec::new() })).unwrap();
    rig.hear_from("east");
    rig
}

#[test]
fn each_slice_of_a_job_is_within_one_domain() {
    let mut rig = with_racks(3);
    let slices = "kueue.x-k8s.io/podset-slice-required-topology: rack, kueue.x-k8s.io/podset-slice-size: '2'";
    let metadata = format!("template: {{metadata: {{annotations: {{{slices}}}}}, spec: {{restartPolicy");
    rig.apply(&job_set(&[replicated_job("w", 8, "").replace("template: {spec: {restartPolicy", &metadata)], ""));
    let nodes = rig.on("jobs/s-w-0", |rig| rig.world.nodes_of(&rig.leased_members()));
    assert!(nodes.len() == 8 && nodes.chunks(2).all(|slice| slice[0] == slice[1]), "{nodes:?}");
}

#[test]
fn suspending_it_does_not_make_its_owner_the_owner_of_a_job_that_another_user_has_changed() {
    let mut rig = Rig::with_workload(&lead_and_workers("", ""));
    rig.user = "other";
    rig.on("jobs/s-lead-0", |rig| rig.patch("{backoffLimit: 1}"));
    rig.user = "owner";
    rig.patch("{suspend: true}");
    let lead = rig.on("jobs/s-lead-0", |rig| rig.world.state().object(&rig.key).unwrap().unwrap());
    assert!(lead.owner == "other" && lead.manifest.contains(r#""suspend":true"#));
}

#[test]
fn with_an_exclusive_topology_each_job_has_a_domain_to_itself() {
    let mut rig = with_racks(8);
    rig.apply(&with_metadata(
        &lead_and_workers("", ""),
        "annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: rack}",
    ));
    let nodes = ["jobs/s-lead-0", "jobs/s-work-0", "jobs/s-work-1"]
        .map(|job| rig.on(job, |rig| rig.world.nodes_of(&rig.leased_members())));
    assert!(nodes[1..].iter().all(|pair| pair.len() == 2 && pair[0] == pair[1]), "{nodes:?}");
    assert_eq!(BTreeSet::from_iter(nodes.concat()).len(), 3, "{nodes:?}");
}
