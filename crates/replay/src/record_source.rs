//! Reads records for a replayer, checks their hash chain and decodes them. None of that needs the state, so for a long
//! replay it is done on another thread, a little ahead of the fold.

use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{self, JoinHandle};

use muster_ingester::Progress;
use muster_ingester::chain::{ChainMismatch, ChainVerifier, Hash};
use muster_log::{Log, LogEntry, LogReader};
use muster_model::Position;
use muster_proto::v1::Record;
use prost::{DecodeError, Message};

use crate::error::Error;

/// How many of the log's batches may wait for the fold.
const BATCHES_AHEAD: usize = 2;

/// A record that is ready to be folded.
pub struct DecodedEntry {
    pub entry: LogEntry,
    /// The running hash after the record, unless the record contradicts the chain.
    pub hash: Result<Hash, ChainMismatch>,
    pub record: Result<Record, DecodeError>,
}

/// The records that follow a state, in order.
pub struct RecordSource {
    /// This is `None` while the other thread has it.
    decoder: Option<RecordDecoder>,
    read_ahead: Option<ReadAhead>,
}

struct RecordDecoder {
    reader: Box<dyn LogReader>,
    chain: ChainVerifier,
}

struct ReadAhead {
    batches: Receiver<Result<Vec<DecodedEntry>, Error>>,
    thread: JoinHandle<RecordDecoder>,
}

impl RecordSource {
    pub fn after(log: &dyn Log, start: &Progress) -> Result<Self, Error> {
        let decoder = RecordDecoder { reader: log.read_after(start.position)?, chain: ChainVerifier::after(start) };
        Ok(Self { decoder: Some(decoder), read_ahead: None })
    }

    /// Has another thread prepare the records up to `through`, which the log must have.
    pub fn read_ahead(&mut self, through: Position) {
        let Some(mut decoder) = self.decoder.take() else { return };
        let (sender, batches) = sync_channel(BATCHES_AHEAD);
        let thread = thread::spawn(move || {
            while decoder.chain.head().0 < through {
                let batch = decoder.next_batch();
                let has_failed = batch.is_err();
                if sender.send(batch).is_err() || has_failed {
                    break;
                }
            }
            decoder
        });
        self.read_ahead = Some(ReadAhead { batches, thread });
    }

    /// Returns at least one record or fails. It is for a caller who knows that the log has more.
    pub fn next_batch(&mut self) -> Result<Vec<DecodedEntry>, Error> {
        if let Some(batch) = self.read_ahead.as_ref().and_then(|ahead| ahead.batches.recv().ok()) {
            return batch;
        }
        self.end_read_ahead();
        self.decoder.as_mut().expect("the thread that read ahead did not panic").next_batch()
    }

    fn end_read_ahead(&mut self) {
        if let Some(ReadAhead { batches, thread }) = self.read_ahead.take() {
            drop(batches);
            self.decoder = thread.join().ok();
        }
    }
}

impl Drop for RecordSource {
    /// The thread must not outlive the log's owner.
    fn drop(&mut self) {
        self.end_read_ahead();
    }
}

impl RecordDecoder {
    fn next_batch(&mut self) -> Result<Vec<DecodedEntry>, Error> {
        let decode = |entry: LogEntry| {
            let hash = self.chain.add(&entry).map(|()| self.chain.head().1);
            DecodedEntry { hash, record: Record::decode(&entry.bytes[..]), entry }
        };
        Ok(self.reader.next_nonempty_batch()?.into_iter().map(decode).collect())
    }
}
