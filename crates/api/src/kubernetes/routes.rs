//! Takes the requests under Kubernetes' paths through the gate, and to the handler.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::response::Response;
use axum::routing::any;
use muster_auth::audit_trail;

use super::body::{RequestBody, header_before, query_parameters};
use super::format::json_response;
use super::path::ResourcePath;
use super::request::ResourceRequest;
use super::resources::ReviewResource;
use super::{discovery, openapi, pods, reviews};
use crate::gate::{AdmittedCall, CallGate};
use crate::objects::ObjectError;

/// These routes are not gRPC methods, so they borrow the rule of one that fits. Whoever has signed in is admitted, the
/// rest is checked for each object, and the call may be long-lived.
const BORROWED_RULE: &str = "/api.Event/Watch";

pub fn routes() -> Router<Arc<CallGate>> {
    let mut router = Router::new();
    for root in ["/api", "/apis", "/version", "/openapi"] {
        for path in [root.into(), format!("{root}/"), format!("{root}/{{*rest}}")] {
            router = router.route(&path, any(answer));
        }
    }
    router
}

async fn answer(State(gate): State<Arc<CallGate>>, request: Request) -> Response {
    try_answer(&gate, request).await.unwrap_or_else(|error| json_response(error.code, &error.to_json()))
}

async fn try_answer(gate: &CallGate, request: Request) -> Result<Response, ObjectError> {
    let (parts, body) = request.into_parts();
    let call = gate.admit(BORROWED_RULE, &parts).await?;
    answer_admitted(&call, &parts, body).await.inspect_err(|error| {
        if error.code == StatusCode::FORBIDDEN {
            let what = format_args!("{} {}: {}", parts.method, parts.uri.path(), error.message);
            call.handlers.access.caller().write_audit_line(audit_trail::AccessKind::Refusal, &what);
        }
    })
}

async fn answer_admitted(call: &AdmittedCall, parts: &Parts, body: Body) -> Result<Response, ObjectError> {
    let handler = call.handlers.kubernetes();
    let segments: Vec<_> = parts.uri.path().trim_matches('/').split('/').collect();
    match (&parts.method, &segments[..]) {
        (&Method::GET, path) if let Some(document) = discovery::document(path) => {
            Ok(json_response(StatusCode::OK, &document))
        }
        (&Method::GET, ["openapi", "v2"]) => Ok(openapi::empty_version_2(header_before(parts, header::ACCEPT, ','))),
        (&Method::GET, ["openapi", "v3", rest @ ..]) if let Some(document) = openapi::version_3(rest) => {
            Ok(json_response(StatusCode::OK, &document))
        }
        (&Method::GET, ["api", "v1", "namespaces", namespace, "events"]) => {
            let fields = query_parameters(parts).remove("fieldSelector").unwrap_or_default();
            Ok(json_response(StatusCode::OK, &pods::events::list(&handler.object_reader, namespace, &fields).await?))
        }
        (&Method::POST, path) if let Some(review) = ReviewResource::at(path) => {
            let question = RequestBody::read(parts, body).await?.parse()?;
            Ok(json_response(StatusCode::CREATED, &reviews::answer(review, &handler, &question).await?))
        }
        (_, path) if let Some(path) = ResourcePath::parse(path) => {
            handler.answer(&ResourceRequest::read(path, parts, body).await?, call.revoked()).await
        }
        _ => Err(ObjectError::new(
            StatusCode::NOT_FOUND,
            "NotFound",
            "Muster does not serve that; /apis lists what it does",
        )),
    }
}
