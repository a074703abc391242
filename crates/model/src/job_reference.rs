//! How people name a job or an array: by its id, by the start of its id, or as `ARRAY:INDEX` for one task.
//!
//! A [`JobReference`] is what was typed. Whoever has the submissions asks it what it [`matches`](JobReference::matches)
//! in each, and then has it [`choose`](JobReference::choose).

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use muster_proto::v1::Array;

use crate::ids::{ID_DIGITS, parse_digits};
use crate::{ArrayId, Invalid, JobId, RecordId, array, excerpt, require};

/// A shorter start of an id is more likely a slip than a name.
const MIN_DIGITS: usize = 4;

/// An ambiguous reference is refused with so many of its candidates. A search may stop once it has found more.
pub const CANDIDATES_SHOWN: usize = 8;

/// What a reference stands for. It displays as its full id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobOrArray {
    Job(JobId),
    Array(ArrayId),
}

impl JobOrArray {
    /// Returns the job, or the array's first task.
    pub fn first_job(self) -> JobId {
        match self {
            Self::Job(id) => id,
            Self::Array(ArrayId(record)) => record.job(0),
        }
    }

    /// Whether this is the job, or the array that it is a task of.
    pub fn contains(self, job: JobId) -> bool {
        self == Self::Job(job) || self == Self::Array(ArrayId::of(job))
    }
}

impl fmt::Display for JobOrArray {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Job(id) => id.fmt(formatter),
            Self::Array(id) => id.fmt(formatter),
        }
    }
}

/// A name for a job or an array, which has been checked only for its form. It displays as it was typed.
#[derive(Clone, Debug)]
pub struct JobReference {
    text: String,
    /// The ids that start with the given characters.
    ids: RangeInclusive<u128>,
    index: Option<u32>,
}

impl FromStr for JobReference {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parse = || {
            let (digits, index) = match text.split_once(':') {
                Some((digits, index)) => (digits, Some(index.parse().ok()?)),
                None => (text, None),
            };
            let missing = ID_DIGITS.checked_sub(digits.len()).filter(|_| digits.len() >= MIN_DIGITS)?;
            let filled_with = |digit: &str| parse_digits(&[digits, &digit.repeat(missing)].concat());
            Some(Self { text: text.into(), ids: filled_with("0")?..=filled_with("z")?, index })
        };
        parse().ok_or_else(|| {
            let forms = format!("give an id, at least {MIN_DIGITS} of its first characters, or ARRAY:INDEX");
            Invalid(format!("{:?} is not a job id; {forms}", excerpt(text)))
        })
    }
}

impl fmt::Display for JobReference {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl JobReference {
    /// Returns the job or the array whose id is given in full, leaving aside any index.
    pub fn full_id(&self) -> Option<JobOrArray> {
        let bits = *self.ids.start();
        let named = ArrayId::from_bits(bits).map_or(JobOrArray::Job(JobId(bits)), JobOrArray::Array);
        (bits == *self.ids.end()).then_some(named)
    }

    pub fn index(&self) -> Option<u32> {
        self.index
    }

    /// Returns the ids of the records in which something may match.
    pub fn records(&self) -> RangeInclusive<RecordId> {
        RecordId::containing(*self.ids.start())..=RecordId::containing(*self.ids.end())
    }

    /// Returns what the reference may mean in one submission of `job_count` jobs, leaving aside any index. The jobs need
    /// not exist, since they may have been duplicates.
    ///
    /// An array's id starts as those of its tasks do, and wins over them. Only an array can be followed by an index,
    /// and its first task may stand for it there, since that is the id which Armada's API gives for it.
    pub fn matches(
        &self,
        record: RecordId,
        job_count: u32,
        is_array: bool,
    ) -> impl Iterator<Item = JobOrArray> + use<> {
        let array = ArrayId(record);
        let is_array = is_array
            && (self.ids.contains(&array.bits()) || self.index.is_some() && self.ids.contains(&record.job(0).0));
        let count = if is_array || self.index.is_some() { 0 } else { job_count };
        let last = *self.ids.end();
        let jobs = (record.0.max(*self.ids.start())..record.0.saturating_add(count.into()))
            .take_while(move |&id| id <= last)
            .map(|id| JobOrArray::Job(JobId(id)));
        is_array.then_some(JobOrArray::Array(array)).into_iter().chain(jobs)
    }

    /// Returns the only candidate, or `None` if there is none. Fails if there are several.
    pub fn choose(&self, candidates: &[JobOrArray]) -> Result<Option<JobOrArray>, Invalid> {
        let shown: Vec<_> = candidates.iter().take(CANDIDATES_SHOWN).map(JobOrArray::to_string).collect();
        let more = if candidates.len() > shown.len() { " and more" } else { "" };
        require!(candidates.len() <= 1, "{self} is ambiguous, since it is the start of {}{more}", shown.join(", "));
        Ok(candidates.first().copied())
    }

    /// Narrows the chosen array to the task with the reference's index, if it has one. `array` is its submission's.
    pub fn apply_index(&self, chosen: JobOrArray, array: Option<&Array>) -> Option<JobOrArray> {
        let Some(index) = self.index else { return Some(chosen) };
        let task = array::task_with_index(array?, index)?;
        Some(JobOrArray::Job(chosen.first_job().record().job(task)))
    }
}
