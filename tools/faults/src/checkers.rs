//! What must hold after any faults. Start reading at [`check`].
//!
//! The checkers see only what clients, consumers, executors and auditors can see. Apart from the audit, they share no
//! code with the fold or the scheduler.

use std::collections::{BTreeMap, BTreeSet};

use muster_audit::{SkipReason, SkippedRounds};
use muster_client::api::event_message::Events;
use muster_client::{Event, Kind};
use muster_log::{Log, LogEntry, MemoryLog};
use muster_model::{EventId, Position, RunId};
use muster_proto::v1::claim::Duty;
use muster_proto::v1::record::Body;
use muster_proto::v1::{Receipt, Record};
use muster_replay::Period;
use prost::Message;

use crate::command_effects::CommandEffects;
use crate::load::{MessageIntent, TOKEN};
use crate::observations::{DigestAtPosition, Execution, KeyedReceipt, Observations, ProducedMessage};

/// A fault may hold things up for this many milliseconds.
const LONGEST_DELAY: i64 = 15_000;

/// A promise that the cell has broken.
#[derive(Debug, thiserror::Error)]
pub enum Violation {
    #[error("{0} was acknowledged and is lost")]
    Lost(String),
    #[error("{0} exists twice")]
    Doubled(String),
    #[error("job {0} had two live runs")]
    TwoLiveRuns(String),
    #[error("run {0} was started twice, or without a lease")]
    RanAgain(RunId),
    #[error("{0} for {1} ms")]
    Stalled(&'static str, i64),
    #[error("job {0} has no final event")]
    Unfinished(String),
    #[error("an event is repeated, out of order, or after its job's final event: {0}")]
    EventOutOfPlace(String),
    #[error("the message {0} does not have one right receipt")]
    Receipt(String),
    #[error("the command {0} was not applied exactly once, as its receipt says")]
    Command(String),
    #[error("record {0} is of a leader that had been replaced, and it took effect")]
    DeposedLeader(Position),
    #[error("the replicas differ at position {0}")]
    ReplicasDiffer(Position),
    #[error("the audit fails: {0}")]
    Audit(String),
}

/// Runs every checker, and returns the first violation.
pub fn check(seen: &Observations) -> Result<(), Violation> {
    // A stall comes first, since it may be why jobs have not finished.
    for (what, &milliseconds) in &seen.delays {
        require(milliseconds <= LONGEST_DELAY, || Violation::Stalled(what, milliseconds))?;
    }
    check_lifecycles(&seen.events)?;
    let job_by_token = check_each_job_exists_once(seen)?;
    check_receipts(seen, &job_by_token)?;
    check_each_run_starts_once(seen)?;
    check_runs_do_not_overlap(seen)?;
    check_deposed_leaders(seen)?;
    let mut digests = BTreeMap::new();
    for &DigestAtPosition { position, digest } in &seen.digests {
        require(*digests.entry(position).or_insert(digest) == digest, || Violation::ReplicasDiffer(position))?;
    }
    audit(&MemoryLog::new(seen.journal.clone()), seen.released_through)
}

/// Audits the journal. Every round after `released_through` must be decided again, unless the state that it read is in
/// an archive.
pub fn audit(log: &dyn Log, released_through: Position) -> Result<(), Violation> {
    let report =
        muster_audit::audit(log, Period::ALL, &[], |_, _| ()).map_err(|error| Violation::Audit(error.to_string()))?;
    let is_excused = |rounds: &SkippedRounds| rounds.reason == SkipReason::Archived || rounds.last <= released_through;
    let is_complete = report.rounds_decided > 0 && report.skipped_rounds.iter().all(is_excused);
    require(report.difference.is_none() && is_complete, || Violation::Audit(format!("{report:?}")))
}

fn require(condition: bool, violation: impl FnOnce() -> Violation) -> Result<(), Violation> {
    if condition { Ok(()) } else { Err(violation()) }
}

fn id_of(event: &Event) -> Result<EventId, Violation> {
    event.id().parse().map_err(|_| Violation::EventOutOfPlace(event.to_string()))
}

/// Where a job is, by its events so far.
#[derive(PartialEq)]
enum ObservedPhase {
    Waiting,
    Leased,
    /// It has ended without success, so a user may queue it again.
    Unsuccessful,
    Succeeded,
}

/// Each job's events must tell a possible story that has an end, and the events of a job set must have rising ids.
fn check_lifecycles(events: &[Event]) -> Result<(), Violation> {
    let mut jobs = BTreeMap::new();
    let mut last_id_by_job_set = BTreeMap::new();
    for event in events {
        let out_of_place = || Violation::EventOutOfPlace(format!("{} {event}", event.id()));
        if let Some(Events::Submitted(submitted)) = event.body() {
            let job_set = (&submitted.queue, &submitted.job_set_id);
            require(jobs.insert(event.job_id(), (job_set, ObservedPhase::Waiting)).is_none(), out_of_place)?;
        }
        let (job_set, phase) = jobs.get_mut(event.job_id()).ok_or_else(out_of_place)?;
        let is_rerun = *phase == ObservedPhase::Unsuccessful && event.kind() == Kind::Queued;
        require(is_rerun || matches!(phase, ObservedPhase::Waiting | ObservedPhase::Leased), out_of_place)?;
        let id = id_of(event)?;
        let previous_id = last_id_by_job_set.insert(*job_set, id);
        require(previous_id < Some(id), out_of_place)?;
        match event.kind() {
            Kind::Succeeded => *phase = ObservedPhase::Succeeded,
            _ if event.is_final() => *phase = ObservedPhase::Unsuccessful,
            _ if is_rerun => *phase = ObservedPhase::Waiting,
            Kind::Leased if *phase == ObservedPhase::Leased => {
                return Err(Violation::TwoLiveRuns(event.job_id().into()));
            }
            Kind::Leased => *phase = ObservedPhase::Leased,
            Kind::Pending | Kind::Running => require(*phase == ObservedPhase::Leased, out_of_place)?,
            Kind::LeaseReturned | Kind::Failed => *phase = ObservedPhase::Waiting,
            _ => {}
        }
    }
    for (job, (_, phase)) in jobs {
        require(matches!(phase, ObservedPhase::Unsuccessful | ObservedPhase::Succeeded), || {
            Violation::Unfinished(job.into())
        })?;
    }
    Ok(())
}

/// No token may have two jobs, and one that was acknowledged must have that job. Returns each token's job id.
fn check_each_job_exists_once(seen: &Observations) -> Result<BTreeMap<&str, &str>, Violation> {
    let mut job_by_token = BTreeMap::new();
    for event in &seen.events {
        if let Some(Events::Submitted(submitted)) = event.body()
            && let Some(token) = submitted.job.as_ref().and_then(|job| job.labels.get(TOKEN))
        {
            let earlier_job = job_by_token.insert(token.as_str(), event.job_id());
            require(earlier_job.is_none(), || Violation::Doubled(token.clone()))?;
        }
    }
    for (token, id) in &seen.acknowledged {
        require(job_by_token.get(token.as_str()) == Some(&id.as_str()), || Violation::Lost(token.clone()))?;
    }
    Ok(job_by_token)
}

/// Each message on the submit topic must have one receipt, which says what came of it.
fn check_receipts(seen: &Observations, job_by_token: &BTreeMap<&str, &str>) -> Result<(), Violation> {
    let mut receipts = BTreeMap::new();
    for KeyedReceipt { key, receipt } in &seen.receipts {
        require(receipts.insert(key, receipt).is_none(), || Violation::Receipt(key.clone()))?;
    }
    let effects = CommandEffects::from_events(&seen.events, seen.restored_at);
    for ProducedMessage { key, partition, offset, intent } in &seen.messages {
        let mut ids = Vec::new();
        if let MessageIntent::Submit(tokens) = intent {
            for token in tokens {
                ids.push(*job_by_token.get(token.as_str()).ok_or_else(|| Violation::Lost(token.clone()))?);
            }
        }
        let is_in_place = |receipt: &&&Receipt| receipt.partition() == *partition && receipt.offset() == *offset;
        let receipt = receipts.get(key).filter(is_in_place).ok_or_else(|| Violation::Receipt(key.clone()))?;
        match intent {
            MessageIntent::Cancel { tokens, .. } | MessageIntent::Reprioritize { tokens, .. } => {
                let jobs: Vec<_> =
                    tokens.iter().filter_map(|token| job_by_token.get(token.as_str()).copied()).collect();
                require(effects.agree_with(intent, &jobs, receipt), || Violation::Command(key.clone()))?;
            }
            _ => {
                let is_right =
                    receipt.job_ids == ids && receipt.error.is_empty() != matches!(intent, MessageIntent::Nothing);
                require(is_right, || Violation::Receipt(key.clone()))?;
            }
        }
    }
    Ok(())
}

/// No run may start twice, or start although its lease was taken back as unacknowledged.
fn check_each_run_starts_once(seen: &Observations) -> Result<(), Violation> {
    // A job's events tell of its runs in order, so counting its leases gives the attempt that was taken back.
    let mut lease_counts = BTreeMap::<_, u16>::new();
    let mut taken_back = BTreeSet::new();
    for event in &seen.events {
        match event.body() {
            Some(Events::Leased(_)) => *lease_counts.entry(event.job_id()).or_default() += 1,
            Some(Events::LeaseReturned(returned)) if returned.reason.contains("did not take the lease up") => {
                taken_back.insert((event.job_id().to_owned(), lease_counts.get(event.job_id()).copied()));
            }
            _ => {}
        }
    }
    let mut started = BTreeSet::new();
    for &Execution { run, .. } in &seen.executions {
        let had_its_lease = !taken_back.contains(&(run.job().text(), Some(run.attempt())));
        require(started.insert(run) && had_its_lease, || Violation::RanAgain(run))?;
    }
    Ok(())
}

/// No job may really run twice at a time. A preempted run is exempt, since it may still be stopping when its job starts
/// again.
fn check_runs_do_not_overlap(seen: &Observations) -> Result<(), Violation> {
    let preempted_run = |event: &Event| match event.body()? {
        Events::Preempted(preempted) => preempted.run_id.parse::<RunId>().ok(),
        _ => None,
    };
    let preempted: BTreeSet<_> = seen.events.iter().filter_map(preempted_run).collect();
    let mut executions: Vec<_> =
        seen.executions.iter().filter(|execution| !preempted.contains(&execution.run)).collect();
    executions.sort_by_key(|execution| (execution.run.job(), execution.start, execution.end));
    for pair in executions.windows(2) {
        let job = pair[0].run.job();
        require(job != pair[1].run.job() || pair[0].end <= pair[1].start, || Violation::TwoLiveRuns(job.text()))?;
    }
    Ok(())
}

/// A record of a scheduler that had been replaced must have caused no event. A scheduler's epoch is the position of the
/// record in which it claimed the lead.
fn check_deposed_leaders(seen: &Observations) -> Result<(), Violation> {
    let mut positions_with_events = BTreeSet::new();
    for event in &seen.events {
        let position = id_of(event)?.position;
        if seen.restored_at.is_none_or(|backup_end| position <= backup_end) {
            positions_with_events.insert(position);
        }
    }
    let mut epoch = 0;
    let mut record_ids = BTreeSet::new();
    for LogEntry { position, bytes, .. } in &seen.journal {
        let Record { id, body: Some(body), .. } = Record::decode(&bytes[..]).unwrap_or_default() else { continue };
        let is_repeat = !record_ids.insert(id.map(u128::from));
        let writer_epoch = match body {
            _ if is_repeat => continue,
            Body::Claim(claim) if claim.duty() == Duty::Scheduler && claim.succeeds.is_none_or(|old| old == epoch) => {
                epoch = *position;
                continue;
            }
            Body::Round(round) => round.epoch,
            Body::Silence(silence) => silence.epoch,
            _ => continue,
        };
        let had_effect = positions_with_events.contains(position);
        require(writer_epoch == epoch || !had_effect, || Violation::DeposedLeader(*position))?;
    }
    Ok(())
}
