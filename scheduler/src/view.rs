use std::collections::BTreeMap;

use foldhash::HashMap;
use muster_model::Name;
use muster_model::change::{self, Change, LiveRun, NodeState};
use muster_model::job::{NodeId, ShapeId};

use crate::fleet::{Fleet, Offer, PoolSlot, Tenant};
use crate::lanes::Lane;
use crate::needs::Needs;
use crate::shares::{self, QueueSlot, Shares};

/// The live state, arranged for a round. It starts empty and is built from changes.
#[derive(Default)]
pub struct View {
    pub(crate) max_decisions: usize,
    /// Only queues that have queued jobs, so that idle ones cost a round nothing.
    pub(crate) waiting: BTreeMap<Name, BTreeMap<ShapeId, Lane>>,
    pub(crate) queues: Queues,
    pub(crate) pool_slots: BTreeMap<Name, PoolSlot>,
    pub(crate) pools: Vec<Shares>,
    pub(crate) fleet: Fleet,
    needs: Needs,
}

#[derive(Default)]
pub(crate) struct Queues {
    slots: HashMap<Name, QueueSlot>,
    settings: Vec<QueueSettings>,
}

#[derive(Clone, Copy)]
pub(crate) struct QueueSettings {
    pub factor: u64,
    /// The queue exists and is not cordoned.
    pub starts_jobs: bool,
}

impl QueueSettings {
    const ABSENT: Self = Self { factor: 1000, starts_jobs: false };
}

impl Queues {
    pub fn slot(&mut self, name: &str) -> QueueSlot {
        self.slots.get(name).copied().unwrap_or_else(|| {
            self.settings.push(QueueSettings::ABSENT);
            *self.slots.entry(name.into()).or_insert(self.settings.len() - 1)
        })
    }

    pub fn settings(&self, slot: QueueSlot) -> QueueSettings {
        self.settings[slot]
    }

    fn set(&mut self, name: &str, settings: QueueSettings) {
        let slot = self.slot(name);
        self.settings[slot] = settings;
    }
}

impl View {
    /// Whether any job is queued. If none is, a round would decide nothing.
    pub fn has_queued_jobs(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// For a cold start: the lane has this many jobs, which rounds will page in.
    pub fn load_lane(&mut self, lane: &change::Lane, queued: u64) {
        let need = self.needs.of(lane.shape_id, &lane.shape).clone();
        self.waiting.entry(lane.queue.clone()).or_default().insert(lane.shape_id, Lane::new(need, queued));
    }

    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Config(config) => self.max_decisions = config.max_decisions_per_round() as usize,
            Change::QueuePut(queue) => {
                let factor = shares::factor_from(queue.priority_factor);
                self.queues.set(&queue.name, QueueSettings { factor, starts_jobs: !queue.cordoned });
            }
            Change::QueueDeleted(name) => self.queues.set(name, QueueSettings::ABSENT),
            Change::NodePut(state) => self.set_node(state.place.id, Some(state).filter(|state| state.takes_jobs())),
            Change::NodeRemoved(place) => self.set_node(place.id, None),
            Change::Queued { lane, first, count } => {
                if self.needs.sweep() {
                    self.fleet.forget_searches();
                }
                let lanes = self.waiting.entry(lane.queue.clone()).or_default();
                let new_lane = || Lane::new(self.needs.of(lane.shape_id, &lane.shape).clone(), 0);
                let lane = lanes.entry(lane.shape_id).or_insert_with(new_lane);
                (0..*count).for_each(|offset| lane.add(first.plus(offset)));
            }
            Change::Dequeued { queue, shape, ticket } => {
                let lanes = self.waiting.get_mut(queue).expect("a queued job's queue is waiting");
                let lane = lanes.get_mut(shape).expect("a queued job has a lane");
                lane.remove(*ticket);
                if lane.is_empty() && lanes.remove(shape).is_some() && lanes.is_empty() {
                    self.waiting.remove(queue);
                }
            }
            Change::RunStarted(run) => self.start_run(run),
            Change::RunEnded(run) => self.end_run(run),
        }
    }

    fn pool_slot(&mut self, name: &Name) -> PoolSlot {
        self.pool_slots.get(name).copied().unwrap_or_else(|| {
            self.pools.push(Shares::default());
            *self.pool_slots.entry(name.clone()).or_insert(self.pools.len() - 1)
        })
    }

    fn set_node(&mut self, id: NodeId, state: Option<&NodeState>) {
        let offer = state.map(|state| Offer {
            state: state.clone(),
            pool: self.pool_slot(&state.place.pool),
            capacity: self.needs.sparse(&state.node.capacity),
        });
        if let Some(offer) = &offer {
            self.pools[offer.pool].change_total(&offer.capacity, 1);
        }
        if let Some(before) = self.fleet.set_offer(id, offer) {
            self.pools[before.pool].change_total(&before.capacity, -1);
        }
    }

    fn start_run(&mut self, run: &LiveRun) {
        let (queue, pool) = (self.queues.slot(&run.queue), self.pool_slot(&run.place.pool));
        let need = self.needs.of(run.shape_id, &run.shape);
        self.pools[pool].change_allocation(queue, &need.amounts, 1);
        self.fleet.occupy(run.place.id, need);
        if run.shape.preemptible {
            self.fleet
                .add_tenant(run.place.id, Tenant { run: run.id, queue, pool, need: need.clone(), leased: run.leased });
        }
    }

    fn end_run(&mut self, run: &LiveRun) {
        let (queue, pool) = (self.queues.slot(&run.queue), self.pool_slot(&run.place.pool));
        let need = self.needs.of(run.shape_id, &run.shape);
        if run.shape.preemptible {
            self.fleet.remove_tenant(run.place.id, run.id);
        }
        self.fleet.vacate(run.place.id, need);
        self.pools[pool].change_allocation(queue, &need.amounts, -1);
    }
}
