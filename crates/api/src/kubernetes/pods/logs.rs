//! Serves a Pod's `log`: the output of its job's latest run, fetched from the executor a piece at a time.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use muster_executor_api::OutputRouter;
use muster_ingester::ListedJob;
use muster_model::{Invalid, RunId, Time, excerpt, require};
use muster_proto::v1::{OutputQuery, OutputReply};
use muster_query::pods::earlier_job;
use tokio_util::sync::CancellationToken;
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

use super::reader::PodFinder;
use crate::call::http::add_warnings;
use crate::call::{StateReader, StreamLimit, to_status};
use crate::kubernetes::request::ResourceRequest;
use crate::objects::{ObjectError, ObjectReader};
use crate::operations::output::fetch_output;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// What answering a request for a log takes.
pub struct PodLogs<'a> {
    pub objects: &'a ObjectReader,
    pub outputs: &'a OutputRouter,
    pub streams: &'a StreamLimit,
    pub shutdown: &'a CancellationToken,
}

impl PodLogs<'_> {
    /// The answer breaks off if `revoked` completes, or if the executor ceases to answer.
    pub async fn answer(
        &self,
        request: &ResourceRequest,
        revoked: BoxFuture<'static, Status>,
    ) -> Result<Response, ObjectError> {
        let listed = self.job(request).await?;
        let mut warnings = Vec::from_iter(self.check_container(request, &listed)?);
        let mut reader = LogReader {
            reader: self.objects.reader.clone(),
            outputs: self.outputs.clone(),
            credentials: request.credentials.clone(),
            run: self.choose_run(request, listed).await?,
            query: OutputQuery { since: since(request)?, follow: request.flag("follow"), ..Default::default() },
            has_timestamps: request.flag("timestamps"),
            is_inside_line: false,
            lines_to_skip: 0,
            bytes_left: request.number("limitBytes")?.filter(|&bytes| bytes > 0).unwrap_or(usize::MAX),
        };
        if let Some(lines) = request.number::<i64>("tailLines")?.and_then(|lines| lines.try_into().ok()) {
            reader.seek_to_tail(lines).await?;
        }
        let permit = reader.query.follow.then(|| self.streams.acquire()).transpose()?;

        // The first piece is fetched now, so that a failure gets a proper answer.
        let (first, is_final) = reader.fetch().await?;
        if first.line_times.is_empty() && !first.data.is_empty() && (reader.has_timestamps || reader.query.since > 0) {
            warnings.push(
                "the pod's executor keeps no times with the output, so it is shown whole and without them".into(),
            );
        }
        if first.dropped_bytes > 0 {
            warnings.push(format!("{} bytes of output are no longer kept", first.dropped_bytes));
        }
        warnings.extend_from_slice(&first.gaps);
        let is_done = first.data.is_empty() && (is_final || !reader.query.follow);
        let first = reader.cut_and_stamp(&first);

        let state = (!is_done).then(|| (reader, revoked, self.shutdown.clone(), permit));
        let rest = stream::unfold(state, async |state| {
            let (mut reader, mut revoked, shutdown, permit) = state?;
            let next = tokio::select! {
                biased;
                status = &mut revoked => Err(status),
                () = shutdown.cancelled() => Err(Status::unavailable("the server is stopping")),
                next = reader.next_text() => next,
            };
            match next {
                Ok(text) => Some((Ok(text?), Some((reader, revoked, shutdown, permit)))),
                Err(status) => Some((Err(io::Error::other(status)), None)),
            }
        });
        let headers = [(header::CONTENT_TYPE, "text/plain"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
        let mut response = (headers, Body::from_stream(stream::iter([Ok(first)]).chain(rest))).into_response();
        add_warnings(&mut response, warnings.iter());
        Ok(response)
    }

    async fn job(&self, request: &ResourceRequest) -> Result<ListedJob, ObjectError> {
        let finder = PodFinder { objects: self.objects };
        let pod = finder.find(request.path.kind, &request.path.key()).await?;
        let job = finder.job_of(&pod)?.ok_or_else(|| not_started(request))?;
        Ok(self.objects.access.readable_job(job).await?)
    }

    /// Refuses a container that the pod does not have. Returns a warning if the pod has others too.
    fn check_container(&self, request: &ResourceRequest, listed: &ListedJob) -> Result<Option<String>, ObjectError> {
        let wanted = request.parameter("container");
        let submission = self.objects.reader.possibly_stale().submission(listed.id)?;
        let pod = submission.spec(listed.id).pod.as_ref().and_then(|pod| pod.to_pod_spec().ok()).unwrap_or_default();
        let names: Vec<_> =
            pod.init_containers.iter().chain(&pod.containers).map(|container| container.name()).collect();
        require!(
            wanted.is_empty() || names.contains(&wanted),
            "the pod has no container {:?}; it has {}",
            excerpt(wanted),
            names.join(", ")
        );
        let has_others = !wanted.is_empty() && names.len() > 1;
        Ok(has_others.then(|| "the output of all of the pod's containers is kept as one, and is shown so".into()))
    }

    /// A reader who follows may ask for a run that is still to come, and then waits for it.
    async fn choose_run(&self, request: &ResourceRequest, listed: ListedJob) -> Result<RunId, ObjectError> {
        let ListedJob { id, job, .. } = &listed;
        let is_queued = !job.state.is_finished() && job.live_run().is_none();
        let latest = job.attempts() + u16::from(is_queued);
        if !request.flag("previous") {
            let has_started = job.state.is_finished() || job.live_run().is_some_and(|run| run.started.is_some());
            return if has_started || request.flag("follow") { Ok(id.run(latest)) } else { Err(not_started(request)) };
        }
        if latest > 1 {
            return Ok(id.run(latest - 1));
        }
        let earlier = self.objects.reader.read(move |state| earlier_job(state, &listed)).await?;
        let earlier = earlier.ok_or_else(|| Invalid(format!("the pod {:?} has no previous run", request.path.name)))?;
        Ok(earlier.id.run(self.objects.access.readable_job(earlier.id).await?.job.attempts()))
    }
}

fn not_started(request: &ResourceRequest) -> ObjectError {
    ObjectError::bad_request(format!(
        "the pod {:?} is waiting to start; `kubectl describe` says why",
        request.path.name
    ))
}

/// Returns the time of the first line that is wanted, in nanoseconds since 1970, or 0.
fn since(request: &ResourceRequest) -> Result<i64, Invalid> {
    if let Some(seconds) = request.number::<u32>("sinceSeconds")? {
        return Ok(Time::now().plus_seconds(-i64::from(seconds)).0.saturating_mul(1_000_000));
    }
    let text = request.parameter("sinceTime");
    if text.is_empty() {
        return Ok(0);
    }
    let time = text.parse::<Timestamp>().ok().and_then(|time| time.as_nanosecond().try_into().ok());
    time.ok_or_else(|| {
        Invalid(format!("sinceTime is {:?}; it must be a time such as 2030-01-31T18:00:00Z", excerpt(text)))
    })
}

/// A position in the output of one run.
struct LogReader {
    reader: StateReader,
    outputs: OutputRouter,
    credentials: MetadataMap,
    run: RunId,
    /// Asks for the next piece.
    query: OutputQuery,
    has_timestamps: bool,
    /// Whether the last piece ended before the end of its line.
    is_inside_line: bool,
    lines_to_skip: usize,
    bytes_left: usize,
}

/// Where a piece of the output starts, and how many lines have ended before it.
#[derive(Clone, Copy, Default)]
struct PieceStart {
    offset: u64,
    lines_before: usize,
}

impl LogReader {
    /// Returns the next piece, and whether the output can no longer grow.
    async fn fetch(&mut self) -> Result<(OutputReply, bool), Status> {
        let job = self.reader.possibly_stale().job(self.run.job()).map_err(to_status)?.map(|listed| listed.job);
        let Some(run) = job.as_ref().and_then(|job| job.run(self.run.attempt())) else {
            return Ok((OutputReply::default(), job.is_none_or(|job| job.state.is_finished())));
        };
        let query = OutputQuery { run: Some(self.run.into()), ..self.query };
        let piece = fetch_output(&self.outputs, self.reader.journal(), &self.credentials, run, query).await?;
        self.query.offset = piece.next_offset;
        let is_final = run.ended.is_some() && !piece.may_grow;
        Ok((piece, is_final))
    }

    fn is_run_live(&self) -> bool {
        let listed = self.reader.possibly_stale().job(self.run.job()).ok().flatten();
        listed.is_some_and(|listed| listed.job.run(self.run.attempt()).is_some_and(|run| run.ended.is_none()))
    }

    /// Moves to the start of the last `wanted` lines. The output is read once to count them, and none of it is kept.
    async fn seek_to_tail(&mut self, wanted: usize) -> Result<(), Status> {
        let mut starts = VecDeque::from([PieceStart::default()]);
        let mut ended_lines = 0;
        let mut has_open_line = false;
        while let (piece, _) = self.fetch().await?
            && !piece.data.is_empty()
        {
            ended_lines += piece.data.iter().filter(|&&byte| byte == b'\n').count();
            has_open_line = !piece.data.ends_with(b"\n");
            starts.push_back(PieceStart { offset: piece.next_offset, lines_before: ended_lines });
        }
        let unwanted = (ended_lines + usize::from(has_open_line)).saturating_sub(wanted);
        // A piece may start inside a line, so the one to go on from must have the end of the last unwanted line.
        let start = starts.into_iter().rfind(|start| start.lines_before < unwanted).unwrap_or_default();
        self.query.offset = start.offset;
        self.lines_to_skip = unwanted - start.lines_before;
        Ok(())
    }

    /// Returns `None` at the end of what was asked for.
    async fn next_text(&mut self) -> Result<Option<Vec<u8>>, Status> {
        while self.bytes_left > 0 {
            let (piece, is_final) = match self.fetch().await {
                // The executor is reconnecting. If it stays away, the run expires.
                Err(status) if status.code() == Code::Unavailable && self.query.follow && self.is_run_live() => {
                    Default::default()
                }
                fetched => fetched?,
            };
            if !piece.data.is_empty() {
                return Ok(Some(self.cut_and_stamp(&piece)));
            }
            if is_final || !self.query.follow {
                break;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(None)
    }

    fn cut_and_stamp(&mut self, piece: &OutputReply) -> Vec<u8> {
        let mut text = Vec::new();
        for (index, line) in piece.data.split_inclusive(|&byte| byte == b'\n').enumerate() {
            let starts_line = !std::mem::replace(&mut self.is_inside_line, !line.ends_with(b"\n"));
            if self.lines_to_skip > 0 {
                self.lines_to_skip -= usize::from(!self.is_inside_line);
                continue;
            }
            if let Some(&time) = piece.line_times.get(index).filter(|_| self.has_timestamps && starts_line) {
                text.extend(format!("{:.9} ", Timestamp::from_nanosecond(time.into()).unwrap_or_default()).bytes());
            }
            text.extend_from_slice(line);
        }
        text.truncate(self.bytes_left);
        self.bytes_left -= text.len();
        text
    }
}
