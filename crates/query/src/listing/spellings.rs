//! Finds how the jobs spell the names of a filter.
//!
//! Filters match exactly, since two names may differ only in letter case, and an action must not take one for the other.
//! Whoever finds nothing can ask here what was meant.

use std::collections::BTreeSet;

use muster_ingester::{Error, Snapshot};
use muster_model::check_name;
use muster_proto::v1::{FindSpellingsRequest, JobFilter, Spellings};

use super::reader::{JobReader, current_place};
use super::selection::JobSelection;
use super::visibility::QueueVisibility;
use crate::search::{IndexedNames, MAX_SPELLINGS, SearchDirection, names_in_any_case, search};

/// Whether the filter has a name that the index does not know, which makes finding its spellings costly.
pub fn spelling_reads_jobs(filter: &JobFilter) -> bool {
    !filter.executor.is_empty() || !filter.annotations.is_empty()
}

pub fn find_spellings(
    snapshot: &Snapshot,
    visibility: &QueueVisibility,
    request: &FindSpellingsRequest,
) -> Result<Spellings, Error> {
    let filter = request.filter.clone().unwrap_or_default();
    let select = |queue: &str, job_set: &str, filter| JobSelection::new(visibility, queue, job_set, &[], &Some(filter));
    // A name that only hidden jobs have must stay hidden too.
    let visible = |which: IndexedNames, name: &str, selection_of: &dyn Fn(&str) -> Result<JobSelection, Error>| {
        let mut names = Vec::new();
        if !name.is_empty() {
            check_name("name", name)?;
            for name in names_in_any_case(snapshot, which, name)? {
                let selection = selection_of(&name)?;
                if search(snapshot, &selection.index_query(), SearchDirection::Descending)?.has_more_pages_than(0)? {
                    names.push(name);
                }
            }
        }
        Ok::<_, Error>(names)
    };
    let anything = JobFilter::default;
    let mut spellings = Spellings {
        queues: visible(IndexedNames::JobSetsOfQueues, &request.queue, &|name| select(name, "", anything()))?,
        job_sets: visible(IndexedNames::JobSets, &request.job_set, &|name| select("", name, anything()))?,
        owners: visible(IndexedNames::Owners, &filter.owner, &|name| {
            select("", "", JobFilter { owner: name.into(), ..anything() })
        })?,
        nodes: visible(IndexedNames::Nodes, &filter.node, &|name| {
            select("", "", JobFilter { node: name.into(), ..anything() })
        })?,
        ..Default::default()
    };
    if spelling_reads_jobs(&filter) {
        let selection = select(only_one(&spellings.queues), only_one(&spellings.job_sets), anything())?;
        add_unindexed(snapshot, &selection, &filter, &mut spellings)?;
    }
    Ok(spellings)
}

/// Returns the name if there is just one, and otherwise the empty name, which selects everything.
fn only_one(names: &[String]) -> &str {
    if let [name] = names { name } else { "" }
}

/// Reads the selected jobs for their executors and annotations.
fn add_unindexed(
    snapshot: &Snapshot,
    selection: &JobSelection,
    filter: &JobFilter,
    spellings: &mut Spellings,
) -> Result<(), Error> {
    let mut executors = BTreeSet::new();
    let mut annotations = BTreeSet::new();
    JobReader::new(snapshot).for_each(selection, |_, listed| {
        if let Some(place) = current_place(&listed).filter(|place| is_alike(&place.executor, &filter.executor)) {
            executors.insert(place.executor.to_string());
        }
        let Some(test) = filter.annotations.first() else { return Ok(()) };
        for (name, value) in &snapshot.submission(listed.id)?.spec(listed.id).annotations {
            annotations.extend(match test.split_once('=') {
                Some((start, end)) => {
                    (is_alike(name, start) && is_alike(value, end)).then(|| format!("{name}={value}"))
                }
                None => is_alike(name, test).then(|| name.clone()),
            });
        }
        Ok(())
    })?;
    spellings.executors = executors.into_iter().take(MAX_SPELLINGS).collect();
    spellings.annotations = annotations.into_iter().take(MAX_SPELLINGS).collect();
    Ok(())
}

fn is_alike(one: &str, other: &str) -> bool {
    one.chars().flat_map(char::to_lowercase).eq(other.chars().flat_map(char::to_lowercase))
}
