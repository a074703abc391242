//! Signing in: from the [`Credentials`] that a user gives to the `authorization` header of each call.
//!
//! Start reading in `sign_in.rs`, which lists the ways to sign in. They are those of armadactl, Armada's command line.
//! Each way yields a `Grant`, which `signer.rs` keeps until it is due for renewal.

mod browser;
mod failure;
mod grant;
mod kubernetes;
mod oauth;
mod open_id;
mod sign_in;
mod signer;
mod sources;

pub use open_id::Flow;
pub use sign_in::Credentials;
pub use signer::Signer;
