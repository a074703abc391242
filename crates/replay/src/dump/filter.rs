//! Decides which records `muster log dump` shows.

use foldhash::HashSet;
use muster_model::array::job_count;
use muster_model::job_reference::JobOrArray;
use muster_model::{JobId, RecordId, RunId};
use muster_proto::fields;
use muster_proto::json::descriptor_of;
use muster_proto::v1::decision::Action;
use muster_proto::v1::record::Body;
use muster_proto::v1::recovery::Step;
use muster_proto::v1::{Id, Record, Recovery};

/// Which records are wanted. A record must match every field that is set.
#[derive(Clone, Debug, Default)]
pub struct RecordFilter {
    /// Kinds of record, as [`Record::kinds`] names them. An empty list allows all.
    pub kinds: Vec<String>,
    /// The user who asked for the record.
    pub principal: Option<String>,
    pub queue: Option<String>,
    pub job_set: Option<String>,
    pub job: Option<JobOrArray>,
}

/// Applies a [`RecordFilter`] to the records in their order.
///
/// Only a submission names its jobs' queue and job set, and later records name just the jobs. So the matcher remembers
/// the submissions to the wanted queue and job set. A job's id tells which submission it came in.
pub(super) struct RecordMatcher {
    filter: RecordFilter,
    matching_submissions: HashSet<RecordId>,
}

impl RecordMatcher {
    pub fn new(filter: RecordFilter) -> Self {
        Self { filter, matching_submissions: HashSet::default() }
    }

    /// Whether records of this kind may be shown.
    pub fn wants_kind(&self, kind: &str) -> bool {
        self.filter.kinds.is_empty() || self.filter.kinds.iter().any(|wanted| wanted == kind)
    }

    /// Whether records of this kind must go through [`Self::matches`] even if they are not to be shown.
    pub fn must_see_kind(&self, kind: &str) -> bool {
        kind == "submit" && self.filters_by_queue_or_job_set()
    }

    /// Tests a record against everything in the filter but its kinds, and remembers it if it is a matching submission.
    /// `encoded` is the same record as bytes.
    pub fn matches(&mut self, record: &Record, encoded: &[u8]) -> bool {
        let RecordFilter { principal, queue, job_set, job, .. } = &self.filter;
        let allows = |wanted: &Option<String>, name: &str| wanted.as_ref().is_none_or(|wanted| wanted == name);
        let is_in_scope;
        let has_job;
        if let Some(Body::Submit(submit)) = &record.body {
            let id = RecordId::from(record.id.unwrap_or_default());
            is_in_scope = allows(queue, &submit.queue) && allows(job_set, &submit.job_set);
            has_job =
                job.map(JobOrArray::first_job).is_none_or(|job| job.record() == id && job.index() < job_count(submit));
            if is_in_scope && self.filters_by_queue_or_job_set() {
                self.matching_submissions.insert(id);
            }
        } else if let Some(Body::CloseJobSet(close)) = &record.body {
            is_in_scope = allows(queue, &close.queue) && allows(job_set, &close.job_set);
            has_job = job.is_none();
        } else {
            let named_jobs = record.body.as_ref().map(jobs_named_in).unwrap_or_default();
            let named_queue = || queue_named_in(record, encoded);
            is_in_scope = !self.filters_by_queue_or_job_set()
                || job_set.is_none() && named_queue().is_some_and(|name| allows(queue, name))
                || named_jobs.iter().any(|job| self.matching_submissions.contains(&job.record()));
            let held_arrays = if let Some(Body::Hold(hold)) = &record.body { &hold.arrays[..] } else { &[] };
            has_job = job.is_none_or(|job| {
                named_jobs.iter().any(|&named| job.contains(named))
                    || held_arrays.contains(&job.first_job().record().into())
            });
        }
        is_in_scope && has_job && allows(principal, &record.principal)
    }

    fn filters_by_queue_or_job_set(&self) -> bool {
        self.filter.queue.is_some() || self.filter.job_set.is_some()
    }
}

/// Returns the queue that a record is about. Most kinds name it in a field called `queue`, which is found through the
/// schema, so that a new kind of record needs no entry here.
fn queue_named_in<'a>(record: &'a Record, encoded: &'a [u8]) -> Option<&'a str> {
    match record.body.as_ref()? {
        Body::PutQueue(put) => put.queue.as_ref().map(|queue| &*queue.name),
        Body::DeleteQueue(delete) => Some(&delete.name),
        Body::CordonQueue(cordon) => Some(&cordon.name),
        _ => {
            let body_field = descriptor_of::<Record>().get_field_by_json_name(Record::kind_of(encoded))?;
            let queue_field = body_field.kind().as_message()?.get_field_by_name("queue")?;
            let body = fields(encoded).filter(|field| field.tag == body_field.number()).last()?;
            let queue = fields(body.payload).filter(|field| field.tag == queue_field.number()).last()?;
            str::from_utf8(queue.payload).ok()
        }
    }
}

/// Returns the jobs that a record acts on. A new kind of record that names jobs or runs belongs here.
fn jobs_named_in(body: &Body) -> Vec<JobId> {
    let job_or_run_ids: Vec<Id> = match body {
        Body::Cancel(cancel) => cancel.jobs.clone(),
        Body::Reprioritize(reprioritize) => reprioritize.jobs.clone(),
        Body::Preempt(preempt) => preempt.jobs.clone(),
        // An array goes by its record's id, which is also its first task's.
        Body::Hold(hold) => [&hold.arrays[..], &hold.jobs].concat(),
        Body::Rerun(rerun) => rerun.jobs.clone(),
        Body::RunReports(batch) => batch.reports.iter().filter_map(|report| report.run).collect(),
        Body::Silence(silence) => {
            silence.expiries.iter().chain(&silence.unanswered).filter_map(|report| report.run).collect()
        }
        Body::Recovery(Recovery { step: Some(Step::Findings(findings)) }) => {
            let ended_jobs = findings.ended.iter().filter_map(|ended| ended.job);
            ended_jobs.chain(findings.held.iter().filter_map(|held| held.run)).collect()
        }
        Body::Round(round) => {
            round.decisions.iter().filter_map(|decision| decision.action.as_ref()).flat_map(ids_in_decision).collect()
        }
        _ => Vec::new(),
    };
    // A run's id is its job's id with the attempt in some spare bits, so this works for both.
    job_or_run_ids.into_iter().map(|id| RunId::from(id).job()).collect()
}

fn ids_in_decision(action: &Action) -> Vec<Id> {
    match action {
        Action::Lease(lease) => lease.job.into_iter().collect(),
        Action::Preemption(preemption) => preemption.run.into_iter().chain(preemption.for_job).collect(),
        Action::Rejection(rejection) => rejection.jobs.clone(),
        Action::Reservation(_) => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use muster_proto::v1::{Cancel, Tick};
    use prost::Message;

    use super::*;

    #[test]
    fn a_record_matches_by_its_field_called_queue() {
        let mut matcher = RecordMatcher::new(RecordFilter { queue: Some("a".into()), ..Default::default() });
        let mut matches = |body| {
            let record = Record { body: Some(body), ..Default::default() };
            matcher.matches(&record, &record.encode_to_vec())
        };
        assert!(matches(Body::Cancel(Cancel { queue: "a".into(), ..Default::default() })));
        assert!(!matches(Body::Cancel(Cancel { queue: "b".into(), job_set: "a".into(), ..Default::default() })));
        assert!(!matches(Body::Tick(Tick::default())));
    }
}
