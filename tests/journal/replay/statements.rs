//! An audit goes on from the statement of an earlier one, and from the state that this has kept. The command's tests
//! cover the signatures.

use std::path::Path;

use muster_audit::{AuditReport, AuditRequest, AuditResult, Check, Statement, audit_with};
use muster_ingester::{REPEAT_WINDOW, chain, encode_record};
use muster_log::{LogEntry, MemoryLog};
use muster_proto::v1::record::Body;
use muster_replay::{Error, Period, Until};
use muster_scheduler::POLICY_VERSION;

use super::audit::{audit, forge_all, random_journal, round_in};
use super::spans::{checkpoints_at, overtaken_rounds};
use crate::world::{World, cores, node};

fn try_audit(entries: &[LogEntry], request: AuditRequest) -> Result<AuditReport, Error> {
    audit_with(&MemoryLog::new(entries.to_vec()), &request, |_, _| ())
}

fn audit_after(entries: &[LogEntry], statements: &[Statement], folder: &Path) -> AuditReport {
    try_audit(entries, AuditRequest { statements, state_folder: Some(folder), ..Default::default() }).unwrap()
}

/// The report's statement, as the next audit reads it from its text.
fn statement_of(report: &AuditReport) -> Statement {
    let statement = Statement::of(report);
    assert_eq!(statement.to_string().parse::<Statement>().unwrap(), statement);
    statement
}

fn last_round(entries: &[LogEntry]) -> u64 {
    entries.iter().rfind(|entry| round_in(entry).is_some()).unwrap().position
}

#[test]
fn audits_that_go_on_from_each_other_make_each_decision_once_and_read_little_again() {
    let entries = random_journal(9);
    let folder = tempfile::tempdir().unwrap();
    let mut statements = Vec::new();
    let mut audited = 0;
    // Each audit ends between a round and the state that it has read. The last has nothing new.
    let ends = overtaken_rounds(&entries).into_iter().step_by(2).map(|round| round - 1);
    for end in ends.chain([entries.len() as u64; 2]) {
        let report = audit_after(&entries[..end as usize], &statements, folder.path());
        assert_eq!((report.result(), report.span.clone()), (AuditResult::Passed, 1..=end));
        assert!(report.checked_since == audited + 1 && report.folded_since + 30 > audited, "{report:?}");
        report.kept_state.unwrap().remove_others(folder.path()).unwrap();
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
        statements = vec![statement_of(&report)];
        audited = end;
    }
    let whole = Statement::of(&audit(&entries, &[]));
    assert_eq!(Statement { kept_state: None, ..statements.remove(0) }, whole);
}

#[test]
fn what_is_new_is_checked_and_what_was_audited_must_stay() {
    let entries = random_journal(10);
    let round = last_round(&entries);
    let folder = tempfile::tempdir().unwrap();
    let statements = [statement_of(&audit_after(&entries[..round as usize - 1], &[], folder.path()))];
    let check =
        |entries: &[LogEntry]| audit_after(entries, &statements, folder.path()).difference.map(|found| found.check);
    assert_eq!(check(&entries), None);
    assert_eq!(check(&forge_all(&entries, round..=round, |round| round.decisions.clear())), Some(Check::Decision));
    assert_eq!(check(&entries[..round as usize - 2]), Some(Check::Anchor));
    assert_eq!(check(&forge_all(&entries, 1..=round / 2, |round| round.policy_version += 1)), Some(Check::Anchor));

    // An old record that was changed without the hashes after it is not read again, unless the audit is whole.
    let mut altered = entries.clone();
    altered[5].time += 1;
    assert_eq!(check(&altered), None);
    let whole = AuditRequest { statements: &statements, is_whole: true, ..Default::default() };
    assert_eq!(try_audit(&altered, whole).unwrap().difference.unwrap().check, Check::Chain);
    let anchors = [(10, [7; 32])];
    let anchored = AuditRequest { anchors: &anchors, state_folder: Some(folder.path()), is_whole: false, ..whole };
    assert_eq!(try_audit(&entries, anchored).unwrap().difference.unwrap().check, Check::Anchor);
}

#[test]
fn a_statement_of_another_journal_or_of_a_failed_audit_is_refused() {
    let entries = random_journal(11);
    let forged = forge_all(&entries, 1..=entries.len() as u64, |round| round.decisions.clear());
    let mut other = World::new("maxRetries: 9");
    other.wait(1);
    for (audited, cause) in [(&forged, "failed"), (&other.entries, "another journal")] {
        let statements = [statement_of(&audit(audited, &[]))];
        let refusal = try_audit(&forged, AuditRequest { statements: &statements, ..Default::default() }).unwrap_err();
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }
}

#[test]
fn a_kept_state_that_has_changed_is_not_used() {
    let entries = random_journal(12);
    let folder = tempfile::tempdir().unwrap();
    let statements = [statement_of(&audit_after(&entries[..entries.len() - 10], &[], folder.path()))];
    let kept = std::fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
    let other = tempfile::tempdir().unwrap();
    audit_after(&entries[..entries.len() - 40], &[], other.path());
    std::fs::remove_dir_all(&kept).unwrap();
    std::fs::rename(std::fs::read_dir(other.path()).unwrap().next().unwrap().unwrap().path(), kept).unwrap();

    let report = audit_after(&entries, &statements, folder.path());
    assert_eq!((report.result(), report.folded_since), (AuditResult::Passed, 1));
    assert_eq!(report.checked_since, entries.len() as u64 - 9);
}

#[test]
fn a_round_that_has_read_a_state_before_the_kept_one_is_still_decided_again() {
    let mut world = World::with("", &[node("n", 1, "")]);
    world.submit("q", vec![cores(1, "N")]);
    let decisions = world.decide();
    let round = world.round_record(&decisions);
    for _ in 0..20 {
        world.write(Body::Tick(Default::default())).unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let statements = [statement_of(&audit_after(&world.entries, &[], folder.path()))];
    world.write(round).unwrap();
    let report = audit_after(&world.entries, &statements, folder.path());
    assert_eq!((report.result(), report.rounds_decided, report.folded_since), (AuditResult::Passed, 1, 1));
}

/// Appends so many ticks, and folds them as one batch.
fn add_ticks(world: &mut World, count: u64) {
    let folded = world.entries.len();
    let mut seen = world.state().progress.clone();
    for position in seen.position + 1..=seen.position + count {
        let bytes = encode_record(world.next_id(), &seen, "", Body::Tick(Default::default()));
        let entry = LogEntry { position, time: world.clock, bytes };
        seen.position = position;
        seen.hash = chain::extend(&seen.hash, &entry);
        world.entries.push(entry);
    }
    world.fold.apply(&world.entries[folded..]).unwrap();
}

#[test]
fn a_journal_longer_than_the_look_ahead_has_its_oldest_read_checked_and_its_last_state_kept() {
    let mut world = World::with("", &[node("n", 1, "")]);
    add_ticks(&mut world, 5000);
    world.submit("q", vec![cores(1, "N")]);
    let decisions = world.decide();
    let round = world.round_record(&decisions);
    add_ticks(&mut world, REPEAT_WINDOW - 1);
    world.write(round).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let report = audit_after(&world.entries, &[], folder.path());
    assert_eq!((report.result(), report.rounds_decided), (AuditResult::Passed, 1));
    assert!(report.kept_state.unwrap().position + 10 > world.entries.len() as u64);
}

#[tokio::test(flavor = "multi_thread")]
async fn new_checkpoints_are_verified_from_a_state_that_was_kept_for_that() {
    let entries = random_journal(13);
    let end = entries.len() as u64;
    let (_checkpoint_folder, checkpoints) = checkpoints_at(&entries, &[end / 4, end - 3]);
    for (had_checkpoints, verified) in [(true, 1), (false, 2)] {
        let folder = tempfile::tempdir().unwrap();
        let request =
            AuditRequest { checkpoints: Some(&checkpoints), state_folder: Some(folder.path()), ..Default::default() };
        let earlier = AuditRequest { checkpoints: request.checkpoints.filter(|_| had_checkpoints), ..request };
        let statements = [statement_of(&try_audit(&entries[..end as usize - 20], earlier).unwrap())];
        let report = try_audit(&entries, AuditRequest { statements: &statements, ..request }).unwrap();
        assert_eq!((report.result(), report.checkpoints_verified), (AuditResult::Passed, verified));
    }
}

#[test]
fn an_older_releases_statement_completes_the_verdict_as_far_as_it_reaches() {
    let sound = random_journal(14);
    let rounds: Vec<_> = sound.iter().filter(|entry| round_in(entry).is_some()).map(|entry| entry.position).collect();
    let (older, newer) = rounds.split_at(rounds.len() / 2);
    let last_old = older[older.len() - 1];
    let entries = forge_all(&sound, 1..=last_old, |round| round.policy_version -= 1);
    // What the older release says of the records up to `until`. It cannot decide the rounds of this release.
    let older_statement = |until| {
        let period = Period { since: None, until: Until::Position(until) };
        let mut statement = Statement::of(&try_audit(&entries, AuditRequest { period, ..Default::default() }).unwrap());
        let mut group = statement.skipped.remove(0);
        statement.policy_version = POLICY_VERSION - 1;
        statement.result = if until > last_old { AuditResult::Incomplete } else { AuditResult::Passed };
        group.first = newer[0];
        group.last = until;
        group.policy_version = POLICY_VERSION;
        statement.skipped.extend(Some(group).filter(|_| until > last_old));
        statement
    };
    let audit_with_help = |statements: &[Statement], is_whole| {
        try_audit(&entries, AuditRequest { statements, is_whole, ..Default::default() }).unwrap()
    };
    let alone = audit_with_help(&[], false);
    assert_eq!(alone.result(), AuditResult::Incomplete);
    for (until, is_whole) in [(last_old, false), (last_old, true), (newer[1], false)] {
        let report = audit_with_help(&[older_statement(until)], is_whole);
        assert_eq!((report.result(), report.rounds_decided), (AuditResult::Passed, newer.len() as u64));
    }
    let report = audit_with_help(&[older_statement(last_old - 1)], false);
    assert_eq!((report.result(), report.skipped_rounds[0].first), (AuditResult::Incomplete, last_old));

    // A statement that is incomplete stays so, until the older release's comes.
    let own = statement_of(&alone);
    assert_eq!(audit_with_help(std::slice::from_ref(&own), false).skipped_rounds, alone.skipped_rounds);
    assert_eq!(audit_with_help(&[own, older_statement(last_old)], false).result(), AuditResult::Passed);
}
