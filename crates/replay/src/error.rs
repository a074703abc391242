//! The error of everything that works from the journal: replays, copies, audits, histories and simulations.

use muster_ingester::chain::ChainMismatch;
use muster_model::{Invalid, Position, Time};

/// Why the journal could not be used, or cannot answer the question. The messages are meant for operators.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Log(#[from] muster_log::Error),
    /// Records could not be applied to the state, or the state could not be read.
    #[error(transparent)]
    Fold(#[from] muster_ingester::Error),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("cannot use a temporary file or directory: {0}")]
    Scratch(#[from] std::io::Error),
    #[error(
        "the journal ends at position {end}, before {wanted}. \
         A plain number is a position; seconds since 1970 take an @"
    )]
    TooShort { wanted: Position, end: Position },
    /// The moment lies before the journal's *base*: the position whose state stands in for all earlier records, in a
    /// journal that was made from a state.
    #[error(
        "the journal begins with the state at position {base}, at {time}; \
         what came before is only in the journal that it was made from"
    )]
    Archived { base: Position, time: Time },
    /// Each record carries a hash of the journal as its writer had seen it, and one of these hashes does not match.
    #[error(
        "the journal was altered after position {intact} and up to position {seen}: \
         the writer of record {reported_at} had folded something else"
    )]
    Altered { intact: Position, seen: Position, reported_at: Position },
    #[error("cannot use the checkpoints in {location}: {cause}")]
    Checkpoints { location: String, cause: String },
    /// A history was asked for of a job, job set, queue or node that never existed.
    #[error("the journal has no {0}")]
    Unknown(String),
    #[error(
        "this history is partial: the journal begins after position {base}, and what came before is only in the \
         journal that it was made from. Ask that one, and pass --since {} for what is here",
        base + 1
    )]
    PartlyArchived { base: Position },
    /// The journal was to be moved, and the replica at this address still writes to it.
    #[error(
        "the replica at {0} is running on this journal, and what it takes from now on would be left behind. \
         Stop every server first, or pass --live for a backup"
    )]
    InUse(String),
    #[error("the copy differs from its source; delete it and copy again")]
    BadCopy,
    #[error(
        "the archive in {0} is of another journal. Check --data, --log and --archive, and give each journal a folder \
         of its own"
    )]
    ForeignArchive(String),
    /// The log and the archive are of one journal, and one of them has gone another way since some position.
    #[error(
        "the archive in {location} has another history than the log, as after a restore or a repair: {cause}. \
         To go on with this log, keep that archive and give --archive a new folder. To go on with what the archive \
         has, put the log aside and run `muster log restore --archive {location}`"
    )]
    ForkedArchive { location: String, cause: String },
    #[error(
        "the archive in {0} has a journal, and the log is absent or empty. Check --data and --log. If the log is lost, \
         `muster log restore --archive {0}` brings it back. For a new journal, give --archive a new folder"
    )]
    OnlyArchiveLeft(String),
    #[error(
        "{damage}. Nothing has been restored. Put that file back, or pass --archive-through {sound_through} and give \
         up what follows. Without --archive, the journal is restored from a state or a checkpoint"
    )]
    RestoreMeetsDamage { damage: muster_log::Error, sound_through: Position },
}

impl From<ChainMismatch> for Error {
    fn from(mismatch: ChainMismatch) -> Self {
        Self::Altered { intact: mismatch.intact, seen: mismatch.seen, reported_at: mismatch.reported_at }
    }
}
