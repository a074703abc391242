//! The records for consecutive messages of one partition, while later messages may still join them.
//!
//! A record costs the journal and the state as much as dozens of jobs do. So small submissions to one job set share a
//! record. They may pass messages for other queues on the way, but never one for their own queue, so each queue still
//! sees its messages in the order of the partition.

use std::sync::Arc;

use foldhash::HashMap;
use muster_ingester::{Author, TakenMessages};
use muster_log::Error as LogError;
use muster_model::RecordId;
use muster_model::admission::SubmitBuilder;
use muster_proto::v1::record::Body;
use muster_proto::v1::{Config, JoinedMessage, Mark, RefusedMessage, Source, Submit};
use prost::Message as _;

use super::message::IntakeMessage;
use super::unfolded::UnfoldedNames;

/// The reason for a refusal is cut off at this length.
const MAX_REASON_BYTES: usize = 4096;

/// The room that a record needs beside its body and its source.
const ENVELOPE_BYTES: usize = 2 << 10;

/// A record that is ready to be appended.
pub struct IntakeRecord {
    pub id: RecordId,
    pub author: Author,
    pub body: Body,
    /// The most bytes that the record can take.
    pub max_bytes: usize,
    /// What to forget once the record has been folded.
    pub unfolded: UnfoldedNames,
}

/// A record in the making.
pub struct DraftRecord {
    pub id: RecordId,
    /// The messages so far. Its links to other records are filled in last.
    pub source: Source,
    pub body: DraftBody,
    pub is_already_published: bool,
    pub unfolded: UnfoldedNames,
    /// The size of the messages so far.
    pub message_bytes: usize,
}

pub enum DraftBody {
    Jobs(Box<SubmitBuilder<Arc<Config>>>),
    Complete(Box<Body>),
}

impl DraftRecord {
    /// Begins a record for the message, and takes the message's key.
    pub fn new(id: RecordId, message: &mut IntakeMessage, body: DraftBody, is_already_published: bool) -> Self {
        let message_bytes = size_in_record(message);
        let source = Source {
            mark: Some(message.mark),
            key: message.key.take(),
            wants_json: message.wants_json,
            content: message.content_hash,
            trace: message.trace.clone(),
            ..Default::default()
        };
        Self { id, source, body, is_already_published, unfolded: UnfoldedNames::default(), message_bytes }
    }

    /// Notes that the record's jobs from `first_job` on are this message's.
    pub fn join(&mut self, message: &mut IntakeMessage, first_job: u32) {
        self.message_bytes += size_in_record(message);
        self.source.joined.push(JoinedMessage {
            mark: Some(message.mark),
            key: message.key.take(),
            wants_json: message.wants_json,
            content: message.content_hash,
            trace: message.trace.take(),
            first_job,
        });
    }
}

/// Roughly what a message adds to a record. A trace stands there twice, for the receipt and for the jobs.
fn size_in_record(message: &IntakeMessage) -> usize {
    let trace_bytes = message.trace.as_ref().map_or(0, |trace| 2 * trace.encoded_len());
    message.payload_bytes + message.key.as_ref().map_or(0, Vec::len) + trace_bytes
}

pub fn refusal(mut reason: String) -> Body {
    reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
    Body::RefusedMessage(RefusedMessage { reason })
}

/// The drafts in order of their first messages, which is the order in which they are appended.
#[derive(Default)]
pub struct DraftRecords {
    drafts: Vec<DraftRecord>,
    /// By queue, the index of the latest draft for that queue, if more messages may join it.
    open_by_queue: HashMap<String, usize>,
}

/// What all records of one partition have in common.
pub struct RecordOrigin<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub principal: &'a str,
    pub groups: &'a [String],
    pub max_record_bytes: usize,
}

impl DraftRecords {
    /// Adds a draft whose first message is the latest so far. `queue` is the one that it acts on, if any.
    pub fn push(&mut self, draft: DraftRecord, queue: Option<&str>, is_open: bool) {
        match queue {
            Some(queue) if is_open => match self.open_by_queue.get_mut(queue) {
                Some(index) => *index = self.drafts.len(),
                None => drop(self.open_by_queue.insert(queue.to_owned(), self.drafts.len())),
            },
            Some(queue) => drop(self.open_by_queue.remove(queue)),
            None => {}
        }
        self.drafts.push(draft);
    }

    /// Returns the draft that the queue's next submission may join.
    pub fn open_for(&mut self, queue: &str) -> Option<&mut DraftRecord> {
        Some(&mut self.drafts[*self.open_by_queue.get(queue)?])
    }

    /// Notes that this message is in a draft now. The last draft takes the partition up to it, since every message
    /// between that draft's first and this one is in the same draft or an earlier one.
    pub fn reach(&mut self, mark: Mark) {
        if let Some(DraftRecord { source, .. }) = self.drafts.last_mut() {
            source.through = Some(mark).filter(|_| source.mark != Some(mark));
        }
    }

    /// Turns the drafts into records that follow what has been `taken`, and adds their messages there.
    pub fn finish(&mut self, origin: &RecordOrigin, taken: &mut TakenMessages, records: &mut Vec<IntakeRecord>) {
        self.open_by_queue.clear();
        for DraftRecord { id, source, body, is_already_published, unfolded, .. } in self.drafts.drain(..) {
            let mut source = Source { topic: origin.topic.into(), partition: origin.partition, ..source };
            taken.link(&mut source);
            let mut body = match body {
                DraftBody::Jobs(jobs) => Body::Submit(Submit { groups: origin.groups.into(), ..jobs.finish() }),
                DraftBody::Complete(body) => *body,
            };
            // The next record names this one's messages as its predecessors, so the log must not refuse it.
            let bytes = body.encoded_len() + source.encoded_len() + ENVELOPE_BYTES;
            if bytes > origin.max_record_bytes {
                body = refusal(LogError::TooLarge { bytes, limit: origin.max_record_bytes }.to_string());
            }
            let author =
                Author { principal: origin.principal.into(), source: Some(source), is_already_published, basis: None };
            records.push(IntakeRecord { id, author, body, max_bytes: bytes.min(origin.max_record_bytes), unfolded });
        }
    }
}
