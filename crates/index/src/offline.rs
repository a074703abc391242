//! Gives an index to a command that reads a journal without a server.

use std::path::Path;
use std::time::Instant;

use muster_log::Log;
use muster_model::Position;
use muster_replay::{CheckpointStore, Replayer, Until};

use crate::database::Index;
use crate::error::Error;
use crate::queue::GATHERING_TIME;
use crate::writer::{IndexWriter, mismatch};

/// Returns an index that has every record which the log has now.
///
/// That is the one that a server keeps or has left in `directory`, if it is of this journal and is up to date. Otherwise
/// a temporary one is built by a replay. With `checkpoints`, that may begin as late as `start`, so its Merkle tree is
/// the journal's only without them. `on_progress` gets the position reached and the position to reach.
pub fn open_or_build(
    directory: &Path,
    log: &dyn Log,
    checkpoints: Option<&CheckpointStore>,
    start: Until,
    mut on_progress: impl FnMut(Position, Position),
) -> Result<Index, Error> {
    let end = log.end()?;
    if let Some(index) = open_up_to_date(directory, log, end) {
        return Ok(index);
    }
    let index = Index::temporary()?;
    let mut writer = IndexWriter::open(index.clone())?;
    let mut replayer = Replayer::near(log, checkpoints, start)?;
    if replayer.position() > 0 {
        writer.begin_with(replayer.state())?;
    }
    let end = replayer.end;
    writer.replay(&mut replayer, |reached| {
        on_progress(reached, end);
        true
    })?;
    Ok(index)
}

/// A running server's index is a moment behind its log, so this tries for a few such moments.
fn open_up_to_date(directory: &Path, log: &dyn Log, end: Position) -> Option<Index> {
    let deadline = Instant::now() + 5 * GATHERING_TIME;
    while directory.is_dir() && Instant::now() < deadline {
        let opened = Index::open_to_read(directory).and_then(|index| {
            let position = index.read(|view| Ok(view.progress().position))?;
            Ok((index, position))
        });
        if let Ok((index, position)) = opened
            && position >= end
        {
            return mismatch(&index, log).is_ok_and(|cause| cause.is_none()).then_some(index);
        }
        std::thread::sleep(GATHERING_TIME / 4);
    }
    None
}
