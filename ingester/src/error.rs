use muster_model::Position;
use tonic::Status;

use crate::{FORMAT_LEVEL, Refusal};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Log(#[from] muster_log::Error),
    #[error("the state store failed: {0}")]
    Store(String),
    #[error("the state is damaged ({0}); delete the state directory to rebuild it from the journal")]
    Damaged(String),
    #[error("{0}")]
    Unusable(String),
    #[error(
        "record {position} needs format level {level}, and this release folds up to level {FORMAT_LEVEL}; upgrade Muster"
    )]
    NewerLevel { position: Position, level: u32 },
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("this replica is behind the journal; try again")]
    Behind,
    #[error("this replica is stopping")]
    Stopping,
}

impl From<rocksdb::Error> for Error {
    fn from(error: rocksdb::Error) -> Self {
        match error.kind() {
            rocksdb::ErrorKind::Corruption => Self::Damaged(error.into_string()),
            _ => Self::Store(error.into_string()),
        }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::Log(muster_log::Error::TooLarge(_)) | Error::Refused(Refusal::Invalid(_)) => {
                Self::invalid_argument(message)
            }
            Error::Refused(Refusal::UnknownQueue(_)) => Self::not_found(message),
            Error::Refused(Refusal::Exists(_)) => Self::already_exists(message),
            Error::Refused(Refusal::Repeat | Refusal::OldEpoch) => Self::aborted(message),
            Error::Log(muster_log::Error::Unavailable(_))
            | Error::Refused(Refusal::WriterBehind)
            | Error::Behind
            | Error::Stopping => Self::unavailable(message),
            Error::Log(_) | Error::Store(_) | Error::Damaged(_) | Error::Unusable(_) | Error::NewerLevel { .. } => {
                Self::internal(message)
            }
        }
    }
}
