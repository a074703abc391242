//! The audit passes sound journals, and finds each way in which one can be tampered with.
//!
//! An anchor is a position with the journal's hash there, which somebody has noted down. A span is the part of a
//! journal that is audited.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::Path;

use muster_audit::{Anchor, AuditReport, AuditResult, Check, SkipReason};
use muster_ingester::{NEWEST_LEVEL, chain};
use muster_log::{AccessMode, Completeness, LogEntry, LogLocation, MemoryLog};
use muster_model::Time;
use muster_model::job::JobState;
use muster_proto::v1;
use muster_proto::v1::decision::Action;
use muster_proto::v1::record::Body;
use muster_proto::v1::{Record, Round};
use muster_replay::copy::{Destination, copy};
use muster_replay::{Error, Period, Until, replay};
use muster_scheduler::POLICY_VERSION;
use prost::Message;
use rand::prelude::*;

use super::log_of;
use crate::random::RandomHistory;
use crate::world::{World, cores, node};

pub fn audit(entries: &[LogEntry], anchors: &[Anchor]) -> AuditReport {
    audit_span(entries, Period::ALL, anchors).unwrap()
}

fn audit_span(entries: &[LogEntry], period: Period, anchors: &[Anchor]) -> Result<AuditReport, Error> {
    muster_audit::audit(&MemoryLog::new(entries.to_vec()), period, anchors, |_, _| ())
}

fn between(first: u64, last: u64) -> Period {
    Period { since: Some(Until::Position(first)), until: Until::Position(last) }
}

/// A random journal, in which some rounds are overtaken by other records and some jobs are pruned.
pub fn random_journal(seed: u64) -> Vec<LogEntry> {
    let mut history = RandomHistory::new(seed);
    for _ in 0..50 {
        for _ in 0..history.pick(&[1, 3]) {
            history.disturb();
        }
        let decisions = history.world.decide();
        let round = history.world.round_record(&decisions);
        for _ in 0..history.pick(&[0, 0, 2]) {
            history.disturb();
        }
        if !decisions.is_empty() {
            history.world.write(round).unwrap();
        } else if history.random.random_bool(0.2) {
            history.world.prune();
        }
    }
    history.world.entries
}

pub fn round_in(entry: &LogEntry) -> Option<Round> {
    if let Some(Body::Round(round)) = Record::decode(&entry.bytes[..]).unwrap().body { Some(round) } else { None }
}

/// Changes one round, and gives every later record the hash that it would then have seen.
fn forge(entries: &[LogEntry], position: u64, change: impl Fn(&mut Round)) -> Vec<LogEntry> {
    forge_all(entries, position..=position, change)
}

/// Like [`forge`], for every round at these positions.
pub fn forge_all(entries: &[LogEntry], positions: RangeInclusive<u64>, change: impl Fn(&mut Round)) -> Vec<LogEntry> {
    let mut hashes = vec![chain::START];
    let reseal = |entry: &LogEntry| {
        let mut record = Record::decode(&entry.bytes[..]).unwrap();
        if let Some(Body::Round(round)) = record.body.as_mut().filter(|_| positions.contains(&entry.position)) {
            change(round);
        }
        record.seen_hash = hashes[record.seen_position as usize].into();
        let entry = LogEntry { bytes: record.encode_to_vec().into(), ..*entry };
        hashes.push(chain::extend(&hashes[hashes.len() - 1], &entry));
        entry
    };
    entries.iter().map(reseal).collect()
}

#[test]
fn every_round_of_a_random_history_is_decided_again() {
    for entries in (400..430).map(random_journal) {
        let report = audit(&entries, &[]);
        let end = entries.len() as u64;
        assert_eq!(report.difference, None);
        assert_eq!(report.rounds_decided as usize, entries.iter().filter_map(round_in).count());
        assert_eq!((report.head.0, report.sealed_through), (end, end - 1));
    }
}

#[test]
fn the_span_holds_a_record_that_was_altered_dropped_inserted_or_moved() {
    let sound = random_journal(1);
    let mut random = StdRng::seed_from_u64(1);
    for case in 0..50 {
        let mut entries = sound.clone();
        let at = random.random_range(0..sound.len() - 2);
        match case % 5 {
            0 => entries[at].time += 1,
            1 => {
                let mut bytes = entries[at].bytes.to_vec();
                let byte = random.random_range(0..entries[at].bytes.len());
                bytes[byte] ^= 1 << random.random_range(0..8);
                entries[at].bytes = bytes.into();
            }
            2 => drop(entries.remove(at)),
            3 => entries.insert(at, sound[random.random_range(0..sound.len())].clone()),
            _ => entries.swap(at, at + 1),
        }
        let difference = audit(&entries, &[]).difference.unwrap();
        let position = at as u64 + 1;
        let includes_the_change = (difference.first..=difference.last).contains(&position);
        assert!(
            difference.check == Check::Chain && includes_the_change && difference.last - difference.first <= 2,
            "{case} at {position}: {difference}"
        );
    }
}

#[test]
fn only_an_anchor_shows_a_changed_tail_or_a_journal_that_was_cut_short() {
    let mut entries = random_journal(2);
    let head = audit(&entries, &[]).head;
    let end = entries.len() as u64;
    let anchored = audit(&entries, &[head]);
    assert_eq!((anchored.difference, anchored.sealed_through), (None, end));

    let span =
        |entries: &[LogEntry]| audit(entries, &[head]).difference.map(|found| (found.check, found.first, found.last));
    assert_eq!((audit(&entries[..20], &[]).difference, span(&entries[..20])), (None, Some((Check::Anchor, 21, end))));
    entries[end as usize - 1].time += 1;
    assert_eq!((audit(&entries, &[]).difference, span(&entries)), (None, Some((Check::Anchor, 1, end))));
}

/// Queue `a` holds one of two cores, so the other is due to `b`. Returns the journal, the position of the round that
/// says so, and the job of `a` that waits. `queue_a` is that queue's settings.
fn contested_core(queue_a: &str) -> (Vec<LogEntry>, u64, v1::Id) {
    let mut world = World::with("", &[node("n", 2, "")]);
    world.write(Body::Claim(v1::Claim { release: "9.9.9".into(), ..Default::default() })).unwrap();
    world.put_queue(queue_a);
    world.submit("a", vec![cores(1, "N")]);
    world.settle();
    let waiting = world.submit("a", vec![cores(1, "N")])[0];
    let fair = world.submit("b", vec![cores(1, "N")]);
    world.settle();
    let position = world.state().progress.position;
    world.succeed(&fair);
    (world.entries, position, waiting.into())
}

/// Gives the round's first lease to another job.
fn lease_instead(round: &mut Round, job: v1::Id) {
    let Some(Action::Lease(lease)) = &mut round.decisions[0].action else { panic!("it is no lease") };
    lease.job = Some(job);
}

#[test]
fn a_lease_that_is_valid_but_unfair_is_named_exactly() {
    let (entries, position, unfair) = contested_core("{name: a, priorityFactor: 1}");
    let forged = forge(&entries, position, |round| lease_instead(round, unfair));
    let folded = replay(&MemoryLog::new(forged.clone()), Until::End, |_, _| ()).unwrap();
    assert_eq!(folded.progress.jobs.in_state(JobState::Leased), 2);

    let found = |entries: &[LogEntry]| {
        audit(entries, &[]).difference.map(|found| (found.check, found.first, found.last, found.field))
    };
    assert_eq!(found(&forged), Some((Check::Decision, position, position, "job")));
    assert_eq!(audit(&forged, &[]).difference.unwrap().job, Some(unfair.into()));
    type Forgery = fn(&mut Round);
    let changes: [(&str, Forgery); 4] = [
        ("node", |round| round.nodes[0].name = "other".into()),
        ("action", |round| round.decisions.clear()),
        ("action", |round| round.position_read = round.epoch),
        ("positionRead", |round| round.position_read += 1),
    ];
    for (field, change) in changes {
        assert_eq!(found(&forge(&entries, position, change)), Some((Check::Decision, position, position, field)));
    }
}

#[test]
fn a_round_of_another_policy_is_counted_and_held_to_the_invariants() {
    let of_another_policy = |queue: &str| {
        let (entries, position, unfair) = contested_core(queue);
        let change = |round: &mut Round| {
            lease_instead(round, unfair);
            round.policy_version = POLICY_VERSION + 1;
        };
        (audit(&forge(&entries, position, change), &[]), position)
    };
    let (report, position) = of_another_policy("{name: a, priorityFactor: 1}");
    let [other] = &report.skipped_rounds[..] else { panic!("{report:?}") };
    assert_eq!(
        (report.result(), report.rounds_decided, other.policy_version),
        (AuditResult::Incomplete, 1, POLICY_VERSION + 1)
    );
    assert_eq!((other.rounds, other.first, other.release.as_deref()), (1, position, Some("9.9.9")));

    for limit in
        ["resourceLimits: {cpu: 0.5}", "resourceLimitsByPriorityClassName: {N: {maximumResourceFraction: {cpu: 0.5}}}"]
    {
        let difference = of_another_policy(&format!("{{name: a, priorityFactor: 1, {limit}}}")).0.difference.unwrap();
        assert_eq!((difference.check, difference.first, difference.field), (Check::Invariant, position, "limit"));
    }
}

#[test]
fn a_journal_with_two_policies_is_incomplete_and_its_newer_span_passes() {
    for entries in (440..444).map(random_journal) {
        let rounds: Vec<_> =
            entries.iter().filter(|entry| round_in(entry).is_some()).map(|entry| entry.position).collect();
        let (older, newer) = rounds.split_at(rounds.len() / 2);
        let last_old = older[older.len() - 1];
        let end = entries.len() as u64;
        let entries = forge_all(&entries, 1..=last_old, |round| round.policy_version -= 1);

        let whole = audit(&entries, &[]);
        let [run] = &whole.skipped_rounds[..] else { panic!("{whole:?}") };
        assert_eq!((whole.result(), run.reason), (AuditResult::Incomplete, SkipReason::OtherPolicy));
        assert_eq!((run.first, run.last, run.rounds as usize), (older[0], last_old, older.len()));

        // The first newer round is the span's first record, so it has read a state from before the span.
        let span = audit_span(&entries, between(newer[0], end), &[]).unwrap();
        assert_eq!((span.result(), span.rounds_decided as usize), (AuditResult::Passed, newer.len()));
        assert_eq!(audit_span(&entries, between(last_old, end), &[]).unwrap().result(), AuditResult::Incomplete);

        // A replica that was rolled back leads once more.
        let entries = forge(&entries, newer[2], |round| round.policy_version -= 1);
        let spans: Vec<_> = audit(&entries, &[]).skipped_rounds.iter().map(|run| (run.first, run.last)).collect();
        assert_eq!(spans, [(older[0], last_old), (newer[2], newer[2])]);
    }
}

#[test]
fn spans_that_cover_a_journal_decide_each_round_once_and_find_a_forgery_only_where_it_is() {
    let sound = random_journal(3);
    let mut random = StdRng::seed_from_u64(3);
    let whole = audit(&sound, &[]);
    let end = sound.len() as u64;
    for _ in 0..6 {
        let cut = random.random_range(1..end);
        let before = audit_span(&sound, between(1, cut), &[]).unwrap();
        let after = audit_span(&sound, between(cut + 1, end), &[]).unwrap();
        assert_eq!([before.result(), after.result()], [AuditResult::Passed; 2]);
        assert_eq!(before.rounds_decided + after.rounds_decided, whole.rounds_decided);
        assert_eq!((before.head.0, before.sealed_through, after.head), (cut, cut, whole.head));
    }
    let (entries, position, unfair) = contested_core("{name: a, priorityFactor: 1}");
    let forged = forge(&entries, position, |round| lease_instead(round, unfair));
    let verdict = |first, last| audit_span(&forged, between(first, last), &[]).unwrap().result();
    let spans = [verdict(1, position - 1), verdict(position, position), verdict(position + 1, position + 1)];
    assert_eq!(spans, [AuditResult::Passed, AuditResult::Failed, AuditResult::Passed]);
}

#[test]
fn a_span_rests_on_the_chain_before_it_and_on_anchors_after_it() {
    let mut entries = random_journal(4);
    let head = audit(&entries, &[]).head;
    let end = entries.len() as u64;
    let check = |entries: &[LogEntry], period, anchors: &[Anchor]| {
        audit_span(entries, period, anchors).unwrap().difference.map(|difference| difference.check)
    };
    assert_eq!(check(&entries, between(30, 40), &[head]), None);
    assert_eq!(check(&entries, between(30, 40), &[(end, [7; 32])]), Some(Check::Anchor));
    assert_eq!(check(&entries[..50], between(30, 40), &[head]), Some(Check::Anchor));
    entries[44].time += 1;
    assert_eq!(check(&entries, between(30, 40), &[]), None);
    assert_eq!(check(&entries, between(30, 45), &[]), Some(Check::Chain));
    assert_eq!(check(&entries, between(60, end), &[]), Some(Check::Chain));
}

#[test]
fn a_round_that_read_a_state_in_the_archive_leaves_the_audit_incomplete() {
    let entries = random_journal(5);
    let was_overtaken =
        |entry: &&LogEntry| round_in(entry).is_some_and(|round| round.position_read < entry.position - 1);
    let position = entries.iter().find(was_overtaken).unwrap().position;
    let data = tempfile::tempdir().unwrap();
    let to = Destination {
        location: &LogLocation::Embedded,
        data: data.path(),
        settings: &Default::default(),
        completeness: Completeness::Whole,
    };
    copy(&MemoryLog::new(entries), Some(position - 1), None, &to, |_, _| ()).unwrap();
    let log = LogLocation::Embedded.open(data.path(), AccessMode::Read).unwrap();
    let audit_since = |first: Option<u64>| {
        let period = Period { since: first.map(Until::Position), until: Until::End };
        muster_audit::audit(&*log, period, &[], |_, _| ())
    };

    let whole = audit_since(None).unwrap();
    let [run] = &whole.skipped_rounds[..] else { panic!("{whole:?}") };
    assert_eq!(
        (whole.result(), run.reason, run.first, run.rounds),
        (AuditResult::Incomplete, SkipReason::Archived, position, 1)
    );
    assert_eq!(audit_since(Some(position + 1)).unwrap().result(), AuditResult::Passed);
    assert!(matches!(audit_since(Some(position - 1)), Err(Error::Archived { .. })));
}

#[test]
fn a_span_can_be_audited_although_a_later_release_has_raised_the_level_since() {
    let mut world = World::new("");
    world.wait(1);
    let upgrade = world.encode(Body::Upgrade(v1::Upgrade { level: NEWEST_LEVEL + 1 }));
    world.append(upgrade).err().unwrap();
    assert!(audit_span(&world.entries, Period::ALL, &[]).unwrap_err().to_string().contains("upgrade Muster"));
    assert_eq!(audit_span(&world.entries, between(1, 2), &[]).unwrap().result(), AuditResult::Passed);
}

#[test]
fn a_span_can_be_given_in_times_and_must_hold_a_record() {
    let mut world = World::new("");
    for _ in 0..4 {
        world.wait(10);
    }
    let span = |since, until| {
        let period = Period { since: Some(Until::Time(Time(since))), until: Until::Time(Time(until)) };
        audit_span(&world.entries, period, &[]).map(|report| report.span)
    };
    assert_eq!([span(10_000, 30_000).unwrap(), span(10_001, 99_000).unwrap()], [2..=4, 3..=5]);
    for empty in [span(11_000, 12_000), span(50_000, 60_000), span(30_000, 10_000)] {
        assert!(empty.unwrap_err().to_string().contains("no record in that span"));
    }
    assert!(matches!(audit_span(&world.entries, between(1, 6), &[]), Err(Error::TooShort { wanted: 6, .. })));
    assert!(matches!(audit_span(&world.entries, between(9, 9), &[]), Err(Error::TooShort { wanted: 9, .. })));
}

#[test]
fn a_limit_binds_a_round_as_of_the_state_that_it_read() {
    let mut world = World::with("", &[node("n", 2, "")]);
    world.write(Body::Claim(v1::Claim::default())).unwrap();
    world.put_queue("{name: a, priorityFactor: 1, resourceLimits: {cpu: 0.5}}");
    let running = world.submit("a", vec![cores(1, "N")]);
    world.settle();
    let waiting = world.submit("a", vec![cores(1, "N")])[0];
    world.submit("b", vec![cores(1, "N")]);
    let decisions = world.decide();
    let Body::Round(mut round) = world.round_record(&decisions) else { panic!("it is no round") };
    lease_instead(&mut round, waiting.into());
    round.policy_version += 1;

    // Either of these would make room under the limit. Another round makes the audit stop after them.
    world.succeed(&running);
    world.put_nodes(&node("m", 8, ""));
    world.write(Body::Round(Round { decisions: Vec::new(), ..round.clone() })).unwrap();
    world.write(Body::Round(round)).unwrap();
    let difference = audit(&world.entries, &[]).difference.unwrap();
    assert_eq!((difference.field, difference.job), ("limit", Some(waiting)));
}

/// After a change of policy, raise `POLICY_VERSION` and run this once with `KEEP_JOURNALS=1`.
#[test]
fn the_kept_journals_are_decided_as_they_were() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("replay/policy-{POLICY_VERSION}.postcard.zst"));
    if std::env::var_os("KEEP_JOURNALS").is_some() && !path.exists() {
        let plain = |entries: Vec<LogEntry>| {
            entries.into_iter().map(|entry| (entry.time, entry.bytes.to_vec())).collect::<Vec<_>>()
        };
        let bytes = postcard::to_stdvec(&(0..16).map(random_journal).map(plain).collect::<Vec<_>>()).unwrap();
        std::fs::write(&path, zstd::encode_all(&bytes[..], 19).unwrap()).unwrap();
    }
    let bytes = zstd::decode_all(&std::fs::read(&path).expect("this policy version has no kept journals")[..]).unwrap();
    let mut kinds = BTreeSet::new();
    for kept in postcard::from_bytes::<Vec<Vec<(i64, Vec<u8>)>>>(&bytes).unwrap() {
        let entries: Vec<_> =
            kept.into_iter().map(|(time, bytes)| LogEntry { position: 0, time, bytes: bytes.into() }).collect();
        let report = audit(&entries, &[]);
        assert_eq!(report.skipped_rounds, []);
        assert_eq!(report.difference, None, "a decision has changed, and POLICY_VERSION has not");
        let actions = entries
            .iter()
            .filter_map(round_in)
            .flat_map(|round| round.decisions)
            .filter_map(|decision| decision.action);
        kinds.extend(actions.map(|action| match action {
            Action::Lease(lease) => format!("lease {:?}", lease.reason()),
            Action::Preemption(preemption) => format!("preemption {:?}", preemption.reason()),
            Action::Rejection(_) => "rejection".into(),
            Action::Reservation(_) => "reservation".into(),
        }));
    }
    assert!(kinds.len() >= 11, "the journals have only {kinds:?}");
}

#[test]
fn a_replay_stops_at_a_position_or_a_time_and_finds_an_altered_record() {
    let mut world = World::new("");
    for _ in 0..4 {
        world.wait(10);
    }
    let position =
        |world: &World, until| replay(&log_of(world), until, |_, _| ()).map(|replayed| replayed.progress.position);
    assert_eq!([Until::End, Until::Position(3)].map(|until| position(&world, until).unwrap()), [5, 3]);
    assert_eq!(
        [-1, 10_000, 29_999, 99_000].map(|time| position(&world, Until::Time(Time(time))).unwrap()),
        [0, 2, 3, 5]
    );
    assert!(matches!(position(&world, Until::Position(6)), Err(Error::TooShort { .. })));
    world.entries[2].time += 1;
    assert!(matches!(position(&world, Until::End), Err(Error::Altered { intact: 2, seen: 3, reported_at: 4 })));
}
