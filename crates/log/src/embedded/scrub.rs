//! Reads the embedded log's older records once after a start, so that damage is found before somebody needs them.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::shared::SharedRecords;
use super::store::{DAMAGE_FILE, with_repair_advice};
use crate::Error;

/// The pause between two batches of about a megabyte, which leaves most of the disk's time to the server.
const PAUSE: Duration = Duration::from_millis(10);

/// The thread that does the reading. Dropping this stops the thread and waits for it.
pub struct ScrubThread {
    /// Nothing is ever sent. The thread stops when it finds the channel closed.
    keep_running: Option<mpsc::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl ScrubThread {
    pub fn start(records: Arc<SharedRecords>) -> Self {
        let (keep_running, stop_signal) = mpsc::channel();
        let thread = thread::Builder::new().name("log-scrub".into()).spawn(move || scrub(&records, &stop_signal));
        Self { keep_running: Some(keep_running), thread: Some(thread.expect("the system can start a thread")) }
    }
}

impl Drop for ScrubThread {
    fn drop(&mut self) {
        self.keep_running = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn scrub(records: &SharedRecords, stop_signal: &mpsc::Receiver<()>) {
    let store = &records.store;
    let mut checked = 0;
    while checked < store.unchecked_through && stop_signal.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
        match store.read(checked + 1..=store.unchecked_through) {
            Ok(entries) => checked += entries.len() as u64,
            Err(Error::Damaged(cause)) => {
                // Records that were dropped, perhaps just now, are not damage.
                if let Some(dropped_through) = store.dropped_through().ok().filter(|&slot| slot > checked) {
                    checked = dropped_through;
                    continue;
                }
                // The file makes the next start fail at once. Without it, that start finds the damage a little later.
                let _ = std::fs::write(store.directory().join(DAMAGE_FILE), &cause);
                records.report_damage(with_repair_advice(store.directory(), Error::Damaged(cause)));
                return;
            }
            // Any other failure may pass, so the same batch is tried again.
            Err(_) => {}
        }
    }
}
