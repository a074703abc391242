//! Finds the node on whose free room a job starts.
//!
//! Among the nodes that the job may use, these things count in turn: no PreferNoSchedule taint, room that no gang's
//! reservation would take back, the job's own preferences, and last the fleet's choice, which packs nodes.

use foldhash::HashSet;
use muster_model::JobId;
use muster_model::job::NodeId;

use super::bookings::Bookings;
use super::holds::NodeHold;
use crate::fleet::{NodeFilter, NodeFit};
use crate::indexes::PoolIndex;
use crate::neighbours::{NeighbourRules, keep_preferred};
use crate::shapes::IndexedShape;

/// A search for free room for one job.
pub struct RoomSearch<'a> {
    pub shape: &'a IndexedShape,
    pub node_pool: PoolIndex,
    /// If set, the job may use only these nodes, and takes the first that has room instead of the best.
    pub within: Option<&'a [NodeId]>,
}

impl RoomSearch<'_> {
    /// Finds a node that has room for the job and passes the filter, and that no gang's reservation keeps it from.
    #[inline]
    pub fn find(&self, bookings: &mut Bookings, filter: NodeFilter) -> Option<NodeFit> {
        if bookings.holds.is_empty() && self.within.is_none() {
            // A search without a filter is the usual case, and the only one whose results the fleet remembers.
            return bookings.ledger.fleet.best_fit(self.shape, self.node_pool, filter);
        }
        let job = bookings.backfill_job(self.shape);
        // Room that is safe comes before room from which the job would be preempted.
        let safe_fit = self.find_among_holds(bookings, filter, |hold| hold.admits_safely(job));
        if safe_fit.is_some() || !self.shape.spec.preemptible || bookings.holds.is_empty() {
            return safe_fit;
        }
        self.find_among_holds(bookings, filter, |hold| hold.admits(job))
    }

    fn find_among_holds(
        &self,
        bookings: &mut Bookings,
        filter: NodeFilter,
        hold_admits: impl Fn(&NodeHold) -> bool,
    ) -> Option<NodeFit> {
        let fleet = &mut bookings.ledger.fleet;
        let is_admitted =
            |id| bookings.holds.get(&id).is_none_or(&hold_admits) && filter.is_none_or(|filter| filter(id));
        let Some(within) = self.within else { return fleet.best_fit(self.shape, self.node_pool, Some(&is_admitted)) };
        within.iter().find_map(|&id| {
            let node = fleet.node(id);
            let device = node.room.device_for(self.shape)?;
            (node.schedulable()?.allows(self.shape, self.node_pool) && is_admitted(id))
                .then_some(NodeFit { node: id, device })
        })
    }

    /// Like [`Self::find`], among the nodes that the rules admit and that the job likes best. `company` is how many
    /// jobs start with it, itself included.
    pub fn find_preferred(
        &self,
        bookings: &mut Bookings,
        job: JobId,
        rules: Option<&NeighbourRules>,
        company: usize,
    ) -> Option<NodeFit> {
        let any_fit = match rules {
            Some(rules) => self.find(bookings, Some(&|node| rules.admits(node))),
            None => self.find(bookings, None),
        }?;
        if !self.shape.has_preferences && !rules.is_some_and(NeighbourRules::founds_a_group) {
            return Some(any_fit);
        }
        let mut nodes = self.as_good_as(bookings, any_fit.node);
        nodes.retain(|&node| rules.is_none_or(|rules| rules.admits(node)));
        let ledger = &mut *bookings.ledger;
        keep_preferred(&mut nodes, &mut ledger.census, &ledger.fleet, job, self.shape, rules, company);
        let preferred: HashSet<_> = nodes.into_iter().collect();
        self.find(bookings, Some(&|node| preferred.contains(&node)))
    }

    /// Returns the nodes with room for the job, leaving out those where it is less safe from a reservation than here.
    fn as_good_as(&self, bookings: &Bookings, found: NodeId) -> Vec<NodeId> {
        let fleet = &bookings.ledger.fleet;
        let job = bookings.backfill_job(self.shape);
        let is_safe = |id| bookings.holds.get(&id).is_none_or(|hold| hold.admits_safely(job));
        let must_be_safe = is_safe(found);
        let mut nodes = match self.within {
            Some(within) => within.to_vec(),
            None => fleet.listed_nodes().map(|(_, info)| info.state.place.id).collect(),
        };
        nodes.retain(|&id| {
            let node = fleet.node(id);
            node.room.fits(self.shape)
                && node.schedulable().is_some_and(|info| info.allows(self.shape, self.node_pool))
                && (is_safe(id) || !must_be_safe && bookings.holds[&id].admits(job))
        });
        nodes
    }
}
