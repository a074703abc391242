//! A page's row as it was last written. With it, a change to a few jobs encodes only those.

use muster_model::JobId;
use serde::Serialize;

use super::Batch;
use super::rows::Page;

#[derive(Default)]
pub(crate) struct EncodedPage {
    bytes: Vec<u8>,
    /// Where each job starts in `bytes`, and where the last one ends. Empty while nothing is kept.
    bounds: Vec<usize>,
}

impl EncodedPage {
    /// `changed` has a bit for each job that may differ from the last call's.
    pub fn write(&mut self, first: JobId, page: &Page, changed: u64, batch: &mut Batch) {
        // Jobs that changed together are likely to do so again, and then a copy would only take up memory.
        if 2 * changed.count_ones() as usize >= page.jobs.len() {
            *self = Self::default();
            return batch.put(&Page::key(first), page);
        } else if self.bounds.is_empty() {
            self.encode(page);
        } else {
            Page::slots(changed).for_each(|slot| self.replace(slot, page));
        }
        batch.put_encoded(Page::key(first).as_ref(), &self.bytes);
    }

    /// Postcard writes a struct as its fields in order, and a list as its length and then its items.
    fn encode(&mut self, Page { queue, job_set, position, pages, jobs }: &Page) {
        self.append(&(queue, job_set, position, pages, jobs.len()));
        self.bounds.reserve_exact(jobs.len() + 1);
        for job in jobs {
            self.bounds.push(self.bytes.len());
            self.append(job);
        }
        self.bounds.push(self.bytes.len());
    }

    fn replace(&mut self, slot: usize, page: &Page) {
        let (start, end, row_end) = (self.bounds[slot], self.bounds[slot + 1], self.bytes.len());
        self.append(&page.jobs[slot]);
        let length = self.bytes.len() - row_end;
        self.bytes[end..].rotate_right(length);
        self.bytes.drain(start..end);
        self.bounds[slot + 1..].iter_mut().for_each(|bound| *bound = *bound - end + start + length);
    }

    fn append(&mut self, value: &impl Serialize) {
        self.bytes = postcard::to_extend(value, std::mem::take(&mut self.bytes)).expect("rows have known lengths");
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use muster_model::Time;
    use muster_model::job::{Ending, Job, JobState, ShapeId};
    use rand::prelude::*;

    use super::super::{Snapshot, Store};
    use super::*;

    fn job_of_any_length(random: &mut StdRng) -> Option<Job> {
        let ending = Ending { reason: "x".repeat(random.random_range(0..300)), ..Default::default() };
        random.random_bool(0.9).then(|| Job {
            state: JobState::Cancelled,
            shape: ShapeId(1),
            priority: random.random(),
            changed: Time(0),
            gang: None,
            expires: None,
            runs: Vec::new(),
            ending: random.random_bool(0.5).then(|| Arc::new(ending)),
            blockers: 0,
            awaited: false,
        })
    }

    #[test]
    fn a_patched_row_equals_one_that_is_encoded_whole() {
        let store = Store::open_temporary(tempfile::tempdir().unwrap()).unwrap();
        let (mut batch, mut random) = (Batch::new(store.clone()), StdRng::seed_from_u64(1));
        for length in [1, 3, 10, Page::JOBS as usize] {
            let jobs = (0..length).map(|_| job_of_any_length(&mut random)).collect();
            let mut page = Page { queue: "queue".into(), job_set: "set".into(), position: 300, pages: 2, jobs };
            let mut encoded = EncodedPage::default();
            for _ in 0..200 {
                let mut changed = 0;
                for _ in 0..random.random_range(1..=length) {
                    let slot = random.random_range(0..length);
                    page.jobs[slot] = job_of_any_length(&mut random);
                    changed |= 1 << slot;
                }
                encoded.write(JobId(0), &page, changed, &mut batch);
                batch.write().unwrap();
                let row = Snapshot::load(store.clone()).unwrap().read(&Page::key(JobId(0)), |row| Ok(row.to_vec()));
                assert_eq!(row.unwrap(), Some(postcard::to_stdvec(&page).unwrap()));
            }
        }
    }
}
