//! The local executor's directory on disk, which executors of different names may share.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};
use foldhash::HashSet;
use muster_model::RunId;

use super::run_log::{self, LOG_EXTENSION, SOCKET_EXTENSION};
use crate::names;

/// How long an executor waits for its predecessor to end.
const HANDOVER_PAUSES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(200);

/// A process that wants to take over connects to the socket of this name, beside those of the supervisors.
const HANDOVER: &str = "handover";

/// A data directory that is ready for use.
pub struct DataDirectory {
    /// Holds a directory for each live run. Other users may pass through it, and cannot list it.
    pub work: PathBuf,
    /// Holds what runs have printed.
    pub output: PathBuf,
    /// Holds the run logs and the sockets of the supervisors that belong to this executor's name.
    pub supervisors: PathBuf,
    /// That same directory, which is locked so that only one process adopts their runs.
    locked_supervisors: File,
    handover: UnixListener,
    /// While this shared lock is held, no other executor clears `work`.
    _lock: File,
}

impl DataDirectory {
    /// Creates what is missing. If no other executor uses the directory, this also removes the runs' directories that
    /// an earlier one has left, and that nobody will adopt.
    pub fn open(root: &Path, executor: &str) -> io::Result<Self> {
        let work = root.join("work");
        let output = root.join("output");
        let all_supervisors = root.join("supervisors");
        let supervisors = all_supervisors.join(format!("of-{}", names::to_label_value(executor)));
        fs::create_dir_all(root)?;
        DirBuilder::new().recursive(true).mode(0o700).create(&supervisors)?;
        let locked_supervisors = take_over(&supervisors, executor)?;
        let handover_address = socket_in(&locked_supervisors, Path::new(HANDOVER));
        let _ = fs::remove_file(&handover_address);
        let handover = UnixListener::bind(handover_address)?;

        let lock = File::open(root)?;
        let is_only_user = lock.try_lock().is_ok();
        if is_only_user
            && work.exists()
            && let Err(error) = clear_work(&work, &all_supervisors)
        {
            tracing::warn!(%error, "cannot clear {}", work.display());
        }
        lock.lock_shared()?;
        DirBuilder::new().recursive(true).mode(0o711).create(&work)?;
        DirBuilder::new().recursive(true).mode(0o700).create(&output)?;
        Ok(Self { work, output, supervisors, locked_supervisors, handover, _lock: lock })
    }

    pub fn run_logs(&self) -> Vec<PathBuf> {
        run_logs_in(&self.supervisors)
    }

    pub fn contact_file(&self) -> PathBuf {
        self.supervisors.join("contact")
    }

    /// Returns the address of the socket beside a run log.
    pub fn socket_address(&self, run_log: &Path) -> PathBuf {
        socket_in(&self.locked_supervisors, run_log)
    }

    /// Completes when another process of this name wants the directory.
    pub async fn wait_for_successor(self: Arc<Self>) {
        let accepting = async {
            self.handover.set_nonblocking(true)?;
            tokio::net::UnixListener::from_std(self.handover.try_clone()?)?.accept().await
        };
        if let Err(error) = accepting.await {
            tracing::warn!(%error, "no other process can take over from this one");
            std::future::pending().await
        }
    }
}

/// The path leads through the open directory, since a socket's path may have only about a hundred bytes.
fn socket_in(directory: &File, named_like: &Path) -> PathBuf {
    let directory = PathBuf::from(format!("/proc/self/fd/{}", directory.as_raw_fd()));
    directory.join(named_like.file_name().unwrap_or_default()).with_extension(SOCKET_EXTENSION)
}

/// Locks the directory. If another process has it, that one is asked to end first.
fn take_over(directory: &Path, executor: &str) -> io::Result<File> {
    let lock = File::open(directory)?;
    let is_held = |error: &TryLockError| matches!(error, TryLockError::WouldBlock);
    let mut request = None;
    let ask = |_: &TryLockError, _: Duration| {
        request = request.take().or_else(|| UnixStream::connect(socket_in(&lock, Path::new(HANDOVER))).ok());
    };
    let locked = (|| lock.try_lock()).retry(HANDOVER_PAUSES).when(is_held).notify(ask).call();
    match locked {
        Ok(()) => Ok(lock),
        Err(TryLockError::Error(error)) => Err(error),
        Err(TryLockError::WouldBlock) => {
            Err(io::Error::other(format!("another executor named {executor:?} has it, and does not end")))
        }
    }
}

fn clear_work(work: &Path, all_supervisors: &Path) -> io::Result<()> {
    let mut remembered = HashSet::default();
    for log in fs::read_dir(all_supervisors)?.flatten().flat_map(|entry| run_logs_in(&entry.path())) {
        remembered.extend(run_log::read(&log)?.runs.iter().map(|(record, _)| record.run));
    }
    if remembered.is_empty() {
        return fs::remove_dir_all(work);
    }
    // Any other entry is one that the members of a training job share.
    for entry in fs::read_dir(work)?.flatten() {
        let run = entry.file_name().to_str().and_then(|name| name.parse::<RunId>().ok());
        if run.is_some_and(|run| !remembered.contains(&run)) {
            fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}

fn run_logs_in(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == LOG_EXTENSION)).collect()
}
