//! Ends live runs early, for a scheduler's round, at a user's request, or because an executor reports a preemption.
//!
//! A preempted job ends for good, unless its shape asks to be queued again. An eviction is a preemption that a quota
//! calls for, and an evicted job is queued again whatever its shape says.

use std::sync::Arc;

use muster_model::job::{Job, RunEnd, RunNotes, Termination};
use muster_model::{JobId, RunId, quota};
use muster_proto::state::cause::Kind;
use muster_proto::state::{NotReadyInTime, Preempted, PreemptedWithGang};
use muster_proto::v1::preemption::Reason;
use muster_proto::v1::{Preemption, Shape};

use super::lifecycle::{JobEnd, JobTables, latest_notes, system_termination};
use super::tables::fleet::FleetTables;
use super::transaction::Transaction;
use crate::error::Error;
use crate::store::facts::FactKind;

/// A job counts as often evicted from this many evictions on.
const MANY_EVICTIONS: usize = 3;

/// How a user or an executor has a job preempted.
#[derive(Clone, Copy, Default)]
pub struct PreemptionManner {
    /// Watchers see a "preempting" event before the "preempted" event.
    pub announced: bool,
    /// The job is queued again whatever its shape says.
    pub always_requeues: bool,
}

/// Why and how one run is preempted.
struct PreemptionDetails {
    termination: Arc<Termination>,
    /// Watchers see a "preempting" event before the "preempted" event.
    announced: bool,
    /// The job that gets the room, if a round made the decision.
    for_job: Option<JobId>,
    always_requeues: bool,
}

/// The job whose run a round's preemption ends.
pub fn preempted_job(preemption: &Preemption) -> JobId {
    RunId::from(preemption.run.unwrap_or_default()).job()
}

/// Carries out a round's preemption, which must have been checked. `earlier_timeouts` is how often the job or its gang
/// has not been ready in time before.
pub fn apply_decision(
    tx: &mut Transaction,
    jobs: &mut JobTables,
    fleet: &mut FleetTables,
    preemption: &Preemption,
    earlier_timeouts: u32,
) -> Result<(), Error> {
    let victim = preempted_job(preemption);
    let for_job = JobId::from(preemption.for_job.unwrap_or_default());
    let reason = preemption.reason();
    if reason == Reason::PodsReadyTimeout {
        return evict_unready(tx, jobs, fleet, victim, for_job, earlier_timeouts);
    }
    let is_eviction = quota::is_eviction(reason);
    if is_eviction && reason != Reason::QueueStopped {
        mark_if_often_evicted(tx, jobs, victim)?;
    }
    let cause = Kind::Preempted(Preempted { reason: reason.into(), for_job: Some(for_job.into()) });
    let termination = system_termination(tx.level.stored_cause(cause));
    let details =
        PreemptionDetails { termination, announced: false, for_job: Some(for_job), always_requeues: is_eviction };
    preempt_run(tx, jobs, fleet, victim, details)
}

/// Preempts a job that has a live run, and every other running member of its gang.
pub fn preempt_with_gang(
    tx: &mut Transaction,
    jobs: &mut JobTables,
    fleet: &mut FleetTables,
    id: JobId,
    termination: Arc<Termination>,
    PreemptionManner { announced, always_requeues }: PreemptionManner,
) -> Result<(), Error> {
    let members = jobs.edit(id).gang.map(|gang| jobs.gangs.get(gang).members.clone()).unwrap_or_default();
    let with_gang = PreemptedWithGang { job: Some(id.into()), cause: Some(Box::new((&termination.cause).into())) };
    let cause = tx.level.stored_cause(Kind::PreemptedWithGang(with_gang.into()));
    let for_members = Arc::new(Termination { cause, requestor: termination.requestor.clone() });

    let details = |termination, announced| PreemptionDetails { termination, announced, for_job: None, always_requeues };
    preempt_run(tx, jobs, fleet, id, details(termination, announced))?;
    for member in members {
        if jobs.get(tx, member)?.is_some_and(|job| job.state.has_live_run()) {
            preempt_run(tx, jobs, fleet, member, details(for_members.clone(), false))?;
        }
    }
    Ok(())
}

fn preempt_run(
    tx: &mut Transaction,
    jobs: &mut JobTables,
    fleet: &mut FleetTables,
    id: JobId,
    PreemptionDetails { termination, announced, for_job, always_requeues }: PreemptionDetails,
) -> Result<(), Error> {
    let cause = termination.cause.clone();
    let job = jobs.edit(id);
    let notes = latest_notes(job);
    notes.cause = cause.clone();
    notes.preempted_for = for_job;

    let shape = job.shape;
    let has_attempts_left = job.attempts() < RunId::MAX_ATTEMPT;
    let requeued = has_attempts_left && (always_requeues || jobs.shape(tx, shape)?.requeue_on_preemption);
    if requeued {
        jobs.requeue(tx, fleet, id, RunEnd::Preempted, None)?;
    } else {
        jobs.finish(tx, fleet, id, JobEnd::preempted(termination))?;
    }
    jobs.add_fact(id, FactKind::Preempted { announced, for_job, cause, requeued });
    Ok(())
}

/// Marks the shape of a job that is about to be evicted for another job's sake, if that has happened to it often.
/// Kueue's policies can together make jobs evict each other for ever, and the scheduler ends that by this mark.
fn mark_if_often_evicted(tx: &mut Transaction, jobs: &mut JobTables, id: JobId) -> Result<(), Error> {
    let job = jobs.edit(id);
    let earlier = notes_of_preempted_runs(job).filter(|notes| notes.backoff_until.is_none()).count();
    if earlier + 1 >= MANY_EVICTIONS {
        let shape = job.shape;
        let marked = Shape { is_often_evicted: true, ..Shape::clone(&*jobs.shape(tx, shape)?) };
        jobs.edit(id).shape = jobs.shapes.intern(tx, &marked)?;
    }
    Ok(())
}

/// Evicts a run because `late_job`, which is the same job or a member of its gang, was not running in time. The job
/// backs off for longer with each timeout, and ends once it has no more tries.
fn evict_unready(
    tx: &mut Transaction,
    jobs: &mut JobTables,
    fleet: &mut FleetTables,
    id: JobId,
    late_job: JobId,
    earlier_timeouts: u32,
) -> Result<(), Error> {
    let settings = tx.config.as_ref().and_then(|config| config.wait_for_pods_ready).unwrap_or_default();
    let job = jobs.edit(id);
    let backoff_seconds =
        quota::pods_ready_backoff_seconds(&settings, earlier_timeouts).filter(|_| job.attempts() < RunId::MAX_ATTEMPT);
    let cause = tx.level.stored_cause(Kind::NotReadyInTime(NotReadyInTime {
        job: Some(late_job.into()),
        timeout_seconds: settings.timeout_seconds(),
        backoff_seconds,
    }));
    let notes = latest_notes(job);
    notes.cause = cause.clone();
    notes.preempted_for = Some(late_job);
    match backoff_seconds {
        Some(seconds) => jobs.requeue_with_backoff(tx, fleet, id, tx.now().plus_seconds(seconds))?,
        None => jobs.finish(tx, fleet, id, JobEnd::preempted(system_termination(cause.clone())))?,
    }
    let requeued = backoff_seconds.is_some();
    jobs.add_fact(id, FactKind::Preempted { announced: false, for_job: None, cause, requeued });
    Ok(())
}

/// How often the job has been evicted for not being ready in time. A back-off after a failure does not count.
pub fn count_readiness_timeouts(job: &Job) -> u32 {
    notes_of_preempted_runs(job).filter(|notes| notes.backoff_until.is_some()).count() as u32
}

/// The notes of those of the job's runs that a round has preempted.
fn notes_of_preempted_runs(job: &Job) -> impl Iterator<Item = &RunNotes> {
    job.runs.iter().filter_map(|run| run.notes.as_deref()).filter(|notes| notes.preempted_for.is_some())
}
