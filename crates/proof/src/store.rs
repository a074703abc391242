//! Keeps signed heads outside the log, in a directory or a bucket. Whoever can change the log alone cannot take them
//! back, which is how a journal that was cut short is found.
//!
//! Each head is a file named `<position>-<milliseconds>-<digest>.head`, and each handover of a key is one named
//! `<digest>.handover`. The digest is that of the file, so no file is ever replaced by a different one.

use std::fmt::Display;

use futures_util::{StreamExt, TryStreamExt, stream};
use muster_model::{Position, Time, files};
use muster_replay::BlobStore;
use object_store::ObjectStoreExt;
use object_store::path::Path as Key;

use crate::{Error, Head};

const READS_AT_ONCE: usize = 32;

/// A head in a store, as far as its name tells.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HeadFile {
    pub position: Position,
    pub time: Time,
    pub name: String,
}

impl HeadFile {
    /// A file that somebody has given another name counts as the oldest, so an audit still checks it.
    fn from_name(name: &str) -> Option<Self> {
        let mut parts = name.strip_suffix(".head")?.split('-');
        let position = parts.next().and_then(|position| position.parse().ok());
        let time = parts.next().and_then(|time| time.parse().ok());
        let (position, time) = position.zip(time).unwrap_or_default();
        Some(Self { position, time: Time(time), name: name.into() })
    }
}

/// The names of what a store holds.
#[derive(Default)]
pub(crate) struct HeadListing {
    /// The oldest comes first.
    pub heads: Vec<HeadFile>,
    handovers: Vec<String>,
}

/// What a store holds, none of which has been checked.
#[derive(Clone, Debug, Default)]
pub struct StoredHeads {
    /// The store as the user named it.
    pub location: String,
    /// Each file's name and its note.
    pub notes: Vec<(String, String)>,
    pub handovers: Vec<String>,
}

/// A folder of signed heads.
#[derive(Clone)]
pub struct HeadStore {
    folder: BlobStore,
    location: String,
}

impl HeadStore {
    /// `location` is a directory, which is made if it is absent, or `s3://BUCKET/FOLDER`.
    pub fn open(location: &str) -> Result<Self, Error> {
        let folder = BlobStore::open(location).map_err(|(location, cause)| Error::Store { location, cause })?;
        Ok(Self { folder, location: location.into() })
    }

    pub(crate) async fn list(&self) -> Result<HeadListing, Error> {
        let mut listing = HeadListing::default();
        // An operator may move the directory aside while a server runs.
        if self.folder.directory.as_ref().is_some_and(|directory| !directory.exists()) {
            return Ok(listing);
        }
        let listed = self.folder.store.list_with_delimiter(Some(&self.folder.path)).await;
        for object in listed.map_err(|error| self.failure(error))?.objects {
            let name = object.location.filename().unwrap_or_default();
            listing.heads.extend(HeadFile::from_name(name));
            listing.handovers.extend(name.ends_with(".handover").then(|| name.into()));
        }
        listing.heads.sort();
        Ok(listing)
    }

    /// Reads all heads and handovers.
    pub async fn read_all(&self) -> Result<StoredHeads, Error> {
        let listing = self.list().await?;
        let notes = self.read_each(listing.heads.into_iter().map(|file| file.name).collect()).await?;
        let handovers = self.read_each(listing.handovers).await?.into_iter().map(|(_, note)| note).collect();
        Ok(StoredHeads { location: self.location.clone(), notes, handovers })
    }

    async fn read_each(&self, names: Vec<String>) -> Result<Vec<(String, String)>, Error> {
        let read = |name: String| async move { Ok::<_, Error>(self.read(&name).await?.map(|note| (name, note))) };
        let notes: Result<Vec<_>, Error> = stream::iter(names).map(read).buffered(READS_AT_ONCE).try_collect().await;
        Ok(notes?.into_iter().flatten().collect())
    }

    /// Returns `None` if the file has been deleted since it was listed, as a server does when it has a newer head.
    pub(crate) async fn read(&self, name: &str) -> Result<Option<String>, Error> {
        let key = self.key_of(name);
        match async { self.folder.store.get(&key).await?.bytes().await }.await {
            // What is not text is no note either, and whoever checks it says so.
            Ok(bytes) => Ok(Some(files::decode(&bytes).unwrap_or_default().into_owned())),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.failure(error)),
        }
    }

    /// Stores the note with a head, after those handovers of its key that `listing` lacks.
    pub(crate) async fn add(
        &self,
        head: &Head,
        note: &str,
        handovers: &[String],
        listing: &HeadListing,
    ) -> Result<(), Error> {
        for handover in handovers {
            let name = format!("{}.handover", digest_of(handover));
            if !listing.handovers.contains(&name) {
                self.write(&name, handover).await?;
            }
        }
        self.write(&format!("{:020}-{}-{}.head", head.position, head.time.0.max(0), digest_of(note)), note).await
    }

    async fn write(&self, name: &str, note: &str) -> Result<(), Error> {
        let written = self.folder.store.put(&self.key_of(name), note.to_owned().into()).await;
        written.map(drop).map_err(|error| self.failure(error))
    }

    /// It is no error if another replica has already deleted the file.
    pub(crate) async fn delete(&self, file: &HeadFile) -> Result<(), Error> {
        match self.folder.store.delete(&self.key_of(&file.name)).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.failure(error)),
        }
    }

    /// A listed name is escaped already, so it must not be escaped again.
    fn key_of(&self, name: &str) -> Key {
        Key::parse(format!("{}/{name}", self.folder.path)).unwrap_or_else(|_| self.folder.path.clone().join(name))
    }

    fn failure(&self, cause: impl Display) -> Error {
        Error::Store { location: self.location.clone(), cause: cause.to_string() }
    }
}

fn digest_of(note: &str) -> String {
    hex::encode(&tlog_tiles::record_hash(note.as_bytes()).0[..16])
}
