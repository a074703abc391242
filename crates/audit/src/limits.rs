//! Checks that a round keeps to the limits on what a pool, a queue or a queue's priority class may hold. The code is
//! the audit's own, and shares nothing with the scheduler.
//!
//! A queue's limits are fractions of a pool, which is a group of nodes. A pool itself is limited only in its floating
//! resources, such as licences, which belong to no node.
//!
//! A limit binds a round as of the state that it read. The fleet may have shrunk by the time that the round lands, and
//! no limit ends a run.

use std::sync::Arc;

use foldhash::HashMap;
use muster_ingester::Snapshot;
use muster_model::change::{Change, NodeState};
use muster_model::{JobId, Name, RunId, quantity};
use muster_proto::api::Queue;
use muster_proto::v1::decision::Action;
use muster_proto::v1::{Config, NodeName, Round, Shape};
use muster_replay::Error;

use crate::report::Discrepancy;
use crate::sums::ResourceSums;

/// The scheduler keeps a fraction to nine places, so it may pass the exact limit by this much.
const FRACTION_TOLERANCE: f64 = 1e-9;

/// Which pool each node is in, and how much each pool has.
#[derive(Clone, Default)]
pub struct PoolCapacities {
    pool_by_node: HashMap<QualifiedNodeName, Name>,
    /// Only the nodes that take jobs count.
    total_by_pool: HashMap<Name, ResourceSums>,
}

/// A node's name is unique only within its executor.
#[derive(Clone, PartialEq, Eq, Hash)]
struct QualifiedNodeName {
    executor: Name,
    node: Name,
}

impl QualifiedNodeName {
    fn from_state(state: &NodeState) -> Self {
        Self { executor: state.place.executor.clone(), node: state.place.node.clone() }
    }
}

impl PoolCapacities {
    pub fn add_node(&mut self, state: &NodeState) {
        self.pool_by_node.insert(QualifiedNodeName::from_state(state), state.place.pool.clone());
        self.count_capacity(state, 1);
    }

    pub fn remove_node(&mut self, state: &NodeState) {
        self.pool_by_node.remove(&QualifiedNodeName::from_state(state));
        self.count_capacity(state, -1);
    }

    fn count_capacity(&mut self, state: &NodeState, sign: i128) {
        let NodeState { place, node, cordoned, executor_cordoned, executor_silent, .. } = state;
        if !(node.unschedulable || *cordoned || *executor_cordoned || *executor_silent) {
            self.total_by_pool.entry(place.pool.clone()).or_default().add(&node.capacity, sign);
        }
    }

    fn pool_of(&self, node: &NodeName) -> Option<&Name> {
        self.pool_by_node.get(&QualifiedNodeName { executor: (*node.executor).into(), node: (*node.name).into() })
    }

    /// How much of a resource the pool's jobs can reach, which includes the nodes that it may borrow from other pools.
    fn reachable_total(&self, config: &Config, pool: &str, resource: &str) -> i128 {
        let settings = config.pools.iter().filter(|settings| settings.name == pool);
        let lenders = settings.flat_map(|settings| &settings.away_pools).map(String::as_str);
        lenders.chain([pool]).filter_map(|pool| self.total_by_pool.get(pool)).map(|sums| sums.get(resource)).sum()
    }
}

/// The runs that one limit applies to.
#[derive(Clone, PartialEq, Eq, Hash)]
enum LimitScope {
    Pool { pool: Name },
    Queue { pool: Name, queue: Name },
    PriorityClass { pool: Name, queue: Name, class: Name },
}

impl LimitScope {
    /// The three scopes that a run counts in. A run on a borrowed node counts in the pool that borrows it.
    fn all_for_run(node_pool: &Name, queue: &Name, shape: &Shape) -> [Self; 3] {
        let pool: Name =
            if shape.borrowing_pool.is_empty() { node_pool.clone() } else { shape.borrowing_pool.as_str().into() };
        [
            Self::Pool { pool: pool.clone() },
            Self::Queue { pool: pool.clone(), queue: queue.clone() },
            Self::PriorityClass { pool, queue: queue.clone(), class: shape.priority_class.as_str().into() },
        ]
    }

    fn pool(&self) -> &str {
        let (Self::Pool { pool } | Self::Queue { pool, .. } | Self::PriorityClass { pool, .. }) = self;
        pool
    }

    fn describe(&self) -> String {
        match self {
            Self::Pool { .. } => "the pool".into(),
            Self::Queue { queue, .. } => format!("queue {queue:?}"),
            Self::PriorityClass { queue, class, .. } => format!("class {class:?} of queue {queue:?}"),
        }
    }
}

/// What the runs of each pool, queue and priority class hold.
#[derive(Clone, Default)]
pub struct Allocations(HashMap<LimitScope, ResourceSums>);

impl Allocations {
    /// Counts so many runs with the requests of `shape`. A negative number takes them away.
    pub fn add(&mut self, node_pool: &Name, queue: &Name, shape: &Shape, runs: i128) {
        for scope in LimitScope::all_for_run(node_pool, queue, shape) {
            let sums = self.0.entry(scope).or_default();
            sums.add(&shape.requests, runs);
            sums.add(&shape.floating, runs);
        }
    }

    fn get(&self, scope: &LimitScope, resource: &str) -> i128 {
        self.0.get(scope).map_or(0, |sums| sums.get(resource))
    }
}

/// Checks the rounds that were decided on one state against that state's limits.
pub struct LimitChecker {
    state: Arc<Snapshot>,
    capacities: Arc<PoolCapacities>,
    /// What was held in `state`, less what is held now. Keeping the difference, and not a copy, makes a check cost what
    /// has changed and not all that runs.
    correction: Allocations,
}

impl LimitChecker {
    pub fn new(state: Arc<Snapshot>, capacities: Arc<PoolCapacities>) -> Self {
        Self { state, capacities, correction: Allocations::default() }
    }

    /// Takes in the changes of a batch of records that came after the checker's state.
    pub fn follow(&mut self, changes: &[Change]) {
        for change in changes {
            match change {
                Change::RunStarted(run) => self.correction.add(&run.place.pool, &run.queue, &run.shape, -1),
                Change::RunEnded(run) => self.correction.add(&run.place.pool, &run.queue, &run.shape, 1),
                _ => {}
            }
        }
    }

    /// Goes through the round's decisions in order, and returns the first lease that passes a limit. What the fold
    /// would refuse anyway is skipped. `current` is what the live runs hold just before the round lands.
    pub fn check_round(&self, round: &Round, current: &Allocations) -> Result<Option<Discrepancy>, Error> {
        let actions = || round.decisions.iter().filter_map(|decision| decision.action.as_ref());
        let jobs = self.state.jobs(actions().filter_map(job_of).collect())?;
        let node_pools: Vec<_> = round.nodes.iter().map(|node| self.capacities.pool_of(node)).collect();
        let mut read_shape = self.state.shape_reader();
        let mut queues = HashMap::default();
        // Added to `current`, this gives what is held in the checker's state after the decisions so far.
        let mut adjustment = self.correction.clone();

        for action in actions() {
            let Some(job) = job_of(action) else { continue };
            let Ok(index) = jobs.binary_search_by_key(&job, |listed| listed.id) else { continue };
            let listed = &jobs[index];
            match (action, listed.job.live_run()) {
                (Action::Preemption(_), Some(run)) => {
                    adjustment.add(&run.place.pool, &listed.queue, &*read_shape(run.shape)?, -1)
                }
                (Action::Lease(lease), _) => {
                    let job_shape = read_shape(listed.job.shape)?;
                    let Some(Some(pool)) = node_pools.get(lease.node as usize) else { continue };
                    // A lease counts the round's shapes from 1. With 0, the run has the shape of its job.
                    let lease_shape = lease.shape.checked_sub(1).and_then(|index| round.shapes.get(index as usize));
                    let shape = lease_shape.unwrap_or(&job_shape);
                    adjustment.add(pool, &listed.queue, shape, 1);

                    if !queues.contains_key(&listed.queue) {
                        queues.insert(listed.queue.clone(), self.state.queue(&listed.queue)?.unwrap_or_default());
                    }
                    let scopes = LimitScope::all_for_run(pool, &listed.queue, shape);
                    let held = |scope: &_, resource: &_| current.get(scope, resource) + adjustment.get(scope, resource);
                    if let Some(cause) = self.exceeded_limit(&scopes, &queues[&listed.queue], shape, held) {
                        return Ok(Some(Discrepancy::for_job(job, "limit", cause)));
                    }
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// Describes the first limit that is exceeded in one of the scopes, among the resources that `shape` asks for.
    fn exceeded_limit(
        &self,
        scopes: &[LimitScope],
        queue: &Queue,
        shape: &Shape,
        held: impl Fn(&LimitScope, &str) -> i128,
    ) -> Option<String> {
        let config = self.state.config.as_ref()?;
        for (resource, _) in shape.requests.iter().chain(&shape.floating).filter(|(_, amount)| **amount > 0) {
            for scope in scopes {
                let pool = scope.pool();
                let floating = floating_amount(config, pool, resource);
                let fraction = match scope {
                    LimitScope::Pool { .. } => floating.map(|_| 1.0),
                    LimitScope::Queue { .. } => queue.resource_limits.get(resource).copied(),
                    LimitScope::PriorityClass { class, .. } => class_fraction(config, queue, pool, class, resource),
                };
                let Some(fraction) = fraction else { continue };
                let total = floating.unwrap_or_else(|| self.capacities.reachable_total(config, pool, resource)) as f64;
                let held = held(scope, resource);
                if held as f64 > total * (fraction + FRACTION_TOLERANCE) {
                    let holder = scope.describe();
                    let allowed = (total * fraction).floor();
                    return Some(format!(
                        "in pool {pool:?}, {holder} then holds {held} thousandths of {resource}, and may hold {allowed}"
                    ));
                }
            }
        }
        None
    }
}

/// The job that a lease starts or a preemption stops.
fn job_of(action: &Action) -> Option<JobId> {
    match action {
        Action::Lease(lease) => lease.job.map(JobId::from),
        Action::Preemption(preemption) => preemption.run.map(|run| RunId::from(run).job()),
        _ => None,
    }
}

/// How much the pool has of a floating resource. Returns `None` if the resource does not float.
fn floating_amount(config: &Config, pool: &str, resource: &str) -> Option<i128> {
    let floating = config.floating_resources.iter().rfind(|floating| floating.name == resource)?;
    let given = floating.pools.iter().find(|entry| entry.name == pool).and_then(|entry| entry.quantity.as_ref());
    Some(given.and_then(|given| quantity::parse_capacity(given.string()).ok()).unwrap_or(0).into())
}

/// The fraction of the pool that a queue's jobs of one priority class may hold. The first of these that is set counts:
/// the queue's limit for this pool, the queue's for all pools, the pool's for all queues, and the class's own.
fn class_fraction(config: &Config, queue: &Queue, pool: &str, class: &str, resource: &str) -> Option<f64> {
    let of_queue = queue.resource_limits_by_priority_class_name.get(class);
    let of_queue_in_pool = of_queue.and_then(|limits| limits.maximum_resource_fraction_by_pool.get(pool));
    let pool_settings = config.pools.iter().find(|settings| settings.name == pool);
    let of_pool = pool_settings.and_then(|settings| settings.maximum_resource_fraction_per_queue.get(class));
    let layers = [
        of_queue_in_pool.map(|limits| &limits.maximum_resource_fraction),
        of_queue.map(|limits| &limits.maximum_resource_fraction),
        of_pool.map(|limits| &limits.maximum_resource_fraction),
        config.priority_classes.get(class).map(|class| &class.maximum_resource_fraction_per_queue),
    ];
    layers.into_iter().flatten().find_map(|fractions| fractions.get(resource).copied())
}
