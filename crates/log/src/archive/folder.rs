//! The archive's files, behind calls that block.
//!
//! A log is read from all kinds of threads, in and outside of Tokio. So the calls run on a runtime of their own, and
//! the caller only waits for a channel.

use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::path::Path as Key;
use object_store::{Error as StoreError, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use tokio::runtime::{Builder, Runtime};
use tokio_util::sync::CancellationToken;

use crate::{BlobStore, Error, private};

/// S3's client gives up sooner than this. The limit is for a file system that hangs.
const CALL_TIMEOUT: Duration = Duration::from_secs(120);

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("archive").enable_all().build();
    runtime.expect("the system can start a thread")
});

/// The directory or the folder in S3. A file's name is its path below that, with `/` between the parts.
#[derive(Clone)]
pub struct ArchiveFolder {
    blobs: BlobStore,
    /// An absolute path, or `s3://BUCKET/FOLDER`.
    pub location: Arc<str>,
    pub stop: CancellationToken,
}

impl ArchiveFolder {
    /// Opens the folder. A directory that is absent is made only if `may_create`.
    pub fn open(location: &str, may_create: bool) -> Result<Self, Error> {
        let path = location.strip_prefix("file://").unwrap_or(location);
        let is_directory = !path.contains("://");
        if is_directory && !may_create && Path::new(path).try_exists().is_ok_and(|exists| !exists) {
            return Err(absent(location));
        }
        let blobs =
            BlobStore::open(location).map_err(|(location, cause)| Error::ArchiveUnavailable { location, cause })?;
        let location = if is_directory { std::path::absolute(path)?.to_string_lossy().into() } else { location.into() };
        Ok(Self { blobs, location, stop: CancellationToken::new() })
    }

    pub fn unavailable(&self, cause: impl Display) -> Error {
        Error::ArchiveUnavailable { location: self.location.to_string(), cause: cause.to_string() }
    }

    pub fn damaged(&self, cause: impl Display) -> Error {
        Error::ArchiveDamaged { location: self.location.to_string(), cause: cause.to_string() }
    }

    /// Returns `None` if there is no such file.
    pub fn read(&self, name: &str) -> Result<Option<Bytes>, Error> {
        self.call(name, |store, key| async move {
            match store.get(&key).await {
                Err(StoreError::NotFound { .. }) => Ok(None),
                found => found?.bytes().await.map(Some),
            }
        })
    }

    /// Writes a file unless there is one of that name, and returns what the store then gives for the name.
    pub fn create(&self, name: &str, bytes: Bytes) -> Result<Option<Bytes>, Error> {
        self.put(name, bytes, PutMode::Create)?;
        self.read(name)
    }

    /// Writes a file in place of any other, and fails unless it reads back the same.
    pub fn replace(&self, name: &str, bytes: Bytes) -> Result<(), Error> {
        self.put(name, bytes.clone(), PutMode::Overwrite)?;
        if self.read(name)? == Some(bytes) {
            return Ok(());
        }
        Err(self.unavailable(format_args!("{name} does not read back as it was written")))
    }

    fn put(&self, name: &str, bytes: Bytes, mode: PutMode) -> Result<(), Error> {
        // Records hold jobs' environment values, and the store's files are open to whomever the umask lets in. So a new
        // subdirectory is closed to others. One that exists keeps the rights that its operator has given.
        if let Some(directory) = &self.blobs.directory
            && let Some((subdirectory, _)) = name.split_once('/')
            && !directory.join(subdirectory).exists()
        {
            private::create_directory(&directory.join(subdirectory)).map_err(|error| self.unavailable(error))?;
        }
        self.call(name, |store, key| async move {
            match store.put_opts(&key, bytes.into(), mode.into()).await {
                Err(StoreError::AlreadyExists { .. }) => Ok(()),
                written => written.map(drop),
            }
        })
    }

    /// Deletes a file. It is no error if another replica has already done so.
    pub fn delete(&self, name: &str) -> Result<(), Error> {
        self.call(name, |store, key| async move {
            match store.delete(&key).await {
                Err(StoreError::NotFound { .. }) => Ok(()),
                deleted => deleted,
            }
        })
    }

    /// Returns the last part of the name of each file below `folder`, at any depth.
    pub fn list(&self, folder: &str) -> Result<Vec<String>, Error> {
        let files: Vec<ObjectMeta> =
            self.call(folder, |store, key| async move { store.list(Some(&key)).try_collect().await })?;
        Ok(files.iter().filter_map(|file| file.location.filename()).map(str::to_owned).collect())
    }

    fn call<T, F>(&self, name: &str, call: impl FnOnce(Arc<dyn ObjectStore>, Key) -> F) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        let key = name.split('/').fold(self.blobs.path.clone(), |key, part| key.join(part));
        let call = call(self.blobs.store.clone(), key);
        let stop = self.stop.clone();
        let (reply, answer) = mpsc::channel();
        RUNTIME.spawn(async move {
            let _ = reply.send(stop.run_until_cancelled(tokio::time::timeout(CALL_TIMEOUT, call)).await);
        });
        match answer.recv() {
            Ok(Some(Ok(outcome))) => outcome.map_err(|error| self.unavailable(error)),
            _ => Err(self.unavailable("it has not answered in time")),
        }
    }
}

pub fn absent(location: &str) -> Error {
    Error::Absent(format!("there is no archive in {location}"))
}
