//! Answers one query from the kubelet's logs: the lines of all of a pod's containers, merged in order of time.

use foldhash::HashMap;
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use muster_proto::v1::{OutputQuery, OutputReply};

use super::beginnings::LogBeginnings;
use super::gaps;
use super::lines::{LogCursor, LogLine, LogLines};
use crate::kubernetes::api_server::{ApiServer, describe_error};
use crate::kubernetes::pod_status;

/// The answer to a query, and where it has left each log.
pub struct DirectRead {
    pub reply: OutputReply,
    /// By container. This is `None` if the logs have more than there was room for.
    pub ends: Option<HashMap<String, LogCursor>>,
}

/// As many lines of one container as there was room for.
#[derive(Default)]
struct ContainerLog {
    lines: Vec<LogLine>,
    /// The time of the first line that the kubelet sent, even if that was before the offset.
    first_time: Option<i64>,
    /// Whether the log has the line with which the answer before this one ended.
    has_line_before_offset: bool,
    /// The time of the first line that there was no room for, if there was such a line.
    first_unread_time: Option<i64>,
    end: Option<LogCursor>,
}

/// Returns the time from which a query wants lines.
pub fn start_of(query: &OutputQuery) -> i64 {
    i64::try_from(query.offset).unwrap_or(i64::MAX).max(query.since)
}

/// The containers that have started share the query's size evenly. After an error, the same query may yet succeed.
pub async fn read(
    api: &ApiServer,
    pod: &Pod,
    beginnings: &LogBeginnings,
    query: OutputQuery,
) -> Result<DirectRead, String> {
    let from = start_of(&query);
    let started: Vec<_> = pod_status::container_statuses(pod).filter(|status| pod_status::has_log(status)).collect();
    let mut reply = OutputReply {
        next_offset: from as u64,
        may_grow: !pod_status::has_ended(pod),
        gaps: gaps::of_pod(pod).collect(),
        ..Default::default()
    };
    let mut lines = Vec::new();
    let mut ends = HashMap::default();
    let mut continues_last_answer = from == 0 || from == query.since;
    // The answer must end before the first line of any container that it lacks, or the next offset would skip that
    // line.
    let mut complete_before = i64::MAX;
    for container in &started {
        let max_bytes = query.max_bytes as usize / started.len();
        let reading = api.call(async { Ok(read_container(api, pod, &container.name, from, max_bytes).await) });
        let log = match reading.await.map_err(|error| describe_error(&error)).flatten() {
            Ok(log) => log,
            Err(error) if gaps::is_removal(container, &error) => {
                reply.gaps.push(gaps::removed(&container.name));
                continue;
            }
            Err(error) => return Err(format!("Kubernetes gives no output: {error}")),
        };
        if from == 0 {
            reply.gaps.extend(beginnings.gap_before(container, log.first_time));
        }
        continues_last_answer |= log.has_line_before_offset;
        lines.extend(log.lines);
        ends.extend(log.end.map(|end| (container.name.clone(), end)));
        complete_before = complete_before.min(log.first_unread_time.unwrap_or(i64::MAX));
    }
    if !continues_last_answer && reply.gaps.is_empty() {
        reply.gaps.push(gaps::ROTATED_MEANWHILE.into());
    }
    lines.retain(|line| line.time < complete_before);
    lines.sort_by_key(|line| line.time);
    for line in lines {
        line.append_to(&mut reply);
    }
    Ok(DirectRead { reply, ends: (complete_before == i64::MAX).then_some(ends) })
}

/// Reads the lines from the time `from` on, until they fill `max_bytes`. Lines of the same time are never parted, since
/// no offset could point between them.
async fn read_container(
    api: &ApiServer,
    pod: &Pod,
    container: &str,
    from: i64,
    max_bytes: usize,
) -> Result<ContainerLog, String> {
    let mut stream = LogLines::open(api, pod, container, from - 1, LogParams::default()).await?;
    let mut log = ContainerLog::default();
    let mut bytes = 0;
    while let Some(line) = stream.next().await? {
        if bytes >= max_bytes && log.lines.last().is_some_and(|last| last.time < line.time) {
            log.first_unread_time = Some(line.time);
            break;
        }
        log.first_time.get_or_insert(line.time);
        log.has_line_before_offset |= line.time == from - 1;
        log.end = Some(stream.position());
        if line.time >= from {
            bytes += line.size();
            log.lines.push(line);
        }
    }
    Ok(log)
}
