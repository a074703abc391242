//! The ways in which a job may run in a pool. Each is called a route, and there are three kinds:
//!
//! - at home, on the pool's nodes that the job tolerates anyway;
//! - away, on the pool's tainted nodes that the job's priority class lists in `awayNodeTypes`, at a lower priority;
//! - borrowed, on the nodes of another pool that this one lists in `awayPools`, below every job of that lender.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::Arc;

use muster_model::{admission, quantity, resources};
use muster_proto::v1::{self, AwayNodeType, Config, RequestCondition, Shape, Toleration};

use crate::fleet::{FleetView, NodeInfo};
use crate::indexes::PoolIndex;
use crate::neighbours::PodCensus;
use crate::pools::PoolViews;
use crate::shapes::{IndexedShape, IndexedShapes, with_tolerations};

/// This is added to a borrower's priority, which makes it negative and so puts it below every job of the lender.
const BORROWER_PRIORITY_OFFSET: i32 = i32::MIN;

/// One way for a job to run in a pool.
#[derive(Clone)]
pub struct PoolRoute {
    /// The job's shape with the tolerations and the priority that its run would have.
    pub shape: Arc<IndexedShape>,
    /// While the fleet has PreferNoSchedule taints: the shape with which free room is looked for first.
    pub heeding_soft_taints: Option<Arc<IndexedShape>>,
    /// The pool whose nodes the route leads to.
    pub node_pool: PoolIndex,
    /// Whether the nodes are away or borrowed ones.
    pub is_away: bool,
}

impl PoolRoute {
    /// Whether other pods' labels or any preferences bear on the choice among the nodes that have room.
    #[inline]
    pub fn is_particular(&self, census: &PodCensus) -> bool {
        census.concerns(&self.shape) || self.shape.has_preferences || self.heeding_soft_taints.is_some()
    }

    /// Whether the route leads to this node, leaving aside the node's size and what runs there.
    pub fn allows(&self, node: &NodeInfo) -> bool {
        node.allows(&self.shape, self.node_pool)
    }
}

/// A shape's routes in one pool, in the order in which they are tried. Each leads to at least one node that could hold
/// the job if it were empty.
#[derive(Default)]
pub struct PoolRoutes {
    /// The routes to the pool's own nodes.
    pub own: Vec<PoolRoute>,
    pub borrowed: Vec<PoolRoute>,
}

impl PoolRoutes {
    pub fn find(
        shape: &Arc<IndexedShape>,
        pool: PoolIndex,
        config: &Config,
        pools: &PoolViews,
        fleet: &FleetView,
        shapes: &mut IndexedShapes,
    ) -> Self {
        let settings = &pools[pool].settings;
        let lenders = &pools[pool].lenders;
        let home = home_shape(&shape.spec, settings);
        let may_go_away = home.preemptible && !settings.disable_away_scheduling;
        let away: Vec<_> = match config.priority_classes.get(&home.priority_class) {
            Some(class) if may_go_away => {
                class.away_node_types.iter().filter_map(|entry| away_shape(config, &home, entry)).collect()
            }
            _ => Vec::new(),
        };

        let mut route = |spec: &Shape, node_pool, is_away| {
            let shape = if *spec == *shape.spec { shape.clone() } else { shapes.variant(shape, spec.clone()) };
            // A job that has met an obstacle must be free to leave it, even for a node with such a taint.
            let heeds = fleet.has_soft_taints() && spec.obstructed.is_empty();
            let heeding_soft_taints = heeds.then(|| shapes.heeding_soft_taints(&shape));
            fleet.could_hold(&shape, node_pool).then_some(PoolRoute { shape, heeding_soft_taints, node_pool, is_away })
        };
        let mut routes = Self::default();
        let at_home = route(&home, pool, false);
        // A job belongs to the pools where it could run at home, and to those that borrow. Otherwise the lender would
        // take it as one of its own.
        if at_home.is_some() || !lenders.is_empty() {
            if !settings.disable_home_scheduling {
                routes.own.extend(at_home);
            }
            routes.own.extend(away.iter().filter_map(|spec| route(spec, pool, true)));
        }
        if may_go_away && !lenders.is_empty() {
            for spec in [&*home].into_iter().chain(&away) {
                let priority = spec.priority.max(0) + BORROWER_PRIORITY_OFFSET;
                let borrower = Shape { priority, borrowing_pool: settings.name.clone(), ..spec.clone() };
                routes.borrowed.extend(lenders.iter().filter_map(|&lender| route(&borrower, lender, true)));
            }
        }
        routes
    }

    pub fn is_empty(&self) -> bool {
        self.own.is_empty() && self.borrowed.is_empty()
    }
}

/// Returns the job's shape with the tolerations that the pool gives all its jobs.
pub fn home_shape<'a>(spec: &'a Shape, settings: &v1::Pool) -> Cow<'a, Shape> {
    let defaults = settings.job_defaults.clone().unwrap_or_default();
    let tolerations = admission::tolerations(defaults.tolerations);
    if tolerations.is_empty() { Cow::Borrowed(spec) } else { Cow::Owned(with_tolerations(spec, tolerations)) }
}

/// Returns the shape that tolerates the entry's node types, or `None` if none of those types is for this job.
fn away_shape(config: &Config, home: &Shape, entry: &AwayNodeType) -> Option<Shape> {
    let chosen =
        entry.node_types.iter().filter(|choice| choice.conditions.iter().all(|condition| meets(home, condition)));
    let names: Vec<_> = chosen.map(|choice| &choice.name).chain([&entry.well_known_node_type_name]).collect();
    let node_types: Vec<_> = config.well_known_node_types.iter().filter(|known| names.contains(&&known.name)).collect();
    if node_types.is_empty() {
        return None;
    }
    let tolerations = node_types.into_iter().flat_map(|node_type| &node_type.taints).map(|taint| Toleration {
        key: taint.key.clone(),
        any_value: taint.value == "*",
        value: if taint.value == "*" { String::new() } else { taint.value.clone() },
        effect: taint.effect.clone(),
    });
    Some(Shape { priority: entry.priority.min(home.priority), ..with_tolerations(home, tolerations) })
}

fn meets(spec: &Shape, condition: &RequestCondition) -> bool {
    let bound = condition.value.as_ref().and_then(|value| quantity::parse_request(value.string()).ok()).unwrap_or(0);
    let true_operator = match resources::amount(&spec.requests, &condition.resource).cmp(&bound) {
        Ordering::Less => "<",
        Ordering::Equal => "==",
        Ordering::Greater => ">",
    };
    condition.operator == true_operator
}
