//! Checks the records of workloads' steps, by reconciling the workload again.
//!
//! Besides the state, a step depends on the time, and on whether its owner may submit. The record has both. The time
//! must be close to the state's. The right to submit comes from outside the journal, and is taken on trust.

use muster_control::workloads::{self, StepRecord};
use muster_ingester::{Error as StateError, Progress, Snapshot, encode_record};
use muster_model::object::ObjectRef;
use muster_model::{RecordId, Time};
use muster_proto::json::to_json;
use muster_proto::v1::record::Body;
use muster_proto::v1::{ObjectKey, Record, WorkloadStep};
use muster_replay::Error;
use prost::Message;
use serde_json::Value;

use crate::report::Discrepancy;

/// Stands for the id of a child's record, which may be any.
const ANY_ID: RecordId = RecordId(0);

/// Remembers the latest step that was decided on one state, since a step's records follow each other.
#[derive(Default)]
pub struct StepChecker {
    step: Option<WorkloadStep>,
    records: Vec<StepRecord>,
}

impl StepChecker {
    pub fn check(&mut self, state: &Snapshot, record: &Record) -> Result<Option<Discrepancy>, Error> {
        let key = record.body.as_ref().and_then(changed_object);
        let step = record.basis.as_ref().and_then(|basis| basis.workload_step.clone()).unwrap_or_else(|| {
            WorkloadStep { key: key.cloned(), id: record.id, time: state.progress.time.0, is_owner_refused: false }
        });
        let workload = ObjectRef::from(step.key.clone().unwrap_or_default()).job_set();
        let wrong = |what: &str| {
            let cause = format!("this step of the workload {workload:?} {what}");
            Ok(Some(Discrepancy { job: None, field: "workload", cause }))
        };
        if !(state.progress.time..=workloads::latest_step_time(state)).contains(&Time(step.time)) {
            return wrong("was decided for another time than the journal's");
        }
        if self.step.as_ref() != Some(&step) {
            self.records = decide(state, &step)?;
            self.step = Some(step);
        }

        let mut fault = "is not one that deciding again gives".to_owned();
        for decided in self.records.iter().filter(|decided| changed_object(&decided.body) == key) {
            let expected = as_written(decided, record);
            if expected == *record {
                return Ok(None);
            }
            // The values are left out, since a pod's environment is private.
            let path = differing_path(&to_json(record).unwrap_or_default(), &to_json(&expected).unwrap_or_default());
            fault = format!("differs in {} from the one that deciding again gives", path.trim_start_matches('.'));
        }
        wrong(&fault)
    }
}

/// The records of the step. There are none if the workload cannot take one.
fn decide(state: &Snapshot, step: &WorkloadStep) -> Result<Vec<StepRecord>, Error> {
    let Some(id) = step.id.map(RecordId::from).filter(|id| id.is_well_formed()) else { return Ok(Vec::new()) };
    let key = step.key.clone().unwrap_or_default().into();
    let silent = workloads::silent_executors(state)?;
    match workloads::decide(state, &key, &silent, &|_, _| !step.is_owner_refused, Time(step.time), id) {
        Ok(Some(decision)) => Ok(decision.into_records(state, step.clone(), || ANY_ID)),
        Ok(None) | Err(StateError::Refused(_) | StateError::NeedsUpgrade { .. }) => Ok(Vec::new()),
        Err(error) => Err(error.into()),
    }
}

/// What `recorded` would be if its writer had written `decided`. Writing takes out what the record's level lacks.
fn as_written(decided: &StepRecord, recorded: &Record) -> Record {
    let seen = Progress { level: recorded.level, ..Default::default() };
    let encoded = encode_record(decided.id, &seen, "", decided.body.clone());
    Record {
        id: if decided.id == ANY_ID { recorded.id } else { Some(decided.id.into()) },
        principal: decided.author.principal.clone(),
        source: None,
        already_published: false,
        body: Record::decode(&encoded[..]).ok().and_then(|record| record.body),
        seen_hash: recorded.seen_hash.clone(),
        basis: recorded.basis.clone(),
        ..*recorded
    }
}

fn changed_object(body: &Body) -> Option<&ObjectKey> {
    match body {
        Body::ChangeObject(change) => change.key.as_ref(),
        Body::Submit(submit) => submit.object.as_ref()?.key.as_ref(),
        _ => None,
    }
}

/// The fields that lead to the first difference between two messages, each after a dot.
fn differing_path(found: &Value, expected: &Value) -> String {
    let (Some(found_fields), Some(expected_fields)) = (found.as_object(), expected.as_object()) else {
        return String::new();
    };
    let name = found_fields.keys().chain(expected_fields.keys()).find(|&name| found[name] != expected[name]);
    name.map(|name| format!(".{name}{}", differing_path(&found[name], &expected[name]))).unwrap_or_default()
}
