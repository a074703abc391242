//! Puts objects into an answer: as they are, or as the table that `kubectl get` asks for.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use muster_model::Time;
use muster_query::pods::PodDetail;
use muster_workloads::kinds::KindFamily;
use muster_workloads::{ObjectKind, table};
use serde_json::{Value, json};

use super::{job_selector, pods};
use crate::call::http::json_body;

pub fn json_response(code: StatusCode, body: &Value) -> Response {
    (code, json_body(body)).into_response()
}

/// The form in which a client wants objects.
#[derive(Clone, Copy, PartialEq)]
pub enum ResponseFormat {
    Objects,
    /// Kubernetes' `Table`, with the columns to print and a row for each object.
    Table {
        /// Whether a row has its whole object, and not only the metadata.
        has_objects: bool,
    },
}

impl ResponseFormat {
    /// `media_type` is the first choice in the `Accept` header, and `row_object` the parameter `includeObject`.
    pub fn choose(media_type: &str, row_object: &str) -> Self {
        let has = |wanted| media_type.split(';').any(|part| part.trim() == wanted);
        if has("as=Table") && has("v=v1") { Self::Table { has_objects: row_object == "Object" } } else { Self::Objects }
    }

    pub fn pod_detail(self) -> PodDetail {
        if self == (Self::Table { has_objects: false }) { PodDetail::Node } else { PodDetail::Whole }
    }

    /// Makes the answer for one object.
    pub fn one(self, kind: &ObjectKind, document: Value) -> Value {
        match self {
            Self::Objects => in_version_of(kind, document),
            Self::Table { .. } => {
                let metadata = json!({"resourceVersion": document["metadata"]["resourceVersion"]});
                self.list(kind, metadata, vec![document])
            }
        }
    }

    /// Makes the answer for a list. `metadata` is the list's own.
    pub fn list(self, kind: &ObjectKind, metadata: Value, documents: Vec<Value>) -> Value {
        if let Self::Table { has_objects } = self {
            return to_table(kind, metadata, documents, has_objects);
        }
        let mut list =
            json!({"apiVersion": kind.api_version(), "kind": format!("{}List", kind.name), "metadata": metadata});
        list["items"] = documents.into_iter().map(|document| in_version_of(kind, document)).collect();
        list
    }
}

/// A resource may be served in several API versions. This converts a document to the one that the client has asked for.
fn in_version_of(kind: &ObjectKind, mut document: Value) -> Value {
    kind.convert(&mut document);
    job_selector::add(kind, &mut document);
    document
}

fn to_table(kind: &ObjectKind, metadata: Value, documents: Vec<Value>, has_objects: bool) -> Value {
    let is_of_pods = kind.family == KindFamily::Pod;
    let column = |(index, name): (usize, &str)| {
        let format = if name == "Name" { "name" } else { "" };
        let priority = u8::from(is_of_pods && index >= pods::table::NARROW_COLUMNS);
        json!({"name": name, "type": "string", "format": format, "description": "", "priority": priority})
    };
    let headings = if is_of_pods { pods::table::COLUMNS.into() } else { table::columns(kind) };
    let cells = if is_of_pods { pods::table::cells } else { table::cells };
    let now = Time::now();
    // The parts are moved in afterwards, since `json!` would copy them.
    let row = |mut document: Value| {
        let mut row = json!({"cells": cells(kind, &document, now)});
        if has_objects {
            row["object"] = in_version_of(kind, document);
        } else {
            row["object"] = json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata"});
            row["object"]["metadata"] = document["metadata"].take();
        }
        row
    };
    let mut answer = json!({"apiVersion": "meta.k8s.io/v1", "kind": "Table", "metadata": metadata});
    answer["columnDefinitions"] = headings.into_iter().enumerate().map(column).collect();
    answer["rows"] = documents.into_iter().map(row).collect();
    answer
}
