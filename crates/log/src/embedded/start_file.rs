//! The two files beside RocksDB's own that say where the embedded log starts, once it has dropped records.
//!
//! The first row would not tell. Rows may be gone through damage, and a reader in another process can still see rows
//! that were deleted long ago.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use super::high_water::{decode, encode};
use crate::Error;

/// This holds the start note.
pub const NOTE: &str = "START";

/// This holds the last slot that was dropped, in the same form as the high-water mark.
pub const DROPPED: &str = "DROPPED";

pub fn read(directory: &Path, name: &str) -> io::Result<Option<Vec<u8>>> {
    match fs::read(directory.join(name)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        content => content.map(Some),
    }
}

/// Replaces a file. The new one appears whole or not at all, and is durable when this returns.
pub fn write(directory: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    let partial = directory.join(name).with_extension("partial");
    let mut file = File::create(&partial)?;
    file.write_all(content)?;
    file.sync_data()?;
    fs::rename(partial, directory.join(name))?;
    File::open(directory)?.sync_all()
}

/// Returns the last slot that has been dropped, or 0.
pub fn dropped_through(directory: &Path) -> Result<u64, Error> {
    let unreadable = || Error::Damaged(format!("{DROPPED} is unreadable"));
    read(directory, DROPPED)?.map_or(Ok(0), |content| decode(&content).ok_or_else(unreadable))
}

pub fn set_dropped_through(directory: &Path, slot: u64) -> io::Result<()> {
    write(directory, DROPPED, &encode(slot))
}
