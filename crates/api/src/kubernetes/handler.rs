//! Answers a request about objects, by its HTTP method and its path.

use std::convert::identity;

use axum::http::{Method, StatusCode};
use axum::response::Response;
use futures_util::future::BoxFuture;
use muster_executor_api::OutputRouter;
use muster_model::action::{ActionEvents, JobAction};
use muster_model::object::ObjectRef;
use muster_model::{Position, privacy, require};
use muster_proto::v1::applied_object::Outcome;
use muster_query::pods::{MemberPod, PodDetail};
use muster_workloads::kinds::KindFamily;
use muster_workloads::patch::PatchType;
use muster_workloads::revision::{Rejection, WriteRequest, WriteVerb};
use muster_workloads::{ObjectKind, cluster, render};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::format::{ResponseFormat, json_response};
use super::path::ResourcePath;
use super::pods::logs::PodLogs;
use super::pods::{FoundObject, PodFinder, list_page};
use super::request::ResourceRequest;
use super::scale::{deployment_patch, scale_of};
use super::watch::ObjectWatcher;
use crate::call::http::add_warnings;
use crate::call::{JobScope, StateReader, StreamLimit};
use crate::objects::{DeleteOptions, ObjectError, ObjectPart, ObjectReader, ObjectWriter, name_for_new_object};
use crate::operations::actions;

/// Serves the Kubernetes-style API for one call. The reader and the writer of objects check the caller's permissions.
pub struct KubernetesHandler {
    pub reader: StateReader,
    pub object_reader: ObjectReader,
    pub object_writer: ObjectWriter,
    pub outputs: OutputRouter,
    pub streams: StreamLimit,
    pub shutdown: CancellationToken,
}

impl KubernetesHandler {
    /// `revoked` completes if the caller loses the right to go on, which ends a watch.
    pub async fn answer(
        &self,
        request: &ResourceRequest,
        revoked: BoxFuture<'static, Status>,
    ) -> Result<Response, ObjectError> {
        let ResourcePath { kind, namespace, name, subresource } = &request.path;
        let is_one_object = !name.is_empty();
        let is_in_one_namespace = !namespace.is_empty() || !kind.is_namespaced();
        let is_configuration = kind.family == KindFamily::Cluster;
        let ok = |body| json_response(StatusCode::OK, &body);
        match (request.method.clone(), &**subresource) {
            (Method::GET, "") if request.flag("watch") => {
                let watcher =
                    ObjectWatcher::open(&self.object_reader, &self.reader, &self.streams, &self.shutdown, request);
                watcher.await?.into_response(request, revoked).await
            }
            (Method::GET, "") if !is_one_object => self.list(request).await.map(ok),
            (Method::GET, "" | "status") => self.get(request).await.map(ok),
            (Method::GET, "log") => {
                let Self { object_reader: objects, outputs, streams, shutdown, .. } = self;
                PodLogs { objects, outputs, streams, shutdown }.answer(request, revoked).await
            }
            (Method::GET | Method::PUT | Method::PATCH, "scale") => self.scale(request).await,
            (Method::POST, "") if is_in_one_namespace && !is_one_object => {
                self.write_body(request, WriteVerb::Create).await
            }
            (Method::PUT, "") if is_one_object => self.write_body(request, WriteVerb::Replace).await,
            (Method::PATCH, "") if is_one_object => self.write_body(request, request.patch_verb()?).await,
            (Method::PUT, "status") if is_configuration => self.write_body(request, WriteVerb::Replace).await,
            (Method::PATCH, "status") if is_configuration => self.write_body(request, request.patch_verb()?).await,
            (Method::DELETE, "") if is_in_one_namespace && is_one_object => self.delete_one(request).await.map(ok),
            (Method::DELETE, "") if is_in_one_namespace => self.delete_collection(request).await.map(ok),
            (method, _) => {
                let message =
                    format!("{method} is not allowed here; only the status of the Kueue object can be written");
                Err(ObjectError::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message))
            }
        }
    }

    async fn get(&self, request: &ResourceRequest) -> Result<Value, ObjectError> {
        let ResourcePath { kind, name, .. } = &request.path;
        // With version 0 a client accepts a stale answer. That lets it read the configuration while the log is away.
        let accepts_stale = request.parameter("resourceVersion") == "0";
        if kind.family == KindFamily::Cluster
            && name == cluster::NAME
            && accepts_stale
            && let Some(document) = self.object_reader.configuration_if_log_is_away().await?
        {
            return Ok(request.format.one(kind, document));
        }
        let document = match self.member(kind, &request.path.key()).await? {
            Some(member) => self.pods().document(&member)?,
            None => match self.object_reader.get_document(kind, &request.path.key()).await {
                Err(error) if kind.family == KindFamily::Namespace && error.code.is_client_error() => {
                    any_namespace(name)
                }
                found => found?,
            },
        };
        Ok(request.format.one(kind, document))
    }

    fn pods(&self) -> PodFinder<'_> {
        PodFinder { objects: &self.object_reader }
    }

    /// Returns the workload's member that the key names, if it is the key of such a Pod.
    pub async fn member(&self, kind: &ObjectKind, key: &ObjectRef) -> Result<Option<MemberPod>, ObjectError> {
        if kind.family == KindFamily::Pod { self.pods().member(key).await } else { Ok(None) }
    }

    async fn list(&self, request: &ResourceRequest) -> Result<Value, ObjectError> {
        let limit = request.number("limit")?.unwrap_or(0);
        let at_least = request.number::<Position>("resourceVersion")?;
        let page = list_page(
            &self.object_reader,
            request.query()?,
            request.format.pod_detail(),
            limit,
            request.parameter("continue"),
        )
        .await?;
        let is_exact = request.parameter("resourceVersionMatch") == "Exact";
        if at_least.is_some_and(|version| version > page.version || (is_exact && version != page.version)) {
            return Err(ObjectError::expired(format!("that version is not at hand; the latest is {}", page.version)));
        }
        let mut metadata = json!({"resourceVersion": page.version.to_string()});
        if !page.next_token.is_empty() {
            metadata["continue"] = page.next_token.into();
        }
        Ok(request.format.list(request.path.kind, metadata, page.documents))
    }

    /// Reads a Deployment's `scale`, or writes it by patching the Deployment.
    async fn scale(&self, request: &ResourceRequest) -> Result<Response, ObjectError> {
        // A Scale has no private values, so nothing needs hiding.
        let deployment = self.object_reader.get_unredacted(request.path.kind, &request.path.key()).await?;
        let scale = scale_of(render::document(&deployment));
        if request.method == Method::GET {
            return Ok(json_response(StatusCode::OK, &scale));
        }
        let write = request.to_write(WriteVerb::Patch(PatchType::Merge), deployment_patch(scale, request)?)?;
        self.write(request, write, scale_of).await
    }

    /// Writes the manifest or the patch that is the request's body.
    async fn write_body(&self, request: &ResourceRequest, verb: WriteVerb) -> Result<Response, ObjectError> {
        if verb != WriteVerb::Create && self.member(request.path.kind, &request.path.key()).await?.is_some() {
            let message = "the pod is a member of a workload, and cannot be changed; change the workload";
            return Err(ObjectError::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message));
        }
        let mut write = request.to_write(verb, request.body.parse()?)?;
        if verb == WriteVerb::Create {
            write.name = name_for_new_object(&write.body)?.name;
        }
        self.write(request, write, identity).await
    }

    /// Makes the write, and answers with what `show` makes of the written object.
    async fn write(
        &self,
        request: &ResourceRequest,
        write: WriteRequest,
        show: fn(Value) -> Value,
    ) -> Result<Response, ObjectError> {
        let part = if request.path.subresource == "status" { ObjectPart::Status } else { ObjectPart::Manifest };
        let written = self.object_writer.write(write, part, request.is_dry_run()?).await?;
        let code = if written.outcome == Outcome::Created { StatusCode::CREATED } else { StatusCode::OK };
        let mut response =
            json_response(code, &show(ResponseFormat::Objects.one(request.path.kind, written.document())));
        let ignores_unknown_fields = request.parameter("fieldValidation") == "Ignore";
        let is_wanted = |warning: &&String| !(ignores_unknown_fields && warning.starts_with("unknown field"));
        add_warnings(&mut response, written.warnings.iter().filter(is_wanted));
        Ok(response)
    }

    async fn delete_one(&self, request: &ResourceRequest) -> Result<Value, ObjectError> {
        let ResourcePath { kind, name, .. } = &request.path;
        // Typed clients expect each kind's usual answer, which for a Pod is the object itself.
        let object = match self.delete(kind, &request.path.key(), &request.delete_options()?).await? {
            FoundObject::Stored(object) => object,
            FoundObject::Member(member) => return Ok(self.pods().document(&member)?),
        };
        if kind.family == KindFamily::Pod && self.object_reader.may_read(&object).await {
            return self.object_reader.to_document(&object).await;
        }
        Ok(success(json!({"name": name, "group": kind.group, "kind": kind.resource, "uid": object.uid.to_string()})))
    }

    /// To delete a workload's member is to cancel its job, and takes the same right. The workload may replace it.
    pub async fn delete(
        &self,
        kind: &ObjectKind,
        key: &ObjectRef,
        options: &DeleteOptions,
    ) -> Result<FoundObject, ObjectError> {
        let Some(member) = self.member(kind, key).await? else {
            return self.object_writer.delete(kind, key, options).await.map(FoundObject::Stored);
        };
        let listed = &member.listed;
        let cancel = JobAction::cancel("Its Pod was deleted".into());
        let access = &self.object_reader.access;
        let jobs = actions::require_permission(&cancel, access, &self.reader, &listed.queue, vec![listed.id]).await?;
        if options.uid.as_ref().is_some_and(|uid| *uid != member.uid()) {
            return Err(ObjectError::rejected(kind, &key.name, Rejection::Stale));
        }
        require!(options.version.is_none(), "a workload's member has no resourceVersion of its own to require");
        if listed.job.state.is_finished() {
            let message = format!("the pod {:?} has ended, and stays until its workload is deleted", key.name);
            return Err(ObjectError::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message));
        }
        if !options.is_dry_run {
            let scope = JobScope { queue: listed.queue.to_string(), job_set: listed.job_set.to_string() };
            actions::apply(&cancel, &self.object_writer.writer, &scope, &jobs, ActionEvents::RequestAndResult).await?;
        }
        Ok(FoundObject::Member(member))
    }

    /// Deletes each object that a list with the same selectors would show.
    async fn delete_collection(&self, request: &ResourceRequest) -> Result<Value, ObjectError> {
        let options = request.delete_options()?;
        require!(request.path.kind.family != KindFamily::Cluster, "the configuration cannot be deleted");
        require!(options.uid.is_none() && options.version.is_none(), "preconditions are for one object");
        for document in list_page(&self.object_reader, request.query()?, PodDetail::Node, 0, "").await?.documents {
            let name = document["metadata"]["name"].as_str().unwrap_or_default().into();
            let key = ObjectRef { name, ..request.path.key() };
            // Somebody else may have deleted the object since it was listed, and a member that has ended stays.
            if let Err(error) = self.delete(request.path.kind, &key, &options).await
                && !matches!(error.code, StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED)
            {
                return Err(error);
            }
        }
        Ok(success(json!({})))
    }
}

/// Every namespace exists, and kubectl asks about one whenever an object in it is not found. This stands for one that
/// nobody has stored, or that the caller may not read. Its annotation keeps `kubectl apply` from warning.
fn any_namespace(name: &str) -> Value {
    let metadata = json!({"name": name, "annotations": {privacy::LAST_APPLIED: "{}"}});
    json!({"kind": "Namespace", "apiVersion": "v1", "metadata": metadata, "status": {"phase": "Active"}})
}

fn success(details: Value) -> Value {
    json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details})
}
