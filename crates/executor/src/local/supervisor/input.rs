//! Passes the pieces of a job's standard input into a pipe, each byte once, and only as fast as the job reads.

use std::io::{self, PipeReader};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::fs::{Mode, fchmod};
use tokio::net::unix::pipe;

use super::protocol::{EncodedInput, InputProgress};

/// The standard input of a run's first main container.
#[derive(Default)]
pub struct JobInput {
    reading_end: Option<PipeReader>,
    /// This is `None` once the job takes no more input.
    writing_end: Option<pipe::Sender>,
    written_bytes: u64,
    /// What has come, and did not fit into the pipe yet. It is never more than one piece.
    pending: Vec<u8>,
    /// No input follows `pending`.
    is_ending: bool,
}

impl JobInput {
    pub fn open(has_input: bool) -> io::Result<Self> {
        if !has_input {
            return Ok(Self::default());
        }
        let (reader, writer) = io::pipe()?;
        // A job that runs as another user must be able to open /dev/stdin, which is this pipe.
        fchmod(&reader, Mode::from_raw_mode(0o644))?;
        let writing_end = Some(pipe::Sender::from_owned_fd(writer.into())?);
        Ok(Self { reading_end: Some(reader), writing_end, ..Default::default() })
    }

    pub fn take_reading_end(&mut self) -> Option<PipeReader> {
        self.reading_end.take()
    }

    pub fn progress(&self) -> InputProgress {
        InputProgress { next_offset: self.written_bytes, is_closed: self.writing_end.is_none() }
    }

    /// Takes the part of a piece that is new. A piece that comes before its turn is ignored.
    pub fn accept(&mut self, piece: &EncodedInput) {
        let Some(repeated_bytes) = self.written_bytes.checked_sub(piece.offset) else { return };
        let Ok(data) = BASE64_STANDARD.decode(&piece.base64) else { return };
        if !self.is_ending
            && let Some(new) = data.get(repeated_bytes as usize + self.pending.len()..)
        {
            self.pending.extend(new);
            self.is_ending = piece.is_last;
            self.close_if_done();
        }
    }

    /// Completes when all that was pending has been written, or the job has closed its input. Dropping the future loses
    /// nothing.
    pub async fn write_pending(&mut self) {
        let Some(pipe) = self.writing_end.as_ref().filter(|_| !self.pending.is_empty()) else {
            return std::future::pending().await;
        };
        while !self.pending.is_empty() {
            match pipe.writable().await.and_then(|()| pipe.try_write(&self.pending)) {
                Ok(bytes) => {
                    self.pending.drain(..bytes);
                    self.written_bytes += bytes as u64;
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(_) => {
                    self.pending.clear();
                    self.is_ending = true;
                }
            }
        }
        self.close_if_done();
    }

    fn close_if_done(&mut self) {
        if self.is_ending && self.pending.is_empty() {
            self.writing_end = None;
        }
    }
}
