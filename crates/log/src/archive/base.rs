//! Keeps in the archive the checkpoint with which a journal begins, if that journal was made from a state.
//!
//! The checkpoint is cut into parts, so that no call to the store takes long. It has checksums of its own.

use std::io::{self, Read};

use bytes::{Buf, Bytes};

use super::folder::ArchiveFolder;
use crate::Error;

/// The last part is the first that is shorter than this.
const PART_BYTES: usize = 8 << 20;

fn part_path(number: u64) -> String {
    format!("base/{number:010}.part")
}

/// Writes each part that is absent or wrong, and reads it back.
pub fn write(folder: &ArchiveFolder, checkpoint: &mut dyn Read) -> Result<(), Error> {
    for number in 0.. {
        let mut part = Vec::new();
        Read::take(&mut *checkpoint, PART_BYTES as u64).read_to_end(&mut part)?;
        let part = Bytes::from(part);
        if folder.read(&part_path(number))?.as_ref() != Some(&part) {
            folder.replace(&part_path(number), part.clone())?;
        }
        if part.len() < PART_BYTES {
            break;
        }
    }
    Ok(())
}

pub fn read(folder: &ArchiveFolder) -> Result<Box<dyn Read + Send>, Error> {
    let mut parts = CheckpointParts { folder: folder.clone(), next_part: Some(0), unread: Bytes::new() };
    parts.fetch_if_drained()?;
    Ok(Box::new(parts))
}

/// Joins the parts of the base's checkpoint.
struct CheckpointParts {
    folder: ArchiveFolder,
    /// This is `None` after the last part.
    next_part: Option<u64>,
    unread: Bytes,
}

impl CheckpointParts {
    fn fetch_if_drained(&mut self) -> Result<(), Error> {
        if let Some(number) = self.next_part.filter(|_| self.unread.is_empty()) {
            let path = part_path(number);
            let missing = || self.folder.damaged(format_args!("{path} is missing"));
            self.unread = self.folder.read(&path)?.ok_or_else(missing)?;
            self.next_part = (self.unread.len() == PART_BYTES).then_some(number + 1);
        }
        Ok(())
    }
}

impl Read for CheckpointParts {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fetch_if_drained().map_err(io::Error::other)?;
        (&mut self.unread).reader().read(buffer)
    }
}
