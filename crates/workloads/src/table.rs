//! Shows an object as one row of a table, for `kubectl get` and `muster get`.
//!
//! Every row starts with the name and ends with the age. Workloads (the kinds that run pods) share the columns between
//! those, and each other kind has its own.

use muster_model::Time;
use muster_proto::v1::quota_change::Kind as QuotaKind;
use serde_json::Value;

use crate::kinds::{KindFamily, ObjectKind};
use crate::reconcile::HELD;

/// Where a column of a kind that is no workload gets its value.
#[derive(Clone, Copy)]
enum CellSource {
    /// The field at this JSON pointer.
    Field(&'static str),
    /// The status of the condition of this type.
    Condition(&'static str),
    /// The number of keys of a Secret or a ConfigMap.
    KeyCount,
    /// The length of the list at this JSON pointer.
    Length(&'static str),
}

/// Returns the headings of a kind's table.
pub fn columns(kind: &ObjectKind) -> Vec<&'static str> {
    let progress = match kind.family {
        KindFamily::Job => "Completions",
        KindFamily::Deployment => "Ready",
        KindFamily::Pod => "Restarts",
        KindFamily::PodGroup => "Minimum",
        KindFamily::Training(_) => "Active",
        KindFamily::JobSet | KindFamily::TrainJob => "Succeeded",
        _ => {
            let headings = own_columns(kind).iter().map(|&(heading, _)| heading);
            return ["Name"].into_iter().chain(headings).chain(["Age"]).collect();
        }
    };
    vec!["Name", "Status", progress, "Queue", "Clusters", "Age"]
}

/// Returns an object's row, with a cell for each of its kind's [`columns`]. The document must be in the version in
/// which the kind is stored.
pub fn cells(kind: &ObjectKind, document: &Value, now: Time) -> Vec<String> {
    let metadata = &document["metadata"];
    let spec = &document["spec"];
    let status = &document["status"];
    let created = text(&metadata["creationTimestamp"]).parse().map_or(now.0, jiff::Timestamp::as_millisecond);
    let name = text(&metadata["name"]).to_owned();
    let age = format_age((now.0 - created).max(0) / 1000);
    let count = |value: &Value| value.as_u64().unwrap_or(0);
    let progress = match kind.family {
        KindFamily::Job => format!("{}/{}", count(&status["succeeded"]), spec["completions"].as_u64().unwrap_or(1)),
        KindFamily::Deployment => format!("{}/{}", count(&status["readyReplicas"]), count(&spec["replicas"])),
        KindFamily::Pod => count(&status["containerStatuses"][0]["restartCount"]).to_string(),
        KindFamily::PodGroup => count(&spec["minMember"]).to_string(),
        KindFamily::Training(_) => {
            let roles = status["replicaStatuses"].as_object().into_iter().flat_map(|roles| roles.values());
            roles.map(|role| count(&role["active"])).sum::<u64>().to_string()
        }
        KindFamily::JobSet | KindFamily::TrainJob => count_jobs(status, "succeeded").to_string(),
        _ => {
            let own_cells = own_columns(kind).iter().map(|&(_, source)| own_cell(document, source));
            return [name].into_iter().chain(own_cells).chain([age]).collect();
        }
    };
    vec![name, status_word(kind, status).into(), progress, text(&status["queue"]).into(), cluster_list(status), age]
}

/// Sums up a workload's status in one word. If the workload is held, that word is the reason.
pub fn status_word<'a>(kind: &ObjectKind, status: &'a Value) -> &'a str {
    let conditions = status["conditions"].as_array().into_iter().flatten();
    let mut true_conditions = conditions.filter(|condition| condition["status"] == "True");
    if let Some(held) = true_conditions.clone().find(|condition| condition["type"] == HELD) {
        return text(&held["reason"]);
    }
    let word = match kind.family {
        KindFamily::Pod | KindFamily::PodGroup => status["phase"].as_str(),
        KindFamily::Deployment => {
            true_conditions.any(|condition| condition["type"] == "Available").then_some("Available")
        }
        KindFamily::CronJob => Some(if status["active"].is_array() { "Running" } else { "Scheduled" }),
        // The last condition is the one that changed most recently.
        _ => true_conditions.next_back().map(|condition| text(&condition["type"])),
    };
    let is_running = status["ready"].as_u64() > Some(0) || count_jobs(status, "ready") > 0;
    word.filter(|word| *word != "StartupPolicyCompleted").unwrap_or(if is_running { "Running" } else { "Pending" })
}

/// Adds up one count of a JobSet's or a TrainJob's Jobs.
fn count_jobs(status: &Value, field: &str) -> u64 {
    let parts = ["replicatedJobsStatus", "jobsStatus"].into_iter().filter_map(|list| status[list].as_array()).flatten();
    parts.filter_map(|part| part[field].as_u64()).sum()
}

/// Returns the heading and the source of each column of a kind that is no workload.
fn own_columns(kind: &ObjectKind) -> &'static [(&'static str, CellSource)] {
    use CellSource::{Condition, Field, KeyCount, Length};
    match kind.family {
        KindFamily::Cluster => &[
            ("Generation", Field("/metadata/generation")),
            ("Available", Condition("Available")),
            ("Degraded", Condition("Degraded")),
        ],
        KindFamily::Secret => &[("Type", Field("/type")), ("Keys", KeyCount)],
        KindFamily::ConfigMap => &[("Keys", KeyCount)],
        KindFamily::LocalQueue => &[("ClusterQueue", Field("/spec/clusterQueue")), ("Active", Condition("Active"))],
        KindFamily::Quota(QuotaKind::Cohort) => &[("Parent", Field("/spec/parentName"))],
        KindFamily::Quota(QuotaKind::Queue) => &[
            ("Cohort", Field("/spec/cohortName")),
            ("Active", Condition("Active")),
            ("Pending", Field("/status/pendingWorkloads")),
            ("Admitted", Field("/status/admittedWorkloads")),
        ],
        KindFamily::CronJob => &[
            ("Schedule", Field("/spec/schedule")),
            ("TimeZone", Field("/spec/timeZone")),
            ("Suspend", Field("/spec/suspend")),
            ("Active", Length("/status/active")),
            ("Last Schedule", Field("/status/lastScheduleTime")),
            ("Queue", Field("/status/queue")),
        ],
        KindFamily::KueueWorkload => &[
            ("Queue", Field("/spec/queueName")),
            ("Reserved In", Field("/status/admission/clusterQueue")),
            ("Admitted", Condition("Admitted")),
            ("Finished", Condition("Finished")),
        ],
        KindFamily::PriorityClass => &[("Value", Field("/value")), ("Global-Default", Field("/globalDefault"))],
        KindFamily::WorkloadPriorityClass => &[("Value", Field("/value"))],
        KindFamily::Namespace => &[("Status", Field("/status/phase"))],
        KindFamily::Service => &[("Type", Field("/spec/type")), ("Cluster-IP", Field("/spec/clusterIP"))],
        KindFamily::VolumeClaim => &[
            ("Capacity", Field("/spec/resources/requests/storage")),
            ("StorageClass", Field("/spec/storageClassName")),
        ],
        _ => &[],
    }
}

fn own_cell(document: &Value, source: CellSource) -> String {
    let value = match source {
        CellSource::Field(pointer) => document.pointer(pointer),
        CellSource::Condition(condition_type) => {
            let mut conditions = document["status"]["conditions"].as_array().into_iter().flatten();
            conditions.find(|condition| condition["type"] == condition_type).map(|condition| &condition["status"])
        }
        CellSource::Length(pointer) => {
            return document.pointer(pointer).and_then(Value::as_array).map_or(0, Vec::len).to_string();
        }
        CellSource::KeyCount => {
            let maps = ["data", "binaryData"].into_iter().filter_map(|field| document[field].as_object());
            return maps.map(|entries| entries.len()).sum::<usize>().to_string();
        }
    };
    match value {
        Some(Value::String(text)) => text.clone(),
        Some(value) => value.to_string(),
        None => String::new(),
    }
}

/// Lists the clusters (executors) that have a part of the workload, and marks those that have fallen silent.
fn cluster_list(status: &Value) -> String {
    let describe = |cluster: &Value| {
        format!("{}{}", text(&cluster["name"]), if cluster["stale"] == true { " (stale)" } else { "" })
    };
    let clusters: Vec<_> = status["clusters"].as_array().into_iter().flatten().map(describe).collect();
    if clusters.is_empty() { "<none>".into() } else { clusters.join(",") }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Writes an age in the largest unit of which it has at least two.
fn format_age(seconds: i64) -> String {
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (unit_seconds, suffix) =
        units.into_iter().find(|(unit_seconds, _)| seconds >= 2 * unit_seconds).unwrap_or((1, 's'));
    format!("{}{suffix}", seconds / unit_seconds)
}
