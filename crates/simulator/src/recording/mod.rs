//! Reads a period of a real journal, so that it can be played again under other conditions.
//!
//! Start at [`Recording::read`]. It keeps what users and the fleet did, and what became of each job; `history` has the
//! types for both. Muster's own decisions are left out, since a simulation makes its own. `outcome` measures what
//! really happened, to compare a simulation with.

mod history;
mod outcome;

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
pub(crate) use history::RecordedInputKind;
use history::{RecordedInput, RecordedJob};
use muster_ingester::Snapshot;
use muster_log::{Log, LogEntry};
use muster_model::change::Change;
use muster_model::job::{JobState, ShapeId};
use muster_model::{JobId, Position, RecordId, Time, array, require};
use muster_proto::api::Queue;
use muster_proto::v1::record::Body;
use muster_proto::v1::{Cancel, Config, DeleteQueue, Node, NodeChanges, PutQueue, Record, Shape, Submit};
use muster_replay::{CheckpointStore, Error, Period, ReplayedBatch, Until};
use prost::Message;

use crate::queues::SimulatedQueues;
use crate::results::SimulationResult;
use crate::scenario::MAX_JOBS;

/// The kinds of record that change only jobs. Any other may change the fleet or the settings, and ends a batch of the
/// replay, so that the change has its own time.
const JOB_RECORD_KINDS: [&str; 7] = ["submit", "round", "runReports", "tick", "cancel", "reprioritize", "preempt"];

/// The kinds of record with which users act on jobs.
const USER_RECORD_KINDS: [&str; 5] = ["submit", "cancel", "reprioritize", "preempt", "hold"];

const DEPENDENCIES_NOTE: &str = "dependencies are left out, so jobs that had any may start earlier than they could";

/// What users and the fleet did in a period of a journal, and what became of each job.
#[derive(Default)]
pub struct Recording {
    /// Each queue has the last priority factor that it was given.
    pub(crate) queues: SimulatedQueues,
    /// In the journal's order.
    pub(crate) inputs: Vec<RecordedInput>,
    /// In order of submission.
    pub(crate) jobs: Vec<RecordedJob>,
    index_by_job: HashMap<JobId, usize>,
    /// The requests and constraints of the jobs' runs.
    shapes: HashMap<ShapeId, Arc<Shape>>,
    /// Tells the user what was left out or estimated.
    pub notes: Vec<String>,
}

impl Recording {
    /// Records the jobs that were submitted from `since` on, for at most `length` milliseconds from the first of them.
    /// `show_progress` gets the position that has been reached, and the position to reach.
    pub fn read(
        log: &dyn Log,
        checkpoints: Option<&CheckpointStore>,
        since: Option<Until>,
        length: Option<i64>,
        mut show_progress: impl FnMut(Position, Position),
    ) -> Result<Self, Error> {
        let mut replayer = Period { since, until: Until::End }.replayer(log, checkpoints, &mut show_progress)?;
        let mut recording = Self::default();
        recording.add_initial_state(replayer.state())?;
        loop {
            let until = match (recording.start(), length) {
                (Some(start), Some(length)) => Until::Time(Time(start.0.saturating_add(length))),
                _ => Until::End,
            };
            // The period's end depends on its first submission, so until then records are read one at a time.
            let has_begun = !recording.jobs.is_empty();
            let ends_batch =
                |entry: &LogEntry| !has_begun || !JOB_RECORD_KINDS.contains(&Record::kind_of(&entry.bytes));
            let Some(batch) = replayer.advance_through(until, ends_batch)? else { break };
            recording.add_batch(&batch)?;
            show_progress(replayer.position(), replayer.end);
        }
        require!(!recording.jobs.is_empty(), "the journal has no submission in that period");
        recording.set_run_times();
        Ok(recording)
    }

    /// What really happened, by the simulator's measures.
    pub fn outcome(&self) -> SimulationResult {
        outcome::measure(&self.queues, &self.inputs, &self.jobs, &self.shapes)
    }

    /// The time of the first submission.
    pub(crate) fn start(&self) -> Option<Time> {
        self.jobs.first().map(|job| job.submitted)
    }

    /// The job's index in `jobs`. A duplicate, whose client id had been submitted before, has none.
    pub(crate) fn index_of(&self, job: JobId) -> Option<usize> {
        self.index_by_job.get(&job).copied()
    }

    /// Records the settings and the nodes with which the period begins.
    fn add_initial_state(&mut self, state: &Snapshot) -> Result<(), Error> {
        let mut changes = Vec::new();
        changes.extend(state.config.clone().map(Change::Config));
        changes.extend(state.queues()?.into_iter().map(Change::QueuePut));
        changes.extend(state.quotas()?.into_iter().map(Change::Quota));
        changes.extend(state.fleet_as_changes()?);
        self.add_settings_and_nodes(state.progress.time, &changes);

        let unfinished_states = JobState::ALL.into_iter().filter(|job_state| !job_state.is_finished());
        let unfinished: u64 = unfinished_states.map(|job_state| state.progress.jobs.in_state(job_state)).sum();
        if unfinished > 0 {
            let note =
                format!("jobs that were unfinished at the start, and are left out of both outcomes: {unfinished}");
            self.notes.push(note);
        }
        Ok(())
    }

    fn add_batch(&mut self, batch: &ReplayedBatch) -> Result<(), Error> {
        let state = &batch.folded.snapshot;
        for (entry, outcome) in batch.accepted() {
            if !USER_RECORD_KINDS.contains(&Record::kind_of(&entry.bytes)) {
                continue;
            }
            let Ok(Record { id, principal, body: Some(body), .. }) = Record::decode(&entry.bytes[..]) else { continue };
            let time = Time(entry.time);
            match body {
                Body::Submit(submit) => {
                    self.add_submission(state, id.unwrap_or_default().into(), time, submit, &outcome.duplicates)?
                }
                // A record that names no user is Muster's own, for a deadline. A simulation keeps those by itself.
                _ if principal.is_empty() => {}
                body => self.inputs.push(RecordedInput { time, kind: RecordedInputKind::Other(body.into()) }),
            }
        }
        self.add_settings_and_nodes(state.progress.time, &batch.folded.changes);
        self.update_jobs(state, &batch.folded.changes)
    }

    /// Reads the recorded jobs again that have ended a run or left their queue.
    fn update_jobs(&mut self, state: &Snapshot, changes: &[Change]) -> Result<(), Error> {
        let changed = changes.iter().filter_map(|change| match change {
            Change::RunEnded(run) => Some(run.id.job()),
            Change::Dequeued { entry, .. } | Change::MemberDequeued { entry, .. } => Some(entry.job),
            _ => None,
        });
        for listed in state.jobs(changed.filter(|job| self.index_by_job.contains_key(job)).collect())? {
            for run in listed.job.runs.iter() {
                if let Entry::Vacant(unknown) = self.shapes.entry(run.shape) {
                    unknown.insert(state.shape(run.shape)?);
                }
            }
            self.jobs[self.index_by_job[&listed.id]].job = listed.job;
        }
        Ok(())
    }

    /// `duplicates` has the indexes of the submission's jobs that were not made, since their client ids were known.
    fn add_submission(
        &mut self,
        state: &Snapshot,
        id: RecordId,
        time: Time,
        mut submit: Submit,
        duplicates: &[(u32, JobId)],
    ) -> Result<(), Error> {
        // A topic's message counts as accepted also when its submission was refused, so the count may be out of range.
        let count = array::job_count(&submit).min(RecordId::MAX_JOBS);
        let jobs = state.jobs((0..count).map(|index| id.job(index)).collect())?;
        require!(
            ((self.jobs.len() + jobs.len()) as u64) <= MAX_JOBS,
            "the period has more than {MAX_JOBS} jobs; choose a shorter one"
        );
        if jobs.is_empty() {
            return Ok(());
        }

        // What the jobs wait for may lie outside the period.
        if !submit.dependencies.is_empty() && !self.notes.iter().any(|note| note == DEPENDENCIES_NOTE) {
            self.notes.push(DEPENDENCIES_NOTE.into());
        }
        submit.dependencies.clear();
        submit.object = None;
        // The jobs after a duplicate must keep their indexes. So it becomes a job outside any gang, which is cancelled
        // before the next round.
        for job in &mut submit.jobs {
            job.client_id.clear();
        }
        for &(index, _) in duplicates {
            submit.jobs[index as usize].gang = 0;
        }
        let duplicate_ids = duplicates.iter().map(|&(index, _)| id.job(index).into()).collect();
        let cancel = Cancel { queue: submit.queue.clone(), jobs: duplicate_ids, ..Default::default() };

        let queue = self.queues.find_or_add(&submit.queue);
        self.inputs.push(RecordedInput { time, kind: RecordedInputKind::Submit(id, submit.into()) });
        if !duplicates.is_empty() {
            self.inputs.push(RecordedInput { time, kind: RecordedInputKind::Other(Body::Cancel(cancel).into()) });
        }
        for listed in jobs {
            self.index_by_job.insert(listed.id, self.jobs.len());
            self.jobs.push(RecordedJob { queue, submitted: time, run_time: None, job: listed.job });
        }
        Ok(())
    }

    /// Records the changes to the configuration, the quotas, the queues and the nodes. A node that is cordoned, or
    /// whose executor is silent, is recorded as one that takes no jobs.
    fn add_settings_and_nodes(&mut self, time: Time, changes: &[Change]) {
        let other = |body: Body| RecordedInputKind::Other(body.into());
        for change in changes {
            let kind = match change {
                Change::Config(config) => RecordedInputKind::Config(Config::clone(config).into()),
                Change::Quota(change) => other(Body::ChangeQuota(change.as_ref().clone())),
                Change::QueuePut(queue) => {
                    self.queues.set_priority_factor(&queue.name, queue.priority_factor);
                    other(Body::PutQueue(PutQueue { queue: Some(Queue::clone(queue)), only_if_absent: false }))
                }
                Change::QueueDeleted(name) => other(Body::DeleteQueue(DeleteQueue { name: name.to_string() })),
                Change::NodePut(state) => RecordedInputKind::Nodes(NodeChanges {
                    executor: state.place.executor.to_string(),
                    put: vec![Node { unschedulable: !state.takes_jobs(), ..Node::clone(&state.node) }],
                    removed: Vec::new(),
                }),
                Change::NodeRemoved(place) => RecordedInputKind::Nodes(NodeChanges {
                    executor: place.executor.to_string(),
                    put: Vec::new(),
                    removed: vec![place.node.to_string()],
                }),
                _ => continue,
            };
            self.inputs.push(RecordedInput { time, kind });
        }
    }

    fn set_run_times(&mut self) {
        let job_times = self.jobs.iter().map(|recorded| recorded.job.changed);
        let end = job_times.chain(self.inputs.last().map(|input| input.time)).max().unwrap_or_default();
        let estimated = history::set_run_times(&mut self.jobs, self.queues.len(), end);
        if estimated > 0 {
            self.notes
                .push(format!("jobs that did not run to their end, and so have estimated run times: {estimated}"));
        }
    }
}
