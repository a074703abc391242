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
    #[error(transparent)]
    Invalid(#[from] Invalid),
}
