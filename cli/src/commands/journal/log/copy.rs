//! `muster log copy`. `muster_replay::copy` makes the copy, and this file sees to it that no server's work is left
//! behind.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use muster_log::{AccessMode, Completeness, LogLocation};
use muster_replay::copy::{Copied, Destination, check_unused, copy, is_untouched_backup};

use crate::args::{CheckpointArgs, StorageArgs, read_kafka_settings};
use crate::output::ProgressDisplay;

/// Copy the journal into a new log, embedded or on Kafka.
///
/// Positions, times, hashes and event ids stay the same. The new log must be empty, and is read back before the command
/// ends. Without --live, the copy is refused while a server runs on the source. On Kafka that check writes a record to
/// the source.
#[derive(clap::Args)]
pub struct CopyArgs {
    #[command(flatten)]
    source: StorageArgs,
    /// The new log: `embedded`, or `kafka://HOST:PORT[,HOST:PORT]/PREFIX`.
    #[arg(long, value_name = "LOG")]
    to: LogLocation,
    /// The data directory of a new embedded log, if it is not --data.
    #[arg(long, value_name = "DIR")]
    to_data: Option<PathBuf>,
    /// A file of librdkafka settings for the new log, if they differ from the source's.
    #[arg(long, value_name = "FILE")]
    to_kafka_config: Option<PathBuf>,
    /// Begin the copy with the state at this position, and leave out the records up to it.
    ///
    /// Whoever wants to look further back needs the old journal. To keep a log short and lose no history, give the
    /// servers --archive and --log-retention instead.
    #[arg(long, value_name = "POSITION")]
    from: Option<u64>,
    /// Make a backup beside running servers.
    ///
    /// The backup ends where the journal ended when the copy began. A server that starts on it schedules nothing until
    /// it has recovered.
    #[arg(long)]
    live: bool,
    #[command(flatten)]
    checkpoints: CheckpointArgs,
}

impl CopyArgs {
    pub fn run(self) -> Result<Copied> {
        // Opening the embedded log for writing takes its lock, which shows that no server has it.
        let takes_lock = self.source.log == LogLocation::Embedded && !self.live;
        let source = match self.source.open_log(if self.live { AccessMode::Read } else { AccessMode::Append }) {
            Err(error) if takes_lock && self.source.open_log(AccessMode::Read).is_ok() => {
                return Err(error.context("stop the server first, or pass --live for a backup"));
            }
            source => source?,
        };
        let settings = match &self.to_kafka_config {
            Some(path) => read_kafka_settings(path)?,
            None => self.source.kafka_settings()?,
        };
        let data = self.to_data.as_ref().unwrap_or(&self.source.data);
        let is_source = self.to == self.source.log && (self.to != LogLocation::Embedded || *data == self.source.data);
        ensure!(!is_source, "--to names the source itself; name another prefix, or another directory with --to-data");
        if !self.live && !takes_lock {
            let mut progress = ProgressDisplay::new("records read");
            check_unused(&*source, |done, total| progress.set(done, total))?;
        }

        let may_be_behind = self.live || is_untouched_backup(&*source)?;
        let completeness = if may_be_behind { Completeness::MayBeBehind } else { Completeness::Whole };
        let destination = Destination { location: &self.to, data, settings: &settings, completeness };
        let mut progress = ProgressDisplay::new("records copied, and then read back");
        let checkpoints = self.checkpoints.open()?;
        let on_progress = |done, total| progress.set(done, total);
        let copied = copy(&*source, self.from, checkpoints.as_ref(), &destination, on_progress)?;
        ensure!(
            self.live || source.end()? == copied.position,
            "the source has grown past position {} during the copy. Stop its servers, delete the copy and copy again",
            copied.position
        );
        Ok(copied)
    }
}
