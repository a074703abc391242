//! The rules that keep a lone job off a node.

use muster_proto::api::JobSubmitRequestItem;

use super::{HOST, PORT_80, apart, exclusive, labelled, near, pod, spread, term, zoned};
use crate::harness::{TestCell, node};

/// Submits the jobs to a fleet of two zones, in which the first node is the fullest, and returns their nodes.
fn placed(jobs: Vec<JobSubmitRequestItem>) -> String {
    let mut cell = TestCell::new("", &zoned(&[("a1", 4), ("a2", 5), ("b1", 6)]));
    let jobs = cell.submit("q", jobs);
    cell.settle();
    cell.nodes_of(&jobs).join(" ")
}

fn in_namespace(namespace: &str, job: JobSubmitRequestItem) -> JobSubmitRequestItem {
    JobSubmitRequestItem { namespace: namespace.into(), ..job }
}

#[test]
fn anti_affinity_gives_each_pod_a_domain_and_the_rest_wait_for_one() {
    assert_eq!(placed(vec![pod("x", "N", &apart(&term("x", HOST))); 4]), "a1 a2 b1 -");
    let mut cell = TestCell::new("", &zoned(&[("a1", 4), ("a2", 4), ("b1", 4)]));
    let jobs = cell.submit("q", vec![pod("x", "N", &apart(&term("x", "zone"))); 3]);
    cell.settle();
    assert_eq!(cell.nodes_of(&jobs), ["a1", "b1", "-"]);
    cell.succeed(&jobs[1..2]);
    cell.settle();
    assert_eq!(cell.nodes_of(&jobs), ["a1", "-", "b1"]);
}

#[test]
fn a_running_pods_anti_affinity_keeps_away_only_what_it_selects() {
    let guard = pod("guard", "N", &apart(&term("x", "zone")));
    assert_eq!(placed(vec![guard, pod("x", "N", ""), pod("y", "N", "")]), "a1 b1 a1");
}

#[test]
fn a_job_that_its_labels_keep_waiting_holds_up_no_job_of_its_shape() {
    let mut cell = TestCell::new("", &[node("first", 2, "labels: {zone: a}"), node("second", 8, "pool: later")]);
    cell.submit("other", vec![pod("guard", "N", &apart(&term("x", "zone")))]);
    cell.settle();
    let jobs = cell.submit("q", ["x", "x", "y", "x", "z"].map(|app| pod(app, "N", "")).into());
    cell.round();
    assert_eq!(cell.nodes_of(&jobs), ["second", "second", "first", "second", "second"]);
}

#[test]
fn a_term_sees_its_own_namespace_unless_it_names_others() {
    let beside = |more: &str| {
        let shy = pod("y", "N", &apart(&format!("{}, {more}", term("x", "zone"))));
        placed(vec![in_namespace("theirs", pod("x", "N", "")), in_namespace("ours", shy)])
    };
    assert_eq!(beside(""), "a1 a1");
    assert_eq!(beside("namespaces: [theirs]"), "a1 b1");
    assert_eq!(beside("namespaceSelector: {}"), "a1 b1");
    assert_eq!(beside("namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ours}}"), "a1 a1");
}

#[test]
fn affinity_waits_for_its_pod_unless_it_is_for_its_own_kind() {
    let follower = || pod("y", "N", &near(&term("x", "zone")));
    assert_eq!(placed(vec![follower()]), "-");
    assert_eq!(placed(vec![follower(), pod("x", "N", "nodeSelector: {zone: b}")]), "b1 b1");
    // The first of a kind takes the domain with the most room.
    assert_eq!(placed(vec![pod("x", "N", &near(&term("x", HOST))); 7]), "b1 b1 b1 b1 b1 b1 -");
}

#[test]
fn groups_of_one_shape_get_a_zone_each_by_their_label_keys() {
    assert_eq!(placed(["p", "q", "r", "q", "p"].map(exclusive).into()), "a1 b1 - b1 a1");
}

#[test]
fn spread_evens_out_the_domains_that_its_policies_count() {
    let three = |more: &str, fields: &str| {
        placed(vec![pod("x", "N", &format!("{}, {fields}", spread(&format!("{}, {more}", term("x", "zone"))))); 3])
    };
    assert_eq!(three("", ""), "a1 b1 a1");
    assert_eq!(three("minDomains: 3", ""), "a1 b1 -");
    assert_eq!(three("", "nodeSelector: {zone: a}"), "a1 a1 a1");
    assert_eq!(three("nodeAffinityPolicy: Ignore", "nodeSelector: {zone: a}"), "a1 - -");

    let by_version = pod("x", "N", &spread(&format!("{}, matchLabelKeys: [version]", term("x", "zone"))));
    assert_eq!(placed(["1", "2", "2"].map(|v| labelled(by_version.clone(), "version", v)).into()), "a1 a1 b1");

    for (policy, states) in [("Ignore", "rq"), ("Honor", "rr")] {
        let tainted = node("b1", 4, "labels: {zone: b}, taints: [{key: special, effect: NoSchedule}]");
        let mut cell = TestCell::new("", &[node("a1", 4, "labels: {zone: a}"), tainted, node("nowhere", 2, "")]);
        let fields = spread(&format!("{}, nodeTaintsPolicy: {policy}", term("x", "zone")));
        let jobs = cell.submit("q", vec![pod("x", "N", &fields); 2]);
        cell.settle();
        assert_eq!(cell.states(&jobs), states);
    }
}

#[test]
fn a_host_port_is_held_by_one_pod_for_each_protocol_and_address() {
    let on = |more: &str| pod("x", "N", &PORT_80.replace("hostPort: 80", &format!("hostPort: 80, {more}")));
    let jobs = [on("hostIP: 10.0.0.1"), on("hostIP: 10.0.0.2"), on("protocol: UDP"), on(""), on(""), on("")];
    assert_eq!(placed(jobs.into()), "a1 a1 a1 a2 b1 -");
}

#[test]
fn two_executors_share_a_zone_and_never_a_host() {
    for (key, states) in [("zone", "rq"), (HOST, "rr")] {
        let mut cell = TestCell::new("", &zoned(&[("a1", 4)]));
        cell.add_nodes_of("second", &zoned(&[("a1", 4)])[0]);
        let jobs = cell.submit("q", vec![pod("x", "N", &apart(&term("x", key))); 2]);
        cell.settle();
        assert_eq!(cell.states(&jobs), states);
    }
}

#[test]
fn a_job_that_is_tied_to_an_executor_waits_for_its_nodes() {
    let mut cell = TestCell::new("", &[node("near", 4, "")]);
    cell.add_nodes_of("second", &node("far", 1, ""));
    let jobs = [(); 2].map(|()| cell.submit_reshaped("q", pod("x", "N", ""), |shape| shape.executor = "second".into()));
    cell.settle();
    assert_eq!(cell.nodes_of(&jobs), ["far", "-"]);
    assert!(cell.explain(jobs[1]).iter().any(|reason| reason.text.contains("its tie to executor \"second\"")));
}

#[test]
fn rules_hold_again_after_a_long_time_without_any() {
    let mut cell = TestCell::new("", &zoned(&[("a1", 1000), ("b1", 2000)]));
    let shy = || vec![pod("y", "N", &apart(&term("x", "zone")))];
    let first = cell.submit("q", shy());
    cell.settle();
    cell.succeed(&first);
    let crowd = cell.submit("q", vec![pod("x", "N", ""); 400]);
    cell.settle();
    cell.succeed(&crowd[1..]);
    cell.settle();
    let second = cell.submit("q", shy());
    cell.settle();
    assert_eq!(cell.nodes_of(&second), ["b1"]);
}
