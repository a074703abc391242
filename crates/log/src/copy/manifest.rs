//! The first slot of a journal that began as a copy. It says how the backend's slots map to the journal's positions.

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use crate::Error;

/// A manifest starts with these bytes. No record does, since no protobuf message starts with a zero byte.
const MAGIC: &[u8] = b"\0muster-copy-1";

/// The manifest's slot has this as its time if the copy may lack later records of its source. A field in the manifest
/// would keep release 0.1.0 from recognising it.
pub const MAY_BE_BEHIND_TIME: i64 = -1;

/// The layout of a copy. The default describes a journal that is no copy, in which each slot equals its position.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CopyManifest {
    /// The position before the copy's first record.
    pub base: u64,
    /// The number of slots before the first record: one for the manifest, and those of the checkpoint.
    pub preamble_slots: u64,
    /// The slot that completes the copy.
    pub last_slot: u64,
}

impl CopyManifest {
    pub fn encode(self) -> Bytes {
        let mut bytes = MAGIC.to_vec();
        bytes.put_u64(self.base);
        bytes.put_u64(self.preamble_slots);
        bytes.put_u64(self.last_slot);
        bytes.into()
    }

    /// Returns `None` if the bytes are no manifest.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut numbers = bytes.strip_prefix(MAGIC).filter(|numbers| numbers.len() == 3 * size_of::<u64>())?;
        Some(Self { base: numbers.get_u64(), preamble_slots: numbers.get_u64(), last_slot: numbers.get_u64() })
    }

    /// Whether the records up to the base were left in the archive. No checkpoint stands for them then.
    pub fn continues_archive(self) -> bool {
        self.base > 0 && self.preamble_slots == 1
    }

    /// Returns the position of the record in `slot`. The preamble's last slot gives the base, and earlier ones fail.
    pub fn position_of(self, slot: u64) -> Result<u64, Error> {
        let shorter = || Error::Damaged("it is shorter than when it was opened; was it deleted and made again?".into());
        let records = slot.checked_sub(self.preamble_slots).ok_or_else(shorter)?;
        Ok(records.saturating_add(self.base))
    }
}
