//! What only records of level 1 need. Nothing in this folder may ever change, since states and images that earlier
//! releases wrote must equal what this one folds from the same records.
//!
//! Level 1 differs from level 2 in one way: the state keeps each cause as a sentence, where level 2 keeps its code.

mod sentences;

use muster_model::Cause;

use super::Refusal;

/// The cause as level 1 stores it.
pub fn stored(cause: Cause) -> Cause {
    cause.kind().map(|kind| Cause::text(sentences::of(kind))).unwrap_or_default()
}

/// Why a message of a submit topic was refused, as level 1 stores it.
pub fn stored_refusal(refusal: Refusal) -> Cause {
    match refusal {
        Refusal::UnknownQueue(_) | Refusal::Unsatisfiable(_) => stored(refusal.into()),
        // The intake of level 1 checks a message first, so none of its records meets one of these.
        malformed => Cause::text(malformed.to_string()),
    }
}
