//! Copies the log's new records to the archive.
//!
//! Each pass starts from what it finds in the archive, and remembers nothing of how far an earlier one came. So any
//! number of replicas can do this, and any of them can be killed at any moment.

use std::sync::Arc;
use std::time::Duration;

use muster_ingester::chain;
use muster_log::archive::{Archive, ArchiveExtent, ArchiveManifest, ArchiveSpan};
use muster_log::{Error as LogError, Log};
use muster_model::Position;

use super::age::has_age;
use super::cutter::SpanCutter;
use super::fit::{check_manifest, newest_span};
use super::mender::SpanMender;
use crate::copy::progress_at_base;
use crate::error::Error;

/// Keeps one archive up to date with one log. Its calls block.
pub struct Archiver {
    archive: Archive,
    log: Arc<dyn Log>,
    /// The manifest that an archive of this journal has.
    manifest: ArchiveManifest,
    /// The tail is sealed when its first record is this old, if it is not full by then.
    sealing_age: Duration,
}

impl Archiver {
    /// Returns `None` while the journal is empty.
    pub fn new(archive: Archive, log: Arc<dyn Log>, sealing_age: Duration) -> Result<Option<Self>, Error> {
        let Some(identity) = chain::identity(&*log)? else { return Ok(None) };
        let manifest = ArchiveManifest::new(identity, log.base(), progress_at_base(&*log)?.hash);
        Ok(Some(Self { archive, log, manifest, sealing_age }))
    }

    /// Archives all that the log has now. `on_progress` gets each position through which the archive is known to go.
    pub fn copy_out(&self, mut on_progress: impl FnMut(Position)) -> Result<ArchiveExtent, Error> {
        loop {
            if let Some(extent) = self.try_to_copy_out(&mut on_progress)? {
                return Ok(extent);
            }
        }
    }

    /// Returns `None` if another replica has written a span first. The next attempt checks it and goes on from it.
    fn try_to_copy_out(&self, on_progress: &mut impl FnMut(Position)) -> Result<Option<ArchiveExtent>, Error> {
        let Self { archive, log, manifest, .. } = self;
        let found_manifest = archive.manifest()?;
        if let Some(found) = &found_manifest {
            check_manifest(archive, found, &manifest.identity, manifest.base)?;
        }
        let found = archive.extent(manifest.base)?;
        let (newest, is_damaged) = match newest_span(archive, &**log, found) {
            Err(Error::Log(damage @ LogError::ArchiveDamaged { .. })) => {
                tracing::warn!("{damage}; archiving its newest records again");
                (None, true)
            }
            newest => (newest?, false),
        };
        let hash = match newest {
            Some(span) if span.first <= found.sealed_through + 1 => span.hash_at(found.sealed_through),
            _ => self.mender(found).hash_at(found.sealed_through)?,
        };
        if found_manifest.is_none() {
            self.claim()?;
        }
        on_progress(if is_damaged { found.sealed_through } else { found.end });

        let end = log.end()?;
        let mut sealed_through = found.sealed_through;
        let mut cutter = SpanCutter::after(&**log, sealed_through, hash)?;
        while sealed_through < end {
            let span = cutter.next_span(end)?;
            // Sealing also replaces a damaged file, be it a sealed span or a tail.
            if !is_damaged && !span.is_full() && !has_age(span.entries[0].time, self.sealing_age) {
                if span.last() > found.end && !archive.write_tail(&span)? {
                    return Ok(None);
                }
                break;
            }
            if !archive.seal(&span)? || !archive.write_tail(&ArchiveSpan::after(span.last(), span.hash))? {
                return Ok(None);
            }
            sealed_through = span.last();
            on_progress(sealed_through);
        }
        if is_damaged && found.end > found.sealed_through {
            metrics::counter!("muster_archive_mended_spans_total").increment(1);
        }
        on_progress(end);
        Ok(Some(ArchiveExtent { sealed_through, end }))
    }

    /// Makes an archive without a manifest this journal's. The manifest comes last, so that it vouches for the rest.
    fn claim(&self) -> Result<(), Error> {
        self.copy_base_checkpoint()?;
        let claimed = self.archive.claim(&self.manifest)?;
        check_manifest(&self.archive, &claimed, &self.manifest.identity, self.manifest.base)
    }

    /// Makes sure that the archive has the checkpoint with which the journal begins, if there is one.
    pub(super) fn copy_base_checkpoint(&self) -> Result<(), Error> {
        if self.manifest.base > 0 {
            self.archive.write_base_checkpoint(&mut self.log.base_checkpoint()?)?;
        }
        Ok(())
    }

    /// Makes a log that has dropped records name this archive, which must have caught up with it.
    pub fn link_log(&self) -> Result<(), Error> {
        if self.log.dropped_through()? > self.manifest.base {
            self.log.drop_through(self.manifest.base, &self.archive.link()?)?;
        }
        Ok(())
    }

    pub(super) fn mender(&self, extent: ArchiveExtent) -> SpanMender<'_> {
        let Self { archive, log, manifest, .. } = self;
        SpanMender { archive, log: &**log, manifest, sealed_through: extent.sealed_through }
    }
}
