//! Chooses an object's name, and the queue that a workload belongs to.

use muster_control::workloads::StateObjects;
use muster_ingester::{Error, Snapshot};
use muster_model::object::Object;
use muster_model::{Invalid, check_name, excerpt};
use muster_workloads::manifest::Manifest;
use muster_workloads::quotas::LocalQueue;
use serde_json::Value;

const DEFAULT_QUEUE: &str = "default";

/// As in Kubernetes, a generated name has at most 63 bytes, of which the last five are random.
const MAX_PREFIX_BYTES: usize = 58;
const SUFFIX_LENGTH: usize = 5;
/// There are no vowels here, so that a suffix spells no word.
const SUFFIX_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

/// The name that a manifest gives its object.
pub struct ObjectName {
    pub name: String,
    /// Whether it was made from `metadata.generateName`.
    pub is_generated: bool,
}

pub fn name_for_new_object(document: &Value) -> Result<ObjectName, Invalid> {
    let given = |key| document["metadata"][key].as_str().filter(|text| !text.is_empty());
    if let Some(name) = given("name") {
        return Ok(ObjectName { name: name.into(), is_generated: false });
    }
    let prefix =
        given("generateName").ok_or_else(|| Invalid("metadata.name or metadata.generateName is needed".into()))?;
    let mut name = prefix[..prefix.floor_char_boundary(MAX_PREFIX_BYTES)].to_owned();
    for _ in 0..SUFFIX_LENGTH {
        name.push(SUFFIX_LETTERS[rand::random_range(..SUFFIX_LETTERS.len())].into());
    }
    Ok(ObjectName { name, is_generated: true })
}

/// Returns a workload's queue. The inner error says that the manifest names a queue which it cannot have.
///
/// A workload that exists (`current`) stays in its queue. A new one gets the first of these:
///
/// 1. The queue that it names, directly or through a LocalQueue (a namespace's alias for a queue).
/// 2. The queue of its namespace's LocalQueue `default`.
/// 3. The queue that has its namespace's name.
/// 4. The queue `default`.
pub fn queue_for_workload(
    manifest: &Manifest,
    current: Option<&Object>,
    snapshot: &Snapshot,
) -> Result<Result<String, Invalid>, Error> {
    let named = manifest.named_queue();
    let namespace = manifest.metadata.namespace();
    let objects = StateObjects::new(snapshot);
    let local = LocalQueue::of_workload(manifest, &objects)?;
    objects.finish()?;
    let wanted = local.as_ref().map(|local| &*local.cluster_queue).or(named);
    let Some(Object { queue, manifest: stored, .. }) = current else {
        return Ok(match wanted {
            Some(wanted) => check_name("queue name", wanted).map(|()| wanted.into()),
            None if snapshot.queue(namespace)?.is_some() => Ok(namespace.into()),
            None => Ok(DEFAULT_QUEUE.into()),
        });
    };
    // A LocalQueue may have come or gone since the workload got its queue. So a name that leads elsewhere is refused
    // only if this write has changed it.
    if let Some(named) = named
        && wanted != Some(queue)
        && Manifest::from_stored(manifest.kind, stored)?.named_queue() != Some(named)
    {
        return Ok(Err(Invalid(format!("it is in the queue {queue:?}, and cannot move to {:?}", excerpt(named)))));
    }
    Ok(Ok(queue.clone()))
}
