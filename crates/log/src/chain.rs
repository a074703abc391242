//! The running hash over the journal. It is defined here because the archive's files are sealed with it.

use crate::LogEntry;

/// A BLAKE3 hash of the journal up to some position.
pub type ChainHash = [u8; 32];

/// Returns the hash after one more record: BLAKE3 of the previous hash, the position and the log's time (both 8 bytes,
/// big-endian), and the record's bytes.
pub fn extend_chain(previous: &ChainHash, entry: &LogEntry) -> ChainHash {
    let mut hasher = blake3::Hasher::new();
    hasher.update(previous).update(&entry.position.to_be_bytes()).update(&entry.time.to_be_bytes());
    hasher.update(&entry.bytes).finalize().into()
}

/// Lets serde write and read a hash as hexadecimal text.
pub(crate) mod as_hex {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::ChainHash;

    pub fn serialize<S: Serializer>(hash: &ChainHash, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&blake3::Hash::from_bytes(*hash))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ChainHash, D::Error> {
        blake3::Hash::from_hex(String::deserialize(deserializer)?).map(ChainHash::from).map_err(D::Error::custom)
    }
}
