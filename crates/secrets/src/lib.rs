//! Keeps the values of secrets, and hands them to the jobs that may have them.
//!
//! Everything else that Muster knows is in its journal, which never forgets. A secret must be erasable, so the journal
//! holds only the name of an encrypted file.
//!
//! Start with [`Vault`], the folder of those files. [`KeyFile`] encrypts them, and [`data_objects_for`] picks the
//! secrets and config maps that go to an executor with a job. [`AttachmentStore`] keeps commands' environments and
//! scripts in the same folder.

mod attachments;
mod delivery;
mod error;
mod keys;
mod vault;

pub use attachments::{AttachmentStore, SealedBundle};
pub use delivery::{data_objects_for, has_data_objects};
pub use error::Error;
pub use keys::{KeyFile, new_key};
pub use vault::Vault;
