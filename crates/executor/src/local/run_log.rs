//! What the executor and a supervisor write down about runs, so that the executor's next process can adopt them.
//!
//! Each supervisor has a *run log*, `ID.log`, to which both append lines of JSON, and beside it the socket at which it
//! listens. Appending costs a short job far less than a file of its own would. A log is deleted once its supervisor has
//! ended and the server has the outcomes of all its runs. It holds none of a job's arguments, variables or secrets.
//!
//! The next process may be of a later release, so an entry may only gain fields, and those need defaults.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use muster_model::RunId;
use muster_model::resources::Amounts;
use serde::{Deserialize, Serialize};

use super::cgroups::Cgroup;
use super::gpus::HeldGpus;
use super::supervisor::protocol::{RunOutcome, encode_line};
use super::training::MemberRecord;

pub const LOG_EXTENSION: &str = "log";
pub const SOCKET_EXTENSION: &str = "socket";

#[derive(Serialize, Deserialize)]
enum RunLogEntry<Record = RunRecord, Outcome = RunOutcome> {
    /// The supervisor is in this cgroup.
    Cgroup(Cgroup),
    /// The executor is about to hand this run to the supervisor.
    Began(Record),
    /// The supervisor writes this before it tells the executor.
    Ended(RunId, Outcome),
    /// The server needs nothing more of this run.
    Forgotten(RunId),
}

/// All that the executor needs to know of a run once it has started.
#[derive(Serialize, Deserialize)]
pub struct RunRecord {
    pub run: RunId,
    /// As in the lease.
    pub max_silence: Duration,
    /// The pod's limits.
    pub limits: Amounts,
    pub deadline_seconds: i64,
    /// The container that takes the blame if the kernel kills the supervisor for the run's memory.
    pub last_container: String,
    pub gpus: HeldGpus,
    pub training: Option<MemberRecord>,
}

/// A run log that is open for appending.
pub struct RunLogFile(File);

impl RunLogFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::options().append(true).create(true).mode(0o600).open(path).map(Self)
    }

    pub fn record_outcome(&self, run: RunId, outcome: &RunOutcome) -> io::Result<()> {
        self.append(&RunLogEntry::Ended(run, outcome))
    }

    /// No executor can adopt the runs of a log that has been deleted.
    pub fn is_deleted(&self) -> bool {
        self.0.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
    }

    /// One write keeps the line whole beside the other process's lines.
    fn append(&self, entry: &RunLogEntry<&RunRecord, &RunOutcome>) -> io::Result<()> {
        (&self.0).write_all(&encode_line(entry)?)
    }
}

/// The executor's hold on a run log. Dropping it deletes the log, unless that has a run which is not forgotten.
pub struct RunLog {
    pub path: PathBuf,
    file: RunLogFile,
    remembered_runs: AtomicUsize,
}

/// What a run log says.
#[derive(Default)]
pub struct RunLogContents {
    pub cgroup: Option<Cgroup>,
    /// The runs that are not forgotten, in order, and the outcomes of those that have ended.
    pub runs: Vec<(RunRecord, Option<RunOutcome>)>,
}

impl RunLog {
    pub fn create(path: PathBuf) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { file: RunLogFile::open(&path)?, path, remembered_runs: AtomicUsize::new(0) }))
    }

    /// Takes over the log that an earlier process has left.
    pub fn reopen(path: PathBuf) -> io::Result<(Arc<Self>, RunLogContents)> {
        let contents = read(&path)?;
        let log = Self::create(path)?;
        log.remembered_runs.store(contents.runs.len(), Ordering::Relaxed);
        Ok((log, contents))
    }

    pub fn record_cgroup(&self, cgroup: &Cgroup) -> io::Result<()> {
        self.file.append(&RunLogEntry::Cgroup(cgroup.clone()))
    }

    pub fn remember(&self, record: &RunRecord) -> io::Result<()> {
        self.file.append(&RunLogEntry::Began(record))?;
        self.remembered_runs.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    /// If this cannot be written, the next process reports the run again, which the server ignores.
    pub fn forget(&self, run: RunId) {
        let _ = self.file.append(&RunLogEntry::Forgotten(run));
        self.remembered_runs.fetch_sub(1, Ordering::Relaxed);
    }

    pub fn read_outcome(&self, run: RunId) -> Option<RunOutcome> {
        read(&self.path).ok()?.runs.into_iter().rfind(|(record, _)| record.run == run)?.1
    }
}

impl Drop for RunLog {
    fn drop(&mut self) {
        if *self.remembered_runs.get_mut() == 0 {
            let _ = fs::remove_file(self.path.with_extension(SOCKET_EXTENSION));
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// A line that a full disk or a power cut has spoilt is passed over.
pub fn read(path: &Path) -> io::Result<RunLogContents> {
    let mut contents = RunLogContents::default();
    for line in fs::read(path)?.split(|&byte| byte == b'\n') {
        match serde_json::from_slice::<RunLogEntry>(line) {
            Ok(RunLogEntry::Cgroup(cgroup)) => contents.cgroup = Some(cgroup),
            Ok(RunLogEntry::Began(record)) => contents.runs.push((record, None)),
            Ok(RunLogEntry::Ended(run, outcome)) => {
                if let Some((_, slot)) = contents.runs.last_mut().filter(|(record, _)| record.run == run) {
                    *slot = Some(outcome);
                }
            }
            Ok(RunLogEntry::Forgotten(run)) => contents.runs.retain(|(record, _)| record.run != run),
            Err(_) => {}
        }
    }
    Ok(contents)
}
