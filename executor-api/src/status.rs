//! The one place where an error of the journal or the state gets its gRPC code.

use muster_ingester::{Error, Refusal};
use tonic::Status;

/// Turns the error into a call's answer. Clients retry `UNAVAILABLE`, so only an error that may pass gets that code.
pub fn to_status(error: Error) -> Status {
    let message = error.to_string();
    match error {
        Error::Log(muster_log::Error::TooLarge { .. })
        | Error::Refused(Refusal::Invalid(_) | Refusal::Unsatisfiable(_)) => Status::invalid_argument(message),
        Error::Refused(Refusal::UnknownQueue(_)) => Status::not_found(message),
        Error::Refused(Refusal::Exists(_)) => Status::already_exists(message),
        Error::Refused(Refusal::Repeat | Refusal::OldEpoch | Refusal::OutOfOrder | Refusal::Modified) => {
            Status::aborted(message)
        }
        Error::NeedsUpgrade { .. } => Status::failed_precondition(message),
        Error::Pruned(_) | Error::UnknownEvent(_) => Status::out_of_range(message),
        Error::Log(muster_log::Error::Unavailable(_) | muster_log::Error::ArchiveUnavailable { .. })
        | Error::Refused(Refusal::WriterBehind)
        | Error::Behind
        | Error::Stopping => Status::unavailable(message),
        Error::Log(_)
        | Error::Store(_)
        | Error::Damaged(_)
        | Error::Unusable(_)
        | Error::NewerLevel { .. }
        | Error::Foreign { .. }
        | Error::BehindTopics(_)
        | Error::OtherFormat(_) => Status::internal(message),
    }
}
