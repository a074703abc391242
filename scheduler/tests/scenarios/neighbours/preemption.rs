//! Preemption for, and in spite of, rules about other pods.

use super::{HOST, PORT_80, apart, near, pod, spread, term, zoned};
use crate::harness::{TestCell, cpu_quota, gang_of};

/// Fills a node of three cores with pods of a low class, each with its label and fields, and submits an urgent one.
fn states_after_urgent(running: [(&str, &str); 3], urgent_fields: &str) -> String {
    let mut cell = TestCell::new("", &zoned(&[("a1", 3)]));
    let mut jobs = cell.submit("q", running.map(|(app, fields)| pod(app, "low", fields)).into());
    cell.settle();
    jobs.extend(cell.submit("q", vec![pod("urgent", "N", urgent_fields)]));
    cell.settle();
    cell.states(&jobs)
}

#[test]
fn the_victims_are_the_pods_that_are_in_the_way() {
    let plain = ("other", "");
    assert_eq!(states_after_urgent([("x", ""), ("x", ""), plain], &apart(&term("x", HOST))), "pprr");
    assert_eq!(states_after_urgent([("x", &apart(&term("urgent", "zone"))), plain, plain], ""), "prrr");
    assert_eq!(states_after_urgent([("x", PORT_80), plain, plain], PORT_80), "prrr");
    let at_most_one = spread(&format!("{}, minDomains: 2", term("x", "zone")));
    assert_eq!(states_after_urgent([("x", ""), ("x", ""), plain], &at_most_one), "rprr");
}

#[test]
fn nobody_is_preempted_where_the_job_could_not_start_anyway() {
    let mut cell = TestCell::new("", &zoned(&[("a1", 1), ("a2", 1)]));
    let mut jobs = cell.submit("q", vec![pod("x", "steady", ""), pod("other", "low", "")]);
    cell.settle();
    jobs.extend(cell.submit("q", vec![pod("shy", "N", &apart(&term("x", "zone")))]));
    cell.settle();
    assert_eq!(cell.states(&jobs), "rrq");
}

#[test]
fn the_pod_that_a_job_wants_to_be_near_is_not_its_victim() {
    let fond = near(&term("x", HOST));
    let mut cell = TestCell::new("", &zoned(&[("a1", 4)]));
    let mut jobs = cell.submit("q", ["other", "other", "other", "x"].map(|app| pod(app, "low", "")).into());
    cell.settle();
    jobs.extend(cell.submit("q", gang_of("g", 2, pod("urgent", "N", &fond), &[])));
    cell.settle();
    assert_eq!(cell.states(&jobs), "rpprrr");
}

#[test]
fn a_quota_does_not_spare_a_victim_that_the_gang_must_be_apart_from() {
    let mut cell = TestCell::for_quotas_on("", &zoned(&[("a1", 8)]));
    cell.cluster_queue("q", &cpu_quota("8", "preemption: {withinClusterQueue: LowerPriority}"));
    let mut jobs = cell.submit("q", vec![pod("x", "steady", ""), pod("other", "steady", "")]);
    cell.settle();
    jobs.extend(cell.submit("q", gang_of("g", 2, pod("shy", "N", &apart(&term("x", HOST))), &[])));
    cell.settle();
    assert_eq!(cell.states(&jobs), "qrrr");
}

#[test]
fn no_job_counts_on_a_preemption_that_the_fold_might_refuse() {
    for (victim_fields, later_fields) in [(PORT_80, PORT_80), (&*apart(&term("later", HOST)), "")] {
        let mut cell = TestCell::new("", &zoned(&[("a1", 4)]));
        cell.submit("q", vec![pod("x", "low", victim_fields)]);
        cell.settle();
        let urgent = cell.submit("q", vec![pod("urgent", "H", &apart(&term("x", HOST)))]);
        let jobs = [urgent, cell.submit("q", vec![pod("later", "N", later_fields)])].concat();
        cell.round();
        assert_eq!(cell.states(&jobs), "rq");
        cell.round();
        assert_eq!(cell.states(&jobs), "rr");
    }
}
