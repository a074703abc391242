//! Proof that can be handed on: the cell signs what its journal holds, and anybody with its public key can check that.
//!
//! A *note* is a text with signatures, in the form of <https://c2sp.org/signed-note>. A *head* is a note that says what
//! the journal holds up to a position.
//!
//! # Where to start
//!
//! 1. `head.rs` has the text of a head.
//! 2. `signer.rs` signs heads in a server, and puts them into the journal and into a `store.rs` outside the log.
//! 3. `head_audit.rs` checks them against a journal.
//! 4. [`evidence`] proves one job's history up to a head.
//!
//! `keys.rs` has the keys that sign notes, and `trust.rs` says whose notes a reader accepts.

mod error;
pub mod evidence;
mod head;
mod head_audit;
mod key_file;
mod keys;
mod signer;
mod store;
mod thinning;
mod trust;

pub use error::Error;
pub use head::{Head, TreeOrigin};
pub use head_audit::{HeadAudit, HeadFault, HeadReport, SpanLeaves, TreeMark};
pub use keys::{PublicKey, SigningKey};
pub use signer::{CurrentHead, HeadSigner, SigningOccasion};
pub use store::{HeadStore, StoredHeads};
pub use trust::{TrustedKeys, unverified_text};

/// The folder in a data directory that has the signed heads, unless they are kept elsewhere.
pub const HEADS_DIRECTORY: &str = "heads";
