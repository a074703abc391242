//! Holds the latest lines of a pod in the executor's memory, and answers queries from them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use muster_proto::v1::OutputReply;
use tokio::time::Instant;

use super::gaps;
use super::lines::LogLine;

/// One recording holds this much, and no more than the second amount while all together pass the third.
const MAX_BYTES: usize = 8 << 20;
const MAX_BYTES_WHEN_SHORT: usize = 32 << 10;
const MAX_TOTAL_BYTES: usize = 96 << 20;

/// What a line takes in memory besides its text.
const LINE_OVERHEAD_BYTES: usize = 96;

/// The lines of all of a pod's containers, from some time on.
pub struct OutputRecording {
    /// The key is a line's time, and then its number in order of arrival.
    lines: BTreeMap<(i64, u64), LogLine>,
    arrivals: u64,
    /// The recording has all lines from this time on.
    start: i64,
    /// The furthest offset that a reader has been given.
    read_until: i64,
    gaps: BTreeSet<String>,
    bytes: usize,
    /// The bytes of all recordings together.
    total_bytes: Arc<AtomicUsize>,
    pub last_read: Instant,
    pub is_complete: bool,
}

impl OutputRecording {
    pub fn new(start: i64, total_bytes: Arc<AtomicUsize>) -> Self {
        Self {
            lines: BTreeMap::new(),
            arrivals: 0,
            start,
            read_until: start,
            gaps: BTreeSet::new(),
            bytes: 0,
            total_bytes,
            last_read: Instant::now(),
            is_complete: false,
        }
    }

    /// Adds a line, and drops the oldest ones if there is no room.
    pub fn add(&mut self, mut line: LogLine) {
        // Each container's lines come on their own stream, so one may come after a reader has passed its time.
        line.time = line.time.max(self.read_until);
        let size = line.text.len() + LINE_OVERHEAD_BYTES;
        self.bytes += size;
        let is_short = self.total_bytes.fetch_add(size, Ordering::Relaxed) > MAX_TOTAL_BYTES;
        self.arrivals += 1;
        self.lines.insert((line.time, self.arrivals), line);
        while self.bytes > if is_short { MAX_BYTES_WHEN_SHORT } else { MAX_BYTES }
            && let Some((_, oldest)) = self.lines.pop_first()
        {
            let size = oldest.text.len() + LINE_OVERHEAD_BYTES;
            self.bytes -= size;
            self.total_bytes.fetch_sub(size, Ordering::Relaxed);
            self.start = self.start.max(oldest.time + 1);
        }
    }

    pub fn add_gaps(&mut self, gaps: impl IntoIterator<Item = String>) {
        self.gaps.extend(gaps);
    }

    pub fn covers(&self, from: i64) -> bool {
        from >= self.start
    }

    /// Returns the lines from the time `from` on, until they fill `max_bytes`. Lines of one time are never parted.
    pub fn read(&mut self, from: i64, max_bytes: usize) -> OutputReply {
        let mut reply = OutputReply {
            next_offset: from as u64,
            may_grow: !self.is_complete,
            gaps: self.gaps.iter().cloned().collect(),
            ..Default::default()
        };
        if !self.covers(from) {
            reply.gaps.push(gaps::START_NOT_KEPT.into());
        }
        let mut bytes = 0;
        for line in self.lines.range((from, 0)..).map(|(_, line)| line) {
            if bytes >= max_bytes.max(1) && line.time as u64 >= reply.next_offset {
                break;
            }
            bytes += line.size();
            line.append_to(&mut reply);
        }
        if !reply.data.is_empty() {
            self.read_until = self.read_until.max(reply.next_offset as i64);
        }
        self.last_read = Instant::now();
        reply
    }
}

impl Drop for OutputRecording {
    fn drop(&mut self) {
        self.total_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_line_is_not_passed_over_and_memory_is_bounded() {
        let total = Arc::new(AtomicUsize::new(0));
        let mut recording = OutputRecording::new(0, total.clone());
        recording.add(LogLine { time: 20, text: "one\n".into() });
        let offset = recording.read(0, 100).next_offset as i64;
        recording.add(LogLine { time: 10, text: "late\n".into() });
        assert_eq!(recording.read(offset, 100).data, b"late\n");

        for time in 100..200 {
            recording.add(LogLine { time, text: vec![b'x'; MAX_BYTES / 50] });
        }
        assert!(total.load(Ordering::Relaxed) <= MAX_BYTES);
        assert_eq!(recording.read(offset, 100).gaps, [gaps::START_NOT_KEPT]);
        drop(recording);
        assert_eq!(total.load(Ordering::Relaxed), 0);
    }
}
