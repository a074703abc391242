//! The checks that every call passes before a handler sees it. From the outside in:
//!
//! 1. `origins` refuses requests that a foreign web page has made the user's browser send.
//! 2. `uploads` bounds the memory and time that request bodies take, with the help of `grpc_framing`.
//! 3. `admission` identifies the caller and applies the method's rule. Start reading there.
//! 4. `revocation` ends a long-lived call whose caller loses a permission later.

mod admission;
mod grpc_framing;
mod origins;
mod revocation;
mod uploads;

pub use admission::{AdmittedCall, CallGate};
pub use origins::OriginPolicy;
pub use revocation::signal_permission_changes;
pub use uploads::limit_uploads;
