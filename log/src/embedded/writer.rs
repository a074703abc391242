use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::Shared;
use crate::{Entry, Error, MAX_RECORD_BYTES};

/// Bounds what gathers in memory while the disk is slow.
const QUEUED_BYTES: usize = 256 << 20;

struct Request {
    bytes: Bytes,
    first_time: Option<i64>,
    reply: oneshot::Sender<Result<u64, Error>>,
    _room: OwnedSemaphorePermit,
}

/// The thread that gives records their positions.
pub struct Writer {
    requests: Option<mpsc::Sender<Request>>,
    thread: Option<JoinHandle<()>>,
    room: Arc<Semaphore>,
}

impl Writer {
    pub fn start(shared: Arc<Shared>) -> Self {
        let (requests, inbox) = mpsc::channel();
        let thread = std::thread::Builder::new().name("log-writer".into()).spawn(move || write_groups(&shared, &inbox));
        let thread = Some(thread.expect("the system can start a thread"));
        Self { requests: Some(requests), thread, room: Arc::new(Semaphore::new(QUEUED_BYTES)) }
    }

    pub fn append(&self, bytes: Bytes, first_time: Option<i64>) -> BoxFuture<'static, Result<u64, Error>> {
        let Ok(_room) = self.room.clone().try_acquire_many_owned((bytes.len() + size_of::<Request>()) as u32) else {
            return ready(Err(Error::Unavailable("its disk does not keep up".into()))).boxed();
        };
        let (reply, answer) = oneshot::channel();
        if let Some(requests) = &self.requests {
            // A failed send drops the reply, which the answer reports.
            let _ = requests.send(Request { bytes, first_time, reply, _room });
        }
        answer.map(|answer| answer.unwrap_or_else(|_| Err(Error::Unavailable("its writer has stopped".into())))).boxed()
    }
}

impl Drop for Writer {
    /// Waits for the thread, so that the directory can be opened again at once.
    fn drop(&mut self) {
        self.requests = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn write_groups(shared: &Shared, inbox: &mpsc::Receiver<Request>) {
    let mut end = shared.tail.lock().end;
    // After a failed write nobody knows what the disk holds, so its positions cannot be given out again.
    let mut failure: Option<Error> = None;
    while let Ok(first) = inbox.recv() {
        let time = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64);
        let (mut entries, mut replies, mut size) = (Vec::new(), Vec::new(), 0);
        for Request { bytes, first_time, reply, .. } in [first].into_iter().chain(inbox.try_iter()) {
            end += 1;
            size += bytes.len();
            entries.push(Entry { position: end, time: first_time.unwrap_or(time), bytes });
            replies.push((end, reply));
            if size >= MAX_RECORD_BYTES {
                break;
            }
        }
        if failure.is_none() {
            match shared.storage.write_durably(&entries) {
                Ok(()) => shared.publish(entries),
                Err(error) => {
                    tracing::error!(%error, "the embedded log takes no more records until the server is restarted");
                    failure = Some(match error {
                        Error::Unavailable(cause) => {
                            Error::Unavailable(format!("{cause}; mend that, and restart the server"))
                        }
                        error => error,
                    });
                }
            }
        }
        for (position, reply) in replies {
            let _ = reply.send(failure.clone().map_or(Ok(position), Err));
        }
    }
}
