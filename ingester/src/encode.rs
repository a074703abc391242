//! Wraps a record's body in what every record carries, and encodes the record for the log.

use bytes::Bytes;
use muster_model::quantity::UNIT;
use muster_model::resources::PODS;
use muster_model::{RecordId, Time, matching};
use muster_proto::v1::{Basis, Record, Source, record::Body};
use prost::Message;

use crate::constants::NEWEST_LEVEL;
use crate::store::rows::Progress;

/// On whose behalf a record is written. The default is for Muster's own records.
#[derive(Clone, Default)]
pub struct Author {
    /// The user who asked for the record.
    pub principal: String,
    /// The message of a submit topic that the record was made from, if any.
    pub source: Option<Source>,
    /// The record repeats one from a lost part of the journal, whose events and receipt are on the topics already.
    pub is_already_published: bool,
    /// What the record was decided on, if it holds one of Muster's own decisions.
    pub basis: Option<Box<Basis>>,
}

impl From<&str> for Author {
    fn from(principal: &str) -> Self {
        Self { principal: principal.to_owned(), ..Default::default() }
    }
}

/// Encodes a record whose writer has folded up to `seen`, and trusts the log's clock. The record gets the journal's
/// format level, and vouches for the running hash at `seen`.
pub fn encode_record(id: RecordId, seen: &Progress, author: impl Into<Author>, body: Body) -> Bytes {
    encode_record_at(None, id, seen, author.into(), body)
}

/// Like [`encode_record`], with the time of the writer's steady clock, by which the fold notices a jump of the log's.
pub fn encode_record_at(time: Option<Time>, id: RecordId, seen: &Progress, author: Author, mut body: Body) -> Bytes {
    if seen.level == 1 {
        keep_to_level_1(&mut body);
    }
    let Author { principal, source, is_already_published, basis } = author;
    let record = Record {
        level: seen.level,
        id: Some(id.into()),
        seen_position: seen.position,
        seen_hash: seen.hash.to_vec(),
        principal,
        source,
        writer_level: NEWEST_LEVEL,
        writer_time: time.map(|time| time.0),
        already_published: is_already_published,
        basis,
        body: Some(body),
    };
    record.encode_to_vec().into()
}

/// Takes out what the replicas of release 0.1.0 would not place jobs by, since all replicas must decide alike. That
/// release counts a pod slot as one more request, and takes a PreferNoSchedule taint for a bar.
fn keep_to_level_1(body: &mut Body) {
    match body {
        Body::Submit(submit) => {
            for shape in &mut submit.shapes {
                if std::mem::take(&mut shape.needs_pod_slot) {
                    shape.requests.insert(PODS.into(), UNIT);
                }
                shape.admitted_under = 0;
                shape.constraints = None;
            }
        }
        Body::NodeChanges(changes) => {
            for node in &mut changes.put {
                node.taints.retain(|taint| !matching::is_soft(taint));
            }
        }
        _ => {}
    }
}
