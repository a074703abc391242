//! What there is to give out, and who has it.
//!
//! A run is counted in several places: on its node, in its queue's share of a pool, among the pool's preemptible runs,
//! and against its queue's quota. [`ResourceLedger::add_run`] and [`ResourceLedger::remove_run`] keep them in step,
//! both for the runs that the journal reports and for those that a round books tentatively.

use std::sync::Arc;

use foldhash::HashMap;
use muster_model::change::{FleetHistory, LiveRun, NodeState};
use muster_model::job::NodeId;
use muster_model::rate_limit::TokenBucket;
use muster_model::usage::UsageHistory;
use muster_model::{JobId, RunId, Time, node};
use muster_proto::v1::{Config, lease};

use crate::fleet::{FleetView, NodeInfo};
use crate::indexes::{PoolIndex, PriorityClassIndex, QueueIndex, ResourceIndex};
use crate::neighbours::{NeighbourRules, PodCensus};
use crate::placed_run::PlacedRun;
use crate::pools::PoolViews;
use crate::queues::QueueViews;
use crate::quotas::QuotaView;
use crate::resources::ResourceVector;
use crate::routes::PoolRoutes;
use crate::shapes::{IndexedShape, IndexedShapes, ShapeKey};
use crate::shares::Cost;

/// The nodes, pools, queues and quotas, with the runs that use them and the settings that govern them.
#[derive(Default)]
pub struct ResourceLedger {
    pub config: Arc<Config>,
    /// Whether the configuration limits how much of a pool any queue may have.
    pub config_has_queue_limits: bool,
    pub queues: QueueViews,
    pub quotas: QuotaView,
    pub pools: PoolViews,
    pub fleet: FleetView,
    pub census: PodCensus,
    pub shapes: IndexedShapes,
    pub fleet_history: FleetHistory,
    /// How many nodes show that the fleet may soon hold jobs that it cannot hold now, such as those of an autoscaler.
    pub changing_nodes: i128,
    /// The state of the rate limit on all queues together.
    pub overall_token_bucket: TokenBucket,
    /// Rises whenever a node, a queue, a quota or the configuration changes.
    pub version: u64,
    refreshed_version: u64,
    route_cache: HashMap<ShapeInPool, Arc<PoolRoutes>>,
}

/// A key for what is remembered about one shape in one pool.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ShapeInPool {
    pub shape: ShapeKey,
    pub pool: PoolIndex,
}

impl ResourceLedger {
    /// Marks everything that is derived from the nodes and the settings as out of date.
    pub fn invalidate(&mut self) {
        self.version += 1;
    }

    /// Works out again whatever is out of date. Call this before reading the ledger.
    pub fn refresh(&mut self) {
        self.census.sweep();
        if self.shapes.is_sweep_due() {
            // The caches refer to shapes, and would keep them from being swept.
            self.clear_shape_caches();
            self.shapes.sweep();
        }
        if self.refreshed_version == self.version && !self.pools.has_new() {
            return;
        }
        self.refreshed_version = self.version;
        self.clear_shape_caches();
        let config = &self.config;
        self.quotas.refresh(config, &mut self.queues, &mut self.shapes, self.fleet.runs());
        self.pools.refresh(config, &mut self.shapes.resources);
        self.config_has_queue_limits =
            config.pools.iter().any(|pool| !pool.maximum_resource_fraction_per_queue.is_empty())
                || config.priority_classes.values().any(|class| !class.maximum_resource_fraction_per_queue.is_empty());
    }

    fn clear_shape_caches(&mut self) {
        self.route_cache = HashMap::default();
        self.fleet.clear_search_cache();
        self.census.clear_domains();
        self.quotas.clear_flavor_cache();
    }

    pub fn set_config(&mut self, config: Arc<Config>) {
        self.config = config;
        self.quotas.invalidate();
        self.invalidate();
    }

    /// Adds or replaces a node, or removes it if there is no state.
    pub fn set_node(&mut self, id: NodeId, state: Option<&NodeState>) {
        let info = state.map(|state| NodeInfo {
            state: state.clone(),
            pool: self.pools.intern(&state.place.pool),
            capacity: self.shapes.resource_list(&state.node.capacity),
            leaves_at: state.leaves_at(),
            seconds_left: None,
        });
        if let Some(info) = &info {
            self.count_capacity(info, 1);
        }
        if let Some(previous) = self.fleet.replace_info(id, info) {
            self.count_capacity(&previous, -1);
        }
        self.invalidate();
    }

    fn count_capacity(&mut self, node: &NodeInfo, sign: i128) {
        let is_changing = node.leaves_at.is_some() || node::shows_changing_fleet(&node.state.node);
        self.changing_nodes += if is_changing { sign } else { 0 };
        let pool = &mut self.pools[node.pool];
        pool.listed_capacity.add(&node.capacity, sign);
        pool.schedulable_capacity.add(&node.capacity, if node.state.takes_jobs() { sign } else { 0 });
    }

    pub fn set_usage_history(&mut self, pool: &str, queue: &str, history: &UsageHistory) {
        let pool = self.pools.intern(pool);
        let queue = self.queues.intern(queue);
        let mut excess = ResourceVector::default();
        for (name, &amount) in &history.excess {
            *excess.get_mut(self.shapes.resources.intern(name)) = amount;
        }
        self.pools[pool].shares.set_past_use(queue, history.at, excess);
    }

    /// Turns the names in a run that the fold has reported into indexes.
    pub fn index_run(&mut self, run: &LiveRun) -> PlacedRun {
        PlacedRun {
            id: run.id,
            node: run.place.id,
            queue: self.queues.intern(&run.queue),
            pool: self.pools.intern(run.pool()),
            node_pool: self.pools.intern(&run.place.pool),
            shape: self.shapes.intern(run.shape_id, &run.shape),
            leased: run.leased,
            device: run.device,
            gang: run.gang,
            is_backfill: run.reason == lease::Reason::PreemptibleBackfill,
            is_tentative: false,
            submitted: run.submitted,
            is_ready: run.is_ready,
        }
    }

    pub fn add_run(&mut self, run: PlacedRun) {
        self.pools[run.pool].shares.change_allocation(run.queue, &run.shape, 1);
        if run.is_preemptible() {
            self.pools[run.node_pool].add_preemptible(&run);
        }
        self.quotas.count_run(&run, 1);
        self.census.add_run(&run);
        self.fleet.add_run(run);
    }

    pub fn remove_run(&mut self, node: NodeId, id: RunId) -> PlacedRun {
        let run = self.fleet.remove_run(node, id);
        self.pools[run.pool].shares.change_allocation(run.queue, &run.shape, -1);
        if run.is_preemptible() {
            self.pools[run.node_pool].remove_preemptible(&run);
        }
        self.quotas.count_run(&run, -1);
        self.census.remove_run(&run);
        run
    }

    /// Returns what the job and the running pods demand of each other, or `None` if that is nothing.
    pub fn neighbour_rules(&mut self, job: JobId, shape: &IndexedShape) -> Option<NeighbourRules> {
        NeighbourRules::new(&mut self.census, &self.fleet, job, shape)
    }

    /// Returns the ways in which a job of this shape may run in the pool.
    pub fn routes(&mut self, shape: &Arc<IndexedShape>, pool: PoolIndex) -> Arc<PoolRoutes> {
        let key = ShapeInPool { shape: shape.key, pool };
        if let Some(routes) = self.route_cache.get(&key) {
            return routes.clone();
        }
        let routes = Arc::new(PoolRoutes::find(shape, pool, &self.config, &self.pools, &self.fleet, &mut self.shapes));
        self.route_cache.insert(key, routes.clone());
        routes
    }

    /// Whether some node that the pool may use could hold the job, if that node were empty.
    pub fn could_run_in(&mut self, shape: &Arc<IndexedShape>, pool: PoolIndex) -> bool {
        !self.routes(shape, pool).is_empty()
    }

    pub fn has_quota(&self, queue: QueueIndex) -> bool {
        self.quotas.tree.owner_of(queue).is_some()
    }

    /// The queue's cost in the pool, which is its share times its priority factor, if it also had `extra`.
    pub fn cost(&self, pool: PoolIndex, queue: QueueIndex, extra: &[(ResourceIndex, i64)]) -> Cost {
        self.pools[pool].shares.cost(queue, self.queues[queue].priority_factor, extra)
    }

    /// The cost that decides the queue's turn. Past use counts for this, but not for preemption, which would otherwise
    /// take turns for ever. A queue with quota costs nothing, since it is held to its quota instead.
    pub fn turn_cost(&self, pool: PoolIndex, queue: QueueIndex, extra: &[(ResourceIndex, i64)], now: Time) -> Cost {
        if self.has_quota(queue) {
            return 0;
        }
        let factor = self.queues[queue].priority_factor;
        self.pools[pool].shares.cost_with_past_use(queue, factor, extra, now, self.config.usage_half_life_seconds())
    }

    /// For how long a run of this priority class is safe from preemption.
    pub fn minimum_run_seconds(&self, class: PriorityClassIndex) -> u32 {
        let class = self.config.priority_classes.get(self.shapes.priority_classes.name(class));
        class.and_then(|class| class.minimum_run_time_seconds).unwrap_or(self.config.minimum_run_time_seconds())
    }

    /// When the run will have had its minimum run time.
    pub fn preemptible_from(&self, run: &PlacedRun) -> Time {
        run.leased.plus_seconds(self.minimum_run_seconds(run.shape.priority_class))
    }
}
