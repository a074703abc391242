//! The error of the index, and of the questions that it answers.

use rocksdb::ErrorKind;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the index: {0}")]
    Store(String),
    /// A server answers this by building its index again.
    #[error("the index is damaged, and will be built again: {0}")]
    Damaged(String),
    /// The index has yet to reach the record that was asked for. The text says why.
    #[error("{0}")]
    Behind(String),
    /// The caller may not see what they asked for.
    #[error("{0}")]
    Denied(String),
    /// The journal cannot be read, or cannot answer the question.
    #[error(transparent)]
    Journal(#[from] muster_replay::Error),
}

impl From<rocksdb::Error> for Error {
    fn from(error: rocksdb::Error) -> Self {
        match error.kind() {
            ErrorKind::IOError if !error.as_ref().contains("No such file") => Self::Store(error.into_string()),
            _ => Self::Damaged(error.into_string()),
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Store(error.to_string())
    }
}

impl From<muster_ingester::Error> for Error {
    fn from(error: muster_ingester::Error) -> Self {
        Self::Journal(error.into())
    }
}

impl From<muster_log::Error> for Error {
    fn from(error: muster_log::Error) -> Self {
        Self::Journal(error.into())
    }
}

impl From<muster_model::Invalid> for Error {
    fn from(error: muster_model::Invalid) -> Self {
        Self::Journal(error.into())
    }
}
