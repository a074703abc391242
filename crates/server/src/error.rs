//! Why a replica did not start, or has stopped.

use std::io;
use std::net::SocketAddr;

use muster_ingester::Error as StateError;
use muster_model::Invalid;
use tokio::task::JoinError;

/// A failure that ends the replica.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot listen on {0}: {1}")]
    Listen(String, io::Error),
    /// The replica was to listen on this address, beyond loopback, although callers need not sign in.
    #[error(
        "refusing to listen on {0}: without --auth, whoever can connect could run any command. \
         Pass --auth, listen on loopback, or pass --allow-unauthenticated"
    )]
    Exposed(SocketAddr),
    #[error(
        "this cell requires sign-in, and a replica without --auth would open it to everybody. \
         Pass --auth, or --forget-sign-in if nobody is to sign in any more"
    )]
    SignInRequired,
    #[error(transparent)]
    Secrets(#[from] muster_secrets::Error),
    #[error(transparent)]
    Signing(#[from] muster_proof::Error),
    /// A flag, or a file that a flag names, cannot be used.
    #[error(transparent)]
    Settings(#[from] Invalid),
    /// The journal, or the state that is derived from it, has failed.
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Checkpoint(#[from] muster_replay::Error),
    #[error("the server failed: {0}")]
    Transport(#[from] tonic::transport::Error),
    /// One of the replica's tasks has panicked.
    #[error("a part of the server failed: {0}")]
    Crashed(#[from] JoinError),
}
