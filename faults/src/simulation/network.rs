//! The log and the other topics. An append may be late, lost or repeated, and the whole log may be away.

use std::collections::BTreeMap;

use muster_ingester::events::Bookmark;
use muster_ingester::{Author, Progress, encode_record};
use muster_log::Entry;
use muster_model::{Position, RecordId, Time};
use muster_proto::api::JobSubmitRequest;
use muster_proto::v1::{Mark, Record, claim::Duty, record::Body};
use prost::Message;
use rand::prelude::*;

use super::replica::Replica;
use super::{Fence, World};

pub const PARTITIONS: usize = 2;

#[derive(Default)]
pub struct Network {
    /// As the replicas fold it.
    pub journal: Vec<Entry>,
    /// As it was written, which differs only while a fence is out.
    pub written: Vec<Entry>,
    /// By when they land.
    appends: BTreeMap<(Time, u64), bytes::Bytes>,
    appends_made: u64,
    pub away_until: Time,
    /// An unusable message is absent.
    pub submit_topic: [Vec<Option<JobSubmitRequest>>; PARTITIONS],
    /// The publisher's, as committed.
    pub cursor: Bookmark,
    /// Raised by each publisher that starts.
    pub producer_epoch: u32,
    /// The last record that had events or a receipt.
    pub last_eventful: Position,
    /// What the fold would compare a record with.
    epoch: Position,
    marks: [Option<Mark>; PARTITIONS],
}

impl Network {
    pub fn is_quiet(&self) -> bool {
        self.appends.is_empty()
    }
}

impl World {
    pub(super) fn log_is_up(&self) -> bool {
        self.now >= self.network.away_until
    }

    fn record_id(&mut self) -> RecordId {
        RecordId(self.random.random::<u128>() << 32)
    }

    /// The records with which the journal starts.
    pub(super) fn begin(&mut self, writer: &Replica, bodies: Vec<Body>) {
        self.network.cursor = Bookmark::after(0);
        for body in bodies {
            let bytes = encode_record(self.record_id(), &writer.state().progress, "", body);
            self.land(bytes);
        }
    }

    pub(super) fn append(&mut self, seen: &Progress, author: Author, body: Body) -> RecordId {
        let id = self.record_id();
        let bytes = encode_record(id, seen, author, body);
        let copies =
            if self.strikes("lost append", 0.02) { 0 } else { 1 + usize::from(self.strikes("repeated append", 0.05)) };
        for copy in 0..copies {
            let lands = if copy > 0 || self.strikes("late append", 0.05) { self.within(0..6000) } else { self.now };
            self.network.appends_made += 1;
            self.network.appends.insert((lands, self.network.appends_made), bytes.clone());
        }
        id
    }

    pub(super) fn land_appends(&mut self) {
        if self.log_is_up() && self.strikes("outage", if self.only_outages { 0.01 } else { 0.001 }) {
            self.network.away_until = self.within(500..2 * super::LEASE_TIMEOUT);
        }
        while let Some(first) = self.network.appends.first_entry().filter(|first| first.key().0 <= self.now) {
            let bytes = first.remove();
            if self.log_is_up() {
                self.land(bytes);
            }
        }
    }

    fn land(&mut self, bytes: bytes::Bytes) {
        let entry = Entry { position: self.network.journal.len() as u64 + 1, time: self.now.0, bytes };
        let bytes = self.without.map_or_else(|| entry.bytes.clone(), |fence| self.past_the_fence(fence, &entry));
        self.network.journal.push(Entry { bytes, ..entry });
        self.network.written.push(entry);
    }

    /// The fold has no switch for a fence, so each record is changed into one that the fence lets through.
    fn past_the_fence(&mut self, fence: Fence, entry: &Entry) -> bytes::Bytes {
        let (fresh_id, network) = (self.record_id(), &mut self.network);
        let mut record = Record::decode(&entry.bytes[..]).expect("the simulation wrote it");
        match (fence, &mut record.body, &mut record.source) {
            (_, Some(Body::Claim(claim)), _)
                if claim.duty() == Duty::Scheduler && claim.succeeds == Some(network.epoch) =>
            {
                network.epoch = entry.position;
            }
            (Fence::Epoch, Some(Body::Round(round)), _) => round.epoch = network.epoch,
            (Fence::SourceChain, _, Some(source)) => {
                source.previous = std::mem::replace(&mut network.marks[source.partition as usize], source.mark);
            }
            (Fence::RecordId, ..) if network.written.iter().any(|earlier| earlier.bytes == entry.bytes) => {
                record.id = Some(fresh_id.into());
            }
            _ => {}
        }
        record.encode_to_vec().into()
    }
}
