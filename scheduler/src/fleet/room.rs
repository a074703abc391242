use muster_model::devices::SharedGpus;

use crate::needs::{GPUS, Need, Sparse, Vector};

/// What is free on a node.
#[derive(Clone, Default)]
pub struct Room {
    /// Negative where a node shrank or left under its runs.
    pub free: Vector<i64>,
    pub shared: SharedGpus,
}

impl Room {
    pub fn empty(capacity: &Sparse) -> Self {
        let mut room = Self::default();
        room.change(capacity, 1);
        room
    }

    pub fn change(&mut self, amounts: &Sparse, sign: i64) {
        for &(dimension, amount) in amounts {
            *self.free.at(dimension) += sign * amount;
        }
    }

    /// If the job fits: the fullest shared GPU that takes it, or 0 if it needs none.
    pub fn device_for(&self, need: &Need) -> Option<u32> {
        let has_amounts = need.amounts.iter().all(|&(dimension, amount)| amount <= self.free.get(dimension));
        match need.ranked[GPUS] {
            0 => has_amounts.then_some(0),
            wanted => self.shared.tightest(self.free.get(GPUS), wanted).filter(|_| has_amounts),
        }
    }

    pub fn fits(&self, need: &Need) -> bool {
        self.device_for(need).is_some()
    }

    /// Whether the job fits, with its part of a GPU on this device.
    pub fn fits_on(&self, need: &Need, device: u32) -> bool {
        need.amounts.iter().all(|&(dimension, amount)| amount <= self.free.get(dimension))
            && self.shared.fits_on(self.free.get(GPUS), need.ranked[GPUS], device)
    }

    /// Whether this resource is one that the job does not find enough of.
    pub fn lacks(&self, need: &Need, dimension: usize) -> bool {
        let Some(&(_, wanted)) = need.amounts.iter().find(|&&(its, _)| its == dimension) else { return false };
        wanted > self.free.get(dimension)
            || dimension == GPUS && self.shared.tightest(self.free.get(GPUS), wanted).is_none()
    }

    /// How many such jobs fit, up to a number that no gang reaches.
    pub fn count(&self, need: &Need) -> usize {
        let each = need.amounts.iter().map(|&(dimension, amount)| match dimension {
            GPUS => self.shared.count(self.free.get(GPUS), amount),
            _ => self.free.get(dimension) / amount,
        });
        each.fold(1 << 24, i64::min).max(0) as usize
    }

    pub fn take(&mut self, need: &Need, device: u32) {
        self.change(&need.amounts, -1);
        self.shared.change(device, need.ranked[GPUS]);
    }

    pub fn give_back(&mut self, need: &Need, device: u32) {
        self.change(&need.amounts, 1);
        self.shared.change(device, -need.ranked[GPUS]);
    }
}
