//! Makes a new log from an archive, in place of one that was lost.
//!
//! The new log is a copy that may be behind, like any backup, so a server that starts on it recovers first.

use std::time::Duration;

use muster_ingester::Progress;
use muster_log::archive::{Archive, ArchiveLog};
use muster_log::{AccessMode, Error as LogError, Log};
use muster_model::{Position, require};

use super::age::has_age;
use crate::copy::{Copied, Destination, copy, progress_at_base, report_to, visit_records};
use crate::error::Error;

/// What to take from an archive.
pub struct ArchiveRestore<'a> {
    pub archive: &'a Archive,
    /// The position at which the new journal ends. The archive must go that far.
    pub through: Position,
    /// With this, older records stay in the archive, and the new log reads them there as if it had dropped them.
    pub retention: Option<Duration>,
}

/// Checks the records that are to be copied, copies them, and reads the copy back. For each of the three, `on_progress`
/// gets the position reached and the position to reach.
pub fn restore_from_archive(
    restore: &ArchiveRestore,
    destination: &Destination,
    mut on_progress: impl FnMut(Position, Position),
) -> Result<Copied, Error> {
    let ArchiveRestore { archive, through, retention } = *restore;
    let source = ArchiveLog::open(archive.clone())?.ending_at(through);
    let base = progress_at_base(&source)?;
    let end = source.end()?;
    require!(through <= end, "the archive ends at position {end}, before {through}");
    require!(through >= base.position.max(1), "the archive has nothing up to position {through}");
    let left_in_archive = retention.and_then(|retention| last_to_leave(archive, base.position, through, retention));
    let start = left_in_archive.as_ref().unwrap_or(&base);

    // A log that has been begun must be deleted by hand, so any damage should show before that.
    let mut sound_through = start.position;
    let checked = visit_records(&source, start, through, |entries| {
        sound_through += entries.len() as u64;
        on_progress(sound_through, through);
        Ok(())
    });
    let checked = checked.map_err(|error| match error {
        Error::Log(damage @ LogError::ArchiveDamaged { .. }) => Error::RestoreMeetsDamage { damage, sound_through },
        error => error,
    })?;
    if left_in_archive.is_none() {
        return copy(&source, None, None, destination, on_progress);
    }

    let Destination { location, data, settings, .. } = *destination;
    let mut writer = location.begin_after_archive(data, settings, archive.link()?, start.position, through)?;
    visit_records(&source, start, through, |entries| {
        on_progress(entries[0].position, through);
        Ok(writer.write(entries)?)
    })?;
    drop(writer);
    let restored = location.open_with(data, AccessMode::Read, settings)?;
    if visit_records(&*restored, start, through, report_to(&mut on_progress, through))? != checked {
        return Err(Error::BadCopy);
    }
    Ok(Copied { base: base.position, base_hash: base.hash, ..checked })
}

/// Returns the position and the hash up to which a log with this retention would have dropped its records. That is
/// `None` if it would have dropped none, or if a span on the way there cannot be read.
fn last_to_leave(archive: &Archive, base: Position, end: Position, retention: Duration) -> Option<Progress> {
    let mut kept = end;
    while kept > base + 1 {
        let span = archive.span_with(kept).ok()?;
        if has_age(span.entry(kept)?.time, retention) {
            return Some(Progress { position: kept - 1, hash: span.hash_at(kept - 1), ..Progress::default() });
        }
        kept = span.first - 1;
    }
    None
}
