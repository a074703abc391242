//! Finds out whether an archive holds the same journal as a log, so that nothing is ever added to another's.
//!
//! Two journals differ in their first record. A journal and a restore of it share that, so the archive's last record is
//! compared too. That is enough, since each record has a random id and the hash of the journal before it.

use muster_ingester::chain;
use muster_log::Log;
use muster_log::archive::{Archive, ArchiveExtent, ArchiveManifest, ArchiveSpan};
use muster_model::Position;

use crate::error::Error;

/// Fails unless the log goes on from what the archive has. An empty archive fits any log.
pub fn check_archive(archive: &Archive, log: &dyn Log) -> Result<(), Error> {
    let Some(manifest) = archive.manifest()? else { return Ok(()) };
    let identity = chain::identity(log)?.ok_or_else(|| Error::OnlyArchiveLeft(archive.location().into()))?;
    check_manifest(archive, &manifest, &identity, log.base())?;
    newest_span(archive, log, archive.extent(manifest.base)?).map(drop)
}

/// Fails unless the manifest is that of the journal with this identity and base.
pub fn check_manifest(
    archive: &Archive,
    manifest: &ArchiveManifest,
    identity: &chain::Hash,
    base: Position,
) -> Result<(), Error> {
    if manifest.identity != *identity {
        return Err(Error::ForeignArchive(archive.location().into()));
    }
    if manifest.base != base {
        return Err(forked(archive, format!("it begins after position {}, and the log after {base}", manifest.base)));
    }
    Ok(())
}

/// Returns the span with the archive's last record, if there is one. Fails unless the log has that record too.
pub fn newest_span(archive: &Archive, log: &dyn Log, extent: ArchiveExtent) -> Result<Option<ArchiveSpan>, Error> {
    let log_end = log.end()?;
    if extent.end > log_end {
        return Err(forked(archive, format!("it goes up to position {}, and the log ends at {log_end}", extent.end)));
    }
    if extent.end <= log.base() {
        return Ok(None);
    }
    let span = archive.span_with(extent.end)?;
    check_same_record(archive, &span, log, extent.end)?;
    Ok(Some(span))
}

/// Fails unless the span and the log have the same record at `position`.
pub fn check_same_record(
    archive: &Archive,
    span: &ArchiveSpan,
    log: &dyn Log,
    position: Position,
) -> Result<(), Error> {
    if span.entry(position) == Some(&log.entry_at(position)?) {
        return Ok(());
    }
    Err(forked(archive, format!("record {position} differs")))
}

pub fn forked(archive: &Archive, cause: String) -> Error {
    Error::ForkedArchive { location: archive.location().into(), cause }
}
