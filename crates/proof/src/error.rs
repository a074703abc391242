//! Why something could not be signed, or is not to be believed.

use muster_model::Invalid;

/// The messages are meant for operators and auditors.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot use the key in {path}: {cause}")]
    KeyFile { path: String, cause: String },
    #[error("it is not a signed note")]
    MalformedNote,
    #[error("its signature is not that of its text, so one of the two was changed")]
    BadSignature,
    /// The names and ids of the keys that did sign.
    #[error("it is signed by {0}, which is not the key that was given, nor one to which that key has handed over")]
    UnknownSigner(String),
    #[error("cannot use the signed heads in {location}: {cause}")]
    Store { location: String, cause: String },
    /// The cell signs nothing that contradicts what it has signed before.
    #[error(
        "the journal does not go on from the signed head {name} in {location}: {cause}. \
         Nothing is signed until that is cleared up. If the journal was restored on purpose, move that folder aside"
    )]
    Contradicted { location: String, name: String, cause: String },
    #[error("the evidence does not hold: {0}")]
    FalseEvidence(String),
    #[error(transparent)]
    Index(#[from] muster_index::Error),
    #[error(transparent)]
    Invalid(#[from] Invalid),
}

impl From<muster_ingester::Error> for Error {
    fn from(error: muster_ingester::Error) -> Self {
        Self::Index(error.into())
    }
}

impl From<muster_log::Error> for Error {
    fn from(error: muster_log::Error) -> Self {
        Self::Index(error.into())
    }
}
