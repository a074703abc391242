//! The evidence file, which is JSON.
//!
//! `proofs` holds the bytes that were hashed. `job`, `queue`, `jobSet` and `history` say the same for a reader, and
//! follow from those bytes. They have codes and figures but no sentence, so that a later release gets the same.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use muster_index::TreeHash;
use muster_model::{JobId, Time};
use muster_proto::json::to_json;
use muster_proto::v1::{Id, JobFact, JobLeaf, RecordLeaf, job_fact};
use muster_query::history::fact_about;
use prost::Message;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::Error;

pub(super) const FORMAT: &str = "muster-evidence-1";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct EvidenceFile {
    pub format: String,
    pub job: String,
    pub queue: String,
    pub job_set: String,
    pub history: Vec<Json>,
    /// The signed note that the proofs lead to.
    pub head: String,
    pub handovers: Vec<String>,
    pub proofs: Vec<RecordProof>,
    /// See [`Self::work_out_digest`].
    pub digest: String,
    /// A proof shows that something happened, but not that nothing else did. With this note the cell says so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seal: Option<String>,
}

/// Shows that a record is in the journal's tree, and that some leaves are in the record's. Bytes are in base64.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct RecordProof {
    /// A `RecordLeaf`.
    pub record: String,
    pub path: Vec<String>,
    pub job_leaves: Vec<JobLeafProof>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct JobLeafProof {
    /// The leaf's number in its record's tree, from 0.
    pub index: u64,
    /// A `JobLeaf`.
    pub leaf: String,
    pub path: Vec<String>,
}

/// What one record did to the job.
pub(super) struct ProvedRecord {
    pub record: RecordLeaf,
    /// These may also be about other jobs of the same submission.
    pub leaves: Vec<JobLeaf>,
}

impl EvidenceFile {
    /// Hashes the job's id, the head, the handovers and the leaves, each after its length. So no part can be left out
    /// or put in unnoticed.
    pub fn work_out_digest(&self) -> String {
        let leaves = self.proofs.iter().flat_map(|proof| {
            std::iter::once(&proof.record).chain(proof.job_leaves.iter().map(|job_leaf| &job_leaf.leaf))
        });
        let mut hasher = aws_lc_rs::digest::Context::new(&aws_lc_rs::digest::SHA256);
        for part in [&self.job, &self.head].into_iter().chain(&self.handovers).chain(leaves) {
            hasher.update(&(part.len() as u64).to_be_bytes());
            hasher.update(part.as_bytes());
        }
        hex::encode(hasher.finish())
    }

    pub fn text_of_seal(&self) -> String {
        format!("muster whole evidence\njob {}\ndigest {}\n", self.job, self.digest)
    }
}

/// Returns the facts of a leaf that hold for the job.
pub(super) fn facts_about(job: JobId, leaf: &JobLeaf) -> impl Iterator<Item = JobFact> {
    leaf.facts.iter().filter_map(move |fact| fact_about(leaf, fact, job))
}

/// Returns each fact about the job in order, with the record and the leaf that it is from.
pub(super) fn facts_in(job: JobId, records: &[ProvedRecord]) -> impl Iterator<Item = (&RecordLeaf, &JobLeaf, JobFact)> {
    let leaves = records.iter().flat_map(|proved| proved.leaves.iter().map(|leaf| (&proved.record, leaf)));
    leaves.flat_map(move |(record, leaf)| facts_about(job, leaf).map(move |fact| (record, leaf, fact)))
}

/// Returns the file's `history`. Files that were handed on must stay true, so what this makes of a leaf never changes.
pub(super) fn readable_history(job: JobId, records: &[ProvedRecord]) -> Result<Vec<Json>, Error> {
    facts_in(job, records).map(|(record, leaf, fact)| readable_fact(record, leaf, &fact)).collect()
}

fn readable_fact(record: &RecordLeaf, leaf: &JobLeaf, fact: &JobFact) -> Result<Json, Error> {
    let too_new = || Error::FalseEvidence("it tells of something that only a later release of Muster knows".into());
    let action = job_fact::Action::try_from(fact.action).map_err(|_| too_new())?;
    let node = fact.node.checked_sub(1).and_then(|index| leaf.nodes.get(index as usize));
    let is_lease = action == job_fact::Action::Leased;
    let mut readable = json!({
        "position": record.position,
        "time": Time(record.time).to_exact_text(),
        "action": action.as_str_name(),
        "requestor": Some(&leaf.requestor).filter(|name| !name.is_empty()),
        "attempt": Some(fact.attempt).filter(|&attempt| attempt > 0),
        "executor": node.map(|node| &node.executor),
        "node": node.map(|node| &node.name),
        "leaseReason": is_lease.then(|| fact.lease_reason().as_str_name()),
        "detail": leaf.detail.as_ref().map(to_json).transpose().map_err(|_| too_new())?,
        "isFinal": fact.is_final.then_some(true),
    });
    readable.as_object_mut().expect("it is an object").retain(|_, value| !value.is_null());
    write_ids_as_text(&mut readable);
    Ok(readable)
}

/// A message has an id as two numbers, which nobody would know it by, and which tools such as `jq` round.
fn write_ids_as_text(json: &mut Json) {
    let Json::Object(fields) = json else { return };
    let half = |name: &str| fields.get(name).and_then(Json::as_u64);
    match half("high") {
        Some(high) => *json = JobId::from(Id { high, low: half("low").unwrap_or(0) }).text().into(),
        None => fields.values_mut().for_each(write_ids_as_text),
    }
}

pub(super) fn encode_bytes(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(bytes)
}

pub(super) fn encode_path(path: &[TreeHash]) -> Vec<String> {
    path.iter().map(TreeHash::to_string).collect()
}

/// Returns the message in a leaf, and the leaf's hash.
pub(super) fn decode_leaf<M: Message + Default>(text: &str) -> Option<(M, TreeHash)> {
    let bytes = BASE64_STANDARD.decode(text).ok()?;
    Some((M::decode(&bytes[..]).ok()?, tlog_tiles::record_hash(&bytes)))
}

pub(super) fn decode_path(path: &[String]) -> Option<Vec<TreeHash>> {
    path.iter().map(|hash| TreeHash::parse_hash(hash).ok()).collect()
}
