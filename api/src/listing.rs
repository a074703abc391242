//! Lists and counts of jobs.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use base64::prelude::*;
use muster_ingester::{Error, JobCounts, JobMark, ListedJob, Snapshot, units};
use muster_model::job::{JobState, Place, ShapeId};
use muster_model::{Invalid, Time, check_name, require};
use muster_proto::api;
use muster_proto::v1::{
    self, CountJobsRequest, JobFilter, JobSummary, ListJobsRequest, ListJobsResponse, ListUnitsRequest,
    ListUnitsResponse, Shape,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::access::Sight;

const DEFAULT_PAGE: usize = 1000;
const MAX_PAGE: usize = 10_000;

/// Bounds the work of one call whose filter matches little.
pub const ROWS_EXAMINED: usize = 20_000;
const MAX_TESTS: usize = 64;

pub fn page_size(asked: u32) -> usize {
    Some(asked as usize).filter(|&size| size > 0).unwrap_or(DEFAULT_PAGE).min(MAX_PAGE)
}

pub fn page_token(last: Option<impl Serialize>) -> String {
    last.and_then(|last| postcard::to_stdvec(&last).ok())
        .map(|it| BASE64_URL_SAFE_NO_PAD.encode(it))
        .unwrap_or_default()
}

pub fn page_start<T: DeserializeOwned>(token: &str) -> Result<Option<T>, Invalid> {
    let read = || postcard::from_bytes(&BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok();
    let foreign = || Invalid("the page token is not one that this list gave".into());
    (!token.is_empty()).then(|| read().ok_or_else(foreign)).transpose()
}

pub fn check_scope(queue: &str, job_set: &str) -> Result<(), Error> {
    if !job_set.is_empty() {
        check_name("job set id", job_set)?;
    }
    if !queue.is_empty() || !job_set.is_empty() {
        check_name("queue name", queue)?;
    }
    Ok(())
}

pub fn counts(jobs: &JobCounts, is_wanted: impl Fn(JobState) -> bool) -> v1::JobCounts {
    let mut counts = v1::JobCounts::default();
    for (state, count) in
        JobState::ALL.into_iter().filter(|&state| is_wanted(state)).map(|state| (state, jobs.of(state)))
    {
        counts.total += count;
        counts.queued += if state == JobState::Queued { count } else { 0 };
        counts.leased += if state.has_live_run() { count } else { 0 };
        counts.by_state.extend((count > 0).then(|| (state.name(), count)));
    }
    counts
}

fn is_among(states: &[i32], state: JobState) -> bool {
    states.is_empty() || states.contains(&api::JobState::from(state).into())
}

fn place_of(listed: &ListedJob) -> Option<&Place> {
    listed.job.runs.last().filter(|_| listed.job.state != JobState::Queued).map(|run| &*run.place)
}

struct Sieve<'a> {
    snapshot: &'a Snapshot,
    sight: Sight,
    states: &'a [i32],
    filter: Option<&'a JobFilter>,
    shape_of: Box<dyn FnMut(ShapeId) -> Result<Arc<Shape>, Error> + 'a>,
}

impl<'a> Sieve<'a> {
    fn new(
        snapshot: &'a Snapshot,
        sight: Sight,
        states: &'a [i32],
        filter: &'a Option<JobFilter>,
    ) -> Result<Self, Error> {
        let filter = filter.as_ref().filter(|filter| **filter != JobFilter::default());
        let tests = states.len() + filter.map_or(0, |filter| filter.labels.len() + filter.annotations.len());
        require!(tests <= MAX_TESTS, "the filter has {tests} states, labels and annotations; the limit is {MAX_TESTS}");
        Ok(Self { snapshot, sight, states, filter, shape_of: Box::new(snapshot.shape_reader()) })
    }

    fn passes(&mut self, listed: &ListedJob) -> Result<bool, Error> {
        let is_candidate = is_among(self.states, listed.job.state) && self.sight.covers(&listed.queue)?;
        let Some(filter) = self.filter.filter(|_| is_candidate) else { return Ok(is_candidate) };
        let (submission, shape) = (self.snapshot.submission(listed.id)?, (self.shape_of)(listed.job.shape)?);
        let (spec, place) = (submission.spec(listed.id), place_of(listed));
        let is = |wanted: &str, actual: Option<&str>| wanted.is_empty() || Some(wanted) == actual;
        let has = |pairs: &BTreeMap<String, String>, test: &String| match test.split_once('=') {
            Some((name, value)) => pairs.get(name).is_some_and(|actual| actual == value),
            None => pairs.contains_key(test),
        };
        Ok(is(&filter.owner, Some(&submission.owner))
            && is(&filter.priority_class, Some(&shape.priority_class))
            && is(&filter.executor, place.map(|place| &*place.executor))
            && is(&filter.node, place.map(|place| &*place.node))
            && filter.submitted_since.is_none_or(|since| submission.time >= Time::from(since))
            && filter.submitted_before.is_none_or(|before| submission.time < Time::from(before))
            && filter.labels.iter().all(|test| has(&spec.labels, test))
            && filter.annotations.iter().all(|test| has(&spec.annotations, test)))
    }

    fn summary(&mut self, listed: &ListedJob) -> Result<JobSummary, Error> {
        let (job, place, submission) = (&listed.job, place_of(listed), self.snapshot.submission(listed.id)?);
        Ok(JobSummary {
            job_id: listed.id.text(),
            queue: listed.queue.to_string(),
            job_set: listed.job_set.to_string(),
            state: api::JobState::from(job.state).into(),
            priority: job.priority,
            priority_class: (self.shape_of)(job.shape)?.priority_class.clone(),
            submitted: Some(submission.time.into()),
            changed: Some(job.changed.into()),
            executor: place.map(|place| place.executor.to_string()).unwrap_or_default(),
            node: place.map(|place| place.node.to_string()).unwrap_or_default(),
            runs: job.attempts().into(),
            owner: submission.owner.clone(),
        })
    }

    /// Up to `size` jobs that pass, and where the next page starts if there may be one.
    fn page(&mut self, queue: &str, job_set: &str, token: &str, size: u32) -> Result<(Vec<ListedJob>, String), Error> {
        let (size, after) = (page_size(size), page_start::<JobMark>(token)?);
        let passes_all = self.states.is_empty() && self.filter.is_none() && self.sight.is_whole();
        let limit = if passes_all { size } else { ROWS_EXAMINED };
        let examined = self.snapshot.list_jobs(queue, job_set, after.as_ref(), limit)?;
        let (mut jobs, last) = (Vec::new(), examined.get(limit - 1).map(ListedJob::mark));
        for listed in examined {
            if self.passes(&listed)? {
                jobs.push(listed);
            }
            if jobs.len() == size {
                let token = page_token(jobs.last().map(ListedJob::mark));
                return Ok((jobs, token));
            }
        }
        Ok((jobs, self.token_after(last)?))
    }

    /// A token holds names, so it must not point into a queue that the caller may not see. It names the next one that
    /// they may.
    fn token_after(&mut self, last: Option<JobMark>) -> Result<String, Error> {
        let Some(last) = last else { return Ok(String::new()) };
        Ok(match self.sight.covers(last.queue())? {
            true => page_token(Some(last)),
            false => page_token(self.sight.next_after(last.queue())?.map(JobMark::before_queue)),
        })
    }
}

pub fn list_jobs(snapshot: &Snapshot, sight: Sight, request: &ListJobsRequest) -> Result<ListJobsResponse, Error> {
    let mut sieve = Sieve::new(snapshot, sight, &request.states, &request.filter)?;
    let (jobs, next_page_token) =
        sieve.page(&request.queue, &request.job_set, &request.page_token, request.page_size)?;
    let jobs = jobs.iter().map(|listed| sieve.summary(listed)).collect::<Result<_, _>>()?;
    Ok(ListJobsResponse { jobs, next_page_token })
}

pub fn list_units(snapshot: &Snapshot, sight: Sight, request: &ListUnitsRequest) -> Result<ListUnitsResponse, Error> {
    let mut sieve = Sieve::new(snapshot, sight, &[], &None)?;
    let (jobs, next_page_token) =
        sieve.page(&request.queue, &request.job_set, &request.page_token, request.page_size)?;
    Ok(ListUnitsResponse { units: units::starting_with(snapshot, &jobs)?, next_page_token })
}

pub fn count_jobs(snapshot: &Snapshot, sight: Sight, request: &CountJobsRequest) -> Result<v1::JobCounts, Error> {
    let CountJobsRequest { queue, job_set, states, filter } = request;
    let (mut sieve, mut jobs) = (Sieve::new(snapshot, sight, states, filter)?, JobCounts::default());
    if sieve.filter.is_some() {
        let mut after = None;
        while let examined = snapshot.list_jobs(queue, job_set, after.as_ref(), ROWS_EXAMINED)?
            && let Some(last) = examined.last()
        {
            after = Some(last.mark());
            for listed in &examined {
                if sieve.passes(listed)? {
                    jobs.enter(listed.job.state);
                }
            }
        }
    } else if job_set.is_empty() {
        snapshot.for_each_job_set(queue, None, |queue, _, row| {
            if sieve.sight.covers(&queue)? {
                jobs.add(&row.jobs);
            }
            Ok(ControlFlow::Continue(()))
        })?;
    } else {
        jobs = snapshot.job_set(queue, job_set)?.unwrap_or_default().jobs;
    }
    Ok(counts(&jobs, |state| is_among(states, state)))
}
