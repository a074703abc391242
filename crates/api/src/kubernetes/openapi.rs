//! The OpenAPI documents, from which `kubectl explain` takes the fields of each kind, and kubectl learns that the
//! server checks them.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use muster_workloads::kinds::KINDS;
use muster_workloads::{ObjectKind, schema};
use serde_json::{Map, Value, json};

use super::format::json_response;

/// How the kinds' schemas refer to each other.
const DEFINITIONS: &str = "#/definitions/";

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

fn of_group_version(wanted_root: &str) -> Option<Value> {
    let mut paths = Map::new();
    let mut schemas = Map::new();
    for kind in KINDS.iter().filter(|kind| root(kind) == wanted_root) {
        let identity = json!({"group": kind.group, "version": kind.version, "kind": kind.name});
        let scope = if kind.is_namespaced() { "/namespaces/{namespace}" } else { "" };
        paths.insert(format!("/{wanted_root}{scope}/{}/{{name}}", kind.resource), json!({"patch": patch(&identity)}));
        let mut object = schema::of_kind(kind).clone();
        add_referenced_schemas(&mut object, &mut schemas);
        object["description"] = format!("The fields of a {} that Muster reads.", kind.name).into();
        object["x-kubernetes-group-version-kind"] = json!([identity]);
        schemas.insert(format!("{}.{}", kind.version, kind.name), object);
    }
    (!paths.is_empty())
        .then(|| json!({"openapi": "3.0.0", "info": info(), "paths": paths, "components": {"schemas": schemas}}))
}

/// A strategic merge patch works too. It is left out so that kubectl makes one by its own rules, since these schemas
/// do not say how lists are merged.
fn patch(identity: &Value) -> Value {
    let parameter = |name| json!({"name": name, "in": "query", "schema": {"type": "string"}});
    json!({
        "parameters": (["dryRun", "fieldManager", "fieldValidation"].map(parameter)),
        "requestBody": {"content": {"application/merge-patch+json": {}, "application/apply-patch+yaml": {}}},
        "responses": {"200": {"description": "OK"}},
        "x-kubernetes-action": "patch",
        "x-kubernetes-group-version-kind": identity,
    })
}

/// Copies what a schema refers to into `schemas`, and points its references there.
fn add_referenced_schemas(part: &mut Value, schemas: &mut Map<String, Value>) {
    // kubectl shows a choice of words only if the field itself has it.
    if let Some(name) = part["$ref"].as_str().and_then(|reference| reference.strip_prefix(DEFINITIONS))
        && let Some(words) = schema::definitions()[name].get("enum")
    {
        part["enum"] = words.clone();
    }
    match part {
        Value::String(text) if let Some(name) = text.strip_prefix(DEFINITIONS) => {
            // The name is entered first, since a schema may refer to itself.
            if !schemas.contains_key(name) {
                schemas.insert(name.into(), Value::Null);
                let mut definition = schema::definitions()[name].clone();
                add_referenced_schemas(&mut definition, schemas);
                schemas[name] = definition;
            }
            *text = format!("#/components/schemas/{name}");
        }
        Value::Object(fields) => fields.values_mut().for_each(|field| add_referenced_schemas(field, schemas)),
        Value::Array(items) => items.iter_mut().for_each(|item| add_referenced_schemas(item, schemas)),
        _ => {}
    }
}
