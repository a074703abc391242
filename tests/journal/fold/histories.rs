//! Properties that must hold in any history. A `History` writes random records from a seed, and the real scheduler runs
//! between them. A failure names its seed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use muster_ingester::{Error, Fold, Store};
use muster_model::dependency::Completion;
use muster_model::gang::GangStatus;
use muster_model::job::JobState;
use muster_model::{dependency, matching};
use muster_proto::Dialect;
use muster_proto::api::EventStreamMessage;
use muster_proto::json::to_json;
use muster_proto::v1::dependency::Target;
use muster_proto::v1::record::Body;
use muster_proto::v1::{Heartbeat, Submit};
use muster_query::events::EventCursor;
use muster_query::explain::explain;
use muster_scheduler::Decision;
use prost::Message;
use rand::prelude::*;

use crate::fold::invariants::FleetChecker;
use crate::random::{QUEUES, RandomHistory};
use crate::world::{World, parse};

/// How often each kind of decision was seen, to show that the histories reach them all.
#[derive(Default, Debug)]
struct Coverage(BTreeMap<String, usize>);

impl Coverage {
    fn add(&mut self, kind: impl Into<String>, count: usize) {
        *self.0.entry(kind.into()).or_default() += count;
    }
}

/// Plays a history of fifty rounds, and checks each of them.
fn play(seed: u64, coverage: &mut Coverage) -> RandomHistory {
    let mut history = RandomHistory::new(seed);
    for _ in 0..50 {
        for _ in 0..history.pick(&[1, 3]) {
            history.disturb();
        }
        checked_round(&mut history, coverage);
    }
    history
}

/// Runs a round, which another record sometimes overtakes, and checks the state after it. `World::decide` also checks
/// that a scheduler which starts cold decides the same as one that has followed every change.
fn checked_round(history: &mut RandomHistory, coverage: &mut Coverage) {
    let decisions = history.world.decide();
    let record = history.world.round_record(&decisions);
    let overtaken = history.random.random_bool(0.25);
    if overtaken {
        history.disturb();
    }
    let before = FleetChecker::new(history.world.state());
    let gangs = history.world.state().live_gangs().unwrap();
    let pending: BTreeSet<_> =
        gangs.iter().filter(|(_, gang)| gang.status == GangStatus::Pending).map(|(id, _)| *id).collect();
    history.world.write(record).unwrap();

    let state = history.world.state();
    let after = FleetChecker::new(state);
    after.assert_gangs_whole(&before, state, &pending);
    for placement in decisions.iter().flat_map(Decision::placements) {
        let Some(run) = after.runs.iter().find(|run| run.id.job() == placement.job) else {
            assert!(overtaken, "the fold refused {placement:?}");
            continue;
        };
        let node = after.node(run.place.id).unwrap();
        after.assert_not_overfull(node, &run.shape);
        assert!(matching::allows(&run.shape, &node.node));
        assert!(
            overtaken || !after.would_pass_a_limit(state, &run.queue, run.pool(), &run.shape, 0),
            "{run:?} passed a limit"
        );
        coverage.add(format!("lease {:?}", placement.reason), 1);
        if run.gang.is_some() {
            coverage.add("gang", 1);
        }
        if run.device > 0 {
            coverage.add("shared GPU", 1);
        }
        if placement.shape.is_some() {
            coverage.add("away", 1);
        }
    }
    for victim in decisions.iter().flat_map(Decision::victims) {
        coverage.add(format!("victim {:?}", victim.reason), 1);
    }
}

/// With no new input but time, the scheduler must come to rest, although preempted jobs are queued again.
pub fn come_to_rest(world: &mut World) {
    for _ in 0..200 {
        let heartbeat = Heartbeat { executor: "cluster".into(), address: "here".into(), instance: None };
        world.write(Body::Heartbeat(heartbeat)).unwrap();
        world.settle();
        let Some(wake_at) = world.wake_at else { return };
        world.clock = wake_at.0.max(world.clock + 5000);
    }
    panic!("the scheduler keeps waking");
}

/// The seeds of the longest tests. Set `SEEDS=0..500` in the environment to try more.
pub fn seeds() -> Range<u64> {
    let given = std::env::var("SEEDS").unwrap_or_else(|_| "0..40".into());
    let (first, end) = given.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn rounds_are_the_same_cold_and_warm_overfill_nothing_keep_gangs_whole_waste_no_room_and_stop() {
    let mut coverage = Coverage::default();
    for seed in seeds() {
        println!("seed {seed}");
        let mut history = play(seed, &mut coverage);
        come_to_rest(&mut history.world);
        let state = history.world.state();
        coverage.add("waiting", FleetChecker::new(state).assert_nothing_waits_that_could_start(state));
        for listed in state.list_jobs("", "", None, usize::MAX).unwrap().sample(&mut history.random, 5) {
            let reasons = explain(state, listed).unwrap().reasons;
            assert!(!reasons.is_empty());
        }
    }
    println!("{coverage:#?}");
    let leases = ["FreeRoom", "AfterPreemption", "ShortBackfill", "PreemptibleBackfill", "Reservation"]
        .map(|reason| format!("lease {reason}"));
    let victims = ["Urgency", "FairShare", "Lender", "Gang"].map(|reason| format!("victim {reason}"));
    for kind in leases.iter().chain(&victims).map(String::as_str).chain(["gang", "shared GPU", "away", "waiting"]) {
        assert!(coverage.0.contains_key(kind), "no history has a {kind}");
    }
}

#[test]
fn a_job_is_held_back_exactly_while_a_dependency_is_open() {
    let mut seen = BTreeSet::new();
    for seed in 300..315 {
        let RandomHistory { mut world, .. } = play(seed, &mut Coverage::default());
        world.wait(1);
        let state = world.state();
        for listed in state.list_jobs("", "", None, usize::MAX).unwrap() {
            let submission = state.submission(listed.id).unwrap();
            for dependency in dependency::for_job(&submission.submit, listed.id.index()) {
                let Some(Target::JobId(target)) = dependency.target else { continue };
                let is_met = Completion::from(world.job(target.into()).state).meets(dependency.condition());
                let job = &listed.job;
                let is_task = submission.submit.array.is_some();
                let holds = match is_met {
                    None => job.runs.is_empty() && !job.is_ready(),
                    Some(false) => job.runs.is_empty() && job.state.is_finished(),
                    Some(true) => job.blockers == 0 || is_task || job.state.is_finished(),
                };
                assert!(holds, "seed {seed}: {is_met:?} but {job:?}");
                seen.insert((is_met, is_task));
            }
        }
    }
    // Open, met and failed dependencies have all been seen, both of plain jobs and of arrays.
    assert_eq!(seen.len(), 6, "{seen:?}");
}

#[test]
fn the_state_does_not_depend_on_batches_or_restarts() {
    for seed in 100..106 {
        let RandomHistory { world, mut random, .. } = play(seed, &mut Coverage::default());
        let directory = tempfile::tempdir().unwrap();
        let mut rest = &world.entries[..];
        let open = || Fold::open(Store::open(directory.path()).unwrap()).unwrap();
        while !rest.is_empty() {
            let mut fold = open();
            for _ in 0..3 {
                fold.apply(rest.split_off(..random.random_range(0..20).min(rest.len())).unwrap()).unwrap();
            }
        }
        assert_eq!(open().snapshot().digest().unwrap(), world.state().digest().unwrap(), "seed {seed}");

        let jobs = world.state().list_jobs("", "", None, usize::MAX).unwrap();
        for state in JobState::ALL {
            let count = jobs.iter().filter(|listed| listed.job.state == state).count();
            assert_eq!(world.state().progress.jobs.in_state(state), count as u64);
        }
        world.check_job_sets();
    }
}

#[test]
fn a_watcher_of_the_older_dialect_resumes_after_any_event() {
    let mut kinds = BTreeSet::new();
    for (seed, queue) in (400..404).flat_map(|seed| QUEUES.map(|queue| (seed, queue))) {
        let RandomHistory { world, .. } = play(seed, &mut Coverage::default());
        let cursor = |after| EventCursor::new(queue.into(), "set".into(), after).in_dialect(Dialect::Older);
        let all = cursor(None).read(world.state(), u64::MAX, usize::MAX).unwrap();
        let mut stepping = cursor(None);
        for (index, event) in all.iter().enumerate() {
            assert_eq!(stepping.read(world.state(), u64::MAX, 1).unwrap(), all[index..=index]);
            let next = cursor(Some(event.id.parse().unwrap())).read(world.state(), u64::MAX, 2).unwrap();
            assert_eq!(next, all[index + 1..all.len().min(index + 3)], "seed {seed}");
            let json = to_json(event.message.as_ref().unwrap()).unwrap();
            assert!(json["failed"]["retryable"].is_null());
            kinds.extend(json.as_object().unwrap().keys().cloned());
        }
    }
    assert!(kinds.contains("unableToSchedule") && kinds.contains("preempted") && !kinds.contains("preempting"));
}

#[test]
fn no_damaged_record_breaks_the_fold_the_scheduler_or_a_reader() {
    for seed in 200..206 {
        let RandomHistory { world: original, mut random, .. } = play(seed, &mut Coverage::default());
        let mut world = World::new("");
        for entry in &original.entries[1..] {
            let mut bytes = entry.bytes.to_vec();
            if random.random_bool(0.4) {
                // The first two bytes are the level, and a higher one rightly stops the fold.
                let at = random.random_range(2..bytes.len());
                bytes[at] ^= 1 << random.random_range(0..8);
            }
            match world.append(bytes.into()) {
                Err(Error::NewerLevel { .. }) => break,
                folded => drop(folded.unwrap()),
            }
        }
        world.decide();
        assert!(QUEUES.iter().map(|queue| world.events(queue).len()).sum::<usize>() > 0);
    }
}

#[test]
fn encoded_events_equal_the_rendered_ones() {
    for seed in 500..506 {
        let RandomHistory { mut world, .. } = play(seed, &mut Coverage::default());
        let pod = "podSpec: {containers: [{ports: [{containerPort: 80}]}]}";
        let own_fields = [
            "priority: 3, clientId: x, scheduler: s, queueTtlSeconds: 900, labels: {a: b, c: ''}, annotations: {d: e}",
            "labels: {id: '{JobId}'}",
            "services: [{ports: [80]}]",
        ];
        let items = own_fields.map(|fields| parse(&format!("{{{pod}, {fields}}}")));
        let Body::Submit(submit) = world.submission("a", items.into()) else { unreachable!() };
        world.write(Body::Submit(Submit { groups: vec!["g".into(), "h".into()], ..submit })).unwrap();
        for (queue, dialect) in QUEUES.into_iter().flat_map(|queue| [(queue, Dialect::Newer), (queue, Dialect::Older)])
        {
            let cursor = || EventCursor::new(queue.into(), "set".into(), None).in_dialect(dialect);
            let mut encoding = cursor();
            let mut decoded = Vec::<EventStreamMessage>::new();
            while let part @ [_, ..] = &encoding.read_encoded(world.state(), u64::MAX, 7).unwrap()[..] {
                decoded.extend(part.iter().map(|event| Message::decode(&event[..]).unwrap()));
            }
            let rendered = cursor().read(world.state(), u64::MAX, usize::MAX).unwrap();
            assert!(!rendered.is_empty() && rendered == decoded, "seed {seed}");
        }
    }
}
