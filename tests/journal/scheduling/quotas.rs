//! What the fold and the manifests add to quotas: who may submit, which manifests are refused, and what becomes of an
//! evicted job. A cohort is a group of queues that lend each other the quota that they do not use.

use muster_ingester::Refusal;
use muster_proto::api::JobSubmitRequestItem;

use super::setups::{
    available_cores, cluster_queue, cpu_quota, define, for_quotas, last_message, submit_and_settle, try_to_define,
};
use crate::workloads::{CONTAINER, Rig};
use crate::world::{cancel, cores};

const RECLAIMING: &str = "cohortName: all, preemption: {reclaimWithinCohort: Any}";

#[test]
fn a_lease_that_counted_on_an_overtaken_eviction_is_dropped() {
    let mut world = for_quotas("");
    cluster_queue(&mut world, "a", &cpu_quota("4", RECLAIMING));
    cluster_queue(&mut world, "b", &cpu_quota("0", "cohortName: all"));
    submit_and_settle(&mut world, "b", "N", &[4]);
    let jobs = world.submit("a", vec![cores(2, "N"); 2]);
    let decisions = world.decide();
    let round = world.round_record(&decisions);
    world.write(cancel("a", &jobs[..1])).unwrap();
    world.write(round).unwrap();
    assert_eq!((decisions.len(), &*world.letters(&jobs), available_cores(&world, "a")), (2, "cq", 0));
}

#[test]
fn a_namespace_that_is_not_selected_cannot_submit() {
    let name = "kubernetes.io/metadata.name";
    for (selector, admitted) in [
        (String::new(), [false, false]),
        ("namespaceSelector: {}".into(), [true, true]),
        (format!("namespaceSelector: {{matchLabels: {{{name}: ml}}}}"), [true, false]),
        (
            format!("namespaceSelector: {{matchExpressions: [{{key: {name}, operator: NotIn, values: [ml]}}]}}"),
            [false, true],
        ),
        ("namespaceSelector: {matchLabels: {team: ml}}".into(), [false, false]),
    ] {
        let mut world = for_quotas("");
        let warnings = try_to_define(&mut world, "ClusterQueue", "q", &cpu_quota("1", &selector)).unwrap();
        assert_eq!(warnings.is_empty(), !selector.is_empty());
        let submit = |namespace: &str| match world.submit_to(
            "q",
            "set",
            vec![JobSubmitRequestItem { namespace: namespace.into(), ..cores(1, "N") }],
        ) {
            Err(Refusal::Unsatisfiable(cause)) => !cause.to_string().contains("does not admit the namespace"),
            other => other.map(|_| true).unwrap(),
        };
        assert_eq!(["ml", "web"].map(submit), admitted, "{selector}");
    }
}

#[test]
fn a_local_queue_holds_and_drains_the_workloads_that_name_it() {
    let mut rig = Rig::new(&[("east", 16)]);
    define(&mut rig.world, "ResourceFlavor", "any", "");
    cluster_queue(&mut rig.world, "q", &cpu_quota("1", ""));
    define(&mut rig.world, "LocalQueue", "mine", "clusterQueue: q");
    rig.apply(&format!(
        "{{apiVersion: batch/v1, kind: Job, metadata: {{name: j, labels: {{kueue.x-k8s.io/queue-name: mine}}, \
                      annotations: {{kueue.x-k8s.io/job-min-parallelism: '1'}}}}, \
          spec: {{parallelism: 2, completions: 2, \
                  template: {{spec: {{restartPolicy: Never, containers: [{{{CONTAINER}}}]}}}}}}}}"
    ));
    for (policy, members, conditions) in
        [("Hold", "r", "LocalQueueStopped"), ("HoldAndDrain", "", "LocalQueueStopped"), ("None", "rq", "")]
    {
        define(&mut rig.world, "LocalQueue", "mine", &format!("clusterQueue: q, stopPolicy: {policy}"));
        rig.settle();
        assert_eq!((&*rig.world.letters(&rig.members()), &*rig.conditions()), (members, conditions));
    }
    assert!(rig.status()["failed"].as_u64().unwrap_or(0) == 0);
}

#[test]
fn what_kueue_refuses_is_refused_with_its_cause() {
    let mut world = for_quotas("");
    define(&mut world, "LocalQueue", "mine", "clusterQueue: q");
    let group = |flavor, covered| {
        format!(
            "{{coveredResources: [{covered}], \
              flavors: [{{name: {flavor}, resources: [{{name: cpu, nominalQuota: 1}}]}}]}}"
        )
    };
    for (kind, spec, cause) in [
        ("cq", cpu_quota("-1", ""), "nominalQuota is negative"),
        ("cq", cpu_quota("lots", ""), "is not a quantity"),
        ("cq", cpu_quota("1, borrowingLimit: 1", ""), "borrowingLimit needs a spec.cohortName"),
        ("cq", cpu_quota("1, lendingLimit: 2", "cohortName: c"), "lendingLimit is above nominalQuota"),
        ("cohort", cpu_quota("1, lendingLimit: 1", ""), "lendingLimit needs a spec.parentName"),
        (
            "cq",
            format!("resourceGroups: [{}, {}]", group("a", "cpu"), group("b", "cpu")),
            "the resource \\\"cpu\\\" twice",
        ),
        ("cq", format!("resourceGroups: [{}]", group("a", "cpu, memory")), "must list the coveredResources"),
        ("cq", "preemption: {borrowWithinCohort: {policy: LowerPriority}}".into(), "needs a reclaimWithinCohort"),
        ("cq", "preemption: {withinClusterQueue: Any}".into(), "withinClusterQueue cannot be Any"),
        ("cq", "queueingStrategy: LIFO".into(), "it must be StrictFIFO or BestEffortFIFO"),
        ("cq", "cohrt: c".into(), "unknown field"),
        ("rf", "topologyName: t".into(), "needs a label"),
        ("topology", "levels: [{nodeLabel: kubernetes.io/hostname}, {nodeLabel: rack}]".into(), "can only be last"),
        ("lq", "clusterQueue: other".into(), "spec.clusterQueue cannot change"),
    ] {
        let rejection = format!("{:?}", try_to_define(&mut world, kind, "mine", &spec).unwrap_err());
        assert!(rejection.contains(cause), "{rejection}");
    }
}

#[test]
fn an_evicted_job_is_told_why_and_is_marked_when_that_has_happened_three_times() {
    let mut world = for_quotas("");
    cluster_queue(&mut world, "a", &cpu_quota("4", RECLAIMING));
    cluster_queue(&mut world, "b", &cpu_quota("0", "cohortName: all"));
    let borrower = submit_and_settle(&mut world, "b", "N", &[4])[0];
    for evictions in 1..=3 {
        let reclaimer = submit_and_settle(&mut world, "a", "N", &[4]);
        assert!(last_message(&world, borrower).contains("InCohortReclamation"));
        assert_eq!(world.state().shape(world.job(borrower).shape).unwrap().is_often_evicted, evictions == 3);
        world.succeed(&reclaimer);
        world.settle();
    }
}

#[test]
fn a_job_that_is_evicted_for_another_borrower_or_by_a_drain_is_told_so() {
    let mut world = for_quotas("");
    let borrowing = "preemption: {reclaimWithinCohort: Any, borrowWithinCohort: {policy: LowerPriority}}";
    define(&mut world, "Cohort", "all", &cpu_quota("4", ""));
    cluster_queue(&mut world, "a", &cpu_quota("0", &format!("cohortName: all, {borrowing}")));
    cluster_queue(&mut world, "b", &cpu_quota("0", "cohortName: all"));
    let less_urgent = submit_and_settle(&mut world, "b", "steady", &[4])[0];
    let urgent = submit_and_settle(&mut world, "a", "N", &[4])[0];
    assert!(last_message(&world, less_urgent).contains("InCohortReclaimWhileBorrowing"));

    cluster_queue(&mut world, "a", &cpu_quota("0", "cohortName: all, stopPolicy: HoldAndDrain"));
    world.settle();
    assert!(last_message(&world, urgent).contains("HoldAndDrain"));
}
