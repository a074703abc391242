//! Handles what users do to their jobs: the `Cancel`, `Reprioritize`, `Preempt` and `CloseJobSet` records.
//!
//! The first three list jobs by id. A job that is unknown, has finished, or is outside the record's queue and job set
//! is passed over, since the writer checked the user's permission for that queue alone.

use std::sync::Arc;

use muster_model::job::{Job, Termination, check_reason};
use muster_model::{Cause, JobId, check_name, require};
use muster_proto::v1::{Cancel, CloseJobSet, Preempt, Reprioritize};

use super::lifecycle::{JobEnd, JobTables};
use super::preemption::{PreemptionManner, preempt_with_gang};
use super::record::RecordOutcome;
use super::tables::fleet::FleetTables;
use super::tables::queues::QueueTable;
use super::transaction::Transaction;
use crate::error::Error;
use crate::refusal::Refusal;
use crate::store::facts::FactKind;
use crate::store::keys::Table;
use crate::store::rows::{Closure, JobSetKey};

pub fn cancel(
    tx: &mut Transaction,
    jobs: &mut JobTables,
    fleet: &mut FleetTables,
    request: Cancel,
    requestor: &str,
) -> Result<RecordOutcome, Error> {
    let scope = request.scope();
    let termination = user_termination(&request.reason, requestor)?;
    let mut outcome = RecordOutcome::default();
    for (id, index) in request.jobs.into_iter().map(JobId::from).zip(0..) {
        if find_unfinished(tx, jobs, &request.queue, &request.job_set, id)?.is_some_and(|job| job.is_within(scope)) {
            jobs.finish(tx, fleet, id, JobEnd::cancelled(termination.clone()))?;
            let block = jobs.add_fact(id, FactKind::Cancelled { announced: request.announce });
            block.reason.clone_from(&request.reason);
        } else {
            outcome.unchanged.push(index);
        }
    }
    Ok(outcome)
}

pub fn reprioritize(tx: &mut Transaction, jobs: &mut JobTables, request: Reprioritize) -> Result<RecordOutcome, Error> {
    let Reprioritize { queue, job_set, jobs: ids, priority, announce } = request;
    let mut outcome = RecordOutcome::default();
    for (id, index) in ids.into_iter().map(JobId::from).zip(0..) {
        let old_priority = find_unfinished(tx, jobs, &queue, &job_set, id)?.map(|job| job.priority);
        let changed = old_priority.is_some_and(|old| old != priority);
        if changed {
            jobs.set_priority(tx, id, priority)?;
        } else {
            outcome.unchanged.push(index);
        }
        if changed || announce && old_priority.is_some() {
            jobs.add_fact(id, FactKind::Reprioritized { priority, announced: announce, changed });
        }
    }
    Ok(outcome)
}

/// Acts only on jobs that have a live run, and on the running members of their gangs. Unless they are to be queued
/// again, they must be preemptible.
pub fn preempt(
    tx: &mut Transaction,
    jobs: &mut JobTables,
    fleet: &mut FleetTables,
    request: Preempt,
    requestor: &str,
) -> Result<RecordOutcome, Error> {
    let termination = user_termination(&request.reason, requestor)?;
    let live_shape = |tx: &Transaction, jobs: &mut JobTables, id| {
        let job = find_unfinished(tx, jobs, &request.queue, &request.job_set, id)?;
        Ok::<_, Error>(job.filter(|job| job.state.has_live_run()).map(|job| job.shape))
    };
    let mut outcome = RecordOutcome::default();
    let mut targets = Vec::new();
    for (id, index) in request.jobs.iter().map(|&id| JobId::from(id)).zip(0..) {
        match live_shape(tx, jobs, id)? {
            Some(shape) if request.requeue || jobs.shape(tx, shape)?.preemptible => targets.push(id),
            _ => outcome.unchanged.push(index),
        }
    }
    let manner = PreemptionManner { announced: request.announce, always_requeues: request.requeue };
    for id in targets {
        // An earlier member of its gang may have taken the job along.
        if live_shape(tx, jobs, id)?.is_some() {
            preempt_with_gang(tx, jobs, fleet, id, termination.clone(), manner)?;
        }
    }
    Ok(outcome)
}

/// The set gets no event, but its watchers and the publisher learn of the change.
pub fn close_job_set(
    tx: &mut Transaction,
    jobs: &mut JobTables,
    queues: &QueueTable,
    CloseJobSet { queue, job_set }: CloseJobSet,
) -> Result<(), Error> {
    require!(tx.level.is_at_least(2), "the record has no body");
    if !queues.contains(&queue) {
        return Err(Refusal::UnknownQueue(queue).into());
    }
    check_name("job set id", &job_set)?;
    let set = JobSetKey::new(&queue, &job_set);
    let position = tx.position();
    let row = jobs.job_sets.edit(&set.queue, &set.name, &tx.stored)?;
    if row.closure.is_none() {
        row.closure = Some(Closure { position, is_pruned: false });
        row.changed = tx.now();
        tx.batch.put(&Table::Closures.key().number(position), &(&set.queue, &set.name));
        if let Some(effects) = &mut tx.effects {
            effects.closed_job_set = Some(set.clone());
        }
        jobs.facts.mention_without_facts(set);
    }
    Ok(())
}

/// Finds an unfinished job of this queue and job set. An empty job set stands for every set of the queue.
fn find_unfinished<'a>(
    tx: &Transaction,
    jobs: &'a mut JobTables,
    queue: &str,
    job_set: &str,
    id: JobId,
) -> Result<Option<&'a Job>, Error> {
    let Some((page, job)) = jobs.get_with_page(tx, id)? else { return Ok(None) };
    let is_in_scope = *page.queue == *queue && (job_set.is_empty() || *page.job_set == *job_set);
    Ok((is_in_scope && !job.state.is_finished()).then_some(job))
}

/// A termination that a user asked for. Fails if the reason is too long.
fn user_termination(reason: &str, requestor: &str) -> Result<Arc<Termination>, Error> {
    check_reason(reason)?;
    Ok(Arc::new(Termination { cause: Cause::text(reason), requestor: requestor.to_owned() }))
}
