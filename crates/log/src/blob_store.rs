//! Opens a folder of files that is either a local directory or in an S3-compatible store. The archive, checkpoints and
//! the values of secrets are kept in such folders.

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{ObjectStore, RetryConfig};

use crate::private;

/// A folder in an object store, or a local directory that acts as one.
#[derive(Clone)]
pub struct BlobStore {
    pub store: Arc<dyn ObjectStore>,
    /// The folder's path within the store.
    pub path: Key,
    /// The directory, if the folder is on this machine.
    pub directory: Option<PathBuf>,
}

impl BlobStore {
    /// Opens `location`, which is a directory or `s3://BUCKET/FOLDER`. S3 takes its settings from the `AWS_*`
    /// environment variables.
    ///
    /// An error is a pair: the location in a form that is safe to show, and the cause.
    pub fn open(location: &str) -> Result<Self, (String, String)> {
        let opened = match location.split_once("://").unwrap_or(("file", location)) {
            ("file", directory) => Self::open_directory(directory.into()),
            (_, address) if address.split('/').next().is_some_and(|host| host.contains('@')) => {
                // This location holds a password, so the error does not repeat it.
                let cause = "give credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, not in the address";
                return Err(("that store".into(), cause.into()));
            }
            ("s3", address) => Self::open_s3(address),
            _ => Err("expected a directory or s3://BUCKET/FOLDER".into()),
        };
        opened.map_err(|cause| (location.to_owned(), cause.to_string()))
    }

    fn open_directory(directory: PathBuf) -> Result<Self, Box<dyn Error>> {
        // A new directory is closed to other users. One that exists may have other uses, so it keeps its permissions.
        if !directory.exists() {
            private::create_directory(&directory)?;
        }
        let store = LocalFileSystem::new_with_prefix(&directory)?.with_fsync(true).with_automatic_cleanup(true);
        Ok(Self { store: Arc::new(store), path: Key::default(), directory: Some(directory) })
    }

    fn open_s3(bucket_and_folder: &str) -> Result<Self, Box<dyn Error>> {
        let (bucket, folder) = bucket_and_folder.split_once('/').unwrap_or((bucket_and_folder, ""));
        let retry = RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(30), ..Default::default() };
        let store = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry).build()?;
        Ok(Self { store: Arc::new(store), path: folder.into(), directory: None })
    }
}
