//! Reads a log in order, and hands its records out as spans.

use std::collections::VecDeque;

use muster_ingester::chain::Hash;
use muster_log::archive::ArchiveSpan;
use muster_log::{Error, Log, LogEntry, LogReader};
use muster_model::Position;

/// Makes consecutive spans from a log's records.
pub struct SpanCutter {
    reader: Box<dyn LogReader>,
    /// The records that have been read and are in no span yet.
    pending: VecDeque<LogEntry>,
    /// The position at which the last span ended.
    position: Position,
    /// The journal's hash there.
    hash: Hash,
}

impl SpanCutter {
    /// Starts after `position`, at which the journal has this hash.
    pub fn after(log: &dyn Log, position: Position, hash: Hash) -> Result<Self, Error> {
        Ok(Self { reader: log.read_after(position)?, pending: VecDeque::new(), position, hash })
    }

    /// Returns the next span. It ends at `last`, which the log must have, or earlier if it is full.
    pub fn next_span(&mut self, last: Position) -> Result<ArchiveSpan, Error> {
        let mut span = ArchiveSpan::after(self.position, self.hash);
        while span.last() < last && !span.is_full() {
            match self.pending.pop_front() {
                Some(entry) => span.push(entry),
                None => self.pending = self.reader.next_nonempty_batch()?.into(),
            }
        }
        self.position = span.last();
        self.hash = span.hash;
        Ok(span)
    }
}
