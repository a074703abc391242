//! Reads the archive's sealed spans in turn, round and round, so that damage is found before somebody needs them.

use muster_ingester::chain::Hash;
use muster_log::archive::ArchiveExtent;
use muster_model::Position;

use super::archiver::Archiver;
use crate::error::Error;

/// How far the reading has come.
pub struct ArchiveScrub {
    /// The next span to read is the one with this position.
    position: Position,
    /// The journal's hash before that span, unless it is the first that is read.
    hash: Option<Hash>,
}

impl ArchiveScrub {
    pub fn starting_at(position: Position) -> Self {
        Self { position, hash: None }
    }

    /// Checks the next span, and mends it if it can. One that stays damaged is checked again, and so stays reported.
    pub fn step(&mut self, archiver: &Archiver, extent: ArchiveExtent) -> Result<(), Error> {
        let mender = archiver.mender(extent);
        let base = mender.manifest.base;
        if self.position <= base || self.position > extent.sealed_through {
            *self = Self { position: base + 1, hash: Some(mender.manifest.base_hash) };
        }
        if self.position > extent.sealed_through {
            return Ok(());
        }
        let span = mender.span_with(self.position)?;
        if self.hash.is_some_and(|hash| hash != span.hash_at(self.position - 1)) {
            return Err(mender.archive.broken_link(span.first).into());
        }
        *self = Self { position: span.last() + 1, hash: Some(span.hash) };
        Ok(())
    }
}
