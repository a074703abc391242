//! Takes back the leases that their executor has not acknowledged, so that their jobs can go elsewhere.
//!
//! A lease gives one run of a job to a node. The node's executor acknowledges it ("takes it up") with a `TAKEN_UP`
//! report. Taking a lease back can never run a job twice: an executor starts a run only after the journal has that
//! report, and the fold takes back only a lease that has none.

use std::collections::BTreeMap;

use muster_ingester::{Error, ExecutorRow, Snapshot};
use muster_model::change::Change;
use muster_model::job::{JobState, Run};
use muster_model::{Name, Position, RunId, Time};
use muster_proto::v1::record::Body;
use muster_proto::v1::run_report::Kind;
use muster_proto::v1::{Retry, RunDetail, RunReport, Silence};

/// How long an executor has to acknowledge a lease, counted from the lease or from its last sign of life if that is
/// later. It is longer than the pause between two keepalives, which are the server's keep-alive messages. So an executor
/// that has stopped has a keepalive to answer before it gets jobs again.
pub const LEASE_ACK_SECONDS: i64 = 8;

const MAX_LEASES_PER_CHECK: usize = 2000;

/// The leader's cache of the leases that may not have been acknowledged. An acknowledgement does not remove a lease
/// from here. The state is asked when the lease's time has come.
#[derive(Default)]
pub(crate) struct UnacknowledgedLeases {
    by_check_time: BTreeMap<Time, Vec<RunId>>,
}

impl UnacknowledgedLeases {
    pub fn load(snapshot: &Snapshot) -> Result<Self, Error> {
        let mut leases = Self::default();
        if snapshot.progress.jobs.in_state(JobState::Leased) > 0 {
            for run in snapshot.live_runs()? {
                leases.check_later(run.leased, [run.id]);
            }
        }
        Ok(leases)
    }

    /// Plans to check these runs when an executor's time, counted from `since`, is over. The time is rounded up to a
    /// second, so that the leader wakes for this once a second at the most.
    fn check_later(&mut self, since: Time, runs: impl IntoIterator<Item = RunId>) {
        let check_time = Time(since.0 / 1000 * 1000).plus_seconds(LEASE_ACK_SECONDS + 1);
        self.by_check_time.entry(check_time).or_default().extend(runs);
    }

    /// Takes in the changes of a batch of folded records, and the state after them.
    pub fn follow(&mut self, changes: &[Change], snapshot: &Snapshot) {
        if snapshot.progress.jobs.in_state(JobState::Leased) == 0 {
            self.by_check_time.clear();
            return;
        }
        let started_run = |change: &Change| match change {
            Change::RunStarted(run) => Some(run.id),
            _ => None,
        };
        let mut started = changes.iter().filter_map(started_run).peekable();
        if started.peek().is_some() {
            self.check_later(snapshot.progress.time, started);
        }
    }

    /// The time of the next check.
    pub fn wake_at(&self) -> Option<Time> {
        self.by_check_time.keys().next().copied()
    }

    /// The records that take back the leases which are overdue at the state's time, one for each executor.
    pub fn due_records(&mut self, snapshot: &Snapshot, epoch: Position) -> Result<Vec<Body>, Error> {
        let mut records = Vec::new();
        for (executor, runs) in self.pop_unacknowledged(snapshot)? {
            let Some(row) = snapshot.executor(&executor)? else { continue };
            let silence = take_back_leases(snapshot, epoch, &executor, &runs)?;
            // The fold ignores the record if the executor is heard from first, so the leases are checked again.
            let is_in_time = snapshot.progress.level > 1 && !is_late(snapshot, &row);
            self.check_later(if is_in_time { silent_since(snapshot, &row) } else { snapshot.progress.time }, runs);
            records.extend(silence.map(Body::Silence));
        }
        Ok(records)
    }

    /// Removes the earliest leases if their check is due. Returns those that are still unacknowledged, by executor.
    fn pop_unacknowledged(&mut self, snapshot: &Snapshot) -> Result<BTreeMap<Name, Vec<RunId>>, Error> {
        let mut by_executor = BTreeMap::<Name, Vec<RunId>>::new();
        let earliest = self.by_check_time.first_entry();
        let Some(mut due) = earliest.filter(|entry| *entry.key() <= snapshot.progress.time) else {
            return Ok(by_executor);
        };
        let left_over = due.get().len().saturating_sub(MAX_LEASES_PER_CHECK);
        let mut runs = if left_over == 0 { due.remove() } else { due.get_mut().split_off(left_over) };
        runs.sort_unstable();
        for (run, lease) in unacknowledged(snapshot, &runs)? {
            by_executor.entry(lease.place.executor.clone()).or_default().push(run);
        }
        Ok(by_executor)
    }
}

/// The record that takes back those of the executor's `runs` whose leases are overdue, if any is. The runs are sorted.
pub fn take_back_leases(
    snapshot: &Snapshot,
    epoch: Position,
    executor: &str,
    runs: &[RunId],
) -> Result<Option<Silence>, Error> {
    // At format level 1 the journal does not show whether a lease was acknowledged.
    let row = snapshot.executor(executor)?.filter(|row| snapshot.progress.level > 1 && is_late(snapshot, row));
    let Some(ExecutorRow { last_seen, .. }) = row else { return Ok(None) };
    let is_overdue = |lease: &Run| {
        *lease.place.executor == *executor && lease.leased.plus_seconds(LEASE_ACK_SECONDS) <= snapshot.progress.time
    };
    let overdue = unacknowledged(snapshot, runs)?.into_iter().filter(|(_, lease)| is_overdue(lease));
    let unanswered: Vec<_> = overdue.map(|(run, _)| take_back_report(run)).collect();
    let silence =
        Silence { epoch, executor: executor.into(), last_seen: last_seen.0, unanswered, ..Default::default() };
    Ok(Some(silence).filter(|silence| !silence.unanswered.is_empty()))
}

/// Those of the sorted `runs` that are leases without an acknowledgement, and whose jobs can have another run.
fn unacknowledged(snapshot: &Snapshot, runs: &[RunId]) -> Result<Vec<(RunId, Run)>, Error> {
    let mut found = Vec::new();
    for listed in snapshot.jobs(runs.iter().map(|run| run.job()).collect())? {
        let latest_run = listed.id.run(listed.job.attempts());
        if let Some(lease) = listed.job.unanswered_lease()
            && latest_run.attempt() < RunId::MAX_ATTEMPT
            && runs.binary_search(&latest_run).is_ok()
        {
            found.push((latest_run, lease.clone()));
        }
    }
    found.sort_unstable_by_key(|(run, _)| *run);
    Ok(found)
}

fn silent_since(snapshot: &Snapshot, executor: &ExecutorRow) -> Time {
    executor.last_seen.max(snapshot.progress.serving_since)
}

fn is_late(snapshot: &Snapshot, executor: &ExecutorRow) -> bool {
    silent_since(snapshot, executor).plus_seconds(LEASE_ACK_SECONDS) <= snapshot.progress.time
}

/// Returns the lease at no cost to the job: no retry is counted, there is no back-off, and `failFast` does not apply.
fn take_back_report(run: RunId) -> RunReport {
    let message = format!("The executor did not take the lease up within {LEASE_ACK_SECONDS} s");
    let detail = RunDetail { message, retry: Some(Retry::default()), ..Default::default() };
    RunReport { detail: Some(detail.into()), ..run.report(Kind::Returned) }
}
