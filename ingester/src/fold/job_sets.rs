//! Keeps each job set's counts, in all and by executor, so that listing, waiting and its status read no job.

use foldhash::HashMap;
use muster_model::job::JobState;
use muster_model::{Name, Time};
use smallvec::SmallVec;

use crate::Error;
use crate::store::keys::Table;
use crate::store::rows::Page;
use crate::store::{Batch, ClusterRow, JobCounts, JobSetRow, Snapshot};

/// The part that one page has in its job set's rows.
#[derive(Default)]
pub struct Tally {
    pub set: JobSetRow,
    clusters: SmallVec<[(Name, ClusterRow); 1]>,
}

impl Default for ClusterRow {
    fn default() -> Self {
        Self { jobs: JobCounts::default(), runs: 0, first_lease: Time::NEVER, last_end: Time(0) }
    }
}

impl ClusterRow {
    fn add(&mut self, other: &Self) {
        self.jobs.add(&other.jobs);
        self.runs += other.runs;
        self.first_lease = self.first_lease.min(other.first_lease);
        self.last_end = self.last_end.max(other.last_end);
    }
}

impl Tally {
    /// The times are over all runs, since those only grow. So they do not depend on where a batch ends.
    pub fn of(page: &Page) -> Self {
        let Self { mut set, mut clusters } = Self::default();
        for job in page.jobs.iter().flatten() {
            set.jobs.enter(job.state);
            set.changed = set.changed.max(job.changed);
            for (run, attempt) in job.runs.iter().zip(1..) {
                let known = clusters.iter().rposition(|(executor, _)| *executor == run.place.executor);
                let index = known.unwrap_or_else(|| {
                    clusters.push((run.place.executor.clone(), ClusterRow::default()));
                    clusters.len() - 1
                });
                let row = &mut clusters[index].1;
                row.runs += 1;
                row.first_lease = row.first_lease.min(run.leased);
                row.last_end = row.last_end.max(run.ended.map_or(Time(0), |(time, _)| time));
                if attempt == job.attempts() && job.state != JobState::Queued {
                    row.jobs.enter(job.state);
                }
            }
        }
        Self { set, clusters }
    }
}

/// What has come and what has gone.
#[derive(Default)]
pub struct Tallies {
    sets: HashMap<(Name, Name), (JobSetRow, JobCounts)>,
    clusters: HashMap<(Name, Name, Name), [ClusterRow; 2]>,
}

impl Tallies {
    pub fn replace(&mut self, (queue, job_set): (&Name, &Name), before: &Tally, now: &Tally) {
        let (come, gone) = self.sets.entry((queue.clone(), job_set.clone())).or_default();
        come.jobs.add(&now.set.jobs);
        come.changed = come.changed.max(now.set.changed);
        gone.add(&before.set.jobs);
        for (side, tally) in [now, before].into_iter().enumerate() {
            for (executor, row) in &tally.clusters {
                self.clusters.entry((queue.clone(), job_set.clone(), executor.clone())).or_default()[side].add(row);
            }
        }
    }

    pub fn write(self, stored: &Snapshot, batch: &mut Batch) -> Result<(), Error> {
        for ((queue, job_set), (come, gone)) in self.sets {
            let mut row = stored.job_set(&queue, &job_set)?.unwrap_or_default();
            row.jobs.add(&come.jobs);
            row.jobs.subtract(&gone);
            row.changed = row.changed.max(come.changed);
            batch.put_or_delete(&Table::JobSets.within(&queue, &job_set), (row.jobs.total() > 0).then_some(row));
        }
        for ((queue, job_set, executor), [come, gone]) in self.clusters {
            let key = Table::SetClusters.within(&queue, &job_set).name(&executor);
            let mut row: ClusterRow = stored.get(&key)?.unwrap_or_default();
            row.add(&come);
            row.jobs.subtract(&gone.jobs);
            row.runs -= gone.runs;
            batch.put_or_delete(&key, (row.runs > 0).then_some(row));
        }
        Ok(())
    }
}
