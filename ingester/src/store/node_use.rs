//! What live runs use of one node. This is never stored, but added up from the runs.

use muster_model::devices::SharedGpus;
use muster_model::resources::{self, Amounts, GPU};
use muster_model::{matching, node};
use muster_proto::v1::{HostPort, Shape};

/// The sum of the requests of a node's live runs. In each method, `shape` holds a run's requests, and `device` is the
/// GPU that the run shares with others, from 1, or 0 if it shares none.
#[derive(Clone, Debug, Default)]
pub struct NodeUse {
    pub allocated: Amounts,
    /// How much is taken of each GPU that runs share.
    pub shared_gpus: SharedGpus,
    pub runs: u32,
    held_ports: Vec<HostPort>,
}

impl NodeUse {
    pub fn add(&mut self, shape: &Shape, device: u32) {
        resources::add(&mut self.allocated, &shape.requests);
        self.shared_gpus.change(device, resources::amount(&shape.requests, GPU));
        self.runs += 1;
        self.held_ports.extend_from_slice(matching::host_ports(shape));
    }

    pub fn remove(&mut self, shape: &Shape, device: u32) {
        resources::subtract(&mut self.allocated, &shape.requests);
        self.shared_gpus.change(device, -resources::amount(&shape.requests, GPU));
        self.runs -= 1;
        for port in matching::host_ports(shape) {
            if let Some(index) = self.held_ports.iter().position(|held| held == port) {
                self.held_ports.swap_remove(index);
            }
        }
    }

    /// Whether one more run fits a node that has this capacity.
    pub fn has_room(&self, shape: &Shape, device: u32, capacity: &Amounts) -> bool {
        let gpus = |amounts| resources::amount(amounts, GPU);
        let is_taken = |port| self.held_ports.iter().any(|held| matching::ports_conflict(port, held));
        resources::fits(&shape.requests, &self.allocated, capacity)
            && (!shape.needs_pod_slot || node::pod_slots(capacity).is_none_or(|slots| i64::from(self.runs) < slots))
            && !matching::host_ports(shape).iter().any(is_taken)
            && self.shared_gpus.fits_on(gpus(capacity) - gpus(&self.allocated), gpus(&shape.requests), device)
    }
}
