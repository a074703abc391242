//! A client's list of servers, and how it moves from one that fails to the next.
//!
//! The servers are replicas of one Muster installation, so any of them can answer a call.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tonic::{Code, Status};

use crate::channel::Channel;
use crate::credentials::Signer;
use crate::endpoint;
use crate::error::{Error, root_cause};
use crate::security::Security;

/// The servers of a client and of its clones. The list is never empty.
pub(crate) struct ServerList {
    servers: Vec<ServerConnection>,
    /// The index of the server that calls go to.
    current: AtomicUsize,
}

#[derive(Clone)]
struct ServerConnection {
    address: String,
    channel: Channel,
}

impl ServerList {
    /// Reads addresses that are separated by commas or spaces. Each server is connected to at its first call.
    pub fn lazy(addresses: &str, security: &Security) -> Result<Self, Error> {
        let signer = security.credentials.clone().map(Signer::new).map(Arc::new);
        let mut servers = Vec::new();
        for address in addresses.split([',', ' ']).filter(|address| !address.is_empty()) {
            let connection = endpoint::connect_lazy(&endpoint::parse(address, security)?);
            servers
                .push(ServerConnection { address: address.into(), channel: Channel::new(connection, signer.clone()) });
        }
        if servers.is_empty() {
            return Err(Error::Address(addresses.into()));
        }
        Ok(Self { servers, current: AtomicUsize::new(0) })
    }

    /// Like [`Self::lazy`], but connects to the first server that can be reached, and fails if none can.
    pub async fn connect(addresses: &str, security: &Security) -> Result<Self, Error> {
        let mut servers = Self::lazy(addresses, security)?.servers;
        let mut causes = Vec::new();
        for (index, server) in servers.iter_mut().enumerate() {
            match endpoint::connect_and_probe(endpoint::parse(&server.address, security)?).await {
                Ok(connection) => {
                    server.channel.set_connection(connection);
                    return Ok(Self { servers, current: AtomicUsize::new(index) });
                }
                Err(cause) => causes.push(cause),
            }
        }
        causes.dedup();
        Err(Error::Unreachable { address: addresses.to_owned(), cause: causes.join("; ") })
    }

    pub fn count(&self) -> usize {
        self.servers.len()
    }

    pub fn current_route(self: &Arc<Self>) -> Route {
        Route { list: self.clone(), index: self.current.load(Ordering::Relaxed) }
    }

    /// Returns each server's address, with a list of that server alone which shares its connection.
    pub fn split(&self) -> impl Iterator<Item = (String, Self)> {
        self.servers.iter().map(|server| {
            (server.address.clone(), Self { servers: vec![server.clone()], current: AtomicUsize::new(0) })
        })
    }
}

/// The way to one of a client's servers, for a call or a stream that is made with a generated gRPC client.
///
/// Get one from [`Client::route`](crate::Client::route), make the call on its [`channel`](Self::channel), and pass any
/// failure to [`interpret`](Self::interpret). A route stays with its server even when the client has moved on, so the
/// right server is blamed.
#[derive(Clone)]
pub struct Route {
    list: Arc<ServerList>,
    index: usize,
}

impl Route {
    /// Returns the connection to this server, for one of the generated clients in [`crate::api`] and [`crate::v1`].
    pub fn channel(&self) -> Channel {
        self.list.servers[self.index].channel.clone()
    }

    /// Turns the status of a failed call into an [`Error`], telling a broken connection from the server's own answer.
    ///
    /// If another server might do better, the client's later calls go to the next one. That is so if this server is out
    /// of reach or unavailable, lacks the service, or had an internal error.
    pub fn interpret(&self, status: Status) -> Error {
        let ServerList { servers, current } = &*self.list;
        // A status that has a source was made by the transport, and not by the server.
        let error = match status.source() {
            Some(cause) => {
                Error::Unreachable { address: servers[self.index].address.clone(), cause: root_cause(cause) }
            }
            None => Error::Status(status),
        };
        if error.is_transient() || matches!(error.code(), Some(Code::Unimplemented | Code::Internal)) {
            let next = (self.index + 1) % servers.len();
            // Of several calls that fail together, only the first moves the client on.
            let _ = current.compare_exchange(self.index, next, Ordering::Relaxed, Ordering::Relaxed);
        }
        error
    }
}
