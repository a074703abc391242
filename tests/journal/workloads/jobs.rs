//! Jobs whose course depends on the scheduler, on executors' liveness or on what the fold does with their records.
//! `World::letters` has a letter for each job's state: `q` for queued, `r` for one with a run, and `c` for cancelled.

use muster_proto::v1;
use rand::prelude::*;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use super::Rig;
use super::manifests::{job, job_with_pod};
use crate::world::cancel;

#[test]
fn a_job_that_asks_for_a_topology_starts_whole() {
    let mut rig = Rig::new(&[("east", 2)]);
    rig.apply(&job_with_pod(
        "completions: 3, parallelism: 3",
        "Never",
        "annotations: {kueue.x-k8s.io/podset-required-topology: rack}",
    ));
    assert_eq!(rig.world.letters(&rig.members()), "qqq");
    rig.patch("{parallelism: 2}");
    assert_eq!(rig.world.letters(&rig.members()), "rr");
}

#[test]
fn a_silent_cluster_keeps_its_part_in_the_total() {
    let mut rig = Rig::new(&[("east", 2), ("west", 2)]);
    rig.apply(&job("completions: 5, parallelism: 5"));
    let member_on = |rig: &Rig, cluster: &str| {
        rig.members().into_iter().find(|&id| rig.world.nodes_of(&[id]) == [cluster]).unwrap()
    };
    rig.exit(member_on(&rig, "west"), 0);
    rig.world.clock += 3_000_000;
    rig.hear_from("east");
    rig.wait(1000);
    rig.exit(member_on(&rig, "east"), 0);
    let cluster_statuses = |rig: &Rig| {
        let summarize = |cluster: &Value| json!(["name", "stale", "active", "succeeded"].map(|key| &cluster[key]));
        rig.status()["clusters"].as_array().unwrap().iter().map(summarize).collect::<Value>()
    };
    assert_eq!(cluster_statuses(&rig), json!([["east", false, 1, 1], ["west", true, 2, 1]]));
    rig.exit(member_on(&rig, "east"), 0);
    assert_eq!((rig.status_fields("active succeeded"), rig.conditions()), ("2 3".into(), String::new()));
    rig.hear_from("west");
    assert_eq!(cluster_statuses(&rig), json!([["east", false, 0, 2], ["west", false, 2, 1]]));
    for member in rig.members() {
        rig.exit(member, 0);
    }
    assert_eq!(rig.status()["conditions"][0]["message"], "Completed in east,west");
}

#[test]
fn deleting_a_job_cancels_its_members_and_a_missing_queue_holds_a_job() {
    let mut rig = Rig::with_workload(&job("parallelism: 2"));
    let members = rig.members();
    rig.change(v1::ObjectChange { delete: true, ..Default::default() });
    assert_eq!(rig.world.letters(&members), "cc");
    rig.world.write(v1::record::Body::DeleteQueue(v1::DeleteQueue { name: "q".into() })).unwrap();
    rig.apply(&job(""));
    assert_eq!(rig.conditions(), "QueueNotFound");
    rig.world.submit("q", Vec::new());
    rig.settle();
    assert_eq!((rig.members().len(), rig.conditions()), (1, String::new()));
}

#[test]
fn whatever_happens_each_index_succeeds_once_and_the_window_holds() {
    for seed in 0..12 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut parallelism = 3;
        let mut succeeded = Vec::new();
        let limit = *["backoffLimit: 999", "backoffLimitPerIndex: 99"].choose(&mut random).unwrap();
        let mut rig = Rig::new(&[("east", 2), ("west", 2)]);
        rig.apply(&job_with_pod(
            &format!("completions: 12, parallelism: 3, completionMode: Indexed, {limit}"),
            ["Never", "OnFailure"][seed as usize % 2],
            "",
        ));
        while rig.conditions() != "CompletionsReached" {
            let leased = rig.leased_members().into_iter().choose(&mut random);
            match (random.random_range(0..10), leased) {
                (0..4, Some(member)) => {
                    succeeded.push(rig.spec(member).membership.unwrap().index);
                    rig.exit(member, 0);
                }
                (4, Some(member)) => rig.exit(member, 1),
                (5, Some(member)) => drop(rig.world.write(cancel("q", &[member]))),
                (6, _) => {
                    parallelism = random.random_range(0..6);
                    rig.patch(&format!("{{parallelism: {parallelism}}}"));
                }
                (7, _) => rig.patch(&format!("{{suspend: {}}}", random.random_bool(0.2))),
                _ => rig.world.clock += 100_000,
            }
            rig.hear_from("east");
            rig.hear_from("west");
            assert!(rig.members().len() <= parallelism && rig.world.entries.len() < 5000, "seed {seed}");
            assert_eq!(
                rig.status_fields("active succeeded"),
                format!("{} {}", rig.members().len(), succeeded.len()),
                "seed {seed}"
            );
        }
        succeeded.sort_unstable();
        assert_eq!(succeeded, Vec::from_iter(0..12), "seed {seed}");
    }
}

#[test]
fn a_member_that_no_node_could_hold_waits() {
    let rig = Rig::with_workload(&job("").replace("cpu: 1", "cpu: 65"));
    assert_eq!((rig.conditions(), rig.world.letters(&rig.members())), (String::new(), "q".into()));
}

#[test]
fn a_job_past_its_deadline_loses_its_members_and_is_deleted_after_its_ttl() {
    let mut rig = Rig::with_workload(&job("parallelism: 2, activeDeadlineSeconds: 100, ttlSecondsAfterFinished: 5"));
    let members = rig.members();
    rig.wait(100);
    assert_eq!(rig.world.letters(&members), "cc");
    rig.wait(5);
    assert!(rig.document().is_null());
}

#[test]
fn a_failed_runs_exit_code_and_message_reach_its_job() {
    let policy = "podFailurePolicy: {rules: [{action: FailJob, onExitCodes: {operator: In, values: [3]}}]}";
    let mut rig = Rig::with_workload(&job(policy));
    rig.exit(rig.members()[0], 3);
    assert_eq!(rig.conditions(), "PodFailurePolicy");
    assert_eq!(
        rig.status()["conditions"][0]["message"],
        "Failed in east: A pod failed with exit code 3 matching FailJob rule at index 0: code 3"
    );
}
