//! Creating, changing and deleting objects.

use std::ops::ControlFlow::Break;
use std::sync::Arc;

use muster_auth::Verb;
use muster_ingester::{Error, Refusal, Snapshot};
use muster_model::object::{Key, Object};
use muster_model::{Invalid, Position, RecordId, Time, check_name, excerpt};
use muster_proto::v1::applied_object::Outcome;
use muster_proto::v1::object_change::Precondition;
use muster_proto::v1::{Manifest, ObjectChange, record::Body};
use muster_workloads::revision::{Rejection, Revision, Write};
use muster_workloads::{Kind, step};
use serde_json::Value;

use super::Failure;
use crate::{Api, off_the_runtime};

/// Against other writers of the same manifest.
const ATTEMPTS: usize = 16;
const DEFAULT_QUEUE: &str = "default";

pub struct Written {
    pub object: Object,
    pub outcome: Outcome,
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub struct Deletion {
    pub is_dry_run: bool,
    pub uid: Option<String>,
    pub version: Option<String>,
}

/// A new object's name, and whether it comes from `generateName`.
pub fn name_of(document: &Value) -> Result<(String, bool), Failure> {
    let given = |key| document["metadata"][key].as_str().filter(|text| !text.is_empty());
    if let Some(name) = given("name") {
        return Ok((name.into(), false));
    }
    let prefix =
        given("generateName").ok_or_else(|| Invalid("metadata.name or metadata.generateName is needed".into()))?;
    // Without vowels, it spells no word.
    const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let suffix: String = (0..5).map(|_| char::from(LETTERS[rand::random_range(..LETTERS.len())])).collect();
    Ok((format!("{}{suffix}", &prefix[..prefix.floor_char_boundary(58)]), true))
}

/// The one that it names, or else its namespace's namesake, or else the default.
fn queue_for(
    revision: &Revision,
    current: Option<&Object>,
    snapshot: &Snapshot,
) -> Result<Result<String, Invalid>, Error> {
    let (named, namespace) = (revision.manifest.named_queue(), revision.manifest.metadata.namespace());
    Ok(match (named, current.map(|object| &object.queue)) {
        (Some(named), Some(queue)) if named != queue => {
            Err(Invalid(format!("it is in the queue {queue:?}, and cannot move to {:?}", excerpt(named))))
        }
        (_, Some(queue)) => Ok(queue.clone()),
        (Some(named), None) => check_name("queue name", named).map(|()| named.into()),
        (None, None) => Ok(if snapshot.queue(namespace)?.is_some() { namespace } else { DEFAULT_QUEUE }.into()),
    })
}

impl Api {
    pub(crate) async fn write_object(&self, write: Write, is_dry_run: bool) -> Result<Written, Failure> {
        let write = Arc::new(write);
        for _ in 0..ATTEMPTS {
            if let Some(written) = self.try_to_write(write.clone(), is_dry_run).await? {
                return Ok(written);
            }
        }
        Err(Failure::of(write.kind, &write.name, Rejection::Stale))
    }

    /// Nothing if another write came first.
    async fn try_to_write(&self, write: Arc<Write>, is_dry_run: bool) -> Result<Option<Written>, Failure> {
        let key =
            Key { resource: write.kind.resource.into(), namespace: write.namespace.clone(), name: write.name.clone() };
        let (current, snapshot) = (self.stored_object(&key).await?, self.journal.snapshot());
        if let Some(current) = &current {
            self.allow(Verb::Submit, &current.queue).await?;
            // A change can stop its members, and the answer shows the whole object.
            for verb in [Verb::Cancel, Verb::Watch].into_iter().filter(|_| !self.owns(current)) {
                self.allow(verb, &current.queue).await?;
            }
        }
        let (inputs, rejected) = ((write.clone(), current.clone()), |it| Failure::of(write.kind, &write.name, it));
        let revision = off_the_runtime(move || inputs.0.revise(inputs.1.as_ref())).await?.map_err(rejected)?;
        let queue = queue_for(&revision, current.as_ref(), &snapshot)?.map_err(|cause| rejected(cause.into()))?;
        self.allow(Verb::Submit, &queue).await?;
        let Revision { manifest, json, changes_spec, mut warnings } = revision;
        if snapshot.queue(&queue)?.is_none() {
            warnings.push(format!("there is no queue {queue:?}; nothing starts until there is"));
        }
        if let Some(object) = current.clone().filter(|object| object.manifest == json) {
            return Ok(Some(Written { object, outcome: Outcome::Unchanged, warnings }));
        }
        let config = snapshot.config.as_ref().ok_or(Error::Behind)?;
        if changes_spec {
            step::check_members(&manifest, &queue, &key.job_set(), config).map_err(|cause| rejected(cause.into()))?;
        }

        let (id, outcome) =
            (RecordId::generate(), if current.is_some() { Outcome::Configured } else { Outcome::Created });
        let precondition =
            current.as_ref().map_or(Precondition::Version(0), |it| Precondition::ManifestVersion(it.manifest_version));
        let mut object =
            Object { manifest: json, queue, ..current.unwrap_or_else(|| Object::new(key, id, Time::now())) };
        if changes_spec {
            (object.owner, object.groups) = (self.caller.principal.clone(), self.caller.groups.clone());
        }
        if !is_dry_run {
            let Object { manifest: json, queue, owner, groups, .. } = object.clone();
            let change = ObjectChange { manifest: Some(Manifest { json, queue, owner, groups }), ..Default::default() };
            let Some(version) = self.change(id, &object.key, precondition, change).await? else { return Ok(None) };
            object = self.object_written_at(version)?.unwrap_or(Object { version, ..object });
        }
        Ok(Some(Written { object, outcome, warnings }))
    }

    async fn change(
        &self,
        id: RecordId,
        key: &Key,
        precondition: Precondition,
        change: ObjectChange,
    ) -> Result<Option<Position>, Error> {
        let change = ObjectChange { key: Some(key.clone().into()), precondition: Some(precondition), ..change };
        match self.write_record(id, Body::ChangeObject(change)).await {
            Err(Error::Refused(Refusal::Modified)) => Ok(None),
            written => written.map(|(position, _)| Some(position)),
        }
    }

    fn object_written_at(&self, version: Position) -> Result<Option<Object>, Error> {
        let mut found = None;
        self.journal.snapshot().for_each_object_event(version - 1, |position, event| {
            found = event.after.filter(|_| position == version);
            Ok(Break(()))
        })?;
        Ok(found)
    }

    /// Gives what it was.
    pub(crate) async fn remove_object(&self, kind: &Kind, key: &Key, deletion: &Deletion) -> Result<Object, Failure> {
        let rejected = |rejection| Failure::of(kind, &key.name, rejection);
        for _ in 0..ATTEMPTS {
            let object = self.stored_object(key).await?.ok_or_else(|| rejected(Rejection::NotFound))?;
            self.allow(Verb::Cancel, &object.queue).await?;
            let wanted = [(&deletion.uid, object.uid.to_string()), (&deletion.version, object.version.to_string())];
            if wanted.iter().any(|(wanted, actual)| wanted.as_ref().is_some_and(|wanted| wanted != actual)) {
                break;
            }
            let precondition = match deletion.version {
                Some(_) => Precondition::Version(object.version),
                None => Precondition::ManifestVersion(object.manifest_version),
            };
            let change =
                ObjectChange { delete: true, reason: format!("Its {} was deleted", kind.name), ..Default::default() };
            if deletion.is_dry_run || self.change(RecordId::generate(), key, precondition, change).await?.is_some() {
                return Ok(object);
            }
        }
        Err(rejected(Rejection::Stale))
    }
}
