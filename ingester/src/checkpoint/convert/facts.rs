//! Converts what events are made from to and from a checkpoint's messages: the blocks of facts about jobs, the outbox
//! (what the publisher has to write), and the marks of what has been pruned.

use muster_model::{EventId, Position, Time};
use muster_proto::state::{self, effects, fact::Kind, receipt};
use muster_proto::v1::RunDetail;

use super::common::{export_cause, export_place, import_cause, import_id, import_place};
use crate::store::facts::{Fact, FactBlock, FactKind};
use crate::store::rows::{MessageOutcome, OutboxEntry, Proto, PrunedEvents, ReceiptRow};

pub fn export_facts(queue: String, job_set: String, position: Position, block: FactBlock) -> state::Facts {
    let FactBlock { time, requestor, reason, places, facts } = block;
    let places = places.iter().map(|place| export_place(place)).collect();
    let facts = facts.into_iter().map(export_fact).collect();
    state::Facts { queue, job_set, position, time: time.0, requestor, reason, places, facts }
}

pub fn import_facts(facts: state::Facts) -> FactBlock {
    FactBlock {
        time: Time(facts.time),
        requestor: facts.requestor,
        reason: facts.reason,
        places: facts.places.into_iter().map(import_place).collect(),
        facts: facts.facts.into_iter().map(import_fact).collect(),
    }
}

/// A checkpoint has one flat message for all kinds of facts, of which each kind uses a few fields.
fn export_fact(Fact { run, place, kind, .. }: Fact) -> state::Fact {
    let plain = |kind: Kind| state::Fact { kind: kind.into(), run: Some(run.into()), place, ..Default::default() };
    let with_detail = |kind, pod_uid, detail: Proto<RunDetail>| state::Fact {
        pod_uid,
        detail: Some(Box::new(detail.into_inner())),
        ..plain(kind)
    };
    let with_cause = |kind, cause| state::Fact { cause: export_cause(&cause).map(Box::new), ..plain(kind) };
    match kind {
        FactKind::Pruned => plain(Kind::Pruned),
        FactKind::Submitted { count } => state::Fact { count, ..plain(Kind::Submitted) },
        FactKind::Duplicate { original } => state::Fact { other_job: Some(original.into()), ..plain(Kind::Duplicate) },
        FactKind::Leased => plain(Kind::Leased),
        FactKind::Pending { pod_uid } => state::Fact { pod_uid, ..plain(Kind::Pending) },
        FactKind::Running { pod_uid } => state::Fact { pod_uid, ..plain(Kind::Running) },
        FactKind::Succeeded => plain(Kind::Succeeded),
        FactKind::Failed { pod_uid, detail } => with_detail(Kind::Failed, pod_uid, detail),
        FactKind::Returned { pod_uid, detail } => with_detail(Kind::Returned, pod_uid, detail),
        FactKind::Expired { detail } => with_detail(Kind::Expired, String::new(), detail),
        FactKind::Ingress { pod_uid, detail } => with_detail(Kind::Ingress, pod_uid, detail),
        FactKind::Utilisation { pod_uid, detail } => with_detail(Kind::Utilisation, pod_uid, detail),
        FactKind::Cancelled { announced } => state::Fact { announced, ..plain(Kind::Cancelled) },
        FactKind::Withdrawn { cause } => with_cause(Kind::Withdrawn, cause),
        FactKind::Reprioritized { priority, announced, changed } => {
            state::Fact { priority, announced, priority_changed: changed, ..plain(Kind::Reprioritized) }
        }
        FactKind::Preempted { announced, for_job, cause, requeued } => state::Fact {
            announced,
            other_job: for_job.map(Into::into),
            requeued,
            ..with_cause(Kind::Preempted, cause)
        },
        FactKind::Rejected { cause } => with_cause(Kind::Rejected, cause),
        FactKind::GangTimedOut { cause } => with_cause(Kind::GangTimedOut, cause),
        FactKind::Held { count, is_released } => {
            state::Fact { count, ..plain(if is_released { Kind::Released } else { Kind::Held }) }
        }
        FactKind::Rerun => plain(Kind::Rerun),
        FactKind::FoundSucceeded => plain(Kind::FoundSucceeded),
        FactKind::FoundFailed { cause } => with_cause(Kind::FoundFailed, cause),
    }
}

fn import_fact(fact: state::Fact) -> Fact {
    let kind = fact.kind();
    let state::Fact { run, place, count, pod_uid, detail, cause, other_job, priority, announced, .. } = fact;
    let detail = || Proto::new(*detail.unwrap_or_default());
    let cause = || import_cause(cause.map(|cause| *cause));
    let kind = match kind {
        Kind::Pruned => FactKind::Pruned,
        Kind::Submitted => FactKind::Submitted { count },
        Kind::Duplicate => FactKind::Duplicate { original: import_id(other_job) },
        Kind::Leased => FactKind::Leased,
        Kind::Pending => FactKind::Pending { pod_uid },
        Kind::Running => FactKind::Running { pod_uid },
        Kind::Succeeded => FactKind::Succeeded,
        Kind::Failed => FactKind::Failed { pod_uid, detail: detail() },
        Kind::Returned => FactKind::Returned { pod_uid, detail: detail() },
        Kind::Expired => FactKind::Expired { detail: detail() },
        Kind::Ingress => FactKind::Ingress { pod_uid, detail: detail() },
        Kind::Utilisation => FactKind::Utilisation { pod_uid, detail: detail() },
        Kind::Cancelled => FactKind::Cancelled { announced },
        Kind::Withdrawn => FactKind::Withdrawn { cause: cause() },
        Kind::Reprioritized => FactKind::Reprioritized { priority, announced, changed: fact.priority_changed },
        Kind::Preempted => FactKind::Preempted {
            announced,
            for_job: other_job.map(Into::into),
            cause: cause(),
            requeued: fact.requeued,
        },
        Kind::Rejected => FactKind::Rejected { cause: cause() },
        Kind::GangTimedOut => FactKind::GangTimedOut { cause: cause() },
        Kind::Held | Kind::Released => FactKind::Held { count, is_released: kind == Kind::Released },
        Kind::Rerun => FactKind::Rerun,
        Kind::FoundSucceeded => FactKind::FoundSucceeded,
        Kind::FoundFailed => FactKind::FoundFailed { cause: cause() },
    };
    Fact { run: import_id(run), place, kind, context: Default::default() }
}

/// The checkpoint's message for an entry of the outbox is called `Effects`.
pub fn export_outbox_entry(position: Position, OutboxEntry { time, job_sets, receipt }: OutboxEntry) -> state::Effects {
    let job_sets =
        job_sets.iter().map(|(queue, name)| effects::JobSet { queue: (**queue).into(), name: (**name).into() });
    state::Effects { position, time: time.0, job_sets: job_sets.collect(), receipt: receipt.map(export_receipt) }
}

pub fn import_outbox_entry(entry: state::Effects) -> OutboxEntry {
    let job_sets = entry.job_sets.into_iter().map(|set| (set.queue.into(), set.name.into())).collect();
    OutboxEntry { time: Time(entry.time), job_sets, receipt: entry.receipt.map(import_receipt) }
}

fn export_receipt(ReceiptRow { source, record, outcome }: ReceiptRow) -> state::Receipt {
    let receipt =
        state::Receipt { source: Some(source.into_inner()), record: Some(record.into()), ..Default::default() };
    match outcome {
        MessageOutcome::Submitted { jobs, duplicates } => {
            let duplicates = duplicates
                .into_iter()
                .map(|(index, original)| receipt::Duplicate { index, original: Some(original.into()) });
            state::Receipt { jobs, duplicates: duplicates.collect(), ..receipt }
        }
        MessageOutcome::Done { named_jobs, unchanged } => {
            let jobs = named_jobs.into_iter().map(Into::into).collect();
            state::Receipt { command: Some(receipt::Command { jobs, unchanged }), ..receipt }
        }
        MessageOutcome::Refused(cause) => state::Receipt { refusal: Some((&cause).into()), ..receipt },
    }
}

fn import_receipt(state::Receipt { source, record, jobs, duplicates, refusal, command }: state::Receipt) -> ReceiptRow {
    let outcome = match (refusal, command) {
        (Some(cause), _) => MessageOutcome::Refused(cause.into()),
        (None, Some(receipt::Command { jobs, unchanged })) => {
            MessageOutcome::Done { named_jobs: jobs.into_iter().map(Into::into).collect(), unchanged }
        }
        (None, None) => {
            let duplicates = duplicates.into_iter().map(|duplicate| (duplicate.index, import_id(duplicate.original)));
            MessageOutcome::Submitted { jobs, duplicates: duplicates.collect() }
        }
    };
    ReceiptRow { source: Proto::new(source.unwrap_or_default()), record: import_id(record), outcome }
}

pub fn export_pruned_events(queue: String, job_set: String, row: PrunedEvents) -> state::PrunedEvents {
    let PrunedEvents { latest: EventId { position, fact, sub }, pruned_at } = row;
    state::PrunedEvents { queue, job_set, position, fact, sub, pruned_at }
}

pub fn import_pruned_events(
    state::PrunedEvents { position, fact, sub, pruned_at, .. }: state::PrunedEvents,
) -> PrunedEvents {
    PrunedEvents { latest: EventId { position, fact, sub }, pruned_at }
}
