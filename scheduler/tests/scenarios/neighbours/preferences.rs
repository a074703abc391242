//! What guides a job's choice among the nodes that it may use, and never keeps it waiting.

use muster_model::job::{NodeId, NodeLocation};
use muster_model::retry::next_shape;
use muster_proto::api::JobSubmitRequestItem;
use muster_proto::v1::{Obstacle, Retry};

use super::{HOST, pod, spread, term, zoned};
use crate::harness::{TestCell, node};

const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

fn placed(jobs: Vec<JobSubmitRequestItem>) -> String {
    let mut cell = TestCell::new("", &zoned(&[("a1", 2), ("b1", 3), ("c1", 4)]));
    let jobs = cell.submit_pods("q", jobs);
    cell.settle();
    cell.nodes_of(&jobs).join(" ")
}

fn preferring_zones(weights: &[(&str, u32)]) -> JobSubmitRequestItem {
    let term = |(zone, weight): &(&str, u32)| {
        format!(
            "{{weight: {weight}, preference: {{matchExpressions: [{{key: zone, operator: In, values: [{zone}]}}]}}}}"
        )
    };
    let terms: Vec<_> = weights.iter().map(term).collect();
    pod("x", "N", &format!("affinity: {{nodeAffinity: {{{PREFERRED}: [{}]}}}}", terms.join(",")))
}

#[test]
fn preferred_nodes_fill_in_the_order_of_their_weights() {
    assert_eq!(placed(vec![preferring_zones(&[("b", 1), ("c", 2)]); 8]), "c1 c1 c1 c1 b1 b1 b1 a1");
}

#[test]
fn preferred_pod_affinity_attracts_and_anti_affinity_disperses() {
    let preferring = |app, kind| {
        pod(
            app,
            "N",
            &format!(
                "affinity: {{{kind}: {{{PREFERRED}: [{{weight: 5, podAffinityTerm: {{{}}}}}]}}}}",
                term("x", HOST)
            ),
        )
    };
    assert_eq!(placed(vec![pod("x", "N", "nodeSelector: {zone: c}"), preferring("y", "podAffinity")]), "c1 c1");
    assert_eq!(placed(vec![preferring("x", "podAntiAffinity"); 4]), "a1 b1 c1 a1");
}

#[test]
fn spread_that_may_be_broken_is_kept_while_there_is_room() {
    let fields = spread(&term("x", "zone")).replace("DoNotSchedule", "ScheduleAnyway");
    assert_eq!(placed(vec![pod("x", "N", &fields); 9]), "a1 b1 c1 a1 b1 c1 b1 c1 c1");
}

#[test]
fn a_node_that_prefers_no_pods_is_used_last() {
    let reluctant = node("reluctant", 2, "taints: [{key: idle, effect: PreferNoSchedule}]");
    let mut cell = TestCell::new("", &[reluctant, node("willing", 3, "")]);
    let tolerant = pod("x", "N", "tolerations: [{key: idle, operator: Exists}]");
    let jobs = cell.submit("q", [vec![tolerant], vec![pod("x", "N", ""); 4]].concat());
    cell.settle();
    assert_eq!(cell.nodes_of(&jobs).join(" "), "reluctant willing willing willing reluctant");
}

#[test]
fn a_job_leaves_the_places_where_it_could_not_start_whatever_it_prefers() {
    let after = |obstacles: &[(&str, &str, Obstacle)]| {
        let mut cell = TestCell::new("", &zoned(&[("a1", 2), ("b1", 3)]));
        cell.add_nodes_of("second", &node("far", 4, "taints: [{key: idle, effect: PreferNoSchedule}]"));
        let job = cell.submit_reshaped("q", preferring_zones(&[("a", 100)]), |shape| {
            for &(executor, node, obstacle) in obstacles {
                let place =
                    NodeLocation { id: NodeId(0), executor: executor.into(), node: node.into(), pool: "".into() };
                *shape = next_shape(shape, &place, Retry { obstacle: obstacle.into(), ..Default::default() });
            }
        });
        cell.settle();
        cell.nodes_of(&[job]).remove(0)
    };
    let on_node = ("cluster", "a1", Obstacle::OnNode);
    let in_cluster = ("cluster", "a1", Obstacle::InCluster);
    let on_far = ("second", "far", Obstacle::OnNode);
    assert_eq!([after(&[on_node]), after(&[in_cluster]), after(&[in_cluster, on_far])], ["b1", "far", "a1"]);
    assert_eq!(after(&[[on_node].as_slice(), &[on_far; 16]].concat()), "a1");
}
