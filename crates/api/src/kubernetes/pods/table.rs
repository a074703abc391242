//! The columns of `kubectl get pods`. The first five are Kubernetes' own, since scripts count on their order.

use muster_model::Time;
use muster_workloads::{ObjectKind, table};
use serde_json::Value;

pub const COLUMNS: [&str; 8] = ["Name", "Ready", "Status", "Restarts", "Age", "Node", "Cluster", "Queue"];

/// The columns after these are shown only with `-o wide`.
pub const NARROW_COLUMNS: usize = 5;

pub fn cells(kind: &ObjectKind, pod: &Value, now: Time) -> Vec<String> {
    let status = &pod["status"];
    let containers = status["containerStatuses"].as_array().map_or(&[][..], Vec::as_slice);
    let ready = containers.iter().filter(|container| container["ready"] == true).count();
    let text = |value: &Value| value.as_str().unwrap_or("<none>").to_owned();
    vec![
        text(&pod["metadata"]["name"]),
        format!("{ready}/{}", containers.len()),
        status_word(kind, status, containers).into(),
        status["containerStatuses"][0]["restartCount"].as_u64().unwrap_or(0).to_string(),
        table::cells(kind, pod, now).pop().unwrap_or_default(),
        text(&pod["spec"]["nodeName"]),
        text(&status["clusters"][0]["name"]),
        text(&status["queue"]),
    ]
}

/// Says more than the phase where Kubernetes would.
fn status_word<'a>(kind: &ObjectKind, status: &'a Value, containers: &'a [Value]) -> &'a str {
    let waiting_reason = containers.iter().find_map(|container| container["state"]["waiting"]["reason"].as_str());
    match table::status_word(kind, status) {
        "Succeeded" => "Completed",
        "Failed" => status["reason"].as_str().unwrap_or("Error"),
        phase @ ("Pending" | "Running") if status["clusters"][0].is_object() => waiting_reason.unwrap_or(phase),
        other => other,
    }
}
