//! Writes the six events of a job's ordinary life straight from facts to protobuf.
//!
//! Building each event as a struct first would take a third of a busy server's time. [`EventRenderer`] remains the
//! definition: it makes every other event, and a test in `tests/journal` holds these six equal to its own. The numbers
//! here are field numbers of Armada's `event.proto`, and a comment names each field.

use bytes::{BufMut, Bytes, BytesMut};
use foldhash::HashMap;
use muster_ingester::store::facts::{Fact, FactKind};
use muster_ingester::{Error, Submission};
use muster_model::privacy::{self, Viewer};
use muster_model::spec::is_template;
use muster_model::{EventId, JobId, RecordId, Time};
use prost::Message;
use prost::encoding::{self, WireType, encode_key, encode_varint, encoded_len_varint};
use prost_types::Timestamp;

use super::render::EventRenderer;
use crate::spec::{pod_name, resource_requirements, to_api_job};

/// Consecutive events share an allocation of about this size.
const BUFFER_BYTES: usize = 16 << 10;
/// With less room than this left, a new allocation is begun.
const LEAST_ROOM_BYTES: usize = 1024;

// The fields of `EventMessage`, which holds exactly one of them.
const SUBMITTED_FIELD: u32 = 1;
const QUEUED_FIELD: u32 = 2;
const LEASED_FIELD: u32 = 3;
const PENDING_FIELD: u32 = 6;
const RUNNING_FIELD: u32 = 7;
const SUCCEEDED_FIELD: u32 = 10;

/// Encodes events. Its buffers and caches are reused from event to event.
#[derive(Default)]
pub(super) struct EventEncoder {
    /// Each finished event is split off this buffer.
    output: BytesMut,
    /// The fields of the event in the making. They are gathered first, because their length is written before them.
    event_fields: Vec<u8>,
    common_fields: Option<SharedEventFields>,
    job_encoder: JobEncoder,
}

/// The job set, the queue and the time, which every kind of event has as its fields 2 to 4.
struct SharedEventFields {
    time: Time,
    bytes: Vec<u8>,
}

impl SharedEventFields {
    fn new(queue: &str, job_set: &str, time: Time) -> Self {
        let mut bytes = Vec::new();
        put_field(2, job_set, &mut bytes);
        put_field(3, queue, &mut bytes);
        encoding::message::encode(4, &Timestamp::from(time), &mut bytes);
        Self { time, bytes }
    }
}

impl EventEncoder {
    /// Must be called before the events of another job set than the last.
    pub fn change_job_set(&mut self) {
        self.common_fields = None;
    }

    /// Returns the event as an encoded `EventStreamMessage`, or `None` if the reader's dialect has no such event.
    pub fn encode(&mut self, renderer: &mut EventRenderer, fact: &Fact, id: EventId) -> Result<Option<Bytes>, Error> {
        if self.output.capacity() < LEAST_ROOM_BYTES {
            self.output.reserve(BUFFER_BYTES);
        }
        if let Some(event_field) = self.write_event_fields(renderer, fact, id.sub)? {
            let id = id.text();
            let event_length = self.event_fields.len();
            let message_length =
                encoding::key_len(event_field) + encoded_len_varint(event_length as u64) + event_length;
            put_field_header(1, id.len(), &mut self.output); // id
            self.output.extend_from_slice(id.as_bytes());
            put_field_header(2, message_length, &mut self.output); // message
            put_field_header(event_field, event_length, &mut self.output);
            self.output.extend_from_slice(&self.event_fields);
        } else if let Some(message) = renderer.render(fact, id)? {
            message.encode(&mut self.output).expect("the buffer grows");
        } else {
            return Ok(None);
        }
        Ok(Some(self.output.split().freeze()))
    }

    /// Fills `event_fields` with the event that has `index` among those of `fact`. Returns the field of `EventMessage`
    /// that holds such an event, or `None` if it is not one of the six.
    fn write_event_fields(
        &mut self,
        renderer: &mut EventRenderer,
        fact: &Fact,
        index: u32,
    ) -> Result<Option<u32>, Error> {
        let job = fact.job(index);
        let block = renderer.block;
        let place = || &block.places[fact.place as usize];
        self.common_fields.take_if(|common| common.time != block.time);
        let common = self
            .common_fields
            .get_or_insert_with(|| SharedEventFields::new(renderer.queue, renderer.job_set, block.time));
        let out = &mut self.event_fields;
        out.clear();
        put_field(1, job.digits(), out); // job_id
        out.extend_from_slice(&common.bytes);
        Ok(Some(match &fact.kind {
            FactKind::Submitted { .. } if index.is_multiple_of(2) => {
                let submission = renderer.last_submission.get(job, renderer.snapshot)?;
                put_field(5, self.job_encoder.encode(submission, job, renderer.viewer), out); // job
                SUBMITTED_FIELD
            }
            FactKind::Submitted { .. } => QUEUED_FIELD,
            FactKind::Leased => {
                put_field(5, &*place().executor, out); // cluster_id
                put_field(6, &*place().pool, out); // pool
                LEASED_FIELD
            }
            FactKind::Pending { pod_uid } | FactKind::Running { pod_uid } => {
                let submission = renderer.last_submission.get(job, renderer.snapshot)?;
                let is_running = matches!(fact.kind, FactKind::Running { .. });
                put_field(5, &*place().executor, out); // cluster_id
                if pod_uid.is_empty() {
                    put_field(6, fact.run.digits(), out); // kubernetes_id
                } else {
                    put_field(6, pod_uid, out);
                }
                if is_running {
                    put_field(7, &*place().node, out); // node_name
                }
                // The node's name moves the later fields of a `running` event up by one.
                let shift = u32::from(is_running);
                put_field(8 + shift, pod_name(submission, job), out); // pod_name
                put_field(9 + shift, &submission.spec(job).namespace, out); // pod_namespace
                put_field(10 + shift, &*place().pool, out); // pool
                if is_running { RUNNING_FIELD } else { PENDING_FIELD }
            }
            FactKind::Succeeded => {
                put_field(5, &*place().executor, out); // cluster_id
                put_field(7, &*place().node, out); // node_name
                SUCCEEDED_FIELD
            }
            _ => return Ok(None),
        }))
    }
}

/// Encodes the `api.Job` that a `submitted` event holds.
#[derive(Default)]
struct JobEncoder {
    buffer: Vec<u8>,
    /// The submission that `requirements_by_shape` is about.
    submission: Option<RecordId>,
    /// Encoded resource requirements, by the index of their shape in the submission. Most jobs share theirs.
    requirements_by_shape: HashMap<u32, Vec<u8>>,
}

impl JobEncoder {
    fn encode(&mut self, submission: &Submission, id: JobId, viewer: &dyn Viewer) -> &[u8] {
        let submit = &submission.submit;
        let submitted = submission.job(id);
        let spec = submission.spec(id);
        let out = &mut self.buffer;
        out.clear();
        // The shortcut is for a job whose stored spec needs nothing added or filled in.
        let is_plain = !submission.is_individual(id)
            && submit.dependencies.is_empty()
            && submitted.not_before.is_none()
            && spec.services.is_empty()
            && spec.ingress.is_empty()
            && !spec.labels.values().chain(spec.annotations.values()).any(|value| is_template(value));
        if !is_plain {
            to_api_job(submission, id, viewer).encode(out).expect("the buffer grows");
            return out;
        }

        put_field(1, id.digits(), out); // id
        put_field(2, &submit.job_set, out); // job_set_id
        put_field(3, &submit.queue, out); // queue
        if submitted.priority != 0 {
            encoding::double::encode(4, &(submitted.priority as f64), out); // priority
        }
        if let Some(pod) = &spec.pod {
            encoding::message::encode(5, &*privacy::redact_pod_for(viewer, &submission.owner, id, pod), out); // pod_spec
        }
        encoding::message::encode(6, &Timestamp::from(submission.time), out); // created
        put_field(7, &spec.namespace, out); // namespace
        put_field(8, &submission.owner, out); // owner
        for (field, map) in [(9, &spec.labels), (10, &spec.annotations)] {
            let encode = encoding::string::encode;
            let length = encoding::string::encoded_len;
            encoding::btree_map::encode(encode, length, encode, length, field, map, out);
        }
        put_field(13, &submitted.client_id, out); // client_id
        encoding::string::encode_repeated(15, &submit.groups, out); // queue_ownership_user_groups
        put_field(20, &spec.scheduler, out); // scheduler

        if self.submission != Some(id.record()) {
            self.submission = Some(id.record());
            self.requirements_by_shape.clear();
        }
        let encode_requirements = || resource_requirements(&submit.shapes[submitted.shape as usize]).encode_to_vec();
        let requirements = self.requirements_by_shape.entry(submitted.shape).or_insert_with(encode_requirements);
        put_field_header(21, requirements.len(), out); // scheduling_resource_requirements
        out.extend_from_slice(requirements);
        if spec.queue_ttl_seconds != 0 {
            encoding::int64::encode(22, &spec.queue_ttl_seconds, out); // queue_ttl_seconds
        }
        out
    }
}

/// Writes a field that holds a string or an encoded message. An empty one is left out, as protobuf does with strings.
fn put_field(field: u32, bytes: impl AsRef<[u8]>, out: &mut Vec<u8>) {
    let bytes = bytes.as_ref();
    if !bytes.is_empty() {
        put_field_header(field, bytes.len(), out);
        out.extend_from_slice(bytes);
    }
}

/// Writes the number and the length of a field, whose bytes must follow.
fn put_field_header(field: u32, length: usize, out: &mut impl BufMut) {
    encode_key(field, WireType::LengthDelimited, out);
    encode_varint(length as u64, out);
}
