//! `muster log restore`, for when the log is gone and only its archive or a state is left.

use std::time::Duration;

use anyhow::{Context, Result};
use muster_ingester::Progress;
use muster_log::Completeness;
use muster_log::archive::Archive;
use muster_model::{Position, Time};
use muster_replay::archive::{ArchiveRestore, restore_from_archive};
use muster_replay::copy::{Copied, Destination, restore};

use super::furthest_state::furthest_state;
use crate::args::values::parse_duration;
use crate::args::{CheckpointArgs, StorageArgs};
use crate::output::{ProgressDisplay, print_note};

const NEXT_STEPS: &str = "Start the servers, and run `muster recovery` to see what is in doubt.";

/// Make a new log at --log, in place of one that was lost.
///
/// With --archive, the new log has the whole journal as far as it was archived. If the state in --data or the newest
/// checkpoint is further on, or if there is no archive, the new journal begins with that state and has no history.
/// Start the servers afterwards, and run `muster recovery`.
#[derive(clap::Args)]
pub struct RestoreArgs {
    #[command(flatten)]
    storage: StorageArgs,
    #[command(flatten)]
    checkpoints: CheckpointArgs,
    /// Restore from the archive up to this position, even if the archive or a state goes further.
    #[arg(long, requires = "archive", value_name = "POSITION")]
    archive_through: Option<Position>,
    /// Leave records that are older than this in the archive, where the new log reads them.
    #[arg(long, env = "MUSTER_LOG_RETENTION", value_parser = parse_duration, value_name = "DURATION")]
    log_retention: Option<Duration>,
}

impl RestoreArgs {
    pub fn run(self) -> Result<Copied> {
        let data = &self.storage.data;
        let destination = Destination {
            location: &self.storage.log,
            data,
            settings: &self.storage.kafka_settings()?,
            completeness: Completeness::MayBeBehind,
        };
        let archive = self.storage.archive.as_deref().map(Archive::open).transpose()?;
        if let Some((archive, through)) = archive.as_ref().zip(self.archive_through) {
            let restored = self.restore_archive(archive, through, &destination)?;
            print_note("Delete the state of any replica that is further on than this.");
            return Ok(restored);
        }

        let archived = archive.as_ref().map(end_of).transpose()?;
        let scratch = tempfile::tempdir()?;
        let state = furthest_state(data, &self.checkpoints, archived.as_ref(), scratch.path())?;
        if let (None, Some(archive), Some(archived)) = (&state, &archive, &archived) {
            return self.restore_archive(archive, archived.position, &destination);
        }
        let state = state.with_context(|| {
            format!("there is no state in {}, no checkpoint, and no --archive", data.join("state").display())
        })?;
        let restored = restore(state.snapshot(), &destination)?;
        if let Some(Progress { position, .. }) = archived {
            print_note(format_args!(
                "The archive ends at position {position}, and a state is at {}. So that no work is lost, the new \
                 journal begins with that state. Keep the archive for the history before it, and give the servers' \
                 --archive a new folder. To have one unbroken history instead, delete the new log and restore with \
                 --archive-through {position}.",
                restored.position
            ));
        }
        print_note(format_args!("The journal goes on from {}. {NEXT_STEPS}", state.snapshot().progress.time));
        Ok(restored)
    }

    fn restore_archive(&self, archive: &Archive, through: Position, destination: &Destination) -> Result<Copied> {
        let mut progress = ProgressDisplay::new("records checked, then copied, then read back");
        let plan = ArchiveRestore { archive, through, retention: self.log_retention };
        let restored = restore_from_archive(&plan, destination, |done, total| progress.set(done, total))?;
        drop(progress);
        let mut moment = format!("position {through}");
        if through > restored.base
            && let Some(last) = archive.span_with(through)?.entry(through)
        {
            moment = format!("{moment}, at {}", Time(last.time));
        }
        print_note(format_args!("The journal is restored from the archive up to {moment}. {NEXT_STEPS}"));
        if end_of(archive)?.position > through {
            print_note("The archive goes further, so give the servers' --archive a new folder.");
        }
        Ok(restored)
    }
}

/// Returns the identity of the archive's journal, and the position of its last record.
fn end_of(archive: &Archive) -> Result<Progress> {
    let manifest = archive.existing_manifest()?;
    Ok(Progress { identity: manifest.identity, position: archive.extent(manifest.base)?.end, ..Progress::default() })
}
