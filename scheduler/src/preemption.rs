//! Urgency preemption: a job displaces preemptible runs of strictly lower priority.

use std::cmp::Reverse;

use muster_model::job::NodeId;
use muster_model::{RunId, Time, matching};

use crate::fleet::{Fleet, Host, PoolSlot, Tenant};
use crate::needs::{Need, Sparse};
use crate::shares::{Cost, Shares};
use crate::view::Queues;

/// How many workable nodes are compared before the best of them is taken.
const NODES_COMPARED: usize = 32;

/// The node and its victims, at the lowest priority where there are any. The fewest victims win, then those of the
/// costliest queue, then the youngest.
pub fn by_urgency(
    fleet: &Fleet,
    shares: &Shares,
    queues: &Queues,
    need: &Need,
    pool: PoolSlot,
) -> Option<(NodeId, Vec<RunId>)> {
    let cost = |tenant: &Tenant| shares.cost(tenant.queue, queues.settings(tenant.queue).factor, &[]);
    fleet.preemptible_below(need.shape.priority).find_map(|(ceiling, nodes)| {
        let workable = nodes.iter().filter_map(|&id| {
            let host = fleet.host(id);
            host.offer
                .as_ref()
                .filter(|offer| offer.pool == pool && matching::allows(&need.shape, &offer.state.node))?;
            Some((id, victims_on(host, need, ceiling, cost)?))
        });
        let (node, victims) = workable
            .take(NODES_COMPARED)
            .min_by_key(|(id, victims)| (victims.len(), victims.last().map(|last| expendability(last, cost)), *id))?;
        Some((node, victims.iter().map(|victim| victim.run).collect()))
    })
}

/// The smallest goes first: least urgent, then of the costliest queue, then youngest.
fn expendability(tenant: &Tenant, cost: impl Fn(&Tenant) -> Cost) -> (i32, Reverse<(Cost, Time, RunId)>) {
    (tenant.need.shape.priority, Reverse((cost(tenant), tenant.leased, tenant.run)))
}

/// Runs of priority up to `ceiling` whose room is enough, and of which none could be spared.
fn victims_on<'a>(
    host: &'a Host,
    need: &Need,
    ceiling: i32,
    cost: impl Fn(&Tenant) -> Cost + Copy,
) -> Option<Vec<&'a Tenant>> {
    let mut victims: Vec<_> = host.tenants.iter().filter(|tenant| tenant.need.shape.priority <= ceiling).collect();
    // What the node would have left over with all of them gone and the job in place.
    let mut surplus: Sparse =
        need.amounts.iter().map(|&(dimension, amount)| (dimension, host.free(dimension) - amount)).collect();
    victims.iter().for_each(|victim| change(&mut surplus, victim, 1));
    let suffices = |surplus: &Sparse| surplus.iter().all(|&(_, amount)| amount >= 0);
    if !suffices(&surplus) {
        return None;
    }
    victims.sort_by_cached_key(|victim| Reverse(expendability(victim, cost)));
    victims.retain(|victim| {
        change(&mut surplus, victim, -1);
        let needed = !suffices(&surplus);
        if needed {
            change(&mut surplus, victim, 1);
        }
        needed
    });
    victims.reverse();
    Some(victims)
}

fn change(surplus: &mut Sparse, tenant: &Tenant, sign: i64) {
    for (dimension, amount) in surplus {
        let held = tenant.need.amounts.iter().find(|(other, _)| other == dimension);
        *amount += held.map_or(0, |(_, held)| sign * held);
    }
}
