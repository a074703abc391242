//! Checks whether a group of a round's decisions still holds in the present state. Nothing here changes the state.
//!
//! The checks keep the state sound: no node is overfilled, no job runs twice, and no gang is split. Whether a decision
//! was fair or wise is the scheduler's business.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use muster_model::change::NodeState;
use muster_model::gang::{self, GangId};
use muster_model::job::{NodeId, ShapeId};
use muster_model::{JobId, Position, RunId, check_name, priority, quota};
use muster_proto::v1::decision::Action;
use muster_proto::v1::{Decision, Lease, NodeName, Preemption, Shape};

use super::lifecycle::JobTables;
use super::tables::fleet::FleetTables;
use super::tables::queues::QueueTable;
use super::transaction::Transaction;
use crate::error::Error;
use crate::store::NodeUse;

/// The nodes and shapes that a round lists once, and that its leases refer to by index.
pub struct RoundTargets {
    /// A node is `None` if it takes no jobs, or has changed or gone since the round read the state.
    nodes: Vec<Option<NodeState>>,
    variants: Vec<ShapeVariant>,
}

/// A shape that a run gets in place of its job's, with other tolerations, another priority or pool, or a quota's
/// flavors.
pub struct ShapeVariant {
    pub shape: Shape,
    /// Set when the first lease uses the shape, since a shape that no run has is not to be numbered.
    pub id: Option<ShapeId>,
}

impl RoundTargets {
    pub fn new(fleet: &FleetTables, nodes: &[NodeName], position_read: Position, shapes: Vec<Shape>) -> Self {
        let unchanged = |node: &NodeName| fleet.node_unchanged_since(&node.executor, &node.name, position_read);
        Self {
            nodes: nodes.iter().map(unchanged).collect(),
            variants: shapes.into_iter().map(|shape| ShapeVariant { shape, id: None }).collect(),
        }
    }

    /// The lease's node, if the lease may still land on it.
    pub fn node(&self, lease: &Lease) -> Option<&NodeState> {
        self.nodes.get(lease.node as usize)?.as_ref()
    }

    /// The variant that the lease names, if any. A lease names it by 1 plus its index, and 0 stands for the job's
    /// shape.
    fn variant(&self, lease: &Lease) -> Option<&Shape> {
        self.variants.get(lease.shape.checked_sub(1)? as usize).map(|variant| &variant.shape)
    }

    pub fn variant_mut(&mut self, lease: &Lease) -> Option<&mut ShapeVariant> {
        self.variants.get_mut(lease.shape.checked_sub(1)? as usize)
    }

    /// Whether any of the group's leases counts against a quota, which shows in its shape's flavors.
    pub fn uses_quota(&self, group: &[Decision]) -> bool {
        group.iter().any(|decision| match &decision.action {
            Some(Action::Lease(lease)) => self.variant(lease).is_some_and(|shape| !shape.flavors.is_empty()),
            _ => false,
        })
    }
}

/// What the check reads. `jobs` is mutable only because reading fills its caches.
pub struct DecisionCheck<'a> {
    pub tx: &'a Transaction,
    pub jobs: &'a mut JobTables,
    pub fleet: &'a FleetTables,
    pub queues: &'a QueueTable,
    pub targets: &'a RoundTargets,
}

/// A lease that holds if its node has room.
struct LeaseCandidate<'a> {
    job: JobId,
    gang: Option<GangId>,
    shape: Arc<Shape>,
    node: &'a NodeState,
}

/// What the decisions of a group that have been checked so far would do.
#[derive(Default)]
struct GroupDryRun {
    /// Copies of the use of each node that the group touches.
    node_use: HashMap<NodeId, NodeUse>,
    /// A group may decide only once about each job.
    jobs: HashSet<JobId>,
    gangs: BTreeMap<GangId, GangDecisions>,
}

/// How many of one gang's members a group leases and preempts.
#[derive(Default)]
struct GangDecisions {
    leased: usize,
    preempted: usize,
}

impl<'a> DecisionCheck<'a> {
    /// Whether all of the group's decisions can be carried out, in their order.
    pub fn holds(&mut self, group: &[Decision]) -> Result<bool, Error> {
        // By far the commonest group is one lease of a job that is in no gang, and that needs no dry run.
        if let [Decision { action: Some(Action::Lease(lease)), .. }] = group
            && let Some(LeaseCandidate { gang: None, shape, node, .. }) = self.candidate(lease)?
        {
            return Ok(self.fleet.used(node.place.id).has_room(&shape, lease.device, &node.node.capacity));
        }

        let mut dry_run = GroupDryRun::default();
        for decision in group {
            let holds = match &decision.action {
                Some(Action::Lease(lease)) => self.try_lease(lease, &mut dry_run)?,
                Some(Action::Preemption(preemption)) => self.try_preemption(preemption, &mut dry_run)?,
                _ => false,
            };
            if !holds {
                return Ok(false);
            }
        }
        for (gang, decisions) in dry_run.gangs {
            if !self.gang_stays_whole(gang, decisions)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn try_lease(&mut self, lease: &Lease, dry_run: &mut GroupDryRun) -> Result<bool, Error> {
        let Some(LeaseCandidate { job, gang, shape, node }) = self.candidate(lease)? else { return Ok(false) };
        let used = dry_run.node_use.entry(node.place.id).or_insert_with(|| self.fleet.used(node.place.id).clone());
        if !used.has_room(&shape, lease.device, &node.node.capacity) {
            return Ok(false);
        }
        used.add(&shape, lease.device);
        if let Some(gang) = gang {
            dry_run.gangs.entry(gang).or_default().leased += 1;
        }
        Ok(dry_run.jobs.insert(job))
    }

    /// A preemption holds if its run is still live, and is preemptible or is being evicted by a quota.
    fn try_preemption(&mut self, preemption: &Preemption, dry_run: &mut GroupDryRun) -> Result<bool, Error> {
        let id = RunId::from(preemption.run.unwrap_or_default());
        let Some(job) = self.jobs.get(self.tx, id.job())? else { return Ok(false) };
        let Some(run) = job.live_run() else { return Ok(false) };
        if job.attempts() != id.attempt() || !dry_run.jobs.insert(id.job()) {
            return Ok(false);
        }
        if let Some(gang) = job.gang {
            dry_run.gangs.entry(gang).or_default().preempted += 1;
        }
        let node = run.place.id;
        let device = run.device;
        let shape_id = run.shape;
        let shape = self.jobs.shape(self.tx, shape_id)?;
        if !priority::can_be_preempted(&shape) && !quota::is_eviction(preemption.reason()) {
            return Ok(false);
        }
        dry_run.node_use.entry(node).or_insert_with(|| self.fleet.used(node).clone()).remove(&shape, device);
        Ok(true)
    }

    /// A group must either lease enough of a gang's members for it to start, or preempt all that are running.
    fn gang_stays_whole(
        &mut self,
        id: GangId,
        GangDecisions { leased, preempted }: GangDecisions,
    ) -> Result<bool, Error> {
        let gang = self.jobs.gangs.get(id);
        if preempted == 0 && leased >= gang.terms.0.minimum as usize {
            return Ok(true);
        }
        let gang = gang.clone();
        let mut running = 0;
        let mut ready = 0;
        for &member in &gang.members {
            let job = self.jobs.get(self.tx, member)?;
            running += usize::from(job.is_some_and(|job| job.state.has_live_run()));
            ready += usize::from(job.is_some_and(|job| job.is_ready()));
        }
        if preempted == 0 {
            Ok(leased >= gang::start_size(&gang.terms.0, gang.status, ready, running))
        } else {
            Ok(leased == 0 && preempted == running)
        }
    }

    /// Checks everything about a lease except its node's room and its job's gang.
    fn candidate(&mut self, lease: &Lease) -> Result<Option<LeaseCandidate<'a>>, Error> {
        let id = JobId::from(lease.job.unwrap_or_default());
        let Some((page, job)) = self.jobs.get_with_page(self.tx, id)? else { return Ok(None) };
        let Some(node) = self.targets.node(lease) else { return Ok(None) };
        let may_start = job.is_ready()
            && job.attempts() < RunId::MAX_ATTEMPT
            && self.queues.get(&page.queue).is_some_and(|queue| !queue.cordoned);
        let gang = job.gang;
        let shape_id = job.shape;
        let shape = self.jobs.shape(self.tx, shape_id)?;
        let has_valid_shape =
            lease.shape == 0 || self.targets.variant(lease).is_some_and(|variant| is_variant_of(variant, &shape));
        Ok((may_start && has_valid_shape).then_some(LeaseCandidate { job: id, gang, shape, node }))
    }
}

/// A variant may not change what the job takes, or whether it can be preempted.
fn is_variant_of(variant: &Shape, shape: &Shape) -> bool {
    variant.requests == shape.requests
        && variant.floating == shape.floating
        && variant.preemptible == shape.preemptible
        && variant.kubernetes_priority == shape.kubernetes_priority
        && (variant.borrowing_pool.is_empty() || check_name("pool", &variant.borrowing_pool).is_ok())
}
