//! The pages of jobs that the fold is working on, and the indexes that follow from them.
//!
//! Code that changes a job never touches an index. When a batch is written, each changed page's index rows are worked
//! out again, and the difference is written with it.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use muster_model::change::{Change, Ticket};
use muster_model::job::{Job, JobState, ShapeId};
use muster_model::{JobId, Name, Position, RecordId, Time};

use super::job_sets::{Tallies, Tally};
use crate::Error;
use crate::store::keys::Table;
use crate::store::rows::{FinishedSubmission, Overdue, Page};
use crate::store::{ArrayRow, Batch, JobCounts, JobSetRow, PageFacets, Snapshot};

/// Pages without a live run are dropped whenever this many more have gathered.
const IDLE_PAGES: usize = 4096;

pub struct Jobs {
    pages: HashMap<JobId, Cached>,
    changed: Vec<JobId>,
    lanes: HashMap<(Name, ShapeId), u64>,
    trim_at: usize,
    pub tallies: Tallies,
    /// Every array that still holds back a task.
    pub arrays: HashMap<RecordId, ArrayRow>,
    /// Of the record that is being folded.
    pub position: Position,
}

struct Cached {
    page: Page,
    /// The last record of this batch that changed it.
    changed: Option<Position>,
    /// What the index tables hold for the page.
    indexed: Index,
}

#[derive(Default)]
struct Index {
    /// In order, each shape and priority that has queued lone jobs, with their bits.
    queued: Vec<((ShapeId, u32), u64)>,
    live: bool,
    running: bool,
    /// In order, the times at which queued jobs expire or resume.
    expiries: Vec<Time>,
    tally: Tally,
    facets: PageFacets,
}

impl Index {
    fn of(page: &Page) -> Self {
        let mut index = Self { tally: Tally::of(page), facets: PageFacets::of(page), ..Self::default() };
        for (slot, job) in page.jobs.iter().enumerate().filter_map(|(slot, job)| Some((slot, job.as_ref()?))) {
            index.live |= !job.state.is_finished();
            index.running |= job.state.has_live_run();
            if job.state != JobState::Queued {
                continue;
            }
            for time in [job.expires, job.resumes_at()].into_iter().flatten() {
                if let Err(at) = index.expiries.binary_search(&time) {
                    index.expiries.insert(at, time);
                }
            }
            if job.gang.is_none() && job.is_ready() {
                match index.find((job.shape, job.priority)) {
                    Ok(row) => index.queued[row].1 |= 1 << slot,
                    Err(row) => index.queued.insert(row, ((job.shape, job.priority), 1 << slot)),
                }
            }
        }
        index
    }

    fn find(&self, row: (ShapeId, u32)) -> Result<usize, usize> {
        self.queued.binary_search_by_key(&row, |&(row, _)| row)
    }

    fn bits(&self, row: (ShapeId, u32)) -> u64 {
        self.find(row).map_or(0, |row| self.queued[row].1)
    }
}

impl Jobs {
    pub fn load(stored: &Snapshot) -> Result<Self, Error> {
        let lanes = stored.lanes()?.into_iter().collect();
        Ok(Self {
            pages: HashMap::default(),
            changed: Vec::new(),
            lanes,
            trim_at: IDLE_PAGES,
            tallies: Tallies::default(),
            arrays: stored.arrays()?.into_iter().collect(),
            position: 0,
        })
    }

    /// Its tasks count in their job set from now on.
    pub fn insert_array(&mut self, record: RecordId, array: ArrayRow, stored: &Snapshot) -> Result<(), Error> {
        let mut tally = Tally::default();
        tally.set = JobSetRow { jobs: JobCounts::queued(array.tasks), changed: array.untouched.changed };
        self.tallies.replace((&array.queue, &array.job_set), &Tally::default(), &tally, stored)?;
        self.arrays.insert(record, array);
        Ok(())
    }

    pub fn insert(&mut self, first: JobId, page: Page) {
        self.pages.insert(first, Cached { page, changed: Some(self.position), indexed: Index::default() });
        self.changed.push(first);
    }

    pub fn get(&mut self, id: JobId, stored: &Snapshot) -> Result<Option<(&Page, &Job)>, Error> {
        let (first, slot) = Page::locate(id);
        let Cached { page, .. } = match self.pages.entry(first) {
            Entry::Occupied(cached) => cached.into_mut(),
            Entry::Vacant(vacant) => match stored.get::<Page>(&Page::key(first))? {
                Some(page) => vacant.insert(Cached { indexed: Index::of(&page), page, changed: None }),
                None => match self.arrays.get(&id.record()).and_then(|array| array.untouched_page(first)) {
                    Some(page) => {
                        let indexed = Index { live: false, facets: PageFacets::default(), ..Index::of(&page) };
                        vacant.insert(Cached { indexed, page, changed: None })
                    }
                    None => return Ok(None),
                },
            },
        };
        Ok(page.job(slot).map(|job| (&*page, job)))
    }

    /// A job that `get` has found during this batch, for changing.
    pub fn edit(&mut self, id: JobId) -> Edit<'_> {
        let (first, slot) = Page::locate(id);
        let cached = self.pages.get_mut(&first).expect("the job's page was read");
        if cached.changed.replace(self.position).is_none() {
            self.changed.push(first);
        }
        let Page { queue, job_set, position, jobs, .. } = &mut cached.page;
        let job = jobs[slot].as_mut().expect("the job was found");
        Edit { queue, job_set, ticket: Ticket { priority: job.priority, position: *position, job: id }, job }
    }

    pub fn write(&mut self, stored: &Snapshot, batch: &mut Batch, changes: &mut Vec<Change>) -> Result<(), Error> {
        let mut ended = HashMap::<RecordId, EndedPages>::default();
        let mut lane_changes = HashMap::<(Name, ShapeId), i64>::default();
        for first in self.changed.drain(..) {
            let Cached { page, changed, indexed } = self.pages.get_mut(&first).expect("a changed page is cached");
            let before = std::mem::replace(indexed, Index::of(page));
            let changed = changed.take().expect("the page has changed");
            batch.put(&Page::key(first), page);
            self.tallies.replace((&page.queue, &page.job_set), &before.tally, &indexed.tally, stored)?;
            indexed.facets.write(&before.facets, first, page, batch);

            let gone = before.queued.iter().filter(|&&(row, _)| indexed.find(row).is_err()).map(|&(row, _)| (row, 0));
            for (row @ (shape, priority), bits) in indexed.queued.iter().copied().chain(gone) {
                let bits_before = before.bits(row);
                if bits != bits_before {
                    let ticket = Ticket { priority, position: page.position, job: first };
                    batch.put_or_delete(&Table::queued(&page.queue, shape, ticket), (bits != 0).then_some(bits));
                    *lane_changes.entry((page.queue.clone(), shape)).or_default() +=
                        i64::from(bits.count_ones()) - i64::from(bits_before.count_ones());
                }
            }
            for &time in before.expiries.iter().filter(|time| !indexed.expiries.contains(time)) {
                batch.delete(&Overdue::Page(first).key(time));
            }
            for &time in indexed.expiries.iter().filter(|time| !before.expiries.contains(time)) {
                batch.put(&Overdue::Page(first).key(time), &Overdue::Page(first));
                changes.push(Change::Deadline(time));
            }
            if indexed.running != before.running {
                batch.put_or_delete(&Table::RunningPages.key().id(first.0), indexed.running.then_some(()));
            }
            if indexed.live != before.live {
                let key = Table::LivePages.within(&page.queue, &page.job_set).number(page.position).id(first.0);
                batch.put_or_delete(&key, indexed.live.then_some(()));
            }
            if !indexed.live {
                let Page { queue, job_set, position, pages, .. } =
                    self.pages.remove(&first).expect("it is cached").page;
                let submission = FinishedSubmission { queue, job_set, position, pages };
                let ended = ended.entry(first.record()).or_insert(EndedPages { submission, count: 0, last: 0 });
                (ended.count, ended.last) = (ended.count + 1, ended.last.max(changed));
            }
        }
        for (lane, change) in lane_changes.into_iter().filter(|&(_, change)| change != 0) {
            let count = self.lanes.remove(&lane).unwrap_or(0).strict_add_signed(change);
            batch.put_or_delete(&Table::Lanes.lane(&lane.0, lane.1), (count > 0).then_some(count));
            self.lanes.extend((count > 0).then_some((lane, count)));
        }
        if self.pages.len() > self.trim_at {
            self.pages.retain(|_, cached| cached.indexed.running);
            self.trim_at = 2 * self.pages.len() + IDLE_PAGES;
        }
        self.tallies.write(batch);
        ended.into_iter().try_for_each(|(record, ended)| ended.write(record, stored, batch))
    }
}

/// The pages of one submission whose last job ended during this batch.
struct EndedPages {
    submission: FinishedSubmission,
    count: u32,
    last: Position,
}

impl EndedPages {
    fn write(self, record: RecordId, stored: &Snapshot, batch: &mut Batch) -> Result<(), Error> {
        let (key, pages) = (Table::EndedPages.key().id(record.0), self.submission.pages);
        let earlier = if self.count < pages { stored.get(&key)?.unwrap_or(0) } else { 0 };
        if earlier + self.count < pages {
            batch.put(&key, &(earlier + self.count));
            return Ok(());
        } else if earlier > 0 {
            batch.delete(&key);
        }
        batch.put(&Table::Finished.key().number(self.last).id(record.0), &self.submission);
        Ok(())
    }
}

pub struct Edit<'a> {
    pub queue: &'a Name,
    pub job_set: &'a Name,
    /// As it was before the edit.
    pub ticket: Ticket,
    pub job: &'a mut Job,
}
