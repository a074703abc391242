//! What an operator does to one node: cordon it, say when it leaves, queue its jobs again, or remove it.
//!
//! Nothing here checks a permission.

use std::collections::{BTreeMap, BTreeSet};

use muster_ingester::Snapshot;
use muster_model::{JobId, Name, Time, check_name, excerpt};
use muster_proto::v1::record::Body;
use muster_proto::v1::{CordonNode, CordonNodeRequest, NodeDeparture, NodeReference, Preempt, RemoveNode};
use tonic::Status;

use super::actions::write_in_parts;
use crate::call::{RecordWriter, StateReader, invalid_argument};

/// Returns the name of the node's executor.
pub async fn set_node_cordon(
    reader: &StateReader,
    writer: &RecordWriter,
    CordonNodeRequest { executor, node, cordoned }: CordonNodeRequest,
) -> Result<String, Status> {
    let NodeReference { executor, node } = find_node(reader, NodeReference { executor, node }).await?;
    writer.write(Body::CordonNode(CordonNode { executor: executor.clone(), node, cordoned })).await?;
    Ok(executor)
}

pub async fn set_departure(
    reader: &StateReader,
    writer: &RecordWriter,
    named: NodeReference,
    leaves_at: Option<Time>,
) -> Result<NodeReference, Status> {
    writer.require_level(2, "a time at which a node leaves")?;
    let found = find_node(reader, named).await?;
    let NodeReference { executor, node } = found.clone();
    writer.write(Body::NodeDeparture(NodeDeparture { executor, node, at: leaves_at.map(|time| time.0) })).await?;
    Ok(found)
}

pub async fn requeue_jobs(
    reader: &StateReader,
    writer: &RecordWriter,
    named: NodeReference,
) -> Result<NodeReference, Status> {
    writer.require_level(2, "queueing a node's jobs again")?;
    let found = find_node(reader, named).await?;
    for (queue, jobs) in jobs_by_queue(reader, &found).await? {
        let to_record = |jobs: &[JobId]| {
            Body::Preempt(Preempt {
                queue: queue.to_string(),
                jobs: jobs.iter().map(|&job| job.into()).collect(),
                reason: "Its node was drained".into(),
                requeue: true,
                ..Default::default()
            })
        };
        write_in_parts(writer, &jobs, to_record).await?;
    }
    Ok(found)
}

pub async fn remove_node(
    reader: &StateReader,
    writer: &RecordWriter,
    named: NodeReference,
) -> Result<NodeReference, Status> {
    writer.require_level(2, "removing a node")?;
    let found = find_node(reader, named).await?;
    let NodeReference { executor, node } = found.clone();
    let job_count: usize = jobs_by_queue(reader, &found).await?.values().map(Vec::len).sum();
    if job_count > 0 {
        let cause = format!("{job_count} of the jobs on node {node:?} have not ended; drain it first");
        return Err(Status::failed_precondition(cause));
    }
    writer.write(Body::RemoveNode(RemoveNode { executor, node })).await?;
    Ok(found)
}

/// Fills in the node's executor, which a request needs to give only if several executors have a node of that name.
async fn find_node(reader: &StateReader, named: NodeReference) -> Result<NodeReference, Status> {
    let node = named.node;
    check_name("node name", &node).map_err(invalid_argument)?;
    let (nodes, executors) = reader.read(|state| Ok((state.nodes()?, state.executors()?))).await?;
    let mut candidates = BTreeSet::new();
    candidates.extend(nodes.iter().filter(|state| *state.place.node == node).map(|state| &*state.place.executor));
    // A cordon or a departure outlasts its node, and can be lifted while the node is away.
    for (name, row) in &executors {
        if row.cordoned_nodes.contains(&node) || row.departures.contains_key(&node) {
            candidates.insert(&**name);
        }
    }
    candidates.retain(|name| named.executor.is_empty() || *name == named.executor);
    match Vec::from_iter(candidates)[..] {
        [executor] => Ok(NodeReference { executor: executor.to_owned(), node }),
        [] => Err(Status::not_found(format!("could not find node {:?}", excerpt(&node)))),
        [first, second, ..] => {
            let cause = format!("executors {first:?} and {second:?} both have a node {node:?}; name one of them");
            Err(Status::failed_precondition(cause))
        }
    }
}

/// Returns the jobs that have a live run on the node.
async fn jobs_by_queue(reader: &StateReader, node: &NodeReference) -> Result<BTreeMap<Name, Vec<JobId>>, Status> {
    let mut by_queue = BTreeMap::<Name, Vec<JobId>>::new();
    for run in reader.read(Snapshot::live_runs).await? {
        if *run.place.executor == node.executor && *run.place.node == node.node {
            by_queue.entry(run.queue).or_default().push(run.id.job());
        }
    }
    Ok(by_queue)
}
