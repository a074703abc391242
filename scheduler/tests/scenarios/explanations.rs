//! Each reason that the scheduler can give for why a job waits.

use muster_model::{JobId, gang};
use muster_proto::api::JobSubmitRequestItem;
use muster_proto::v1::Reason;
use muster_proto::v1::reason::Code;

use crate::harness::{TestCell, cores, cores_with, cpu_quota, cpu_quotas, gang_of, node, requesting};
use crate::neighbours::{PORT_80, apart, near, pod, spread, term, zoned};
use crate::quotas::readiness::with_ready_timeout;
use crate::reservations::{WaitingGang, with_a_waiting_gang};

/// A job whose explanation is checked.
struct Case {
    cell: TestCell,
    job: JobId,
}

impl Case {
    /// Submits the jobs and lets the scheduler come to rest. The case is about the last of them.
    fn after_submitting(mut cell: TestCell, queue: &str, jobs: Vec<JobSubmitRequestItem>) -> Self {
        let job = *cell.submit(queue, jobs).last().unwrap();
        cell.settle();
        Self { cell, job }
    }

    /// The job would fit the node "home", but another job fills that for 90 s. The fleet also has `other_nodes`.
    fn beside_a_full_node(settings: &str, other_nodes: String, job: JobSubmitRequestItem) -> Self {
        let home = Self::after_submitting(
            TestCell::new(settings, &[node("home", 4, "labels: {disk: ssd}")]),
            "first",
            vec![cores_with(4, "N", "activeDeadlineSeconds: 90")],
        );
        let mut cell = home.cell;
        cell.add_nodes(&other_nodes);
        Self::after_submitting(cell, "q", vec![job])
    }

    /// The only node has room for the job, and runs another pod with the same labels.
    fn beside_pod(other_fields: &str, fields: &str) -> Self {
        let cell = TestCell::new("", &zoned(&[("a1", 4)]));
        Self::after_submitting(cell, "q", vec![pod("x", "N", other_fields), pod("x", "N", fields)])
    }

    fn with_quota(quota: &str, sizes: &[u32]) -> Self {
        let mut cell = TestCell::for_quotas("");
        cell.cluster_queue("q", quota);
        Self::after_submitting(cell, "q", sizes.iter().map(|&size| cores(size, "N")).collect())
    }

    /// A job that is too large for every node but the full one.
    fn too_large_for_free_nodes() -> Self {
        Self::beside_a_full_node("", node("small", 1, "count: 2"), cores(2, "N"))
    }

    fn then(mut self, change: impl FnOnce(&mut TestCell, JobId)) -> Self {
        change(&mut self.cell, self.job);
        self
    }

    /// Asserts that the explanation has a reason with this code and this text in it, and returns that reason.
    fn says(&self, code: Code, text: &str) -> Reason {
        let reasons = self.cell.explain(self.job);
        let found = reasons.iter().find(|reason| reason.code() == code && reason.text.contains(text));
        found.unwrap_or_else(|| panic!("no {code:?} with {text:?} in {reasons:#?}")).clone()
    }
}

/// The match has no catch-all, so a new code does not compile until it has a case.
fn check_reason(code: Code) {
    let one_node = |settings, cpu| TestCell::new(settings, &[node("n", cpu, "")]);
    let reason = match code {
        Code::Unspecified => return,
        Code::HostPort => Case::beside_pod(PORT_80, PORT_80).says(code, "use of the host port 80/TCP"),
        Code::PodAffinity => Case::beside_pod("", &near(&term("absent", "zone"))).says(code, "with the same zone"),
        Code::PodAntiAffinity => {
            Case::beside_pod("", &apart(&term("x", "zone"))).says(code, "its anti-affinity to a pod with the same zone")
        }
        Code::OthersAntiAffinity => {
            Case::beside_pod(&apart(&term("x", "zone")), "").says(code, "by another pod's anti-affinity to it.")
        }
        Code::TopologySpread => Case::beside_pod("", &spread(&format!("{}, minDomains: 2", term("x", "zone"))))
            .says(code, "1 of 1 node is ruled out by its constraint to spread over zone"),
        Code::QueueCordoned => Case::too_large_for_free_nodes()
            .then(|cell, _| cell.put_queue("{name: q, priorityFactor: 1, cordoned: true}"))
            .says(code, "is cordoned"),
        Code::GangIncomplete => {
            Case::after_submitting(one_node("", 8), "q", gang_of("g", 3, cores(1, "N"), &[])[..2].into())
                .says(code, "has 2 of the 3 members")
        }
        Code::NoNodes => {
            Case::after_submitting(TestCell::new("", &[]), "q", vec![cores(1, "N")]).says(code, "No executor")
        }
        Code::NodeSelector => {
            Case::beside_a_full_node("", node("n", 4, "count: 3"), cores_with(1, "N", "nodeSelector: {disk: ssd}"))
                .says(code, "3 of 4 nodes are ruled out by the selector disk=ssd")
        }
        Code::NodeAffinity => {
            let term = "{nodeSelectorTerms: [{matchExpressions: [{key: disk, operator: Exists}]}]}";
            let affinity =
                format!("affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {term}}}}}");
            Case::beside_a_full_node("", node("n", 4, ""), cores_with(1, "N", &affinity))
                .says(code, "1 of 2 nodes is ruled out by its node affinity")
        }
        Code::NodeTaint => Case::beside_a_full_node("", node("n", 4, "taints: [{key: gpu}]"), cores(1, "N"))
            .says(code, "the taint gpu"),
        Code::NodesTooSmall => {
            Case::too_large_for_free_nodes().says(code, "2 of 3 nodes are ruled out by a capacity of less than 2 cpu")
        }
        Code::NodesFull => {
            Case::too_large_for_free_nodes().says(code, "1 of 3 nodes is ruled out by having less than 2 cpu free")
        }
        Code::GpusFragmented => {
            let cell = TestCell::new("", &["{name: n, allocatable: {cpu: 8, memory: 8Gi, nvidia.com/gpu: 2}}".into()]);
            Case::after_submitting(cell, "q", vec![requesting("nvidia.com/gpu: 600m", ""); 3])
                .says(code, "spread over shared devices")
        }
        Code::NodesReserved => Case::after_submitting(with_a_waiting_gang("").cell, "q", vec![cores(2, "N"); 2])
            .says(code, "1 of 4 nodes is ruled out by the reservation of gang \"g\""),
        Code::GangDoesNotFit => {
            let racks = Case::after_submitting(
                TestCell::new("", &[node("x", 2, "labels: {rack: x}"), node("y", 1, "labels: {rack: y}")]),
                "first",
                vec![cores(2, "N")],
            );
            Case::after_submitting(racks.cell, "q", gang_of("g", 2, cores(1, "N"), &[(gang::UNIFORMITY_LABEL, "rack")]))
                .says(code, "cannot hold 2 members of gang \"g\" together on nodes that agree on rack")
        }
        Code::QueueLimit => Case::after_submitting(
            one_node("  L: {priority: 1, maximumResourceFractionPerQueue: {cpu: 0.25}}", 8),
            "q",
            vec![cores(1, "L"); 3],
        )
        .says(code, "its limit of 2 cpu in priority class L, of which 2 are in use"),
        Code::FloatingResource => {
            let cell = one_node("floatingResources: [{name: licence, pools: [{name: default, quantity: 3}]}]", 8);
            Case::after_submitting(cell, "q", vec![requesting("licence: 2", ""); 2])
                .says(code, "has 3 licence, of which 2 are in use")
        }
        Code::RateLimit => Case::after_submitting(
            one_node("maximumSchedulingRate: 0.1\nmaximumSchedulingBurst: 1", 8),
            "q",
            vec![cores(1, "N"); 2],
        )
        .says(code, "the rate limit of all queues until 1970-01-01T00:00:10Z"),
        Code::PoolDisabled => Case::beside_a_full_node(
            "pools: [{name: shut, disableHomeScheduling: true}]",
            node("n", 4, "pool: shut"),
            cores(1, "N"),
        )
        .says(code, "the pool's settings"),
        Code::FairShare => {
            let other = Case::after_submitting(one_node("", 4), "a", vec![cores(1, "N"); 3]);
            Case::after_submitting(other.cell, "q", vec![cores(1, "N"); 3])
                .says(code, "Queue \"q\" has 25% of the pool, and its fair share is 50%. No run is")
        }
        Code::MinimumRunTime => {
            let victims =
                Case::after_submitting(one_node("minimumRunTimeSeconds: 30", 2), "a", vec![cores(1, "low"); 2]);
            Case::after_submitting(victims.cell, "q", vec![cores(1, "N")]).says(
                code,
                "2 runs that it could preempt must have the minimum run time first; \
                 the earliest has it at 1970-01-01T00:00:30Z",
            )
        }
        Code::PlaceInQueue => Case::after_submitting(
            TestCell::new("", &[]),
            "q",
            [vec![cores(1, "low"); 9], vec![cores(2, "N"); 70], vec![cores(1, "N")]].concat(),
        )
        .says(code, "has 70 jobs ahead"),
        Code::HoldsReservation => {
            let WaitingGang { cell, gang, .. } = with_a_waiting_gang("");
            Case { cell, job: gang[0] }.says(code, "Gang \"g\" of queue \"gang\" holds")
        }
        Code::EstimatedStart => Case::too_large_for_free_nodes().says(code, "there is room by 1970-01-01T00:01:30Z"),
        Code::FitsNow => Case::too_large_for_free_nodes()
            .then(|cell, _| cell.add_nodes(&node("new", 2, "")))
            .says(code, "can start now"),
        Code::Quota => {
            let mut cell = TestCell::for_quotas("");
            cell.cluster_queue("lender", &cpu_quota("6", "cohortName: all"));
            cell.cluster_queue("q", &cpu_quota("2, borrowingLimit: 1", "cohortName: all"));
            let case = Case::after_submitting(cell, "q", vec![cores(2, "N"); 2]);
            case.says(
                code,
                "It needs 2 cpu of flavor \"any\", and ClusterQueue \"q\" has 1 available. \
                 ClusterQueue \"q\" has 2, may borrow 1 more",
            );
            let case = case.then(|cell, _| drop(cell.submit_and_settle("lender", "N", &[6])));
            let reason = case.says(code, "Cohort \"all\" has 8, of which 8 are in use.");
            assert_eq!(reason.subject, "all");
            reason
        }
        Code::QuotaInactive => {
            Case::with_quota(&cpu_quotas(&[("gone", "1")], ""), &[1]).says(code, "There is no ResourceFlavor \"gone\"")
        }
        Code::NoFlavor => Case::with_quota("", &[1]).says(code, "has no resourceGroups"),
        Code::StrictFifo => {
            Case::with_quota(&cpu_quota("2", "queueingStrategy: StrictFIFO"), &[3, 1]).says(code, "must start first")
        }
        Code::PodsNotReady => {
            Case::after_submitting(with_ready_timeout("blockAdmission: true"), "q", vec![cores(1, "N"); 2])
                .says(code, "of 1 admitted job are")
        }
        // These are checked in `tests/journal/scheduling/explanations.rs`, or where that says.
        Code::Recovery
        | Code::NotBefore
        | Code::Held
        | Code::Array
        | Code::Rerun
        | Code::QueueAbsent
        | Code::Dependency
        | Code::PlaceInArray
        | Code::NodesCordoned
        | Code::NodesLeaving
        | Code::NodesSilent
        | Code::NodeAvoided
        | Code::Backoff
        | Code::Placed
        | Code::PlacedByPreemption
        | Code::Backfilled
        | Code::PlacedAway
        | Code::Preempted
        | Code::RunEnded
        | Code::JobEnded
        | Code::ExecutorContact
        | Code::PodWaiting
        | Code::NextDeadline => return,
    };
    assert!(!reason.text.contains("  ") && !reason.text.contains('\n'), "{reason:?}");
}

#[test]
fn every_reason_is_given_when_it_applies() {
    let codes = muster_proto::descriptors().get_enum_by_name("muster.v1.Reason.Code").unwrap();
    codes.values().for_each(|code| check_reason(code.number().try_into().unwrap()));
}
