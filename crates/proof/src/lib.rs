//! Proof that can be handed on: the cell signs what its journal holds, and anybody with its public key can check that.
//!
//! A *note* is a text with signatures, in the form of <https://c2sp.org/signed-note>. `keys` has the keys that sign
//! notes, and `trust` says whose notes a reader accepts.

mod error;
mod key_file;
mod keys;
mod trust;

pub use error::Error;
pub use keys::{PublicKey, SigningKey};
pub use trust::{TrustedKeys, unverified_text};
