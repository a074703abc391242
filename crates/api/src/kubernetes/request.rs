//! Reads the parameters, headers and body of a request in Kubernetes' style.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{Method, header};
use muster_model::{Invalid, excerpt, require};
use muster_workloads::patch::PatchType;
use muster_workloads::revision::{WriteRequest, WriteVerb};
use muster_workloads::selector::Selector;
use serde_json::Value;
use tonic::metadata::MetadataMap;

use super::body::{RequestBody, header_before, query_parameters};
use super::format::ResponseFormat;
use super::job_selector;
use super::path::ResourcePath;
use crate::objects::{DeleteOptions, ObjectError, ObjectQuery};

/// A request about objects. Its parameters and its body are parsed only when they are asked for.
pub struct ResourceRequest {
    pub path: ResourcePath,
    pub method: Method,
    pub format: ResponseFormat,
    pub body: RequestBody,
    /// The caller's `authorization` header, which goes along if another replica has to be asked.
    pub credentials: MetadataMap,
    parameters: BTreeMap<String, String>,
    /// The client's name from `User-Agent`, which stands in if a write names no field manager.
    client_name: String,
}

impl ResourceRequest {
    pub async fn read(path: ResourcePath, parts: &Parts, body: Body) -> Result<Self, ObjectError> {
        let parameters = query_parameters(parts);
        let row_object = parameters.get("includeObject").map_or("", String::as_str);
        let authorization =
            parts.headers.get(header::AUTHORIZATION).map(|value| (header::AUTHORIZATION, value.clone()));
        Ok(Self {
            path,
            method: parts.method.clone(),
            format: ResponseFormat::choose(header_before(parts, header::ACCEPT, ','), row_object),
            body: RequestBody::read(parts, body).await?,
            credentials: MetadataMap::from_headers(authorization.into_iter().collect()),
            parameters,
            client_name: excerpt(header_before(parts, header::USER_AGENT, '/')).into(),
        })
    }

    /// Returns an empty text if the query lacks the parameter.
    pub fn parameter(&self, name: &str) -> &str {
        self.parameters.get(name).map_or("", String::as_str)
    }

    /// Any value but `0` and `false` is true. Case does not matter, since Python's client sends `True` and `False`.
    pub fn flag(&self, parameter: &str) -> bool {
        self.parameters.get(parameter).is_some_and(|text| text != "0" && !text.eq_ignore_ascii_case("false"))
    }

    /// Returns `None` if the parameter is missing or empty.
    pub fn number<T: FromStr>(&self, parameter: &str) -> Result<Option<T>, Invalid> {
        let text = self.parameter(parameter);
        if text.is_empty() {
            return Ok(None);
        }
        let not_a_number = |_| Invalid(format!("{parameter} is {:?}; it must be a whole number", excerpt(text)));
        text.parse().map(Some).map_err(not_a_number)
    }

    pub fn is_dry_run(&self) -> Result<bool, Invalid> {
        require!(matches!(self.parameter("dryRun"), "" | "All"), "dryRun must be All");
        Ok(self.parameter("dryRun") == "All")
    }

    /// Returns the objects that a list or a watch asks for.
    pub fn query(&self) -> Result<Arc<ObjectQuery>, Invalid> {
        let ResourcePath { kind, namespace, name, .. } = &self.path;
        let fields =
            if name.is_empty() { self.parameter("fieldSelector").into() } else { format!("metadata.name={name}") };
        let selector = Selector::parse(self.parameter("labelSelector"), &fields)?;
        require!(!namespace.contains('\0'), "a name contains a zero byte");
        Ok(ObjectQuery { kind, namespace: namespace.clone(), selector }.into())
    }

    /// Says which sort of patch the body is, by its media type.
    pub fn patch_verb(&self) -> Result<WriteVerb, ObjectError> {
        match &*self.body.media_type {
            "application/json-patch+json" => Ok(WriteVerb::Patch(PatchType::Json)),
            "application/merge-patch+json" => Ok(WriteVerb::Patch(PatchType::Merge)),
            "application/strategic-merge-patch+json" => Ok(WriteVerb::Patch(PatchType::Strategic)),
            "application/apply-patch+yaml" => Ok(WriteVerb::Apply { force: self.flag("force") }),
            _ => {
                let choices = "a JSON patch, a merge patch, a strategic merge patch or an apply patch";
                Err(self.body.unsupported_media_type(choices))
            }
        }
    }

    /// Makes a write of `body` to the object that the path names. Its manager is the name under which Kubernetes'
    /// server-side apply remembers who has set which fields.
    pub fn to_write(&self, verb: WriteVerb, mut body: Value) -> Result<WriteRequest, Invalid> {
        let ResourcePath { kind, namespace, name, .. } = &self.path;
        let validation = self.parameter("fieldValidation");
        require!(
            matches!(validation, "" | "Ignore" | "Warn" | "Strict"),
            "fieldValidation must be Ignore, Warn or Strict"
        );
        let manager = [self.parameter("fieldManager"), &self.client_name].into_iter().find(|name| !name.is_empty());
        let namespace = namespace.clone();
        let name = name.clone();
        let manager = manager.unwrap_or("unknown").into();
        job_selector::remove(kind, &mut body);
        Ok(WriteRequest { kind, namespace, name, verb, body, manager, is_strict: validation == "Strict" })
    }

    /// Kubernetes takes these options from the query and from the body alike.
    pub fn delete_options(&self) -> Result<DeleteOptions, ObjectError> {
        let options = if self.body.is_empty() { Value::Null } else { self.body.parse()? };
        let orphans = options["propagationPolicy"] == "Orphan"
            || self.parameter("propagationPolicy") == "Orphan"
            || options["orphanDependents"] == true
            || self.flag("orphanDependents");
        require!(!orphans, "a workload's members cannot be orphaned; they end with it");
        let wanted = |key| options["preconditions"][key].as_str().map(String::from);
        let is_dry_run = self.is_dry_run()? || options["dryRun"].as_array().is_some_and(|stages| !stages.is_empty());
        Ok(DeleteOptions { is_dry_run, uid: wanted("uid"), version: wanted("resourceVersion") })
    }
}
