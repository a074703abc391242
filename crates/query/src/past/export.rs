//! Lists the runs that ended and the jobs that finished, for `muster export`.
//!
//! A row belongs to the record that ended its run or job, and never changes afterwards. So an export that goes on from
//! the last one's position neither misses nor repeats a row.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use muster_index::rows::SubmissionRow;
use muster_index::{Error, IndexView};
use muster_ingester::effects::{EndedRun, Ending, Endings};
use muster_model::job::{RunEnd, ShapeId};
use muster_model::resources::{Amounts, CPU, GPU, MEMORY, STORAGE, amount};
use muster_model::{Position, RecordId, array};
use muster_proto::v1::{
    ExportRequest, ExportedJob, ExportedJobs, ExportedRun, ExportedRuns, JobOrigin, PastPage, RequestedResources,
    RunCourse,
};
use prost::Message;
use serde_json::{Map, json};

use super::pages::{PageCursor, PageRequest};
use super::viewer::Viewer;

pub fn export_runs(view: &IndexView, viewer: &Viewer, request: &ExportRequest) -> Result<ExportedRuns, Error> {
    let (runs, page) = export(view, viewer, request, |seen| {
        let Some(run) = seen.ending.run.as_ref().filter(|_| seen.ending.ends_run) else { return Ok(None) };
        Ok(Some(ExportedRun {
            position: seen.position,
            run_id: seen.ending.id.text(),
            job: Some(seen.origin()),
            outcome: outcome_of(run.outcome).into(),
            requested: Some(seen.requested.clone()),
            run: Some(seen.course_of(run)),
        }))
    })?;
    Ok(ExportedRuns { runs, page: Some(page) })
}

pub fn export_jobs(view: &IndexView, viewer: &Viewer, request: &ExportRequest) -> Result<ExportedJobs, Error> {
    let mut client_ids = HashMap::<RecordId, Vec<String>>::default();
    let (jobs, page) = export(view, viewer, request, |seen| {
        let Some(finished) = &seen.ending.job else { return Ok(None) };
        let id = seen.ending.id.job();
        if let Entry::Vacant(unread) = client_ids.entry(id.record()) {
            unread.insert(view.client_ids(id.record())?);
        }
        let submitted = if seen.submission.array.is_some() { 0 } else { id.index() as usize };
        Ok(Some(ExportedJob {
            position: seen.position,
            job: Some(seen.origin()),
            client_id: client_ids[&id.record()].get(submitted).cloned().unwrap_or_default(),
            priority: finished.priority,
            outcome: finished.state.name(),
            reason: finished.cause.to_string(),
            ended: Some(seen.time.into()),
            requested: Some(seen.requested.clone()),
            last_run: seen.ending.run.as_ref().map(|run| seen.course_of(run)),
        }))
    })?;
    Ok(ExportedJobs { jobs, page: Some(page) })
}

/// An ending that the viewer may see, with all that a row is made from.
struct SeenEnding<'a> {
    position: Position,
    time: muster_model::Time,
    endings: &'a Endings,
    ending: &'a Ending,
    submission: Arc<SubmissionRow>,
    requested: &'a RequestedResources,
}

fn export<T: Message>(
    view: &IndexView,
    viewer: &Viewer,
    request: &ExportRequest,
    mut to_row: impl FnMut(SeenEnding) -> Result<Option<T>, Error>,
) -> Result<(Vec<T>, PastPage), Error> {
    let ExportRequest { since, until, after, page_size, page_token } = request;
    let cursor = PageCursor::new(view, PageRequest { since, until, after, page_size: *page_size, page_token })?;
    let positions = cursor.all_positions();
    let mut requests = HashMap::<ShapeId, RequestedResources>::default();
    cursor.fill(view, viewer, positions, |position| {
        let endings = &view.endings(position)?;
        let mut rows = Vec::with_capacity(endings.list.len());
        if endings.list.is_empty() {
            return Ok(rows);
        }
        let time = view.time_of(position)?;
        for ending in &endings.list {
            let submission = view.submission_of(ending.id.job().record())?;
            if !viewer.may_see_jobs(&submission.queue, &submission.owner)? {
                continue;
            }
            if let Entry::Vacant(unread) = requests.entry(ending.shape) {
                unread.insert(to_requested(&*view.requests(ending.shape)?));
            }
            let requested = &requests[&ending.shape];
            rows.extend(to_row(SeenEnding { position, time, endings, ending, submission, requested })?);
        }
        Ok(rows)
    })
}

impl SeenEnding<'_> {
    fn origin(&self) -> JobOrigin {
        let id = self.ending.id.job();
        JobOrigin {
            job_id: id.text(),
            array_index: self.submission.array.as_ref().map(|tasks| array::index_of(&tasks.0, id.index())),
            queue: (*self.submission.queue).into(),
            job_set: (*self.submission.job_set).into(),
            owner: (*self.submission.owner).into(),
            submitted: Some(self.submission.time.into()),
        }
    }

    fn course_of(&self, run: &EndedRun) -> RunCourse {
        let place = &self.endings.places[run.place as usize];
        RunCourse {
            attempt: self.ending.id.attempt().into(),
            executor: (*place.executor).into(),
            node: (*place.node).into(),
            pool: (*place.pool).into(),
            leased: Some(run.leased.into()),
            started: run.started.map(Into::into),
            ended: Some(run.ended.into()),
            exit_code: run.exit_code,
            used_cpu_seconds: run.usage.map(|usage| usage.cpu_milliseconds as f64 / 1000.0),
            used_memory_bytes: run.usage.map(|usage| usage.peak_memory_bytes.try_into().unwrap_or(i64::MAX)),
        }
    }
}

fn outcome_of(end: RunEnd) -> &'static str {
    match end {
        RunEnd::Succeeded => "succeeded",
        RunEnd::Failed => "failed",
        RunEnd::Cancelled => "cancelled",
        RunEnd::Preempted => "preempted",
        RunEnd::Returned { .. } => "returned",
        RunEnd::Expired => "expired",
    }
}

/// `requests` are in thousandths.
fn to_requested(requests: &Amounts) -> RequestedResources {
    let units = |thousandths: i64| thousandths as f64 / 1000.0;
    let others = requests.iter().filter(|(name, _)| ![CPU, MEMORY, STORAGE, GPU].contains(&name.as_str()));
    let others: Map<_, _> = others.map(|(name, &amount)| (name.clone(), json!(units(amount)))).collect();
    RequestedResources {
        cpu: units(amount(requests, CPU)),
        memory_bytes: amount(requests, MEMORY) / 1000,
        storage_bytes: amount(requests, STORAGE) / 1000,
        gpus: units(amount(requests, GPU)),
        others: if others.is_empty() { String::new() } else { json!(others).to_string() },
    }
}
