//! Reads the nodes that Armada's executor lists in a poll.

use std::collections::BTreeMap;

use muster_model::node::{self, DEFAULT_POOL};
use muster_model::{Invalid, RunId, resources};
use muster_proto::api::JobState;
use muster_proto::executorapi::NodeInfo;
use muster_proto::v1::run_report::Kind;
use muster_proto::v1::{HeldRun, Id, Inventory, Node, Taint};

/// Converts the nodes to Muster's form. `pool` is the executor's own, for nodes that name none.
///
/// One unusable node must not take its cluster out of service, so it is left out with a warning. Of two nodes with one
/// name, the last counts. The runs that a node still lists count as foreign (leased by another server), and make the
/// node unschedulable.
pub fn convert_all(executor: &str, pool: &str, nodes: Vec<NodeInfo>) -> Vec<Node> {
    let mut by_name = BTreeMap::new();
    for (index, info) in nodes.into_iter().enumerate().filter(|(_, info)| !info.name.is_empty()) {
        match convert(pool, info) {
            Ok(node) => {
                by_name.insert(node.name.clone(), node);
            }
            Err(error) => tracing::warn!(executor, index, %error, "leaving out a node"),
        }
    }
    by_name.into_values().collect()
}

fn convert(executor_pool: &str, info: NodeInfo) -> Result<Node, Invalid> {
    let mut capacity = resources::capacity_from(&info.total_resources)?;
    for foreign in info.non_armada_allocated_resources.values() {
        resources::subtract(&mut capacity, &resources::capacity_from(&foreign.resources)?);
    }
    node::drop_used_up(&mut capacity);
    let pool = [&info.pool, executor_pool].into_iter().find(|pool| !pool.is_empty()).unwrap_or(DEFAULT_POOL).to_owned();
    let taints = (info.taints.iter())
        .map(|taint| Taint { key: taint.key().into(), value: taint.value().into(), effect: taint.effect().into() })
        .collect();
    let foreign_runs = info.run_ids_by_state.len() as u32;
    let unschedulable = info.unschedulable || foreign_runs > 0;
    let node = Node { name: info.name, pool, labels: info.labels, taints, capacity, unschedulable, foreign_runs };
    node::check(&node)?;
    Ok(node)
}

/// Makes the executor's account of its runs, which a recovery from a restored journal needs. Armada's executor lists
/// every run whose pod it still has, with the pod's state. `unplaced` are the runs that are on no node yet.
pub fn inventory(nodes: &[NodeInfo], unplaced: &[String]) -> Inventory {
    let placed =
        nodes.iter().flat_map(|node| node.run_ids_by_state.iter().map(|(run, &state)| (run, &*node.name, state)));
    let mut inventory = Inventory::default();
    for (run, node, state) in placed.chain(unplaced.iter().map(|run| (run, "", JobState::Leased.into()))) {
        let Ok(run) = run.parse::<RunId>().map(Id::from) else { continue };
        let held = |phase: Kind| HeldRun { run: Some(run), node: node.into(), device: 0, phase: phase.into() };
        match JobState::try_from(state) {
            Ok(JobState::Succeeded) => inventory.succeeded.push(run),
            Ok(JobState::Failed) => inventory.failed.push(run),
            Ok(JobState::Running) => inventory.held.push(held(Kind::Running)),
            Ok(JobState::Pending) => inventory.held.push(held(Kind::Pending)),
            _ => inventory.held.push(held(Kind::TakenUp)),
        }
    }
    inventory
}
