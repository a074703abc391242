//! Checks that no run starts on a node that has no room or no pod slot for it, with the audit's own arithmetic.
//!
//! This runs twice for each job. So resources go by numbers, and a shape's requests are looked up by name only once.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;
use muster_model::change::{LiveRun, NodeState};
use muster_model::job::{NodeId, ShapeId};
use muster_model::resources::{GPU, PODS};

/// Amounts are in thousandths.
const WHOLE_GPU: i64 = 1000;

/// The numbers of the two resources that have rules of their own.
const GPU_NUMBER: usize = 0;
const PODS_NUMBER: usize = 1;

const MAX_SHAPES_CACHED: usize = 65_536;

/// What each node has, and what its live runs hold.
pub struct NodeAccounts {
    nodes: HashMap<NodeId, AuditedNode>,
    resource_numbers: HashMap<String, usize>,
    demands: HashMap<ShapeId, Rc<RunDemand>>,
}

#[derive(Default)]
struct AuditedNode {
    /// This is `None` once the node has been removed.
    state: Option<NodeState>,
    /// These are in no order. A node has few resources, so a search is quick.
    resources: Vec<ResourceAccount>,
    run_count: u64,
    /// The thousandths in use of all whole GPUs, and of each GPU that runs share, numbered from 1.
    whole_gpu_use: i64,
    shared_gpu_use: BTreeMap<u32, i64>,
}

struct ResourceAccount {
    number: usize,
    capacity: i64,
    used: i128,
}

/// What a run of one shape takes.
struct RunDemand {
    /// Each resource's number, with the amount.
    amounts: Vec<(usize, i64)>,
    gpu: i64,
    needs_pod_slot: bool,
}

impl Default for NodeAccounts {
    fn default() -> Self {
        let resource_numbers = [(GPU.into(), GPU_NUMBER), (PODS.into(), PODS_NUMBER)].into_iter().collect();
        Self { nodes: HashMap::default(), resource_numbers, demands: HashMap::default() }
    }
}

impl NodeAccounts {
    /// Gives the node a new state, or with `None` removes it. Returns the state that it had.
    pub fn replace_node(&mut self, id: NodeId, state: Option<&NodeState>) -> Option<NodeState> {
        let capacities = state.map(|state| self.numbered(&state.node.capacity)).unwrap_or_default();
        let node = self.nodes.entry(id).or_default();
        node.resources.iter_mut().for_each(|account| account.capacity = 0);
        for (number, capacity) in capacities {
            node.account(number).capacity = capacity;
        }
        let old_state = std::mem::replace(&mut node.state, state.cloned());
        if node.is_gone() {
            self.nodes.remove(&id);
        }
        old_state
    }

    /// Counts the run, and says what is overfilled if anything that it asks for is.
    pub fn start_run(&mut self, run: &LiveRun) -> Result<(), String> {
        let demand = self.demand_of(run);
        let node = self.nodes.entry(run.place.id).or_default();
        node.count_run(&demand, run.device, 1);

        let name = &run.place.node;
        for &(number, _) in demand.amounts.iter().filter(|(_, amount)| *amount > 0) {
            let ResourceAccount { used, capacity, .. } = *node.account(number);
            if used > capacity.into() {
                let resource = self.resource_numbers.iter().find(|(_, known)| **known == number);
                let resource = resource.map_or("", |(name, _)| name);
                return Err(format!("node {name:?} then holds {used} thousandths of {resource}, and has {capacity}"));
            }
        }
        let slots = node.account(PODS_NUMBER).capacity;
        if demand.needs_pod_slot && slots > 0 && i128::from(node.run_count) * 1000 > slots.into() {
            return Err(format!("node {name:?} then has {} pods, and allows {}", node.run_count, slots / 1000));
        }
        if demand.gpu > 0 && !node.fits_gpus(demand.gpu, run.device) {
            return Err(format!("it does not fit the GPUs of node {name:?}, device by device"));
        }
        Ok(())
    }

    pub fn end_run(&mut self, run: &LiveRun) {
        let demand = self.demand_of(run);
        let node = self.nodes.entry(run.place.id).or_default();
        node.count_run(&demand, run.device, -1);
        if node.is_gone() {
            self.nodes.remove(&run.place.id);
        }
    }

    fn demand_of(&mut self, run: &LiveRun) -> Rc<RunDemand> {
        if let Some(demand) = self.demands.get(&run.shape_id) {
            return demand.clone();
        }
        if self.demands.len() >= MAX_SHAPES_CACHED {
            self.demands.clear();
        }
        let demand = Rc::new(RunDemand {
            amounts: self.numbered(&run.shape.requests),
            gpu: run.shape.requests.get(GPU).copied().unwrap_or(0),
            needs_pod_slot: run.shape.needs_pod_slot,
        });
        self.demands.insert(run.shape_id, demand.clone());
        demand
    }

    fn numbered(&mut self, amounts: &BTreeMap<String, i64>) -> Vec<(usize, i64)> {
        let with_number = |(resource, &amount): (&String, &i64)| {
            let next = self.resource_numbers.len();
            (*self.resource_numbers.entry(resource.clone()).or_insert(next), amount)
        };
        amounts.iter().map(with_number).collect()
    }
}

impl AuditedNode {
    /// A node that was removed is remembered until its last run has ended.
    fn is_gone(&self) -> bool {
        self.state.is_none() && self.run_count == 0
    }

    fn account(&mut self, number: usize) -> &mut ResourceAccount {
        let index = self.resources.iter().position(|account| account.number == number).unwrap_or_else(|| {
            self.resources.push(ResourceAccount { number, capacity: 0, used: 0 });
            self.resources.len() - 1
        });
        &mut self.resources[index]
    }

    /// `sign` is 1 for a run that starts, and -1 for one that ends.
    fn count_run(&mut self, demand: &RunDemand, device: u32, sign: i64) {
        self.run_count = self.run_count.saturating_add_signed(sign);
        for &(number, amount) in &demand.amounts {
            self.account(number).used += i128::from(sign) * i128::from(amount);
        }
        if device == 0 {
            self.whole_gpu_use += sign * demand.gpu;
        } else {
            *self.shared_gpu_use.entry(device).or_default() += sign * demand.gpu;
            self.shared_gpu_use.retain(|_, used| *used != 0);
        }
    }

    /// Whether a run that has been counted already fits, which wants so much of this device.
    fn fits_gpus(&mut self, wanted: i64, device: u32) -> bool {
        let is_on_shared_gpu = device > 0;
        let is_fraction = wanted < WHOLE_GPU;
        let is_gpu_overfilled = self.shared_gpu_use.get(&device).is_some_and(|&used| used > WHOLE_GPU);
        // A shared GPU is taken as a whole, however little of it is used.
        let taken = self.whole_gpu_use + self.shared_gpu_use.len() as i64 * WHOLE_GPU;
        is_on_shared_gpu == is_fraction && !is_gpu_overfilled && taken <= self.account(GPU_NUMBER).capacity
    }
}
