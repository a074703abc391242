//! Dominant-resource shares within a pool, in integers.

use crate::needs::{Sparse, Vector};

/// A queue's index in the view. It depends on history, so it orders nothing.
pub type QueueSlot = usize;

/// A share of the pool times the queue's priority factor. The queue with the lowest cost goes next.
pub type Cost = u128;

/// A priority factor in thousandths.
pub fn factor_from(priority_factor: f64) -> u64 {
    (priority_factor * 1000.0).round() as u64
}

#[derive(Default)]
pub struct Shares {
    /// Of the nodes that take jobs.
    total: Vector<i128>,
    /// 2^110 ÷ total, so that a share needs no division.
    scale: Vector<u128>,
    allocated: Vec<Vector<i128>>,
}

impl Shares {
    /// `sign` is 1 for capacity that joins the pool, and -1 for capacity that leaves it.
    pub fn change_total(&mut self, capacity: &Sparse, sign: i128) {
        for &(dimension, amount) in capacity {
            let total = self.total.at(dimension);
            *total += sign * i128::from(amount);
            *self.scale.at(dimension) = (1_u128 << 110).checked_div(*total as u128).unwrap_or(0);
        }
    }

    pub fn change_allocation(&mut self, queue: QueueSlot, amounts: &Sparse, sign: i128) {
        if queue >= self.allocated.len() {
            self.allocated.resize_with(queue + 1, Vector::default);
        }
        for &(dimension, amount) in amounts {
            *self.allocated[queue].at(dimension) += sign * i128::from(amount);
        }
    }

    /// The queue's cost if it also had `more`.
    pub fn cost(&self, queue: QueueSlot, factor: u64, more: &[(usize, i64)]) -> Cost {
        let none = Vector::default();
        let allocated = self.allocated.get(queue).unwrap_or(&none);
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
