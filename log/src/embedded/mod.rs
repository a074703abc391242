//! The embedded log: RocksDB, with one fsync for all the appends that arrived during the one before.

mod storage;
mod writer;

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use parking_lot::{Condvar, Mutex};
use storage::Storage;
use writer::Writer;

use crate::{Access, BATCH_BYTES, Entry, Error, Medium, Reader};

/// How often a reader in another process looks for new records.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);

/// Readers that keep within this distance of the end are served from memory.
const TAIL_BYTES: usize = 16 << 20;
const TAIL_ENTRIES: usize = 4096;

pub struct EmbeddedLog {
    shared: Arc<Shared>,
    writer: Option<Writer>,
}

struct Shared {
    storage: Storage,
    access: Access,
    tail: Mutex<Tail>,
    grown: Condvar,
}

#[derive(Default)]
struct Tail {
    end: u64,
    entries: VecDeque<Entry>,
    bytes: usize,
}

impl EmbeddedLog {
    pub fn open(directory: &Path, access: Access) -> Result<Self, Error> {
        let storage = Storage::open(directory, access)?;
        let tail = Mutex::new(Tail { end: storage.end()?, ..Default::default() });
        let shared = Arc::new(Shared { storage, access, tail, grown: Condvar::new() });
        let writer = (access != Access::Read).then(|| Writer::start(shared.clone()));
        Ok(Self { shared, writer })
    }
}

impl Medium for EmbeddedLog {
    fn append(&self, record: Bytes, first_time: Option<i64>) -> BoxFuture<'static, Result<u64, Error>> {
        match &self.writer {
            Some(writer) => writer.append(record, first_time),
            None => ready(Err(Error::Unusable("the log was opened for reading only".into()))).boxed(),
        }
    }

    fn end(&self) -> Result<u64, Error> {
        self.shared.end()
    }

    fn read_after(&self, position: u64, _: u64) -> Result<Box<dyn Reader>, Error> {
        Ok(Box::new(EmbeddedReader { shared: self.shared.clone(), position }))
    }
}

impl Shared {
    fn end(&self) -> Result<u64, Error> {
        let mut tail = self.tail.lock();
        if self.access == Access::Read {
            self.storage.follow_writer()?;
            tail.end = self.storage.end()?;
        }
        Ok(tail.end)
    }

    fn publish(&self, entries: Vec<Entry>) {
        let mut tail = self.tail.lock();
        for entry in entries {
            tail.end = entry.position;
            tail.bytes += entry.bytes.len();
            tail.entries.push_back(entry);
        }
        while tail.bytes > TAIL_BYTES || tail.entries.len() > TAIL_ENTRIES {
            tail.bytes -= tail.entries.pop_front().map_or(0, |entry| entry.bytes.len());
        }
        self.grown.notify_all();
    }
}

struct EmbeddedReader {
    shared: Arc<Shared>,
    position: u64,
}

impl Reader for EmbeddedReader {
    fn next_batch(&mut self, wait: Duration) -> Result<Vec<Entry>, Error> {
        let shared = &self.shared;
        let deadline = std::time::Instant::now() + wait;
        let mut tail = shared.tail.lock();
        if shared.access != Access::Read {
            shared.grown.wait_while_until(&mut tail, |tail| tail.end <= self.position, deadline);
        } else if tail.end <= self.position {
            drop(tail);
            while shared.end()? <= self.position && std::time::Instant::now() < deadline {
                std::thread::sleep(FOLLOW_INTERVAL.min(wait));
            }
            tail = shared.tail.lock();
        }
        let (end, unread) = (tail.end, tail.end.saturating_sub(self.position) as usize);
        let batch = if let Some(first) = tail.entries.len().checked_sub(unread) {
            let mut bytes = 0;
            let within_size = |entry: &&Entry| {
                let fits = bytes < BATCH_BYTES;
                bytes += entry.bytes.len();
                fits
            };
            tail.entries.range(first..).take_while(within_size).cloned().collect()
        } else {
            drop(tail);
            shared.storage.read(self.position + 1..=end)?
        };
        self.position += batch.len() as u64;
        Ok(batch)
    }
}
