//! Rules about other pods hold in any history, by the audit's own check, and that check finds each kind of breach.

use std::collections::BTreeSet;

use muster_audit::Check;
use muster_proto::api::JobSubmitRequestItem;
use muster_proto::v1::reason::Code;
use muster_proto::v1::record::Body;
use muster_query::explain::explain;
use muster_scheduler::{Decision, POLICY_VERSION};
use rand::prelude::*;

use super::audit::audit;
use crate::fold::histories::{come_to_rest, seeds};
use crate::random::RandomHistory;
use crate::world::{World, cores_with, node, parse};

/// `World::decide` also checks that a scheduler which starts cold decides the same as one that has followed along.
#[test]
fn random_histories_keep_the_rules_and_leave_nothing_waiting_that_could_start() {
    let mut codes = BTreeSet::new();
    let mut preemptions_for_rules = 0;
    for seed in seeds().step_by(3) {
        let mut history = RandomHistory::with_neighbour_rules(seed);
        for _ in 0..40 {
            for _ in 0..history.pick(&[1, 3]) {
                history.disturb();
            }
            let decisions = history.world.decide();
            let state = history.world.state();
            for victim in decisions.iter().flat_map(Decision::victims) {
                let shape = state.shape(history.world.job(victim.for_job).shape).unwrap();
                preemptions_for_rules += usize::from(shape.constraints.is_some());
            }
            let round = history.world.round_record(&decisions);
            if history.random.random_bool(0.25) {
                history.disturb();
            }
            history.world.write(round).unwrap();
        }
        come_to_rest(&mut history.world);
        assert_eq!(audit(&history.world.entries, &[]).difference, None, "seed {seed}");

        let state = history.world.state();
        let mut waiting = state.list_jobs("", "", None, usize::MAX).unwrap();
        waiting.retain(|listed| listed.job.is_ready());
        let has_reservation = !state.reservations().unwrap().is_empty();
        for listed in waiting.sample(&mut history.random, 20) {
            for reason in explain(state, listed).unwrap().reasons {
                assert!(reason.code() != Code::FitsNow || has_reservation, "seed {seed}: {} could start", listed.id);
                codes.insert(reason.code());
            }
        }
    }
    assert!(preemptions_for_rules > 0);
    for code in
        [Code::HostPort, Code::PodAffinity, Code::PodAntiAffinity, Code::OthersAntiAffinity, Code::TopologySpread]
    {
        assert!(codes.contains(&code), "no history has a job that waits for {code:?}");
    }
}

fn pod(fields: &str) -> JobSubmitRequestItem {
    JobSubmitRequestItem { labels: [("app".into(), "x".into())].into(), ..cores_with(1, "N", fields) }
}

/// Starts two pods, each in a round of its own, and has a faulty scheduler move the second one to the other node.
/// Returns the invariant that the audit finds broken.
fn broken_by_moving(first_fields: &str, second_fields: &str) -> Option<&'static str> {
    let mut world = World::with("", &[node("a", 4, "labels: {zone: a}"), node("b", 4, "labels: {zone: b}")]);
    world.submit("q", vec![pod(first_fields)]);
    world.settle();
    let second = world.submit("other", vec![pod(second_fields)])[0];
    let decisions = world.decide();
    let Body::Round(mut round) = world.round_record(&decisions) else { unreachable!() };
    round.policy_version = POLICY_VERSION + 1;
    round.nodes[0] =
        parse(&format!("{{executor: cluster, name: {}}}", if round.nodes[0].name == "a" { "b" } else { "a" }));
    world.write(Body::Round(round)).unwrap();
    let difference = audit(&world.entries, &[]).difference?;
    assert_eq!((difference.check, difference.job), (Check::Invariant, Some(second)));
    Some(difference.field)
}

#[test]
fn the_audit_finds_a_pod_that_was_placed_against_a_rule() {
    let term = "topologyKey: zone, labelSelector: {matchLabels: {app: x}}";
    let required =
        |kind| format!("affinity: {{{kind}: {{requiredDuringSchedulingIgnoredDuringExecution: [{{{term}}}]}}}}");
    let spread = format!("topologySpreadConstraints: [{{maxSkew: 1, whenUnsatisfiable: DoNotSchedule, {term}}}]");
    let port = "initContainers: [{restartPolicy: Always, ports: [{containerPort: 80, hostPort: 80}]}]";
    assert_eq!(broken_by_moving("", &required("podAntiAffinity")), Some("pod anti-affinity"));
    assert_eq!(broken_by_moving(&required("podAntiAffinity"), ""), Some("pod anti-affinity"));
    assert_eq!(broken_by_moving("", &required("podAffinity")), Some("pod affinity"));
    assert_eq!(broken_by_moving("", &spread), Some("topology spread"));
    assert_eq!(broken_by_moving(port, port), Some("host port"));
    assert_eq!(broken_by_moving("", &spread.replace("DoNotSchedule", "ScheduleAnyway")), None);
}

/// An executor's leases wait for stopping runs by the same check.
#[test]
fn the_fold_refuses_a_lease_for_a_port_or_a_pod_slot_that_is_taken() {
    let port = "initContainers: [{restartPolicy: Always, ports: [{containerPort: 80, hostPort: 80}]}]";
    for (slots, fields) in [(9, port), (1, "")] {
        let mut world = World::with("", &[format!("{{name: n, allocatable: {{cpu: 8, memory: 8Gi, pods: {slots}}}}}")]);
        let jobs = world.submit("q", vec![pod(fields); 2]);
        let place = world.decide()[0].placements()[0].place.clone();
        let both: Vec<_> = jobs.iter().map(|&job| Decision::start([(job, place.clone(), 0)])).collect();
        world.write(world.round_record(&both)).unwrap();
        assert_eq!(world.running(&jobs), 1);
        world.succeed(&jobs[..1]);
        world.settle();
        assert_eq!(world.running(&jobs[1..]), 1);
    }
}
