//! Creates, changes and deletes objects for one caller.
//!
//! A write reads the object, works out its new form, and appends a record that names the version which it started from.
//! If another write has come in between, that record is refused, and the write starts again.

use std::ops::ControlFlow::Break;
use std::sync::Arc;

use axum::http::StatusCode;
use muster_auth::{Caller, Permission, Verb};
use muster_control::workloads::StateObjects;
use muster_ingester::{Error, Refusal, Snapshot};
use muster_model::object::{Object, ObjectRef};
use muster_model::privacy::Private;
use muster_model::{Invalid, Position, RecordId, Time};
use muster_proto::v1::applied_object::Outcome;
use muster_proto::v1::object_change::Precondition;
use muster_proto::v1::record::Body;
use muster_proto::v1::{self, Config, ObjectChange, QuotaChange};
use muster_secrets::Error as VaultError;
use muster_workloads::kinds::{CLUSTER_QUEUE, KindFamily};
use muster_workloads::manifest::{Manifest, Warnings};
use muster_workloads::revision::{Rejection, Revision, WriteRequest, WriteVerb};
use muster_workloads::{ObjectKind, data, quotas, reconcile, render};
use serde_json::Value;

use super::error::ObjectError;
use super::names::queue_for_workload;
use super::permissions::{require_owners, require_writing, sharing_queue};
use super::reader::stored_object;
use super::secrets::SecretStore;
use super::settings::keep_jobs_under_quota;
use crate::call::{AccessControl, RecordWriter, StateReader, run_blocking};

/// How often a write starts again because another write to the same object came first.
const MAX_ATTEMPTS: usize = 16;

/// Checks a new configuration against the log that the replica runs on. It may block. The flag is true for a dry run,
/// in which the check must create nothing.
pub type ConfigCheck = dyn Fn(&Config, bool) -> Result<(), Invalid> + Send + Sync;

/// The part of an object that a write changes. The other part stays as it is.
#[derive(Clone, Copy)]
pub enum ObjectPart {
    Manifest,
    Status,
}

/// What a write has made.
pub struct WrittenObject {
    object: Object,
    pub outcome: Outcome,
    pub warnings: Vec<String>,
}

impl WrittenObject {
    /// Returns the whole object as JSON. Nothing is hidden, since whoever may write an object has sent its private
    /// values or may read them.
    pub fn document(&self) -> Value {
        render::document(&self.object)
    }
}

/// How to delete an object.
#[derive(Default)]
pub struct DeleteOptions {
    pub is_dry_run: bool,
    /// If this is set, the object is deleted only if it has this uid.
    pub uid: Option<String>,
    /// If this is set, the object is deleted only if it has this `resourceVersion`.
    pub version: Option<String>,
}

/// Writes objects, and checks that the caller may.
pub struct ObjectWriter {
    pub access: AccessControl,
    pub reader: StateReader,
    pub writer: RecordWriter,
    pub secrets: SecretStore,
    pub check_config: Arc<ConfigCheck>,
}

impl ObjectWriter {
    /// Creates or changes an object. A dry run makes every check and gives the same answer, but stores nothing.
    pub async fn write(
        &self,
        request: WriteRequest,
        part: ObjectPart,
        is_dry_run: bool,
    ) -> Result<WrittenObject, ObjectError> {
        let request = Arc::new(request);
        for _ in 0..MAX_ATTEMPTS {
            if let Some(written) = self.try_write(&request, part, is_dry_run).await? {
                return Ok(written);
            }
        }
        Err(rejected(&request, Rejection::Stale))
    }

    /// Makes one attempt. Returns `None` if another write came first.
    async fn try_write(
        &self,
        request: &Arc<WriteRequest>,
        part: ObjectPart,
        is_dry_run: bool,
    ) -> Result<Option<WrittenObject>, ObjectError> {
        let kind = request.kind;
        let key = kind.key(&request.namespace, &request.name);
        let mut current = stored_object(&self.reader, &key).await?;
        let snapshot = self.reader.journal().snapshot();
        if let Err(refusal) = require_writing(&self.access, kind, current.as_ref()).await {
            return bare_namespace(request, key).map(Some).ok_or(refusal.into());
        }
        if let Some(secret) = current.take_if(|_| kind.family == KindFamily::Secret) {
            let Some(with_values) = self.load_secret_values(secret, request.verb).await? else { return Ok(None) };
            current = Some(with_values);
        }

        let Revision { manifest, json, status, changes_spec, changes_content, mut warnings } =
            revise(request.clone(), current.clone(), part).await?;
        if manifest.needs_level_2() {
            let is_secret_or_map = matches!(kind.family, KindFamily::Secret | KindFamily::ConfigMap);
            let what = if is_secret_or_map { "a secret or a config map".into() } else { format!("this {}", kind.name) };
            snapshot.progress.require_level(2, &what)?;
        }
        require_owners(&self.access, &manifest, current.as_ref(), &snapshot).await?;
        let queue = self.choose_queue(request, &manifest, current.as_ref(), &snapshot, &mut warnings).await?;
        let is_unchanged = |object: &mut Object| {
            object.manifest == json && object.queue == queue && status.as_ref().is_none_or(|new| *new == object.status)
        };
        if let Some(object) = current.take_if(is_unchanged) {
            return Ok(Some(WrittenObject { object, outcome: Outcome::Unchanged, warnings }));
        }
        let mut change =
            ObjectChange { status, precondition: Some(precondition(request, current.as_ref())), ..Default::default() };
        if changes_spec && kind.is_workload() {
            let config = snapshot.config.as_ref().ok_or(Error::Behind)?;
            let objects = StateObjects::new(&snapshot);
            let mut found = Warnings::default();
            let checked = reconcile::check_members(&manifest, &queue, config, &objects, &mut found);
            objects.finish()?;
            checked.map_err(|cause| rejected(request, cause))?;
            warnings.extend(found.messages);
        } else if changes_spec {
            // The record carries what a setting means, so that replicas need not parse its manifest.
            change.config = manifest.config().map_err(|cause| rejected(request, cause))?;
            let objects = StateObjects::new(&snapshot);
            let namespaces =
                if kind.stored() == &CLUSTER_QUEUE { quotas::namespace_labels(&objects)? } else { Default::default() };
            objects.finish()?;
            change.quota = manifest.quota(&namespaces).map_err(|cause| rejected(request, cause))?;
            keep_jobs_under_quota(&snapshot, change.quota.as_mut())?;
            if let Some(config) = change.config.clone() {
                snapshot.progress.require_level_for(&config)?;
                let check_config = self.check_config.clone();
                run_blocking(move || check_config(&config, is_dry_run))
                    .await?
                    .map_err(|cause| rejected(request, cause))?;
            }
        }

        let id = RecordId::generate();
        let outcome = if current.is_some() { Outcome::Configured } else { Outcome::Created };
        let mut object =
            Object { manifest: json, queue, ..current.unwrap_or_else(|| Object::new(key, id, Time::now())) };
        if let Some(status) = &change.status {
            object.status = status.clone();
        }
        // A workload's jobs run with its owner's secrets, so somebody who only scales it does not become its owner.
        let caller = self.access.caller();
        if changes_content || (changes_spec && (kind.is_setting() || object.owner == caller.principal)) {
            let Caller { principal, groups, grounds, .. } = Caller::clone(caller);
            object.owner = principal;
            object.groups = groups;
            object.grounds = grounds;
        }
        if !is_dry_run {
            let Some(version) = self.store(id, kind, &object, &snapshot, change).await? else { return Ok(None) };
            let stored = self.object_written_at(version)?.unwrap_or(Object { version, ..object.clone() });
            // The stored manifest of a secret lacks its values.
            object = Object { manifest: object.manifest, ..stored };
        }
        Ok(Some(WrittenObject { object, outcome, warnings }))
    }

    /// Returns the secret with its whole manifest, for a write to start from, or `None` if another write has just
    /// replaced it. If its values are lost, any write but a patch can still give it new ones.
    async fn load_secret_values(&self, secret: Object, verb: WriteVerb) -> Result<Option<Object>, ObjectError> {
        let manifest = match self.secrets.vault()?.manifest_of(&secret).await {
            Ok(manifest) => manifest.expose().clone(),
            Err(VaultError::Missing) if stored_object(&self.reader, &secret.key).await?.as_ref() != Some(&secret) => {
                return Ok(None);
            }
            Err(VaultError::Missing) if !matches!(verb, WriteVerb::Patch(_)) => data::without_values(&secret),
            Err(error) => return Err(error.into()),
        };
        Ok(Some(Object { manifest, ..secret }))
    }

    /// Returns the queue that the object will belong to, or an empty name for none, and checks the caller's rights
    /// there.
    async fn choose_queue(
        &self,
        request: &WriteRequest,
        manifest: &Manifest,
        current: Option<&Object>,
        snapshot: &Snapshot,
        warnings: &mut Vec<String>,
    ) -> Result<String, ObjectError> {
        if request.kind.is_workload() {
            let queue = queue_for_workload(manifest, current, snapshot)?.map_err(|cause| rejected(request, cause))?;
            self.access.require(Verb::Submit, &queue).await?;
            if snapshot.queue(&queue)?.is_none() {
                warnings.push(format!("there is no queue {queue:?}; nothing starts until there is"));
            }
            Ok(queue)
        } else if request.kind.is_data() {
            sharing_queue(self.access.caller(), manifest, snapshot, warnings)
        } else {
            Ok(String::new())
        }
    }

    /// Appends the change, and returns the object's new version, or `None` if another write came first.
    ///
    /// A secret's manifest goes into the vault, and the journal gets only an outline that names the vault's file.
    async fn store(
        &self,
        id: RecordId,
        kind: &ObjectKind,
        object: &Object,
        snapshot: &Snapshot,
        mut change: ObjectChange,
    ) -> Result<Option<Position>, ObjectError> {
        let Object { key, manifest: json, queue, owner, groups, grounds, .. } = object.clone();
        if kind.family != KindFamily::Secret {
            change.manifest = Some(v1::Manifest { json, queue, owner, groups, grounds });
            return Ok(self.append(id, &key, change).await?);
        }
        let vault = self.secrets.vault()?;
        let whole = Private::from(json);
        let file = vault.store(snapshot, &key, &whole).await?;
        change.manifest =
            Some(v1::Manifest { json: data::redacted_manifest(&whole, &file)?, queue, owner, groups, grounds });
        let version = self.append(id, &key, change).await?;
        match version {
            Some(version) => vault.erase_earlier(snapshot, &key, version, Some(&file)).await?,
            None => vault.erase(&file).await?,
        }
        Ok(version)
    }

    /// Returns the record's position, or `None` if its precondition no longer held.
    async fn append(&self, id: RecordId, key: &ObjectRef, change: ObjectChange) -> Result<Option<Position>, Error> {
        let change = ObjectChange { key: Some(key.clone().into()), ..change };
        match self.writer.write_with_id(id, Body::ChangeObject(change)).await {
            Ok((position, _)) => Ok(Some(position)),
            Err(Error::Refused(Refusal::Modified)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Returns the object as the record at `version` left it, even if it has changed again since.
    fn object_written_at(&self, version: Position) -> Result<Option<Object>, Error> {
        let mut found = None;
        self.reader.journal().snapshot().for_each_object_event(version - 1, |position, event| {
            found = event.after.filter(|_| position == version);
            Ok(Break(()))
        })?;
        Ok(found)
    }

    /// Deletes an object, and returns it as it was, with nothing hidden. A setting takes `delete_queue`. Any other
    /// object may be deleted by its owner, and by whoever may cancel jobs in its queue.
    pub async fn delete(
        &self,
        kind: &ObjectKind,
        key: &ObjectRef,
        options: &DeleteOptions,
    ) -> Result<Object, ObjectError> {
        let caller = self.access.caller();
        if kind.family == KindFamily::Cluster {
            let message = "the configuration cannot be deleted; apply an empty spec for the defaults";
            return Err(ObjectError::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message));
        }
        if kind.is_setting() {
            caller.require(Permission::DeleteQueue)?;
        }
        let vault = if kind.family == KindFamily::Secret { Some(self.secrets.vault()?) } else { None };
        for _ in 0..MAX_ATTEMPTS {
            let object = stored_object(&self.reader, key).await?;
            let object = object.ok_or_else(|| ObjectError::rejected(kind, &key.name, Rejection::NotFound))?;
            if !kind.is_setting() && !caller.is_owner(&object.owner) {
                self.access.require(Verb::Cancel, &object.queue).await?;
            }
            let has_other_uid = options.uid.as_ref().is_some_and(|uid| *uid != object.uid.to_string());
            let has_other_version =
                options.version.as_ref().is_some_and(|version| *version != object.version.to_string());
            if has_other_uid || has_other_version {
                break;
            }
            if options.is_dry_run {
                return Ok(object);
            }
            let precondition = match options.version {
                Some(_) => Precondition::Version(object.version),
                None => Precondition::ManifestVersion(object.manifest_version),
            };
            let reason = format!("Its {} was deleted", kind.name);
            let mut change =
                ObjectChange { delete: true, reason, precondition: Some(precondition), ..Default::default() };
            if let KindFamily::Quota(quota_kind) = kind.family {
                change.quota = Some(QuotaChange { kind: quota_kind.into(), name: key.name.clone(), part: None });
                keep_jobs_under_quota(&self.reader.journal().snapshot(), change.quota.as_mut())?;
            }
            if let Some(version) = self.append(RecordId::generate(), key, change).await? {
                if let Some(vault) = vault {
                    vault.erase_earlier(&self.reader.journal().snapshot(), key, version, None).await?;
                }
                return Ok(object);
            }
        }
        Err(ObjectError::rejected(kind, &key.name, Rejection::Stale))
    }
}

/// Users keep their Namespace in one file with their jobs. Every namespace exists already, so anybody may apply one that
/// has no labels but its name, and nothing is stored.
fn bare_namespace(request: &WriteRequest, key: ObjectRef) -> Option<WrittenObject> {
    let revision = (request.kind.family == KindFamily::Namespace).then(|| request.revise(None).ok()).flatten()?;
    let is_bare =
        revision.manifest.metadata.labels.iter().all(|(label, value)| label.ends_with("name") && *value == key.name);
    let object = Object { manifest: revision.json, ..Object::new(key, RecordId::generate(), Time::now()) };
    is_bare.then_some(WrittenObject { object, outcome: Outcome::Unchanged, warnings: revision.warnings })
}

fn rejected(request: &WriteRequest, rejection: impl Into<Rejection>) -> ObjectError {
    ObjectError::rejected(request.kind, &request.name, rejection.into())
}

/// Works out what the request makes of the current object. A large manifest takes a while, so this has a thread of its
/// own.
async fn revise(
    request: Arc<WriteRequest>,
    current: Option<Object>,
    part: ObjectPart,
) -> Result<Revision, ObjectError> {
    run_blocking(move || {
        let revised = match part {
            ObjectPart::Manifest => request.revise(current.as_ref()),
            ObjectPart::Status => request.revise_status(current.as_ref(), Time::now()),
        };
        revised.map_err(|rejection| rejected(&request, rejection))
    })
    .await?
}

/// Says what must still hold when the record is applied. A write that names no version depends only on the manifest, so
/// that it is not held up by a status that changes often. Version 0 means that the object must not exist.
fn precondition(request: &WriteRequest, current: Option<&Object>) -> Precondition {
    let names_version =
        request.kind.family == KindFamily::Cluster || request.body["metadata"]["resourceVersion"].is_string();
    match current {
        None => Precondition::Version(0),
        Some(current) if names_version => Precondition::Version(current.version),
        Some(current) => Precondition::ManifestVersion(current.manifest_version),
    }
}
