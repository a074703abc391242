//! The lines of a history that tell what happened to jobs.

use foldhash::HashSet;
use muster_ingester::{Error, Snapshot};
use muster_model::job_reference::JobOrArray;
use muster_model::{Name, Position, RunId};
use muster_replay::ReplayedBatch;

use super::line::HistoryLine;
use super::subject::HistorySubject;
use crate::events::{HistoryEntry, history_entries};

/// Picks out of all that happens to jobs what belongs in the history of one subject.
pub(super) struct JobLineFilter {
    subject: HistorySubject,
    /// If the subject is a node, the runs that are on it. A job's later entries still name the place of its last run,
    /// so the place alone does not tell.
    runs_on_node: HashSet<RunId>,
}

impl JobLineFilter {
    /// `state` is the one before the first batch.
    pub fn new(subject: HistorySubject, state: &Snapshot) -> Result<Self, Error> {
        let live_runs = state.live_runs()?;
        let runs_on_node = live_runs.iter().filter(|run| subject.is_node_at(&run.place)).map(|run| run.id).collect();
        Ok(Self { subject, runs_on_node })
    }

    /// Returns the lines of a batch of records in order. The batch begins after the position `after`.
    pub fn lines(&mut self, batch: &ReplayedBatch, after: Position) -> Result<Vec<HistoryLine>, Error> {
        let mut job_sets = batch.folded.job_sets.clone();
        job_sets.sort_unstable();
        job_sets.dedup();
        let mut lines = Vec::new();
        for (queue, job_set) in job_sets {
            if !self.may_be_concerned_with(&queue, &job_set) {
                continue;
            }
            for entry in history_entries(&batch.folded.snapshot, &queue, &job_set, after)? {
                if let Some(entry) = self.select(entry) {
                    lines.push(to_line(entry, &queue, &job_set));
                }
            }
        }
        // Within one scheduling round, a preemption makes room before a lease takes it.
        lines.sort_by_key(|line| (line.position, line.for_job.is_none()));
        Ok(lines)
    }

    pub fn may_be_concerned_with(&self, queue: &str, job_set: &str) -> bool {
        match &self.subject {
            HistorySubject::JobSet { queue: own_queue, job_set: own_name } => own_queue == queue && own_name == job_set,
            HistorySubject::Queue(name) => name == queue,
            // A job may preempt jobs of any set, and a node may run them.
            HistorySubject::Job(_) | HistorySubject::Node { .. } => true,
        }
    }

    /// Returns the entry if it concerns the subject. For a single job, an entry about many is narrowed to that job.
    fn select(&mut self, entry: HistoryEntry) -> Option<HistoryEntry> {
        let is_concerned = match self.subject {
            HistorySubject::Job(array @ JobOrArray::Array(_)) => {
                array.contains(entry.run.job()) || entry.for_job.is_some_and(|job| array.contains(job))
            }
            HistorySubject::Job(JobOrArray::Job(id)) => {
                let first = entry.run.job().0;
                if (first..first + u128::from(entry.job_count)).contains(&id.0) {
                    return Some(HistoryEntry { run: id.run(entry.run.attempt()), job_count: 1, ..entry });
                }
                entry.for_job == Some(id)
            }
            HistorySubject::Node { .. } => self.follow_run_on_node(&entry),
            HistorySubject::JobSet { .. } | HistorySubject::Queue(_) => true,
        };
        is_concerned.then_some(entry)
    }

    /// Returns whether the entry is about a run on the node, and keeps track of the runs that come and go.
    fn follow_run_on_node(&mut self, entry: &HistoryEntry) -> bool {
        match entry.action {
            "leased" => {
                let is_on_node = entry.place.as_ref().is_some_and(|place| self.subject.is_node_at(place));
                is_on_node && self.runs_on_node.insert(entry.run)
            }
            "pending" | "running" | "reprioritized" => self.runs_on_node.contains(&entry.run),
            _ => self.runs_on_node.remove(&entry.run),
        }
    }
}

fn to_line(entry: HistoryEntry, queue: &Name, job_set: &Name) -> HistoryLine {
    let HistoryEntry { position, time, requestor, run, job_count, place, action, detail, for_job } = entry;
    let is_reported_by_executor = matches!(action, "pending" | "running" | "succeeded" | "failed" | "returned")
        || action == "preempted" && for_job.is_none();
    let who = match &place {
        _ if !requestor.is_empty() => requestor,
        Some(place) if is_reported_by_executor => format!("executor {}", place.executor),
        _ => "scheduler".into(),
    };
    // These actions concern the job as a whole, wherever its last run was.
    let names_node = !matches!(action, "cancelled" | "reprioritized" | "rejected");
    HistoryLine {
        position,
        time,
        who,
        action,
        job: Some(run.job()),
        queue: Some(queue.clone()),
        job_set: Some(job_set.clone()),
        node: place.filter(|_| names_node).map(|place| place.node.clone()),
        for_job,
        detail: if job_count > 1 { format!("with the {} that follow it", job_count - 1) } else { detail },
    }
}
