//! Turns what executors report about their runs into records.
//!
//! Whether a failed job runs again is decided here and written into the report, so that the journal holds the decision
//! and a later change of policy cannot change history.

use foldhash::HashSet;
use futures_util::TryFutureExt;
use futures_util::future::try_join_all;
use muster_control::retries;
use muster_ingester::Error;
use muster_model::resources::{CPU, MEMORY};
use muster_model::{RunId, quantity};
use muster_proto::v1::record::Body;
use muster_proto::v1::run_report::Kind;
use muster_proto::v1::{Obstacle, RunDetail, RunReport, RunReports, RunUsage};
use prost::Message;

use crate::redaction::remove_private_values;
use crate::registry::{ExecutorRegistry, SharedRegistry};
use crate::writer::{ExecutorWriter, split_for_records};

const MAX_MESSAGE_BYTES: usize = 16 << 10;
const MAX_LABEL_BYTES: usize = 256;
const MAX_DETAIL_BYTES: usize = 256 << 10;

/// Cleans up an executor's reports, decides their retries, and starts to append them as [`append`] does.
///
/// The registry must already know the runs, which [`SharedRegistry::catch_up`] ensures.
pub fn accept(
    registry: &SharedRegistry,
    writer: &ExecutorWriter,
    executor: &str,
    mut reports: Vec<RunReport>,
) -> Result<impl Future<Output = Result<(), Error>> + use<>, Error> {
    // Only the leader may declare a lease expired.
    reports.retain(|report| report.kind() != Kind::Expired);
    let snapshot = registry.journal().snapshot();
    remove_private_values(&snapshot, &mut reports)?;
    for report in &mut reports {
        shorten(&mut report.pod_uid, MAX_LABEL_BYTES);
        if let Some(detail) = &mut report.detail {
            sanitize(detail);
            // Format level 1 has none of these.
            if snapshot.progress.level <= 1 {
                detail.pod_conditions.clear();
                detail.set_obstacle(Obstacle::NoObstacle);
                detail.disrupted = false;
                detail.usage = None;
            }
        }
    }
    let needs_decision = |report: &RunReport| matches!(report.kind(), Kind::Failed | Kind::Returned);
    if !reports.iter().any(needs_decision) {
        return Ok(append(writer, executor, reports));
    }
    // The record names one state, so the lock is held until all are decided.
    let registry = registry.lock();
    for report in reports.iter_mut().filter(|report| needs_decision(report)) {
        decide_retry(&registry, report)?;
        let is_retried = report.detail.as_ref().is_some_and(|detail| detail.retry.is_some());
        metrics::counter!("muster_retries_total").increment(is_retried.into());
    }
    let writer = writer.deciding_on(&registry.snapshot);
    drop(registry);
    Ok(append(&writer, executor, reports))
}

/// Appends the reports as they are. The append starts at once, so reports land in the order of the calls.
pub fn append(
    writer: &ExecutorWriter,
    executor: &str,
    reports: Vec<RunReport>,
) -> impl Future<Output = Result<(), Error>> + use<> {
    let mut writes = Vec::new();
    for reports in split_for_records(reports) {
        writes.push(writer.write(Body::RunReports(RunReports { executor: executor.into(), reports })));
    }
    try_join_all(writes).map_ok(drop)
}

/// Records leases as taken up (accepted by their executor) before they are sent. This is for an executor that starts
/// whatever it is given without asking first. Returns the runs whose leases had been taken back by then.
pub async fn take_up_leases(
    registry: &SharedRegistry,
    writer: &ExecutorWriter,
    executor: &str,
    runs: Vec<RunId>,
) -> Result<HashSet<RunId>, Error> {
    append(writer, executor, runs.iter().map(|run| run.report(Kind::TakenUp)).collect()).await?;
    Ok(registry.revoked_runs(executor, runs).await?.into_iter().collect())
}

/// Writes the failure's category, and whether the job runs again, into the report.
fn decide_retry(registry: &ExecutorRegistry, report: &mut RunReport) -> Result<(), Error> {
    if report.kind() == Kind::Failed {
        registry.failure_categories.classify(report.detail.get_or_insert_default());
    }
    let nodes = || registry.executors.values().flat_map(|entry| entry.nodes.values());
    retries::decide(&registry.snapshot, report, Some(&|test| nodes().any(|node| test(node))))
}

/// Clears the fields that only a server may set, fills in the usage, and cuts long texts. Refusing a report for its size instead would
/// leave its run live for ever.
fn sanitize(detail: &mut RunDetail) {
    detail.give_up_reason.clear();
    detail.retry = None;
    shorten(&mut detail.message, MAX_MESSAGE_BYTES);
    shorten(&mut detail.failure_category, MAX_LABEL_BYTES);
    shorten(&mut detail.failure_subcategory, MAX_LABEL_BYTES);
    for container in &mut detail.containers {
        shorten(&mut container.message, MAX_MESSAGE_BYTES);
    }
    detail.usage = detail.usage.or_else(|| usage_from_samples(detail));
    if detail.encoded_len() > MAX_DETAIL_BYTES {
        detail.containers.clear();
        detail.pod_conditions.clear();
        detail.ingress_addresses.clear();
        detail.max_usage.clear();
        detail.average_usage.clear();
        detail.cumulative_usage.clear();
    }
}

/// On Kubernetes, a run that goes on or is stopped from outside has only the figures of its reports on utilisation.
fn usage_from_samples(detail: &RunDetail) -> Option<RunUsage> {
    let thousandths = |text: &String| u64::try_from(quantity::parse_request(text).ok()?).ok();
    Some(RunUsage {
        peak_memory_bytes: thousandths(detail.max_usage.get(MEMORY)?)? / 1000,
        cpu_milliseconds: thousandths(detail.cumulative_usage.get(CPU)?)?,
    })
}

fn shorten(text: &mut String, max_bytes: usize) {
    if text.len() > max_bytes {
        text.truncate(text.floor_char_boundary(max_bytes - '…'.len_utf8()));
        text.push('…');
    }
}
