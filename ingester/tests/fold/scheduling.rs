//! Who starts, where, and at whose cost.

use muster_model::job::JobState;
use muster_proto::api::JobSubmitRequestItem;
use muster_proto::v1::run_report::Kind;

use crate::world::{World, item, report};

fn with_nodes(nodes: &str) -> World {
    let mut world = World::new("");
    world.put_nodes(nodes);
    world
}

#[test]
fn shares_follow_the_priority_factors() {
    let mut world = with_nodes("{name: n, allocatable: {cpu: 16, memory: 256Gi}}");
    world.put_queue("{name: light, priorityFactor: 3}");
    let [heavy, light] = ["heavy", "light"].map(|queue| world.submit(queue, vec![item("", ""); 20]));
    world.settle();
    assert_eq!((world.running(&heavy[..12]), world.running(&light[..4])), (12, 4));
}

#[test]
fn shares_follow_the_dominant_resource() {
    let mut world = with_nodes("{name: n, allocatable: {cpu: 9, memory: 18Gi}}");
    let a = world.submit("a", vec![item("cpu: 1, memory: 4Gi", ""); 9]);
    let b = world.submit("b", vec![item("cpu: 3, memory: 1Gi", ""); 9]);
    world.settle();
    assert_eq!((world.running(&a), world.running(&b)), (3, 2));
}

#[test]
fn lower_priority_numbers_go_first_and_a_misfit_is_passed_over() {
    let mut world = with_nodes("{name: n, allocatable: {cpu: 8, memory: 64Gi}}");
    let job = |(cpu, priority)| JobSubmitRequestItem { priority, ..item(&format!("cpu: {cpu}"), "") };
    let jobs = world.submit("q", [(6, 5.0), (4, 1.0), (2, 9.0)].map(job).into());
    world.settle();
    assert_eq!(world.nodes_of(&jobs), ["-", "n", "n"]);
}

#[test]
fn selectors_taints_and_named_resources_choose_the_node() {
    let mut world = with_nodes(
        "{name: tainted, taints: [{key: special, effect: NoSchedule}], allocatable: {cpu: 1, memory: 8Gi}},
         {name: plain, allocatable: {cpu: 3, memory: 8Gi}},
         {name: ssd, labels: {disk: ssd}, allocatable: {cpu: 4, memory: 8Gi}},
         {name: fpga, allocatable: {cpu: 5, memory: 8Gi, example.com/fpga: 1}}",
    );
    let tolerant = item("", "tolerations: [{key: special, operator: Exists}]");
    let fpga = item("example.com/fpga: 1", "");
    let jobs =
        world.submit("q", vec![item("", ""), tolerant, item("", "nodeSelector: {disk: ssd}"), fpga.clone(), fpga]);
    world.settle();
    assert_eq!(world.nodes_of(&jobs), ["plain", "tainted", "ssd", "fpga", "-"]);
}

#[test]
fn an_urgent_job_takes_only_the_least_urgent_preemptible_runs_that_it_needs() {
    let mut world = with_nodes("{name: n, allocatable: {cpu: 4, memory: 64Gi}}");
    let classes = ["steady", "low", "low", "middle"];
    let held = world.submit("a", classes.map(|class| item("", &format!("priorityClassName: {class}"))).into());
    world.settle();
    world.submit("b", vec![item("cpu: 2", "")]);
    world.settle();
    assert_eq!(world.nodes_of(&held), ["n", "-", "-", "n"]);
    assert!(world.story("a").ends_with("preempted failed preempted failed"));

    let too_large = world.submit("b", vec![item("cpu: 2", "")]);
    assert_eq!((world.settle(), world.job(too_large[0]).state), (vec![], JobState::Queued));
}

#[test]
fn a_deep_backlog_is_leased_in_order() {
    let mut world = with_nodes("{name: n, allocatable: {cpu: 2500, memory: 8Ti}}");
    let jobs = world.submit("q", vec![item("memory: 1Mi, ephemeral-storage: 1", ""); 6000]);
    assert!(world.settle().iter().map(|decision| decision.job).eq(jobs[..2500].iter().copied()));
    world.write(report(jobs[7].run(1), Kind::Returned)).unwrap();
    world.write(report(jobs[8].run(1), Kind::Succeeded)).unwrap();
    assert!(world.settle().iter().map(|decision| decision.job).eq([jobs[7], jobs[2500]]));
}
