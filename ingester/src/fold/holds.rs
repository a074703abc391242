//! Handles a `Hold` record, with which a user keeps queued jobs from starting, or lets them start again.
//!
//! A job on hold stays queued, out of the scheduler's sight. A held task is also *held back* by its array, so it takes
//! up none of the array's limit on running tasks. A hold on a whole array is one flag in the array's row, and touches
//! only the tasks that the array had released.
//!
//! The fold commits its batch before this record, so the store is up to date.

use muster_model::job::JobState;
use muster_model::{JobId, RecordId, require};
use muster_proto::v1::Hold;

use super::lifecycle::JobTables;
use super::record::RecordOutcome;
use super::transaction::Transaction;
use crate::error::Error;
use crate::store::facts::FactKind;

pub fn apply(tx: &mut Transaction, jobs: &mut JobTables, request: Hold) -> Result<RecordOutcome, Error> {
    require!(tx.level.is_at_least(2), "the record has no body");
    for &array in &request.arrays {
        hold_array(tx, jobs, &request, RecordId::containing(array.into()))?;
    }
    let mut outcome = RecordOutcome::default();
    for (&id, index) in request.jobs.iter().zip(0..) {
        if !hold_job(tx, jobs, &request, id.into())? {
            outcome.unchanged.push(index);
        }
    }
    Ok(outcome)
}

fn hold_array(tx: &mut Transaction, jobs: &mut JobTables, request: &Hold, record: RecordId) -> Result<(), Error> {
    let Some(first) = tx.stored.job(record.job(0))?.filter(|first| *first.queue == *request.queue) else {
        return Ok(());
    };
    let submission = tx.stored.submission(first.id)?;
    jobs.arrays.reopen(tx, &first, &submission.submit)?;
    let Some(array) = jobs.arrays.edit(first.id) else { return Ok(()) };
    let mut has_changed = std::mem::replace(&mut array.is_held, !request.release) == request.release;
    let count = array.tasks;

    // A page without a row has only tasks that are held back, and none that is held by itself.
    let mut tasks = Vec::new();
    for page in tx.stored.live_pages_of(&first)? {
        let stored = tx.stored.indexed_page(page)?;
        let queued = stored.jobs_from(page).filter(|(_, task)| task.state == JobState::Queued);
        let affected = queued.filter(|(_, task)| match request.release {
            true => task.is_held && !request.keeps_task_holds,
            false => !task.is_held_back(),
        });
        tasks.extend(affected.map(|(id, _)| id));
    }
    for id in tasks {
        jobs.get(tx, id)?;
        jobs.hold_back(tx, id);
        jobs.edit(id).is_held = false;
        has_changed = true;
    }
    if has_changed && !request.keeps_task_holds && tx.stored.array_counts(record)?.in_state(JobState::Queued) > 0 {
        let kind = FactKind::Held { count, is_released: request.release };
        jobs.facts.add_without_run(&first.queue, &first.job_set, first.id, kind);
    }
    Ok(())
}

/// Returns whether the job has changed.
fn hold_job(tx: &mut Transaction, jobs: &mut JobTables, request: &Hold, id: JobId) -> Result<bool, Error> {
    let Some((page, job)) = jobs.get_with_page(tx, id)? else { return Ok(false) };
    if *page.queue != *request.queue || job.state != JobState::Queued || job.is_held != request.release {
        return Ok(false);
    }
    let (queue, job_set) = (page.queue.clone(), page.job_set.clone());
    let submission = tx.stored.submission(id)?;
    if submission.submit.array.is_some() {
        if !jobs.arrays.contains(id.record())
            && let Some(first) = tx.stored.job(id.record().job(0))?
        {
            jobs.arrays.reopen(tx, &first, &submission.submit)?;
        }
        jobs.hold_back(tx, id);
    }
    jobs.set_hold(tx, id, !request.release)?;
    jobs.facts.add_without_run(&queue, &job_set, id, FactKind::Held { count: 1, is_released: request.release });
    Ok(true)
}
