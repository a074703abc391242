//! Translates between a Deployment and its `scale` subresource, which `kubectl scale` and autoscalers use.

use axum::http::Method;
use muster_model::require;
use muster_workloads::revision::WriteVerb;
use serde_json::{Value, json};

use super::request::ResourceRequest;
use crate::objects::ObjectError;

/// Makes a Deployment's `Scale` object.
pub fn scale_of(deployment: Value) -> Value {
    let kept = ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"];
    let metadata: Value = kept.into_iter().map(|key| (key, deployment["metadata"][key].clone())).collect();
    json!({
        "apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": metadata,
        "spec": {"replicas": deployment["spec"]["replicas"]},
        "status": {"replicas": deployment["status"]["replicas"].as_u64().unwrap_or(0)},
    })
}

/// Applies a PUT or a PATCH to the current `scale`, and returns the merge patch that does the same to the Deployment.
pub fn deployment_patch(mut scale: Value, request: &ResourceRequest) -> Result<Value, ObjectError> {
    // Only a version that the client sends is a precondition.
    scale["metadata"]["resourceVersion"] = Value::Null;
    if request.method == Method::PATCH
        && let WriteVerb::Patch(patch_type) = request.patch_verb()?
    {
        patch_type.apply(&mut scale, &request.body.parse()?)?;
    } else {
        scale = request.body.parse()?;
    }
    require!(scale.is_object(), "a Scale must be a map");
    // Go's clients leave a zero out.
    let replicas = scale["spec"].get("replicas").cloned().unwrap_or(0.into());
    Ok(json!({"metadata": {"resourceVersion": scale["metadata"]["resourceVersion"]}, "spec": {"replicas": replicas}}))
}
