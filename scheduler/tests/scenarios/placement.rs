//! Which job of a queue goes first, and which node it takes.

use muster_proto::api::JobSubmitRequestItem;

use crate::harness::{TestCell, cores, cpu_quota, gang_of, node, requesting};

#[test]
fn jobs_go_by_priority_and_one_that_does_not_fit_is_passed_over() {
    let mut cell = TestCell::new("", &[node("n", 8, "")]);
    let job = |(cpu, priority)| JobSubmitRequestItem { priority, ..cores(cpu, "P") };
    let a = cell.submit("a", [(6, 5.0), (4, 1.0), (2, 9.0)].map(job).into());
    cell.round();
    assert_eq!(cell.states(&a), "qrr");
    cell.submit("a", vec![job((4, 0.0))]);
    assert_eq!(cell.round(), []);
}

#[test]
fn a_job_takes_the_fullest_node_that_fits_and_one_with_gpus_last() {
    let with_gpu = "{name: n3, allocatable: {cpu: 4, memory: 64Gi, nvidia.com/gpu: 1}}".into();
    let mut cell = TestCell::new("", &[node("n1", 8, ""), node("n2", 4, ""), with_gpu]);
    let a = cell.submit("a", [3, 2, 1, 4, 4].map(|cpu| cores(cpu, "P")).into());
    cell.round();
    assert_eq!(cell.nodes_of(&a), ["n2", "n1", "n2", "n1", "n3"]);
}

#[test]
fn selectors_taints_and_named_resources_choose_the_node() {
    let mut cell = TestCell::new(
        "",
        &["{name: tainted, taints: [{key: special, effect: NoSchedule}], allocatable: {cpu: 1, memory: 8Gi}},
         {name: plain, allocatable: {cpu: 3, memory: 8Gi}},
         {name: ssd, labels: {disk: ssd}, allocatable: {cpu: 4, memory: 8Gi}},
         {name: fpga, allocatable: {cpu: 5, memory: 8Gi, example.com/fpga: 1}}"
            .into()],
    );
    let tolerant = requesting("", "tolerations: [{key: special, operator: Exists}]");
    let fpga = requesting("example.com/fpga: 1", "");
    let jobs = cell.submit(
        "q",
        vec![requesting("", ""), tolerant, requesting("", "nodeSelector: {disk: ssd}"), fpga.clone(), fpga],
    );
    cell.settle();
    assert_eq!(cell.nodes_of(&jobs), ["plain", "tainted", "ssd", "fpga", "-"]);
}

#[test]
fn pod_slots_count_unless_they_are_turned_off() {
    for (setting, started) in [("", 2), ("respectNodePodLimits: false", 3)] {
        let mut cell = TestCell::new(setting, &["{name: n, allocatable: {cpu: 8, memory: 8Gi, pods: 2}}".into()]);
        let jobs = cell.submit("q", vec![cores(1, "N"); 3]);
        cell.settle();
        assert_eq!(cell.count_running(&jobs), started);
    }
}

#[test]
fn a_node_that_reports_no_pod_slots_has_no_limit() {
    let mut cell = TestCell::new("", &["{name: n, allocatable: {cpu: 8, memory: 8Gi, pods: 0}}".into()]);
    let jobs = cell.submit("q", vec![cores(1, "N"); 3]);
    cell.settle();
    assert_eq!(cell.states(&jobs), "rrr");
}

#[test]
fn a_job_preempts_for_a_pod_slot_and_a_gang_waits_for_slots() {
    let mut cell = TestCell::new("", &["{name: n, allocatable: {cpu: 8, memory: 8Gi, pods: 2}}".into()]);
    let low = cell.submit_and_settle("q", "low", &[1, 1]);
    let urgent = cell.submit_and_settle("q", "N", &[1]);
    assert_eq!((cell.count_running(&low), cell.states(&urgent)), (1, "r".into()));
    let gang = cell.submit("q", gang_of("g", 3, cores(1, "low"), &[]));
    cell.settle();
    assert_eq!(cell.states(&gang), "qqq");
    assert!(cell.explain(gang[0]).iter().any(|reason| reason.text.contains("as many pods as allowed")));
}

#[test]
fn a_pod_that_names_its_node_runs_there_in_spite_of_a_taint() {
    let tainted =
        node("named", 8, "taints: [{key: special, effect: NoSchedule}], labels: {kubernetes.io/hostname: other}");
    let mut cell = TestCell::new("", &[node("fuller", 2, ""), tainted]);
    let pods = cell.submit_pods("q", vec![requesting("", "nodeName: named"), requesting("", "nodeName: absent")]);
    cell.settle();
    assert_eq!((cell.nodes_of(&pods), cell.states(&pods)), (vec!["named".into(), "-".into()], "rq".into()));
}

#[test]
fn parts_of_a_gpu_must_fit_one_device() {
    let mut cell = TestCell::new("", &["{name: n, allocatable: {cpu: 64, memory: 64Gi, nvidia.com/gpu: 2}}".into()]);
    let part = |amount| requesting(&format!("nvidia.com/gpu: {amount}"), "");
    let jobs = cell.submit("q", ["600m", "600m", "600m", "1", "400m"].map(part).into());
    cell.settle();
    assert_eq!(cell.states(&jobs), "rrqqr");
    cell.succeed(&[jobs[0], jobs[1], jobs[4]]);
    cell.settle();
    assert_eq!(cell.states(&jobs), "ssrrs");
}

#[test]
fn pods_that_ask_for_nothing_are_held_only_by_pod_slots_also_under_a_quota() {
    let mut cell = TestCell::for_quotas_on("", &["{name: n, allocatable: {cpu: 1, memory: 1Gi, pods: 3}}".into()]);
    cell.cluster_queue("q", &cpu_quota("1", ""));
    let jobs = ["q", "plain"].map(|queue| cell.submit_pods(queue, vec![requesting("", ""); 2])).concat();
    cell.settle();
    assert_eq!(cell.count_running(&jobs), 3);
}
