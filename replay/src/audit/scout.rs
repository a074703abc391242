//! Reads ahead of the fold: it checks the chain and the anchors, and notes which positions rounds have read.

use std::collections::BTreeMap;

use muster_ingester::chain::{Dispute, Seals, to_hex};
use muster_ingester::{Progress, REPEAT_WINDOW};
use muster_log::{Entry, Log, Reader};
use muster_model::Position;
use muster_proto::v1::{Record, record::Body};
use muster_scheduler::POLICY_VERSION;
use prost::Message;

use super::{Anchor, Check, Difference};
use crate::Error;

pub struct Scout {
    reader: Box<dyn Reader>,
    seals: Seals,
    base: Position,
    end: Position,
    /// Those that are still ahead, the nearest last.
    anchors: Vec<Anchor>,
    last_anchor: Position,
    reads: BTreeMap<Position, Read>,
    /// With the last position that is still worth auditing.
    difference: Option<(Position, Difference)>,
}

#[derive(Default)]
pub struct Read {
    pub last_round: Position,
    pub by_this_policy: bool,
}

fn span(check: Check, first: Position, last: Position, cause: String) -> Difference {
    Difference { check, first: first.min(last), last, job: None, field: "hash", cause }
}

impl Scout {
    pub fn new(log: &dyn Log, first: &Progress, end: Position, anchors: &[Anchor]) -> Result<Self, Error> {
        let (base, mut anchors) = (first.position, anchors.to_vec());
        anchors.sort_by(|one, other| other.cmp(one));
        let (reader, seals) = (log.read_after(base)?, Seals::after(first));
        let mut scout =
            Self { reader, seals, base, end, anchors, last_anchor: base, reads: BTreeMap::new(), difference: None };
        scout.check_anchors();
        Ok(scout)
    }

    pub fn read_through(&mut self, position: Position) -> Result<(), Error> {
        while self.difference.is_none() && self.seals.head().0 < position.min(self.end) {
            for entry in self.reader.next_known()? {
                if self.difference.is_none() && entry.position <= self.end {
                    self.take(&entry);
                }
            }
        }
        Ok(())
    }

    fn take(&mut self, entry: &Entry) {
        if let Err(Dispute { intact, seen, witness }) = self.seals.add(entry) {
            // The witness may itself be what was changed.
            let cause = format!(
                "one was changed, dropped, added or moved, since the writer of record {witness} had seen another journal up to position {seen}"
            );
            self.difference = Some((intact, span(Check::Chain, intact + 1, witness, cause)));
            return;
        }
        if Record::kind_of(&entry.bytes) == "round"
            && let Ok(Record { body: Some(Body::Round(round)), .. }) = Record::decode(&entry.bytes[..])
            && (self.base.max(entry.position.saturating_sub(REPEAT_WINDOW))..entry.position)
                .contains(&round.position_read)
        {
            let read = self.reads.entry(round.position_read).or_default();
            read.last_round = entry.position;
            read.by_this_policy |= round.policy_version == POLICY_VERSION;
        }
        self.check_anchors();
    }

    fn check_anchors(&mut self) {
        let (position, hash) = self.seals.head();
        while let Some((_, expected)) = self.anchors.pop_if(|(its, _)| *its == position) {
            if expected != hash {
                let cause =
                    format!("at position {position} it is {}, and {} was expected", to_hex(&hash), to_hex(&expected));
                self.difference = Some((position, span(Check::Anchor, self.last_anchor + 1, position, cause)));
                return;
            }
            self.last_anchor = position;
        }
    }

    pub fn take_read(&mut self, position: Position) -> Option<Read> {
        self.reads.remove(&position)
    }

    pub fn next_read(&self) -> Option<Position> {
        self.reads.keys().next().copied()
    }

    pub fn trusted_through(&self) -> Position {
        self.difference.as_ref().map_or(self.end, |(last, _)| *last)
    }

    pub fn sealed_through(&self) -> Position {
        self.seals.intact().max(self.last_anchor)
    }

    /// For a scout that has read all that it can.
    pub fn into_difference(self) -> Option<Difference> {
        let cut_short = |&(wanted, _): &Anchor| {
            span(
                Check::Anchor,
                self.end + 1,
                wanted,
                format!("the journal was cut short, since it ends at position {}", self.end),
            )
        };
        self.difference.map(|(_, difference)| difference).or(self.anchors.last().map(cut_short))
    }
}
