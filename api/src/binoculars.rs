//! `binoculars.Binoculars`.
//!
//! Output is stored without times. A line's timestamp is the time of its run's lease plus a nanosecond for each byte before it, so a
//! client that asks again from its last timestamp goes on where it was.

use jiff::{SignedDuration, Timestamp};
use muster_model::Time;
use muster_proto::binoculars::binoculars_server::Binoculars;
use muster_proto::binoculars::{CordonRequest, LogLine, LogRequest, LogResponse};
use muster_proto::v1::CordonNodeRequest;
use tonic::{Request, Status};

use crate::{Api, Reply, invalid, reply};

/// Armada's limit.
const MAX_LOG_BYTES: usize = 2_000_000;
/// With their timestamps, these fit the 4 MiB that a client accepts by default.
const MAX_LINES: usize = 50_000;
/// A later `sinceTime` is a real time, and no timestamp of a line.
const LATEST_STAMP: SignedDuration = SignedDuration::from_secs(1);

fn timestamp(time: Time) -> Timestamp {
    Timestamp::from_millisecond(time.0).unwrap_or_default()
}

#[tonic::async_trait]
impl Binoculars for Api {
    async fn logs(&self, request: Request<LogRequest>) -> Reply<LogResponse> {
        let LogRequest { job_id, pod_number, since_time, log_options, .. } = request.get_ref();
        let id = job_id.parse().map_err(invalid)?;
        let job = self.existing_job(id).await?.job;
        let run = job.runs.last().filter(|_| *pod_number == 0);
        let run = run.ok_or_else(|| Status::not_found(format!("job {id} has no pod {pod_number}")))?;
        let start = timestamp(run.leased);
        let since = since_time.parse().unwrap_or(start).max(start);
        let from = match since.duration_since(start) {
            stamp if stamp < LATEST_STAMP => stamp.as_nanos() as u64,
            _ if run.ended.is_some_and(|(ended, _)| timestamp(ended) < since) => return reply(LogResponse::default()),
            _ => 0,
        };
        let options = log_options.clone().unwrap_or_default();
        let positive =
            |number: Option<i64>| number.and_then(|number| usize::try_from(number).ok()).filter(|&it| it > 0);
        let (limit, tail) =
            (positive(options.limit_bytes).unwrap_or(usize::MAX).min(MAX_LOG_BYTES), positive(options.tail_lines));

        // `output` is what has been read from `offset` on. For a tail, its beginning goes.
        let (mut output, mut offset) = (Vec::new(), from);
        while tail.is_some() || output.len() < limit {
            let piece =
                self.piece(request.metadata(), id.run(job.attempts()), run, offset + output.len() as u64).await?;
            if piece.is_empty() {
                break;
            }
            output.extend(piece);
            let excess = if tail.is_some() { output.len().saturating_sub(limit) } else { 0 };
            offset += output.drain(..excess).len() as u64;
        }
        output.truncate(limit);
        let mut lines: Vec<_> = output.split_inclusive(|&byte| byte == b'\n').collect();
        let skipped = tail.map_or(0, |tail| lines.len().saturating_sub(tail.min(MAX_LINES)));
        offset += lines.drain(..skipped).map(|line| line.len() as u64).sum::<u64>();
        let stamped = |line: &[u8]| {
            let time = start + SignedDuration::from_nanos(offset as i64);
            offset += line.len() as u64;
            let line = String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(line)).into_owned();
            LogLine { timestamp: format!("{time:.9}"), line }
        };
        reply(LogResponse { log: lines.into_iter().take(MAX_LINES).map(stamped).collect() })
    }

    async fn cordon(&self, request: Request<CordonRequest>) -> Reply<()> {
        let node = request.into_inner().node_name;
        self.set_node_cordon(CordonNodeRequest { node, cordoned: true, ..Default::default() }).await?;
        reply(())
    }
}
