//! Each record states a format level, which fixes how it is folded. These tests show what the level decides, and that
//! level 1 is folded as release 0.1.0 folded it. The main difference is that level 1 stores causes as sentences.

use muster_ingester::store::keys::Table;
use muster_ingester::{Error, NEWEST_LEVEL, Progress, Refusal, encode_record};
use muster_log::LogEntry;
use muster_model::JobId;
use muster_proto::state::cause::Kind;
use muster_proto::v1::{self, Record, record::Body};
use prost::Message;

use crate::fold::checkpoints::{digest, folded, restored};
use crate::kept;
use crate::world::{World, cores, cores_with, node};

/// Returns the same records with another level. That changes the running hash, but the fold does not check the hashes
/// that writers have seen.
pub fn at_level(entries: &[LogEntry], level: u32) -> Vec<LogEntry> {
    let changed = |entry: &LogEntry| {
        let record = Record { level, ..Record::decode(&entry.bytes[..]).unwrap() };
        LogEntry { bytes: record.encode_to_vec().into(), ..*entry }
    };
    entries.iter().map(changed).collect()
}

/// Writes a record of this level. The outer error stops the fold, and the inner one only refuses the record.
fn write_at(world: &mut World, level: u32, body: Body) -> Result<Result<(), Refusal>, Error> {
    let seen = Progress { level, ..world.state().progress.clone() };
    let mut folded = world.append(encode_record(world.next_id(), &seen, "", body))?;
    Ok(folded.outcomes.remove(0).1.map(drop))
}

/// Lets an urgent job take the only core, with a round of this level. Returns the job that was preempted.
fn preempt_at(world: &mut World, level: u32) -> JobId {
    let victim = world.submit("q", vec![cores(1, "low")])[0];
    world.settle();
    let urgent = world.submit("q", vec![cores(1, "N")]);
    let decisions = world.decide();
    let round = world.round_record(&decisions);
    write_at(world, level, round).unwrap().unwrap();
    world.succeed(&urgent);
    victim
}

fn has_cause_in_words(world: &World, job: JobId) -> bool {
    matches!(world.job(job).ending.unwrap().cause.kind(), Some(Kind::Text(_)))
}

fn journal_at_level_1() -> World {
    let original = World::with("", &[node("n", 1, "")]);
    let mut world = World::empty();
    for entry in at_level(&original.entries, 1) {
        world.append(entry.bytes).unwrap();
    }
    world
}

#[test]
fn a_journal_starts_at_the_level_of_its_first_record() {
    assert_eq!(World::new("").state().progress.level, NEWEST_LEVEL);
    assert_eq!(journal_at_level_1().state().progress.level, 1);
}

#[test]
fn each_record_is_folded_at_its_own_level_and_only_an_upgrade_admits_a_higher_one() {
    let mut world = journal_at_level_1();
    let tick = || Body::Tick(v1::Tick::default());
    assert!(matches!(write_at(&mut world, 2, tick()), Ok(Err(Refusal::Invalid(_)))));
    let refusal = world.state().progress.require_level(2, "this call").unwrap_err().to_string();
    assert!(refusal.starts_with("this call needs format level 2") && refusal.contains("`muster upgrade`"));
    let check = |settings: &str| {
        world.state().progress.require_level_for(&muster_model::config::from_file(settings.as_bytes()).unwrap())
    };
    assert!(check("{maxRetries: 9, retryPolicy: {backoffBaseSeconds: 1}}").is_ok());
    let refusal = check("retryPolicy: {backoffBaseSeconds: 0}").unwrap_err().to_string();
    assert!(refusal.starts_with("the setting retryPolicy.backoffBaseSeconds needs format level 2"), "{refusal}");
    let before = preempt_at(&mut world, 1);

    world.write(Body::Upgrade(v1::Upgrade { level: 2 })).unwrap();
    world.write(Body::Upgrade(v1::Upgrade { level: 1 })).unwrap();
    world.state().progress.require_level(2, "this call").unwrap();
    let on_its_way = preempt_at(&mut world, 1);
    let after = preempt_at(&mut world, 2);
    assert_eq!([before, on_its_way, after].map(|job| has_cause_in_words(&world, job)), [true, true, false]);
    assert!(world.end_reason(after).starts_with("Preempted to make room for job "));
}

#[test]
fn a_level_that_only_a_later_release_knows_stops_the_fold() {
    let mut world = World::new("");
    let later = NEWEST_LEVEL + 1;
    let stopped = write_at(&mut world, later, Body::Claim(Default::default()));
    assert!(matches!(stopped, Err(Error::NewerLevel { position: 2, level }) if level == later));
    assert_eq!(world.state().progress.position, 1);

    let upgrade = Body::Upgrade(v1::Upgrade { level: later });
    assert!(matches!(write_at(&mut World::new(""), NEWEST_LEVEL, upgrade), Err(Error::NewerLevel { .. })));
}

/// A release that does not know these records refuses them, and the two must still reach the same state.
#[test]
fn a_level_query_and_its_answer_leave_no_more_trace_than_a_refusal() {
    let mut world = journal_at_level_1();
    let rows = |world: &World| {
        let mut rows = Vec::new();
        // Even a refused record changes the progress and the ids of recent records.
        let always_change = [Table::Progress as u8, Table::RecentRecords as u8];
        let keep = |key: &[u8], row: &[u8]| {
            if !always_change.contains(&key[0]) {
                rows.push([key, row].concat());
            }
        };
        world.state().for_each_row(keep).unwrap();
        rows
    };
    let rows_before = rows(&world);
    let before = world.state().progress.clone();
    assert!(world.append(world.encode(Body::LevelQuery(v1::LevelQuery {}))).unwrap().has_level_query);
    assert!(!world.append(world.encode(Body::LevelReport(Default::default()))).unwrap().has_level_query);
    let Progress { position, hash, previous_hash, .. } = before;
    assert_eq!(rows(&world), rows_before);
    assert_eq!(Progress { position, hash, previous_hash, ..world.state().progress.clone() }, before);
}

#[test]
fn a_released_journal_folds_to_the_state_that_its_release_wrote() {
    for journal in kept::level_1_journals() {
        assert_eq!(digest(&folded(&journal.entries)), digest(&restored(&journal.checkpoint)), "{}", journal.name);
    }
}

#[test]
fn level_2_stores_none_of_the_folds_sentences() {
    let sentences = [
        "Preempted to make room",
        "Preempted with job",
        "Evicted (",
        "did not start within",
        "already has its",
        "has already started",
        "the earlier members",
        "can no longer be met",
        "could not find queue",
        "does not admit",
        "it depends on",
        "is an array's",
        "lead into a cycle",
    ];
    let stored_at = |level| {
        let mut rows = Vec::new();
        for journal in kept::level_1_journals().iter().filter(|journal| journal.entries.len() < 100) {
            folded(&at_level(&journal.entries, level)).snapshot().for_each_row(|_, row| rows.extend(row)).unwrap();
        }
        let text = String::from_utf8_lossy(&rows);
        sentences.into_iter().filter(|sentence| text.contains(sentence)).collect::<Vec<_>>()
    };
    assert_eq!(stored_at(1), sentences);
    assert_eq!(stored_at(2), [""; 0]);
}

#[test]
fn at_level_1_jobs_are_placed_by_nothing_that_release_0_1_0_did_not_know() {
    let mut world = journal_at_level_1();
    world.put_nodes(&node("idle", 8, "taints: [{key: idle, effect: PreferNoSchedule}]"));
    let spread = |action| {
        let fields =
            format!("topologySpreadConstraints: [{{maxSkew: 1, topologyKey: k, whenUnsatisfiable: {action}}}]");
        vec![cores_with(2, "N", &fields)]
    };
    let Body::Submit(required) = world.submission("q", spread("DoNotSchedule")) else { unreachable!() };
    assert!(world.state().progress.require_level_for_jobs(&required).is_err());

    let jobs = world.submit("q", spread("ScheduleAnyway"));
    world.settle();
    assert_eq!(world.nodes_of(&jobs), ["idle"]);
    let shape = world.state().shape(world.job(jobs[0]).shape).unwrap();
    assert_eq!((shape.admitted_under, shape.needs_pod_slot, &shape.constraints), (0, false, &None));
    assert_eq!(shape.requests["pods"], 1000);
}
