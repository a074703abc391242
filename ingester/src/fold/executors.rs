//! Handles the records about executors and their nodes: which nodes exist, which are cordoned (closed to new jobs by a
//! user), and whether each executor is still in touch.

use muster_model::{Name, RunId, Time, check_name, require};
use muster_proto::v1::{CordonExecutor, CordonNode, Heartbeat, NodeChanges, NodeDeparture, RemoveNode, Silence};

use super::lifecycle::JobTables;
use super::reports::ReportHandler;
use super::tables::fleet::FleetTables;
use super::transaction::Transaction;
use super::validation::amounts_are_in_range;
use crate::error::Error;
use crate::store::rows::Liveness;

/// Adds, changes and removes an executor's nodes. The record also counts as a sign of life from the executor.
pub fn change_nodes(tx: &mut Transaction, fleet: &mut FleetTables, changes: NodeChanges) -> Result<(), Error> {
    check_name("executor name", &changes.executor)?;
    for node in &changes.put {
        check_name("node name", &node.name)?;
        check_name("pool", &node.pool)?;
        require!(amounts_are_in_range(&node.capacity), "a capacity of node {:?} is out of range", node.name);
    }
    let now = tx.now();
    fleet.change_executor(tx, &changes.executor, |row| row.mark_seen(now));
    let executor = Name::from(changes.executor);
    for name in &changes.removed {
        if let Some(id) = fleet.node_id(&executor, name) {
            fleet.remove_node(tx, id);
        }
    }
    for node in changes.put {
        fleet.put_node(tx, &executor, node);
    }
    Ok(())
}

pub fn heartbeat(tx: &mut Transaction, fleet: &mut FleetTables, heartbeat: Heartbeat) -> Result<(), Error> {
    let Heartbeat { executor, address, instance } = heartbeat;
    check_name("executor name", &executor)?;
    let now = tx.now();
    fleet.change_executor(tx, &executor, |row| {
        row.mark_seen(now);
        row.address = address;
        if let Some(instance) = instance {
            row.instance = Some(instance.into());
        }
    });
    Ok(())
}

/// Takes the nodes of an executor that has fallen silent out of scheduling, and ends the runs that the record lists.
/// The record is passed over if the executor has been heard from since the leader read the state.
pub fn silence(
    tx: &mut Transaction,
    jobs: &mut JobTables,
    fleet: &mut FleetTables,
    silence: Silence,
) -> Result<(), Error> {
    let Silence { epoch, executor, last_seen, expiries, all_expired, unanswered } = silence;
    tx.check_epoch(epoch)?;
    if fleet.executor(&executor).is_none_or(|row| row.last_seen.0 != last_seen) {
        return Ok(());
    }
    ReportHandler { tx, jobs, fleet }.apply(&executor, expiries)?;
    if tx.level.is_at_least(2) {
        for report in unanswered {
            // The executor may have taken the lease up since the leader read the state, and may then have started it.
            let id = RunId::from(report.run.unwrap_or_default()).job();
            if jobs.get(tx, id)?.is_some_and(|job| job.unanswered_lease().is_some()) {
                ReportHandler { tx, jobs, fleet }.apply(&executor, [report])?;
            }
        }
    }
    let liveness = if all_expired { Liveness::Lost } else { Liveness::Silent };
    fleet.change_executor(tx, &executor, |row| row.liveness = liveness);
    Ok(())
}

pub fn cordon_executor(tx: &mut Transaction, fleet: &mut FleetTables, cordon: CordonExecutor) -> Result<(), Error> {
    check_name("executor name", &cordon.executor)?;
    fleet.change_executor(tx, &cordon.executor, |row| row.cordon = cordon.cordoned.then_some(cordon.reason));
    Ok(())
}

/// A node's cordon is kept with its executor, so that it outlasts the node's absence.
pub fn cordon_node(tx: &mut Transaction, fleet: &mut FleetTables, cordon: CordonNode) -> Result<(), Error> {
    let CordonNode { executor, node, cordoned } = cordon;
    check_name("executor name", &executor)?;
    check_name("node name", &node)?;
    let id = fleet.node_id(&executor, &node);
    let mut has_changed = false;
    fleet.change_executor(tx, &executor, |row| {
        has_changed = if cordoned { row.cordoned_nodes.insert(node) } else { row.cordoned_nodes.remove(&node) };
    });
    if has_changed && let Some(id) = id {
        fleet.announce_node(tx, id);
    }
    Ok(())
}

pub fn set_departure(tx: &mut Transaction, fleet: &mut FleetTables, departure: NodeDeparture) -> Result<(), Error> {
    require!(tx.level.is_at_least(2), "the record has no body");
    let NodeDeparture { executor, node, at } = departure;
    check_name("executor name", &executor)?;
    check_name("node name", &node)?;
    let id = fleet.node_id(&executor, &node);
    fleet.change_executor(tx, &executor, |row| {
        row.departures.remove(&node);
        row.departures.extend(at.map(|at| (node, Time(at))));
    });
    if let Some(id) = id {
        fleet.announce_node(tx, id);
    }
    Ok(())
}

/// An executor that is left without nodes is deleted, so that nothing waits for its stopping runs.
pub fn remove_node(tx: &mut Transaction, fleet: &mut FleetTables, removal: RemoveNode) -> Result<(), Error> {
    require!(tx.level.is_at_least(2), "the record has no body");
    let RemoveNode { executor, node } = removal;
    check_name("executor name", &executor)?;
    if let Some(id) = fleet.node_id(&executor, &node) {
        fleet.remove_node(tx, id);
    }
    fleet.change_executor(tx, &executor, |row| {
        row.cordoned_nodes.remove(&node);
        row.departures.remove(&node);
    });
    if fleet.nodes_of(&executor).is_empty() {
        delete_executor(tx, fleet, &executor);
    }
    Ok(())
}

/// Removes the executor's nodes, and ceases to wait for its stopping runs. Its live runs and its cordons stay.
pub fn delete_executor(tx: &mut Transaction, fleet: &mut FleetTables, executor: &str) {
    fleet.stopping.remove_all(tx, executor);
    for id in fleet.nodes_of(executor) {
        fleet.remove_node(tx, id);
    }
    if fleet.executor(executor).is_some() {
        // An empty change is enough to have the row deleted if nothing is left that needs it.
        fleet.change_executor(tx, executor, |_| ());
    }
}
