//! The socket between an executor and a supervisor, which carries the messages of `protocol`.

use std::io;
use std::os::fd::AsFd;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;

use super::protocol::encode_line;

/// Either end of the socket.
///
/// Tokio watches a socket for room to write all the time, so each read at one end would wake the other for nothing. A
/// short job would pay for that, so the two directions are watched apart, as pipes are.
pub struct Connection(Lines<BufReader<pipe::Receiver>>);

impl Connection {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        let receiver = pipe::Receiver::from_owned_fd_unchecked(stream.into_std()?.into())?;
        Ok(Self(BufReader::new(receiver).lines()))
    }

    /// A send fails only when the other end is gone, and [`Self::receive`] reports that.
    pub async fn send(&mut self, message: &impl Serialize) {
        let _ = self.try_send(message).await;
    }

    async fn try_send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let line = encode_line(message)?;
        let socket = self.0.get_mut().get_ref().as_fd();
        let sent_bytes = rustix::io::write(socket, &line).unwrap_or(0);
        if sent_bytes < line.len() {
            let mut sender = pipe::Sender::from_owned_fd_unchecked(socket.try_clone_to_owned()?)?;
            sender.write_all(&line[sent_bytes..]).await?;
        }
        Ok(())
    }

    /// Returns `None` once the other end is gone. A message that only a later release knows is passed over. Dropping
    /// the future loses nothing.
    pub async fn receive<Message: DeserializeOwned>(&mut self) -> Option<Message> {
        loop {
            if let Ok(message) = serde_json::from_str(&self.0.next_line().await.ok()??) {
                return Some(message);
            }
        }
    }
}
