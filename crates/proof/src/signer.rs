//! Signs the heads of a running replica.
//!
//! A head goes into the journal first, so that every copy of the journal carries it. A second one, which also covers
//! that record, then goes to the store outside the log.
//!
//! Before it signs, a replica checks that its journal goes on from the newest head in the store. So a server that is
//! started on a rewritten journal neither vouches for that, nor thins out the heads that expose it.
//!
//! No leader is needed. Replicas share one key, and none signs while only heads have followed the newest in its store.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use muster_index::LiveIndex;
use muster_ingester::{Error as StateError, Journal};
use muster_log::Log;
use muster_model::{Position, require};
use muster_proto::v1::SignedHead;
use muster_proto::v1::record::Body;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::head::{OTHER_JOURNAL, is_head_record};
use crate::store::{HeadFile, HeadListing};
use crate::{Error, Head, HeadStore, PublicKey, SigningKey, TreeOrigin, TrustedKeys, thinning};

/// A log that does not answer must not keep a head from the store, least of all while the replica stops.
const APPEND_PATIENCE: Duration = Duration::from_secs(1);

/// Why a head is signed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SigningOccasion {
    /// This head goes to the store alone, so that a start adds nothing to the journal.
    Start,
    Interval,
    /// Evidence needs a head that covers this position.
    Evidence(Position),
    Stop,
}

/// A head in the store, and the key that has signed it.
#[derive(Clone)]
pub struct CurrentHead {
    pub head: Head,
    pub note: String,
    pub key: SigningKey,
    /// Up to here, only other heads follow it in the journal.
    current_through: Position,
}

/// Signs for one replica.
pub struct HeadSigner {
    journal: Journal,
    index: LiveIndex,
    /// This is read for each head, so a rotation needs no restart.
    key_file: PathBuf,
    store_location: String,
    /// This is opened when it is first needed, and again after each failure to do so.
    store: OnceLock<HeadStore>,
    /// The lock is held while a head is signed, so callers that come meanwhile share that head.
    current: tokio::sync::Mutex<Option<CurrentHead>>,
    trouble: parking_lot::Mutex<Option<String>>,
}

impl HeadSigner {
    /// Trouble with the key or the store shows only when a head is to be signed.
    pub fn new(journal: Journal, index: LiveIndex, key_file: PathBuf, store_location: String) -> Self {
        let store = OnceLock::new();
        Self {
            journal,
            index,
            key_file,
            store_location,
            store,
            current: Default::default(),
            trouble: Default::default(),
        }
    }

    pub fn public_key(&self) -> Result<PublicKey, Error> {
        Ok(SigningKey::read(&self.key_file)?.public_key().clone())
    }

    /// Says why the last attempt to sign failed, if it did.
    pub fn trouble(&self) -> Option<String> {
        self.trouble.lock().clone()
    }

    /// Returns a head that is new enough for the occasion, and signs one if there is none.
    pub async fn sign(&self, occasion: SigningOccasion) -> Result<CurrentHead, Error> {
        let mut current = self.current.lock().await;
        let outcome = self.sign_unless_current(current.as_ref(), occasion).await;
        *self.trouble.lock() = outcome.as_ref().err().map(Error::to_string);
        *current = outcome.as_ref().ok().cloned();
        outcome
    }

    async fn sign_unless_current(
        &self,
        current: Option<&CurrentHead>,
        occasion: SigningOccasion,
    ) -> Result<CurrentHead, Error> {
        let key = SigningKey::read(&self.key_file)?;
        let needed = if let SigningOccasion::Evidence(position) = occasion { position } else { self.position() };
        if let Some(current) = current
            && current.current_through >= needed
            && current.key.public_key() == key.public_key()
        {
            return Ok(current.clone());
        }

        let listing = self.store()?.list().await?;
        if let Some((head, note)) = self.check_newest(&listing).await?
            && head.origin.base == self.journal.log().base()
            && TrustedKeys::new([key.public_key().clone()]).open(&note).is_ok()
            && (head.position >= needed
                || occasion == SigningOccasion::Interval && self.has_only_heads(head.position, needed).await)
        {
            return Ok(CurrentHead { head, note, key, current_through: needed.max(head.position) });
        }

        let takes_heads = self.journal.snapshot().progress.level >= 2 && self.journal.can_append();
        if takes_heads && occasion != SigningOccasion::Start {
            self.append(&key).await?;
        }
        let (head, note) = self.sign_latest(&key).await?;
        self.store()?.add(&head, &note, key.handovers(), &listing).await?;
        metrics::gauge!("muster_signed_position").set(head.position as f64);
        if occasion == SigningOccasion::Interval
            && let Err(error) = self.thin_out(&listing).await
        {
            // A store that refuses to delete is all the safer.
            tracing::debug!("old heads are kept: {error}");
        }
        Ok(CurrentHead { head, note, key, current_through: head.position })
    }

    fn store(&self) -> Result<&HeadStore, Error> {
        if let Some(store) = self.store.get() {
            return Ok(store);
        }
        let opened = HeadStore::open(&self.store_location)?;
        Ok(self.store.get_or_init(|| opened))
    }

    fn position(&self) -> Position {
        self.journal.snapshot().progress.position
    }

    async fn sign_latest(&self, key: &SigningKey) -> Result<(Head, String), Error> {
        let position = self.position();
        require!(position > self.journal.log().base(), "the journal has no record to sign yet");
        let head = self.head_at(position).await?;
        Ok((head, key.sign(&head.to_string())?))
    }

    async fn append(&self, key: &SigningKey) -> Result<(), Error> {
        let (_, note) = self.sign_latest(key).await?;
        let written = self.journal.write(Body::SignedHead(SignedHead { note, handovers: key.handovers().into() }));
        if let Ok(Err(error)) = timeout(APPEND_PATIENCE, written).await {
            tracing::warn!("a signed head is kept outside the log only: {error}");
        }
        Ok(())
    }

    /// Returns the newest head in the store, whoever has signed it, and fails unless the journal goes on from it.
    async fn check_newest(&self, listing: &HeadListing) -> Result<Option<(Head, String)>, Error> {
        let Some(file) = listing.heads.last() else { return Ok(None) };
        let Some(note) = self.store()?.read(&file.name).await? else { return Ok(None) };
        let head = Head::unverified(&note).map_err(|error| self.contradicted(file, error.to_string()))?;
        if head.position > self.position() {
            // Another replica may have signed it.
            self.journal.catch_up().await?;
        }
        match self.contradiction(&head).await? {
            Some(cause) => Err(self.contradicted(file, cause)),
            None => Ok(Some((head, note))),
        }
    }

    async fn contradiction(&self, head: &Head) -> Result<Option<String>, Error> {
        let progress = self.journal.snapshot().progress.clone();
        let origin = TreeOrigin::new(&progress.identity, self.journal.log().base());
        if head.origin.journal != origin.journal {
            return Ok(Some(OTHER_JOURNAL.into()));
        }
        if head.position > progress.position {
            return Ok(Some(format!("it ends at record {}, and the head is at {}", progress.position, head.position)));
        }
        // The records that this head signs have been cut off, and an audit says so.
        if head.position < origin.base {
            return Ok(None);
        }
        let actual = self.head_at(head.position).await?;
        Ok(head.contradiction(origin, &actual.hash, Some(actual.root)).map(Into::into))
    }

    fn contradicted(&self, file: &HeadFile, cause: String) -> Error {
        Error::Contradicted { location: self.store_location.clone(), name: file.name.clone(), cause }
    }

    /// Deletes the heads that newer ones stand in for. One that is not of this very tree is evidence, and stays.
    async fn thin_out(&self, listing: &HeadListing) -> Result<(), Error> {
        let superseded: Vec<_> = thinning::superseded(&listing.heads).collect();
        for file in superseded {
            if let Some(note) = self.store()?.read(&file.name).await?
                && let Ok(head) = Head::unverified(&note)
                && head.origin.base == self.journal.log().base()
                && self.contradiction(&head).await?.is_none()
            {
                self.store()?.delete(file).await?;
            }
        }
        Ok(())
    }

    /// Without this question, two idle replicas with a store each would sign each other's heads for ever.
    async fn has_only_heads(&self, after: Position, through: Position) -> bool {
        let log = self.journal.log().clone();
        matches!(spawn_blocking(move || are_all_heads(&*log, after, through)).await, Ok(Ok(true)))
    }

    async fn head_at(&self, position: Position) -> Result<Head, Error> {
        let index = self.index.at(position).await?;
        let head = spawn_blocking(move || index.read(|view| Head::at(view, position))).await;
        Ok(head.map_err(|_| StateError::Stopping)??)
    }
}

fn are_all_heads(log: &dyn Log, mut after: Position, through: Position) -> Result<bool, muster_log::Error> {
    let mut reader = log.read_after(after)?;
    while after < through {
        for entry in reader.next_nonempty_batch()? {
            if entry.position <= through && !is_head_record(&entry.bytes) {
                return Ok(false);
            }
            after = entry.position;
        }
    }
    Ok(true)
}
