//! The note that a log keeps beside its slots once its oldest records are only in the archive.
//!
//! Dropping those records also drops the first slot, which may say how slots map to positions. The note repeats that,
//! so a server whose state is recent starts without the archive. It also says where the archive is.

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::backend::LogBackend;
use crate::chain::{ChainHash, as_hex};
use crate::copy::CopyManifest;

/// Says which archive has the records that a log lacks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArchiveLink {
    /// An absolute path, or `s3://BUCKET/FOLDER`.
    pub location: String,
    /// The journal's hash at position 1.
    #[serde(with = "as_hex")]
    pub identity: ChainHash,
    /// The position before the archive's first record.
    pub base: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StartNote {
    pub archive: ArchiveLink,
    pub copy: CopyManifest,
    pub may_be_behind: bool,
}

impl StartNote {
    /// Returns `None` for a log that has never had a note.
    pub fn read(backend: &dyn LogBackend) -> Result<Option<Self>, Error> {
        let unreadable = |error| Error::Damaged(format!("its note on where it starts is unreadable: {error}"));
        backend.read_start_note()?.map(|bytes| serde_json::from_slice(&bytes).map_err(unreadable)).transpose()
    }

    /// Makes this the log's note, and returns once that is durable.
    pub fn write(&self, backend: &dyn LogBackend) -> Result<(), Error> {
        let bytes = serde_json::to_vec(self).expect("a note has a JSON form");
        if backend.read_start_note()?.as_ref() == Some(&bytes) { Ok(()) } else { backend.write_start_note(&bytes) }
    }
}
