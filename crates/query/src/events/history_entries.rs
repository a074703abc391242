//! Tells stored facts as `muster history` does: one entry for each fact, where a watcher would see several events.

use std::sync::Arc;

use muster_ingester::store::facts::{FactBlock, FactKind};
use muster_ingester::store::keys::Table;
use muster_ingester::store::rows::Proto;
use muster_ingester::{Error, Snapshot};
use muster_model::job::NodeLocation;
use muster_model::{JobId, Position, RunId, Time};
use muster_proto::v1::RunDetail;

/// One thing that happened to a job, or to several jobs that were submitted together.
pub struct HistoryEntry {
    /// The position in the journal of the record that caused it.
    pub position: Position,
    pub time: Time,
    /// The user who asked for it. This is empty for what the scheduler and the executors do.
    pub requestor: String,
    /// The job's latest run. Its attempt is 0 if the job has not had a run.
    pub run: RunId,
    /// How many jobs the entry is about. In a submission, the further jobs have the ids that follow the first one's.
    pub job_count: u32,
    /// The executor, node and pool of the run, if there is one.
    pub place: Option<Arc<NodeLocation>>,
    /// What happened, in one word such as `leased`.
    pub action: &'static str,
    pub detail: String,
    /// In a preemption, the job that it made room for.
    pub for_job: Option<JobId>,
}

/// Returns the entries of one job set in order, for the records after the position `after`.
pub fn history_entries(
    snapshot: &Snapshot,
    queue: &str,
    job_set: &str,
    after: Position,
) -> Result<Vec<HistoryEntry>, Error> {
    let prefix = Table::Facts.within(queue, job_set);
    let mut blocks = snapshot.scan_from(&prefix, &prefix.clone().number(after + 1));
    let mut entries = Vec::new();
    while let Some((mut key, block)) = blocks.next::<FactBlock>()? {
        let position = key.number();
        for fact in &block.facts {
            let Some((action, detail)) = action_and_detail(&fact.kind, &block.reason) else { continue };
            entries.push(HistoryEntry {
                position,
                time: block.time,
                requestor: block.requestor.clone(),
                run: fact.run,
                job_count: match fact.kind {
                    FactKind::Submitted { count } | FactKind::Held { count, .. } => count,
                    _ => 1,
                },
                place: block.places.get(fact.place as usize).filter(|_| fact.run.attempt() > 0).cloned(),
                action,
                detail,
                for_job: if let FactKind::Preempted { for_job, .. } = fact.kind { for_job } else { None },
            });
        }
    }
    Ok(entries)
}

/// Returns `None` for a fact that changes nothing about its job.
fn action_and_detail(fact: &FactKind, cancel_reason: &str) -> Option<(&'static str, String)> {
    let describe = |detail: &RunDetail| describe_end(&detail.message, detail.retry.is_some());
    Some(match fact {
        FactKind::Submitted { .. } => ("submitted", String::new()),
        FactKind::Held { is_released, .. } => (if *is_released { "released" } else { "held" }, String::new()),
        FactKind::Rerun => ("rerun", String::new()),
        FactKind::Leased => ("leased", String::new()),
        FactKind::Pending { .. } => ("pending", String::new()),
        FactKind::Running { .. } => ("running", String::new()),
        FactKind::Succeeded => ("succeeded", String::new()),
        FactKind::Failed { detail: Proto(detail), .. } => ("failed", describe(detail)),
        FactKind::Expired { detail: Proto(detail) } => ("expired", describe(detail)),
        FactKind::Returned { detail: Proto(detail), .. } if detail.retry.is_some() => ("returned", describe(detail)),
        FactKind::Returned { detail: Proto(detail), .. } => ("returned", detail.give_up_reason.clone()),
        FactKind::Cancelled { .. } => ("cancelled", cancel_reason.into()),
        FactKind::Reprioritized { priority, changed: true, .. } => ("reprioritized", format!("to {priority}")),
        FactKind::Preempted { cause, requeued, .. } => ("preempted", describe_end(&cause.to_string(), *requeued)),
        FactKind::Withdrawn { cause } => ("cancelled", cause.to_string()),
        FactKind::FoundSucceeded => ("succeeded", "in a part of the journal that was lost".into()),
        FactKind::FoundFailed { cause } => ("failed", cause.to_string()),
        FactKind::Rejected { cause } => ("rejected", cause.to_string()),
        FactKind::GangTimedOut { cause } => ("timed-out", cause.to_string()),
        FactKind::Reprioritized { .. }
        | FactKind::Ingress { .. }
        | FactKind::Utilisation { .. }
        | FactKind::Duplicate { .. }
        | FactKind::Pruned => return None,
    })
}

/// Says why a run ended, and whether its job gets another.
fn describe_end(cause: &str, is_requeued: bool) -> String {
    match cause.trim().trim_end_matches('.') {
        cause if !is_requeued => cause.to_owned(),
        "" => "Queued again".into(),
        cause => format!("{cause}. Queued again"),
    }
}
