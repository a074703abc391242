//! The workloads' controller, which runs on the leading scheduler.
//!
//! It follows the journal, queues each workload that a change may concern, and writes the next step of those that are
//! due. Each record names the version of the object that it was decided on. The fold refuses a stale one, so a replica
//! that has lost the lead can do no harm.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use muster_auth::{Authenticator, Verb};
use muster_ingester::{Commit, Error, Journal, Refusal, Snapshot};
use muster_model::change::Change;
use muster_model::object::{Object, ObjectRef};
use muster_model::{Position, RecordId, Time};
use muster_proto::api::Queue;
use muster_proto::v1::claim::Duty;
use muster_proto::v1::record::Body;
use muster_proto::v1::{Tick, WorkloadStep};
use tokio::sync::broadcast::error::RecvError;

use super::decision::{StepRecord, decide, latest_step_time, silent_executors};
use super::watchers::ObjectWatchers;
use super::work_queue::WorkQueue;

const MAX_CONCURRENT_STEPS: usize = 128;
const LONGEST_WAIT_MILLISECONDS: i64 = 3_600_000;

/// A step writes a slot for every member of its workload. So a workload rests after a step, for a millisecond for this
/// many slots, and a large one takes in more changes with each step.
const SLOTS_PER_MILLISECOND: usize = 10;

/// How long a workload waits after its record was refused as invalid or too large.
const RETRY_SECONDS: u32 = 10;

/// How often a workload whose owner may not submit is looked at again. A right that comes back through the file of
/// `--auth` leaves no record that could wake the workload.
const PERMISSION_RECHECK_SECONDS: u32 = 3;

/// Reconciles workloads until another scheduler has taken the lead. It also returns if it has fallen too far behind the
/// journal, and is then to be called again.
pub async fn run_controller(journal: &Journal, authenticator: &Authenticator, epoch: Position) -> Result<(), Error> {
    journal.wait_for(|progress| progress.recovery.is_none()).await?;
    let (snapshot, mut feed) = journal.subscribe()?;
    let mut controller = WorkloadController::new(journal.clone(), snapshot)?;
    while controller.snapshot.progress.leadership(Duty::Scheduler).epoch == epoch {
        controller.reconcile_due(authenticator).await?;
        let Ok(mut received) = tokio::time::timeout(controller.time_until_due(), feed.recv()).await else { continue };
        // A write returns only once its commit is in the feed, so this takes in what was just written.
        let mut commits_left = feed.len();
        loop {
            match received {
                Ok(commit) => controller.follow(&commit)?,
                Err(RecvError::Closed) => return Err(Error::Stopping),
                Err(RecvError::Lagged(_)) => return Ok(()),
            }
            if commits_left == 0 {
                break;
            }
            commits_left -= 1;
            received = feed.recv().await;
        }
    }
    Ok(())
}

struct WorkloadController {
    journal: Journal,
    /// The state after the latest commit that was taken in.
    snapshot: Arc<Snapshot>,
    silent_executors: BTreeSet<String>,
    work_queue: WorkQueue,
    /// The workloads that cannot go on until a queue, a quota, the configuration or a permission changes.
    held: BTreeSet<ObjectRef>,
    watchers: ObjectWatchers,
    /// Whether a tick was written for the steps that are due, so that they need not wait for another.
    has_ticked: bool,
}

impl WorkloadController {
    /// Queues every object. Those that take no steps drop out when their turn comes.
    fn new(journal: Journal, snapshot: Arc<Snapshot>) -> Result<Self, Error> {
        let keys = snapshot.object_keys()?;
        let mut controller = Self {
            journal,
            silent_executors: silent_executors(&snapshot)?,
            snapshot,
            work_queue: WorkQueue::default(),
            held: BTreeSet::new(),
            watchers: ObjectWatchers::default(),
            has_ticked: false,
        };
        controller.schedule_now(keys);
        Ok(controller)
    }

    fn time_until_due(&self) -> Duration {
        let due = self.work_queue.next_due_time();
        let milliseconds = due.map_or(i64::MAX, |due| due.0.saturating_sub(self.journal.now().0));
        Duration::from_millis(milliseconds.clamp(0, LONGEST_WAIT_MILLISECONDS) as u64)
    }

    fn schedule_now(&mut self, keys: impl IntoIterator<Item = ObjectRef>) {
        let now = self.journal.now();
        for key in keys {
            self.work_queue.schedule(key, now);
        }
    }

    /// Takes in a batch of folded records, and queues the workloads that it may concern.
    fn follow(&mut self, commit: &Commit) -> Result<(), Error> {
        let followed_through = self.snapshot.progress.position;
        self.snapshot = commit.snapshot.clone();
        // A workload's jobs are in a job set that is named after it.
        let with_job_events = commit.job_sets.iter().filter_map(|(_, job_set)| ObjectRef::from_job_set(job_set));
        let mut affected: Vec<_> = with_job_events.filter(|key| self.work_queue.contains(key)).collect();
        let mut may_release_held = false;
        let mut has_liveness_changed = false;
        for change in &commit.changes {
            match change {
                Change::Object(key) => {
                    affected.push(key.clone());
                    affected.extend(self.watchers.of_status(key).cloned());
                    let mut of_manifest = self.watchers.of_manifest(key).peekable();
                    if of_manifest.peek().is_some()
                        && self.snapshot.object(key)?.is_none_or(|object| object.manifest_version > followed_through)
                    {
                        affected.extend(of_manifest.cloned());
                    }
                }
                Change::QueuePut(_) | Change::Config(_) | Change::Quota(_) => may_release_held = true,
                Change::Liveness(_) => has_liveness_changed = true,
                _ => {}
            }
        }
        if may_release_held {
            affected.extend(self.held.iter().cloned());
        }
        if has_liveness_changed {
            let silent = silent_executors(&self.snapshot)?;
            if silent != self.silent_executors {
                self.silent_executors = silent;
                affected.extend(self.work_queue.keys().cloned());
            }
        }
        self.schedule_now(affected);
        Ok(())
    }

    /// Decides the steps of the workloads that are due, and writes their records concurrently.
    async fn reconcile_due(&mut self, authenticator: &Authenticator) -> Result<(), Error> {
        let mut now = self.journal.now().max(self.snapshot.progress.time);
        let due = self.work_queue.due(now, MAX_CONCURRENT_STEPS);
        if due.is_empty() {
            return Ok(());
        }
        // An audit believes no time that the journal has not nearly reached. So in an idle cell, a tick goes first.
        let latest = latest_step_time(&self.snapshot);
        if std::mem::take(&mut self.has_ticked) {
            now = now.min(latest);
        }
        let mut writes = Vec::new();
        for key in due {
            match self.decide_and_reschedule(&key, authenticator, now) {
                Ok(records) if now > latest && !records.is_empty() => {
                    self.has_ticked = true;
                    self.schedule_now([key]);
                }
                Ok(records) => {
                    for StepRecord { id, author, body } in records {
                        let write = self.journal.write_as(id, author, body);
                        let key = key.clone();
                        writes.push(async move { (key, write.await) });
                    }
                }
                Err(error) => self.retry_later(key, error)?,
            }
        }
        if self.has_ticked {
            self.journal.write(Body::Tick(Tick::default())).await?;
        }
        for (key, outcome) in join_all(writes).await {
            if let Err(error) = outcome {
                self.retry_later(key, error)?;
            }
        }
        Ok(())
    }

    /// Decides one workload's step, and queues the workload for its next. One that no longer exists is forgotten.
    fn decide_and_reschedule(
        &mut self,
        key: &ObjectRef,
        authenticator: &Authenticator,
        now: Time,
    ) -> Result<Vec<StepRecord>, Error> {
        let id = RecordId::generate();
        self.work_queue.remove(key);
        self.held.remove(key);
        let was_owner_refused = Cell::new(false);
        let may_submit = |workload: &Object, queue: &Queue| {
            let is_allowed =
                authenticator.caller_for_owner(workload).is_some_and(|owner| owner.may(Verb::Submit, Some(queue)));
            was_owner_refused.set(!is_allowed);
            is_allowed
        };
        let Some(mut decision) = decide(&self.snapshot, key, &self.silent_executors, &may_submit, now, id)? else {
            self.watchers.set(key, Vec::new());
            return Ok(Vec::new());
        };
        self.watchers.set(key, std::mem::take(&mut decision.watches));

        let rest_milliseconds = (decision.slot_count / SLOTS_PER_MILLISECOND) as i64;
        self.work_queue.insert_idle(key.clone(), Time(now.0 + rest_milliseconds));
        self.work_queue.schedule(key.clone(), decision.reconciliation.requeue_at);
        if decision.reconciliation.is_held {
            self.held.insert(key.clone());
            if was_owner_refused.get() {
                self.work_queue.schedule(key.clone(), now.plus_seconds(PERMISSION_RECHECK_SECONDS));
            }
        }
        self.schedule_now(decision.pod_group.clone());
        let is_owner_refused = was_owner_refused.get();
        let step = WorkloadStep { key: Some(key.clone().into()), id: Some(id.into()), time: now.0, is_owner_refused };
        Ok(decision.into_records(&self.snapshot, step, RecordId::generate))
    }

    /// Queues a workload again whose step has failed, so that it does not hold up the others. An error that does not
    /// lie with the workload is returned.
    fn retry_later(&mut self, key: ObjectRef, error: Error) -> Result<(), Error> {
        match error {
            // The step was decided on a state that has changed since.
            Error::Refused(Refusal::Modified | Refusal::UnknownQueue(_)) => self.schedule_now([key]),
            Error::Refused(Refusal::Invalid(_) | Refusal::Unsatisfiable(_))
            | Error::Log(muster_log::Error::TooLarge { .. })
            | Error::NeedsUpgrade { .. } => {
                tracing::warn!("the workload {} cannot take its next step: {error}", key.job_set());
                self.work_queue.schedule(key, self.journal.now().plus_seconds(RETRY_SECONDS));
            }
            _ => return Err(error),
        }
        Ok(())
    }
}
