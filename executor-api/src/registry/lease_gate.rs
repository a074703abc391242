//! Keeps a lease back while a stopped run is in its way.
//!
//! The journal ends a run the moment that it is cancelled or preempted, and the scheduler may give its room away and
//! start its job again in the same record. The run itself goes on for its grace period. So a lease waits here:
//!
//! - while an earlier run of the same pod is stopping on any executor that is in touch, and
//! - while its node has no room for it beside the runs that are stopping there.
//!
//! A lease that waits is filed under its blocker, and is looked at again only when that changes.

use std::collections::BTreeSet;
use std::fmt;

use foldhash::HashMap;
use muster_ingester::{Liveness, NodeUse, Snapshot};
use muster_model::change::{LiveRun, StoppingRun};
use muster_model::job::NodeId;
use muster_model::{JobId, Name, RunId};

use super::entry::ExecutorEntry;

/// What must never run twice at once.
#[derive(Clone, PartialEq, Eq, Hash)]
enum PodIdentity {
    Job(JobId),
    /// A workload's member gets another job with each restart, and so does that of a workload which is created anew.
    Member {
        job_set: String,
        role: String,
        index: u32,
    },
}

impl PodIdentity {
    /// Returns `None` for a job that is no member, and for one that has been pruned.
    fn of_member(state: &Snapshot, job: JobId) -> Option<Self> {
        let submission = state.submission(job).ok()?;
        let role = submission.spec(job).membership.as_ref()?.role.clone();
        Some(Self::Member { job_set: submission.submit.job_set.clone(), role, index: submission.job(job).index })
    }

    /// The members of a Job without indexes are all alike, so any new one may replace one whose job has ended. One
    /// that is only queued again must not hold up the others.
    fn of_stopping_run(state: &Snapshot, job: JobId) -> Self {
        let lacks_index = state.submission(job).is_ok_and(|submission| {
            submission.spec(job).membership.as_ref().is_some_and(|member| member.kind == "Job" && !member.indexed)
        });
        let goes_on = || state.job(job).ok().flatten().is_some_and(|listed| !listed.job.state.is_finished());
        let member = if lacks_index && goes_on() { None } else { Self::of_member(state, job) };
        member.unwrap_or(Self::Job(job))
    }
}

/// What a lease waits for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum LeaseBlocker {
    EarlierRun(RunId),
    Room(NodeId),
}

impl fmt::Display for LeaseBlocker {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::EarlierRun(run) => write!(formatter, "It takes the place of run {run}, which is still stopping"),
            Self::Room(_) => formatter.write_str("It needs the room of a run that is still stopping"),
        }
    }
}

/// A lease that waits.
pub struct BlockedLease {
    pub executor: Name,
    pub run: RunId,
}

/// The stopping runs of all executors, and the leases that wait for them.
#[derive(Default)]
pub struct LeaseGate {
    stopping: HashMap<RunId, (StoppingRun, PodIdentity)>,
    by_pod: HashMap<PodIdentity, BTreeSet<RunId>>,
    by_node: BTreeSet<(NodeId, RunId)>,
    by_executor: BTreeSet<(Name, RunId)>,
    blocked: HashMap<LeaseBlocker, Vec<BlockedLease>>,
}

impl LeaseGate {
    pub fn add_stopping_run(&mut self, state: &Snapshot, run: &StoppingRun) {
        let pod = PodIdentity::of_stopping_run(state, run.id.job());
        self.by_pod.entry(pod.clone()).or_default().insert(run.id);
        self.by_node.insert((run.place.id, run.id));
        self.by_executor.insert((run.place.executor.clone(), run.id));
        self.stopping.insert(run.id, (run.clone(), pod));
    }

    /// Returns the run's node, if the run was stopping.
    pub fn remove_stopping_run(&mut self, id: RunId) -> Option<NodeId> {
        let (run, pod) = self.stopping.remove(&id)?;
        self.by_node.remove(&(run.place.id, id));
        self.by_executor.remove(&(run.place.executor.clone(), id));
        let runs = self.by_pod.get_mut(&pod)?;
        runs.remove(&id);
        if runs.is_empty() {
            self.by_pod.remove(&pod);
        }
        Some(run.place.id)
    }

    /// Returns the runs that are stopping on an executor.
    pub fn stopping_runs_of(&self, executor: &str) -> Vec<RunId> {
        let executor = Name::from(executor);
        let range = (executor.clone(), RunId(0))..=(executor, RunId(u128::MAX));
        self.by_executor.range(range).map(|(_, run)| *run).collect()
    }

    pub fn block(&mut self, blocker: LeaseBlocker, lease: BlockedLease) {
        self.blocked.entry(blocker).or_default().push(lease);
    }

    /// Returns the leases that were filed under a blocker, and forgets them.
    pub fn unblock(&mut self, blocker: LeaseBlocker) -> Vec<BlockedLease> {
        if self.blocked.is_empty() { Vec::new() } else { self.blocked.remove(&blocker).unwrap_or_default() }
    }

    /// Returns the blocker of each of an executor's `unsent` leases that has one. The others are taken to be sent next.
    /// `is_held` says whether the executor has one of its other runs already.
    pub fn find_blockers<'a>(
        &self,
        state: &Snapshot,
        entry: &ExecutorEntry,
        unsent: impl Iterator<Item = &'a LiveRun>,
        is_held: impl Fn(RunId) -> bool,
    ) -> HashMap<RunId, LeaseBlocker> {
        let mut blockers = HashMap::default();
        if self.stopping.is_empty() {
            return blockers;
        }
        let mut uses = HashMap::default();
        for run in unsent {
            if let Some(earlier) = self.earlier_run(state, run.id.job()) {
                blockers.insert(run.id, LeaseBlocker::EarlierRun(earlier));
                continue;
            }
            let node = run.place.id;
            let used = uses.entry(node).or_insert_with(|| self.use_with_stopping_runs(node, entry, &is_held));
            if let Some(used) = used
                && let Some(listed) = entry.nodes.get(&run.place.node)
            {
                if used.has_room(&run.shape, run.device, &listed.capacity) {
                    used.add(&run.shape, run.device);
                } else {
                    blockers.insert(run.id, LeaseBlocker::Room(node));
                }
            }
        }
        blockers
    }

    /// Of several runs this takes the last, which tends to go last, so that the lease is seldom looked at in vain.
    ///
    /// A silent executor may never say that its run has stopped, so that run holds up nothing elsewhere.
    fn earlier_run(&self, state: &Snapshot, job: JobId) -> Option<RunId> {
        let pods = [Some(PodIdentity::Job(job)), PodIdentity::of_member(state, job)];
        let runs = pods.iter().flatten().filter_map(|pod| self.by_pod.get(pod)).flatten();
        runs.copied().rfind(|run| is_in_touch(state, &self.stopping[run].0.place.executor))
    }

    /// Returns what is really on a node, or `None` if no run is stopping there.
    fn use_with_stopping_runs(
        &self,
        node: NodeId,
        entry: &ExecutorEntry,
        is_held: impl Fn(RunId) -> bool,
    ) -> Option<NodeUse> {
        let on_node = (node, RunId(0))..=(node, RunId(u128::MAX));
        let mut used = NodeUse::default();
        for (run, _) in self.by_node.range(on_node.clone()).map(|(_, run)| &self.stopping[run]) {
            used.add(&run.shape, run.device);
        }
        if used.runs == 0 {
            return None;
        }
        for (_, run) in entry.runs_by_node.range(on_node).filter(|(_, run)| is_held(*run)) {
            let run = &entry.runs[run].run;
            used.add(&run.shape, run.device);
        }
        Some(used)
    }
}

/// A state that cannot be read counts as a yes, which is the safe answer.
pub fn is_in_touch(state: &Snapshot, executor: &str) -> bool {
    state.executor(executor).map_or(true, |row| row.is_some_and(|row| row.liveness == Liveness::Live))
}
