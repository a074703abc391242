//! Jobs and their runs, as the state keeps them.
//!
//! A *job* is one pod that is to run to completion. A *run* is one attempt at it, which begins when the scheduler
//! *leases* the job to a node. This module has only what changes during a job's life. What was submitted (the pod, its
//! labels and its queue) stays with the submission, which many jobs share.
//!
//! These types are stored with postcard, which depends on the order and the types of their fields and variants.

use std::sync::Arc;

use muster_proto::api;
use muster_proto::state::cause::Kind as CauseKind;
use muster_proto::v1::{self, cancel::Scope, lease};
use serde::{Deserialize, Serialize};

use crate::gang::GangId;
use crate::{Cause, Invalid, JobId, Name, Time, require};

/// The longest reason for cancelling or preempting, since each of the jobs keeps its own copy. The fold checks this
/// limit too, so it cannot change without changing what old journals mean.
pub const MAX_REASON_BYTES: usize = 4096;

/// The number of a *shape*: the requests, node constraints and priority class by which a job is placed. Many jobs have
/// the same shape, so each is stored once, and they are numbered in the order in which they first appear in the
/// journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ShapeId(pub u64);

/// A node's number. Nodes are numbered in the order in which they first appear in the journal, and the scheduler breaks
/// ties between them by this number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u64);

/// Identifies a node, and says whose it is. A run keeps this, so it still says where the run was after the node has
/// gone.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NodeLocation {
    pub id: NodeId,
    /// The agent that reports the node, and runs jobs on it.
    pub executor: Name,
    /// The node's name.
    pub node: Name,
    /// The set of nodes within which this one is shared out among the queues.
    pub pool: Name,
}

/// Where a job is in its life. It goes through the first four states in order, and returns to `Queued` for a retry. The
/// other five are final, unless a user reruns a job that has not succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum JobState {
    /// The job waits for a node, for its dependencies, or for the end of a back-off.
    Queued,
    /// The scheduler has given the job a node.
    Leased,
    /// The executor has created the pod, which does not run yet.
    Pending,
    Running,
    Succeeded,
    Failed,
    Cancelled,
    /// The job was stopped to make room or on request, and is not tried again.
    Preempted,
    /// The job was refused after it had been submitted: for example, it fits no node, or cannot join its gang.
    Rejected,
}

impl JobState {
    pub const ALL: [Self; 9] = [
        Self::Queued,
        Self::Leased,
        Self::Pending,
        Self::Running,
        Self::Succeeded,
        Self::Failed,
        Self::Cancelled,
        Self::Preempted,
        Self::Rejected,
    ];

    /// Returns the state's name in the API, in lower case.
    pub fn name(self) -> String {
        api::JobState::from(self).as_str_name().to_lowercase()
    }

    /// Returns whether the job holds resources on a node.
    pub fn has_live_run(self) -> bool {
        matches!(self, Self::Leased | Self::Pending | Self::Running)
    }

    pub fn is_finished(self) -> bool {
        self != Self::Queued && !self.has_live_run()
    }
}

/// How a run ended. Its job may still be queued again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RunEnd {
    Succeeded,
    Failed,
    Cancelled,
    Preempted,
    /// The executor gave the lease back. `attempted` says whether it had tried to run the pod.
    Returned {
        attempted: bool,
    },
    /// The lease was taken away, because its executor had been silent for too long.
    Expired,
}

/// The part of a job that changes during its life.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub state: JobState,
    /// The requests and constraints for its next run. A retry may change them.
    pub shape: ShapeId,
    /// Its rank among its queue's jobs. A lower number goes first.
    pub priority: i64,
    /// When `state` last changed.
    pub changed: Time,
    /// The group of jobs with which it must start, if any.
    pub gang: Option<GangId>,
    /// When the job is cancelled if it is queued at that time.
    pub expires: Option<Time>,
    /// All attempts, starting with attempt 1. Only the last can be live.
    pub runs: Vec<Run>,
    /// Why the job was cancelled, was preempted or failed.
    pub ending: Option<Arc<Termination>>,
    /// The job's earliest start, until that time has come.
    pub not_before: Option<Time>,
    /// How many things keep the scheduler from seeing the job. That is its number of unmet dependencies, and one more
    /// while it has `not_before`. It is 1 for a job in a back-off, and for a task that its array has not released yet.
    pub blockers: u32,
    /// Whether another job depends on this one.
    pub awaited: bool,
    /// Whether a user keeps this queued job from starting. A hold on a whole array is kept with the array instead.
    pub is_held: bool,
    /// Whether this is a task that has had a run, and that its array holds back once more after a hold or a rerun.
    pub is_held_back_again: bool,
    /// How many of the runs came before the job was last rerun. They do not count against its retries.
    pub runs_before_rerun: u16,
}

impl Job {
    /// Returns a job that was queued at this time, and waits for nothing but the scheduler.
    pub fn queued(shape: ShapeId, priority: i64, changed: Time) -> Self {
        Self {
            state: JobState::Queued,
            shape,
            priority,
            changed,
            gang: None,
            expires: None,
            runs: Vec::new(),
            ending: None,
            not_before: None,
            blockers: 0,
            awaited: false,
            is_held: false,
            is_held_back_again: false,
            runs_before_rerun: 0,
        }
    }

    /// Returns whether the job is queued, and waits for nothing but the scheduler.
    pub fn is_ready(&self) -> bool {
        self.state == JobState::Queued && self.blockers == 0 && !self.is_held
    }

    /// For an unfinished task, returns whether its array has yet to release it. A task in a back-off is blocked too,
    /// but has had a run.
    pub fn is_held_back(&self) -> bool {
        self.blockers > 0 && (self.runs.is_empty() || self.is_held_back_again)
    }

    /// Returns the time that the job waits for, if any: its earliest start, or the end of its back-off.
    pub fn resumes_at(&self) -> Option<Time> {
        let is_blocked = self.state == JobState::Queued && self.blockers > 0 && !self.is_held_back_again;
        is_blocked.then(|| self.not_before.or_else(|| self.runs.last()?.notes.as_ref()?.backoff_until))?
    }

    /// Returns why the job was cancelled, was preempted or failed, in words. Otherwise the text is empty.
    pub fn end_reason(&self) -> String {
        self.ending.as_ref().map(|ending| ending.cause.to_string()).unwrap_or_default()
    }

    pub fn attempts(&self) -> u16 {
        self.runs.len() as u16
    }

    /// Returns the runs since the job was submitted or last rerun.
    pub fn runs_since_rerun(&self) -> &[Run] {
        self.runs.get(self.runs_before_rerun.into()..).unwrap_or_default()
    }

    /// Returns the run that holds resources on a node, if there is one.
    pub fn live_run(&self) -> Option<&Run> {
        self.runs.last().filter(|_| self.state.has_live_run())
    }

    /// Returns the live run, if its executor has neither taken it up nor reported on it yet.
    pub fn unanswered_lease(&self) -> Option<&Run> {
        self.runs.last().filter(|run| self.state == JobState::Leased && !run.is_taken_up)
    }

    /// Returns whether a request to cancel the jobs in `scope` applies to this job.
    pub fn is_within(&self, scope: Scope) -> bool {
        match scope {
            Scope::Live => !self.state.is_finished(),
            Scope::Queued => self.state == JobState::Queued,
            Scope::Leased => self.state.has_live_run(),
        }
    }

    /// Returns the run of an attempt. Attempts count from 1.
    pub fn run(&self, attempt: u16) -> Option<&Run> {
        self.runs.get(usize::from(attempt).checked_sub(1)?)
    }
}

/// Why a job ended without succeeding.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Termination {
    pub cause: Cause,
    /// The user who cancelled or preempted the job. It is empty if nobody did.
    pub requestor: String,
}

/// One attempt at a job, on one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// The node that the run is or was on.
    pub place: Arc<NodeLocation>,
    /// When the scheduler gave the job that node.
    pub leased: Time,
    /// When the executor reported that it had created the pod.
    pub pending: Option<Time>,
    /// When the executor reported that the pod was running.
    pub started: Option<Time>,
    /// When and how the run ended.
    pub ended: Option<(Time, RunEnd)>,
    /// What the run takes of its node. That is its job's shape at the time, unless the run is on a borrowed node or
    /// counts against a quota, which its own shape then records.
    pub shape: ShapeId,
    /// The number of the shared GPU of which the run has a part, from 1, or 0 if it shares none.
    pub device: u32,
    /// Why the scheduler started the run. This is a `lease::Reason`, which [`Self::reason()`] decodes.
    pub reason: u8,
    pub notes: Option<Box<RunNotes>>,
    /// Whether the executor may have started the run, even though it has not reported so yet.
    pub is_taken_up: bool,
    /// What the run has used, as far as its executor has reported that.
    pub usage: Option<RunUsage>,
}

/// What all processes of a run have used between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunUsage {
    pub peak_memory_bytes: u64,
    pub cpu_milliseconds: u64,
}

impl From<v1::RunUsage> for RunUsage {
    fn from(v1::RunUsage { peak_memory_bytes, cpu_milliseconds }: v1::RunUsage) -> Self {
        Self { peak_memory_bytes, cpu_milliseconds }
    }
}

impl From<RunUsage> for v1::RunUsage {
    fn from(RunUsage { peak_memory_bytes, cpu_milliseconds }: RunUsage) -> Self {
        Self { peak_memory_bytes, cpu_milliseconds }
    }
}

/// The details that only some runs have. They are kept apart so that the others stay small.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunNotes {
    /// Why the run has not started, or why it ended.
    pub cause: Cause,
    /// The job for which this run was preempted.
    pub preempted_for: Option<JobId>,
    /// How many runs were preempted to make room for this one, and the first few of their jobs.
    pub displaced: (u32, Vec<JobId>),
    /// The address at which each exposed port can be reached.
    pub ingress_addresses: Vec<(i32, String)>,
    /// The exit code of each container, by name, if the run failed.
    pub exit_codes: Vec<(String, i32)>,
    /// The earliest time for the next run, if this one failed or was not ready in time.
    pub backoff_until: Option<Time>,
    /// The type and status of each condition, other than Kubernetes' own, that the run's pod had when it failed.
    pub pod_conditions: Vec<(String, String)>,
}

/// The conditions that Kubernetes itself puts on a pod. Executors do not report them, since every pod has most of them.
pub const BUILT_IN_POD_CONDITIONS: [&str; 9] = [
    "AllContainersRestarting",
    "ContainersReady",
    "DisruptionTarget",
    "Initialized",
    "PodReadyToStartContainers",
    "PodResizeInProgress",
    "PodResizePending",
    "PodScheduled",
    "Ready",
];

impl Run {
    /// Returns a run that has just been leased.
    pub fn leased(place: Arc<NodeLocation>, leased: Time, shape: ShapeId, device: u32, reason: lease::Reason) -> Self {
        Self {
            place,
            leased,
            pending: None,
            started: None,
            ended: None,
            shape,
            device,
            reason: reason as u8,
            notes: None,
            is_taken_up: false,
            usage: None,
        }
    }

    pub fn reason(&self) -> lease::Reason {
        i32::from(self.reason).try_into().unwrap_or_default()
    }

    /// Returns why the run has not started, or why it ended, in words. The text may be empty.
    pub fn message(&self) -> String {
        self.notes.as_ref().map(|notes| notes.cause.to_string()).unwrap_or_default()
    }

    /// Returns whether the run was lost through no fault of its job, because its cluster took it off its node.
    pub fn was_disrupted(&self) -> bool {
        matches!(self.notes.as_ref().and_then(|notes| notes.cause.kind()), Some(CauseKind::Disrupted(_)))
    }

    /// Returns the exit code of a run that has ended by itself. Of several containers, the first that failed gives it.
    pub fn exit_code(&self) -> Option<i32> {
        match self.ended? {
            (_, RunEnd::Succeeded) => Some(0),
            _ => self.notes.as_ref()?.exit_codes.iter().map(|&(_, code)| code).find(|&code| code != 0),
        }
    }

    /// Returns the run's state as the API names it.
    pub fn state(&self) -> api::JobRunState {
        use api::JobRunState as State;
        match self.ended {
            Some((_, RunEnd::Succeeded)) => State::RunStateSucceeded,
            Some((_, RunEnd::Failed)) => State::RunStateFailed,
            Some((_, RunEnd::Cancelled)) => State::RunStateCancelled,
            Some((_, RunEnd::Preempted)) => State::RunStatePreempted,
            Some((_, RunEnd::Returned { .. })) => State::RunsStateLeaseReturned,
            Some((_, RunEnd::Expired)) => State::RunStateLeaseExpired,
            None if self.started.is_some() => State::RunStateRunning,
            None if self.pending.is_some() => State::RunStatePending,
            None => State::RunStateLeased,
        }
    }
}

impl From<JobState> for api::JobState {
    fn from(state: JobState) -> Self {
        match state {
            JobState::Queued => Self::Queued,
            JobState::Leased => Self::Leased,
            JobState::Pending => Self::Pending,
            JobState::Running => Self::Running,
            JobState::Succeeded => Self::Succeeded,
            JobState::Failed => Self::Failed,
            JobState::Cancelled => Self::Cancelled,
            JobState::Preempted => Self::Preempted,
            JobState::Rejected => Self::Rejected,
        }
    }
}

/// Converts a job's priority from the double that Armada's clients send. It is rounded, and kept within the range that
/// Armada's own priorities and a signed 32-bit integer have between them.
pub fn priority_from_double(priority: f64) -> Result<i64, Invalid> {
    require!(priority.is_finite(), "the priority is {priority}; it must be a finite number");
    Ok(priority.round().clamp(i32::MIN.into(), u32::MAX.into()) as i64)
}

/// Checks the reason that a user gives for cancelling or preempting.
pub fn check_reason(reason: &str) -> Result<(), Invalid> {
    require!(
        reason.len() <= MAX_REASON_BYTES,
        "the reason has {} bytes; the limit is {MAX_REASON_BYTES}",
        reason.len()
    );
    Ok(())
}
