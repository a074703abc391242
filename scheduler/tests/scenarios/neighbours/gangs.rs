//! Gangs whose members have rules about each other, or about other pods.

use muster_model::gang;

use super::{HOST, PORT_80, apart, exclusive, near, pod, term, zoned};
use crate::harness::{TestCell, cores_with, gang_of, member_of, node};

#[test]
fn a_gang_that_needs_a_node_for_each_member_starts_whole_or_not_at_all() {
    for fields in [&*apart(&term("x", HOST)), PORT_80] {
        let mut cell = TestCell::new("", &[node("n", 8, "count: 2")]);
        let jobs = cell.submit_pods("q", gang_of("g", 3, pod("x", "N", fields), &[]));
        cell.settle();
        assert_eq!((cell.states(&jobs), cell.reserving_gangs().len()), ("qqq".into(), 0));
        cell.add_nodes(&node("third", 8, ""));
        cell.settle();
        assert_eq!(cell.states(&jobs), "rrr");
    }
}

#[test]
fn members_follow_the_member_that_they_want_to_be_near() {
    let mut cell = TestCell::new("", &zoned(&[("a1", 4), ("b1", 8)]));
    let follower = member_of("g", 2, cores_with(2, "N", &near(&term("leader", "zone"))), &[]);
    let jobs = cell.submit("q", vec![follower, member_of("g", 2, pod("leader", "N", ""), &[])]);
    cell.settle();
    assert_eq!(cell.nodes_of(&jobs), ["a1", "a1"]);
}

#[test]
fn each_part_of_a_gang_gets_a_zone_that_holds_it() {
    let mut cell = TestCell::new("", &zoned(&[("a1", 1), ("b1", 2), ("b2", 1), ("c1", 3)]));
    let jobs =
        cell.submit("q", ["p", "p", "p", "q", "q", "q"].map(|part| member_of("g", 6, exclusive(part), &[])).into());
    cell.settle();
    assert_eq!(cell.nodes_of(&jobs).join(" "), "b2 b1 b1 c1 c1 c1");
}

#[test]
fn a_gang_finds_the_one_rack_of_many_that_has_enough_nodes() {
    let racks = (0..20).map(|rack| node(&format!("alone{rack}"), 2, &format!("labels: {{rack: r{rack}}}")));
    let mut cell =
        TestCell::new("", &racks.chain([node("pair", 8, "count: 2, labels: {rack: last}")]).collect::<Vec<_>>());
    let member = pod("x", "N", &apart(&term("x", HOST)));
    let jobs = cell.submit("q", gang_of("g", 2, member, &[(gang::REQUIRED_TOPOLOGY, "rack")]));
    cell.settle();
    assert_eq!(cell.states(&jobs), "rr");
}

#[test]
fn a_gang_that_its_labels_keep_waiting_holds_up_no_gang_of_its_shape() {
    let mut cell = TestCell::new("disableGangReservations: true", &zoned(&[("a1", 8)]));
    cell.submit("other", vec![pod("guard", "N", &apart(&term("x", "zone")))]);
    cell.settle();
    let jobs = cell.submit("q", ["x", "y"].map(|app| gang_of(app, 2, pod(app, "N", ""), &[])).concat());
    cell.settle();
    assert_eq!(cell.states(&jobs), "qqrr");
}

#[test]
fn a_reservation_holds_the_nodes_that_the_rules_allow() {
    let mut cell = TestCell::new("", &zoned(&[("a1", 8), ("b1", 1), ("c1", 1), ("d1", 1), ("e1", 1)]));
    let busy = [("b", 400), ("c", 100), ("d", 200), ("e", 300)].map(|(zone, seconds)| {
        cores_with(1, "N", &format!("nodeSelector: {{zone: {zone}}}, activeDeadlineSeconds: {seconds}"))
    });
    let busy = cell.submit("other", busy.into());
    cell.settle();
    let gang = cell.submit("q", gang_of("g", 3, pod("x", "N", &apart(&term("x", HOST))), &[]));
    cell.settle();
    assert_eq!(cell.reserving_gangs(), ["g"]);
    assert!(cell.explain(gang[0]).iter().any(|reason| reason.text.contains("room by 1970-01-01T00:03:20Z")));

    cell.succeed(&busy[1..2]);
    let small = cell.submit("other", vec![cores_with(1, "N", "nodeSelector: {zone: c}")]);
    cell.settle();
    cell.succeed(&busy[2..3]);
    cell.settle();
    assert_eq!((cell.nodes_of(&gang).join(" "), cell.states(&small)), ("c1 d1 a1".into(), "q".into()));
}
