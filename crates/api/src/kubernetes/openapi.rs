//! The OpenAPI documents, from which kubectl learns that the server checks fields.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use muster_workloads::ObjectKind;
use muster_workloads::kinds::KINDS;
use serde_json::{Value, json};

use super::format::json_response;

/// kubectl checks a `List` against version 2 itself, and fails without that document. One without schemas leaves the
/// checks to the server.
pub fn empty_version_2(wanted_media_type: &str) -> Response {
    if !wanted_media_type.ends_with("protobuf") {
        return json_response(StatusCode::OK, &json!({"swagger": "2.0", "info": info(), "paths": {}}));
    }
    // This is the first field, `swagger`.
    let encoded: &[u8] = b"\x0a\x032.0";
    ([(header::CONTENT_TYPE, "application/com.github.proto-openapi.spec.v2.v1.0+protobuf")], encoded).into_response()
}

/// Returns the list of documents or, if the path goes on to a version of an API group, the document of that.
pub fn version_3(path: &[&str]) -> Option<Value> {
    if !path.is_empty() {
        return of_group_version(&path.join("/"));
    }
    let entry = |kind| (root(kind), json!({"serverRelativeURL": format!("/openapi/v3/{}", root(kind))}));
    Some(json!({"paths": KINDS.iter().map(entry).collect::<Value>()}))
}

fn info() -> Value {
    json!({"title": "Muster", "version": env!("CARGO_PKG_VERSION")})
}

/// The path under which a kind is served, such as `apis/batch/v1`.
fn root(kind: &ObjectKind) -> String {
    format!("{}/{}", if kind.group.is_empty() { "api" } else { "apis" }, kind.api_version())
}

/// Makes an OpenAPI document without schemas. It tells kubectl that the server checks fields, and leaves kubectl to its
/// own rules for making patches.
fn of_group_version(wanted_root: &str) -> Option<Value> {
    let entry = |kind: &ObjectKind| {
        let parameter = |name| json!({"name": name, "in": "query", "schema": {"type": "string"}});
        let parameters = ["dryRun", "fieldManager", "fieldValidation"].map(parameter);
        let patch = json!({
            "parameters": parameters,
            "requestBody": {"content": {"application/merge-patch+json": {}, "application/apply-patch+yaml": {}}},
            "responses": {"200": {"description": "OK"}},
            "x-kubernetes-action": "patch",
            "x-kubernetes-group-version-kind": {"group": kind.group, "version": kind.version, "kind": kind.name},
        });
        let scope = if kind.is_namespaced() { "/namespaces/{namespace}" } else { "" };
        (format!("/{wanted_root}{scope}/{}/{{name}}", kind.resource), json!({"patch": patch}))
    };
    let paths: serde_json::Map<_, _> = KINDS.iter().filter(|kind| root(kind) == wanted_root).map(entry).collect();
    (!paths.is_empty())
        .then(|| json!({"openapi": "3.0.0", "info": info(), "paths": paths, "components": {"schemas": {}}}))
}
