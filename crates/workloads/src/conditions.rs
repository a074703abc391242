//! The list `status.conditions` of a workload or a queue, as in Kubernetes. The condition that changed last comes last.

use muster_model::Time;
use muster_model::job::MAX_REASON_BYTES;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_update_time: String,
    last_transition_time: String,
}

/// A status's conditions while they are being updated. Every change is stamped with `now`.
pub struct Conditions {
    list: Vec<Condition>,
    now: Time,
}

impl Conditions {
    pub fn from_status(status: &Value, now: Time) -> Self {
        Self { list: Vec::deserialize(&status["conditions"]).unwrap_or_default(), now }
    }

    pub fn is_true(&self, condition_type: &str) -> bool {
        self.message_if_true(condition_type).is_some()
    }

    pub fn message_if_true(&self, condition_type: &str) -> Option<&str> {
        let found = self.list.iter().find(|condition| condition.r#type == condition_type && condition.status == "True");
        found.map(|condition| &*condition.message)
    }

    /// Sets a condition, and moves it to the end. If only the message would differ, nothing changes, so that a reworded
    /// message causes no write to the journal.
    pub fn set(&mut self, condition_type: &str, is_true: bool, reason: &str, message: impl Into<String>) {
        let status = if is_true { "True" } else { "False" };
        let now = self.now.to_string();
        let same_status =
            self.list.iter().find(|condition| condition.r#type == condition_type && condition.status == status);
        if same_status.is_some_and(|condition| condition.reason == reason) {
            return;
        }
        let last_transition_time = same_status.map_or(&now, |condition| &condition.last_transition_time).clone();
        let mut message: String = message.into();
        message.truncate(message.floor_char_boundary(MAX_REASON_BYTES));
        self.remove(condition_type);
        self.list.push(Condition {
            r#type: condition_type.into(),
            status: status.into(),
            reason: reason.into(),
            message,
            last_update_time: now,
            last_transition_time,
        });
    }

    /// Makes a condition False, if it is there and True. It keeps its place in the list, its reason and its message.
    pub fn set_false_in_place(&mut self, condition_type: &str) {
        for condition in
            self.list.iter_mut().filter(|condition| condition.r#type == condition_type && condition.status == "True")
        {
            condition.status = "False".into();
            condition.last_update_time = self.now.to_string();
            condition.last_transition_time = self.now.to_string();
        }
    }

    pub fn remove(&mut self, condition_type: &str) {
        self.list.retain(|condition| condition.r#type != condition_type);
    }

    pub fn to_json(&self) -> Value {
        serde_json::json!(self.list)
    }
}
