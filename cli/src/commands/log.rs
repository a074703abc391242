use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use muster_ingester::{Fold, NEWEST_LEVEL, Store, finish_replacing};
use muster_log::{Access, Location};
use muster_replay::copy::{self, Copied, Destination};
use muster_replay::{Checkpoints, to_hex};
use serde_json::json;

use crate::options::{CheckpointStore, Storage, kafka_file};
use crate::output::{Output, Progress, note};

#[derive(clap::Subcommand)]
pub enum Log {
    /// Print records as lines of JSON
    Dump(super::dump::Dump),
    /// Copy the journal into a new log, embedded or on Kafka. Positions, event ids and hashes stay the same
    Copy(Copy),
    /// Begin a new journal at --log, in place of one that was lost, from a state directory or a checkpoint
    Restore(Restore),
}

#[derive(clap::Args)]
pub struct Copy {
    #[command(flatten)]
    source: Storage,
    /// The new log: "embedded", or kafka://HOST:PORT[,HOST:PORT]/PREFIX
    #[arg(long, value_name = "LOG")]
    to: Location,
    /// The data directory of a new embedded log [default: --data]
    #[arg(long, value_name = "DIR")]
    to_data: Option<PathBuf>,
    /// librdkafka settings for the new log [default: those of the source]
    #[arg(long, value_name = "FILE")]
    to_kafka_config: Option<PathBuf>,
    /// Begin with the state at this position, and leave out the records up to it
    #[arg(long, value_name = "POSITION")]
    from: Option<u64>,
    /// Make a backup beside running servers. What they append meanwhile is not in it
    #[arg(long)]
    live: bool,
    #[command(flatten)]
    checkpoints: CheckpointStore,
}

#[derive(clap::Args)]
pub struct Restore {
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    checkpoints: CheckpointStore,
}

impl Log {
    pub fn run(self, output: Output) -> Result<()> {
        let Copied { base, base_hash, position, hash } = match self {
            Self::Dump(dump) => return dump.run(output),
            Self::Copy(copy) => copy.run()?,
            Self::Restore(restore) => restore.run()?,
        };
        let beginning = (base > 0).then(|| json!({"position": base, "hash": to_hex(&base_hash)}));
        output.fields(&json!({"position": position, "hash": to_hex(&hash), "beginsAfter": beginning}))
    }
}

impl Copy {
    fn run(self) -> Result<Copied> {
        // Opening the embedded log to write takes its lock, which shows that no server has it.
        let is_locked = self.source.log == Location::Embedded && !self.live;
        let source = match self.source.open(if is_locked { Access::Append } else { Access::Read }) {
            Err(error) if is_locked && self.source.open(Access::Read).is_ok() => {
                return Err(error.context("stop the server first, or pass --live for a backup"));
            }
            source => source?,
        };
        let settings = self.to_kafka_config.as_deref().map_or_else(|| self.source.kafka(), kafka_file)?;
        let data = self.to_data.as_ref().unwrap_or(&self.source.data);
        let is_itself = self.to == self.source.log && (self.to != Location::Embedded || *data == self.source.data);
        ensure!(!is_itself, "--to names the source itself; name another prefix, or another directory with --to-data");
        let (to, mut shown) = (Destination { location: &self.to, data, settings: &settings }, Progress::new("records"));
        let copied = copy::copy(&*source, self.from, self.checkpoints.open()?.as_ref(), &to, |done, total| {
            shown.set(done, total)
        })?;
        ensure!(
            self.live || source.end()? == copied.position,
            "the source has grown past position {} during the copy. Stop its servers, delete the copy and copy again",
            copied.position
        );
        Ok(copied)
    }
}

impl Restore {
    fn run(self) -> Result<Copied> {
        let (own, scratch) = (self.storage.data.join("state"), tempfile::tempdir()?);
        finish_replacing(&own)?;
        let open = |directory: &PathBuf| anyhow::Ok(Fold::open(Store::open(directory)?)?);
        let advice =
            || format!("cannot use {}; restore with the release that wrote it, or move it away", own.display());
        let own_state = own.exists().then(|| open(&own).with_context(advice)).transpose()?;
        let mut best = own_state.filter(|fold| fold.snapshot().progress.position > 0);
        if let Some(checkpoints) = self.checkpoints.open()?
            && let directory = scratch.path().join("state")
            && restore_newer(&checkpoints, best.as_ref(), &directory)?
        {
            best = Some(open(&directory)?);
        }
        let best = best.with_context(|| format!("there is no state in {}, and no checkpoint", own.display()))?;
        let to =
            Destination { location: &self.storage.log, data: &self.storage.data, settings: &self.storage.kafka()? };
        let (copied, progress) = (copy::restore(best.snapshot(), &to)?, &best.snapshot().progress);
        note(format_args!(
            "The journal goes on from {}. Whatever the lost one had after that is not in it.",
            progress.time
        ));
        if progress.level < NEWEST_LEVEL {
            note(
                "An earlier release may be unable to read its beginning. Start this one on it, and run `muster upgrade`.",
            );
        }
        Ok(copied)
    }
}

/// Makes `directory` the newest sound checkpoint that is further on than the state. Says whether there was one.
fn restore_newer(checkpoints: &Checkpoints, state: Option<&Fold>, directory: &std::path::Path) -> Result<bool> {
    let own = state.map(|fold| &fold.snapshot().progress);
    for checkpoint in checkpoints.list()? {
        if own.is_none_or(|own| checkpoint.is_of(&own.identity) && checkpoint.position > own.position) {
            match checkpoints.read(&checkpoint).and_then(|image| Ok(image.restore(directory)?)) {
                Ok(()) => return Ok(true),
                Err(error) => {
                    note(format_args!("passing over the checkpoint at position {}: {error}", checkpoint.position))
                }
            }
        }
    }
    Ok(false)
}
