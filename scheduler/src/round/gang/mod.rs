//! Starts a gang: first the members that must start together, all or none, and then as many more as are due.
//!
//! `members` groups the members by shape and places the groups. `topology` keeps them on nodes that are close together,
//! by the labels in `levels`. `forecast` and `rehearsal` say when and where a gang that finds no room now will fit.

mod forecast;
mod levels;
mod members;
mod rehearsal;
mod topology;

use std::sync::Arc;

use muster_model::change::QueueEntry;
use muster_model::job::NodeId;

pub use self::forecast::{forecast, might_ever_fit};
pub use self::members::{MemberGroup, all_have_routes, group_members};
use self::members::{group_starting_members, group_with_flavors, place_all};
pub use self::rehearsal::{forecast_gang, is_bound_by_neighbours};
use self::topology::TopologyPlacer;
use super::bookings::Bookings;
use super::limits::{AmountRequest, RoundLimits};
use super::placement::{PlacementScope, Placer};
use super::quota::{QuotaAdmission, QuotaRequest, assign_flavors, assign_gang_flavors, try_assignments};
use super::request::{NextTurn, NotPlaced, Requester};
use crate::gangs::GangView;
use crate::indexes::{PoolIndex, QueueIndex};
use crate::quotas::OwnerIndex;
use crate::resources::{self, ResourceList};
use crate::shapes::IndexedShape;

/// The nodes that a gang's starting members were confined to, if they were. Its further members must use them too.
type Confinement = Option<Vec<NodeId>>;

/// Places one gang.
pub struct GangPlacer<'a> {
    gang: &'a GangView,
    requester: Requester,
    /// What the members that must start together count against the queue.
    starting_charge: ResourceList,
}

impl<'a> GangPlacer<'a> {
    pub fn new(gang: &'a GangView, queue: QueueIndex, has_reservation: bool) -> Self {
        let requester = Requester { queue, gang: Some(gang.id()), has_reservation, cost_with_gang: None };
        Self { gang, requester, starting_charge: gang.charge() }
    }

    /// Books the gang in the placer's pool, with any evictions for it, and returns what the booked members count
    /// against their queue. If that fails, nothing is booked. `next` is the turn that follows the gang's.
    pub fn place(
        &self,
        bookings: &mut Bookings,
        placer: &mut Placer,
        limits: &RoundLimits,
        next: Option<NextTurn>,
    ) -> Result<ResourceList, NotPlaced> {
        let queue = self.requester.queue;
        if bookings.is_gang_decided(self.gang.id()) {
            return Err(NotPlaced::AlreadyDecided);
        }
        if !self.gang.is_ready() || !bookings.ledger.queues[queue].starts_jobs() {
            return Err(NotPlaced::NotAllowed);
        }
        let confinement = match bookings.ledger.quotas.tree.owner_of(queue) {
            Some(owner) => self.place_within_quota(owner, bookings, placer, limits)?,
            None => self.place_without_quota(bookings, placer, limits)?,
        };

        // Further members take free room while it would still be their queue's turn. The rest come in later rounds.
        let pool = placer.pass.pool;
        let mut charge = self.starting_charge.clone();
        for (placed_count, (&entry, shape)) in self.gang.queued.iter().enumerate().skip(self.gang.start_size()) {
            let cost = bookings.ledger.turn_cost(pool, queue, &shape.charge, bookings.clock.now);
            let request = AmountRequest { pool, queue, shape, charge: &shape.charge };
            if next.is_some_and(|next| next.comes_before(shape.spec.priority, cost))
                || limits.hold_back_members(bookings.ledger, &bookings.clock, request, placed_count + 1)
                || !self.place_further_member(bookings, placer, entry, shape, confinement.as_deref(), next.is_none())
            {
                break;
            }
            charge = resources::sum([&charge, &shape.charge]);
        }
        Ok(charge)
    }

    fn place_without_quota(
        &self,
        bookings: &mut Bookings,
        placer: &mut Placer,
        limits: &RoundLimits,
    ) -> Result<Confinement, NotPlaced> {
        let pass = placer.pass;
        let (_, first_shape) = self.first_member();
        if !bookings.ledger.could_run_in(first_shape, pass.pool) {
            return Err(NotPlaced::NotAllowed);
        }
        let requester = self.requester_in(pass.pool, bookings, limits)?;
        // With nobody to preempt, the pool's totals can tell that the gang will not fit before any member is tried.
        if !pass.is_borrowing
            && bookings.ledger.pools[pass.pool].preemptible.is_empty()
            && !bookings.ledger.fleet.has_free_in_total(&self.starting_charge, pass.pool)
        {
            return Err(NotPlaced::NoRoom);
        }
        let groups = group_starting_members(bookings.ledger, pass, self.gang);
        if !all_have_routes(&groups) {
            return Err(NotPlaced::NotAllowed);
        }
        self.place_groups(bookings, placer, &requester, &groups, true).ok_or(NotPlaced::NoRoom)
    }

    /// Tries each assignment of flavors, or kinds of node, that the queue has quota for.
    fn place_within_quota(
        &self,
        owner: OwnerIndex,
        bookings: &mut Bookings,
        placer: &mut Placer,
        limits: &RoundLimits,
    ) -> Result<Confinement, NotPlaced> {
        if !bookings.ledger.quotas.is_admitting(owner) {
            return Err(NotPlaced::NotAllowed);
        }
        let gang = self.gang;
        let (first_entry, _) = self.first_member();
        let request = QuotaRequest {
            owner,
            job: first_entry.job,
            gang: Some(gang.id()),
            priority: gang.priority(),
            submitted: gang.submitted(),
        };
        let assignments = assign_gang_flavors(bookings.ledger, owner, gang);
        try_assignments(bookings, placer, owner, &assignments, |bookings, placer, assignment, may_evict| {
            let requester = self.requester_in(placer.pass.pool, bookings, limits)?;
            let groups = group_with_flavors(bookings.ledger, placer.pass, gang.starting_members(), assignment);
            if !all_have_routes(&groups) {
                return Err(NotPlaced::NotAllowed);
            }
            let gangs = &placer.waiting.gangs;
            let admission = QuotaAdmission { request: &request, assignment, gangs, lone_job_routes: None };
            admission.admit(bookings, may_evict, |bookings, may_preempt| {
                self.place_groups(bookings, placer, &requester, &groups, may_preempt)
            })
        })
    }

    fn first_member(&self) -> (QueueEntry, &'a Arc<IndexedShape>) {
        let (&entry, shape) = self.gang.queued.first_key_value().expect("a ready gang has a queued member");
        (entry, shape)
    }

    /// Returns the requester with its cost in this pool, unless the gang runs in another or a limit holds it back.
    fn requester_in(&self, pool: PoolIndex, bookings: &Bookings, limits: &RoundLimits) -> Result<Requester, NotPlaced> {
        let queue = self.requester.queue;
        let (_, shape) = self.first_member();
        let request = AmountRequest { pool, queue, shape, charge: &self.starting_charge };
        if self.gang.running.values().any(|run| run.pool != pool)
            || limits.hold_back_members(bookings.ledger, &bookings.clock, request, self.gang.start_size())
        {
            return Err(NotPlaced::NotAllowed);
        }
        let cost_with_gang = Some(bookings.ledger.cost(pool, queue, &self.starting_charge));
        Ok(Requester { cost_with_gang, ..self.requester })
    }

    /// Books all the starting members, or none.
    fn place_groups(
        &self,
        bookings: &mut Bookings,
        placer: &mut Placer,
        requester: &Requester,
        groups: &[MemberGroup],
        may_preempt: bool,
    ) -> Option<Confinement> {
        let gang = self.gang;
        if !gang.has_topology() {
            if place_all(bookings, placer, requester, groups, PlacementScope { within: None, may_preempt }) {
                return Some(None);
            }
        } else if let Some(nodes) =
            TopologyPlacer::new(bookings.ledger, gang, groups).place(bookings, placer, requester, may_preempt)
        {
            return Some(Some(nodes));
        }

        // The search above is greedy, and can fail members of several shapes or with rules about other pods. A gang
        // that it fails must still take the room that has been held for it, once that is free.
        if !requester.has_reservation || groups.len() == 1 && !is_bound_by_neighbours(bookings.ledger, gang) {
            return None;
        }
        let now = bookings.clock.now;
        let forecast =
            forecast_gang(bookings, placer.waiting, placer.pass, gang).filter(|forecast| forecast.start <= now)?;
        let nodes: Vec<_> = forecast.nodes.into_iter().map(|(node, _)| node).collect();
        let scope = PlacementScope { within: Some(&nodes), may_preempt };
        place_all(bookings, placer, requester, groups, scope).then_some(Some(nodes))
    }

    /// Books one member beyond those that must start together, on free room. Returns whether it did.
    fn place_further_member(
        &self,
        bookings: &mut Bookings,
        placer: &mut Placer,
        entry: QueueEntry,
        shape: &Arc<IndexedShape>,
        within: Option<&[NodeId]>,
        may_borrow_quota: bool,
    ) -> bool {
        let requester = Requester { has_reservation: false, ..self.requester };
        let scope = PlacementScope { within, may_preempt: false };
        let member = || std::iter::once((entry, shape));
        let Some(owner) = bookings.ledger.quotas.tree.owner_of(requester.queue) else {
            let groups = group_members(bookings.ledger, placer.pass, member());
            return place_all(bookings, placer, &requester, &groups, scope);
        };
        for assignment in assign_flavors(bookings.ledger, owner, shape) {
            if !assignment.lacks_quota && (may_borrow_quota || !assignment.borrows) {
                let groups = group_with_flavors(bookings.ledger, placer.pass, member(), &assignment);
                if place_all(bookings, placer, &requester, &groups, scope) {
                    return true;
                }
            }
        }
        false
    }
}
