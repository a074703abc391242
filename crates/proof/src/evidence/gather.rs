//! Makes the evidence for a job from the index.

use muster_index::IndexView;
use muster_log::Log;
use muster_model::job_reference::{JobOrArray, JobReference};
use muster_model::{Invalid, JobId, Position};
use muster_proto::v1::SignedHead;
use muster_query::history::find_job;
use muster_query::past::Viewer;
use prost::Message;

use super::file::{
    EvidenceFile, FORMAT, JobLeafProof, ProvedRecord, RecordProof, encode_bytes, encode_path, facts_about,
    readable_history,
};
use crate::head::head_in_record;
use crate::store::StoredHeads;
use crate::{Error, Head, SigningKey};

/// Returns the job that the viewer has named, and the last record that did something to it. Evidence needs a head that
/// covers that record.
pub fn find_subject(
    index: &IndexView,
    viewer: &Viewer,
    reference: &JobReference,
) -> Result<(JobId, Position), muster_index::Error> {
    let JobOrArray::Job(job) = find_job(index, viewer, reference)? else {
        return Err(Invalid(format!("{reference} is an array; name one of its tasks, as {reference}:INDEX")).into());
    };
    for position in index.records_of_job(job)?.into_iter().rev() {
        let leaves = index.job_leaves(position)?;
        for header in leaves.headers.iter().filter(|header| header.may_be_about(job)) {
            if facts_about(job, &leaves.decode(header)?).next().is_some() {
                return Ok((job, position));
            }
        }
    }
    let base = index.progress().base;
    Err(Invalid(format!("nothing has happened to job {job} since this journal began, after record {base}")).into())
}

/// Returns the text of an evidence file, with all that happened to the job up to a head that the index has. With a key,
/// the file also says that nothing was left out.
pub fn gather(index: &IndexView, job: JobId, signed: SignedHead, key: Option<&SigningKey>) -> Result<String, Error> {
    let head = Head::unverified(&signed.note)?;
    let mut proofs = Vec::new();
    let mut records = Vec::new();
    for position in index.records_of_job(job)?.into_iter().filter(|&position| position <= head.position) {
        let entry = index.entry(position)?;
        let mut leaves = Vec::new();
        let mut job_leaves = Vec::new();
        // The runs that were preempted for the job have leaves of their own, which may be another team's.
        for (number, header) in entry.job_leaves.headers.iter().enumerate().filter(|(_, each)| each.may_be_about(job)) {
            let leaf = entry.job_leaves.decode(header)?;
            if facts_about(job, &leaf).next().is_some() {
                leaves.push(leaf);
                let leaf = encode_bytes(entry.job_leaves.bytes_of(header));
                job_leaves.push(JobLeafProof {
                    index: number as u64,
                    leaf,
                    path: encode_path(&entry.job_leaves.prove(number)),
                });
            }
        }
        if !leaves.is_empty() {
            let path = encode_path(&index.prove(position, head.position)?);
            proofs.push(RecordProof { record: encode_bytes(&entry.leaf.encode_to_vec()), path, job_leaves });
            records.push(ProvedRecord { record: entry.leaf, leaves });
        }
    }

    let submission = index.submission_of(job.record())?;
    let mut file = EvidenceFile {
        format: FORMAT.into(),
        job: job.to_string(),
        queue: submission.queue.to_string(),
        job_set: submission.job_set.to_string(),
        history: readable_history(job, &records)?,
        head: signed.note,
        handovers: signed.handovers,
        proofs,
        digest: String::new(),
        seal: None,
    };
    file.digest = file.work_out_digest();
    file.seal = key.map(|key| key.sign(&file.text_of_seal())).transpose()?;
    Ok(serde_json::to_string_pretty(&file).expect("it has only text and numbers") + "\n")
}

/// For whoever has no private key: finds a signed head that covers the record at `needed` and agrees with the index.
/// That is the newest in the store, or else the first in the journal.
pub fn existing_head(
    index: &IndexView,
    log: &dyn Log,
    stored: &StoredHeads,
    needed: Position,
) -> Result<SignedHead, Error> {
    let end = index.progress().position;
    let fits = |note: &str| match Head::unverified(note) {
        Ok(head) if (needed..=end).contains(&head.position) => Ok(Head::at(index, head.position)? == head),
        _ => Ok::<_, Error>(false),
    };
    for (_, note) in stored.notes.iter().rev() {
        if fits(note)? {
            return Ok(SignedHead { note: note.clone(), handovers: stored.handovers.clone() });
        }
    }
    let mut reader = log.read_after(needed)?;
    let mut position = needed;
    while position < end {
        for entry in reader.next_nonempty_batch()? {
            position = entry.position;
            if let Some(signed) = head_in_record(&entry.bytes)
                && fits(&signed.note)?
            {
                return Ok(signed);
            }
        }
    }
    let advice = "A running server signs one when it is asked for the evidence, so leave out --data and --log";
    let location = &stored.location;
    Err(Invalid(format!("no signed head in the journal or in {location} vouches for record {needed}. {advice}")).into())
}
