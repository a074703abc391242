//! Each reason in an explanation that the query crate adds, or that follows from what the fold has recorded.

use muster_model::{JobId, array, dependency};
use muster_proto::api::JobSubmitRequestItem;
use muster_proto::v1::reason::Code;
use muster_proto::v1::record::Body;
use muster_proto::v1::run_report::Kind;
use muster_proto::v1::{self, Reason, RunDetail};
use muster_query::explain::explain;

use super::setups::{BORROWING, two_pools, with_a_waiting_gang, with_ready_timeout};
use crate::world::{World, annotated, cancel, cores, cores_with, node};

/// A job whose explanation is checked.
struct Case {
    world: World,
    job: JobId,
}

impl Case {
    /// Submits the jobs and lets the scheduler come to rest. The case is about the last of them.
    fn after_submitting(mut world: World, queue: &str, jobs: Vec<JobSubmitRequestItem>) -> Self {
        let job = *world.submit(queue, jobs).last().unwrap();
        world.settle();
        Self { world, job }
    }

    /// The job would fit the node "home", but another job fills that for 90 s. The fleet also has `other_nodes`.
    fn beside_a_full_node(settings: &str, other_nodes: String, job: JobSubmitRequestItem) -> Self {
        let home = Self::after_submitting(
            World::with(settings, &[node("home", 4, "labels: {disk: ssd}")]),
            "first",
            vec![cores_with(4, "N", "activeDeadlineSeconds: 90")],
        );
        let mut world = home.world;
        world.put_nodes(&other_nodes);
        Self::after_submitting(world, "q", vec![job])
    }

    /// A job that is too large for every node but the full one.
    fn too_large_for_free_nodes() -> Self {
        Self::beside_a_full_node("", node("small", 1, "count: 2"), cores(2, "N"))
    }

    fn then(mut self, change: impl FnOnce(&mut World, JobId)) -> Self {
        change(&mut self.world, self.job);
        self
    }

    /// A job that has preempted another, and its victim.
    fn preempting() -> (Self, JobId) {
        let victim = Self::after_submitting(World::with("", &[node("n", 1, "")]), "a", vec![cores(1, "low")]);
        (Self::after_submitting(victim.world, "b", vec![cores(1, "N")]), victim.job)
    }

    fn running() -> Self {
        Self::after_submitting(World::with("", &[node("n", 1, "")]), "q", vec![cores(1, "N")])
    }

    /// Asserts that the explanation has a reason with this code and this text in it, and returns that reason.
    fn says(&self, code: Code, text: &str) -> Reason {
        let listed = self.world.state().job(self.job).unwrap().unwrap();
        let reasons = explain(self.world.state(), &listed).unwrap().reasons;
        let found = reasons.iter().find(|reason| reason.code() == code && reason.text.contains(text));
        found.unwrap_or_else(|| panic!("no {code:?} with {text:?} in {reasons:#?}")).clone()
    }
}

/// The match has no catch-all, so a new code does not compile until it has a case.
fn check_reason(code: Code) {
    let one_node = |settings, cpu| World::with(settings, &[node("n", cpu, "")]);
    let reason = match code {
        Code::Unspecified => return,
        // `fold/earliest_start.rs` checks this one.
        Code::NotBefore => return,
        // `tests/system/test_sweeps.py` checks these.
        Code::Held | Code::Array | Code::Rerun => return,
        Code::Recovery => {
            Case::too_large_for_free_nodes().then(|world, _| world.begin_recovery(1_000_000)).says(code, "was restored")
        }
        Code::QueueAbsent => Case::too_large_for_free_nodes()
            .then(|world, _| drop(world.write(Body::DeleteQueue(v1::DeleteQueue { name: "q".into() }))))
            .says(code, "\"q\" was deleted"),
        Code::Dependency => {
            let Case { world, job } = Case::running();
            let waiter = annotated(cores(1, "N"), &[(dependency::ANNOTATION, &format!("ended:job/{job}"))]);
            Case::after_submitting(world, "q", vec![waiter]).says(code, &format!("job {job}, which is leased, to end"))
        }
        Code::PlaceInArray => {
            let Case { world, job } = Case::after_submitting(
                one_node("", 8),
                "q",
                vec![annotated(cores(1, "N"), &[(array::ANNOTATION, "1-9%2")])],
            );
            Case { world, job: job.record().job(5) }.says(code, "Up to 3 tasks of its array start before it. At most 2")
        }
        Code::NodesLeaving => {
            let leaving = node("n", 1, "labels: {muster/leaves-at: '1'}");
            Case::after_submitting(World::with("", &[leaving]), "q", vec![cores(1, "N")]).says(code, "leaving before")
        }
        Code::NodesCordoned => Case::too_large_for_free_nodes()
            .then(|world, _| {
                drop(world.write(Body::CordonExecutor(v1::CordonExecutor {
                    executor: "cluster".into(),
                    cordoned: true,
                    reason: "x".into(),
                })))
            })
            .says(code, "1 of 3 nodes is ruled out by a cordon"),
        Code::NodesSilent => Case::too_large_for_free_nodes()
            .then(|world, _| world.wait(600))
            .says(code, "the silence of executor \"cluster\""),
        Code::NodeAvoided => Case::beside_a_full_node("", node("n", 4, ""), cores(1, "N"))
            .then(|world, job| world.report(job, Kind::Returned, RunDetail { attempted: true, ..Default::default() }))
            .then(|world, _| world.wait(1))
            .says(code, "its earlier failure there"),
        Code::Backoff => Case::after_submitting(with_ready_timeout(""), "q", vec![cores(1, "N")])
            .then(|world, _| {
                world.wait(10);
                world.settle();
            })
            .says(code, "waits until 1970-01-01T00:01:10Z"),
        Code::Placed => {
            Case::running().says(code, "on node n of executor cluster at 1970-01-01T00:00:00Z, on free room")
        }
        Code::PlacedByPreemption => {
            let (case, victim) = Case::preempting();
            let reason = case.says(code, &format!("in place of {victim}"));
            assert_eq!((&reason.jobs, reason.count), (&vec![victim.text()], 1));
            reason
        }
        Code::Backfilled => {
            Case::after_submitting(with_a_waiting_gang("").world, "q", vec![cores(2, "P"); 2])
                .says(code, "which may preempt it");
            Case::after_submitting(
                with_a_waiting_gang("").world,
                "q",
                vec![cores(2, "N"), cores_with(2, "N", "activeDeadlineSeconds: 5")],
            )
            .says(code, "its deadline comes first")
        }
        Code::PlacedAway => {
            let one_pool = World::with(BORROWING, &[node("c", 1, ""), node("g", 1, "taints: [{key: gpu}]")]);
            Case::after_submitting(one_pool, "q", vec![cores(1, "W"); 2]).says(code, "at priority 500 instead of 5000");
            Case::after_submitting(two_pools(BORROWING), "q", vec![cores(2, "W"); 2])
                .says(code, "Pool cpu has borrowed that node")
        }
        Code::Preempted => {
            let (Case { world, job: urgent }, victim) = Case::preempting();
            let reason =
                Case { world, job: victim }.says(code, &format!("for job {urgent}, which has a higher priority"));
            assert_eq!(reason.jobs, [urgent.text()]);
            reason
        }
        Code::RunEnded => Case::running()
            .then(|world, job| {
                world.report(job, Kind::Returned, RunDetail { message: "bad disk".into(), ..Default::default() })
            })
            .says(code, "was given back by its executor at 1970-01-01T00:00:00Z. bad disk"),
        Code::JobEnded => Case::running()
            .then(|world, job| drop(world.write(cancel("q", &[job]))))
            .says(code, "ended as cancelled at 1970-01-01T00:00:00Z, at the request of tester"),
        Code::ExecutorContact => Case::running()
            .then(|world, _| world.wait(700))
            .says(code, "last recorded at 1970-01-01T00:00:00Z. It counts as silent"),
        Code::PodWaiting => {
            Case::running().says(code, "has not reported on the lease");
            let waiting = RunDetail { message: "ImagePullBackOff".into(), ..Default::default() };
            Case::running()
                .then(|world, job| world.report(job, Kind::Waiting, waiting))
                .says(code, "has not started: ImagePullBackOff")
        }
        Code::NextDeadline => {
            Case::after_submitting(
                World::new(""),
                "q",
                vec![JobSubmitRequestItem { queue_ttl_seconds: 5, ..cores(1, "N") }],
            )
            .says(code, "00:00:05Z it is cancelled");
            Case::running().says(code, "At 1970-01-01T01:00:00Z the lease expires")
        }
        // These are checked in `scheduler/tests/scenarios/explanations.rs`.
        Code::QueueCordoned
        | Code::GangIncomplete
        | Code::NoNodes
        | Code::NodeSelector
        | Code::NodeAffinity
        | Code::NodeTaint
        | Code::NodesTooSmall
        | Code::NodesFull
        | Code::GpusFragmented
        | Code::NodesReserved
        | Code::GangDoesNotFit
        | Code::QueueLimit
        | Code::FloatingResource
        | Code::RateLimit
        | Code::PoolDisabled
        | Code::FairShare
        | Code::MinimumRunTime
        | Code::PlaceInQueue
        | Code::HoldsReservation
        | Code::EstimatedStart
        | Code::FitsNow
        | Code::Quota
        | Code::QuotaInactive
        | Code::NoFlavor
        | Code::StrictFifo
        | Code::HostPort
        | Code::PodAffinity
        | Code::PodAntiAffinity
        | Code::OthersAntiAffinity
        | Code::TopologySpread
        | Code::PodsNotReady => return,
    };
    assert!(!reason.text.contains("  ") && !reason.text.contains('\n'), "{reason:?}");
}

#[test]
fn every_reason_is_given_when_it_applies() {
    let codes = muster_proto::descriptors().get_enum_by_name("muster.v1.Reason.Code").unwrap();
    codes.values().for_each(|code| check_reason(code.number().try_into().unwrap()));
}
