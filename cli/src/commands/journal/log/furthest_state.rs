//! Finds the state that has seen most of a lost or damaged journal, for `muster log restore` and `muster log repair`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use muster_ingester::{Error as StateError, Fold, Progress, Store, finish_replacing};
use muster_replay::CheckpointStore;

use crate::args::CheckpointArgs;
use crate::output::print_note;

/// Opens the state in the data directory or the newest checkpoint, whichever is further on. A checkpoint is unpacked
/// in `scratch`, which must outlive the result. A [`Fold`] is an open state, and its `snapshot` reads it.
///
/// If an archive has the journal up to `archived`, only a state of that journal counts, and only if it is further on.
pub fn furthest_state(
    data: &Path,
    checkpoints: &CheckpointArgs,
    archived: Option<&Progress>,
    scratch: &Path,
) -> Result<Option<Fold>> {
    let mut own_state = open_own_state(&data.join("state"))?;
    if let Some((state, archived)) = own_state.as_ref().zip(archived) {
        let own = &state.snapshot().progress;
        ensure!(
            own.identity == archived.identity,
            "the state in {} is of another journal than the archive",
            data.display()
        );
        if own.position <= archived.position {
            own_state = None;
        }
    }
    let reached = own_state.as_ref().map(|state| &state.snapshot().progress).or(archived);
    let unpacked = scratch.join("state");
    match checkpoints.open()? {
        Some(checkpoints) if unpack_newer_checkpoint(&checkpoints, reached, &unpacked)? => {
            Ok(Some(open_state(&unpacked)?))
        }
        _ => Ok(own_state),
    }
}

fn open_state(directory: &Path) -> Result<Fold, StateError> {
    Fold::open(Store::open(directory)?)
}

/// Returns `None` if the state is absent, empty or damaged.
fn open_own_state(directory: &Path) -> Result<Option<Fold>> {
    finish_replacing(directory)?;
    if !directory.exists() {
        return Ok(None);
    }
    match open_state(directory) {
        Ok(state) => Ok(Some(state).filter(|state| state.snapshot().progress.position > 0)),
        Err(StateError::Damaged(cause)) => {
            print_note(format_args!("passing over {}, which is damaged: {cause}", directory.display()));
            Ok(None)
        }
        Err(error @ StateError::OtherFormat(_)) => Err(error)
            .context(format!("cannot use {}; use the release that wrote it, or move it away", directory.display())),
        Err(error) => Err(error.into()),
    }
}

/// Unpacks into `directory` the newest sound checkpoint that is of the same journal as `reached` and further on.
/// Returns whether there was one.
fn unpack_newer_checkpoint(
    checkpoints: &CheckpointStore,
    reached: Option<&Progress>,
    directory: &Path,
) -> Result<bool> {
    for file in checkpoints.list()? {
        if reached.is_none_or(|reached| file.belongs_to(&reached.identity) && file.position > reached.position) {
            match checkpoints.read(&file).and_then(|checkpoint| Ok(checkpoint.restore(directory)?)) {
                Ok(()) => return Ok(true),
                Err(error) => {
                    print_note(format_args!("passing over the checkpoint at position {}: {error}", file.position));
                }
            }
        }
    }
    Ok(false)
}
