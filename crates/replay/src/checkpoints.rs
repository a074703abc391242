//! Keeps checkpoints in a directory or an S3-compatible store. A *checkpoint* is the whole state as one file.
//!
//! Checkpoints only save the time of replaying the journal up to them. Each is checked against the journal before it is
//! used, and one that fails the check is passed over.

use std::cmp::Reverse;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::Path;

use bytes::{Buf, Bytes};
use muster_ingester::{Checkpoint, Progress, Snapshot, chain};
use muster_log::{BlobStore, Log, private};
use muster_model::{Position, Time};
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStoreExt, WriteMultipart};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::error::Error;
use crate::until::Until;

/// A checkpoint is sent and fetched in parts of this size, so that no request runs into the client's timeout.
const PART_BYTES: usize = 8 << 20;
/// An upload waits once this many parts are on their way, which bounds its memory.
const PARTS_IN_FLIGHT: usize = 2;

/// A checkpoint in a store, as far as its name tells. The name is `<journal>-<position>-<milliseconds>.checkpoint`.
#[derive(Clone, Debug)]
pub struct CheckpointFile {
    /// The first digits of the hash that identifies the checkpoint's journal.
    journal: String,
    /// The position of the last record that the state includes.
    pub position: Position,
    /// The time of that record.
    pub time: Time,
    object: ObjectMeta,
}

impl CheckpointFile {
    fn name_for(progress: &Progress) -> String {
        format!("{}-{:020}-{}.checkpoint", short_identity(&progress.identity), progress.position, progress.time.0)
    }

    /// Returns `None` for a file that is not named like a checkpoint.
    fn from_object(object: ObjectMeta) -> Option<Self> {
        let mut parts = object.location.filename()?.strip_suffix(".checkpoint")?.splitn(3, '-');
        let journal = parts.next()?.to_owned();
        let position = parts.next()?.parse().ok()?;
        let time = Time(parts.next()?.parse().ok()?);
        Some(Self { journal, position, time, object })
    }

    /// Whether the checkpoint's name says that it belongs to the journal with this identity.
    pub fn belongs_to(&self, identity: &chain::Hash) -> bool {
        self.journal == short_identity(identity)
    }

    /// When the file was written, by the store's clock.
    pub fn written_at(&self) -> Time {
        Time(self.object.last_modified.timestamp_millis())
    }
}

fn short_identity(identity: &chain::Hash) -> String {
    chain::to_hex(identity)[..16].to_owned()
}

/// A folder of checkpoints. Its methods block, and must be called within a multi-threaded Tokio runtime.
#[derive(Clone)]
pub struct CheckpointStore {
    folder: BlobStore,
    /// The folder as the user named it, for error messages.
    location: String,
    runtime: Handle,
    stop: CancellationToken,
}

impl CheckpointStore {
    /// `location` is a directory, or `s3://BUCKET/FOLDER` with the settings of the `AWS_*` environment variables.
    pub fn open(location: &str) -> Result<Self, Error> {
        let folder = BlobStore::open(location).map_err(|(location, cause)| Error::Checkpoints { location, cause })?;
        Ok(Self { folder, location: location.into(), runtime: Handle::current(), stop: CancellationToken::new() })
    }

    /// Makes calls to the store fail once `stop` is cancelled, so that a slow store cannot hold up a shutdown.
    pub fn cancelled_by(self, stop: CancellationToken) -> Self {
        Self { stop, ..self }
    }

    /// Returns an error that names this store and the cause.
    pub fn failure(&self, cause: impl Display) -> Error {
        Error::Checkpoints { location: self.location.clone(), cause: cause.to_string() }
    }

    /// Takes away other users' access to local checkpoints. Release 0.1.0 wrote them for every user to read.
    pub fn close_to_others(&self) -> Result<(), Error> {
        let Some(directory) = &self.folder.directory else { return Ok(()) };
        for file in self.list()? {
            let path = directory.join(file.object.location.as_ref());
            // The file may belong to another replica, or have been deleted just now.
            if let Err(error) = private::restrict_to_owner(&path) {
                tracing::warn!("cannot close {} to other users: {error}", path.display());
            }
        }
        Ok(())
    }

    /// Lists the checkpoints of any journal, the newest first.
    pub fn list(&self) -> Result<Vec<CheckpointFile>, Error> {
        let objects = self.block_on(self.folder.store.list_with_delimiter(Some(&self.folder.path)))?.objects;
        let mut files: Vec<_> = objects.into_iter().filter_map(CheckpointFile::from_object).collect();
        files.sort_by_key(|file| Reverse((file.time, file.position)));
        Ok(files)
    }

    /// Writes a checkpoint of `state`, which appears whole or not at all.
    pub fn write(&self, state: &Snapshot) -> Result<(), Error> {
        let name = CheckpointFile::name_for(&state.progress);
        match &self.folder.directory {
            Some(directory) => self.write_local_file(state, directory, &name),
            None => self.upload(state, &self.folder.path.clone().join(name)),
        }
    }

    /// This bypasses the object store, whose files would be open to every user whom the umask lets in.
    fn write_local_file(&self, state: &Snapshot, directory: &Path, name: &str) -> Result<(), Error> {
        let failed = |error: io::Error| self.failure(error);
        let mut file = tempfile::Builder::new().prefix("unfinished-").tempfile_in(directory).map_err(failed)?;
        state.write_checkpoint(&mut file)?;
        file.as_file().sync_all().map_err(failed)?;
        file.persist(directory.join(name)).map_err(|refused| failed(refused.error))?;
        File::open(directory).and_then(|directory| directory.sync_all()).map_err(failed)
    }

    fn upload(&self, state: &Snapshot, key: &Key) -> Result<(), Error> {
        let multipart = self.block_on(self.folder.store.put_multipart(key))?;
        let parts = WriteMultipart::new_with_chunk_size(multipart, PART_BYTES);
        let mut upload = CheckpointUpload { checkpoints: self, parts };
        match state.write_checkpoint(&mut upload) {
            Ok(()) => self.block_on(upload.parts.finish()).map(drop),
            Err(error) => {
                // If aborting fails too, the first error is still the one to report.
                let _ = self.block_on(upload.parts.abort());
                Err(error.into())
            }
        }
    }

    /// Deletes a checkpoint. It is no error if another replica has already done so.
    pub fn delete(&self, file: &CheckpointFile) -> Result<(), Error> {
        self.block_on(async {
            match self.folder.store.delete(&file.object.location).await {
                Err(object_store::Error::NotFound { .. }) => Ok(()),
                deleted => deleted,
            }
        })
    }

    /// Opens a checkpoint, whose further parts are fetched as they are read. It is not checked against any journal.
    pub fn read(&self, file: &CheckpointFile) -> Result<Checkpoint<impl Read + use<>>, Error> {
        let download = CheckpointDownload {
            checkpoints: self.clone(),
            key: file.object.location.clone(),
            unfetched: 0..file.object.size,
            buffered: Bytes::new(),
        };
        Ok(Checkpoint::open(download)?)
    }

    /// Lists the checkpoints whose names say that they are of this journal and within `until`, the newest first.
    pub fn candidates(&self, log: &dyn Log, until: Until) -> Result<Vec<CheckpointFile>, Error> {
        let Some(identity) = chain::identity(log)? else { return Ok(Vec::new()) };
        let mut files = self.list()?;
        files.retain(|file| {
            file.belongs_to(&identity) && file.position > log.base() && until.includes(file.position, file.time)
        });
        Ok(files)
    }

    /// Returns the position of the newest checkpoint whose heading agrees with the journal, or 0.
    pub(crate) fn newest_position(&self, log: &dyn Log) -> Result<Position, Error> {
        for file in self.candidates(log, Until::End)? {
            if let Ok(checkpoint) = self.read(&file)
                && chain::mismatch(log, &checkpoint.progress)?.is_none()
            {
                return Ok(checkpoint.progress.position);
            }
        }
        Ok(0)
    }

    /// Unpacks into `directory` the newest sound checkpoint of this journal within `until`. Returns whether there was
    /// one.
    pub(crate) fn restore_newest(&self, directory: &Path, log: &dyn Log, until: Until) -> Result<bool, Error> {
        for file in self.candidates(log, until)? {
            match self.verify_and_restore(&file, directory, log) {
                Ok(()) => {
                    tracing::info!("starting from the checkpoint at position {}", file.position);
                    return Ok(true);
                }
                Err(error) => tracing::warn!("passing over {}: {error}", file.object.location),
            }
        }
        Ok(false)
    }

    fn verify_and_restore(&self, file: &CheckpointFile, directory: &Path, log: &dyn Log) -> Result<(), Error> {
        let checkpoint = self.read(file)?;
        if let Some(cause) = chain::mismatch(log, &checkpoint.progress)? {
            return Err(self.failure(format_args!("it is not of this journal: {cause}")));
        }
        if checkpoint.progress.position != file.position || checkpoint.progress.time != file.time {
            return Err(self.failure("it is not of the moment that its name gives"));
        }
        Ok(checkpoint.restore(directory)?)
    }

    /// Waits for a call to the store, from synchronous code.
    fn block_on<T>(&self, call: impl Future<Output = object_store::Result<T>>) -> Result<T, Error> {
        let finished = tokio::task::block_in_place(|| self.runtime.block_on(self.stop.run_until_cancelled(call)));
        finished.ok_or_else(|| self.failure("this process is stopping"))?.map_err(|error| self.failure(error))
    }
}

/// A blocking writer that sends what it is given to the store, part by part.
struct CheckpointUpload<'a> {
    checkpoints: &'a CheckpointStore,
    parts: WriteMultipart,
}

impl Write for CheckpointUpload<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let send = async {
            self.parts.write(bytes);
            self.parts.wait_for_capacity(PARTS_IN_FLIGHT).await
        };
        self.checkpoints.block_on(send).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A blocking reader that fetches a file from the store, part by part.
struct CheckpointDownload {
    checkpoints: CheckpointStore,
    key: Key,
    unfetched: Range<u64>,
    /// What is left of the part that was fetched last.
    buffered: Bytes,
}

impl Read for CheckpointDownload {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.buffered.is_empty() && !self.unfetched.is_empty() {
            let part = self.unfetched.start..self.unfetched.end.min(self.unfetched.start + PART_BYTES as u64);
            self.unfetched.start = part.end;
            let fetch = self.checkpoints.folder.store.get_range(&self.key, part);
            self.buffered = self.checkpoints.block_on(fetch).map_err(io::Error::other)?;
        }
        (&mut self.buffered).reader().read(buffer)
    }
}
