//! Splits the fleet into domains, such as zones: the nodes that have the same value for one label, the topology key.

use std::sync::Arc;

use foldhash::HashMap;
use muster_model::job::NodeId;
use muster_model::matching;
use muster_model::node::HOSTNAME_LABEL;
use muster_proto::v1::SpreadConstraint;

use super::selector_table::NodeCounts;
use crate::fleet::{FleetView, NodeInfo};
use crate::shapes::{IndexedShape, ShapeKey};

/// The cache is emptied when it has so many entries, since each is as large as the fleet.
const MAX_CACHED: usize = 256;

/// Stands for one domain. The numbers depend on history, so their order must decide nothing.
pub type DomainIndex = usize;

/// A number for each domain where it is not zero.
pub type DomainCounts = HashMap<DomainIndex, i64>;

/// The domain of each node that is in one.
pub struct Domains {
    pub key: String,
    pub count: usize,
    by_node: HashMap<NodeId, DomainIndex>,
}

impl Domains {
    fn new(fleet: &FleetView, key: &str, is_eligible: impl Fn(&NodeInfo) -> bool) -> Self {
        let mut indexes = HashMap::default();
        let mut by_node = HashMap::default();
        for (_, info) in fleet.listed_nodes().filter(|(_, info)| is_eligible(info)) {
            let Some(value) = info.state.node.labels.get(key) else { continue };
            // Two clusters may each have a host of one name.
            let executor = (key == HOSTNAME_LABEL).then_some(&info.state.place.executor);
            let next = indexes.len();
            by_node.insert(info.state.place.id, *indexes.entry((executor, value)).or_insert(next));
        }
        Self { key: key.into(), count: indexes.len(), by_node }
    }

    pub fn of(&self, node: NodeId) -> Option<DomainIndex> {
        self.by_node.get(&node).copied()
    }

    /// Adds up the numbers of each domain's nodes.
    pub fn sum<'a>(&self, all: impl IntoIterator<Item = &'a NodeCounts>) -> DomainCounts {
        let mut sums = DomainCounts::default();
        for (&node, count) in all.into_iter().flatten() {
            if let Some(domain) = self.of(node) {
                *sums.entry(domain).or_default() += count;
            }
        }
        sums
    }
}

/// Keeps domains until a node joins, leaves or changes.
#[derive(Default)]
pub struct DomainCache(HashMap<DomainQuery, Arc<Domains>>);

#[derive(PartialEq, Eq, Hash)]
struct DomainQuery {
    key: String,
    /// For a spread constraint: its shape, and whether it is required.
    spread_of: Option<(ShapeKey, bool)>,
}

impl DomainCache {
    pub fn of_all_nodes(&mut self, fleet: &FleetView, key: &str) -> Arc<Domains> {
        self.get(DomainQuery { key: key.into(), spread_of: None }, || Domains::new(fleet, key, |_| true))
    }

    /// Returns the domains among which one of the shape's constraints spreads. As in Kubernetes, a node counts only if
    /// it has the keys of all the required constraints, or of all the preferred ones.
    pub fn for_spread(
        &mut self,
        fleet: &FleetView,
        shape: &IndexedShape,
        constraint: &SpreadConstraint,
        is_required: bool,
    ) -> Arc<Domains> {
        let key = topology_key(constraint);
        let all = if is_required { &shape.constraints().spread } else { &shape.constraints().preferred_spread };
        let is_eligible = |info: &NodeInfo| {
            all.iter().all(|each| info.state.node.labels.contains_key(topology_key(each)))
                && meets_policies(constraint, shape, info)
        };
        let query = DomainQuery { key: key.into(), spread_of: Some((shape.key, is_required)) };
        self.get(query, || Domains::new(fleet, key, is_eligible))
    }

    fn get(&mut self, query: DomainQuery, make: impl FnOnce() -> Domains) -> Arc<Domains> {
        if self.0.len() >= MAX_CACHED {
            self.0.clear();
        }
        self.0.entry(query).or_insert_with(|| Arc::new(make())).clone()
    }
}

fn topology_key(constraint: &SpreadConstraint) -> &str {
    constraint.term.as_ref().map_or("", |term| &term.topology_key)
}

/// In Kubernetes, a node that is cordoned or not ready has a taint for that.
fn meets_policies(constraint: &SpreadConstraint, shape: &IndexedShape, info: &NodeInfo) -> bool {
    let spec = &*shape.spec;
    let node = &info.state.node;
    let is_selected = || {
        matching::selects(spec, node)
            && shape.allows_executor(&info.state)
            && (spec.affinity.is_empty() || spec.affinity.iter().any(|term| matching::term_holds(term, node)))
    };
    let is_tolerated = || info.state.takes_jobs() && matching::barring_taint(spec, node).is_none();
    (constraint.ignores_node_affinity || is_selected()) && (!constraint.honors_taints || is_tolerated())
}
