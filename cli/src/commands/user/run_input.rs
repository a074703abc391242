//! Passes the standard input of `muster run` on to its job.
//!
//! The input is read only as fast as the job takes it. A job that runs again needs it from the start, so a bounded
//! amount is kept. Beyond that the job is stopped, since a part of the input could pass for the whole.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use muster_client::v1::WriteInputRequest;
use muster_client::{Client, printable};
use muster_model::run_options::MAX_INPUT_PIECE_BYTES;
use rustix::fs::{FileType, Mode, OFlags, fstat, open, stat};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use crate::output::print_note;

const MAX_KEPT_BYTES: usize = 64 << 20;
/// A pipe gives no more than this in one read.
const READ_BYTES: usize = 64 << 10;
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Whether this is `/dev/null`, or closed.
pub fn is_null(stream: impl AsFd) -> bool {
    let Ok(file) = fstat(stream) else { return true };
    let is_device = FileType::from_raw_mode(file.st_mode) == FileType::CharacterDevice;
    is_device && stat("/dev/null").is_ok_and(|null| null.st_rdev == file.st_rdev)
}

/// Sends standard input to each run whose id appears in `runs`. This returns only if that is not possible.
pub async fn relay(client: &Client, job_id: &str, mut runs: watch::Receiver<String>) -> Result<Infallible> {
    runs.changed().await?;
    let mut input = KeptInput::start_reading();
    loop {
        let run_id = runs.borrow_and_update().clone();
        tokio::select! {
            changed = runs.changed() => changed?,
            sent = send_to_run(client, job_id, &run_id, &mut input) => {
                sent?;
                runs.changed().await?;
            }
        }
    }
}

/// Returns once the run has all input, or takes no more.
async fn send_to_run(client: &Client, job_id: &str, run_id: &str, input: &mut KeptInput) -> Result<()> {
    let mut offset = 0;
    loop {
        let (data, end) = input.piece_at(offset).await?;
        let piece_end = offset + data.len() as u64;
        let request = WriteInputRequest { job_id: job_id.into(), run_id: run_id.into(), offset, data, end };
        match client.write_input(request).await {
            Ok(answer) if answer.closed => return Ok(()),
            Ok(answer) if answer.next_offset != offset => offset = answer.next_offset.min(piece_end),
            Ok(_) => sleep(POLL_INTERVAL).await,
            Err(error) if error.is_transient() => sleep(POLL_INTERVAL).await,
            // A job that cannot be sent input has an empty one, which is then right.
            Err(_) if piece_end == 0 => return Ok(()),
            // A stray key must not cost a job.
            Err(error) if io::stdin().is_terminal() => {
                print_note(format_args!("[the job does not get what you type: {}]", printable(&error.to_string())));
                return Ok(());
            }
            Err(error) => return Err(error).context("the job cannot get its standard input"),
        }
    }
}

/// What has been read of standard input, from the offset `start` on.
struct KeptInput {
    reads: mpsc::Receiver<io::Result<Vec<u8>>>,
    start: u64,
    bytes: Vec<u8>,
    has_ended: bool,
}

impl KeptInput {
    /// The reader has a thread of its own, since the runtime would wait for its blocked read before the program ends.
    fn start_reading() -> Self {
        let (sender, reads) = mpsc::channel(MAX_INPUT_PIECE_BYTES / READ_BYTES);
        thread::spawn(move || {
            if let Err(error) = read_all(&sender) {
                let _ = sender.blocking_send(Err(error));
            }
        });
        Self { reads, start: 0, bytes: Vec::new(), has_ended: false }
    }

    /// Returns the input from `offset` on, as soon as there is some, and whether that is its end.
    async fn piece_at(&mut self, offset: u64) -> Result<(Vec<u8>, bool)> {
        let limit = MAX_KEPT_BYTES >> 20;
        ensure!(
            offset >= self.start,
            "the job has started again, and more than {limit} MiB of input cannot be repeated"
        );
        if offset == self.start + self.bytes.len() as u64 && !self.has_ended {
            let mut reads = Vec::new();
            self.has_ended = self.reads.recv_many(&mut reads, MAX_INPUT_PIECE_BYTES / READ_BYTES).await == 0;
            if !self.has_ended && (self.start > 0 || self.bytes.len() >= MAX_KEPT_BYTES) {
                self.start = offset;
                self.bytes.clear();
            }
            for read in reads {
                self.bytes.extend(read.context("cannot read standard input")?);
            }
        }
        let rest = &self.bytes[(offset - self.start) as usize..];
        let piece = &rest[..rest.len().min(MAX_INPUT_PIECE_BYTES)];
        Ok((piece.to_vec(), self.has_ended && piece.len() == rest.len()))
    }
}

/// The kernel stops a program that reads its terminal from the background, even if it was sent there during the read.
/// So a terminal is opened once more, in a way that never blocks, and is read only from the foreground.
fn read_all(sender: &mpsc::Sender<io::Result<Vec<u8>>>) -> io::Result<()> {
    let is_terminal = io::stdin().is_terminal();
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
    let reopened = is_terminal.then(|| open("/dev/stdin", flags, Mode::empty()).ok()).flatten();
    let mut source = File::from(reopened.map_or_else(|| io::stdin().as_fd().try_clone_to_owned(), Ok)?);
    let mut buffer = vec![0; READ_BYTES];
    loop {
        let may_read = !is_terminal || !is_in_background();
        match if may_read { source.read(&mut buffer) } else { Err(ErrorKind::WouldBlock.into()) } {
            Ok(0) => return Ok(()),
            Ok(length) => {
                if sender.blocking_send(Ok(buffer[..length].to_vec())).is_err() {
                    return Ok(());
                }
            }
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                thread::sleep(POLL_INTERVAL);
            }
            // `nohup` leaves an input that is open only for writing, and means none by that.
            Err(error) if error.raw_os_error() == Some(rustix::io::Errno::BADF.raw_os_error()) => return Ok(()),
            Err(error) => return Err(error),
        }
    }
}

fn is_in_background() -> bool {
    let status = fs::read_to_string("/proc/self/stat").unwrap_or_default();
    let fields: Vec<_> = status.rsplit_once(") ").map_or("", |(_, after_name)| after_name).split(' ').collect();
    matches!(fields[..], [_, _, own_group, _, _, foreground, ..] if foreground != "-1" && foreground != own_group)
}
