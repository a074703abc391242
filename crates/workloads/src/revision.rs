//! Works out what a client's write makes of an object, as Kubernetes' API server does.
//!
//! Start at [`WriteRequest::revise`]. It edits the current document as the verb says, reads and checks the result, and
//! records which field manager owns each field. The caller then checks permissions, and appends the [`Revision`] to the
//! journal.

use muster_model::object::Object;
use muster_model::{Invalid, Time, excerpt, require};
use serde_json::{Value, json};

use crate::cluster::revised_status;
use crate::kinds::{KindFamily, MPI_JOB, ObjectKind};
pub use crate::limits::MAX_MANIFEST_BYTES;
use crate::limits::MAX_NESTING_DEPTH;
use crate::manifest::Manifest;
use crate::patch::{FieldManager, ManagedFields, PatchType, check_path_sizes};
use crate::render;
use crate::specs::data::with_string_data_encoded;
use crate::typed_json::nesting_depth;
use crate::warnings::Warnings;

/// The most maps in one spec. Three bytes of JSON make a map, which takes kilobytes of memory once it has been read as
/// a container or a volume.
const MAX_MAPS: usize = 20_000;
const MAX_MANAGER_BYTES: usize = 128;

/// How a write's body changes the object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteVerb {
    Create,
    Replace,
    Patch(PatchType),
    /// Server-side apply, which creates the object if need be. With `force` it takes fields from other managers.
    Apply {
        force: bool,
    },
}

/// One write to one object, from any interface.
#[derive(Clone)]
pub struct WriteRequest {
    /// The kind in the version that the client uses, which may not be the stored one.
    pub kind: &'static ObjectKind,
    pub namespace: String,
    pub name: String,
    pub verb: WriteVerb,
    /// A manifest, or a patch if the verb says so.
    pub body: Value,
    /// The field manager: the name, such as `kubectl`, under which the writer owns the fields that it sets.
    pub manager: String,
    /// Whether an unknown field is an error. Otherwise it is only a warning.
    pub is_strict: bool,
}

/// Why a write is refused.
#[derive(Debug, PartialEq)]
pub enum Rejection {
    /// The body cannot be read as an object of the kind, or is too large.
    Malformed(Invalid),
    /// The body can be read, but breaks a rule of the kind.
    Invalid(Invalid),
    NotFound,
    Exists,
    /// The write names another `resourceVersion` or `uid` than the object has.
    Stale,
    /// An apply would change fields that other field managers own. There is a message for each field.
    Conflicts(Vec<String>),
}

impl From<Invalid> for Rejection {
    fn from(cause: Invalid) -> Self {
        Self::Invalid(cause)
    }
}

/// An accepted write: the object's next version, before it is stored.
#[derive(Debug)]
pub struct Revision {
    pub manifest: Manifest,
    /// The manifest as the text to store. It equals the current text if the write changes nothing.
    pub json: String,
    /// The new status, or `None` if the status stays as it is.
    pub status: Option<String>,
    /// Whether the `spec` differs, which raises the object's `generation`.
    pub changes_spec: bool,
    /// Whether the write may change what pods run or read. That is so for a new object, for another pod template, and
    /// for any write to a Secret, a Service or the like.
    pub changes_content: bool,
    /// What to tell the client, although the write is accepted.
    pub warnings: Vec<String>,
}

impl WriteRequest {
    /// Applies the write to the `current` object, which is `None` if there is none of that name.
    pub fn revise(&self, current: Option<&Object>) -> Result<Revision, Rejection> {
        if self.kind != self.kind.stored() {
            return self.in_stored_version().revise(current);
        }
        if self.kind.family == KindFamily::Secret
            && let Some(body) = with_string_data_encoded(&self.body)
        {
            return Self { body, ..self.clone() }.revise(current);
        }
        let manager = self.field_manager(false);
        let (document, mut managed_fields) = self.edit_document(current, &manager)?;
        let maps = count_maps(&document["spec"]);
        if maps > MAX_MAPS {
            return Err(Rejection::Malformed(Invalid(format!("the spec has {maps} maps; the limit is {MAX_MAPS}"))));
        }
        let mut warnings = Warnings::default();
        let mut manifest = Manifest::read(self.kind, &document, &mut warnings).map_err(Rejection::Malformed)?;
        let unknown = self.check_unknown_fields(&warnings)?;
        manifest.metadata.name = Some(self.name.clone());
        manifest.metadata.namespace = self.kind.is_namespaced().then(|| self.namespace.clone());
        let before = current.map(|object| Manifest::from_stored(self.kind, &object.manifest)).transpose()?;
        let mut stored = manifest.check(before.as_ref(), &mut warnings)?;

        let before_json = before.as_ref().map(Manifest::to_document).transpose()?.unwrap_or_default();
        let changes_spec = before_json["spec"] != stored["spec"];
        let changes_content = before
            .as_ref()
            .is_none_or(|before| self.kind.is_data() || manifest.spec.runs_other_pods_than(&before.spec));
        let generation = before.map_or(0, |before| before.metadata.generation()) + i64::from(changes_spec);
        stored["metadata"]["generation"] = generation.into();
        manifest.metadata.generation = Some(generation);
        self.transfer_ownership(&mut managed_fields, &manager, &before_json, &stored)?;
        let json = self.to_stored_text(stored, &managed_fields, current)?;
        Ok(Revision {
            manifest,
            json,
            status: None,
            changes_spec,
            changes_content,
            warnings: [unknown, warnings.messages].concat(),
        })
    }

    /// Applies the write to the status of the object `cluster`, which is the only status that clients may write. The
    /// manifest changes only in its record of who owns which field.
    pub fn revise_status(&self, current: Option<&Object>, now: Time) -> Result<Revision, Rejection> {
        let object = current.ok_or(Rejection::NotFound)?;
        let manager = self.field_manager(true);
        let (document, mut managed_fields) = self.edit_document(current, &manager)?;
        let mut warnings = Warnings::default();
        let previous = render::document(object)["status"].take();
        let status = revised_status(&document["status"], &previous, now, &mut warnings)?;
        let warnings = self.check_unknown_fields(&warnings)?;
        let text = status.to_string();
        require!(
            text.len() <= MAX_MANIFEST_BYTES,
            "the status has {} bytes; the limit is {MAX_MANIFEST_BYTES}",
            text.len()
        );
        self.transfer_ownership(
            &mut managed_fields,
            &manager,
            &json!({"status": previous}),
            &json!({"status": status}),
        )?;
        let stored = serde_json::from_str(&object.manifest).map_err(|error| Invalid(error.to_string()))?;
        let json = self.to_stored_text(stored, &managed_fields, current)?;
        let manifest = Manifest::from_stored(self.kind, &object.manifest)?;
        Ok(Revision { manifest, json, status: Some(text), changes_spec: false, changes_content: false, warnings })
    }

    /// Returns the same write, converted from another version of its kind to the stored one.
    fn in_stored_version(&self) -> Self {
        let mut write = Self { kind: self.kind.stored(), ..self.clone() };
        write.kind.convert(&mut write.body);
        // This field is how a stored MPIJob tells that it was written for the MPI operator.
        if write.kind == &MPI_JOB && !matches!(self.verb, WriteVerb::Patch(_)) && write.body["spec"].is_object() {
            let implementation = &mut write.body["spec"]["mpiImplementation"];
            if implementation.is_null() {
                *implementation = "OpenMPI".into();
            }
        }
        for operation in
            write.body.as_array_mut().into_iter().flatten().filter(|operation| operation["path"] == "/spec/cohort")
        {
            operation["path"] = "/spec/cohortName".into();
        }
        write
    }

    fn field_manager(&self, is_status: bool) -> FieldManager {
        FieldManager { name: self.manager.clone(), is_apply: matches!(self.verb, WriteVerb::Apply { .. }), is_status }
    }

    /// Returns the whole document as the write would leave it, and the owners of its fields before the write.
    fn edit_document(
        &self,
        current: Option<&Object>,
        manager: &FieldManager,
    ) -> Result<(Value, ManagedFields), Rejection> {
        self.check_body().map_err(Rejection::Malformed)?;
        let live = match (self.verb, current) {
            (WriteVerb::Create, Some(_)) => return Err(Rejection::Exists),
            // Every namespace exists, whether or not an object is stored for it.
            (WriteVerb::Replace | WriteVerb::Patch(_), None) if self.kind.family == KindFamily::Namespace => {
                json!({"metadata": {"name": self.name}})
            }
            (WriteVerb::Replace | WriteVerb::Patch(_), None) => return Err(Rejection::NotFound),
            (_, current) => current.map_or(Value::Null, render::document),
        };
        let is_unconditional_replace = self.verb == WriteVerb::Replace
            && self.body["metadata"]["resourceVersion"].as_str().is_none_or(str::is_empty);
        require!(
            !is_unconditional_replace || self.kind.family != KindFamily::Cluster,
            "metadata.resourceVersion must be given for an update"
        );
        let managed_fields = ManagedFields::from_document(&live);
        let mut document = live.clone();
        match self.verb {
            WriteVerb::Create | WriteVerb::Replace => document.clone_from(&self.body),
            WriteVerb::Patch(patch_type) => patch_type.apply(&mut document, &self.body)?,
            WriteVerb::Apply { .. } => managed_fields.apply(&mut document, &self.body, manager),
        }
        self.check_identity(&document, &live)?;
        Ok((document, managed_fields))
    }

    /// Refuses a strict write that has unknown fields. For any other write, returns a warning for each.
    fn check_unknown_fields(&self, warnings: &Warnings) -> Result<Vec<String>, Rejection> {
        let unknown: Vec<_> = warnings.unknown_fields.iter().map(|path| format!("unknown field {path:?}")).collect();
        if self.is_strict && !unknown.is_empty() {
            Err(Rejection::Malformed(Invalid(unknown.join(", "))))
        } else {
            Ok(unknown)
        }
    }

    /// Makes `manager` the owner of what it has changed. An apply without `force` may take nothing from other managers.
    fn transfer_ownership(
        &self,
        managed_fields: &mut ManagedFields,
        manager: &FieldManager,
        before: &Value,
        after: &Value,
    ) -> Result<(), Rejection> {
        check_path_sizes(after)?;
        let conflicts = managed_fields.record_write(before, after, manager.is_apply.then_some(&self.body), manager);
        let is_refused = self.verb == (WriteVerb::Apply { force: false }) && !conflicts.is_empty();
        if is_refused { Err(Rejection::Conflicts(conflicts)) } else { Ok(()) }
    }

    /// Adds `managedFields` to a document, and returns its text. The current text is kept if it differs only in the
    /// order of keys, so that callers can tell an unchanged object by comparing texts.
    fn to_stored_text(
        &self,
        mut stored: Value,
        managed_fields: &ManagedFields,
        current: Option<&Object>,
    ) -> Result<String, Invalid> {
        require!(stored["metadata"].is_object(), "the stored manifest has no metadata");
        stored["metadata"]["managedFields"] = managed_fields.to_json(&self.kind.api_version());
        let is_same = |text: &&String| serde_json::from_str(text).is_ok_and(|parsed: Value| parsed == stored);
        let json =
            current.map(|object| &object.manifest).filter(is_same).cloned().unwrap_or_else(|| stored.to_string());
        require!(
            json.len() <= MAX_MANIFEST_BYTES,
            "the manifest has {} bytes; the limit is {MAX_MANIFEST_BYTES}",
            json.len()
        );
        Ok(json)
    }

    /// Bounds the cost of a write before any work is done on it.
    fn check_body(&self) -> Result<(), Invalid> {
        let bytes = self.body.to_string().len();
        let manager = &self.manager;
        require!(bytes <= MAX_MANIFEST_BYTES, "the manifest has {bytes} bytes; the limit is {MAX_MANIFEST_BYTES}");
        require!(nesting_depth(&self.body) <= MAX_NESTING_DEPTH, "the manifest nests too deeply");
        check_path_sizes(&self.body)?;
        require!(self.body.is_object() || self.verb == WriteVerb::Patch(PatchType::Json), "a manifest must be a map");
        require!(
            (1..=MAX_MANAGER_BYTES).contains(&manager.len()),
            "fieldManager must have 1 to {MAX_MANAGER_BYTES} bytes"
        );
        Ok(())
    }

    /// Checks that the edited `document` is still the object that the request names, and that the version and the uid
    /// in it, if it has any, are those of the `live` document.
    fn check_identity(&self, document: &Value, live: &Value) -> Result<(), Rejection> {
        let metadata = &document["metadata"];
        let api_version = self.kind.api_version();
        let given = |value: &'_ Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        for (field, value, wanted) in [
            ("apiVersion", &document["apiVersion"], &*api_version),
            ("kind", &document["kind"], self.kind.name),
            ("metadata.name", &metadata["name"], &self.name),
            ("metadata.namespace", &metadata["namespace"], &self.namespace),
        ] {
            // `wanted` is empty for the namespace of a kind that has none. Kubernetes ignores the one that is given.
            if let Some(value) = given(value).filter(|value| value != wanted && !wanted.is_empty()) {
                let cause = format!("{field} is {:?}, but the request is for {:?}", excerpt(&value), excerpt(wanted));
                return Err(Rejection::Malformed(Invalid(cause)));
            }
        }
        let differs = |key: &&str| given(&metadata[key]).is_some_and(|value| live["metadata"][key] != value);
        if !live.is_null() && ["resourceVersion", "uid"].iter().any(differs) { Err(Rejection::Stale) } else { Ok(()) }
    }
}

/// Counts the maps in a value at any depth. A null counts too, since it may be read as an empty map.
fn count_maps(value: &Value) -> usize {
    match value {
        Value::Object(fields) => 1 + fields.values().map(count_maps).sum::<usize>(),
        Value::Array(items) => items.iter().map(count_maps).sum(),
        other => usize::from(other.is_null()),
    }
}
