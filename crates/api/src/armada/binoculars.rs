//! Armada's `binoculars.Binoculars` service, which gives a job's output as lines with timestamps, and cordons nodes.
//!
//! Muster's local executor stores no times with the output. For its runs, a line's timestamp is made up: the time of
//! the run's lease, plus a nanosecond for each byte before the line. So a client that asks again from its last
//! timestamp goes on where it was.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use muster_executor_api::OutputRouter;
use muster_model::Time;
use muster_proto::binoculars::binoculars_server::Binoculars;
use muster_proto::binoculars::{CordonRequest, LogLine, LogRequest, LogResponse};
use muster_proto::v1::{CordonNodeRequest, OutputQuery, OutputReply};
use tonic::{Request, Status};

use crate::call::{AccessControl, RecordWriter, Reply, StateReader, invalid_argument, reply};
use crate::operations::nodes::set_node_cordon;
use crate::operations::output::fetch_output;

/// Armada has the same limit.
const MAX_LOG_BYTES: usize = 2_000_000;
/// With their timestamps, so many lines fit the 4 MiB that a client accepts by default.
const MAX_LINES: usize = 50_000;
/// A `sinceTime` that is later than this after the lease is a real time, and not a made-up timestamp.
const MADE_UP_TIMESTAMPS_END: SignedDuration = SignedDuration::from_secs(1);

/// Serves `binoculars.Binoculars` for one call.
pub struct BinocularsHandler {
    pub access: AccessControl,
    pub reader: StateReader,
    pub writer: RecordWriter,
    pub outputs: OutputRouter,
}

#[tonic::async_trait]
impl Binoculars for BinocularsHandler {
    /// Gives the output of the job's latest run.
    async fn logs(&self, request: Request<LogRequest>) -> Reply<LogResponse> {
        let LogRequest { job_id, pod_number, since_time, log_options, .. } = request.get_ref();
        let id = job_id.parse().map_err(invalid_argument)?;
        let job = self.access.readable_job(id).await?.job;
        let run = job.runs.last().filter(|_| *pod_number == 0);
        let run = run.ok_or_else(|| Status::not_found(format!("job {id} has no pod {pod_number}")))?;
        let leased = timestamp(run.leased);
        let asked = since_time.parse::<Timestamp>().ok();
        let since = asked.unwrap_or(leased).max(leased);
        let after_lease = since.duration_since(leased);
        let mut offset = 0;
        if after_lease < MADE_UP_TIMESTAMPS_END {
            offset = after_lease.as_nanos() as u64;
        } else if run.ended.is_some_and(|(ended, _)| timestamp(ended) < since) {
            return reply(LogResponse::default());
        }
        let options = log_options.clone().unwrap_or_default();
        let mut lines = LineCollector::new(positive(options.limit_bytes), positive(options.tail_lines));
        let since = asked.and_then(|time| time.as_nanosecond().try_into().ok()).unwrap_or(0);
        let mut query = OutputQuery { run: Some(id.run(job.attempts()).into()), offset, since, ..Default::default() };
        loop {
            let piece = fetch_output(&self.outputs, self.reader.journal(), request.metadata(), run, query).await?;
            let wants_more = lines.add(&piece, leased);
            if !wants_more {
                break;
            }
            query.offset = piece.next_offset;
        }
        reply(LogResponse { log: lines.kept.into_iter().map(TimedLine::into_log_line).collect() })
    }

    async fn cordon(&self, request: Request<CordonRequest>) -> Reply<()> {
        let request = CordonNodeRequest { node: request.into_inner().node_name, cordoned: true, ..Default::default() };
        set_node_cordon(&self.reader, &self.writer, request).await?;
        reply(())
    }
}

fn timestamp(time: Time) -> Timestamp {
    Timestamp::from_millisecond(time.0).unwrap_or_default()
}

fn positive(number: Option<i64>) -> Option<usize> {
    usize::try_from(number?).ok().filter(|&number| number > 0)
}

struct TimedLine {
    time: Timestamp,
    /// Ends with the newline, unless the line is not complete.
    text: Vec<u8>,
}

impl TimedLine {
    fn into_log_line(self) -> LogLine {
        let line = String::from_utf8_lossy(self.text.strip_suffix(b"\n").unwrap_or(&self.text)).into_owned();
        LogLine { timestamp: format!("{:.9}", self.time), line }
    }
}

/// Keeps the first lines of an output up to the limits or, for a tail, the last lines.
struct LineCollector {
    kept: VecDeque<TimedLine>,
    bytes: usize,
    max_bytes: usize,
    max_lines: usize,
    is_tail: bool,
}

impl LineCollector {
    fn new(limit_bytes: Option<usize>, tail_lines: Option<usize>) -> Self {
        Self {
            kept: VecDeque::new(),
            bytes: 0,
            max_bytes: limit_bytes.unwrap_or(usize::MAX).min(MAX_LOG_BYTES),
            max_lines: tail_lines.unwrap_or(usize::MAX).min(MAX_LINES),
            is_tail: tail_lines.is_some(),
        }
    }

    /// Adds the next piece of output, and says whether to fetch another. `leased` is the time of the run's lease.
    fn add(&mut self, piece: &OutputReply, leased: Timestamp) -> bool {
        let mut offset = piece.next_offset.saturating_sub(piece.data.len() as u64);
        for (index, line) in piece.data.split_inclusive(|&byte| byte == b'\n').enumerate() {
            let time = match piece.line_times.get(index) {
                Some(&time) => Timestamp::from_nanosecond(time.into()),
                None => leased.checked_add(Duration::from_nanos(offset)),
            };
            offset += line.len() as u64;
            // A piece may end in the middle of a line, which the next piece then continues.
            match self.kept.back_mut() {
                Some(last) if !last.text.ends_with(b"\n") => last.text.extend_from_slice(line),
                _ => self.kept.push_back(TimedLine { time: time.unwrap_or(leased), text: line.to_vec() }),
            }
            self.bytes += line.len();
            if self.is_tail {
                self.trim_start();
            } else if self.is_over_a_limit() {
                self.trim_end();
                return false;
            }
        }
        !piece.data.is_empty()
    }

    fn is_over_a_limit(&self) -> bool {
        self.kept.len() > self.max_lines || self.bytes > self.max_bytes
    }

    fn excess_bytes(&self) -> usize {
        self.bytes.saturating_sub(self.max_bytes)
    }

    fn trim_end(&mut self) {
        let excess = self.excess_bytes();
        if let Some(last) = self.kept.back_mut() {
            last.text.truncate(last.text.len() - excess);
        }
        self.kept.truncate(self.max_lines);
    }

    /// Drops whole lines. Only a line that passes the limit by itself is cut.
    fn trim_start(&mut self) {
        while self.is_over_a_limit() {
            if self.kept.len() == 1 {
                let excess = self.excess_bytes();
                self.kept[0].text.drain(..excess);
                self.bytes -= excess;
            } else if let Some(first) = self.kept.pop_front() {
                self.bytes -= first.text.len();
            }
        }
    }
}
