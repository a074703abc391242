//! Checks whether each job whose run failed or was returned runs again as the settings say. What the executor has
//! reported is taken as it is.

use foldhash::HashSet;
use muster_control::retries::{self, AnyNode};
use muster_ingester::Snapshot;
use muster_model::RunId;
use muster_model::change::Change;
use muster_model::failure::POD_MISSING;
use muster_proto::v1::run_report::Kind;
use muster_proto::v1::{Retry, RunReport};
use muster_replay::Error;

use super::NodeCache;
use crate::report::Discrepancy;

/// What the writer of a report has added to it.
#[derive(PartialEq)]
struct RetryOutcome {
    retry: Option<Retry>,
    give_up_reason: String,
}

impl RetryOutcome {
    /// Takes the outcome out of the report.
    fn take(report: &mut RunReport) -> Self {
        let detail = report.detail.get_or_insert_default();
        Self { retry: detail.retry.take(), give_up_reason: std::mem::take(&mut detail.give_up_reason) }
    }

    fn describe(&self) -> String {
        let Some(Retry { backoff_seconds, avoid_node, memory, .. }) = self.retry else { return "no retry".into() };
        let place = if avoid_node { " on another node" } else { "" };
        let memory = if memory > 0 { format!(" with {} bytes of memory", memory / 1000) } else { String::new() };
        format!("a retry after {backoff_seconds} s{place}{memory}")
    }
}

pub fn check(
    state: &Snapshot,
    nodes: &NodeCache,
    reports: &[RunReport],
    changes: &[Change],
) -> Result<Option<Discrepancy>, Error> {
    let ended_run = |change: &Change| if let Change::RunEnded(run) = change { Some(run.id) } else { None };
    let ended: HashSet<RunId> = changes.iter().filter_map(ended_run).collect();
    for report in reports.iter().filter(|report| matches!(report.kind(), Kind::Failed | Kind::Returned | Kind::Expired))
    {
        // The fold passes over a report on a run that is not live.
        let Some(run) = report.run.map(RunId::from).filter(|run| ended.contains(run)) else { continue };
        if let Some(cause) = fault_of(state, nodes, run, report)? {
            return Ok(Some(Discrepancy::for_job(run.job(), "retry", cause)));
        }
    }
    Ok(None)
}

fn fault_of(state: &Snapshot, nodes: &NodeCache, run: RunId, report: &RunReport) -> Result<Option<String>, Error> {
    if report.kind() == Kind::Expired {
        return Ok(Some("its lease is reported as expired, which only the leader may decide".into()));
    }
    // A state from before the lease would have fewer attempts to count, or not have the job at all.
    if state.job(run.job())?.is_none_or(|listed| listed.job.attempts() < run.attempt()) {
        return Ok(Some(format!("it was decided on position {}, before the run began", state.progress.position)));
    }
    if retries::report_after_restore(state, run).as_ref() == Some(report) {
        return Ok(None);
    }

    let mut undecided = report.clone();
    let recorded = RetryOutcome::take(&mut undecided);
    let decide = |any_node: Option<AnyNode>| -> Result<_, Error> {
        let mut decided = undecided.clone();
        retries::decide(state, &mut decided, any_node)?;
        Ok(RetryOutcome::take(&mut decided))
    };
    let nodes = nodes.nodes_of(state)?;
    let expected = decide(Some(&|test| nodes.iter().any(|node| test(&node.node))))?;
    // If it was the server that missed the pod, and not its executor, nothing spoke against the node.
    let was_missed = undecided.detail.as_ref().is_some_and(|detail| detail.failure_subcategory == POD_MISSING);
    if recorded == expected || was_missed && recorded == decide(None)? {
        return Ok(None);
    }
    let (recorded, expected) = (recorded.describe(), expected.describe());
    let other_terms = if recorded == expected { " on other terms" } else { "" };
    Ok(Some(format!("its run {} has {recorded}, and deciding again gives {expected}{other_terms}", run.attempt())))
}
