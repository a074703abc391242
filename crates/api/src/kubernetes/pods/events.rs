//! Gives a Pod's explanation in the form of Kubernetes' events, so that `kubectl describe pod` says why it waits.
//!
//! Muster keeps no such events, so any other list of them is empty.

use muster_model::Time;
use muster_proto::v1::Reason;
use muster_workloads::ObjectKind;
use serde_json::{Value, json};

use super::reader::PodFinder;
use crate::objects::{ObjectError, ObjectReader};
use crate::operations::explain::explain_job;

pub async fn list(objects: &ObjectReader, namespace: &str, field_selector: &str) -> Result<Value, ObjectError> {
    let terms = || field_selector.split(',').filter_map(|term| term.strip_prefix("involvedObject.")?.split_once('='));
    let field = |wanted: &str| terms().find(|(name, _)| *name == wanted).map(|(_, value)| value);
    let mut items = Vec::new();
    if let Some(name) = field("name").filter(|_| field("kind").is_none_or(|kind| kind == "Pod")) {
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": field("uid")});
        let reasons = explain_pod(objects, namespace, name).await?;
        items.extend(reasons.iter().zip(1..).map(|(reason, number)| to_event(&pod, reason, number)));
    }
    Ok(json!({"apiVersion": "v1", "kind": "EventList", "metadata": {}, "items": items}))
}

/// Returns nothing for a Pod that does not exist or that the caller may not read, as a list would.
async fn explain_pod(objects: &ObjectReader, namespace: &str, name: &str) -> Result<Vec<Reason>, ObjectError> {
    let kind = ObjectKind::from_user_input("pods")?;
    let finder = PodFinder { objects };
    let pod = match finder.find(kind, &kind.key(namespace, name)).await {
        Err(error) if error.code.is_client_error() => return Ok(Vec::new()),
        found => found?,
    };
    let Some(job) = finder.job_of(&pod)? else { return Ok(Vec::new()) };
    Ok(explain_job(&objects.access, &objects.reader, job).await?.unwrap_or_default().reasons)
}

fn to_event(pod: &Value, reason: &Reason, number: u32) -> Value {
    let now = Time::now();
    // Some reasons are about a deadline that is still to come.
    let time = reason.time.map_or(now, Time::from).min(now).to_string();
    let name = format!("{}.{number}", pod["name"].as_str().unwrap_or_default());
    json!({
        "metadata": {"name": name, "namespace": pod["namespace"], "creationTimestamp": time},
        "involvedObject": pod,
        "type": "Normal",
        "reason": format!("{:?}", reason.code()),
        "message": reason.text,
        "source": {"component": "muster"},
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    })
}
