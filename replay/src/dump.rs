//! Records as JSON. Nothing is folded, so this also shows a journal that the fold cannot get through.

use foldhash::HashSet;
use muster_log::Entry;
use muster_model::{JobId, RecordId, RunId, Time};
use muster_proto::json::to_json;
use muster_proto::v1::{Id, Record, decision::Action, record::Body};
use prost::Message;
use serde_json::{Value as Json, json};

use crate::Period;

/// Each field that is set must match.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// As [`Record::kinds`] names them.
    pub kinds: Vec<String>,
    pub principal: Option<String>,
    pub queue: Option<String>,
    pub job_set: Option<String>,
    pub job: Option<JobId>,
}

pub struct Dump {
    filter: Filter,
    period: Period,
    shows_environment: bool,
    /// The latest so far, as the fold has it.
    time: Time,
    /// Those of the filter's queue and job set. Other records name only their jobs.
    submissions: HashSet<RecordId>,
}

impl Dump {
    pub fn new(filter: Filter, period: Period, shows_environment: bool) -> Self {
        Self { filter, period, shows_environment, time: Time(i64::MIN), submissions: HashSet::default() }
    }

    /// The position after which records must be given to it.
    pub fn start(&self, base: u64) -> u64 {
        match self.period.eve() {
            Some(crate::Until::Position(eve)) if !self.follows_submissions() => eve.max(base),
            _ => base,
        }
    }

    fn follows_submissions(&self) -> bool {
        self.filter.queue.is_some() || self.filter.job_set.is_some()
    }

    pub fn is_over_at(&self, entry: &Entry) -> bool {
        !self.period.until.includes(entry.position, Time(entry.time))
    }

    /// Nothing if the record does not match.
    pub fn show(&mut self, entry: &Entry) -> Option<Json> {
        self.time = self.time.max(Time(entry.time));
        let kind = Record::kind_of(&entry.bytes);
        let is_early = self.period.eve().is_some_and(|eve| eve.includes(entry.position, self.time));
        let is_wanted =
            !is_early && (self.filter.kinds.is_empty() || self.filter.kinds.iter().any(|wanted| wanted == kind));
        let is_needed = is_wanted || kind == "submit" && self.follows_submissions();
        let record = is_needed.then(|| Record::decode(&entry.bytes[..]))?;
        if !(self.matches(record.as_ref().unwrap_or(&Record::default())) && is_wanted) {
            return None;
        }
        let time =
            jiff::Timestamp::from_millisecond(entry.time).map_or(entry.time.to_string(), |time| format!("{time:.3}"));
        let mut line = json!({"position": entry.position, "time": time, "kind": kind, "bytes": entry.bytes.len()});
        match record.map_err(|error| error.to_string()).and_then(|record| self.to_json(record)) {
            Ok(record) => line["record"] = record,
            // Its bytes could hold anything, environment values too.
            Err(cause) => line["unreadable"] = cause.into(),
        }
        Some(line)
    }

    fn matches(&mut self, record: &Record) -> bool {
        let Filter { principal, queue, job_set, job, .. } = &self.filter;
        let allows = |wanted: &Option<String>, name: &str| wanted.as_ref().is_none_or(|wanted| wanted == name);
        let (id, jobs) =
            (RecordId::from(record.id.unwrap_or_default()), record.body.as_ref().map(jobs_of).unwrap_or_default());
        let (is_in_place, has_job) = match &record.body {
            Some(Body::Submit(submit)) => {
                let is_in_place = allows(queue, &submit.queue) && allows(job_set, &submit.job_set);
                self.submissions.extend((is_in_place && self.follows_submissions()).then_some(id));
                (
                    is_in_place,
                    job.is_some_and(|job| job.record() == id && job.index() < muster_model::array::job_count(submit)),
                )
            }
            body => {
                let is_its_queue =
                    job_set.is_none() && body.as_ref().and_then(queue_of).is_some_and(|name| allows(queue, name));
                let has_its_job = jobs.iter().any(|job| self.submissions.contains(&job.record()));
                (!self.follows_submissions() || is_its_queue || has_its_job, job.is_some_and(|job| jobs.contains(&job)))
            }
        };
        is_in_place && (has_job || job.is_none()) && allows(principal, &record.principal)
    }

    fn to_json(&self, mut record: Record) -> Result<Json, String> {
        let (id, seen_hash) = (record.id.take().map(RecordId::from), std::mem::take(&mut record.seen_hash));
        if let Some(Body::Submit(submit)) = &mut record.body {
            for pod in submit.specs.iter_mut().map(|spec| &mut spec.pod) {
                pod.iter_mut().filter(|_| !self.shows_environment).for_each(|pod| pod.remove_environment_values());
                // A pod with a field that this release does not know has no JSON form.
                pod.take_if(|pod| !has_json_form(pod));
            }
        }
        let change = match &mut record.body {
            Some(Body::Submit(submit)) => submit.object.as_mut(),
            Some(Body::ChangeObject(change)) => Some(change),
            _ => None,
        };
        // A workload's manifest has environment values, and kubectl keeps a copy of them in an annotation.
        for manifest in change.into_iter().flat_map(|change| &mut change.manifest) {
            manifest.json.retain(|_| self.shows_environment || manifest.queue.is_empty());
        }
        let mut json = to_json(&record).map_err(|error| error.to_string())?;
        spell_ids(&mut json, "");
        json["id"] = id.map(|id| id.to_string()).into();
        json["seenHash"] = seen_hash.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into();
        let jobs = json.pointer_mut("/submit/jobs").and_then(Json::as_array_mut).into_iter().flatten();
        for ((job, index), id) in jobs.zip(0..).zip(id.filter(|id| id.is_well_formed()).into_iter().cycle()) {
            job["id"] = id.job(index).text().into();
        }
        Ok(json)
    }
}

fn has_json_form(pod: &muster_proto::EncodedPod) -> bool {
    to_json(&muster_proto::v1::JobSpec { pod: Some(pod.clone()), ..Default::default() }).is_ok()
}

/// Ids as users know them, in place of two numbers.
fn spell_ids(json: &mut Json, key: &str) {
    match json {
        Json::Object(halves)
            if matches!(key, "job" | "jobs" | "forJob" | "run" | "instance")
                && halves.keys().any(|half| half == "high") =>
        {
            let half = |name| halves.get(name).and_then(Json::as_u64).unwrap_or(0);
            let id = Id { high: half("high"), low: half("low") };
            *json =
                if matches!(key, "run" | "instance") { RunId::from(id).text() } else { JobId::from(id).text() }.into();
        }
        // Users choose the keys inside these.
        Json::Object(_) if key == "specs" => {}
        Json::Object(fields) => fields.iter_mut().for_each(|(key, value)| spell_ids(value, key)),
        Json::Array(items) => items.iter_mut().for_each(|item| spell_ids(item, key)),
        _ => {}
    }
}

fn queue_of(body: &Body) -> Option<&str> {
    match body {
        Body::PutQueue(put) => put.queue.as_ref().map(|queue| &*queue.name),
        Body::DeleteQueue(delete) => Some(&delete.name),
        Body::CordonQueue(cordon) => Some(&cordon.name),
        _ => None,
    }
}

fn jobs_of(body: &Body) -> Vec<JobId> {
    let ids: Vec<Id> = match body {
        Body::Cancel(it) => it.jobs.clone(),
        Body::Reprioritize(it) => it.jobs.clone(),
        Body::Preempt(it) => it.jobs.clone(),
        Body::RunReports(it) => it.reports.iter().filter_map(|report| report.run).collect(),
        Body::Silence(it) => it.expiries.iter().filter_map(|report| report.run).collect(),
        Body::Round(round) => {
            let named = |action: &Action| match action {
                Action::Lease(lease) => lease.job.into_iter().collect(),
                Action::Preemption(it) => it.run.into_iter().chain(it.for_job).collect(),
                Action::Rejection(it) => it.jobs.clone(),
                Action::Reservation(_) => Vec::new(),
            };
            round.decisions.iter().filter_map(|decision| decision.action.as_ref()).flat_map(named).collect()
        }
        _ => Vec::new(),
    };
    ids.into_iter().map(|id| RunId::from(id).job()).collect()
}
