//! Makes a new journal from another one, or from a state, for `muster log copy` and `muster log restore`.
//!
//! Records keep their positions, times and bytes, so the hashes, the digests and the event ids stay the same. A journal
//! need not begin with record 1. It may begin with a checkpoint, which is the state at some position as one file. That
//! position is the journal's *base*.

use std::fs::File;
use std::io::{self, BufWriter, Seek};
use std::path::Path;
use std::time::{Duration, Instant};

use muster_ingester::chain::{ChainVerifier, Hash};
use muster_ingester::{Checkpoint, Progress, Snapshot, encode_record};
use muster_log::kafka::KafkaSettings;
use muster_log::{AccessMode, BaseCheckpoint, Completeness, CopyWriter, Log, LogEntry, LogLocation};
use muster_model::{Position, RecordId};
use muster_proto::v1::record::Body;
use muster_proto::v1::{LevelQuery, Record};
use prost::Message;

use crate::checkpoints::CheckpointStore;
use crate::error::Error;
use crate::replayer::Replayer;
use crate::until::Until;

/// The first format level whose releases can read the checkpoints that this release writes.
const CHECKPOINT_LEVEL: u32 = 2;

/// How long to listen for replicas. A running one answers within milliseconds of reading the question.
const TIME_TO_ANSWER: Duration = Duration::from_secs(2);

/// The log that is to hold a new journal. It must be empty or absent.
pub struct Destination<'a> {
    pub location: &'a LogLocation,
    /// The data directory, for an embedded log.
    pub data: &'a Path,
    pub settings: &'a KafkaSettings,
    /// Whether the new journal may lack records that were acknowledged. A server that starts on such a journal recovers
    /// before it schedules.
    pub completeness: Completeness,
}

impl Destination<'_> {
    /// Creates the log, to hold the records after `base` and up to `last`. Unless `base` is 0, the file `checkpoint`
    /// has just been written with the state at `base`.
    fn create(&self, base: Position, mut checkpoint: File, last: Position) -> Result<CopyWriter, Error> {
        let length = checkpoint.stream_position()?;
        checkpoint.rewind()?;
        let beginning = (base > 0).then_some(BaseCheckpoint { position: base, bytes: &mut checkpoint, length });
        Ok(self.location.begin_copy(self.data, self.settings, beginning, last, self.completeness)?)
    }

    /// Reads the whole new log back, and fails unless it begins and ends as expected.
    fn verify(&self, expected: Copied, mut on_progress: impl FnMut(Position, Position)) -> Result<Copied, Error> {
        let log = self.location.open_with(self.data, AccessMode::Read, self.settings)?;
        let mut base = Progress::default();
        if log.base() > 0 {
            let checkpoint = Checkpoint::open(log.base_checkpoint()?)?;
            base = checkpoint.progress.clone();
            // Unpacking the checkpoint reads and checks all of it.
            checkpoint.restore(&tempfile::tempdir()?.path().join("state"))?;
        }
        let actual = visit_records(&*log, &base, expected.position, report_to(&mut on_progress, expected.position))?;
        if actual == expected { Ok(expected) } else { Err(Error::BadCopy) }
    }
}

/// Where a new journal begins and ends, with the hash of the journal's records up to each of the two.
#[derive(Debug, PartialEq, Eq)]
pub struct Copied {
    /// The position of the checkpoint with which the journal begins, or 0 if it begins with record 1.
    pub base: Position,
    pub base_hash: Hash,
    /// The position at which the journal ends.
    pub position: Position,
    pub hash: Hash,
}

/// Copies the journal, and reads the copy back.
///
/// With `from`, the copy begins with the state at that position, in place of the records up to there. `on_progress`
/// gets the position reached and the position to reach, first for the copying and then for the reading back.
pub fn copy(
    source: &dyn Log,
    from: Option<Position>,
    checkpoints: Option<&CheckpointStore>,
    destination: &Destination,
    mut on_progress: impl FnMut(Position, Position),
) -> Result<Copied, Error> {
    let replayer = Replayer::at(source, checkpoints, Until::Position(from.unwrap_or(source.base())), &mut on_progress)?;
    let last = source.end()?;
    let base = &replayer.state().progress;
    let keeps_beginning = base.position == source.base();
    let suits_level_1 = keeps_beginning
        && (source.base() == 0 || Checkpoint::open(source.base_checkpoint()?)?.is_readable_at_level_1());
    // On the embedded log, the first server raises the level anyway.
    if !suits_level_1 && *destination.location != LogLocation::Embedded {
        require_checkpoint_level(source, base)?;
    }

    let mut checkpoint = tempfile::tempfile()?;
    if keeps_beginning {
        // With the same bytes, every release that can open the source can also open the copy.
        io::copy(&mut source.base_checkpoint()?, &mut checkpoint)?;
    } else {
        replayer.state().write_checkpoint(BufWriter::new(&mut checkpoint))?;
    }
    let mut writer = destination.create(base.position, checkpoint, last)?;
    let copied = visit_records(source, base, last, |entries| {
        on_progress(entries[0].position, last);
        Ok(writer.write(entries)?)
    })?;
    drop(writer);
    destination.verify(copied, on_progress)
}

/// Replaces a journal that was lost. The new one begins with `state`, and has no record yet.
pub fn restore(state: &Snapshot, destination: &Destination) -> Result<Copied, Error> {
    let Progress { position, hash, .. } = state.progress;
    let mut checkpoint = tempfile::tempfile()?;
    state.write_checkpoint(BufWriter::new(&mut checkpoint))?;
    drop(destination.create(position, checkpoint, position)?);
    destination.verify(Copied { base: position, base_hash: hash, position, hash }, |_, _| ())
}

/// Whether the log is a backup on which no server has started yet. It may lack records, and then so may a copy of it.
pub fn is_untouched_backup(log: &dyn Log) -> Result<bool, Error> {
    Ok(log.restored_at() == Some(log.end()?))
}

/// Fails if a replica of any role is running on the log.
///
/// This asks as `muster upgrade` does, with a record that every replica answers. So the log must be writable, and gains
/// a record that changes nothing.
pub fn check_unused(log: &dyn Log, mut on_progress: impl FnMut(Position, Position)) -> Result<(), Error> {
    let base = progress_at_base(log)?;
    let end = log.end()?;
    if end == 0 || is_untouched_backup(log)? {
        return Ok(());
    }
    // Like every record, the question must carry the hash of the journal before it.
    let hash = visit_records(log, &base, end, report_to(&mut on_progress, end))?.hash;
    let seen = Progress { position: end, hash, level: 1, ..base };
    let question = encode_record(RecordId::generate(), &seen, "", Body::LevelQuery(LevelQuery {}));
    let asked_at = futures_executor::block_on(log.append(question))?;
    let mut reader = log.read_after(asked_at)?;
    let deadline = Instant::now() + TIME_TO_ANSWER;
    while Instant::now() < deadline {
        for entry in reader.next_batch(TIME_TO_ANSWER / 10)? {
            if let Ok(Record { body: Some(Body::LevelReport(answer)), .. }) = Record::decode(&entry.bytes[..]) {
                return Err(Error::InUse(answer.address));
            }
        }
    }
    Ok(())
}

/// Returns the position, time and hash of the state with which the log begins.
pub(crate) fn progress_at_base(log: &dyn Log) -> Result<Progress, Error> {
    Ok(if log.base() > 0 { Checkpoint::open(log.base_checkpoint()?)?.progress } else { Progress::default() })
}

/// Fails unless the journal has been upgraded to [`CHECKPOINT_LEVEL`] by its end. Until then, replicas may be rolled
/// back to a release that could not open a copy which begins with one of this release's checkpoints.
fn require_checkpoint_level(source: &dyn Log, base: &Progress) -> Result<(), Error> {
    let mut level = base.level;
    if level < CHECKPOINT_LEVEL {
        visit_records(source, base, source.end()?, |entries| {
            for entry in entries.iter().filter(|entry| Record::kind_of(&entry.bytes) == "upgrade") {
                if let Ok(Record { body: Some(Body::Upgrade(upgrade)), .. }) = Record::decode(&entry.bytes[..]) {
                    level = level.max(upgrade.level);
                }
            }
            Ok(())
        })?;
    }
    let at_end = Progress { level, ..base.clone() };
    Ok(at_end.require_level(CHECKPOINT_LEVEL, "a copy to Kafka that begins with a state")?)
}

/// Returns a visitor for [`visit_records`] that only reports how far it has come towards `last`.
pub(crate) fn report_to(
    on_progress: &mut impl FnMut(Position, Position),
    last: Position,
) -> impl FnMut(&[LogEntry]) -> Result<(), Error> {
    move |entries| {
        on_progress(entries[entries.len() - 1].position, last);
        Ok(())
    }
}

/// Hands `visit` the records after `base` and up to `last`, batch by batch, and checks their hash chain.
pub(crate) fn visit_records(
    log: &dyn Log,
    base: &Progress,
    last: Position,
    mut visit: impl FnMut(&[LogEntry]) -> Result<(), Error>,
) -> Result<Copied, Error> {
    let mut reader = log.read_after(base.position)?;
    let mut chain = ChainVerifier::after(base);
    loop {
        let (position, hash) = chain.head();
        if position >= last {
            return Ok(Copied { base: base.position, base_hash: base.hash, position, hash });
        }
        let mut entries = reader.next_nonempty_batch()?;
        entries.retain(|entry| entry.position <= last);
        for entry in &entries {
            chain.add(entry)?;
        }
        visit(&entries)?;
    }
}
