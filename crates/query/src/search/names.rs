//! Steps through the names under which the index files jobs, so that jobs can be listed by job set, owner or node. It
//! also finds a name whatever its letter case.

use std::collections::BTreeSet;

use muster_ingester::store::job_index::{JOB_SET, NODE, OWNER, rows_of_kind};
use muster_ingester::store::keys::{RowKey, Table};
use muster_ingester::{Error, Snapshot};

use super::pages::SearchDirection;

/// A name is looked for in so many spellings at most.
pub const MAX_SPELLINGS: usize = 32;

/// Which names to step through.
#[derive(Clone, Copy)]
pub enum IndexedNames<'a> {
    /// Pairs of a queue and one of its job sets.
    JobSetsOfQueues,
    /// The same pairs, for this queue only.
    JobSetsOf(&'a str),
    /// The names of job sets, whatever their queue.
    JobSets,
    Owners,
    Nodes,
}

impl IndexedNames<'_> {
    /// Returns the start of the keys, and how many names follow that in each.
    fn rows(self) -> (RowKey, usize) {
        match self {
            Self::JobSetsOfQueues | Self::JobSetsOf(_) => (Table::SetSubmissions.key(), 2),
            Self::JobSets => (rows_of_kind(JOB_SET), 1),
            Self::Owners => (rows_of_kind(OWNER), 1),
            Self::Nodes => (rows_of_kind(NODE), 1),
        }
    }
}

/// Returns the entry that follows `after` in alphabetical order or its reverse, or the first entry if `after` is empty.
/// An entry is one name, or a queue and a job set. Each call costs one seek, however many jobs a name has.
pub fn next_names(
    snapshot: &Snapshot,
    which: IndexedNames,
    after: &[String],
    direction: SearchDirection,
) -> Result<Option<Vec<String>>, Error> {
    let (table, names_per_entry) = which.rows();
    let key_of = |names: &[String]| names.iter().fold(table.clone(), |key, name| key.name(name));
    // These names are the same in every entry.
    let mut names = if let IndexedNames::JobSetsOf(queue) = which { vec![queue.to_owned()] } else { Vec::new() };
    let prefix = key_of(&names);
    // The seek starts at the near edge of all entries, or else at the far edge of the rows of `after`.
    let from = match (direction, after) {
        (SearchDirection::Ascending, []) => prefix.as_ref().to_vec(),
        (SearchDirection::Descending, []) => prefix.upper_bound(),
        (SearchDirection::Ascending, after) => key_of(after).upper_bound(),
        (SearchDirection::Descending, after) => key_of(after).as_ref().to_vec(),
    };
    let mut seeker = snapshot.seeker(&prefix);
    let Some((mut key, ())) = seeker.nearest(from, direction == SearchDirection::Descending)? else { return Ok(None) };
    names.resize_with(names_per_entry, || key.name());
    Ok(Some(names))
}

/// Returns the entries' first names that differ from `name` in letter case at most. For [`IndexedNames::JobSetsOfQueues`]
/// those are queues.
///
/// The spellings grow a letter at a time, and only those go on with which some name starts. So this costs a few seeks for
/// each letter, however many names there are.
pub fn names_in_any_case(snapshot: &Snapshot, which: IndexedNames, name: &str) -> Result<Vec<String>, Error> {
    let (table, _) = which.rows();
    let mut seeker = snapshot.seeker(&table);
    let mut starts = vec![String::new()];
    // A zero byte ends a name in a key.
    for letter in name.chars().chain(['\0']) {
        let cases =
            BTreeSet::from([letter.to_string(), letter.to_lowercase().collect(), letter.to_uppercase().collect()]);
        let mut longer = Vec::new();
        for start in starts.iter().flat_map(|start| cases.iter().map(move |case| format!("{start}{case}"))) {
            let nearest = seeker.nearest::<()>(table.clone().bytes(start.as_bytes()), false)?;
            if nearest.is_some_and(|(key, ())| key.0.starts_with(start.as_bytes())) {
                longer.push(start);
            }
        }
        longer.truncate(MAX_SPELLINGS);
        starts = longer;
    }
    Ok(starts.iter().map(|name| name.trim_end_matches('\0').to_owned()).collect())
}
