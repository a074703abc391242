//! Counts the selected jobs, in all or by group.
//!
//! The state keeps the counts of each job set by state. Where those answer a request, no job is read.

use std::ops::ControlFlow;

use foldhash::HashMap;
use muster_ingester::{Error, JobCounts, ListedJob, Snapshot};
use muster_model::require;
use muster_proto::v1::{self, CountJobsRequest, GroupJobsRequest, GroupJobsResponse, JobField, JobFilter, JobGroup};

use super::cause::failure_cause;
use super::counts::counts_in_states;
use super::reader::{JobReader, current_place};
use super::selection::JobSelection;
use super::summary::summarize;
use super::visibility::QueueVisibility;
use crate::named_jobs::{NamedJobs, UNSUCCESSFUL};

/// Only the largest groups are listed. The answer says how many others there are.
const MAX_GROUPS: usize = 1000;

/// Whether counting by this field has to read each selected job, which makes it costly.
pub fn grouping_reads_jobs(by: JobField, filter: &Option<JobFilter>) -> bool {
    !matches!(by, JobField::Queue | JobField::JobSet | JobField::State)
        || filter.as_ref().is_some_and(|filter| *filter != JobFilter::default())
}

pub fn count_jobs(
    snapshot: &Snapshot,
    visibility: &QueueVisibility,
    request: &CountJobsRequest,
) -> Result<v1::JobCounts, Error> {
    let selection = JobSelection::new(visibility, &request.queue, &request.job_set, &request.states, &request.filter)?;
    let mut jobs = JobCounts::default();
    let has_only_array = selection.filter == JobFilter { array: selection.filter.array.clone(), ..Default::default() };
    if let Some(array) = selection.array.filter(|_| has_only_array) {
        let found = NamedJobs::find(snapshot, array)?;
        if let Some(array) = found.filter(|array| selection.includes_job_set(&array.queue, &array.job_set)) {
            jobs = array.counts(snapshot)?.unwrap_or_default();
        }
    } else if selection.has_filter() {
        JobReader::new(snapshot).for_each(&selection, |_, listed| {
            jobs.enter(listed.job.state);
            Ok(())
        })?;
    } else if visibility.is_unlimited() && request.queue.is_empty() && request.job_set.is_empty() {
        jobs = snapshot.progress.jobs;
    } else {
        for_each_job_set(snapshot, &selection, |_, _, counts| jobs.add(counts))?;
    }
    Ok(counts_in_states(&jobs, &selection.states))
}

/// Lists the groups with the largest first.
pub fn group_jobs(
    snapshot: &Snapshot,
    visibility: &QueueVisibility,
    request: &GroupJobsRequest,
) -> Result<GroupJobsResponse, Error> {
    let mut selection =
        JobSelection::new(visibility, &request.queue, &request.job_set, &request.states, &request.filter)?;
    let by = request.by();
    require!(
        !matches!(by, JobField::Submitted | JobField::Priority | JobField::Changed),
        "jobs can be grouped by queue, job set, state, owner, node, annotation or cause"
    );
    require!(by != JobField::Annotation || !request.annotation.is_empty(), "name the annotation to group by");
    if by == JobField::Cause {
        selection.keep_states(&UNSUCCESSFUL);
    }
    let mut examples = HashMap::default();
    let by_name = count_by_name(snapshot, &selection, request, &mut examples)?;

    let mut groups = Vec::new();
    if by == JobField::State {
        let mut all = JobCounts::default();
        for jobs in by_name.values() {
            all.add(jobs);
        }
        for &state in &selection.states {
            groups.push(JobGroup { name: state.name(), jobs: Some(counts_in_states(&all, &[state])), example: None });
        }
    } else {
        for (name, jobs) in by_name {
            groups.push(JobGroup { name, jobs: Some(counts_in_states(&jobs, &selection.states)), example: None });
        }
    }
    let size = |group: &JobGroup| group.jobs.as_ref().map_or(0, |jobs| jobs.total);
    groups.retain(|group| size(group) > 0);
    groups.sort_unstable_by(|left, right| size(right).cmp(&size(left)).then_with(|| left.name.cmp(&right.name)));
    let other_groups = groups.len().saturating_sub(MAX_GROUPS) as u64;
    groups.truncate(MAX_GROUPS);
    let mut reader = JobReader::new(snapshot);
    for group in &mut groups {
        group.example = examples.get(&group.name).map(|listed| summarize(&mut reader, listed, "")).transpose()?;
    }
    Ok(GroupJobsResponse { groups, other_groups })
}

/// Counts the jobs by the name of their group. Every count is split by state already, so for groups by state this
/// counts by queue. `examples` gets the latest job of each group by cause.
fn count_by_name(
    snapshot: &Snapshot,
    selection: &JobSelection,
    request: &GroupJobsRequest,
    examples: &mut HashMap<String, ListedJob>,
) -> Result<HashMap<String, JobCounts>, Error> {
    let by = request.by();
    let mut by_name = HashMap::<String, JobCounts>::default();
    if grouping_reads_jobs(by, &request.filter) {
        JobReader::new(snapshot).for_each(selection, |reader, listed| {
            let name = match by {
                JobField::JobSet => listed.job_set.to_string(),
                JobField::Owner => reader.owner(&listed)?,
                JobField::Node => current_place(&listed).map_or("", |place| &place.node).into(),
                JobField::Annotation => reader.annotation(&listed, &request.annotation)?,
                JobField::Cause => failure_cause(&listed.job),
                _ => listed.queue.to_string(),
            };
            let state = listed.job.state;
            if by == JobField::Cause && !examples.contains_key(&name) {
                examples.insert(name.clone(), listed);
            }
            by_name.entry(name).or_default().enter(state);
            Ok(())
        })?;
    } else {
        for_each_job_set(snapshot, selection, |queue, job_set, jobs| {
            by_name.entry(if by == JobField::JobSet { job_set } else { queue }).or_default().add(jobs);
        })?;
    }
    Ok(by_name)
}

/// Visits each selected job set with its queue's name, its own name and its counts.
fn for_each_job_set(
    snapshot: &Snapshot,
    selection: &JobSelection,
    mut visit: impl FnMut(String, String, &JobCounts),
) -> Result<(), Error> {
    let JobSelection { queue, job_set, .. } = selection;
    if !queue.is_empty() && !job_set.is_empty() {
        if let Some(row) = snapshot.job_set(queue, job_set)? {
            visit(queue.clone(), job_set.clone(), &row.jobs);
        }
        return Ok(());
    }
    snapshot.for_each_job_set(queue, None, |queue, job_set, row| {
        if selection.includes_job_set(&queue, &job_set) {
            visit(queue, job_set, &row.jobs);
        }
        Ok(ControlFlow::Continue(()))
    })
}
