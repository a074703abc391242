//! The jobs that the fold is working on.
//!
//! Jobs are stored in pages: up to 64 consecutive jobs of one submission share a row, whose key is the id of the first.
//! A handler finds a job with [`JobPages::get`] and changes it with [`JobPages::edit`]. At the end of the batch,
//! [`JobPages::flush`] writes each changed page once, with every index row and count that follows from it.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use muster_model::change::{Change, QueueEntry};
use muster_model::job::Job;
use muster_model::{JobId, Name, Position, RecordId};

use super::arrays::Arrays;
use super::job_sets::{JobSetTables, JobSetTally};
use super::page_index::PageIndex;
use super::subqueues::SubqueueSizes;
use crate::error::Error;
use crate::store::keys::Table;
use crate::store::rows::{ArrayRow, FinishedSubmission, JobCounts, JobPage};
use crate::store::{RowBatch, Snapshot};

/// Pages without a live run are dropped from the cache when it has doubled, and grown by this many more.
const TRIM_MARGIN: usize = 4096;

/// Room for more changed pages than this is not kept for the next batch.
const CHANGED_PAGES_KEPT: usize = 16_384;

/// A write-back cache of pages of jobs.
pub struct JobPages {
    /// By the id of the page's first job.
    cache: HashMap<JobId, CachedPage>,
    changed: Vec<ChangedPage>,
    subqueues: SubqueueSizes,
    /// The size of the cache above which it is next trimmed.
    trim_at: usize,
    /// The position of the record that is making changes.
    position: Position,
}

struct CachedPage {
    page: JobPage,
    /// The page's index in `JobPages::changed`, if the current batch has changed it.
    change: Option<usize>,
    /// What the store's index tables hold for the page.
    stored_index: PageIndex,
}

struct ChangedPage {
    first: JobId,
    /// The last record that changed the page.
    position: Position,
    /// A bit for each job that has changed.
    slots: u64,
    /// What those jobs contributed to their job set's counts before the batch.
    before: JobSetTally,
    /// Whether all of the page's jobs had ended before the batch. Only a rerun changes such a page.
    had_ended: bool,
}

/// A job that is being changed, with what its page knows about it.
pub struct JobEdit<'a> {
    pub queue: &'a Name,
    pub job_set: &'a Name,
    /// The job's place in the order of its queue, as it was before the edit.
    pub entry: QueueEntry,
    pub job: &'a mut Job,
}

impl JobPages {
    pub fn load(stored: &Snapshot) -> Result<Self, Error> {
        Ok(Self {
            cache: HashMap::default(),
            changed: Vec::new(),
            subqueues: SubqueueSizes::load(stored)?,
            trim_at: TRIM_MARGIN,
            position: 0,
        })
    }

    /// Sets the position to which later changes are put down. A submission is filed as finished at the position that
    /// last changed it, and pruning goes by that.
    pub fn set_position(&mut self, position: Position) {
        self.position = position;
    }

    /// Adds a page of a new submission.
    pub fn insert(&mut self, first: JobId, page: JobPage) {
        let change = Some(self.changed.len());
        self.cache.insert(first, CachedPage { page, change, stored_index: PageIndex::default() });
        let before = JobSetTally::default();
        self.changed.push(ChangedPage { first, position: self.position, slots: u64::MAX, before, had_ended: false });
    }

    /// Finds a job and its page, and keeps the page in the cache at least until the flush. A page of an array has no
    /// row until one of its tasks changes, and is made from the array's row.
    pub fn get(&mut self, id: JobId, arrays: &Arrays, stored: &Snapshot) -> Result<Option<(&JobPage, &Job)>, Error> {
        let (first, slot) = JobPage::locate(id);
        let cached = match self.cache.entry(first) {
            Entry::Occupied(cached) => cached.into_mut(),
            Entry::Vacant(vacant) => {
                if let Some(page) = stored.get::<JobPage>(&JobPage::key(first))? {
                    vacant.insert(CachedPage { stored_index: PageIndex::from_page(&page), page, change: None })
                } else if let Some(page) = arrays.get(id.record()).and_then(|array| array.unstored_page(first)) {
                    vacant.insert(CachedPage { stored_index: PageIndex::of_unstored_page(&page), page, change: None })
                } else {
                    return Ok(None);
                }
            }
        };
        Ok(cached.page.job(slot).map(|job| (&cached.page, job)))
    }

    /// Whether the store shows that all tasks of a page of this array have ended, which it can without reading them.
    pub fn has_ended(&self, first: JobId, array: &ArrayRow, stored: &Snapshot) -> Result<bool, Error> {
        let live_key = || JobPage::live_pages_prefix(&array.queue, &array.job_set, array.position).id(first.0);
        Ok(!self.cache.contains_key(&first)
            && stored.get::<()>(&JobPage::key(first))?.is_some()
            && stored.get::<()>(&live_key())?.is_none())
    }

    /// Returns a job for changing. Panics unless [`Self::get`] has found the job during the current batch.
    pub fn edit(&mut self, id: JobId) -> JobEdit<'_> {
        let (first, slot) = JobPage::locate(id);
        let cached = self.cache.get_mut(&first).expect("the job's page was read");
        let index = *cached.change.get_or_insert_with(|| {
            // The index alone does not tell, since a page without a row has none.
            let had_ended = !cached.stored_index.has_unfinished_job
                && cached.page.jobs.iter().flatten().all(|job| job.state.is_finished());
            let before = JobSetTally::default();
            self.changed.push(ChangedPage { first, position: self.position, slots: 0, before, had_ended });
            self.changed.len() - 1
        });
        let JobPage { queue, job_set, position, jobs, .. } = &mut cached.page;
        let job = jobs[slot].as_mut().expect("the job was found");
        let changed = &mut self.changed[index];
        if changed.slots & (1 << slot) == 0 {
            changed.before.add(job);
        }
        changed.slots |= 1 << slot;
        changed.position = self.position;
        JobEdit { queue, job_set, entry: QueueEntry { priority: job.priority, position: *position, job: id }, job }
    }

    /// Writes the changed pages and their index rows, and passes the changes of counts on to `job_sets`.
    pub fn flush(
        &mut self,
        job_sets: &mut JobSetTables,
        stored: &Snapshot,
        batch: &mut RowBatch,
        changes: &mut Vec<Change>,
    ) -> Result<(), Error> {
        let mut ended = HashMap::<RecordId, EndedPages>::default();
        let mut counts = HashMap::<RecordId, JobCounts>::default();
        for ChangedPage { first, position, slots, before, had_ended } in self.changed.drain(..) {
            let CachedPage { page, change, stored_index } =
                self.cache.get_mut(&first).expect("a changed page is cached");
            *change = None;
            batch.put(&JobPage::key(first), page);

            let after = JobSetTally::from_jobs(JobPage::slots(slots).filter_map(|slot| page.job(slot)));
            job_sets.replace(&page.queue, &page.job_set, &before, &after, stored)?;

            if page.pages > 1 && before.jobs != after.jobs {
                let counts = match counts.entry(first.record()) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => {
                        new.insert(stored.get(&JobPage::counts_key(first.record()))?.unwrap_or_default())
                    }
                };
                counts.add(&after.jobs.without_queued());
                counts.subtract(&before.jobs.without_queued());
            }

            let earlier = std::mem::replace(stored_index, PageIndex::from_page(page));
            stored_index.write_difference(&earlier, first, page, &mut self.subqueues, batch, changes);

            let has_ended = !stored_index.has_unfinished_job;
            if has_ended || had_ended {
                let ended = ended.entry(first.record()).or_insert_with(|| EndedPages::new(page));
                ended.count += u32::from(has_ended);
                ended.reopened += u32::from(had_ended);
                ended.last_change = ended.last_change.max(position);
            }
            if has_ended {
                self.cache.remove(&first);
            }
        }
        for (record, counts) in counts {
            batch.put_or_delete(&JobPage::counts_key(record), (counts.total() > 0).then_some(counts));
        }
        self.subqueues.flush(batch);
        self.trim();
        ended.into_iter().try_for_each(|(record, ended)| ended.write(record, stored, batch))
    }

    fn trim(&mut self) {
        self.changed.shrink_to(CHANGED_PAGES_KEPT);
        if self.cache.len() > self.trim_at {
            self.cache.retain(|_, cached| cached.stored_index.has_live_run);
            self.trim_at = 2 * self.cache.len() + TRIM_MARGIN;
        }
    }
}

/// The pages of one submission that the current batch has ended, or that had ended before it changed them.
struct EndedPages {
    submission: FinishedSubmission,
    count: u32,
    reopened: u32,
    last_change: Position,
    /// Whether the submission gets a row in [`Table::FinishedAt`] once it has finished.
    may_be_rerun: bool,
}

impl EndedPages {
    fn new(page: &JobPage) -> Self {
        let JobPage { position, pages, .. } = *page;
        let submission =
            FinishedSubmission { queue: page.queue.clone(), job_set: page.job_set.clone(), position, pages };
        Self { submission, count: 0, reopened: 0, last_change: 0, may_be_rerun: page.may_be_rerun() }
    }

    /// Adds these pages to those that ended earlier. Once all have ended, the submission is filed as finished.
    fn write(self, record: RecordId, stored: &Snapshot, batch: &mut RowBatch) -> Result<(), Error> {
        let key = Table::EndedPages.key().id(record.0);
        let position_key = FinishedSubmission::position_key(record);
        let pages = self.submission.pages;
        let counted: Option<u32> = if self.count < pages || self.reopened > 0 { stored.get(&key)? } else { None };
        let mut earlier = counted.unwrap_or(0);
        if self.reopened > 0
            && let Some(finished_at) = stored.get(&position_key)?
        {
            batch.delete(&FinishedSubmission::key(finished_at, record));
            batch.delete(&position_key);
            earlier = pages;
        }
        let ended = earlier + self.count - self.reopened;
        if (1..pages).contains(&ended) {
            batch.put(&key, &ended);
        } else if counted.is_some() {
            batch.delete(&key);
        }
        if ended >= pages {
            batch.put(&FinishedSubmission::key(self.last_change, record), &self.submission);
            if self.may_be_rerun {
                batch.put(&position_key, &self.last_change);
            }
        }
        Ok(())
    }
}
