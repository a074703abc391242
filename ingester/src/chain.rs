//! The running hash over the journal.

use muster_log::Entry;

pub type Hash = [u8; 32];

/// The hash of the empty journal.
pub const START: Hash = [0; 32];

/// BLAKE3 of the previous hash, the position and the log's time (both 8 bytes, big-endian), and the record.
pub fn extend(previous: &Hash, entry: &Entry) -> Hash {
    let mut hasher = blake3::Hasher::new();
    hasher.update(previous).update(&entry.position.to_be_bytes()).update(&entry.time.to_be_bytes());
    hasher.update(&entry.bytes).finalize().into()
}

pub fn to_hex(hash: &Hash) -> String {
    blake3::Hash::from_bytes(*hash).to_string()
}
