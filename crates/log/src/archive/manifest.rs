//! The file that says which journal an archive holds, and where that journal begins.

use serde::{Deserialize, Serialize};

use crate::chain::{ChainHash, as_hex};

/// The format of the whole archive. A release neither reads nor writes an archive of a format that it does not know.
pub(super) const FORMAT: u32 = 1;

/// What `archive.json` holds. It is written once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ArchiveManifest {
    pub(super) format: u32,
    /// The journal's hash at position 1.
    #[serde(with = "as_hex")]
    pub identity: ChainHash,
    /// The position before the first record. Unless it is 0, the archive has a checkpoint of the state there.
    pub base: u64,
    /// The journal's hash at the base.
    #[serde(with = "as_hex")]
    pub base_hash: ChainHash,
}

impl ArchiveManifest {
    pub fn new(identity: ChainHash, base: u64, base_hash: ChainHash) -> Self {
        Self { format: FORMAT, identity, base, base_hash }
    }
}
