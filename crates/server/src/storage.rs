//! Opens a replica's storage: the log that holds the journal, and the state that is derived from it.
//!
//! The state in the data directory is only a cache of the journal. If it is absent, damaged or too old, it is rebuilt,
//! from a checkpoint where there is one. The journal is the truth, so the care here goes into never starting a new,
//! empty one by mistake.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use muster_ingester::{Error as StateError, Fold, Follower, Journal, Store, chain, finish_replacing, remove_directory};
use muster_log::{AccessMode, Error as LogError, Log, private};
use muster_replay::{CheckpointStore, Error as ReplayError, Until, seed_state};
use tokio::task::spawn_blocking;

use crate::{Error, ServerOptions};

/// What a server keeps in its data directory, each perhaps with an extension such as `.old`.
const DATA_ENTRIES: [&str; 4] = ["log", "state", "scratch", "trends"];

/// Returns the follower, which applies new records to the state once it is run, and the handle by which everything
/// else reads the state and appends records.
pub async fn open(options: ServerOptions, checkpoints: Option<CheckpointStore>) -> Result<(Follower, Journal), Error> {
    spawn_blocking(move || open_blocking(&options, checkpoints.as_ref())).await?
}

fn open_blocking(options: &ServerOptions, checkpoints: Option<&CheckpointStore>) -> Result<(Follower, Journal), Error> {
    let directory = options.state_directory();
    restrict_data_to_owner(&options.data)
        .map_err(|error| StateError::Store(format!("cannot keep others out of {}: {error}", options.data.display())))?;
    if let Some(checkpoints) = checkpoints {
        checkpoints.close_to_others()?;
    }
    finish_replacing(&directory)
        .map_err(|error| StateError::Store(format!("cannot replace {}: {error}", directory.display())))?;

    // A state that is damaged, or that has another format, is rebuilt below. Any other failure ends the start.
    let existing = match open_and_check_state(&directory) {
        Err(unusable @ (StateError::Damaged(_) | StateError::OtherFormat(_))) => Err(unusable),
        opened => Ok(opened?),
    };
    let is_empty = existing.as_ref().is_ok_and(|fold| fold.snapshot().progress.position == 0);
    let log = if is_empty { open_log_without_state(options, checkpoints)? } else { open_log_of_state(options)? };
    match (&options.archive, log.archive_link()) {
        (Some(archive), _) => archive.check_fits(&*log)?,
        (None, Some(link)) => tracing::warn!(
            "the log's oldest records are in the archive in {}. Without --archive, this server adds nothing to it",
            link.location
        ),
        (None, None) => {}
    }
    match existing {
        Ok(fold) if !is_empty && fold.snapshot().progress.position >= log.base() => {
            return Ok(Follower::resume(log, fold)?);
        }
        // The state is empty, or it ends before the state with which the journal begins. It is replaced below, unless
        // it belongs to another journal.
        Ok(fold) => fold.snapshot().check_folded_from(&*log)?,
        Err(unusable) => move_aside(&directory, &unusable)?,
    }
    seed_state(&directory, &*log, checkpoints, Until::End)?;
    Ok(Follower::resume(log, Fold::open(Store::open(&directory)?)?)?)
}

fn open_and_check_state(directory: &Path) -> Result<Fold, StateError> {
    let fold = Fold::open(Store::open(directory)?)?;
    fold.snapshot().check_if_small()?;
    Ok(fold)
}

/// Release 0.1.0 left its files open to every user. The data directory itself stays as it is, since jobs may work below
/// it.
fn restrict_data_to_owner(data: &Path) -> io::Result<()> {
    if !data.exists() {
        return Ok(());
    }
    let is_ours = |name: &str| DATA_ENTRIES.contains(&name.split('.').next().unwrap_or_default());
    for entry in data.read_dir()? {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(is_ours) && entry.path().exists() {
            private::restrict_to_owner(&entry.path())?;
        }
    }
    Ok(())
}

fn open_log(options: &ServerOptions, access: AccessMode) -> Result<Arc<dyn Log>, LogError> {
    let archive = options.archive.as_ref().map(|plan| &*plan.location);
    options.log.open_with_archive(&options.data, access, &options.kafka, archive)
}

/// Opens a log that must exist. A state shows that there was a journal, and an empty one must not quietly take its
/// place.
fn open_log_of_state(options: &ServerOptions) -> Result<Arc<dyn Log>, StateError> {
    open_log(options, AccessMode::Append).map_err(|error| match error {
        LogError::Absent(cause) => {
            StateError::Foreign { directory: options.state_directory().display().to_string(), cause }
        }
        error => error.into(),
    })
}

/// Opens the log, and creates it only if there is no checkpoint and no archive, since those too show that there was a
/// journal.
fn open_log_without_state(
    options: &ServerOptions,
    checkpoints: Option<&CheckpointStore>,
) -> Result<Arc<dyn Log>, Error> {
    let open = |access| open_log(options, access);
    let is_absent = || matches!(open(AccessMode::Read), Err(LogError::Absent(_)));
    // The second look is for a new cell, in which another replica may just have made both the log and the archive.
    if let Some(archive) = &options.archive
        && is_absent()
        && archive.has_journal()?
        && is_absent()
    {
        return Err(ReplayError::OnlyArchiveLeft(archive.location.clone()).into());
    }
    let listed = checkpoints.map(CheckpointStore::list).transpose()?.unwrap_or_default();
    let Some(checkpoints) = checkpoints.filter(|_| !listed.is_empty()) else {
        return Ok(open(AccessMode::Write).map_err(StateError::from)?);
    };
    let of_another_journal = || {
        checkpoints.failure(
            "they are of another journal. Check --log, and give each journal a folder of its own. \
             If the journal is lost, `muster log restore` begins a new one from the newest checkpoint",
        )
    };
    let log = match open(AccessMode::Append) {
        Err(LogError::Absent(_)) => return Err(of_another_journal().into()),
        log => log.map_err(StateError::from)?,
    };
    match chain::identity(&*log)? {
        Some(identity) if listed.iter().any(|checkpoint| checkpoint.belongs_to(&identity)) => Ok(log),
        _ => Err(of_another_journal().into()),
    }
}

/// Renames a state that cannot be used to `state.old`, in place of any earlier one.
fn move_aside(directory: &Path, cause: &StateError) -> Result<(), StateError> {
    let aside = directory.with_extension("old");
    let cause = match cause {
        StateError::Damaged(damage) => format!("the state is damaged ({damage})"),
        _ => cause.to_string(),
    };
    tracing::warn!("{cause}; moving it to {} and rebuilding it from the journal", aside.display());
    remove_directory(&aside)
        .and_then(|()| fs::rename(directory, &aside))
        .map_err(|error| StateError::Store(format!("cannot move {}: {error}", directory.display())))
}
