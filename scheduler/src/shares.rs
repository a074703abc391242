//! Dominant-resource shares within a pool, in integers.

use std::cell::RefCell;

use foldhash::HashMap;
use muster_model::Time;
use muster_model::usage::Decay;

use crate::needs::{ClassIndex, Need, Vector};
use crate::queues::QueueSlot;

/// A share of the pool times a queue's priority factor. The queue with the lowest cost goes next.
pub type Cost = u128;

/// A priority factor of 1, in thousandths.
pub const PLAIN: u64 = 1000;

/// The cost of the whole pool to a queue with a factor of 1.
pub const WHOLE: Cost = (PLAIN as Cost) << 30;

#[derive(Default)]
pub struct Shares {
    pub total: Vector<i128>,
    /// 2^110 ÷ total, times the resource's multiplier, so that a share needs no division.
    scale: Vector<u128>,
    /// Of all queues together.
    pub allocated: Vector<i128>,
    accounts: Vec<Account>,
    pub history: HashMap<QueueSlot, History>,
}

/// By how much a queue's average use was above its allocation, and when.
pub struct History {
    at: Time,
    excess: Vector<i128>,
    /// Half of what is left of it, for the time and the half-life that were last asked about.
    faded: RefCell<((Time, u32), Vector<i128>)>,
}

impl History {
    pub fn new(at: Time, excess: Vector<i128>) -> Self {
        Self { at, excess, faded: RefCell::default() }
    }
}

#[derive(Default)]
pub struct Account {
    pub allocated: Vector<i128>,
    pub by_class: Vec<Vector<i128>>,
}

impl Shares {
    /// `multiplier` is in thousandths.
    pub fn set_total(&mut self, total: Vector<i128>, multiplier: impl Fn(usize) -> u128) {
        self.scale = Vector::default();
        for (dimension, amount) in total.iter().filter(|&(_, amount)| amount > 0) {
            *self.scale.at(dimension) = ((1 << 110) / amount as u128 / 1000).saturating_mul(multiplier(dimension));
        }
        self.total = total;
    }

    /// `sign` is 1 for a run that starts, and -1 for one that ends.
    pub fn change_allocation(&mut self, queue: QueueSlot, need: &Need, sign: i128) {
        if queue >= self.accounts.len() {
            self.accounts.resize_with(queue + 1, Account::default);
        }
        let Account { allocated, by_class } = &mut self.accounts[queue];
        if need.class >= by_class.len() {
            by_class.resize_with(need.class + 1, Vector::default);
        }
        for sum in [&mut self.allocated, allocated, &mut by_class[need.class]] {
            sum.add(&need.charge, sign);
        }
    }

    pub fn accounts(&self) -> impl Iterator<Item = (QueueSlot, &Account)> {
        self.accounts.iter().enumerate().filter(|(_, account)| !account.allocated.is_zero())
    }

    pub fn allocation(&self, queue: QueueSlot) -> Vector<i128> {
        self.accounts.get(queue).map(|account| account.allocated.clone()).unwrap_or_default()
    }

    /// Of one class, or of all.
    pub fn amount(&self, queue: QueueSlot, class: Option<ClassIndex>, dimension: usize) -> i128 {
        let account = self.accounts.get(queue);
        let sum =
            account.and_then(|account| class.map_or(Some(&account.allocated), |class| account.by_class.get(class)));
        sum.map_or(0, |sum| sum.get(dimension))
    }

    /// The queue's cost if it also had `more`.
    pub fn cost(&self, queue: QueueSlot, factor: u64, more: &[(usize, i64)]) -> Cost {
        match self.accounts.get(queue) {
            Some(account) => self.cost_of(&account.allocated, factor, more),
            None => self.cost_of(&Vector::default(), factor, more),
        }
    }

    /// The same, with the queue's allocation taken as half way between what it has and what it has had on average.
    pub fn cost_with_history(
        &self,
        queue: QueueSlot,
        factor: u64,
        more: &[(usize, i64)],
        now: Time,
        half_life: u32,
    ) -> Cost {
        let Some(history) = self.history.get(&queue).filter(|_| half_life > 0) else {
            return self.cost(queue, factor, more);
        };
        let (asked, faded) = &mut *history.faded.borrow_mut();
        if std::mem::replace(asked, (now, half_life)) != (now, half_life) {
            let decay = Decay::between(history.at, now, half_life);
            history.excess.iter().for_each(|(dimension, excess)| *faded.at(dimension) = decay.of(excess) / 2);
        }
        let mut blend = self.allocation(queue);
        faded.iter().for_each(|(dimension, excess)| *blend.at(dimension) = (blend.get(dimension) + excess).max(0));
        self.cost_of(&blend, factor, more)
    }

    pub fn cost_of(&self, allocated: &Vector<i128>, factor: u64, more: &[(usize, i64)]) -> Cost {
        let grown = more.iter().map(|&(dimension, amount)| (dimension, allocated.get(dimension) + i128::from(amount)));
        let shares = allocated
            .iter()
            .chain(grown)
            .map(|(dimension, amount)| self.scale.get(dimension).saturating_mul(amount as u128));
        let weighted = (shares.max().unwrap_or(0) >> 50).saturating_mul(factor.into());
        // Rounding away the last bits keeps equal fractions equal, such as 3/10 and three times 1/10.
        weighted.saturating_add(1 << 29) >> 30
    }
}
