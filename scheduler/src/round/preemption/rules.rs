//! Who may preempt whom.
//!
//! A job may preempt runs of a lower priority. At its own priority it may take from another queue that is not
//! protected, as long as that queue costs more than its own would with the job. (A queue's cost is its share of the
//! pool times its priority factor, and it is protected while it has no more than a set multiple of its fair share.) So
//! each preemption either favours a higher priority or evens out the costs, and none undoes another. Queues with quota
//! neither take nor give by fair share.

use foldhash::HashSet;
use muster_model::priority;
use muster_proto::v1::preemption::Reason;

use crate::indexes::{PoolIndex, QueueIndex};
use crate::ledger::ResourceLedger;
use crate::placed_run::{PlacedRun, PreemptionGroup};
use crate::resources::PrimaryAmounts;
use crate::round::bookings::Bookings;
use crate::round::fair_share::fair_shares;
use crate::round::request::Requester;
use crate::routes::PoolRoute;
use crate::shapes::IndexedShape;
use crate::shares::Cost;
use crate::waiting::WaitingWork;

/// What the rules need to know about the queues of one pool. It is worked out when it first matters in a pass.
pub struct PreemptionRules<'a> {
    pool: PoolIndex,
    waiting: &'a WaitingWork,
    /// No queue in the pool costs more than this.
    highest_cost: Option<Cost>,
    /// The queues that fair share takes nothing from.
    protected_queues: Option<HashSet<QueueIndex>>,
}

/// One job's right to preempt.
pub struct PreemptionClaim<'a> {
    pub requester: Requester,
    pub shape: &'a IndexedShape,
    /// What the job's queue would cost with the job, or with its whole gang.
    pub cost: Cost,
    pool: PoolIndex,
    /// If this is `None`, no queue costs more than the job's, so fair share gives the job nothing.
    protected_queues: Option<&'a HashSet<QueueIndex>>,
}

impl<'a> PreemptionRules<'a> {
    pub fn new(pool: PoolIndex, waiting: &'a WaitingWork) -> Self {
        Self { pool, waiting, highest_cost: None, protected_queues: None }
    }

    /// Keeps up with a queue whose cost has risen.
    pub fn on_work_started(&mut self, ledger: &ResourceLedger, queue: QueueIndex) {
        if let Some(highest_cost) = &mut self.highest_cost {
            *highest_cost = (*highest_cost).max(ledger.cost(self.pool, queue, &[]));
        }
    }

    /// Returns the job's claim, or `None` if it is plain that no run on the route's nodes could be its victim.
    pub fn claim<'claim>(
        &'claim mut self,
        bookings: &mut Bookings,
        requester: &Requester,
        route: &'claim PoolRoute,
    ) -> Option<PreemptionClaim<'claim>> {
        let pool = self.pool;
        let ledger = &*bookings.ledger;
        let shape = &*route.shape;
        let (lowest_group, _) = ledger.pools[route.node_pool].preemptible.first_key_value()?;
        let lowest_priority = lowest_group.priority;
        if lowest_priority > shape.spec.priority {
            return None;
        }
        let cost = requester.cost_with_gang.unwrap_or_else(|| ledger.cost(pool, requester.queue, &shape.charge));
        let highest_cost = *self.highest_cost.get_or_insert_with(|| {
            let costs = ledger.pools[pool].shares.allocations().map(|(queue, _)| ledger.cost(pool, queue, &[]));
            costs.max().unwrap_or(0)
        });
        let has_costlier_queue = highest_cost > cost;
        if has_costlier_queue && self.protected_queues.is_none() {
            self.protected_queues = Some(self.find_protected_queues(bookings));
        }
        if !has_costlier_queue && lowest_priority == shape.spec.priority && !requester.has_reservation {
            return None;
        }
        Some(PreemptionClaim {
            requester: *requester,
            shape,
            cost,
            pool,
            protected_queues: self.protected_queues.as_ref(),
        })
    }

    /// Whether it is known that lone jobs of this priority, which ask for at least so much, could preempt nothing on a
    /// pool's nodes. It is so only if trying would not work anything out either that the rest of the pass goes by.
    pub fn has_no_victims_for(
        &self,
        ledger: &ResourceLedger,
        node_pool: PoolIndex,
        queue: QueueIndex,
        priority: i32,
        least: PrimaryAmounts,
    ) -> bool {
        let mut groups =
            ledger.pools[node_pool].preemptible.keys().take_while(|group| group.priority <= priority).peekable();
        let Some(lowest) = groups.peek() else { return true };
        let Some(highest_cost) = self.highest_cost.filter(|_| lowest.priority == priority) else { return false };
        let least = [0, 1, 2].map(|resource| (resource, least[resource]));
        highest_cost <= ledger.cost(self.pool, queue, &least)
            || self
                .protected_queues
                .as_ref()
                .is_some_and(|protected| groups.all(|group| protected.contains(&group.queue)))
    }

    fn find_protected_queues(&self, bookings: &mut Bookings) -> HashSet<QueueIndex> {
        let of_pool = bookings.ledger.pools[self.pool].settings.protected_fraction_of_fair_share;
        let multiple = of_pool.unwrap_or(bookings.ledger.config.protected_fraction_of_fair_share());
        let shares = fair_shares(bookings, self.waiting, self.pool);
        shares.into_iter().filter(|(_, share)| share.is_within(multiple)).map(|(queue, _)| queue).collect()
    }
}

impl PreemptionClaim<'_> {
    /// Whether the group's runs are the job's own queue's, in the job's own pool.
    pub fn is_own_queue(&self, group: &PreemptionGroup) -> bool {
        group.pool == self.pool && group.queue == self.requester.queue
    }

    /// The cost of the group's queue. The job's own queue counts with the job, so that urgent jobs do not come free.
    pub fn queue_cost(&self, ledger: &ResourceLedger, group: &PreemptionGroup) -> Cost {
        if self.is_own_queue(group) { self.cost } else { ledger.cost(group.pool, group.queue, &[]) }
    }

    /// Why the job may preempt a run of this group, if it may, while the group's queue has this cost.
    pub fn reason_against(&self, ledger: &ResourceLedger, group: &PreemptionGroup, queue_cost: Cost) -> Option<Reason> {
        let settings = &ledger.pools[self.pool].settings;
        let priority = self.shape.spec.priority;
        let preempts_by_urgency = !settings.disable_urgency_scheduling && priority::may_preempt(&self.shape.spec);
        if group.priority > priority {
            None
        } else if group.priority < 0 && priority >= 0 {
            // Only a run on a borrowed node has a negative priority.
            Some(Reason::Lender)
        } else if group.priority < priority && preempts_by_urgency {
            Some(Reason::Urgency)
        } else if group.yields_only_to_urgency {
            None
        } else if group.is_backfill && self.requester.has_reservation {
            Some(Reason::Reservation)
        } else {
            let is_fair = queue_cost > self.cost
                && group.pool == self.pool
                && !settings.disable_fairshare_scheduling
                && !ledger.has_quota(group.queue)
                && !ledger.has_quota(self.requester.queue)
                && self.protected_queues.is_some_and(|protected| !protected.contains(&group.queue));
            is_fair.then_some(Reason::FairShare)
        }
    }

    /// Whether the job may preempt this run, leaving aside the run's minimum run time.
    pub fn may_preempt(&self, ledger: &ResourceLedger, run: &PlacedRun) -> bool {
        let group = run.preemption_group();
        run.is_preemptible() && self.reason_against(ledger, &group, self.queue_cost(ledger, &group)).is_some()
    }
}
