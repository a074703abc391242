//! Runs the fault simulation on many seeds, and shows that its checkers notice what they are meant to.

use std::ops::Range;

use muster_client::{Event, Kind};
use muster_faults::simulation::{self, FaultCounts, Safeguard};
use muster_faults::{Observations, Violation, check};
use muster_log::{AccessMode, Completeness, LogLocation, MemoryLog};
use muster_replay::copy::{Destination, copy};

/// `SEEDS=0..5000` tries more.
fn seeds() -> Range<u64> {
    let given = std::env::var("SEEDS").unwrap_or_else(|_| "0..200".into());
    let (first, end) = given.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

/// Runs and checks each seed, and counts the faults and some kinds of event over all of them.
fn run_and_check(seeds: impl Iterator<Item = u64>) -> FaultCounts {
    let mut all = FaultCounts::new();
    for seed in seeds {
        let (observations, counts) = simulation::run(seed, None).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        check(&observations).unwrap_or_else(|violation| panic!("seed {seed}: {violation}"));
        let kinds = [
            Kind::Succeeded,
            Kind::Preempted,
            Kind::Cancelled,
            Kind::LeaseExpired,
            Kind::LeaseReturned,
            Kind::Reprioritized,
        ];
        let events = kinds.map(|kind| (kind.name().to_owned(), observations.count(kind)));
        let reruns = ("rerun".to_owned(), observations.count(Kind::Queued) - observations.count(Kind::Submitted));
        for (what, count) in counts.into_iter().chain(events).chain([reruns]) {
            *all.entry(what).or_default() += count;
        }
    }
    all
}

#[test]
fn no_fault_loses_or_doubles_a_job() {
    let threads = std::thread::available_parallelism().unwrap().get();
    let mut all = FaultCounts::new();
    std::thread::scope(|scope| {
        let shares: Vec<_> = (0..threads)
            .map(|first| scope.spawn(move || run_and_check(seeds().skip(first).step_by(threads))))
            .collect();
        for (what, count) in shares.into_iter().flat_map(|share| share.join().unwrap()) {
            *all.entry(what).or_default() += count;
        }
    });
    println!("{all:#?}");
    let wanted = "crash,pause,second leader,outage,late append,lost append,repeated append,repeated reports,\
                  executor lost,executor cut off,start from a checkpoint,prune,fenced transaction,\
                  refused as OldEpoch,refused as Repeat,\
                  refused as OutOfOrder,hung disk,clock jumps forward,clock jumps back,shortened topic,\
                  message taken ahead,command for unfolded jobs,reprioritized,release,rerun,\
                  succeeded,preempted,cancelled,lease-expired,lease-returned";
    for what in wanted.split(',') {
        assert!(all.get(what).is_some_and(|&count| count > 0), "no seed has {what:?}");
    }
}

#[test]
fn a_seed_always_gives_the_same_journal() {
    let journal = |seed| simulation::run(seed, None).unwrap().0.journal;
    assert!(journal(3) == journal(3) && journal(3) != journal(4));
}

#[test]
fn the_checkers_notice_each_safeguard_that_is_taken_out() {
    let is_caught = |safeguard, is_expected: fn(&Violation) -> bool| {
        let violation = |seed| check(&simulation::run(seed, Some(safeguard)).ok()?.0).err();
        (0..60).filter_map(violation).any(|violation| is_expected(&violation))
    };
    assert!(is_caught(Safeguard::Epoch, |found| matches!(found, Violation::DeposedLeader(_))));
    assert!(is_caught(Safeguard::RecordId, |found| matches!(found, Violation::Doubled(_))));
    assert!(is_caught(Safeguard::SourceChain, |found| matches!(found, Violation::Doubled(_))));
    assert!(is_caught(Safeguard::Transaction, |found| matches!(found, Violation::EventOutOfPlace(_))));
    assert!(is_caught(Safeguard::StopWhenCutOff, |found| matches!(found, Violation::TwoLiveRuns(_))));
    assert!(is_caught(Safeguard::LeaseAck, |found| matches!(found, Violation::RanAgain(_))));
    assert!(is_caught(Safeguard::Fingerprints, |found| matches!(found, Violation::Doubled(_))));
    assert!(is_caught(
        Safeguard::Progress,
        |found| matches!(found, Violation::Stalled(what, _) if what.contains("disk"))
    ));
    assert!(is_caught(
        Safeguard::SteadyClock,
        |found| matches!(found, Violation::Stalled(what, _) if what.contains("time"))
    ));
}

#[test]
fn the_checkers_notice_what_is_missing_or_differs() {
    let (intact, _) = simulation::run(1, None).unwrap();
    let violation = |spoil: &dyn Fn(&mut Observations)| {
        let mut observations = intact.clone();
        spoil(&mut observations);
        check(&observations).unwrap_err()
    };
    let job = intact.acknowledged.values().next().unwrap();
    let without = |unwanted: &dyn Fn(&Event) -> bool| violation(&|seen| seen.events.retain(|event| !unwanted(event)));
    assert!(matches!(without(&|event| event.job_id() == job), Violation::Lost(_)));
    assert!(matches!(without(&|event| event.job_id() == job && event.is_final()), Violation::Unfinished(_)));
    assert!(matches!(
        without(&|event| matches!(event.kind(), Kind::LeaseReturned | Kind::Failed) && !event.is_final()),
        Violation::TwoLiveRuns(_)
    ));
    assert!(matches!(
        violation(&|seen| seen.events.push(seen.events[seen.events.len() - 1].clone())),
        Violation::EventOutOfPlace(_)
    ));
    assert!(matches!(without(&|event| event.kind() == Kind::Reprioritizing), Violation::Command(_)));
    assert!(matches!(violation(&|seen| seen.receipts.truncate(1)), Violation::Receipt(..)));
    assert!(matches!(violation(&|seen| seen.digests[0].digest[0] ^= 1), Violation::ReplicasDiffer(_)));
}

#[test]
fn a_simulated_journal_passes_the_audit_from_any_position_embedded_and_on_kafka() {
    let brokers = std::env::var("MUSTER_KAFKA").expect("no broker: run the tests under scripts/kafka.sh with");
    for seed in 0..3 {
        let journal = MemoryLog::new(simulation::run(seed, None).unwrap().0.journal);
        for location in
            [LogLocation::Embedded, LogLocation::Kafka { brokers: brokers.clone(), prefix: muster_client::unique_id() }]
        {
            let data = tempfile::tempdir().unwrap();
            let to = Destination {
                location: &location,
                data: data.path(),
                settings: &Default::default(),
                completeness: Completeness::Whole,
            };
            copy(&journal, Some(seed * 77), None, &to, |_, _| ()).unwrap();
            muster_faults::audit(&*location.open(data.path(), AccessMode::Read).unwrap(), 0).unwrap();
        }
    }
}
