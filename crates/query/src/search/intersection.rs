//! Finds the pages of jobs that meet several requirements at once, with a leapfrog join.
//!
//! The requirements take turns. Each seeks to where the one before has got to, until all stand on the same page. So a
//! search costs about as much as its rarest requirement has rows in the index.

use muster_ingester::store::job_index::IndexTerm;
use muster_ingester::store::rows::JobPage;
use muster_ingester::{Error, ListedJob, Snapshot};
use muster_model::Position;
use muster_model::job::JobState;

use super::pages::{FoundPage, PageAddress, SearchDirection};
use super::term_cursor::TermCursor;

/// Starts a search for the pages that may have a job which meets every requirement.
///
/// A requirement is a list of index terms, of which any one is enough. Without requirements, every page is found. No
/// name in a term may hold a zero byte.
pub fn search<'a>(
    snapshot: &'a Snapshot,
    requirements: &[Vec<IndexTerm>],
    direction: SearchDirection,
) -> Result<JobSearch<'a>, Error> {
    let everything = [vec![IndexTerm::All]];
    let requirements = if requirements.is_empty() { &everything[..] } else { requirements };
    let cursors = requirements.iter().map(|terms| RequirementCursor::new(snapshot, terms, direction));
    let requirements = cursors.collect::<Result<_, _>>()?;
    Ok(JobSearch { snapshot, direction, requirements, next: Some(PageAddress::first(direction)), only: None })
}

/// A search under way, which gives one page of jobs at a time.
pub struct JobSearch<'a> {
    snapshot: &'a Snapshot,
    direction: SearchDirection,
    requirements: Vec<RequirementCursor<'a>>,
    /// Where the search goes on, or `None` once it has ended.
    next: Option<PageAddress>,
    /// The position of the one submission that the search keeps to, if it does.
    only: Option<Position>,
}

impl JobSearch<'_> {
    /// Skips to the page of one job, which is given by its submission's position and its index in that submission.
    pub fn starting_at(self, position: Position, index: u32) -> Self {
        Self { next: Some(PageAddress { position, page: index / JobPage::JOBS }), ..self }
    }

    /// Keeps to the pages of the submission at this position.
    pub fn within(self, position: Position) -> Self {
        let start = PageAddress { position, ..PageAddress::first(self.direction) };
        Self { next: Some(start), only: Some(position), ..self }
    }

    /// Returns all jobs of the next page in the search's direction, including those that do not meet the requirements.
    /// Returns `None` at the end.
    pub fn next_jobs(&mut self) -> Result<Option<Vec<ListedJob>>, Error> {
        let Some(found) = self.next_page()? else { return Ok(None) };
        let first_job = found.record.job(found.address.page * JobPage::JOBS);
        // A page whose jobs were all duplicates of earlier ones is not stored.
        let page = self.snapshot.jobs_page(first_job)?;
        let mut jobs: Vec<_> = page.into_iter().flat_map(|page| page.into_listed(first_job)).collect();
        if self.direction == SearchDirection::Descending {
            jobs.reverse();
        }
        Ok(Some(jobs))
    }

    /// Tells whether the search is large, from the index alone and without reading any job.
    pub fn has_more_pages_than(mut self, pages: usize) -> Result<bool, Error> {
        for _ in 0..=pages {
            if self.next_page()?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn next_page(&mut self) -> Result<Option<FoundPage>, Error> {
        let Some(mut candidate) = self.next.take() else { return Ok(None) };
        // This counts the requirements in a row that have the candidate.
        let mut agreeing = 0;
        for turn in (0..self.requirements.len()).cycle() {
            let Some(found) = self.requirements[turn].seek(candidate, self.direction)? else { break };
            if self.only.is_some_and(|position| found.address.position != position) {
                break;
            }
            if found.address == candidate {
                agreeing += 1;
            } else {
                candidate = found.address;
                agreeing = 1;
            }
            if agreeing == self.requirements.len() {
                self.next = candidate.next(self.direction);
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}

/// A cursor over the pages that have any of one requirement's terms.
struct RequirementCursor<'a> {
    alternatives: Vec<TermCursor<'a>>,
}

impl<'a> RequirementCursor<'a> {
    fn new(snapshot: &'a Snapshot, terms: &[IndexTerm], direction: SearchDirection) -> Result<Self, Error> {
        let mut alternatives = Vec::new();
        for &term in terms {
            match term {
                // A state that no job has may still have many deleted rows, which a seek would have to step over.
                IndexTerm::State(state) if snapshot.progress.jobs.in_state(state) == 0 => continue,
                IndexTerm::State(JobState::Queued) => {
                    alternatives.push(TermCursor::over_held_tasks(snapshot, direction)?);
                }
                _ => {}
            }
            alternatives.push(TermCursor::new(snapshot, term));
        }
        Ok(Self { alternatives })
    }

    /// Returns the nearest page at or after `from` that any of the terms has.
    fn seek(&mut self, from: PageAddress, direction: SearchDirection) -> Result<Option<FoundPage>, Error> {
        let mut nearest = None::<FoundPage>;
        for cursor in &mut self.alternatives {
            let Some(found) = cursor.seek(from, direction)? else { continue };
            let is_nearer =
                |best: FoundPage| (found.address < best.address) == (direction == SearchDirection::Ascending);
            if nearest.is_none_or(is_nearer) {
                nearest = Some(found);
            }
        }
        Ok(nearest)
    }
}
