//! The index rows that follow from one page of jobs (up to 64 consecutive jobs of a submission, stored as one row).
//!
//! Code that changes a job never touches an index. When a batch is written, each changed page's [`PageIndex`] is worked
//! out again, and only the difference from the earlier one is written.

use muster_model::change::{Change, QueueEntry};
use muster_model::job::{JobState, ShapeId};
use muster_model::{JobId, Time};
use smallvec::SmallVec;

use super::subqueues::SubqueueSizes;
use crate::store::keys::Table;
use crate::store::rows::{Deadline, JobPage};
use crate::store::{PageTerms, RowBatch};

/// What the index tables hold for one page. The default is that of a page which has never been written.
#[derive(Default)]
pub struct PageIndex {
    /// The jobs that the scheduler may start and that are in no gang, in order of class.
    queued: SmallVec<[QueuedJobs; 1]>,
    pub has_unfinished_job: bool,
    pub has_live_run: bool,
    /// In order, the times at which queued jobs expire or their back-offs end.
    deadlines: Vec<Time>,
    /// The states and nodes by which a search finds the page.
    terms: PageTerms,
}

/// What the jobs that share a row of [`Table::Queued`] have in common, besides their page.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct QueuedClass {
    shape: ShapeId,
    priority: i64,
}

/// One row of [`Table::Queued`].
#[derive(Clone, Copy)]
struct QueuedJobs {
    class: QueuedClass,
    /// A bit for each of the page's jobs that is in the row.
    slots: u64,
}

impl PageIndex {
    pub fn from_page(page: &JobPage) -> Self {
        let mut index = Self { terms: PageTerms::from_page(page), ..Self::default() };
        for (slot, job) in page.jobs_by_slot() {
            index.has_unfinished_job |= !job.state.is_finished();
            index.has_live_run |= job.state.has_live_run();
            if job.state != JobState::Queued {
                continue;
            }
            for time in [job.expires, job.resumes_at()].into_iter().flatten() {
                if let Err(at) = index.deadlines.binary_search(&time) {
                    index.deadlines.insert(at, time);
                }
            }
            if job.gang.is_none() && job.is_ready() {
                let class = QueuedClass { shape: job.shape, priority: job.priority };
                match index.find(class) {
                    Ok(at) => index.queued[at].slots |= 1 << slot,
                    Err(at) => index.queued.insert(at, QueuedJobs { class, slots: 1 << slot }),
                }
            }
        }
        index
    }

    /// Writes the rows by which this index differs from the `earlier` index of the same page.
    pub fn write_difference(
        &self,
        earlier: &Self,
        first: JobId,
        page: &JobPage,
        subqueues: &mut SubqueueSizes,
        batch: &mut RowBatch,
        changes: &mut Vec<Change>,
    ) {
        self.terms.write_difference(&earlier.terms, first, page, batch);

        let emptied = earlier.queued.iter().filter(|row| self.find(row.class).is_err());
        let emptied = emptied.map(|row| QueuedJobs { class: row.class, slots: 0 });
        for QueuedJobs { class, slots } in self.queued.iter().copied().chain(emptied) {
            let earlier_slots = earlier.find(class).map_or(0, |at| earlier.queued[at].slots);
            if slots != earlier_slots {
                let entry = QueueEntry { priority: class.priority, position: page.position, job: first };
                let key = JobPage::queued_key(&page.queue, class.shape, entry);
                batch.put_or_delete(&key, (slots != 0).then_some(slots));
                let added = i64::from(slots.count_ones()) - i64::from(earlier_slots.count_ones());
                subqueues.add(&page.queue, class.shape, added);
            }
        }

        for &time in earlier.deadlines.iter().filter(|time| !self.deadlines.contains(time)) {
            batch.delete(&Deadline::Page(first).key(time));
        }
        for &time in self.deadlines.iter().filter(|time| !earlier.deadlines.contains(time)) {
            Deadline::Page(first).put(time, batch);
            changes.push(Change::Deadline(time));
        }

        if self.has_live_run != earlier.has_live_run {
            batch.put_or_delete(&Table::RunningPages.key().id(first.0), self.has_live_run.then_some(()));
        }
        if self.has_unfinished_job != earlier.has_unfinished_job {
            let key = JobPage::live_pages_prefix(&page.queue, &page.job_set, page.position).id(first.0);
            batch.put_or_delete(&key, self.has_unfinished_job.then_some(()));
        }
    }

    /// The index of an array's page that has no row yet. Its tasks are all held back, so none of them is in a subqueue.
    pub fn of_unstored_page(page: &JobPage) -> Self {
        Self { has_unfinished_job: false, terms: PageTerms::default(), ..Self::from_page(page) }
    }

    fn find(&self, class: QueuedClass) -> Result<usize, usize> {
        self.queued.binary_search_by_key(&class, |row| row.class)
    }
}
