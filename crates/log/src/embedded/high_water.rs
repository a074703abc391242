//! The embedded log's high-water mark: a small file beside RocksDB's own that holds the slot (the number) of the last
//! record which was acknowledged to a writer.
//!
//! RocksDB cannot say by itself that acknowledged records are gone. In its write-ahead log and its manifest, a length
//! that was damaged looks exactly like a last write that a crash cut short, and a file that ends between two records
//! looks whole. `TolerateCorruptedTailRecords` then drops the rest without a word, and `AbsoluteConsistency` would
//! refuse to open after any real crash. With the mark, a log that has lost something is simply one that ends too early.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::Error;

pub const FILE_NAME: &str = "ACKNOWLEDGED";

/// The mark is written after each group of records is durable and before any of them is acknowledged, so it is exact
/// after a crash of the process. Syncing it each time would double the cost of an append, so after a power failure it
/// may be a moment behind. It is never ahead.
pub struct HighWaterMark(File);

impl HighWaterMark {
    /// Returns the last acknowledged slot, or `None` for a log without a mark, as release 0.1.0 left them.
    pub fn read(directory: &Path) -> Result<Option<u64>, Error> {
        let path = directory.join(FILE_NAME);
        match std::fs::read(&path) {
            Ok(bytes) => decode(&bytes).map(Some).ok_or_else(|| Error::Damaged(format!("{FILE_NAME} is unreadable"))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::Unavailable(format!("cannot read {}: {error}", path.display()))),
        }
    }

    /// Writes a new mark. The file appears whole or not at all.
    pub fn create(directory: &Path, slot: u64) -> io::Result<Self> {
        let partial = directory.join(FILE_NAME).with_extension("partial");
        let mut file = File::create(&partial)?;
        file.write_all(&encode(slot))?;
        file.sync_data()?;
        std::fs::rename(partial, directory.join(FILE_NAME))?;
        Ok(Self(file))
    }

    /// Moves the mark to `slot`, without syncing it.
    pub fn raise(&self, slot: u64) -> io::Result<()> {
        self.0.write_all_at(&encode(slot), 0)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }
}

/// The file holds the slot and its complement, twice, so that one damaged byte is both noticed and survived.
pub fn encode(slot: u64) -> Vec<u8> {
    [slot, !slot, slot, !slot].map(u64::to_be_bytes).concat()
}

pub fn decode(bytes: &[u8]) -> Option<u64> {
    let numbers: Vec<_> = bytes.as_chunks().0.iter().copied().map(u64::from_be_bytes).collect();
    numbers.as_chunks().0.iter().find(|&&[slot, complement]| slot == !complement).map(|&[slot, _]| slot)
}
