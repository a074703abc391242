//! Checks a write to the status of the object `cluster`. The server writes its health there, and clients may add
//! conditions of their own.

use std::collections::BTreeSet;

use muster_model::{Invalid, Time, excerpt, require};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::typed_json::{read_json, write_json};
use crate::warnings::Warnings;

const MAX_CONDITIONS: usize = 256;

/// The status that every OpenShift operator's object has.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct OperatorStatus {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    conditions: Vec<OperatorCondition>,
    ready_replicas: Option<u32>,
    observed_generation: Option<i64>,
    latest_available_revision: Option<i32>,
    version: Option<String>,
    generations: Option<Vec<Value>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct OperatorCondition {
    r#type: String,
    status: ConditionStatus,
    reason: Option<String>,
    message: Option<String>,
    last_transition_time: Option<String>,
}

#[derive(PartialEq, Serialize, Deserialize)]
enum ConditionStatus {
    True,
    False,
    Unknown,
}

/// Checks the status `given`, and returns it as it is to be stored in place of `previous`.
pub fn revised_status(given: &Value, previous: &Value, now: Time, warnings: &mut Warnings) -> Result<Value, Invalid> {
    let mut status: OperatorStatus = read_json("status", given, warnings)?;
    let previous: OperatorStatus = read_json("status", previous, &mut Warnings::default())?;
    require!(status.conditions.len() <= MAX_CONDITIONS, "status.conditions has more than {MAX_CONDITIONS} entries");
    let mut seen_types = BTreeSet::new();
    for condition in &mut status.conditions {
        require!(
            !condition.r#type.is_empty() && seen_types.insert(condition.r#type.clone()),
            "status.conditions: the type {:?} is empty or repeats",
            excerpt(&condition.r#type)
        );
        require!(
            condition.last_transition_time.as_ref().is_none_or(|text| text.parse::<jiff::Timestamp>().is_ok()),
            "status.conditions: the lastTransitionTime of {:?} is not in RFC 3339",
            excerpt(&condition.r#type)
        );
        let stored = previous.conditions.iter().find(|stored| stored.r#type == condition.r#type);
        condition.last_transition_time = transition_time(condition, stored).or_else(|| Some(now.to_string()));
    }
    write_json(&status)
}

/// A condition's `lastTransitionTime` moves when its status does, and only then. Returns `None` if the time has to move
/// and the writer gave no new one.
fn transition_time(given: &OperatorCondition, stored: Option<&OperatorCondition>) -> Option<String> {
    match stored {
        Some(stored) if stored.status == given.status => stored.last_transition_time.clone(),
        Some(stored) if stored.last_transition_time == given.last_transition_time => None,
        _ => given.last_transition_time.clone(),
    }
}
