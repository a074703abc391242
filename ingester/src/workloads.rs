//! What a workload's step reads of the state.

use std::collections::BTreeSet;

use muster_model::object::Key;
use muster_model::{RecordId, Time};
use muster_workloads::Kind;
use muster_workloads::manifest::Manifest;
use muster_workloads::step::{self, GangFacts, Situation, Step};

use crate::{Contact, Error, Snapshot};

pub struct Decision {
    pub step: Step,
    /// In whose name its record is written.
    pub owner: String,
    /// The PodGroup whose phase the workload's members bear on.
    pub group: Option<Key>,
    pub slots: usize,
}

pub fn silent_executors(snapshot: &Snapshot) -> Result<BTreeSet<String>, Error> {
    Ok(snapshot
        .executors()?
        .into_iter()
        .filter(|(_, row)| row.contact != Contact::Live)
        .map(|(name, _)| name)
        .collect())
}

/// Nothing if there is no such workload. The record must be written under `id`.
pub fn decide(
    snapshot: &Snapshot,
    key: &Key,
    silent_executors: &BTreeSet<String>,
    now: Time,
    id: RecordId,
) -> Result<Option<Decision>, Error> {
    let (Some(kind), Some(config)) = (Kind::of_resource(&key.resource), &snapshot.config) else { return Ok(None) };
    let Some(object) = snapshot.object(key)? else { return Ok(None) };
    let (manifest, memory) = (Manifest::of_stored(kind, &object.manifest)?, snapshot.memory(key)?);
    let jobs = snapshot.jobs(step::live_jobs(&memory))?.into_iter().map(|listed| (listed.id, listed.job)).collect();
    let gang = snapshot.gang_named(&object.queue, &step::gang_name(&object, &manifest))?;
    let group_key = step::group_key(&manifest);
    let group = group_key.as_ref().map(|key| snapshot.object(key)).transpose()?.flatten();
    let step = step::take(&Situation {
        object: &object,
        manifest: &manifest,
        memory: &memory,
        jobs: &jobs,
        gang: gang.map(|it| GangFacts {
            status: it.status,
            minimum: it.terms.0.minimum,
            created: it.created,
            live: it.live,
        }),
        group: group.as_ref(),
        queue_exists: snapshot.queue(&object.queue)?.is_some(),
        silent_executors,
        config,
        now,
        id,
    })?;
    Ok(Some(Decision { step, owner: object.owner, group: group_key, slots: memory.slots.len() }))
}
