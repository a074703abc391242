//! What each record did, in full, for the index of the past.
//!
//! The state forgets a job when it is pruned, and the change feed says only what scheduling needs. So a fold that is
//! asked to [keep effects](super::Fold::keep_effects) also hands out everything that a history, a usage report or an
//! export is made from. None of this is stored in the state, or depends on how the records were batched.

use std::sync::Arc;

use bytes::Bytes;
use muster_model::change::Change;
use muster_model::job::{Job, JobState, NodeLocation, RunEnd, RunUsage, ShapeId};
use muster_model::{Cause, JobId, Position, RecordId, RunId, Time};
use serde::{Deserialize, Serialize};

use crate::chain::Hash;
use crate::store::Submission;
use crate::store::facts::FactBlock;
use crate::store::rows::JobSetKey;

/// What one record did. A refused record has nothing after `bytes`.
#[derive(Default)]
pub struct RecordEffects {
    pub position: Position,
    pub time: Time,
    /// The chain's hash after the record.
    pub hash: Hash,
    /// The record as the journal has it.
    pub bytes: Bytes,
    pub is_accepted: bool,
    /// The user who asked for the record, if any.
    pub principal: String,
    /// What happened to the jobs of each job set.
    pub facts: Vec<(JobSetKey, FactBlock)>,
    pub submission: Option<(RecordId, Arc<Submission>)>,
    /// The job set that was open until this record.
    pub closed_job_set: Option<JobSetKey>,
    /// The job and the shape of each run that has started.
    pub started_runs: Vec<(JobId, ShapeId)>,
    pub endings: Endings,
    /// The entries of the change feed that are about the configuration, a queue, a quota or a node.
    pub setting_changes: Vec<Change>,
}

impl RecordEffects {
    /// Takes over what concerns the index from the record's entries in the change feed.
    pub(super) fn add_changes(&mut self, changes: &[Change]) {
        for change in changes {
            match change {
                Change::RunStarted(run) => self.started_runs.push((run.id.job(), run.shape_id)),
                Change::Config(_)
                | Change::QueuePut(_)
                | Change::QueueDeleted(_)
                | Change::Quota(_)
                | Change::NodePut(_)
                | Change::NodeRemoved(_) => self.setting_changes.push(change.clone()),
                _ => {}
            }
        }
    }
}

/// The runs that one record ended, and the jobs that it finished.
#[derive(Default, Serialize, Deserialize)]
pub struct Endings {
    pub places: Vec<Arc<NodeLocation>>,
    pub list: Vec<Ending>,
}

/// The end of a run, of a job, or of both.
#[derive(Serialize, Deserialize)]
pub struct Ending {
    /// The job's latest run. The attempt in this id is 0 if the job has had none.
    pub id: RunId,
    /// Whether that run has ended just now. Otherwise the job was queued.
    pub ends_run: bool,
    /// The shape of the run that has ended, or else the job's.
    pub shape: ShapeId,
    pub run: Option<EndedRun>,
    /// This is `None` if the job is queued again.
    pub job: Option<FinishedJob>,
}

#[derive(Serialize, Deserialize)]
pub struct EndedRun {
    /// An index into [`Endings::places`].
    pub place: u32,
    pub leased: Time,
    pub started: Option<Time>,
    pub ended: Time,
    pub outcome: RunEnd,
    pub exit_code: Option<i32>,
    pub usage: Option<RunUsage>,
}

#[derive(Serialize, Deserialize)]
pub struct FinishedJob {
    pub state: JobState,
    pub priority: i64,
    pub cause: Cause,
}

impl Endings {
    /// Adds a job that has just finished, or has just been queued again.
    pub(super) fn add(&mut self, id: JobId, job: &Job, ends_run: bool) {
        let last_run = job.runs.last();
        if let Some(run) = last_run
            && self.places.last() != Some(&run.place)
        {
            self.places.push(run.place.clone());
        }
        let run = last_run.and_then(|run| {
            let (ended, outcome) = run.ended?;
            Some(EndedRun {
                place: self.places.len() as u32 - 1,
                leased: run.leased,
                started: run.started,
                ended,
                outcome,
                exit_code: run.exit_code(),
                usage: run.usage,
            })
        });
        let finished = job.state.is_finished().then(|| FinishedJob {
            state: job.state,
            priority: job.priority,
            cause: job.ending.as_ref().map(|ending| ending.cause.clone()).unwrap_or_default(),
        });
        let shape = last_run.filter(|_| ends_run).map_or(job.shape, |run| run.shape);
        self.list.push(Ending { id: id.run(job.attempts()), ends_run, shape, run, job: finished });
    }
}
