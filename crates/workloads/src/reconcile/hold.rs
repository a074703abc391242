//! Why a workload cannot go on, as its condition `Held` shows it.

use muster_model::Invalid;

/// The type of the condition that a workload has while it cannot start the members or the children that it needs.
pub const HELD: &str = "Held";

/// The reason and the message of the condition [`HELD`].
#[derive(Clone)]
pub struct HoldReason {
    pub reason: String,
    pub message: String,
}

impl HoldReason {
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }
}

impl From<Invalid> for HoldReason {
    fn from(Invalid(message): Invalid) -> Self {
        Self::new("InvalidTemplate", message)
    }
}
