//! Reads what a job's own row in the state does not hold, and tests jobs against a selection.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_ingester::{Error, ListedJob, Snapshot, Submission};
use muster_model::job::{JobState, NodeLocation, ShapeId};
use muster_model::{RecordId, Time};
use muster_proto::v1::Shape;

use super::cause::failure_cause;
use super::command_line::command_line;
use super::selection::{IndexQuery, JobSelection, is_empty_or_equal};
use crate::search::{JobSearch, SearchDirection, search};

/// Returns where the job's latest run was placed, unless the job is queued again or has never run.
pub fn current_place(listed: &ListedJob) -> Option<&NodeLocation> {
    listed.job.runs.last().filter(|_| listed.job.state != JobState::Queued).map(|run| &*run.place)
}

/// Reads jobs from one snapshot.
pub struct JobReader<'a> {
    pub snapshot: &'a Snapshot,
    shape_of: Box<dyn FnMut(ShapeId) -> Result<Arc<Shape>, Error> + 'a>,
    /// The command that was asked for last, by its submission and the index of its spec there.
    last_command: Option<((RecordId, u32), String)>,
}

impl<'a> JobReader<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, shape_of: Box::new(snapshot.shape_reader()), last_command: None }
    }

    /// Returns the job's requests and constraints, which the state keeps once for all jobs that have the same.
    pub fn shape(&mut self, listed: &ListedJob) -> Result<Arc<Shape>, Error> {
        (self.shape_of)(listed.job.shape)
    }

    /// Returns the job's command. Neighbours mostly share a spec, whose pod is then decoded only once.
    pub fn command(&mut self, listed: &ListedJob, submission: &Submission) -> String {
        let spec = (listed.id.record(), submission.job(listed.id).spec);
        self.last_command.take_if(|(last_spec, _)| *last_spec != spec);
        self.last_command.get_or_insert_with(|| (spec, command_line(submission.spec(listed.id)))).1.clone()
    }

    pub fn owner(&self, listed: &ListedJob) -> Result<String, Error> {
        Ok(self.snapshot.submission(listed.id)?.owner.clone())
    }

    /// Returns an empty text if the job has no annotation of that name.
    pub fn annotation(&self, listed: &ListedJob, name: &str) -> Result<String, Error> {
        Ok(self.snapshot.submission(listed.id)?.spec(listed.id).annotations.get(name).cloned().unwrap_or_default())
    }

    pub fn is_selected(&mut self, listed: &ListedJob, selection: &JobSelection) -> Result<bool, Error> {
        let filter = &selection.filter;
        let place = current_place(listed);
        // These tests come first, because they need no further read.
        let is_candidate = selection.states.contains(&listed.job.state)
            && is_empty_or_equal(&filter.executor, place.map_or("", |place| &place.executor))
            && is_empty_or_equal(&filter.node, place.map_or("", |place| &place.node))
            && selection.array.is_none_or(|array| array.first_job().record() == listed.id.record())
            && (filter.cause.is_empty() || filter.cause == failure_cause(&listed.job))
            && selection.includes_job_set(&listed.queue, &listed.job_set);
        if !is_candidate || !selection.has_filter() {
            return Ok(is_candidate);
        }
        let submission = self.snapshot.submission(listed.id)?;
        let shape = self.shape(listed)?;
        let spec = submission.spec(listed.id);
        Ok(is_empty_or_equal(&filter.owner, &submission.owner)
            && is_empty_or_equal(&filter.priority_class, &shape.priority_class)
            && filter.submitted_since.is_none_or(|since| submission.time >= Time::from(since))
            && filter.submitted_before.is_none_or(|before| submission.time < Time::from(before))
            && is_empty_or_equal(&filter.workload_uid, spec.membership.as_ref().map_or("", |member| &member.uid))
            && filter.labels.iter().all(|test| has_entry(&spec.labels, test))
            && filter.annotations.iter().all(|test| has_entry(&spec.annotations, test)))
    }

    /// Starts a search of the index. If the selection is of one array, the search keeps to that.
    pub fn search(
        &self,
        selection: &JobSelection,
        query: &IndexQuery,
        direction: SearchDirection,
    ) -> Result<JobSearch<'a>, Error> {
        let everywhere = search(self.snapshot, query, direction)?;
        let Some(array) = selection.array else { return Ok(everywhere) };
        // No submission has the position 0.
        Ok(everywhere.within(self.snapshot.job(array.first_job())?.map_or(0, |first| first.position)))
    }

    /// Visits every selected job, from the last submitted to the first.
    pub fn for_each(
        &mut self,
        selection: &JobSelection,
        mut visit: impl FnMut(&Self, ListedJob) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut candidates = self.search(selection, &selection.index_query(), SearchDirection::Descending)?;
        while let Some(jobs) = candidates.next_jobs()? {
            for listed in jobs {
                if self.is_selected(&listed, selection)? {
                    visit(self, listed)?;
                }
            }
        }
        Ok(())
    }
}

/// `test` is `name=value`, or a bare name that matches any value.
fn has_entry(entries: &BTreeMap<String, String>, test: &str) -> bool {
    match test.split_once('=') {
        Some((name, value)) => entries.get(name).is_some_and(|actual| actual == value),
        None => entries.contains_key(test),
    }
}
