//! Checks an evidence file with nothing but a public key.

use muster_model::{JobId, Time, files};
use muster_proto::v1::{HistoryLine, JobLeaf, RecordLeaf};
use muster_query::history::fact_to_line;
use serde_json::Value as Json;
use tlog_tiles::{Hash, check_record};

use super::file::{
    EvidenceFile, FORMAT, ProvedRecord, RecordProof, decode_leaf, decode_path, facts_about, facts_in, readable_history,
};
use crate::{Error, Head, TrustedKeys};

/// What an evidence file has been found to prove.
#[derive(Debug)]
pub struct VerifiedEvidence {
    pub job: JobId,
    pub queue: String,
    pub job_set: String,
    /// What happened to the job, in this release's words. There is at least one line.
    pub history: Vec<HistoryLine>,
    pub head: Head,
    /// Whether the cell has also signed that nothing else happened to the job up to the head.
    pub is_sealed: bool,
}

/// Fails unless all that the file states follows from a head that a trusted key has signed.
pub fn verify(bytes: &[u8], mut trusted: TrustedKeys) -> Result<VerifiedEvidence, Error> {
    let file = parse(&files::decode(bytes)?)?;
    trusted.follow(&file.handovers);
    let text =
        trusted.open(&file.head).map_err(|error| false_evidence(format!("its head is not valid, for {error}")))?;
    let head: Head = text.parse()?;

    let job = file.job.parse().ok().filter(|job: &JobId| job.to_string() == file.job);
    let job = job.ok_or_else(|| false_evidence("its job is not a job's id"))?;
    let mut records: Vec<ProvedRecord> = Vec::new();
    for (proof, number) in file.proofs.iter().zip(1..) {
        let previous = records.last().map_or(0, |proved| proved.record.position);
        let proved = check_proof(proof, job, &head).filter(|proved| proved.record.position > previous);
        records.push(
            proved.ok_or_else(|| false_evidence(format!("proof {number} does not lead from the job to the head")))?,
        );
    }

    let first_leaf =
        records.first().map(|proved| &proved.leaves[0]).ok_or_else(|| false_evidence("it has no proof"))?;
    if first_leaf.queue != file.queue || first_leaf.job_set != file.job_set {
        return Err(false_evidence("its queue or its job set is not the one that the proofs show"));
    }
    if readable_history(job, &records)? != file.history {
        return Err(false_evidence("its history is not the one that the proofs show"));
    }
    if file.work_out_digest() != file.digest {
        return Err(false_evidence("its digest is not that of its parts, so one of them was changed or left out"));
    }
    if let Some(seal) = &file.seal {
        let text = trusted.open(seal).map_err(|error| false_evidence(format!("its seal is not valid, for {error}")))?;
        // A note is read whatever has become of its last line break, but here that would be a change to the file.
        if text != file.text_of_seal() || !seal.ends_with('\n') {
            return Err(false_evidence("its seal is that of other evidence"));
        }
    }
    let lines = facts_in(job, &records)
        .map(|(record, leaf, fact)| fact_to_line(record.position, Time(record.time), leaf, &fact));
    let history = lines.collect();
    Ok(VerifiedEvidence {
        job,
        is_sealed: file.seal.is_some(),
        queue: file.queue,
        job_set: file.job_set,
        history,
        head,
    })
}

fn parse(text: &str) -> Result<EvidenceFile, Error> {
    let malformed = |error| false_evidence(format!("it is not an evidence file: {error}"));
    let document: Json = serde_json::from_str(text).map_err(malformed)?;
    if document["format"].as_str().is_some_and(|format| format != FORMAT) {
        return Err(false_evidence(format!("its format is not {FORMAT}; a later release of Muster may know it")));
    }
    // The parser keeps the last of two fields with one name, while a person would believe the first.
    if count_quotes(text) != count_quotes(&document.to_string()) {
        return Err(false_evidence("one of its fields is given twice"));
    }
    serde_json::from_value(document).map_err(malformed)
}

/// Counts the marks that open or close a string of JSON.
fn count_quotes(json: &str) -> usize {
    let mut is_escaped = false;
    let is_mark = |&byte: &u8| {
        let is_mark = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_mark
    };
    json.bytes().filter(is_mark).count()
}

/// Returns `None` unless the record is in the head's tree, and each leaf is in the record's tree and about the job.
fn check_proof(proof: &RecordProof, job: JobId, head: &Head) -> Option<ProvedRecord> {
    let (record, hash) = decode_leaf::<RecordLeaf>(&proof.record)?;
    let number = record.position.checked_sub(head.origin.base + 1)?;
    check_record(&decode_path(&proof.path)?, head.tree_size(), head.root, number, hash).ok()?;

    let root = Hash(record.job_leaves_root[..].try_into().ok()?);
    let mut leaves = Vec::new();
    for job_leaf in &proof.job_leaves {
        let (leaf, hash) = decode_leaf::<JobLeaf>(&job_leaf.leaf)?;
        check_record(&decode_path(&job_leaf.path)?, record.job_leaves, root, job_leaf.index, hash).ok()?;
        facts_about(job, &leaf).next()?;
        leaves.push(leaf);
    }
    let is_in_order = proof.job_leaves.is_sorted_by(|earlier, later| earlier.index < later.index);
    (is_in_order && !leaves.is_empty()).then_some(ProvedRecord { record, leaves })
}

fn false_evidence(cause: impl Into<String>) -> Error {
    Error::FalseEvidence(cause.into())
}
