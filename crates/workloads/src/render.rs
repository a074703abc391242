//! Renders a stored object as the JSON document that clients see.

use muster_model::object::Object;
use serde_json::{Value, json};

use crate::kinds::ObjectKind;
use crate::specs::deployment::DIGESTS_ANNOTATION;

/// Returns the object's manifest, joined with its status and with the metadata that the server keeps. Private values
/// are still in it, so the caller must redact it for its viewer.
pub fn document(object: &Object) -> Value {
    let parse = |text: &str| serde_json::from_str(text).ok().filter(Value::is_object).unwrap_or_else(|| json!({}));
    let mut document = parse(&object.manifest);
    if !document["metadata"].is_object() {
        document["metadata"] = json!({});
    }
    let metadata = &mut document["metadata"];
    metadata["uid"] = object.uid.to_string().into();
    metadata["resourceVersion"] = object.version.to_string().into();
    metadata["creationTimestamp"] = object.created.to_string().into();
    let kind = ObjectKind::from_resource(&object.key.resource);
    if kind.is_some_and(|kind| !kind.top_level_fields().contains(&"status")) {
        return document;
    }
    document["status"] = parse(&object.status);
    if !object.queue.is_empty() {
        document["status"]["queue"] = object.queue.as_str().into();
    }
    if document["kind"] == "Namespace" {
        document["status"]["phase"] = "Active".into();
    }
    if document["kind"] == "Deployment" {
        annotate_with_digests(&mut document);
    }
    document
}

/// Adds KubeAdmiral's summary of a Deployment's newest pods, for each cluster that has seen the current generation.
fn annotate_with_digests(document: &mut Value) {
    let generation = &document["metadata"]["generation"];
    let clusters = document["status"]["clusters"].as_array().into_iter().flatten();
    let mut digests = Vec::new();
    for cluster in clusters.filter(|cluster| cluster["observedGeneration"] == *generation) {
        let latest = &cluster["latest"];
        digests.push(json!({
            "clusterName": cluster["name"],
            "replicasetName": latest["replicasetName"],
            "replicas": latest["replicas"],
            "availableReplicas": latest["availableReplicas"],
            "readyReplicas": latest["readyReplicas"],
            "observedGeneration": generation,
            "sourceGeneration": generation,
        }));
    }
    if !digests.is_empty() {
        document["metadata"]["annotations"][DIGESTS_ANNOTATION] = Value::from(digests).to_string().into();
    }
}
