//! The folder of encrypted secrets. Each version of a secret is one file, which holds its whole manifest: the
//! Kubernetes `Secret` that the user wrote, with its values.
//!
//! A file is written before the journal's record that names it, and erased after the record that replaces it. A crash
//! can therefore leave a file too many, which [`Vault::sweep`] finds, but never one too few.
//!
//! A file's name is `<journal>/<secret>/<position>-<random>`. The position is the last one of the journal that the
//! file's writer had seen.

use std::collections::BTreeSet;
use std::ops::ControlFlow::Continue;
use std::sync::OnceLock;

use futures_util::TryStreamExt;
use muster_ingester::{Journal, Snapshot, chain};
use muster_model::object::{Object, ObjectRef};
use muster_model::privacy::Private;
use muster_model::{Position, Time};
use muster_replay::BlobStore;
use muster_workloads::data;
use muster_workloads::kinds::SECRET;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};

use crate::attachments::LatestBundle;
use crate::{AttachmentStore, Error, KeyFile};

/// A file that no record has named after this long is abandoned, since no write takes so long between the two.
const SECONDS_UNTIL_ABANDONED: i64 = 600;

/// The encrypted secrets, in a directory or an S3 bucket.
pub struct Vault {
    /// The folder is opened when it is first needed.
    folder: OnceLock<BlobStore>,
    location: String,
    pub(crate) keys: KeyFile,
    pub(crate) latest_bundle: LatestBundle,
}

impl Vault {
    /// Opens the vault at once. `location` is a directory or `s3://BUCKET/FOLDER`.
    pub fn open(location: &str, keys: KeyFile) -> Result<Self, Error> {
        let vault = Self::in_directory(location, keys);
        vault.folder()?;
        Ok(vault)
    }

    /// Returns a vault whose directory is created when it is first needed, so that a server without secrets never
    /// depends on it.
    pub fn in_directory(directory: &str, keys: KeyFile) -> Self {
        Self { folder: OnceLock::new(), location: directory.into(), keys, latest_bundle: LatestBundle::default() }
    }

    /// Returns the part of the vault that has the attachments of this journal's commands.
    pub fn attachments<'a>(&'a self, journal: &'a Journal) -> AttachmentStore<'a> {
        let folder = format!("{}-attachments", folder_of_journal(&journal.snapshot()));
        AttachmentStore { vault: self, journal, folder }
    }

    fn folder(&self) -> Result<&BlobStore, Error> {
        if let Some(folder) = self.folder.get() {
            return Ok(folder);
        }
        let folder = BlobStore::open(&self.location).map_err(|(location, cause)| Error::Store(location, cause))?;
        Ok(self.folder.get_or_init(|| folder))
    }

    /// Returns the full path of a file or a folder whose name is relative to the vault.
    fn path(&self, name: &str) -> Result<Path, Error> {
        Ok(self.folder()?.path.parts().chain(Path::from(name).parts()).collect())
    }

    fn store_error(&self, error: object_store::Error) -> Error {
        match error {
            object_store::Error::NotFound { .. } => Error::Missing,
            _ => Error::Store(self.location.clone(), error.to_string()),
        }
    }

    /// Stores a new version of a secret, and returns the name of its file for the record. The snapshot `seen` must have
    /// the version that this one replaces.
    pub async fn store(&self, seen: &Snapshot, key: &ObjectRef, manifest: &Private<String>) -> Result<String, Error> {
        let folder = folder_of_secret(seen, key);
        let position = seen.progress.position;
        let name = format!("{folder}/{position}-{:016x}", rand::random::<u64>());
        self.write(&name, manifest.expose().as_bytes()).await?;
        Ok(name)
    }

    pub(crate) async fn write(&self, name: &str, plain: &[u8]) -> Result<(), Error> {
        let file = self.keys.encrypt(name, plain)?;
        self.folder()?.store.put(&self.path(name)?, file.into()).await.map_err(|error| self.store_error(error))?;
        Ok(())
    }

    /// Returns the manifest in the file of this name, decrypted.
    pub async fn read(&self, name: &str) -> Result<Private<String>, Error> {
        let bytes = std::mem::take(self.read_bytes(name).await?.expose_mut());
        Ok(String::from_utf8(bytes).map_err(|_| Error::Undecipherable)?.into())
    }

    pub(crate) async fn has(&self, name: &str) -> Result<bool, Error> {
        match self.folder()?.store.head(&self.path(name)?).await {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            found => found.map(|_| true).map_err(|error| self.store_error(error)),
        }
    }

    pub(crate) async fn read_bytes(&self, name: &str) -> Result<Private<Vec<u8>>, Error> {
        let store = &self.folder()?.store;
        let path = self.path(name)?;
        let file = async { store.get(&path).await?.bytes().await };
        self.keys.decrypt(name, &file.await.map_err(|error| self.store_error(error))?)
    }

    /// Returns the secret's manifest with its values, which the object in the state lacks.
    pub async fn manifest_of(&self, secret: &Object) -> Result<Private<String>, Error> {
        self.read(&data::sealed_file_name(secret).ok_or(Error::Missing)?).await
    }

    /// Erases the file of this name, if it exists.
    pub async fn erase(&self, name: &str) -> Result<(), Error> {
        self.erase_file(&self.path(name)?).await
    }

    async fn erase_file(&self, path: &Path) -> Result<(), Error> {
        match self.folder()?.store.delete(path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            deleted => deleted.map_err(|error| self.store_error(error)),
        }
    }

    pub(crate) async fn list(&self, folder: &str) -> Result<Vec<ObjectMeta>, Error> {
        // A look must not create the directory.
        if self.folder.get().is_none() && !std::path::Path::new(&self.location).exists() {
            return Ok(Vec::new());
        }
        self.folder()?
            .store
            .list(Some(&self.path(folder)?))
            .try_collect()
            .await
            .map_err(|error| self.store_error(error))
    }

    /// Erases a secret's earlier versions, after the record at the position `change` has replaced or deleted it. The
    /// file named `kept` stays. A write that had not seen that record can no longer take effect, so its file goes too.
    pub async fn erase_earlier(
        &self,
        state: &Snapshot,
        key: &ObjectRef,
        change: Position,
        kept: Option<&str>,
    ) -> Result<(), Error> {
        let kept = kept.map(|name| self.path(name)).transpose()?;
        for ObjectMeta { location, .. } in self.list(&folder_of_secret(state, key)).await? {
            if position_seen_by_writer(&location).is_some_and(|seen| seen < change) && kept.as_ref() != Some(&location)
            {
                self.erase_file(&location).await?;
            }
        }
        Ok(())
    }

    /// Erases the files that a crash has left behind.
    pub async fn sweep(&self, journal: &Journal) -> Result<(), Error> {
        let mut files = self.list(&folder_of_journal(&journal.snapshot())).await?;
        files.retain(is_past_its_write);
        if files.is_empty() {
            return Ok(());
        }
        let state = journal.catch_up().await?;
        // During a recovery the operator may yet put a later backup in this journal's place, which names more files.
        if state.progress.recovery.is_some() {
            return Ok(());
        }
        let in_use = files_in_use(&state)?.iter().map(|name| self.path(name)).collect::<Result<BTreeSet<_>, _>>()?;
        for file in files.iter().filter(|file| !in_use.contains(&file.location)) {
            self.erase_file(&file.location).await?;
        }
        Ok(())
    }

    /// Encrypts every secret and attachment again with the first key, and returns the number of secrets.
    pub async fn encrypt_again(&self, journal: &Journal) -> Result<u64, Error> {
        let mut written = 0;
        for name in files_in_use(&*journal.catch_up().await?)? {
            let manifest = match self.read(&name).await {
                Err(Error::Missing) => continue,
                read => read?,
            };
            self.write(&name, manifest.expose().as_bytes()).await?;
            written += 1;
            // If the secret was deleted meanwhile, this write has brought its value back.
            let key = data::key_of_secret(&manifest)?;
            let state = journal.catch_up().await?;
            if state.object(&key)?.as_ref().and_then(data::sealed_file_name).as_ref() != Some(&name) {
                self.erase(&name).await?;
            }
        }
        self.attachments(journal).encrypt_again().await?;
        Ok(written)
    }
}

/// Whether the record for which this file was written has reached the journal by now, if it ever will.
pub(crate) fn is_past_its_write(file: &ObjectMeta) -> bool {
    file.last_modified.timestamp_millis() < Time::now().plus_seconds(-SECONDS_UNTIL_ABANDONED).0
}

fn position_seen_by_writer(file: &Path) -> Option<Position> {
    let (position, _random) = file.filename()?.split_once('-')?;
    position.parse().ok()
}

/// Each journal has a folder named after its identity, so that a sweep never erases another journal's secrets.
fn folder_of_journal(state: &Snapshot) -> String {
    chain::to_hex(&state.progress.identity)[..16].into()
}

/// Each secret has a folder named after a hash of `secrets/<namespace>/<name>`, which `ObjectRef::job_set` spells.
fn folder_of_secret(state: &Snapshot, key: &ObjectRef) -> String {
    format!("{}/{}", folder_of_journal(state), &blake3::hash(key.job_set().as_bytes()).to_hex()[..32])
}

/// Returns the names of the files that the state's secrets point to.
fn files_in_use(state: &Snapshot) -> Result<BTreeSet<String>, Error> {
    let mut names = BTreeSet::new();
    state.for_each_object((SECRET.resource, ""), state.progress.position, None, |secret| {
        names.extend(data::sealed_file_name(&secret));
        Ok(Continue(()))
    })?;
    Ok(names)
}
