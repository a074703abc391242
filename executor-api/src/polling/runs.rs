//! Compares the runs that a polling executor lists with those that the journal has leased to it.
//!
//! Runs are named by text here, because an executor may also list runs whose ids are not Muster's.

use std::sync::Arc;

use foldhash::HashSet;
use muster_ingester::{Error, Snapshot};
use muster_model::RunId;
use muster_proto::api::JobState;
use muster_proto::executorapi::NodeInfo;
use muster_proto::v1::RunReport;
use muster_proto::v1::run_report::Kind;

use crate::lease::OutgoingLease;
use crate::registry::{ExecutorRegistry, SharedRegistry};

/// What an executor must do to agree with the journal.
pub struct RunDifferences {
    /// The state that the executor's runs were compared with.
    pub snapshot: Arc<Snapshot>,
    pub to_cancel: Vec<String>,
    pub to_lease: Vec<OutgoingLease>,
    /// Whether a stopping run keeps back other leases.
    pub has_blocked_leases: bool,
    /// For the leases that have just been kept back, the reports that say why.
    pub waits: Vec<RunReport>,
}

impl RunDifferences {
    pub fn find(registry: &mut ExecutorRegistry, executor: &str, reported: Vec<String>) -> Self {
        let ExecutorRegistry { snapshot, executors, gate, .. } = registry;
        let mut differences = Self {
            snapshot: snapshot.clone(),
            to_cancel: reported,
            to_lease: Vec::new(),
            has_blocked_leases: false,
            waits: Vec::new(),
        };
        let Some(entry) = executors.get_mut(executor) else { return differences };
        let mut held = HashSet::default();
        differences.to_cancel.retain(|text| match text.parse::<RunId>() {
            Ok(run) if entry.runs.contains_key(&run) => {
                held.insert(run);
                false
            }
            _ => true,
        });
        let missing = || entry.runs.values().map(|leased| &leased.run).filter(|run| !held.contains(&run.id));
        let blockers = gate.find_blockers(snapshot, entry, missing(), |run| held.contains(&run));
        let unblocked = missing().filter(|run| !blockers.contains_key(&run.id));
        differences.to_lease = unblocked.map(|run| entry.outgoing_lease(run)).collect();
        differences.has_blocked_leases = !blockers.is_empty();
        differences.waits.extend(blockers.into_iter().filter_map(|(run, blocker)| entry.mark_blocked(run, blocker)));
        differences
    }
}

/// Returns a report for each of the executor's stopping runs that it no longer lists.
pub fn stopped_runs(registry: &ExecutorRegistry, executor: &str, reported: &[String]) -> Vec<RunReport> {
    let mut stopping = registry.gate.stopping_runs_of(executor);
    if !stopping.is_empty() {
        let listed: HashSet<RunId> = reported.iter().filter_map(|text| text.parse().ok()).collect();
        stopping.retain(|run| !listed.contains(run));
    }
    stopping.into_iter().map(|run| run.report(Kind::Stopped)).collect()
}

/// Removes from the nodes every run but the foreign ones, and returns what it removed.
///
/// A foreign run is a live one that another server leased, such as an Armada that ran before. It is left to finish.
/// Nothing says how much it uses, so a node that still lists one takes no jobs.
pub fn take_all_but_foreign_runs(
    registry: &SharedRegistry,
    executor: &str,
    nodes: &mut [NodeInfo],
) -> Result<Vec<String>, Error> {
    let registry = registry.lock();
    let snapshot = registry.snapshot.clone();
    let entry = registry.executors.get(executor);
    let is_leased =
        |text: &str| entry.is_some_and(|entry| text.parse().is_ok_and(|run: RunId| entry.runs.contains_key(&run)));
    let is_live = |state: i32| [JobState::Leased, JobState::Pending, JobState::Running].map(i32::from).contains(&state);
    let mut taken = Vec::new();
    for node in nodes.iter_mut() {
        let not_foreign = node.run_ids_by_state.extract_if(.., |text, state| !is_live(*state) || is_leased(text));
        taken.extend(not_foreign.map(|(text, _)| text));
    }
    drop(registry);

    // A run that is left is still not foreign if the state knows its job.
    let remaining = nodes.iter().flat_map(|node| node.run_ids_by_state.keys());
    let jobs = snapshot.jobs(remaining.filter_map(|text| text.parse().ok()).map(RunId::job).collect())?;
    let is_known = |text: &str| {
        text.parse().is_ok_and(|run: RunId| jobs.binary_search_by_key(&run.job(), |listed| listed.id).is_ok())
    };
    for node in nodes {
        taken.extend(node.run_ids_by_state.extract_if(.., |text, _| is_known(text)).map(|(text, _)| text));
    }
    Ok(taken)
}
