//! Reads a request's query, and its body in any of the three encodings that Kubernetes' clients use.

use std::collections::BTreeMap;

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{HeaderName, StatusCode, header};
use bytes::Bytes;
use muster_model::{excerpt, files, require};
use muster_proto::kubernetes_body::{self, BodyError};
use muster_workloads::revision;
use serde_json::Value;

use crate::objects::ObjectError;

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// A body may be longer than a stored manifest, because of its indentation.
const MAX_BODY_BYTES: usize = 3 * revision::MAX_MANIFEST_BYTES;

pub fn query_parameters(parts: &Parts) -> BTreeMap<String, String> {
    form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()).into_owned().collect()
}

/// Returns a header's text up to `end`, or an empty text if there is no such header.
pub fn header_before(parts: &Parts, name: HeaderName, end: char) -> &str {
    let text = parts.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    text.split(end).next().unwrap_or_default().trim()
}

/// A body that has arrived whole, and is not parsed yet.
pub struct RequestBody {
    pub media_type: String,
    bytes: Bytes,
}

impl RequestBody {
    pub async fn read(parts: &Parts, body: Body) -> Result<Self, ObjectError> {
        let bytes = axum::body::to_bytes(body, MAX_BODY_BYTES).await.map_err(|_| {
            let message = format!("the body is cut short, or passes the limit of {} MiB", MAX_BODY_BYTES >> 20);
            ObjectError::new(StatusCode::PAYLOAD_TOO_LARGE, "RequestEntityTooLarge", message)
        })?;
        Ok(Self { media_type: header_before(parts, header::CONTENT_TYPE, ';').to_lowercase(), bytes })
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn parse(&self) -> Result<Value, ObjectError> {
        if self.media_type.ends_with("yaml") {
            let mut documents = files::parse_request_body(&self.bytes)?;
            require!(documents.len() == 1, "the body must hold one document");
            Ok(documents.remove(0))
        } else if self.media_type.is_empty() || self.media_type.ends_with("json") {
            files::check_json_size(&self.bytes)?;
            serde_json::from_slice(&self.bytes).map_err(|error| {
                let (line, column) = (error.line(), error.column());
                ObjectError::bad_request(format!("the body is no JSON from line {line}, column {column} on"))
            })
        } else if self.media_type == PROTOBUF {
            kubernetes_body::to_json(&self.bytes).map_err(|error| match error {
                BodyError::UnknownKind => self.unsupported_media_type("JSON or YAML for this kind"),
                _ => ObjectError::bad_request(error.to_string()),
            })
        } else {
            Err(self.unsupported_media_type("JSON, YAML or Kubernetes' protobuf"))
        }
    }

    pub fn unsupported_media_type(&self, choices: &str) -> ObjectError {
        let message = format!("the body is {:?}; it must be {choices}", excerpt(&self.media_type));
        ObjectError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "UnsupportedMediaType", message)
    }
}
