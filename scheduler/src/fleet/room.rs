//! The free resources of one node, and whether a job fits in them.
//!
//! A job may ask for a part of one GPU. Such parts are tracked for each device, since a part cannot span two devices
//! and a whole GPU needs a device that nobody shares. A shared device has a number from 1, and 0 stands for none.

use muster_model::devices::SharedGpus;
use muster_model::matching;
use muster_proto::v1::HostPort;

use crate::indexes::ResourceIndex;
use crate::resources::{GPU_INDEX, ResourceList, ResourceVector, amount_in};
use crate::shapes::IndexedShape;

/// The pod slots of a node that states no limit.
pub const UNLIMITED_SLOTS: i64 = 1 << 40;

/// What is free on a node.
#[derive(Clone, Default)]
pub struct Room {
    /// An amount is negative where a node shrank or left under its runs.
    pub free: ResourceVector<i64>,
    pub shared_gpus: SharedGpus,
    /// How many more pods the node may run. Every run takes a slot, also one that did not have to wait for it.
    pub pod_slots: i64,
    /// The ports that runs hold, in an order that depends on history.
    held_ports: Vec<HostPort>,
}

impl Room {
    /// The room of a node on which nothing runs. Pod slots are left out, since no job is rejected for lack of them.
    pub fn of_empty_node(capacity: &ResourceList) -> Self {
        let mut room = Self { pod_slots: UNLIMITED_SLOTS, ..Self::default() };
        room.add(capacity, 1);
        room
    }

    /// Adds the amounts if `sign` is 1, and subtracts them if it is -1.
    pub fn add(&mut self, amounts: &ResourceList, sign: i64) {
        for &(resource, amount) in amounts {
            *self.free.get_mut(resource) += sign * amount;
        }
    }

    fn has_amounts(&self, shape: &IndexedShape) -> bool {
        shape.requests.iter().all(|&(resource, amount)| amount <= self.free.get(resource))
            && !self.lacks_pod_slot(shape)
            && self.taken_port(shape).is_none()
    }

    /// Returns the first of the job's host ports that a run holds.
    #[inline]
    pub fn taken_port<'a>(&self, shape: &'a IndexedShape) -> Option<&'a HostPort> {
        if !shape.has_host_ports {
            return None;
        }
        let is_taken = |wanted: &&HostPort| self.held_ports.iter().any(|held| matching::ports_conflict(wanted, held));
        matching::host_ports(&shape.spec).iter().find(is_taken)
    }

    pub fn lacks_pod_slot(&self, shape: &IndexedShape) -> bool {
        self.pod_slots <= 0 && shape.spec.needs_pod_slot
    }

    /// If the job fits, returns the fullest shared GPU that takes it, or 0 if it needs none.
    pub fn device_for(&self, shape: &IndexedShape) -> Option<u32> {
        if !self.has_amounts(shape) {
            return None;
        }
        match shape.primary[GPU_INDEX] {
            0 => Some(0),
            gpus => self.shared_gpus.best_fit(self.free.get(GPU_INDEX), gpus),
        }
    }

    pub fn fits(&self, shape: &IndexedShape) -> bool {
        self.device_for(shape).is_some()
    }

    /// Whether the job fits with its part of a GPU on this device.
    pub fn fits_on(&self, shape: &IndexedShape, device: u32) -> bool {
        self.has_amounts(shape) && self.shared_gpus.fits_on(self.free.get(GPU_INDEX), shape.primary[GPU_INDEX], device)
    }

    /// Whether the job finds too little of this resource.
    pub fn lacks(&self, shape: &IndexedShape, resource: ResourceIndex) -> bool {
        let Some(wanted) = amount_in(&shape.requests, resource) else { return false };
        let free = self.free.get(resource);
        wanted > free || (resource == GPU_INDEX && self.shared_gpus.best_fit(free, wanted).is_none())
    }

    /// How many jobs of this shape fit, up to a number that no gang reaches.
    pub fn count_fitting(&self, shape: &IndexedShape) -> usize {
        let by_resource = shape.requests.iter().map(|&(resource, amount)| match resource {
            GPU_INDEX => self.shared_gpus.count(self.free.get(GPU_INDEX), amount),
            _ => self.free.get(resource) / amount,
        });
        let by_slots = shape.spec.needs_pod_slot.then_some(self.pod_slots);
        let by_ports = shape.has_host_ports.then(|| i64::from(self.taken_port(shape).is_none()));
        by_resource.chain(by_slots).chain(by_ports).fold(1 << 24, i64::min).max(0) as usize
    }

    pub fn allocate(&mut self, shape: &IndexedShape, device: u32) {
        self.add(&shape.requests, -1);
        self.pod_slots -= 1;
        if shape.has_host_ports {
            self.held_ports.extend_from_slice(matching::host_ports(&shape.spec));
        }
        self.shared_gpus.change(device, shape.primary[GPU_INDEX]);
    }

    pub fn release(&mut self, shape: &IndexedShape, device: u32) {
        self.add(&shape.requests, 1);
        self.pod_slots += 1;
        if shape.has_host_ports {
            for port in matching::host_ports(&shape.spec) {
                let index = self.held_ports.iter().position(|held| held == port).expect("a run holds its ports");
                self.held_ports.swap_remove(index);
            }
        }
        self.shared_gpus.change(device, -shape.primary[GPU_INDEX]);
    }
}
