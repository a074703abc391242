//! Nodes that leave at a known time, and jobs that are queued again because their node is drained.

use muster_model::node::LEAVES_AT_LABEL;
use muster_proto::v1::record::Body;
use muster_proto::v1::{NodeDeparture, Preempt};

use crate::world::{World, cores, cores_with, gang_of, node};

fn lasting(seconds: u32) -> muster_proto::api::JobSubmitRequestItem {
    cores_with(1, "N", &format!("activeDeadlineSeconds: {seconds}"))
}

fn set_departure(world: &mut World, node: &str, in_seconds: Option<i64>) {
    let at = in_seconds.map(|seconds| world.state().progress.time.plus_seconds(seconds).0);
    world.write(Body::NodeDeparture(NodeDeparture { executor: "cluster".into(), node: node.into(), at })).unwrap();
}

#[test]
fn a_node_takes_only_jobs_that_end_before_it_leaves_and_the_others_wait() {
    let mut world = World::with("", &[node("brief", 8, "")]);
    set_departure(&mut world, "brief", Some(100));
    let mut jobs = world.submit("q", vec![lasting(500), lasting(60)]);
    world.settle();
    assert_eq!(world.letters(&jobs), "qr");

    // The scheduler has found this node for such a job before.
    world.wait(50);
    jobs.extend(world.submit("q", vec![lasting(60), lasting(30)]));
    world.settle();
    assert_eq!(world.letters(&jobs), "qrqr");

    set_departure(&mut world, "brief", None);
    world.settle();
    assert_eq!(world.letters(&jobs), "rrrr");
}

#[test]
fn a_gang_keeps_off_a_node_whose_label_says_that_it_leaves_too_soon() {
    let mut world = World::new("");
    let leaves = world.state().progress.time.0 / 1000 + 100;
    let labels = format!("labels: {{{LEAVES_AT_LABEL}: '{leaves}'}}");
    world.put_nodes(&[node("brief", 2, &labels), node("lasting", 1, "")].join(","));
    let long = world.submit("q", gang_of("long", 2, lasting(500), &[]));
    world.settle();
    assert_eq!(world.letters(&long), "qq");
    let short = world.submit("q", gang_of("short", 2, lasting(50), &[]));
    world.settle();
    assert_eq!(world.letters(&short), "rr");
}

#[test]
fn a_job_that_cannot_be_preempted_can_be_queued_again_with_its_whole_gang() {
    let mut world = World::with("", &[node("a", 1, ""), node("b", 1, "")]);
    let pair = world.submit("q", gang_of("pair", 2, cores(1, "N"), &[]));
    world.settle();
    let preempt = Preempt { queue: "q".into(), jobs: vec![pair[0].into()], ..Default::default() };
    world.write(Body::Preempt(preempt.clone())).unwrap();
    assert_eq!(world.letters(&pair), "rr");
    world.write(Body::Preempt(Preempt { requeue: true, ..preempt })).unwrap();
    assert_eq!(world.letters(&pair), "qq");
    world.settle();
    assert_eq!(world.letters(&pair), "rr");
}
