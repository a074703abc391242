//! Keeps each job set's counts, so that listing and waiting read no job.

use foldhash::HashMap;
use muster_model::Name;

use crate::Error;
use crate::store::keys::Table;
use crate::store::rows::Page;
use crate::store::{Batch, JobCounts, JobSetRow, Snapshot};

impl JobSetRow {
    /// The part that one page has in it.
    pub(super) fn of_page(page: &Page) -> Self {
        let mut row = Self::default();
        for job in page.jobs.iter().flatten() {
            row.jobs.enter(job.state);
            row.changed = row.changed.max(job.changed);
        }
        row
    }
}

/// By job set, what has come and what has gone.
#[derive(Default)]
pub struct Tallies(HashMap<(Name, Name), (JobSetRow, JobCounts)>);

impl Tallies {
    pub fn replace(&mut self, page: &Page, before: &JobSetRow, now: &JobSetRow) {
        let (come, gone) = self.0.entry((page.queue.clone(), page.job_set.clone())).or_default();
        come.jobs.add(&now.jobs);
        come.changed = come.changed.max(now.changed);
        gone.add(&before.jobs);
    }

    pub fn write(self, stored: &Snapshot, batch: &mut Batch) -> Result<(), Error> {
        for ((queue, job_set), (come, gone)) in self.0 {
            let mut row = stored.job_set(&queue, &job_set)?.unwrap_or_default();
            row.jobs.add(&come.jobs);
            row.jobs.subtract(&gone);
            row.changed = row.changed.max(come.changed);
            batch.put_or_delete(&Table::JobSets.within(&queue, &job_set), (row.jobs.total() > 0).then_some(row));
        }
        Ok(())
    }
}
