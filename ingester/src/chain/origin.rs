//! Finds out, by the running hash, which journal a log holds and whether a state was folded from it.
//!
//! A journal that was made from a state starts at a later position, its base, with a checkpoint of the state there.
//! Everything in this file reads the log, and so blocks.

use std::cmp::Ordering;

use muster_log::Log;

use super::hash::{Hash, START, extend};
use crate::checkpoint::Checkpoint;
use crate::error::Error;
use crate::store::Snapshot;
use crate::store::rows::Progress;

/// Returns the hash at position 1, which tells one journal from another, or `None` while the journal is empty.
pub fn identity(log: &dyn Log) -> Result<Option<Hash>, Error> {
    let base = log.base();
    if log.end()? == 0 {
        Ok(None)
    } else if let Some(archive) = log.archive_link() {
        // This lets a replica start from a checkpoint while the archive, which has record 1, is out of reach.
        Ok(Some(archive.identity))
    } else if base == 0 {
        Ok(Some(extend(&START, &log.entry_at(1)?)))
    } else {
        Ok(Some(progress_at_base(log)?.identity))
    }
}

/// Returns why a state with this progress cannot have been folded from the log, or `None` if it can.
pub fn mismatch(log: &dyn Log, progress: &Progress) -> Result<Option<String>, Error> {
    let position = progress.position;
    let end = log.end()?;
    if position > end {
        return Ok(Some(format!("it is at position {position}, and the journal ends at {end}")));
    }
    if position == 0 {
        return Ok(None);
    }
    let agrees = match position.cmp(&log.base()) {
        Ordering::Greater => extend(&progress.previous_hash, &log.entry_at(position)?) == progress.hash,
        Ordering::Equal => progress_at_base(log)?.hash == progress.hash,
        // The journal begins after the state's last record, so only its identity can be compared.
        Ordering::Less => progress_at_base(log)?.identity == progress.identity,
    };
    Ok((!agrees).then(|| format!("record {position} differs")))
}

impl Snapshot {
    /// Fails with [`Error::Foreign`] if this state cannot have been folded from the log.
    pub fn check_folded_from(&self, log: &dyn Log) -> Result<(), Error> {
        match mismatch(log, &self.progress)? {
            Some(cause) => Err(Error::Foreign { directory: self.database().directory().display().to_string(), cause }),
            None => Ok(()),
        }
    }
}

fn progress_at_base(log: &dyn Log) -> Result<Progress, Error> {
    Ok(Checkpoint::open(log.base_checkpoint()?)?.progress)
}
