//! Makes one journal from another, or from a state. Records keep their positions, times and bytes, and so the chain's
//! hashes, the digests and the event ids stay the same.

use std::io::{BufWriter, Seek};
use std::path::Path;

use muster_ingester::chain::{self, Seals};
use muster_ingester::{Image, Progress, Snapshot};
use muster_log::kafka::Settings;
use muster_log::{Access, BaseImage, CopyWriter, Entry, Location, Log};
use muster_model::Position;

use crate::{Checkpoints, Error, Replayer, Until};

/// A log that is empty or absent.
pub struct Destination<'a> {
    pub location: &'a Location,
    pub data: &'a Path,
    pub settings: &'a Settings,
}

/// Where a new journal begins and ends.
#[derive(Debug, PartialEq, Eq)]
pub struct Copied {
    pub base: Position,
    pub base_hash: chain::Hash,
    pub position: Position,
    pub hash: chain::Hash,
}

/// With `from`, the copy begins with the state at that position in place of the records up to there. The copy is read
/// back before this returns. `report` gets the position reached and the position to reach.
pub fn copy(
    source: &dyn Log,
    from: Option<Position>,
    checkpoints: Option<&Checkpoints>,
    to: &Destination,
    mut report: impl FnMut(Position, Position),
) -> Result<Copied, Error> {
    let first = Replayer::at(source, checkpoints, Until::Position(from.unwrap_or(source.base())), &mut report)?;
    let last = source.end()?;
    let mut writer = to.begin(first.state(), last)?;
    let copied = walk(source, &first.state().progress, last, |entries| {
        report(entries[0].position, last);
        Ok(writer.write(entries)?)
    })?;
    drop(writer);
    to.confirm(copied)
}

/// For a journal that was lost: the new one begins with this state, and has no record yet.
pub fn restore(state: &Snapshot, to: &Destination) -> Result<Copied, Error> {
    let Progress { position, hash, .. } = state.progress;
    drop(to.begin(state, position)?);
    to.confirm(Copied { base: position, base_hash: hash, position, hash })
}

impl Destination<'_> {
    fn begin(&self, first: &Snapshot, last: Position) -> Result<CopyWriter, Error> {
        let (mut file, position) = (tempfile::tempfile()?, first.progress.position);
        first.write_image(BufWriter::new(&mut file))?;
        let length = file.stream_position()?;
        file.rewind()?;
        let image = (position > 0).then_some(BaseImage { position, bytes: &mut file, length });
        Ok(self.location.begin_copy(self.data, self.settings, image, last)?)
    }

    fn confirm(&self, expected: Copied) -> Result<Copied, Error> {
        let log = self.location.open_with(self.data, Access::Read, self.settings)?;
        let mut first = Progress::default();
        if log.base() > 0 {
            let image = Image::open(log.base_image()?)?;
            first = image.progress.clone();
            image.restore(&tempfile::tempdir()?.path().join("state"))?;
        }
        if walk(&*log, &first, expected.position, |_| Ok(()))? == expected { Ok(expected) } else { Err(Error::BadCopy) }
    }
}

/// Visits the records after `first` and up to `last`, and checks their seals.
fn walk(
    log: &dyn Log,
    first: &Progress,
    last: Position,
    mut visit: impl FnMut(&[Entry]) -> Result<(), Error>,
) -> Result<Copied, Error> {
    let (mut reader, mut seals) = (log.read_after(first.position)?, Seals::after(first));
    while seals.head().0 < last {
        let mut entries = reader.next_known()?;
        entries.retain(|entry| entry.position <= last);
        entries.iter().try_for_each(|entry| seals.add(entry))?;
        visit(&entries)?;
    }
    let (position, hash) = seals.head();
    Ok(Copied { base: first.position, base_hash: first.hash, position, hash })
}
