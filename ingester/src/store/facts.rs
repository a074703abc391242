//! Facts: what the fold stores about each thing that happens to a job, and from which readers make events.
//!
//! A put for each event would be too slow. So the fold stores one block of facts for each record and job set, and
//! events are made from those when somebody reads them. An event's id has three numbers: the record's position, the
//! fact's index in its block, and `sub`, which counts the events that one fact is shown as.

use std::ops::Range;
use std::sync::Arc;

use muster_model::job::{Job, NodeLocation, RunEnd};
use muster_model::{Cause, JobId, RecordId, RunId, Time};
use muster_proto::Dialect;
use muster_proto::v1::{RunDetail, lease};
use serde::{Deserialize, Serialize};

use super::rows::Proto;

/// What one record did to the jobs of one job set.
#[derive(Default, Serialize, Deserialize)]
pub struct FactBlock {
    pub time: Time,
    /// The user who asked for the record, if any.
    pub requestor: String,
    /// The reason that was given for a cancellation.
    pub reason: String,
    /// The nodes of the facts' runs.
    pub places: Vec<Arc<NodeLocation>>,
    pub facts: Vec<Fact>,
}

/// One thing that happened to a job.
#[derive(Serialize, Deserialize)]
pub struct Fact {
    /// The job's latest run. The attempt in this id is 0 if the job has had none.
    pub run: RunId,
    /// Where that run is, as an index into the block's `places`.
    pub place: u32,
    pub kind: FactKind,
    /// The state does not store this, so it is known only while the record is folded.
    #[serde(skip)]
    pub context: FactContext,
}

/// What a history says of a fact beyond what events do.
#[derive(Clone, Copy, Default)]
pub struct FactContext {
    /// Whether the job's latest run was on its node until the fact, or is after it.
    pub is_on_node: bool,
    pub is_job_finished: bool,
    /// Why that run was started.
    pub lease_reason: lease::Reason,
}

impl FactContext {
    /// `job` is as the fact has left it.
    pub(crate) fn after(kind: &FactKind, job: &Job) -> Self {
        let is_job_finished = job.state.is_finished();
        let Some(run) = job.runs.last() else { return Self { is_job_finished, ..Self::default() } };
        let is_on_node = match kind {
            FactKind::Reprioritized { .. } => job.state.has_live_run(),
            // These may also befall a job that is queued again after a run.
            FactKind::Cancelled { .. } | FactKind::Withdrawn { .. } => {
                run.ended == Some((job.changed, RunEnd::Cancelled))
            }
            FactKind::FoundSucceeded | FactKind::FoundFailed { .. } => {
                run.ended.is_some_and(|(time, _)| time == job.changed)
            }
            FactKind::Rejected { .. } | FactKind::GangTimedOut { .. } => false,
            _ => true,
        };
        Self { is_on_node, is_job_finished, lease_reason: run.reason() }
    }
}

/// What happened. Where a kind has `announced` set, watchers see an event such as "cancelling" before "cancelled".
#[derive(Serialize, Deserialize)]
pub enum FactKind {
    /// `count` consecutive jobs were submitted, of which this job is the first.
    Submitted { count: u32 },
    /// The job got a run on a node.
    Leased,
    /// The run's pod was created.
    Pending { pod_uid: String },
    /// The run's pod started.
    Running { pod_uid: String },
    /// The run succeeded, and so did the job.
    Succeeded,
    /// The run failed. The detail says whether the job is tried again.
    Failed { pod_uid: String, detail: Proto<RunDetail> },
    /// The executor gave the lease back. The detail says whether the job is tried again.
    Returned { pod_uid: String, detail: Proto<RunDetail> },
    /// The executor reported the addresses of the run's ports.
    Ingress { pod_uid: String, detail: Proto<RunDetail> },
    /// The executor reported what the run really uses.
    Utilisation { pod_uid: String, detail: Proto<RunDetail> },
    /// A record asked for the job to be cancelled. The block has the reason.
    Cancelled { announced: bool },
    /// A user set the job's priority. `changed` is false if the job had that priority already.
    Reprioritized { priority: i64, announced: bool, changed: bool },
    /// The run was preempted, to make room for `for_job` if that is set.
    Preempted { announced: bool, for_job: Option<JobId>, cause: Cause, requeued: bool },
    /// The run's lease ran out, because its executor did not report on it.
    Expired { detail: Proto<RunDetail> },
    /// The job could never run, or could not join its gang.
    Rejected { cause: Cause },
    /// The job failed because its gang did not start in time.
    GangTimedOut { cause: Cause },
    /// The fact's job has been pruned. The fact keeps its place, so that later events keep their ids.
    Pruned,
    /// The client id was taken by `original`, so this never became a job. Only Armada's older dialect has events for
    /// it.
    Duplicate { original: JobId },
    /// The job was cancelled without a request: a dependency can no longer be met, or a recovery found it cancelled.
    Withdrawn { cause: Cause },
    /// The job succeeded in a part of the journal that was lost, so nothing is known of its run.
    FoundSucceeded,
    /// The job failed in a part of the journal that was lost.
    FoundFailed { cause: Cause },
    /// A user held or released `count` consecutive jobs, of which this job is the first. Armada has no event for it.
    Held { count: u32, is_released: bool },
    /// A user queued the job again after it had ended.
    Rerun,
}

impl Fact {
    pub(crate) fn without_run(job: JobId, kind: FactKind) -> Self {
        let is_job_finished = matches!(kind, FactKind::Rejected { .. });
        Self { run: job.run(0), place: 0, kind, context: FactContext { is_job_finished, ..Default::default() } }
    }

    /// The job that the event with this `sub` is about. A `Submitted` fact has two events for each of its jobs.
    pub fn job(&self, sub: u32) -> JobId {
        match self.kind {
            FactKind::Submitted { .. } => JobId(self.run.0 + u128::from(sub / 2)),
            _ => self.run.job(),
        }
    }

    /// The record that submitted the fact's job.
    pub(crate) fn submission(&self) -> RecordId {
        self.run.job().record()
    }
}

impl FactKind {
    /// The values of `sub` that this fact's events have. They are part of event ids, so they never change.
    pub fn subs(&self, dialect: Dialect) -> Range<u32> {
        // The announcement is event 0, which a fact without one skips.
        let first = |announced: &bool| u32::from(!announced);
        match self {
            Self::Submitted { count } => 0..2 * count,
            Self::Returned { detail, .. } => 0..1 + u32::from(detail.0.retry.is_none()),
            Self::Expired { .. } => 0..2,
            Self::Cancelled { announced } => first(announced)..2,
            Self::Reprioritized { announced, changed, .. } => first(announced)..1 + u32::from(*changed),
            Self::Preempted { announced, .. } => first(announced)..3,
            Self::Duplicate { .. } if dialect == Dialect::Older => 0..3,
            Self::Pruned | Self::Duplicate { .. } | Self::Held { .. } => 0..0,
            _ => 0..1,
        }
    }

    /// The highest `sub` that this fact has in any dialect. The older dialect has every event that the newer one has.
    pub(crate) fn last_sub(&self) -> u32 {
        self.subs(Dialect::Older).end.saturating_sub(1)
    }
}
