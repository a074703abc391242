//! Finds one page of the selected jobs, in any order.
//!
//! Jobs that have the same value to sort by, such as one owner's, form a *section*. Within it they stand in order of
//! submission. Where the index knows the sections, a page reads only those that it shows. Otherwise it reads every
//! selected job, and keeps the first ones.

use std::cmp::Ordering;

use muster_ingester::{Error, IndexTerm, ListedJob};
use muster_model::Position;
use muster_model::job::JobState;
use muster_proto::v1::JobField;
use serde::{Deserialize, Serialize};

use super::paging::MAX_ROWS_EXAMINED;
use super::reader::{JobReader, current_place};
use super::selection::{IndexQuery, JobSelection};
use crate::search::{IndexedNames, SearchDirection, next_names};

/// If the selected jobs lie in at most so many of the state's pages of jobs, sorting them is quicker than searching
/// section after section.
const FEW_PAGES: usize = 32;

/// Each section opens an iterator for each index term, and a caller who may see thousands of queues has thousands of
/// terms. After so many iterators, the search gives up and sorts instead.
const MAX_TERMS_OPENED: usize = 100_000;

/// The rank of the section whose jobs have no node, or lack the annotation. It sorts after the named sections.
const BLANK: i64 = 1;

const STATES_WITHOUT_A_NODE: [JobState; 4] =
    [JobState::Queued, JobState::Failed, JobState::Cancelled, JobState::Rejected];

/// The value that a section's jobs share.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct SortSection {
    /// The value, if it is a number: a state, a priority or a time.
    rank: i64,
    /// The value, if it is a name. The order by queue has two: the queue's, and then the job set's.
    names: Vec<String>,
}

impl SortSection {
    fn ranked(rank: i64) -> Self {
        Self { rank, names: Vec::new() }
    }

    fn named(name: String) -> Self {
        Self { rank: 0, names: vec![name] }
    }

    fn named_or_blank(name: String) -> Self {
        if name.is_empty() { Self::ranked(BLANK) } else { Self::named(name) }
    }
}

/// A job's place in an order, which is what a page token holds. It stays valid when that job is pruned.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SortKey {
    section: SortSection,
    /// The position of the job's submission in the journal.
    position: Position,
    /// The job's index within its submission.
    index: u32,
}

impl SortKey {
    fn new(listed: &ListedJob, section: SortSection) -> Self {
        Self { section, position: listed.position, index: listed.id.index() }
    }

    /// A token comes from outside, so its key must be checked. The index takes no name with a zero byte.
    pub fn is_valid(&self) -> bool {
        self.section.names.len() <= 2 && !self.section.names.iter().any(|name| name.contains('\0'))
    }
}

/// What to sort jobs by.
pub struct JobOrder<'a> {
    pub field: JobField,
    /// The annotation's name, if the field is an annotation.
    pub annotation: &'a str,
    pub direction: SearchDirection,
}

/// One page of jobs.
#[derive(Default)]
pub struct JobListPage {
    pub jobs: Vec<ListedJob>,
    /// The next page starts after this key. `None` if there is certainly no further page.
    pub end: Option<SortKey>,
    /// How many candidates were tested for this page.
    examined: usize,
}

/// Whether the index is of no help in sorting by this field, which makes a page costly.
pub fn sorting_reads_every_job(field: JobField) -> bool {
    matches!(field, JobField::Annotation | JobField::Priority | JobField::Changed)
}

impl JobOrder<'_> {
    /// Finds the first `size` selected jobs that come after the key `after`.
    pub fn page(
        &self,
        reader: &mut JobReader,
        selection: &JobSelection,
        after: Option<SortKey>,
        size: usize,
    ) -> Result<JobListPage, Error> {
        if self.is_better_sorted(reader, selection)? {
            return self.page_by_sorting(reader, selection, after, size);
        }
        let mut section = match &after {
            Some(key) => Some(key.section.clone()),
            None => self.next_section(reader, selection, None)?,
        };
        let terms = 1 + selection.index_query().iter().map(Vec::len).sum::<usize>();
        let terms_per_section = if self.field == JobField::Queue { 1 } else { terms };
        let mut page = JobListPage::default();
        // Only the first section is entered in the middle.
        let mut resume_after = after.clone();
        let mut terms_opened = 0;
        while let Some(current) = section {
            if terms_opened > MAX_TERMS_OPENED {
                return self.page_by_sorting(reader, selection, after, size);
            }
            terms_opened += terms_per_section;
            self.fill_from_section(&mut page, reader, selection, &current, resume_after.take(), size)?;
            if page.end.is_some() {
                break;
            }
            section = self.next_section(reader, selection, Some(&current))?;
        }
        Ok(page)
    }

    fn is_better_sorted(&self, reader: &JobReader, selection: &JobSelection) -> Result<bool, Error> {
        if sorting_reads_every_job(self.field) {
            return Ok(true);
        }
        // The index itself is in order of submission.
        if self.field == JobField::Submitted {
            return Ok(false);
        }
        let has_many = reader
            .search(selection, &selection.index_query(), SearchDirection::Descending)?
            .has_more_pages_than(FEW_PAGES)?;
        Ok(!has_many)
    }

    fn compare<T: Ord>(&self, left: &T, right: &T) -> Ordering {
        if self.direction == SearchDirection::Ascending { left.cmp(right) } else { right.cmp(left) }
    }

    fn section_of(&self, reader: &JobReader, listed: &ListedJob) -> Result<SortSection, Error> {
        Ok(match self.field {
            JobField::Queue => {
                SortSection { rank: 0, names: vec![listed.queue.to_string(), listed.job_set.to_string()] }
            }
            JobField::JobSet => SortSection::named(listed.job_set.to_string()),
            JobField::State => SortSection::ranked(listed.job.state as i64),
            JobField::Owner => SortSection::named(reader.owner(listed)?),
            JobField::Node => SortSection::named_or_blank(current_place(listed).map_or("", |place| &place.node).into()),
            JobField::Annotation => SortSection::named_or_blank(reader.annotation(listed, self.annotation)?),
            JobField::Submitted | JobField::Cause => SortSection::default(),
            JobField::Priority => SortSection::ranked(listed.job.priority),
            JobField::Changed => SortSection::ranked(listed.job.changed.0),
        })
    }

    /// Reads every selected job, but holds only a little more than two pages of them at a time.
    fn page_by_sorting(
        &self,
        reader: &mut JobReader,
        selection: &JobSelection,
        after: Option<SortKey>,
        size: usize,
    ) -> Result<JobListPage, Error> {
        let mut best = Vec::new();
        let keep_the_first = |best: &mut Vec<(SortKey, ListedJob)>| {
            best.sort_by(|(left, _), (right, _)| self.compare(left, right));
            // One job more than the page takes shows whether there is a next page.
            best.truncate(size + 1);
        };
        reader.for_each(selection, |reader, listed| {
            let key = SortKey::new(&listed, self.section_of(reader, &listed)?);
            if after.as_ref().is_none_or(|after| self.compare(&key, after).is_gt()) {
                best.push((key, listed));
            }
            if best.len() > 2 * size + 1000 {
                keep_the_first(&mut best);
            }
            Ok(())
        })?;
        keep_the_first(&mut best);
        let end = (best.len() > size).then(|| best[size - 1].0.clone());
        Ok(JobListPage { jobs: best.into_iter().take(size).map(|(_, listed)| listed).collect(), end, examined: 0 })
    }

    /// Returns the section that follows `after`, or the first one. It may turn out to have no selected job.
    fn next_section(
        &self,
        reader: &JobReader,
        selection: &JobSelection,
        after: Option<&SortSection>,
    ) -> Result<Option<SortSection>, Error> {
        let named = |kind| {
            let last = after.map_or(&[][..], |section| &section.names);
            let names = next_names(reader.snapshot, kind, last, self.direction)?;
            Ok::<_, Error>(names.map(|names| SortSection { rank: 0, names }))
        };
        let follows = |section: &SortSection| after.is_none_or(|after| self.compare(section, after).is_gt());
        let first_of =
            |all: Vec<SortSection>| all.into_iter().filter(follows).min_by(|left, right| self.compare(left, right));
        match self.field {
            JobField::Queue if selection.queue.is_empty() => named(IndexedNames::JobSetsOfQueues),
            JobField::Queue if selection.job_set.is_empty() => named(IndexedNames::JobSetsOf(&selection.queue)),
            JobField::Queue => Ok(first_of(vec![SortSection {
                rank: 0,
                names: vec![selection.queue.clone(), selection.job_set.clone()],
            }])),
            JobField::JobSet => named(IndexedNames::JobSets),
            JobField::Owner => named(IndexedNames::Owners),
            JobField::Node => {
                Ok(first_of(named(IndexedNames::Nodes)?.into_iter().chain([SortSection::ranked(BLANK)]).collect()))
            }
            JobField::State => {
                Ok(first_of(selection.states.iter().map(|&state| SortSection::ranked(state as i64)).collect()))
            }
            _ => Ok(first_of(vec![SortSection::default()])),
        }
    }

    /// Returns the query for one section's selected jobs, or `None` if the section can have none.
    fn section_query<'a>(&self, selection: &'a JobSelection, section: &'a SortSection) -> Option<IndexQuery<'a>> {
        let section_terms = match (self.field, &section.names[..]) {
            (JobField::Queue, [queue, job_set]) => {
                if !selection.includes_job_set(queue, job_set) {
                    return None;
                }
                let mut query = vec![vec![IndexTerm::QueueAndJobSet(queue, job_set)]];
                query.extend(selection.index_query_within_a_job_set());
                return Some(query);
            }
            (JobField::JobSet, [name]) => vec![IndexTerm::JobSet(name)],
            (JobField::Owner, [name]) => vec![IndexTerm::Owner(name)],
            (JobField::Node, [name]) => vec![IndexTerm::Node(name)],
            (JobField::Node, []) => STATES_WITHOUT_A_NODE.map(IndexTerm::State).into(),
            (JobField::State, []) => vec![IndexTerm::State(*JobState::ALL.get(usize::try_from(section.rank).ok()?)?)],
            (JobField::Submitted, []) => return Some(selection.index_query()),
            _ => return None,
        };
        Some([section_terms].into_iter().chain(selection.index_query()).collect())
    }

    /// Adds the section's selected jobs to the page, and sets the page's end once it is full or has cost enough.
    ///
    /// A page ends only at a job in a queue that the caller may watch, so its token names nothing that is hidden.
    fn fill_from_section(
        &self,
        page: &mut JobListPage,
        reader: &mut JobReader,
        selection: &JobSelection,
        section: &SortSection,
        after: Option<SortKey>,
        size: usize,
    ) -> Result<(), Error> {
        let Some(query) = self.section_query(selection, section) else { return Ok(()) };
        let mut search = reader.search(selection, &query, self.direction)?;
        let after = after.map(|key| (key.position, key.index));
        if let Some((position, index)) = after {
            search = search.starting_at(position, index);
        }
        // The index finds groups of jobs, which may differ in state and node. Any other term holds for the whole group.
        let is_mixed = matches!(self.field, JobField::State | JobField::Node);
        while let Some(jobs) = search.next_jobs()? {
            for listed in jobs {
                let position = listed.position;
                let index = listed.id.index();
                if after.is_some_and(|after| self.compare(&(position, index), &after).is_le()) {
                    continue;
                }
                let is_in_section = !is_mixed || self.section_of(reader, &listed)? == *section;
                if is_in_section && reader.is_selected(&listed, selection)? {
                    page.jobs.push(listed);
                }
                page.examined += 1;
                if page.jobs.len() == size || page.examined == MAX_ROWS_EXAMINED {
                    page.end = Some(SortKey { section: section.clone(), position, index });
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
