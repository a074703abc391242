//! A fold of its own, in a temporary directory, that goes as far as its caller says.

use std::path::Path;
use std::sync::Arc;

use muster_ingester::chain::Seals;
use muster_ingester::{Fold, Folded, Image, Snapshot, Store};
use muster_log::{Entry, Log, Reader};
use muster_model::{Position, Time};
use tempfile::TempDir;

use crate::{Checkpoints, Error, Until};

/// Makes `directory` the latest state within `until` that takes no folding: a checkpoint, or else the image with which
/// the journal begins. If there is neither, the directory stays as it is.
pub fn seed(directory: &Path, log: &dyn Log, checkpoints: Option<&Checkpoints>, until: Until) -> Result<(), Error> {
    let is_restored = checkpoints.map_or(Ok(false), |checkpoints| checkpoints.restore(directory, log, until))?;
    if !is_restored && log.base() > 0 {
        Image::open(log.base_image()?)?.restore(directory)?;
    }
    Ok(())
}

pub struct Replayer {
    fold: Fold,
    reader: Box<dyn Reader>,
    unfolded: Vec<Entry>,
    seals: Seals,
    _directory: TempDir,
}

impl Replayer {
    /// At the state that [`seed`] gives. That is past `until` if the journal begins later.
    pub fn near(log: &dyn Log, checkpoints: Option<&Checkpoints>, until: Until) -> Result<Self, Error> {
        let directory = tempfile::tempdir()?;
        let state = directory.path().join("state");
        seed(&state, log, checkpoints, until)?;
        let fold = Fold::open(Store::open(&state)?)?;
        let (reader, seals) =
            (log.read_after(fold.snapshot().progress.position)?, Seals::after(&fold.snapshot().progress));
        Ok(Self { fold, reader, unfolded: Vec::new(), seals, _directory: directory })
    }

    /// `report` gets the position reached and the position to reach.
    pub fn at(
        log: &dyn Log,
        checkpoints: Option<&Checkpoints>,
        until: Until,
        mut report: impl FnMut(Position, Position),
    ) -> Result<Self, Error> {
        let last = match (until, log.end()?) {
            (Until::Position(wanted), end) if wanted > end => return Err(Error::TooShort { wanted, end }),
            (Until::Position(wanted), _) => wanted,
            (_, end) => end,
        };
        let mut replayer = Self::near(log, checkpoints, until)?;
        let first = &replayer.state().progress;
        if first.position > 0 && !until.includes(first.position, first.time) {
            return Err(Error::Archived { base: first.position, time: first.time });
        }
        let is_wanted = |entry: &&Entry| entry.position <= last && until.includes(entry.position, Time(entry.time));
        while replayer.position() < last
            && let count @ 1.. = replayer.upcoming()?.iter().take_while(is_wanted).count()
        {
            replayer.fold(count)?;
            report(replayer.position(), last);
        }
        Ok(replayer)
    }

    pub fn state(&self) -> &Arc<Snapshot> {
        self.fold.snapshot()
    }

    pub fn position(&self) -> Position {
        self.state().progress.position
    }

    /// At least one record, for a caller who knows that the log has more.
    pub fn upcoming(&mut self) -> Result<&[Entry], Error> {
        if self.unfolded.is_empty() {
            self.unfolded = self.reader.next_known()?;
        }
        Ok(&self.unfolded)
    }

    /// Folds so many of the upcoming records.
    pub fn fold(&mut self, count: usize) -> Result<Folded, Error> {
        let entries = self.unfolded.drain(..count);
        entries.as_slice().iter().try_for_each(|entry| self.seals.add(entry))?;
        Ok(self.fold.apply(entries.as_slice())?)
    }
}
