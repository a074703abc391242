//! What each active queue has of a pool, and what it is due. A queue is active if it has running or queued jobs there.
//!
//! A queue is due its part of the weights, where its weight is 1 ÷ its priority factor. What some queues do not ask for
//! is shared out among the others.

use std::collections::BTreeMap;

use super::bookings::Bookings;
use super::limits::queue_cap;
use crate::indexes::{PoolIndex, PriorityClassIndex, QueueIndex};
use crate::ledger::ResourceLedger;
use crate::queue_backlog::QueuedDemand;
use crate::resources::ResourceVector;
use crate::shares::{Cost, UNIT_FACTOR, WHOLE_POOL};
use crate::waiting::WaitingWork;

/// One queue's shares of a pool, in which [`WHOLE_POOL`] is all of it.
pub struct FairShare {
    pub actual: Cost,
    /// The queue's part of the weights, or more if it asks for more and other queues leave it.
    pub due: Cost,
}

impl FairShare {
    /// Whether the queue has at most this multiple of its due.
    pub fn is_within(&self, multiple: f64) -> bool {
        let allowed = self.due.saturating_mul((multiple * 1e6).round() as Cost) / 1_000_000;
        // Equal fractions may differ in their last bits.
        self.actual <= allowed.saturating_add(WHOLE_POOL >> 30)
    }
}

/// What one queue runs in a pool, and has queued that could run there.
type DemandByClass = BTreeMap<PriorityClassIndex, ResourceVector<i128>>;

/// Returns the shares of each queue that is active in the pool.
pub fn fair_shares(bookings: &mut Bookings, waiting: &WaitingWork, pool: PoolIndex) -> BTreeMap<QueueIndex, FairShare> {
    let demands = demands(bookings, waiting, pool);
    let ledger = &*bookings.ledger;
    let factor = |queue: QueueIndex| Cost::from(ledger.queues[queue].priority_factor);
    let weight = |queue: QueueIndex| (1 << 60) / factor(queue);
    let mut wanted_shares: Vec<_> =
        demands.iter().map(|(&queue, demand)| (queue, wanted_share(ledger, pool, queue, demand))).collect();
    // Those that ask for least, for their weight, are served first, and leave the rest to the others.
    wanted_shares.sort_by_key(|&(queue, wanted)| (wanted * factor(queue), ledger.queues.name(queue)));

    let total_weight: Cost = demands.keys().map(|&queue| weight(queue)).sum();
    let mut remaining_share = WHOLE_POOL;
    let mut remaining_weight = total_weight;
    let mut shares = BTreeMap::new();
    for (queue, wanted) in wanted_shares {
        let granted = wanted.min(remaining_share * weight(queue) / remaining_weight);
        remaining_share -= granted;
        remaining_weight -= weight(queue);
        let due = granted.max(WHOLE_POOL * weight(queue) / total_weight);
        shares.insert(queue, FairShare { actual: ledger.pools[pool].shares.cost(queue, UNIT_FACTOR, &[]), due });
    }
    shares
}

fn demands(bookings: &mut Bookings, waiting: &WaitingWork, pool: PoolIndex) -> BTreeMap<QueueIndex, DemandByClass> {
    let ledger = &mut *bookings.ledger;
    let mut demands = BTreeMap::<QueueIndex, DemandByClass>::new();
    for (queue, allocation) in ledger.pools[pool].shares.allocations() {
        demands.insert(queue, allocation.by_priority_class.iter().cloned().enumerate().collect());
    }

    for (queue_name, backlog) in &waiting.subqueues {
        add_queued(&mut demands, ledger, queue_name, |ledger| backlog.demand_in(ledger, pool));
    }
    for (queue_name, subqueues) in &waiting.gangs.subqueues {
        add_queued(&mut demands, ledger, queue_name, |ledger| {
            let mut demand = QueuedDemand::default();
            for subqueue in subqueues.values() {
                // The gangs of a subqueue are alike in the members that they start with.
                let Some(first) = subqueue.gangs.first() else { continue };
                for (_, shape) in waiting.gangs[first.id].starting_members() {
                    demand.add(ledger, pool, shape, subqueue.gangs.len() as i128);
                }
            }
            demand
        });
    }

    // What this round has placed has been counted both as running and as queued.
    for placed in bookings.placed_since(0) {
        let node = bookings.ledger.fleet.node(placed.placement.place.id);
        if node.info.as_ref().is_some_and(|info| info.pool == pool)
            && let Some(by_class) = demands.get_mut(&placed.queue)
            && let Some(demand) = by_class.get_mut(&placed.shape.priority_class)
        {
            demand.add(&placed.shape.charge, -1);
        }
    }
    demands
}

fn add_queued(
    demands: &mut BTreeMap<QueueIndex, DemandByClass>,
    ledger: &mut ResourceLedger,
    queue_name: &str,
    queued: impl FnOnce(&mut ResourceLedger) -> QueuedDemand,
) {
    let queue = ledger.queues.intern(queue_name);
    if ledger.queues[queue].starts_jobs()
        && let QueuedDemand { jobs: 1.., by_class } = queued(ledger)
    {
        let demand = demands.entry(queue).or_default();
        by_class.iter().for_each(|(&class, amounts)| demand.entry(class).or_default().add_vector(amounts));
    }
}

/// The share of the pool that the queue would have if all its demand ran, as far as its limits allow.
fn wanted_share(ledger: &ResourceLedger, pool: PoolIndex, queue: QueueIndex, demand: &DemandByClass) -> Cost {
    let shares = &ledger.pools[pool].shares;
    let capped = |class, resource, amount: i128| {
        let cap = queue_cap(ledger, pool, queue, class, resource, &shares.total);
        cap.map_or(amount, |cap| amount.min(cap)).max(0)
    };
    let mut within_class_caps = ResourceVector::default();
    for (&class, amounts) in demand {
        for (resource, amount) in amounts.iter() {
            *within_class_caps.get_mut(resource) += capped(Some(class), resource, amount);
        }
    }
    let mut within_all_caps = ResourceVector::default();
    for (resource, amount) in within_class_caps.iter() {
        *within_all_caps.get_mut(resource) = capped(None, resource, amount);
    }
    shares.cost_of(&within_all_caps, UNIT_FACTOR, &[]).min(WHOLE_POOL)
}
