//! How much of a pool each queue has, and what that costs it under dominant-resource fairness.
//!
//! A queue's share is its largest fraction of any one resource of the pool. All arithmetic is in integers, so that
//! every machine decides alike.

use std::cell::RefCell;

use foldhash::HashMap;
use muster_model::Time;
use muster_model::usage::Decay;

use crate::indexes::{PriorityClassIndex, QueueIndex, ResourceIndex, UserIndex};
use crate::resources::{ResourceVector, amount_in};
use crate::shapes::IndexedShape;

/// A queue's share of a pool times its priority factor. The queue with the lowest cost goes next.
pub type Cost = u128;

/// A priority factor of 1, in thousandths.
pub const UNIT_FACTOR: u64 = 1000;

/// The cost of the whole pool to a queue with a priority factor of 1.
pub const WHOLE_POOL: Cost = (UNIT_FACTOR as Cost) << 30;

/// One pool's total, and what the queues have of it.
#[derive(Default)]
pub struct PoolShares {
    pub total: ResourceVector<i128>,
    /// 2^110 ÷ total, times the resource's fairness multiplier, so that a share needs no division.
    scale: ResourceVector<u128>,
    /// What all queues have together.
    pub allocated: ResourceVector<i128>,
    by_queue: Vec<QueueAllocation>,
    past_use: HashMap<QueueIndex, PastUse>,
}

/// What one queue's runs take of a pool.
#[derive(Default)]
pub struct QueueAllocation {
    pub total: ResourceVector<i128>,
    pub by_priority_class: Vec<ResourceVector<i128>>,
    by_user: HashMap<UserIndex, ResourceVector<i128>>,
    /// The sum of `by_user`. The rest of the total is that of the jobs which name no user.
    of_all_users: ResourceVector<i128>,
}

/// By how much the moving average of a queue's use was above its allocation, and when.
struct PastUse {
    recorded_at: Time,
    excess: ResourceVector<i128>,
    faded: RefCell<FadedExcess>,
}

/// A cache of half of what is left of the excess, for the time and the half-life that were last asked about.
#[derive(Default)]
struct FadedExcess {
    now: Time,
    half_life_seconds: u32,
    amounts: ResourceVector<i128>,
}

impl PoolShares {
    /// `multiplier` gives how much each resource counts for fairness, in thousandths.
    pub fn set_total(&mut self, total: ResourceVector<i128>, multiplier: impl Fn(ResourceIndex) -> u128) {
        self.scale = ResourceVector::default();
        for (resource, amount) in total.iter().filter(|&(_, amount)| amount > 0) {
            *self.scale.get_mut(resource) = ((1 << 110) / amount as u128 / 1000).saturating_mul(multiplier(resource));
        }
        self.total = total;
    }

    /// Records by how much the queue's average use was above its allocation at a time.
    pub fn set_past_use(&mut self, queue: QueueIndex, recorded_at: Time, excess: ResourceVector<i128>) {
        self.past_use.insert(queue, PastUse { recorded_at, excess, faded: RefCell::default() });
    }

    /// `sign` is 1 for a run that starts, and -1 for one that ends.
    pub fn change_allocation(&mut self, queue: QueueIndex, shape: &IndexedShape, sign: i128) {
        if queue >= self.by_queue.len() {
            self.by_queue.resize_with(queue + 1, QueueAllocation::default);
        }
        let QueueAllocation { total, by_priority_class, by_user, of_all_users } = &mut self.by_queue[queue];
        if shape.priority_class >= by_priority_class.len() {
            by_priority_class.resize_with(shape.priority_class + 1, ResourceVector::default);
        }
        for sum in [&mut self.allocated, total, &mut by_priority_class[shape.priority_class]] {
            sum.add(&shape.charge, sign);
        }
        if let Some(user) = shape.user {
            by_user.entry(user).or_default().add(&shape.charge, sign);
            of_all_users.add(&shape.charge, sign);
        }
    }

    /// The share of the pool that one user's runs in a queue have. `None` stands for all runs that name no user.
    pub fn user_share(&self, queue: QueueIndex, user: Option<UserIndex>) -> Cost {
        let Some(allocation) = self.by_queue.get(queue) else { return 0 };
        let share_of = |amounts: &ResourceVector<i128>| self.cost_of(amounts, UNIT_FACTOR, &[]);
        if let Some(user) = user {
            return allocation.by_user.get(&user).map_or(0, share_of);
        }
        let mut rest = allocation.total.clone();
        for (resource, amount) in allocation.of_all_users.iter() {
            *rest.get_mut(resource) -= amount;
        }
        share_of(&rest)
    }

    /// Returns the queues that have anything of the pool.
    pub fn allocations(&self) -> impl Iterator<Item = (QueueIndex, &QueueAllocation)> {
        self.by_queue.iter().enumerate().filter(|(_, allocation)| !allocation.total.is_zero())
    }

    pub fn allocation(&self, queue: QueueIndex) -> ResourceVector<i128> {
        self.by_queue.get(queue).map(|allocation| allocation.total.clone()).unwrap_or_default()
    }

    /// How much of a resource the queue has in one priority class, or in all if none is given.
    pub fn used(&self, queue: QueueIndex, class: Option<PriorityClassIndex>, resource: ResourceIndex) -> i128 {
        let Some(allocation) = self.by_queue.get(queue) else { return 0 };
        match class {
            Some(class) => allocation.by_priority_class.get(class).map_or(0, |amounts| amounts.get(resource)),
            None => allocation.total.get(resource),
        }
    }

    /// The cost of a queue with this priority factor, if it also had `extra`.
    pub fn cost(&self, queue: QueueIndex, factor: u64, extra: &[(ResourceIndex, i64)]) -> Cost {
        match self.by_queue.get(queue) {
            Some(allocation) => self.cost_of(&allocation.total, factor, extra),
            None => self.cost_of(&ResourceVector::default(), factor, extra),
        }
    }

    /// Like [`Self::cost`], with the queue's allocation taken as half way between what it has and what it has had on
    /// average. A half-life of 0 leaves the past out.
    pub fn cost_with_past_use(
        &self,
        queue: QueueIndex,
        factor: u64,
        extra: &[(ResourceIndex, i64)],
        now: Time,
        half_life_seconds: u32,
    ) -> Cost {
        let Some(past_use) = self.past_use.get(&queue).filter(|_| half_life_seconds > 0) else {
            return self.cost(queue, factor, extra);
        };
        let mut faded = past_use.faded.borrow_mut();
        if faded.now != now || faded.half_life_seconds != half_life_seconds {
            faded.now = now;
            faded.half_life_seconds = half_life_seconds;
            let decay = Decay::between(past_use.recorded_at, now, half_life_seconds);
            for (resource, excess) in past_use.excess.iter() {
                *faded.amounts.get_mut(resource) = decay.apply(excess) / 2;
            }
        }
        let mut blend = self.allocation(queue);
        for (resource, excess) in faded.amounts.iter() {
            *blend.get_mut(resource) = (blend.get(resource) + excess).max(0);
        }
        self.cost_of(&blend, factor, extra)
    }

    /// The cost of having `allocated` and `extra` together.
    pub fn cost_of(&self, allocated: &ResourceVector<i128>, factor: u64, extra: &[(ResourceIndex, i64)]) -> Cost {
        // Multiplying such wide numbers is slow, so each resource that counts is multiplied once.
        let mut dominant = 0;
        for (resource, scale) in self.scale.iter().filter(|&(_, scale)| scale != 0) {
            let amount = allocated.get(resource);
            let grown = amount + i128::from(amount_in(extra, resource).unwrap_or(0));
            dominant = scale.saturating_mul((amount as u128).max(grown as u128)).max(dominant);
        }
        let weighted = (dominant >> 50).saturating_mul(factor.into());
        // Rounding away the last bits keeps equal fractions equal, such as 3/10 and three times 1/10.
        weighted.saturating_add(1 << 29) >> 30
    }
}
