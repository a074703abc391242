//! Computes the overview: each cluster's capacity and use, and each queue's jobs and share, at one moment.
//!
//! The cost grows with the number of nodes, runs and job sets.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use foldhash::HashMap;
use muster_ingester::{Error, JobCounts, NodeUse, Snapshot};
use muster_model::change::NodeState;
use muster_model::job::NodeId;
use muster_model::resources;
use muster_model::resources::{Amounts, GPU};
use muster_proto::v1::{ClusterUse, Overview, QueueLoad, QueueShare};
use muster_query::listing::to_proto_counts;
use muster_scheduler::{View, queue_shares};

use super::stranded_gpus::GpuDemand;

/// A node, and what its runs use of it.
pub struct NodeLoad {
    pub state: NodeState,
    pub used: NodeUse,
    /// Free GPUs that no job at hand can use, in thousandths.
    pub stranded_gpus: i64,
    /// Runs that have ended in the journal, and whose processes still use their grace period.
    pub stopping_runs: u32,
}

pub fn node_loads(snapshot: &Snapshot) -> Result<Vec<NodeLoad>, Error> {
    let runs = snapshot.live_runs()?;
    let mut uses = HashMap::<NodeId, NodeUse>::default();
    for run in &runs {
        uses.entry(run.place.id).or_default().add(&run.shape, run.device);
    }
    let mut stopping = HashMap::<NodeId, u32>::default();
    for run in snapshot.stopping_runs()? {
        *stopping.entry(run.place.id).or_default() += 1;
    }
    let nodes = snapshot.nodes()?;
    // Reading the demand means a look at every kind of job that waits, so a fleet without GPUs is spared that.
    let has_gpus = nodes.iter().any(|state| resources::amount(&state.node.capacity, GPU) > 0);
    let demand = if has_gpus { Some(GpuDemand::read(snapshot, &runs)?) } else { None };
    let load = |state: NodeState| {
        let used = uses.remove(&state.place.id).unwrap_or_default();
        let stranded_gpus = demand.as_ref().map_or(0, |demand| demand.stranded_on(&state, &used));
        let stopping_runs = stopping.remove(&state.place.id).unwrap_or(0);
        NodeLoad { state, used, stranded_gpus, stopping_runs }
    };
    Ok(nodes.into_iter().map(load).collect())
}

pub fn compute_overview(snapshot: &Snapshot) -> Result<Overview, Error> {
    Ok(Overview {
        position: snapshot.progress.position,
        time: Some(snapshot.progress.time.into()),
        clusters: cluster_uses(snapshot)?,
        queues: queue_loads(snapshot)?,
        shares: queue_shares(&mut View::load(snapshot)?, snapshot.progress.time),
    })
}

/// Returns the `limit` largest shares, going by the greater of what a queue has and what it is due.
pub fn largest_shares(overview: &Overview, limit: usize) -> Vec<&QueueShare> {
    let size = |share: &QueueShare| share.actual.max(share.fair);
    let mut shares = Vec::from_iter(&overview.shares);
    shares.sort_by(|left, right| size(right).total_cmp(&size(left)));
    shares.truncate(limit);
    shares
}

/// Adds up the nodes of each executor in each pool.
fn cluster_uses(snapshot: &Snapshot) -> Result<Vec<ClusterUse>, Error> {
    let mut clusters = BTreeMap::new();
    for NodeLoad { state, used, stranded_gpus, .. } in node_loads(snapshot)? {
        let pool = state.node.pool.clone();
        let executor = state.place.executor.to_string();
        let key = (pool.clone(), executor.clone());
        let cluster = clusters.entry(key).or_insert_with(|| ClusterUse { pool, executor, ..Default::default() });
        cluster.nodes += 1;
        cluster.closed_nodes += u32::from(!state.takes_jobs());
        cluster.silent = state.executor_silent;
        cluster.stranded_gpus = cluster.stranded_gpus.saturating_add(stranded_gpus);
        add(&mut cluster.capacity, &state.node.capacity);
        add(&mut cluster.allocated, &used.allocated);
    }
    Ok(clusters.into_values().collect())
}

/// The sum saturates, because amounts are in thousandths, and a large cluster's disks can overflow that.
fn add(total: &mut Amounts, more: &Amounts) {
    for (name, &amount) in more {
        let sum = total.entry(name.clone()).or_default();
        *sum = sum.saturating_add(amount);
    }
}

/// Lists every queue by name. A queue that has been deleted is listed for as long as it has job sets.
fn queue_loads(snapshot: &Snapshot) -> Result<Vec<QueueLoad>, Error> {
    #[derive(Default)]
    struct QueueTotals {
        cordoned: bool,
        jobs: JobCounts,
    }
    let mut queues = BTreeMap::<String, QueueTotals>::new();
    for queue in snapshot.queues()? {
        queues.entry(queue.name.clone()).or_default().cordoned = queue.cordoned;
    }
    snapshot.for_each_job_set("", None, |queue, _, row| {
        queues.entry(queue).or_default().jobs.add(&row.jobs);
        Ok(ControlFlow::Continue(()))
    })?;
    let load =
        |(name, QueueTotals { cordoned, jobs })| QueueLoad { name, cordoned, jobs: Some(to_proto_counts(&jobs)) };
    Ok(queues.into_iter().map(load).collect())
}
