//! The one error type for reading the state, writing to the journal and folding it.

use muster_model::{EventId, Invalid, Position};

use crate::constants::NEWEST_LEVEL;
use crate::refusal::Refusal;

/// What can go wrong between the log and the state. The messages are shown to operators and users as they are.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Log(#[from] muster_log::Error),
    /// RocksDB or the file system failed, and the state may well be sound.
    #[error("the state store failed: {0}")]
    Store(String),
    /// A row is corrupt, or one that another row names is absent.
    #[error("the state is damaged ({0}); the next start rebuilds it from the journal")]
    Damaged(String),
    /// The state directory has another layout of tables, and has to be rebuilt.
    #[error("the state has format {0}, of another release")]
    OtherFormat(u32),
    /// A state directory or a checkpoint cannot be opened, and the message says why.
    #[error("{0}")]
    Unusable(String),
    /// A later release has written to the journal. The fold stops, since it may not skip a record.
    #[error(
        "record {position} needs format level {level}, and this release folds up to level {NEWEST_LEVEL}; upgrade Muster"
    )]
    NewerLevel { position: Position, level: u32 },
    /// A request uses a feature that the journal's format level does not have yet.
    #[error(
        "{what} needs format level {needed}, and the journal is at level {level}. \
         Run `muster upgrade` once every replica has this release"
    )]
    NeedsUpgrade { what: String, needed: u32, level: u32 },
    /// The state and the log do not belong together.
    #[error(
        "the state in {directory} was folded from another journal, or the journal has lost records: {cause}. Check --log. \
         If the journal is lost, `muster log restore` begins a new one from that state. \
         To go on with this journal as it is, delete that directory"
    )]
    Foreign { directory: String, cause: String },
    /// A watch wants to resume after this event, and may have missed later ones.
    #[error(
        "events after {0} may have been pruned with their jobs, after finishedJobRetentionSeconds; \
         watch from the beginning for the events that remain"
    )]
    Pruned(EventId),
    /// A watch wants to resume after an event that this journal never had.
    #[error(
        "this journal has no event {0}: it is of another journal, or of a part that a restore has lost; \
         watch from the beginning"
    )]
    UnknownEvent(EventId),
    /// The journal has lost records whose events were already published.
    #[error(
        "the events topic has events that the journal lacks, since {0}. Start this replica again, and it will \
         recover as from a restore"
    )]
    BehindTopics(String),
    /// The record is in the journal, and the fold has refused it.
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("this replica is behind the journal; try again")]
    Behind,
    #[error("this replica is stopping")]
    Stopping,
}

impl Error {
    /// Whether the same write or read may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Log(muster_log::Error::Unavailable(_) | muster_log::Error::ArchiveUnavailable { .. })
                | Self::Refused(Refusal::WriterBehind)
                | Self::Behind
        )
    }
}

impl From<Invalid> for Error {
    fn from(Invalid(cause): Invalid) -> Self {
        Refusal::Invalid(cause).into()
    }
}

impl From<rocksdb::Error> for Error {
    fn from(error: rocksdb::Error) -> Self {
        match error.kind() {
            rocksdb::ErrorKind::Corruption => Self::Damaged(error.into_string()),
            _ => Self::Store(error.into_string()),
        }
    }
}
