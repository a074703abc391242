//! Reads of executors, nodes and live runs. None of them costs more for a longer history.

use std::collections::BTreeMap;

use foldhash::HashMap;
use muster_model::change::{LiveRun, NodeState, StoppingRun};
use muster_model::job::NodeId;
use muster_model::{JobId, Time};

use crate::error::Error;
use crate::store::keys::Table;
use crate::store::node_use::NodeUse;
use crate::store::rows::{ExecutorRow, Liveness, NodeRow, StoppingRunRow};
use crate::store::snapshot::Snapshot;

impl Snapshot {
    pub fn executor(&self, name: &str) -> Result<Option<ExecutorRow>, Error> {
        self.get(&Table::Executors.key().name(name))
    }

    /// All executors, by name.
    pub fn executors(&self) -> Result<BTreeMap<String, ExecutorRow>, Error> {
        let executors = self.scan(&Table::Executors.key()).collect(|mut key, row| (key.name(), row))?;
        Ok(executors.into_iter().collect())
    }

    /// When the leader next has to act if the executor is not heard from: first to mark it silent, and then to expire
    /// its runs. Returns `None` for an executor that is lost already.
    pub fn silence_deadline(&self, executor: &ExecutorRow) -> Option<Time> {
        let config = self.config.as_ref()?;
        let since = executor.last_seen.max(self.progress.serving_since);
        match executor.liveness {
            Liveness::Live => Some(since.plus_seconds(config.executor_timeout_seconds())),
            Liveness::Silent => Some(since.plus_seconds(config.lease_timeout_seconds())),
            Liveness::Lost => None,
        }
    }

    /// All nodes, including those that have left and still have runs.
    pub(crate) fn node_rows(&self) -> Result<Vec<NodeRow>, Error> {
        self.scan(&Table::Nodes.key()).collect(|_, row| row)
    }

    /// The nodes that executors list at present, in order of id.
    pub fn nodes(&self) -> Result<Vec<NodeState>, Error> {
        let executors = self.executors()?;
        let state = |row: NodeRow| {
            let executor = executors.get(&*row.place.executor);
            row.into_state(executor)
        };
        Ok(self.node_rows()?.into_iter().filter_map(state).collect())
    }

    /// Every run that has been leased and has not ended, in order of job id.
    pub fn live_runs(&self) -> Result<Vec<LiveRun>, Error> {
        let mut runs = Vec::new();
        let mut shape_of = self.shape_reader();
        let mut pages = self.scan(&Table::RunningPages.key());
        while let Some((key, ())) = pages.next()? {
            let first = JobId(key.last_id());
            let page = self.indexed_page(first)?;
            for (id, job) in page.jobs_from(first) {
                if let Some(run) = job.live_run() {
                    runs.extend(LiveRun::from_job(id, job, &page.queue, page.position, shape_of(run.shape)?));
                }
            }
        }
        Ok(runs)
    }

    /// Every run that has ended, and that its executor has yet to report as stopped.
    pub fn stopping_runs(&self) -> Result<Vec<StoppingRun>, Error> {
        let mut shape_of = self.shape_reader();
        let rows = self.scan(&Table::StoppingRuns.key()).collect(|_, row| row)?;
        let with_shape = |StoppingRunRow { id, place, shape, device }| {
            Ok(StoppingRun { id, shape: shape_of(shape)?, place, device })
        };
        rows.into_iter().map(with_shape).collect()
    }

    /// What the live runs use of each node that has any.
    pub fn node_use(&self) -> Result<HashMap<NodeId, NodeUse>, Error> {
        let mut uses = HashMap::<NodeId, NodeUse>::default();
        for run in self.live_runs()? {
            uses.entry(run.place.id).or_default().add(&run.shape, run.device);
        }
        Ok(uses)
    }
}
