//! Answers a caller's questions about their own rights, which `kubectl auth can-i` and `kubectl auth whoami` ask.
//!
//! Muster grants rights by queue, and not by namespace. So a question about one object gets the check that the call
//! itself would get, and a question about a kind gets a yes if the caller may do that in some queue.

use axum::http::StatusCode;
use muster_auth::{Permission, Verb};
use muster_model::excerpt;
use muster_workloads::ObjectKind;
use muster_workloads::kinds::KindFamily;
use serde_json::{Value, json};

use super::handler::KubernetesHandler;
use super::resources::{ReviewKind, ReviewResource, verbs_of};
use crate::objects::{DeleteOptions, ObjectError, require_writing};

pub async fn answer(
    review: &ReviewResource,
    handler: &KubernetesHandler,
    question: &Value,
) -> Result<Value, ObjectError> {
    let caller = handler.object_reader.access.caller();
    let spec = question.get("spec").cloned().unwrap_or(json!({}));
    let status = match review.kind {
        ReviewKind::Identity => json!({"userInfo": {"username": caller.principal, "groups": caller.groups}}),
        ReviewKind::Access => match refusal(check_access(handler, &spec["resourceAttributes"]).await)? {
            None => json!({"allowed": true}),
            Some(reason) => json!({"allowed": false, "reason": reason}),
        },
        ReviewKind::Rules => {
            json!({"resourceRules": rules(handler).await?, "nonResourceRules": [], "incomplete": false})
        }
    };
    let api_version = format!("{}/v1", review.group);
    Ok(json!({"apiVersion": api_version, "kind": review.name, "metadata": {}, "spec": spec, "status": status}))
}

/// Returns why a check has said no. A failure of the server is no answer.
fn refusal(checked: Result<(), ObjectError>) -> Result<Option<String>, ObjectError> {
    match checked {
        Err(error) if error.code.is_client_error() => Ok(Some(error.message)),
        other => other.map(|()| None),
    }
}

async fn rules(handler: &KubernetesHandler) -> Result<Vec<Value>, ObjectError> {
    let mut rules = Vec::new();
    for kind in ObjectKind::all() {
        let mut verbs = Vec::new();
        for verb in verbs_of(kind) {
            if refusal(check_kind(handler, kind, verb).await)?.is_none() {
                verbs.push(verb);
            }
        }
        if !verbs.is_empty() {
            rules.push(json!({"apiGroups": [kind.group], "resources": [kind.resource], "verbs": verbs}));
        }
    }
    Ok(rules)
}

async fn check_access(handler: &KubernetesHandler, attributes: &Value) -> Result<(), ObjectError> {
    let field = |name: &str| attributes[name].as_str().unwrap_or_default();
    let is_asked = |wanted: &str, actual: &str| wanted == "*" || wanted == actual;
    let is_kind_asked = |kind: &&ObjectKind| {
        field("resource") == "*" || (field("resource"), field("group")) == (kind.resource, kind.group)
    };
    let mut is_served = false;
    for kind in ObjectKind::all().filter(is_kind_asked) {
        let has_subresource = match (field("subresource"), kind.family) {
            ("", _) => true,
            ("scale", KindFamily::Deployment) | ("status", KindFamily::Cluster) => true,
            ("log", KindFamily::Pod) | ("status", _) => field("verb") == "get",
            _ => false,
        };
        for verb in verbs_of(kind).filter(|verb| has_subresource && is_asked(field("verb"), verb)) {
            is_served = true;
            match check_object(handler, kind, verb, field("namespace"), field("name")).await {
                Err(error) if error.code == StatusCode::NOT_FOUND => check_kind(handler, kind, verb).await?,
                checked => checked?,
            }
        }
    }
    let unserved = || format!("Muster serves no {:?} of {:?}", excerpt(field("verb")), excerpt(field("resource")));
    if is_served { Ok(()) } else { Err(ObjectError::bad_request(unserved())) }
}

/// Fails with `NOT_FOUND` if there is no such object, or if the verb is not about one that exists.
async fn check_object(
    handler: &KubernetesHandler,
    kind: &'static ObjectKind,
    verb: &str,
    namespace: &str,
    name: &str,
) -> Result<(), ObjectError> {
    if name.is_empty() || !matches!(verb, "get" | "update" | "patch" | "delete") {
        return Err(ObjectError::new(StatusCode::NOT_FOUND, "NotFound", ""));
    }
    let objects = &handler.object_reader;
    let key = kind.key(namespace, name);
    if verb == "delete" {
        return handler.delete(kind, &key, &DeleteOptions { is_dry_run: true, ..Default::default() }).await.map(drop);
    }
    if handler.member(kind, &key).await?.is_some() {
        return if verb == "get" {
            Ok(())
        } else {
            Err(ObjectError::bad_request("a workload's member cannot be changed"))
        };
    }
    let object = objects.get_unredacted(kind, &key).await?;
    if verb == "get" { Ok(()) } else { Ok(require_writing(&objects.access, kind, Some(&object)).await?) }
}

async fn check_kind(handler: &KubernetesHandler, kind: &ObjectKind, verb: &str) -> Result<(), ObjectError> {
    let objects = &handler.object_reader;
    let caller = objects.access.caller();
    let reads = matches!(verb, "get" | "list" | "watch");
    let deletes = verb.starts_with("delete");
    if kind.is_setting() {
        return match (reads, deletes) {
            (true, _) => objects.require_kind(kind),
            (_, true) => Ok(caller.require(Permission::DeleteQueue)?),
            _ => Ok(require_writing(&objects.access, kind, None).await?),
        };
    }
    // Whoever may submit can have objects of their own, and may do anything with those.
    let on_others_objects = if reads { Some(Verb::Watch) } else { deletes.then_some(Verb::Cancel) };
    let queues = objects.reader.present().await?.queues()?;
    let has_somewhere = |verb| caller.may(verb, None) || queues.iter().any(|queue| caller.may(verb, Some(queue)));
    if has_somewhere(Verb::Submit) || on_others_objects.is_some_and(has_somewhere) {
        return Ok(());
    }
    let lacked = on_others_objects.unwrap_or(Verb::Submit).name();
    let message = format!("{:?} has the verb {lacked} on no queue", caller.principal);
    Err(ObjectError::new(StatusCode::FORBIDDEN, "Forbidden", message))
}
