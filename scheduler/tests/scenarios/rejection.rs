//! Which jobs wait, and are not rejected, although no node could hold them now.

use crate::harness::{TestCell, cores, gang_of, node, requesting};

/// Returns the states of a job and of a gang of two that are too large for the node with these fields.
fn states_of_oversized_work(node_fields: &str) -> String {
    let mut cell = TestCell::new("", &[node("n", 2, node_fields)]);
    let jobs = [cell.submit("q", vec![cores(4, "N")]), cell.submit("q", gang_of("g", 2, cores(2, "N"), &[]))].concat();
    cell.settle();
    cell.states(&jobs)
}

#[test]
fn jobs_wait_where_nodes_are_added_on_demand() {
    assert_eq!(states_of_oversized_work(""), "xxx");
    assert_eq!(states_of_oversized_work("labels: {cloud.google.com/gke-nodepool: system}"), "qqq");
    assert_eq!(states_of_oversized_work("labels: {muster/autoscaled: 'true'}"), "qqq");
    assert_eq!(states_of_oversized_work("labels: {karpenter.sh/nodepool: a, muster/autoscaled: 'false'}"), "xxx");
}

#[test]
fn a_taint_that_will_be_lifted_rejects_no_job() {
    for (key, state) in [("ToBeDeletedByClusterAutoscaler", "q"), ("node.kubernetes.io/not-ready", "q"), ("team", "x")]
    {
        let mut cell = TestCell::new("", &[node("n", 2, &format!("taints: [{{key: {key}, effect: NoSchedule}}]"))]);
        let job = cell.submit_and_settle("q", "N", &[1]);
        assert_eq!(cell.states(&job), state, "{key}");
    }
}

#[test]
fn a_workloads_pod_waits_until_its_kind_of_node_comes() {
    let mut cell = TestCell::new("", &[node("system", 2, "")]);
    let pod = cell.submit_pods("q", vec![requesting("cpu: 1", "nodeSelector: {group: large}")]);
    cell.settle();
    assert_eq!(cell.states(&pod), "q");
    cell.add_nodes(&node("large", 64, "labels: {group: large}"));
    cell.settle();
    assert_eq!(cell.nodes_of(&pod), ["large"]);
}

#[test]
fn a_job_tolerates_the_taint_of_a_device_that_it_asks_for() {
    let mut cell = TestCell::new(
        "",
        &["{name: gpu, taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}],
            allocatable: {cpu: 8, memory: 8Gi, nvidia.com/gpu: 1, nvidia.com/mig-1g.5gb: 1}}"
            .into()],
    );
    let jobs = cell
        .submit("q", ["nvidia.com/gpu: 1", "nvidia.com/mig-1g.5gb: 1", ""].map(|asked| requesting(asked, "")).into());
    cell.settle();
    assert_eq!(cell.states(&jobs), "rrx");
}
