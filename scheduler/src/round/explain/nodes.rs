//! Says which constraint rules out how many of a pool's nodes for a job. Each node counts once, under the first
//! constraint that applies.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_model::command::runtime::describe_affinity;
use muster_model::matching::{self, NodeMismatch};
use muster_model::resources::{self, PODS};
use muster_model::{JobId, quantity};
use muster_proto::v1::reason::Code;
use muster_proto::v1::{Reason, Shape};

use super::wording::{counted, reason};
use crate::fleet::{NodeInfo, NodeView, Room};
use crate::gangs::GangViews;
use crate::indexes::PoolIndex;
use crate::ledger::ResourceLedger;
use crate::neighbours::RuleKind;
use crate::round::bookings::Bookings;
use crate::routes::{PoolRoutes, home_shape};
use crate::shapes::IndexedShape;

/// What keeps a job off a node.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct NodeObstacle {
    code: Code,
    /// The label, taint, resource, port, executor or gang that the code is about, or nothing.
    subject: String,
}

impl NodeObstacle {
    fn new(code: Code, subject: &str) -> Self {
        Self { code, subject: subject.to_owned() }
    }
}

/// Returns the pools that have nodes of their own or borrow some, in the order in which a round visits them.
pub fn pools_with_nodes(ledger: &ResourceLedger) -> Vec<PoolIndex> {
    let has_nodes = |pool: &PoolIndex| ledger.fleet.listed_nodes().any(|(_, info)| info.pool == *pool);
    let pools = ledger.pools.order.iter().copied();
    pools.filter(|pool| has_nodes(pool) || ledger.pools[*pool].lenders.iter().any(has_nodes)).collect()
}

/// Counts the nodes that could not hold the job even if they were empty and took jobs.
pub fn nodes_ruled_out_for_good(
    ledger: &mut ResourceLedger,
    pool: PoolIndex,
    shape: &Arc<IndexedShape>,
) -> Vec<Reason> {
    let routes = ledger.routes(shape, pool);
    count_obstacles(ledger, pool, shape, &routes, |_, _| None)
}

/// Counts the nodes that cannot take the job as things stand.
pub fn nodes_ruled_out_now(
    bookings: &mut Bookings,
    gangs: &GangViews,
    pool: PoolIndex,
    job: JobId,
    shape: &Arc<IndexedShape>,
) -> Vec<Reason> {
    let routes = bookings.ledger.routes(shape, pool);
    let first_route = routes.own.iter().chain(&routes.borrowed).next();
    let neighbours = first_route.and_then(|route| bookings.ledger.neighbour_rules(job, &route.shape));
    let ledger = &*bookings.ledger;
    count_obstacles(ledger, pool, shape, &routes, |node, info| {
        let state = &info.state;
        if state.executor_silent {
            Some(NodeObstacle::new(Code::NodesSilent, &state.place.executor))
        } else if !state.takes_jobs() {
            Some(NodeObstacle::new(Code::NodesCordoned, ""))
        } else if let Some(resource) = lacking_resource(ledger, shape, &node.room) {
            Some(NodeObstacle::new(Code::NodesFull, resource))
        } else if node.room.lacks_pod_slot(shape) {
            Some(NodeObstacle::new(Code::NodesFull, PODS))
        } else if let Some(port) = node.room.taken_port(shape) {
            Some(NodeObstacle::new(Code::HostPort, &format!("{}/{}", port.port, port.protocol)))
        } else if let Some((kind, key)) = neighbours.as_ref().and_then(|rules| rules.first_refusal(state.place.id)) {
            Some(neighbour_obstacle(kind, key))
        } else if !node.room.fits(shape) {
            Some(NodeObstacle::new(Code::GpusFragmented, ""))
        } else {
            let hold = bookings.holds.get(&state.place.id).filter(|hold| !hold.admits(bookings.backfill_job(shape)))?;
            Some(NodeObstacle::new(Code::NodesReserved, &gangs[hold.gang].state.terms.id))
        }
    })
}

/// `temporary_obstacle` is asked about each node that has no permanent one.
fn count_obstacles(
    ledger: &ResourceLedger,
    pool: PoolIndex,
    shape: &IndexedShape,
    routes: &PoolRoutes,
    temporary_obstacle: impl Fn(&NodeView, &NodeInfo) -> Option<NodeObstacle>,
) -> Vec<Reason> {
    let home = home_shape(&shape.spec, &ledger.pools[pool].settings);
    let mut counts = BTreeMap::<NodeObstacle, u64>::new();
    let mut node_count = 0;
    for (node, info) in ledger.fleet.listed_nodes() {
        if info.pool != pool && !ledger.pools[pool].lenders.contains(&info.pool) {
            continue;
        }
        node_count += 1;
        let route = routes.own.iter().chain(&routes.borrowed).find(|route| route.allows(info));
        let spec = route.map_or(&*home, |route| &route.shape.spec);
        let obstacle = if let Some(mismatch) = matching::first_mismatch(spec, &info.state.node) {
            Some(mismatch_obstacle(mismatch))
        } else if !shape.allows_executor(&info.state) {
            Some(NodeObstacle::new(Code::NodeAffinity, &spec.executor))
        } else if let Some(resource) = lacking_resource(ledger, shape, &Room::of_empty_node(&info.capacity)) {
            Some(NodeObstacle::new(Code::NodesTooSmall, resource))
        } else if !info.outlasts(shape) {
            Some(NodeObstacle::new(Code::NodesLeaving, ""))
        } else if route.is_none() {
            Some(NodeObstacle::new(Code::PoolDisabled, ""))
        } else {
            temporary_obstacle(node, info)
        };
        if let Some(obstacle) = obstacle {
            *counts.entry(obstacle).or_default() += 1;
        }
    }
    let to_reason = |(obstacle, count): (NodeObstacle, u64)| {
        let verb = if count == 1 { "is" } else { "are" };
        let cause = describe(&obstacle, &shape.spec);
        let text = format!("{count} of {} {verb} ruled out by {cause}.", counted(node_count, "node"));
        reason(obstacle.code, &obstacle.subject, count, text)
    };
    counts.into_iter().map(to_reason).collect()
}

fn mismatch_obstacle(mismatch: NodeMismatch) -> NodeObstacle {
    match mismatch {
        NodeMismatch::Selector(label) => NodeObstacle::new(Code::NodeSelector, label),
        NodeMismatch::Affinity => NodeObstacle::new(Code::NodeAffinity, ""),
        NodeMismatch::Taint(key) => NodeObstacle::new(Code::NodeTaint, key),
        NodeMismatch::Avoided => NodeObstacle::new(Code::NodeAvoided, ""),
    }
}

/// Another pod may be another team's, so nothing of it is told, not even the topology key of its term.
fn neighbour_obstacle(kind: RuleKind, topology_key: &str) -> NodeObstacle {
    match kind {
        RuleKind::Affinity => NodeObstacle::new(Code::PodAffinity, topology_key),
        RuleKind::AntiAffinity => NodeObstacle::new(Code::PodAntiAffinity, topology_key),
        RuleKind::OthersAntiAffinity => NodeObstacle::new(Code::OthersAntiAffinity, ""),
        RuleKind::Spread { .. } => NodeObstacle::new(Code::TopologySpread, topology_key),
    }
}

/// Returns the name of the first resource of which the job asks for more than the room has.
fn lacking_resource<'a>(ledger: &'a ResourceLedger, shape: &IndexedShape, room: &Room) -> Option<&'a str> {
    let &(resource, _) = shape.requests.iter().find(|&&(resource, amount)| amount > room.free.get(resource))?;
    Some(ledger.shapes.resources.name(resource))
}

/// Completes "ruled out by".
fn describe(NodeObstacle { code, subject }: &NodeObstacle, spec: &Shape) -> String {
    let requested = || quantity::format(resources::amount(&spec.requests, subject));
    match code {
        Code::NodeSelector => format!("the selector {subject}={}", spec.node_selector[subject]),
        Code::NodeAffinity if subject.is_empty() => describe_affinity(spec).unwrap_or("its node affinity").into(),
        Code::NodeAffinity => format!("its tie to executor {subject:?}"),
        Code::NodeTaint => format!("the taint {subject}, which it does not tolerate"),
        Code::NodeAvoided => "its earlier failure there".into(),
        Code::NodesTooSmall => format!("a capacity of less than {} {subject}", requested()),
        Code::NodesLeaving if spec.deadline_seconds == 0 => "having a time to leave, since it has no deadline".into(),
        Code::NodesLeaving => "leaving before its deadline would end".into(),
        Code::PoolDisabled => "the pool's settings".into(),
        Code::NodesCordoned => "a cordon".into(),
        Code::NodesSilent => format!("the silence of executor {subject:?}"),
        Code::NodesFull if subject == PODS => "having as many pods as allowed".into(),
        Code::NodesFull => format!("having less than {} {subject} free", requested()),
        Code::HostPort => format!("another pod's use of the host port {subject}"),
        Code::PodAffinity => format!("its pod affinity, which no pod of Muster's with the same {subject} meets"),
        Code::PodAntiAffinity => format!("its anti-affinity to a pod with the same {subject}"),
        Code::OthersAntiAffinity => "another pod's anti-affinity to it".into(),
        Code::TopologySpread => format!("its constraint to spread over {subject}"),
        Code::GpusFragmented => "free GPU capacity that is spread over shared devices".into(),
        // The API hides another team's gang by replacing the words `gang "name"` here, so they must stay as they are.
        Code::NodesReserved => format!(
            "the reservation of gang {subject:?}; a job with a shorter deadline, or a preemptible one, could run there"
        ),
        _ => unreachable!("{code:?} does not rule out a node"),
    }
}
