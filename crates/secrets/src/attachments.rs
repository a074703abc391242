//! Keeps the attachments of commands, which are their callers' environments and their scripts and files.
//!
//! Each *bundle* of them is a file that is named after its owner and its contents, so any number of commands from one
//! shell share a file. The state knows which submissions name a bundle, and the file is erased after the last of them
//! has been pruned.
//!
//! A call may come to share a file just as a sweep erases it. So each looks again afterwards, the call at the file and
//! the sweep at the state, and whichever is later puts the file back.

use std::sync::Arc;

use muster_ingester::Journal;
use muster_model::command::attachments::{AttachmentRef, BundleId};
use muster_model::privacy::Private;
use muster_proto::v1::{AttachmentBundle, Attachments};
use object_store::ObjectMeta;
use parking_lot::Mutex;
use prost::Message;

use crate::vault::is_past_its_write;
use crate::{Error, Vault};

/// The bundle that was read last. The jobs of one call tend to start one after another, and a bundle never changes.
pub(crate) type LatestBundle = Mutex<Option<(BundleId, Arc<AttachmentBundle>)>>;

/// The part of a [`Vault`] that has one journal's bundles.
pub struct AttachmentStore<'a> {
    pub(crate) vault: &'a Vault,
    pub(crate) journal: &'a Journal,
    pub(crate) folder: String,
}

/// A bundle that has its name, and is ready to be kept.
pub struct SealedBundle {
    pub digest: u128,
    id: BundleId,
    encoded: Private<Vec<u8>>,
}

impl AttachmentStore<'_> {
    pub fn seal(&self, owner: &str, bundle: &AttachmentBundle) -> Result<SealedBundle, Error> {
        let encoded = bundle.encode_to_vec();
        let digest = self.vault.keys.digest(owner, &encoded)?;
        Ok(SealedBundle { digest, id: BundleId::new(owner, digest), encoded: encoded.into() })
    }

    /// Writes the bundle's file, unless it exists. Call this before and after appending the record that names it.
    pub async fn keep(&self, bundle: &SealedBundle) -> Result<(), Error> {
        let name = self.file_name(bundle.id);
        if self.vault.has(&name).await? { Ok(()) } else { self.vault.write(&name, bundle.encoded.expose()).await }
    }

    /// Returns the attachments of a job of `owner`.
    pub async fn read(&self, owner: &str, reference: AttachmentRef) -> Result<Attachments, Error> {
        let id = BundleId::new(owner, reference.digest);
        let latest = self.vault.latest_bundle.lock().clone();
        if let Some((_, bundle)) = latest.filter(|(latest_id, _)| *latest_id == id) {
            return Ok(reference.select(&bundle)?);
        }
        let encoded = self.vault.read_bytes(&self.file_name(id)).await?;
        let bundle = Arc::new(AttachmentBundle::decode(&encoded.expose()[..]).map_err(|_| Error::Undecipherable)?);
        *self.vault.latest_bundle.lock() = Some((id, bundle.clone()));
        Ok(reference.select(&bundle)?)
    }

    /// Erases the bundles that no job names.
    pub async fn sweep(&self) -> Result<(), Error> {
        *self.vault.latest_bundle.lock() = None;
        let mut files = self.vault.list(&self.folder).await?;
        files.retain(is_past_its_write);
        if files.is_empty() {
            return Ok(());
        }
        let state = self.journal.catch_up().await?;
        // During a recovery the operator may yet put a later backup in this journal's place, which names more files.
        if state.progress.recovery.is_some() {
            return Ok(());
        }
        for id in files.iter().filter_map(id_of) {
            if !state.uses_bundle(id)? {
                self.erase_unless_used(id).await?;
            }
        }
        Ok(())
    }

    async fn erase_unless_used(&self, id: BundleId) -> Result<(), Error> {
        let name = self.file_name(id);
        let Some(encoded) = self.read_if_legible(&name).await? else { return self.vault.erase(&name).await };
        self.vault.erase(&name).await?;
        // If the journal gives no answer, the bundle may be in use.
        let is_used = self.journal.catch_up().await.and_then(|state| state.uses_bundle(id)).unwrap_or(true);
        if is_used { self.vault.write(&name, encoded.expose()).await } else { Ok(()) }
    }

    /// Encrypts every bundle again with the first key. One that this brings back goes at a later sweep.
    pub(crate) async fn encrypt_again(&self) -> Result<(), Error> {
        for id in self.vault.list(&self.folder).await?.iter().filter_map(id_of) {
            let name = self.file_name(id);
            match self.vault.read_bytes(&name).await {
                Err(Error::Missing) => {}
                read => self.vault.write(&name, read?.expose()).await?,
            }
        }
        Ok(())
    }

    async fn read_if_legible(&self, name: &str) -> Result<Option<Private<Vec<u8>>>, Error> {
        match self.vault.read_bytes(name).await {
            Err(Error::Missing | Error::Undecipherable) => Ok(None),
            read => read.map(Some),
        }
    }

    fn file_name(&self, id: BundleId) -> String {
        format!("{}/{:032x}", self.folder, id.0)
    }
}

fn id_of(file: &ObjectMeta) -> Option<BundleId> {
    u128::from_str_radix(file.location.filename()?, 16).ok().map(BundleId)
}
