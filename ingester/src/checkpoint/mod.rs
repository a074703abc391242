//! A checkpoint is the whole state as one file. A replica can start from one without folding the journal from its first
//! record, and one stands at the start of a journal that was made from a state.
//!
//! A checkpoint holds no row or key. It is a heading with the state's progress, followed by entries, which are the
//! protobuf messages of `proto/schema/muster/state/checkpoint.proto`. So when the layout of the tables changes, every
//! earlier checkpoint still opens.
//!
//! - `tables.rs` turns tables into entries and entries into tables, and is the place to start. It leaves submissions to
//!   `submissions.rs`, and single rows to `convert/`.
//! - `stream.rs` turns entries into bytes and back.
//! - `replace.rs` puts a newly built state in the place of a directory.
//! - `format_7/` gives the same entries from what release 0.1.0 wrote, which was raw rows.

mod convert;
mod entries;
mod errors;
pub(crate) mod format_7;
mod replace;
mod stream;
mod submissions;
mod tables;
#[cfg(test)]
mod tests;

use std::io::{Read, Write};
use std::path::Path;

use muster_proto::state;
use prost::Message;

use self::convert::progress::import_progress;
use self::errors::{unreadable, unwritable};
pub use self::replace::finish_replacing;
use self::replace::replace_state;
use self::stream::EntryWriter;
use crate::constants::NEWEST_LEVEL;
use crate::error::Error;
use crate::store::Snapshot;
use crate::store::rows::Progress;

/// Every checkpoint starts with these bytes, and then its format as four bytes.
const MAGIC: &[u8] = b"muster state image\n";

/// The format that this release writes. New kinds of entries and new fields need no new number.
const FORMAT: u32 = 8;

impl Snapshot {
    /// Writes this state as a checkpoint.
    pub fn write_checkpoint(&self, mut out: impl Write) -> Result<(), Error> {
        let heading = state::Progress::from(&self.progress).encode_to_vec();
        out.write_all(&[MAGIC, &FORMAT.to_be_bytes()].concat()).map_err(unwritable)?;
        let mut writer = EntryWriter::begin(&mut out, &heading)?;
        tables::export_tables(self, &mut |entry| writer.add(entry))?;
        writer.finish()
    }
}

/// A checkpoint whose heading has been read, and whose entries have not.
pub struct Checkpoint<R> {
    /// How far the fold had come when the checkpoint was written.
    pub progress: Progress,
    format: u32,
    /// The heading's bytes, against which the rest is checked.
    heading: Vec<u8>,
    rest: R,
}

impl<R: Read> Checkpoint<R> {
    /// Reads the heading. Fails for a format or a format level that only a later release knows.
    pub fn open(mut bytes: R) -> Result<Self, Error> {
        let mut start = [0; MAGIC.len() + 4];
        bytes.read_exact(&mut start).map_err(unreadable)?;
        let format = start.strip_prefix(MAGIC).and_then(|format| format.try_into().ok()).map(u32::from_be_bytes);
        let format = format.ok_or_else(|| unreadable("it does not start as one"))?;
        if format != FORMAT && format != format_7::FORMAT {
            return Err(unreadable(format_args!("it has format {format}, which this release does not know")));
        }
        let heading = stream::read_part(&mut bytes)?;
        let progress = match format {
            FORMAT => state::Progress::decode(&heading[..]).ok(),
            _ => format_7::decode_progress(&heading).ok(),
        };
        let progress = progress.and_then(import_progress).ok_or_else(|| unreadable("its heading is damaged"))?;
        if progress.level > NEWEST_LEVEL {
            return Err(Error::NewerLevel { position: progress.position, level: progress.level });
        }
        Ok(Self { progress, format, heading, rest: bytes })
    }

    /// Whether release 0.1.0, which folds only format level 1, can read this checkpoint.
    pub fn is_readable_at_level_1(&self) -> bool {
        self.format == format_7::FORMAT
    }

    /// Replaces `directory` with the checkpoint's state. After an error, the directory is as it was.
    pub fn restore(mut self, directory: &Path) -> Result<(), Error> {
        replace_state(directory, self.progress, |sink| match self.format {
            FORMAT => stream::read_entries(&mut self.rest, &self.heading, sink),
            _ => format_7::read_checkpoint(&mut self.rest, &self.heading, directory, sink),
        })
    }
}
