//! The state that an audit keeps, so that the next one need not fold the journal from its beginning.
//!
//! Restoring a checkpoint costs about as much for each job as auditing that job. So the state is kept as the files of
//! its database, which open at once. The statement has a hash of those files, the *seal*, and so the auditor's
//! signature covers them. The next audit works on hard links, and leaves the files as they are until it has a statement
//! of its own.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use muster_ingester::chain::{self, Hash};
use muster_ingester::{Fold, REPEAT_WINDOW, Store, remove_directory};
use muster_log::{Log, LogEntry, private};
use muster_model::{Position, require};
use muster_replay::{Error, Replayer};
use tempfile::TempDir;

use crate::outline::RecordOutline;

/// Everything that audits put into a state folder has a name that starts with this.
const PREFIX: &str = "state-";

/// How many of the last records show how far behind the writers are.
const RECENT_RECORDS: usize = 8;
/// For this many milliseconds after a round, its leader may be working on the next.
const ROUND_IN_FLIGHT_MILLISECONDS: i64 = 10_000;

/// Names a state in a state folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeptState {
    pub position: Position,
    pub(crate) seal: Hash,
    /// Whether it has the rows that only readers use, without which it cannot be compared with a checkpoint.
    pub(crate) has_reader_tables: bool,
}

impl KeptState {
    fn directory(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{PREFIX}{}-{}", self.position, &chain::to_hex(&self.seal)[..16]))
    }

    /// Returns a replayer on a copy of the state, if its files have the seal and the log still has its last record.
    pub(crate) fn open(&self, log: &dyn Log, folder: &Path) -> Result<(Replayer, FileHashes), Error> {
        let work = work_directory(folder)?;
        let copy = work.path().join("state");
        fs::create_dir(&copy)?;
        let kept = self.directory(folder);
        require!(kept.is_dir(), "{} is missing", kept.display());
        for file in fs::read_dir(&kept)? {
            let from = file?.path();
            let to = copy.join(from.file_name().unwrap_or_default());
            // Not every file system has hard links.
            if !never_changes(&from) || fs::hard_link(&from, &to).is_err() {
                fs::copy(&from, &to)?;
            }
        }
        let files = FileHashes::of(&copy, &FileHashes::default())?;
        require!(files.seal() == self.seal, "the files in {} have changed", kept.display());
        let fold = Fold::open(Store::open_temporary(work)?)?;
        let mismatch = chain::mismatch(log, &fold.snapshot().progress)?;
        require!(mismatch.is_none(), "the journal has changed since: {}", mismatch.unwrap_or_default());
        Ok((Replayer::on(log, fold)?, files))
    }

    /// Deletes all other states in the folder. Call this once the statement that names this one is safely stored.
    pub fn remove_others(&self, folder: &Path) -> io::Result<()> {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with(PREFIX) && entry.path() != self.directory(folder) {
                remove_directory(&entry.path())?;
            }
        }
        Ok(())
    }
}

/// A state that has been written to the state folder, and that is deleted again unless the audit keeps it.
pub(crate) struct SavedState {
    state: KeptState,
    folder: PathBuf,
    work: TempDir,
}

impl SavedState {
    /// `known` saves hashing the files again that the fold's state has had from its start.
    pub fn save(fold: &Fold, folder: &Path, has_reader_tables: bool, known: &FileHashes) -> Result<Self, Error> {
        let work = work_directory(folder)?;
        let copy = work.path().join("state");
        fold.copy_state_to(&copy)?;
        let seal = FileHashes::of(&copy, known)?.seal();
        let state = KeptState { position: fold.snapshot().progress.position, seal, has_reader_tables };
        Ok(Self { state, folder: folder.into(), work })
    }

    pub fn keep(self) -> io::Result<KeptState> {
        let directory = self.state.directory(&self.folder);
        remove_directory(&directory)?;
        fs::rename(self.work.path().join("state"), directory)?;
        Ok(self.state)
    }
}

/// The state holds everybody's jobs, so the folder is its owner's alone.
fn work_directory(folder: &Path) -> io::Result<TempDir> {
    private::create_directory(folder)?;
    tempfile::Builder::new().prefix(PREFIX).tempdir_in(folder)
}

fn never_changes(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "sst")
}

/// The hash of each file in a directory, by its name.
#[derive(Default)]
pub(crate) struct FileHashes(BTreeMap<OsString, HashedFile>);

#[derive(Clone, Copy)]
struct HashedFile {
    inode: u64,
    hash: Hash,
}

impl FileHashes {
    fn of(directory: &Path, known: &Self) -> io::Result<Self> {
        let mut files = BTreeMap::new();
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let inode = entry.metadata()?.ino();
            let file = match known.0.get(&entry.file_name()) {
                Some(&file) if file.inode == inode && never_changes(&entry.path()) => file,
                _ => {
                    let hash = blake3::Hasher::new().update_reader(File::open(entry.path())?)?.finalize();
                    HashedFile { inode, hash: hash.into() }
                }
            };
            files.insert(entry.file_name(), file);
        }
        Ok(Self(files))
    }

    fn seal(&self) -> Hash {
        let mut seal = blake3::Hasher::new();
        for (name, file) in &self.0 {
            seal.update(name.as_encoded_bytes()).update(&[0]).update(&file.hash);
        }
        seal.finalize().into()
    }
}

/// Picks the position whose state is kept.
///
/// Records that were on their way when the journal was read have been decided on states a little before its end. So the
/// state is kept from before those. This is a guess: if it turns out wrong, the next audit folds from the beginning.
pub(crate) struct KeepPoint {
    earliest: Position,
    last: Position,
    recently_seen: VecDeque<Position>,
    /// The position of the latest round, and the log's time on it.
    last_round: Option<(Position, i64)>,
    position: Option<Position>,
}

impl KeepPoint {
    /// The position will be no earlier than `start`, and no later than `last`, which is the last audited record.
    pub fn between(start: Position, last: Position) -> Self {
        // The look-ahead must have read the last record before the fold passes the position.
        let earliest = start.max(last.saturating_sub(REPEAT_WINDOW));
        Self {
            earliest,
            last,
            recently_seen: VecDeque::new(),
            last_round: None,
            position: (start == last).then_some(last),
        }
    }

    /// This is known once the last audited record has been noted.
    pub fn position(&self) -> Option<Position> {
        self.position
    }

    pub fn note(&mut self, entry: &LogEntry, outline: &RecordOutline) {
        self.recently_seen.push_front(outline.seen_position);
        self.recently_seen.truncate(RECENT_RECORDS);
        if outline.round.is_some() {
            self.last_round = Some((entry.position, entry.time));
        }
        if entry.position == self.last {
            let round =
                self.last_round.filter(|(_, time)| entry.time.saturating_sub(*time) < ROUND_IN_FLIGHT_MILLISECONDS);
            let reads = self.recently_seen.iter().copied().chain(round.map(|(position, _)| position));
            self.position = Some(reads.fold(self.last, Position::min).max(self.earliest));
        }
    }
}
