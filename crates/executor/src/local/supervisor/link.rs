//! A supervisor's connection to its executor, and to that executor's later processes.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener as BlockingListener;

use tokio::net::UnixListener;
use tokio::signal::unix::{Signal as SignalStream, SignalKind, signal};

use super::connection::Connection;
use super::protocol::{FromSupervisor, ToSupervisor};

/// What a supervisor hears from outside.
pub enum LinkEvent {
    Request(ToSupervisor),
    ExecutorLeft,
    /// The supervisor itself got SIGTERM, as when the machine shuts down.
    Terminated,
}

/// The socket at which a supervisor listens, and the one connection that it serves at a time.
pub struct ExecutorLink {
    listener: UnixListener,
    connection: Option<Connection>,
    terminate: SignalStream,
    /// Only the process that started a supervisor gives it runs, since another may be of another release.
    takes_runs: bool,
}

impl ExecutorLink {
    /// The executor has connected before it started this process.
    pub async fn accept() -> io::Result<Self> {
        let listener = BlockingListener::from(io::stdin().as_fd().try_clone_to_owned()?);
        listener.set_nonblocking(true)?;
        let listener = UnixListener::from_std(listener)?;
        let connection = Some(Connection::new(listener.accept().await?.0)?);
        Ok(Self { listener, connection, terminate: signal(SignalKind::terminate())?, takes_runs: true })
    }

    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> LinkEvent {
        let Self { listener, connection, terminate, .. } = self;
        let receiving = async {
            if connection.is_none() {
                *connection = listener.accept().await.and_then(|(stream, _)| Connection::new(stream)).ok();
            }
            connection.as_mut()?.receive().await
        };
        let event = tokio::select! {
            biased;
            _ = terminate.recv() => LinkEvent::Terminated,
            request = receiving => request.map_or(LinkEvent::ExecutorLeft, LinkEvent::Request),
        };
        if matches!(event, LinkEvent::ExecutorLeft) {
            self.connection = None;
        }
        self.takes_runs &= matches!(event, LinkEvent::Request(_));
        event
    }

    /// Returns `None` if the supervisor is to end.
    pub async fn next_between_runs(&mut self) -> Option<ToSupervisor> {
        if !self.takes_runs {
            return None;
        }
        match self.next().await {
            LinkEvent::Request(request) => Some(request),
            LinkEvent::ExecutorLeft | LinkEvent::Terminated => None,
        }
    }

    /// The message is dropped if no executor is there.
    pub async fn send(&mut self, message: &FromSupervisor) {
        if let Some(connection) = &mut self.connection {
            connection.send(message).await;
        }
    }
}
