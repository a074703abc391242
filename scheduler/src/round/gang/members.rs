//! Groups a gang's members by shape (their requests and constraints), and places such groups all or not at all.

use std::cmp::Reverse;
use std::sync::Arc;

use muster_model::JobId;
use muster_model::change::QueueEntry;
use muster_model::job::NodeId;

use crate::fleet::NodeInfo;
use crate::gangs::GangView;
use crate::ledger::ResourceLedger;
use crate::round::bookings::Bookings;
use crate::round::placement::{PlacementScope, Placer};
use crate::round::quota::{FlavorAssignment, assign_gang_flavors};
use crate::round::request::{PoolPass, Requester};
use crate::routes::PoolRoute;
use crate::shapes::IndexedShape;

/// A gang with more groups than this gets neither a forecast nor an order by difficulty, since the work of both grows
/// with their number. The forecast keeps one bit for each group.
pub const MAX_GROUPS: usize = u64::BITS as usize;

/// The members of a gang that have one shape.
pub struct MemberGroup {
    pub shape: Arc<IndexedShape>,
    pub jobs: Vec<JobId>,
    /// The ways in which these members may run in the current pass.
    pub routes: Vec<PoolRoute>,
    /// In a queue with quota: the node labels of the topology that the members' flavor names, from coarse to fine.
    pub topology: Option<Arc<[String]>>,
}

impl MemberGroup {
    /// Makes a group of a job that belongs to no gang, for code that treats both alike.
    pub fn of_lone_job(ledger: &mut ResourceLedger, pass: PoolPass, job: JobId, shape: &Arc<IndexedShape>) -> Self {
        let routes = pass.select(&ledger.routes(shape, pass.pool)).to_vec();
        Self { shape: shape.clone(), jobs: vec![job], routes, topology: None }
    }

    pub fn may_use(&self, node: &NodeInfo) -> bool {
        self.routes.iter().any(|route| route.allows(node))
    }
}

/// Whether some node that the pass may use could hold each group's members, one at a time.
pub fn all_have_routes(groups: &[MemberGroup]) -> bool {
    groups.iter().all(|group| !group.routes.is_empty())
}

/// Groups the members, the hardest to place first: those with the fewest nodes to choose from, and then the largest.
pub fn group_members<'a>(
    ledger: &mut ResourceLedger,
    pass: PoolPass,
    members: impl Iterator<Item = (QueueEntry, &'a Arc<IndexedShape>)>,
) -> Vec<MemberGroup> {
    let mut members: Vec<_> = members.map(|(entry, shape)| (entry.job, shape)).collect();
    members.sort_by_key(|(_, shape)| (Reverse(shape.primary), shape.id));
    let may_go_away = !ledger.pools[pass.pool].settings.disable_gang_away_scheduling;
    let mut groups = Vec::new();
    for alike in members.chunk_by(|(_, shape), (_, next)| shape.id == next.id) {
        let (_, shape) = alike[0];
        let routes = ledger.routes(shape, pass.pool);
        groups.push(MemberGroup {
            shape: shape.clone(),
            jobs: alike.iter().map(|&(job, _)| job).collect(),
            routes: pass.select(&routes).iter().filter(|route| may_go_away || !route.is_away).cloned().collect(),
            topology: None,
        });
    }
    if (2..=MAX_GROUPS).contains(&groups.len()) {
        groups.sort_by_cached_key(|group| {
            ledger.fleet.count_allowing(group.routes.iter().map(|route| (&*route.shape, route.node_pool)))
        });
    }
    groups
}

/// Like [`group_members`], with each member in the flavors (kinds of node) that its queue's quota has assigned it.
pub fn group_with_flavors<'a>(
    ledger: &mut ResourceLedger,
    pass: PoolPass,
    members: impl Iterator<Item = (QueueEntry, &'a Arc<IndexedShape>)>,
    assignment: &FlavorAssignment,
) -> Vec<MemberGroup> {
    let flavored = members.map(|(entry, shape)| (entry, &assignment.choice_for(shape).shape));
    let mut groups = group_members(ledger, pass, flavored);
    for group in &mut groups {
        group.topology.clone_from(&assignment.choice_for(&group.shape).topology);
    }
    groups
}

/// Groups the members that must start together. In a queue with quota, they get the best flavors that are within the
/// quota and have nodes in this pass, if there are any.
pub fn group_starting_members(ledger: &mut ResourceLedger, pass: PoolPass, gang: &GangView) -> Vec<MemberGroup> {
    let queue = ledger.queues.intern(&gang.state.queue);
    if let Some(owner) = ledger.quotas.tree.owner_of(queue)
        && ledger.quotas.is_admitting(owner)
    {
        for assignment in assign_gang_flavors(ledger, owner, gang).iter().filter(|assignment| !assignment.lacks_quota) {
            let groups = group_with_flavors(ledger, pass, gang.starting_members(), assignment);
            if all_have_routes(&groups) {
                return groups;
            }
        }
    }
    group_members(ledger, pass, gang.starting_members())
}

/// Books every member of the groups, or none. Returns whether it did.
pub fn place_all(
    bookings: &mut Bookings,
    placer: &mut Placer,
    requester: &Requester,
    groups: &[MemberGroup],
    scope: PlacementScope,
) -> bool {
    let savepoint = bookings.savepoint();
    // A group whose affinity is for members of another group must come after that one.
    let mut put_off = Vec::new();
    let mut place = |bookings: &mut Bookings, group| place_group(bookings, placer, requester, group, scope);
    for group in groups {
        if !place(bookings, group) {
            if group.shape.constraints().affinity.is_empty() || groups.len() > MAX_GROUPS {
                bookings.roll_back_to(savepoint);
                return false;
            }
            put_off.push(group);
        }
    }
    while let Some(placed) = put_off.iter().position(|group| groups.len() > 1 && place(bookings, group)) {
        put_off.remove(placed);
    }
    // A later member's victim may be a pod that an earlier member counted on.
    let has_victims = scope.may_preempt && bookings.count_evicted_since(savepoint) > 0;
    let is_placed = put_off.is_empty() && (!has_victims || bookings.placements_keep_neighbour_rules(savepoint));
    if !is_placed {
        bookings.roll_back_to(savepoint);
    }
    is_placed
}

/// Books every member of one group, or none. Returns whether it did.
fn place_group(
    bookings: &mut Bookings,
    placer: &mut Placer,
    requester: &Requester,
    group: &MemberGroup,
    mut scope: PlacementScope,
) -> bool {
    let savepoint = bookings.savepoint();
    // In the simplest case, the nodes that were too full for one member are too full for the next one too.
    let may_skip_full_nodes = !scope.may_preempt
        && bookings.holds.is_empty()
        && matches!(&group.routes[..], [only] if !only.is_particular(&bookings.ledger.census));
    for &job in &group.jobs {
        let Some(node) = placer.place(bookings, requester, job, &group.routes, scope) else {
            bookings.roll_back_to(savepoint);
            return false;
        };
        if may_skip_full_nodes {
            scope.within = scope.within.map(|nodes| starting_at(nodes, node));
        }
    }
    true
}

fn starting_at(nodes: &[NodeId], first: NodeId) -> &[NodeId] {
    &nodes[nodes.iter().position(|&node| node == first).unwrap_or(0)..]
}
