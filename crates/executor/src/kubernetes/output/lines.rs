//! Opens one container's log, and splits it into lines with their times. All times are nanoseconds since 1970.

use std::pin::Pin;

use futures_util::io::AsyncBufRead;
use futures_util::{AsyncBufReadExt, AsyncReadExt};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::LogParams;
use muster_proto::v1::OutputReply;

use crate::kubernetes::api_server::{ApiServer, describe_error};

/// A longer line comes in parts.
const MAX_LINE_BYTES: u64 = 256 << 10;

/// What a line's time takes in an answer.
const TIME_BYTES: usize = 10;

/// A kubelet that fails after it has sent the headers puts its error where the log should be, starting with one of these.
const KUBELET_ERROR_STARTS: [&str; 3] = ["unable to ", "failed to ", "rpc error"];

/// A line, or a part of one. Only a line's last part ends with a line feed.
#[derive(Debug, PartialEq)]
pub struct LogLine {
    pub time: i64,
    pub text: Vec<u8>,
}

impl LogLine {
    /// Returns what the line takes of the size that a query allows.
    pub fn size(&self) -> usize {
        self.text.len() + TIME_BYTES
    }

    /// Adds the line to an answer, whose next offset then comes after it.
    pub fn append_to(&self, reply: &mut OutputReply) {
        if reply.data.last().is_none_or(|&byte| byte == b'\n') {
            reply.line_times.push(self.time);
        }
        reply.data.extend(&self.text);
        reply.next_offset = self.time as u64 + 1;
    }
}

/// How far a container's log has been read. Kubernetes can only start a log at a whole second, so a reader that comes
/// back gets some lines again, and the last of those may have grown meanwhile.
#[derive(Clone, Copy)]
pub struct LogCursor {
    pub time: i64,
    /// How much has been read of the lines of that very time. `None` passes over them all, if there are any.
    pub bytes: Option<usize>,
}

impl LogCursor {
    pub fn before(time: i64) -> Self {
        Self { time: time - 1, bytes: None }
    }

    /// Moves past the next line of a log that is read in order.
    pub fn advance(&mut self, line: &LogLine) {
        let earlier_bytes = self.bytes.filter(|_| line.time == self.time).unwrap_or(0);
        *self = Self { time: line.time, bytes: Some(earlier_bytes + line.text.len()) };
    }
}

/// The line that was read last, if it is so long that a runtime writes it in pieces.
///
/// A rotation between two pieces leaves the line's end at the start of the new file. A stream that is open gives the line
/// whole. One that is opened later gives that end again, with a time of its own, so it looks like a new line.
#[derive(Default)]
pub struct LastLine(Vec<u8>);

impl LastLine {
    const SHORTEST_PIECE_BYTES: usize = 8 << 10;

    pub fn set(&mut self, line: &LogLine) {
        self.0.clear();
        if line.text.len() > Self::SHORTEST_PIECE_BYTES {
            self.0.extend(&line.text);
        }
    }

    /// Returns whether the `first` line of a log that was opened again at `cursor` is only the end of this one.
    pub fn is_repeated_by(&self, first: &LogLine, cursor: LogCursor) -> bool {
        first.time > cursor.time && first.text.len() < self.0.len() && self.0.ends_with(&first.text)
    }
}

/// One open log.
pub struct LogLines {
    stream: Pin<Box<dyn AsyncBufRead + Send>>,
    /// The place after the last line that was returned.
    position: LogCursor,
    is_inside_line: bool,
}

impl LogLines {
    /// Opens the log at the time `from`, or up to a second before it.
    pub async fn open(
        api: &ApiServer,
        pod: &Pod,
        container: &str,
        from: i64,
        options: LogParams,
    ) -> Result<Self, String> {
        let since_time = Timestamp::from_second(from / 1_000_000_000).ok().filter(|_| from > 0);
        let options = LogParams { container: Some(container.into()), since_time, timestamps: true, ..options };
        let stream = api.in_namespace_of::<Pod>(pod).log_stream(&pod.name_any(), &options).await;
        stream.map(Self::new).map_err(|error| describe_error(&error))
    }

    pub fn new(stream: impl AsyncBufRead + Send + 'static) -> Self {
        Self { stream: Box::pin(stream), position: LogCursor::before(0), is_inside_line: false }
    }

    pub fn position(&self) -> LogCursor {
        self.position
    }

    /// Returns `None` at the end of the log.
    pub async fn next(&mut self) -> Result<Option<LogLine>, String> {
        let mut text = Vec::new();
        let read = (&mut self.stream).take(MAX_LINE_BYTES).read_until(b'\n', &mut text).await;
        if read.map_err(|error| error.to_string())? == 0 {
            return Ok(None);
        }
        // The rest of a long line is all the job's own text, even if it starts with a time.
        let stamped_time = if self.is_inside_line { None } else { strip_timestamp(&mut text) };
        let may_be_error = stamped_time.is_none() && !self.is_inside_line;
        if may_be_error && KUBELET_ERROR_STARTS.iter().any(|start| text.starts_with(start.as_bytes())) {
            return Err(String::from_utf8_lossy(&text).trim().into());
        }
        self.is_inside_line = !text.ends_with(b"\n");
        // Standard output and standard error are stamped apart, so their times can step back. An offset must not.
        let latest_time = self.position.time;
        let line = LogLine { time: stamped_time.map_or(latest_time + 1, |time| time.max(latest_time)), text };
        self.position.advance(&line);
        Ok(Some(line))
    }

    /// Returns the next line, without what lies before `cursor`. The line is empty if all of it does.
    pub async fn next_after(&mut self, cursor: LogCursor) -> Result<Option<LogLine>, String> {
        let Some(mut line) = self.next().await? else { return Ok(None) };
        let new_bytes = match (cursor.bytes, self.position.bytes) {
            _ if line.time > cursor.time => line.text.len(),
            (Some(known), Some(present)) if line.time == cursor.time => present.saturating_sub(known),
            _ => 0,
        };
        line.text.drain(..line.text.len().saturating_sub(new_bytes));
        Ok(Some(line))
    }
}

/// Removes the timestamp and the space with which Kubernetes starts a line, and returns that time.
fn strip_timestamp(line: &mut Vec<u8>) -> Option<i64> {
    let space = line.iter().position(|&byte| byte == b' ')?;
    let timestamp: Timestamp = str::from_utf8(&line[..space]).ok()?.parse().ok()?;
    let time = timestamp.as_nanosecond().try_into().ok()?;
    line.drain(..=space);
    Some(time)
}

#[cfg(test)]
mod tests {
    use futures_util::io::Cursor;
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const STAMP: &str = "1970-01-01T00:00:01Z ";

    fn log(text: &str) -> LogLines {
        LogLines::new(Cursor::new(text.as_bytes().to_vec()))
    }

    #[tokio::test]
    async fn the_rest_of_a_long_line_cannot_set_the_time() {
        let rest = "2262-04-11T23:47:16.854775807Z rest\n";
        let mut lines = log(&format!("{STAMP}{}{rest}", "x".repeat(MAX_LINE_BYTES as usize - STAMP.len())));
        assert!(lines.next().await.unwrap().unwrap().text.ends_with(b"x"));
        assert_eq!(lines.next().await, Ok(Some(LogLine { time: 1_000_000_001, text: rest.into() })));
    }

    #[test]
    fn the_end_of_a_long_line_at_the_start_of_a_rotated_log_is_no_new_line() {
        let line = |time, text: &str| LogLine { time, text: text.into() };
        let cursor = LogCursor { time: 5, bytes: Some(1) };
        let mut last = LastLine::default();
        last.set(&line(5, &format!("{}end\n", "y".repeat(20_000))));
        assert!(last.is_repeated_by(&line(6, "yend\n"), cursor));
        assert!(!last.is_repeated_by(&line(6, "next\n"), cursor));
        last.set(&line(5, "the end\n"));
        assert!(!last.is_repeated_by(&line(6, "end\n"), cursor));
    }

    #[tokio::test]
    async fn the_kubelets_error_is_not_the_jobs_output() {
        let error = "unable to retrieve container logs for containerd://1";
        let mut lines = log(&format!("{STAMP}{error}\n{error}"));
        assert!(lines.next().await.is_ok());
        assert_eq!(lines.next().await, Err(error.into()));
    }

    #[tokio::test]
    async fn a_growing_log_that_is_opened_again_and_again_gives_each_byte_once() {
        for seed in 0..200 {
            let mut random = StdRng::seed_from_u64(seed);
            let mut stamped = String::new();
            let mut written = String::new();
            let mut read = Vec::new();
            let mut cursor = LogCursor::before(0);
            let mut nanoseconds = 0;
            for step in 0..30 {
                if written.is_empty() || written.ends_with('\n') {
                    nanoseconds += random.random_range(0..2);
                    stamped += &format!("1970-01-01T00:00:01.{nanoseconds:09}Z ");
                }
                let text = format!("{step}{}", if random.random() { "\n" } else { "," });
                stamped += &text;
                written += &text;
                if step == 29 || random.random() {
                    let mut lines = log(&stamped);
                    while let Some(line) = lines.next_after(cursor).await.unwrap() {
                        read.extend(line.text);
                    }
                    cursor = lines.position();
                }
            }
            assert_eq!(String::from_utf8(read).unwrap(), written, "seed {seed}");
        }
    }
}
