//! Converts jobs, their runs and their arrays to and from a checkpoint's messages.

use std::sync::Arc;

use muster_model::gang::GangId;
use muster_model::job::{Job, JobState, Run, RunEnd, RunNotes, ShapeId, Termination};
use muster_model::{Position, Time};
use muster_proto::state::{self, run::End, run_notes};
use muster_proto::v1::Submit;

use super::common::{export_cause, export_job_state, export_place, import_cause, import_place};
use crate::checkpoint::errors::unreadable;
use crate::error::Error;
use crate::store::rows::ArrayRow;

/// `index` is the job's index in its submission, from which its id follows.
pub fn export_job(index: u32, job: Job) -> state::Job {
    let Job {
        state,
        shape,
        priority,
        changed,
        gang,
        expires,
        runs,
        ending,
        not_before,
        blockers,
        awaited,
        is_held,
        is_held_back_again,
        runs_before_rerun,
    } = job;
    let export_ending = |ending: Arc<Termination>| {
        let Termination { cause, requestor } = Arc::unwrap_or_clone(ending);
        Box::new(state::Ending { cause: export_cause(&cause), requestor })
    };
    state::Job {
        index,
        state: export_job_state(state),
        shape: shape.0,
        priority,
        changed: changed.0,
        gang: gang.map(|gang| gang.0),
        expires: expires.map(|time| time.0),
        runs: runs.into_iter().map(export_run).collect(),
        ending: ending.map(export_ending),
        not_before: not_before.map(|time| time.0),
        blockers,
        awaited,
        held: is_held,
        held_back_again: is_held_back_again,
        runs_before_rerun: runs_before_rerun.into(),
    }
}

pub fn import_job(job: state::Job) -> Result<Job, Error> {
    let state = JobState::ALL.into_iter().find(|&state| export_job_state(state) == job.state);
    let import_ending = |ending: Box<state::Ending>| {
        Arc::new(Termination { cause: import_cause(ending.cause), requestor: ending.requestor })
    };
    Ok(Job {
        state: state.ok_or_else(|| unreadable("a job's state is unknown"))?,
        shape: ShapeId(job.shape),
        priority: job.priority,
        changed: Time(job.changed),
        gang: job.gang.map(GangId),
        expires: job.expires.map(Time),
        runs: job.runs.into_iter().map(import_run).collect(),
        ending: job.ending.map(import_ending),
        not_before: job.not_before.map(Time),
        blockers: job.blockers,
        awaited: job.awaited,
        is_held: job.held,
        is_held_back_again: job.held_back_again,
        runs_before_rerun: job.runs_before_rerun as u16,
    })
}

fn export_run(run: Run) -> state::Run {
    let Run { place, leased, pending, started, ended, shape, device, reason, notes, is_taken_up, usage } = run;
    let end = match ended.map(|(_, end)| end) {
        None => End::Live,
        Some(RunEnd::Succeeded) => End::Succeeded,
        Some(RunEnd::Failed) => End::Failed,
        Some(RunEnd::Cancelled) => End::Cancelled,
        Some(RunEnd::Preempted) => End::Preempted,
        Some(RunEnd::Returned { attempted: false }) => End::ReturnedUnattempted,
        Some(RunEnd::Returned { attempted: true }) => End::ReturnedAttempted,
        Some(RunEnd::Expired) => End::Expired,
    };
    state::Run {
        place: Some(export_place(&place)),
        leased: leased.0,
        pending: pending.map(|time| time.0),
        started: started.map(|time| time.0),
        end: end.into(),
        ended: ended.map_or(0, |(time, _)| time.0),
        shape: shape.0,
        device,
        reason: reason.into(),
        notes: notes.map(|notes| Box::new(export_notes(*notes))),
        taken_up: is_taken_up,
        usage: usage.map(Into::into),
    }
}

fn import_run(run: state::Run) -> Run {
    let end = match run.end() {
        End::Live => None,
        End::Succeeded => Some(RunEnd::Succeeded),
        End::Failed => Some(RunEnd::Failed),
        End::Cancelled => Some(RunEnd::Cancelled),
        End::Preempted => Some(RunEnd::Preempted),
        End::ReturnedUnattempted => Some(RunEnd::Returned { attempted: false }),
        End::ReturnedAttempted => Some(RunEnd::Returned { attempted: true }),
        End::Expired => Some(RunEnd::Expired),
    };
    Run {
        reason: run.reason() as u8,
        place: import_place(run.place.unwrap_or_default()),
        leased: Time(run.leased),
        pending: run.pending.map(Time),
        started: run.started.map(Time),
        ended: end.map(|end| (Time(run.ended), end)),
        shape: ShapeId(run.shape),
        device: run.device,
        notes: run.notes.map(|notes| Box::new(import_notes(*notes))),
        is_taken_up: run.taken_up,
        usage: run.usage.map(Into::into),
    }
}

fn export_notes(notes: RunNotes) -> state::RunNotes {
    let RunNotes {
        cause,
        preempted_for,
        displaced: (displaced, displaced_jobs),
        ingress_addresses,
        exit_codes,
        backoff_until,
        pod_conditions,
    } = notes;
    state::RunNotes {
        cause: export_cause(&cause),
        preempted_for: preempted_for.map(Into::into),
        displaced,
        displaced_jobs: displaced_jobs.into_iter().map(Into::into).collect(),
        ingresses: ingress_addresses.into_iter().map(|(port, address)| run_notes::Ingress { port, address }).collect(),
        exit_codes: exit_codes.into_iter().map(|(container, code)| run_notes::ExitCode { container, code }).collect(),
        backoff_until: backoff_until.map(|time| time.0),
        pod_conditions: pod_conditions.into_iter().collect(),
    }
}

fn import_notes(notes: state::RunNotes) -> RunNotes {
    RunNotes {
        cause: import_cause(notes.cause),
        preempted_for: notes.preempted_for.map(Into::into),
        displaced: (notes.displaced, notes.displaced_jobs.into_iter().map(Into::into).collect()),
        ingress_addresses: notes.ingresses.into_iter().map(|ingress| (ingress.port, ingress.address)).collect(),
        exit_codes: notes.exit_codes.into_iter().map(|exit| (exit.container, exit.code)).collect(),
        backoff_until: notes.backoff_until.map(Time),
        pod_conditions: notes.pod_conditions.into_iter().collect(),
    }
}

/// Exports an array that still holds tasks back.
pub fn export_array(array: ArrayRow) -> state::Array {
    // The fields that are left out follow from the submission.
    let ArrayRow {
        queue: _,
        job_set: _,
        position: _,
        tasks: _,
        max_running: _,
        task_template,
        next,
        queued,
        unfinished,
        not_before,
        blockers,
        failed_dependency: doom,
        is_held,
    } = array;
    state::Array {
        untouched: Some(export_job(0, task_template)),
        next,
        queued,
        unfinished,
        not_before: not_before.map(|time| time.0),
        unmet_dependencies: blockers,
        held: is_held,
        doomed: doom.as_ref().map(|(time, _)| time.0),
        doom: doom.and_then(|(_, cause)| export_cause(&cause)),
    }
}

/// `submit` and `position` are those of the array's submission.
pub fn import_array(array: state::Array, submit: &Submit, position: Position) -> Result<ArrayRow, Error> {
    let range = submit.array.as_ref().ok_or_else(|| unreadable("a submission that is no array holds tasks back"))?;
    Ok(ArrayRow {
        queue: submit.queue.as_str().into(),
        job_set: submit.job_set.as_str().into(),
        position,
        tasks: range.tasks,
        max_running: range.max_running,
        task_template: import_job(array.untouched.unwrap_or_default())?,
        next: array.next,
        queued: array.queued,
        unfinished: array.unfinished,
        not_before: array.not_before.map(Time),
        blockers: array.unmet_dependencies,
        is_held: array.held,
        failed_dependency: array.doomed.map(|time| (Time(time), import_cause(array.doom))),
    })
}
