//! The running hash over the journal, and how it is written as text.

pub use muster_log::extend_chain as extend;

/// A BLAKE3 hash.
pub type Hash = muster_log::ChainHash;

/// The hash of the empty journal.
pub const START: Hash = [0; 32];

pub fn to_hex(hash: &Hash) -> String {
    blake3::Hash::from_bytes(*hash).to_string()
}

pub fn from_hex(text: &str) -> Option<Hash> {
    blake3::Hash::from_hex(text).ok().map(Hash::from)
}
