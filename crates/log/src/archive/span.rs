//! A span is a run of consecutive records as one file, between the journal's hashes before and after them.
//!
//! The second hash follows from the first and the records, so it is also the file's checksum.

use std::io::Read;

use bytes::{Buf, BufMut, Bytes};

use crate::chain::{ChainHash, extend_chain};
use crate::{LogEntry, MAX_RECORD_BYTES};

const MAGIC: &[u8] = b"muster span 1\n";

/// A span takes no further record once it has this size, before compression.
const FULL_BYTES: usize = 8 << 20;

/// Each record is preceded by its time and its length.
const FRAMING_BYTES: usize = size_of::<i64>() + size_of::<u32>();

const COMPRESSION_LEVEL: i32 = 3;

/// No span reaches across a multiple of this many positions. So a position tells which folder has its span.
pub(super) const POSITIONS_PER_FOLDER: u64 = 100_000;

/// Consecutive records of the journal. There may be none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArchiveSpan {
    /// The position of the first record.
    pub first: u64,
    /// The journal's hash before the first record.
    pub previous_hash: ChainHash,
    /// The journal's hash after the last record.
    pub hash: ChainHash,
    pub entries: Vec<LogEntry>,
    size: usize,
}

impl ArchiveSpan {
    /// Returns an empty span that follows the position at which the journal has this hash.
    pub fn after(position: u64, hash: ChainHash) -> Self {
        Self { first: position + 1, previous_hash: hash, hash, entries: Vec::new(), size: 0 }
    }

    /// Returns the position of the last record, which is the one before `first` if there is none.
    pub fn last(&self) -> u64 {
        self.first + self.entries.len() as u64 - 1
    }

    pub fn is_full(&self) -> bool {
        self.size >= FULL_BYTES || !self.entries.is_empty() && self.last().is_multiple_of(POSITIONS_PER_FOLDER)
    }

    /// Adds the record that follows the last.
    pub fn push(&mut self, entry: LogEntry) {
        assert_eq!(entry.position, self.last() + 1, "a span has no gap");
        self.hash = extend_chain(&self.hash, &entry);
        self.size += FRAMING_BYTES + entry.bytes.len();
        self.entries.push(entry);
    }

    pub fn entry(&self, position: u64) -> Option<&LogEntry> {
        self.entries.get(position.checked_sub(self.first)? as usize)
    }

    /// Returns the journal's hash at a position from the one before the span up to its last.
    pub fn hash_at(&self, position: u64) -> ChainHash {
        if position == self.last() {
            return self.hash;
        }
        let entries = self.entries.iter().take_while(|entry| entry.position <= position);
        entries.fold(self.previous_hash, |hash, entry| extend_chain(&hash, entry))
    }

    pub(super) fn encode(&self) -> Bytes {
        let mut records = Vec::with_capacity(self.size);
        for entry in &self.entries {
            records.put_i64(entry.time);
            records.put_u32(entry.bytes.len() as u32);
            records.put_slice(&entry.bytes);
        }
        let compressed = zstd::bulk::compress(&records, COMPRESSION_LEVEL).expect("compression in memory succeeds");
        [MAGIC, &self.first.to_be_bytes()[..], &self.previous_hash[..], &self.hash[..], &compressed[..]].concat().into()
    }

    /// Returns `None` unless the file is a whole span that begins at `first` and agrees with its own hash.
    pub(super) fn decode(file: &[u8], first: u64) -> Option<Self> {
        let rest = file.strip_prefix(MAGIC)?.strip_prefix(&first.to_be_bytes()[..])?;
        let (previous_hash, rest) = rest.split_first_chunk::<32>()?;
        let (hash, compressed) = rest.split_first_chunk::<32>()?;
        let mut records = Vec::new();
        let largest = (FULL_BYTES + FRAMING_BYTES + MAX_RECORD_BYTES) as u64;
        zstd::Decoder::with_buffer(compressed).ok()?.take(largest).read_to_end(&mut records).ok()?;

        let mut records = Bytes::from(records);
        let mut span = Self::after(first.checked_sub(1)?, *previous_hash);
        while !records.is_empty() {
            let time = records.try_get_i64().ok()?;
            let length = Some(records.try_get_u32().ok()? as usize).filter(|&length| length <= records.len())?;
            span.push(LogEntry { position: span.last() + 1, time, bytes: records.split_to(length) });
        }
        (span.hash == *hash).then_some(span)
    }
}
