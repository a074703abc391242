//! Places one job on a node: on free room if there is any, and otherwise in place of runs that it may preempt.
//!
//! Every job goes through here, whether it is alone or a member of a gang, and with or without quota.

use muster_model::JobId;
use muster_model::job::NodeId;

use super::bookings::Bookings;
use super::free_room::RoomSearch;
use super::preemption::Preemptor;
use super::request::{PoolPass, Requester};
use crate::fleet::NodeFit;
use crate::neighbours::NeighbourRules;
use crate::routes::PoolRoute;
use crate::waiting::WaitingWork;

/// Places jobs during one pass over one pool.
pub struct Placer<'a> {
    pub pass: PoolPass,
    pub waiting: &'a WaitingWork,
    pub preemptor: Preemptor<'a>,
    /// Set when a job finds no place, although it might have with other labels.
    pub has_met_neighbours: bool,
}

/// Where and how a job may be placed.
#[derive(Clone, Copy)]
pub struct PlacementScope<'a> {
    /// If set, the job may use only these nodes, and takes the first that has room instead of the best.
    pub within: Option<&'a [NodeId]>,
    pub may_preempt: bool,
}

impl<'a> Placer<'a> {
    pub fn new(pass: PoolPass, waiting: &'a WaitingWork) -> Self {
        Self { pass, waiting, preemptor: Preemptor::new(pass.pool, waiting), has_met_neighbours: false }
    }

    /// Books the job, with any evictions for it, and returns its node. If there is none, nothing is booked.
    ///
    /// `routes` are the ways in which the job may run in the pool, such as at home or on tainted nodes. Each is tried
    /// in turn, first on free room and then by preemption.
    pub fn place(
        &mut self,
        bookings: &mut Bookings,
        requester: &Requester,
        job: JobId,
        routes: &[PoolRoute],
        scope: PlacementScope,
    ) -> Option<NodeId> {
        for route in routes {
            let fit = if route.is_particular(&bookings.ledger.census) {
                self.find_among_neighbours(bookings, requester, job, route, scope)
            } else {
                let search = RoomSearch { shape: &route.shape, node_pool: route.node_pool, within: scope.within };
                match search.find(bookings, None) {
                    None if scope.may_preempt => {
                        self.preemptor.make_room(bookings, requester, job, route, scope.within, None)
                    }
                    fit => fit,
                }
            };
            if let Some(fit) = fit {
                bookings.place(requester, job, self.pass.pool, route, fit);
                return Some(fit.node);
            }
        }
        None
    }

    /// Finds or makes room for a job that has preferences, or that other pods may keep off a node.
    fn find_among_neighbours(
        &mut self,
        bookings: &mut Bookings,
        requester: &Requester,
        job: JobId,
        route: &PoolRoute,
        scope: PlacementScope,
    ) -> Option<NodeFit> {
        let search = |shape| RoomSearch { shape, node_pool: route.node_pool, within: scope.within };
        let may_preempt = scope.may_preempt && !bookings.ledger.pools[route.node_pool].preemptible.is_empty();
        // A full pool is found to be so at once, and then no pods need be counted.
        if route.shape.selects_pods && !may_preempt {
            search(&route.shape).find(bookings, None)?;
        }
        let rules = bookings.ledger.neighbour_rules(job, &route.shape);
        let rules = rules.as_ref();
        let company = requester.gang.map_or(1, |gang| self.waiting.gangs[gang].queued.len());
        let mut shapes = route.heeding_soft_taints.iter().chain([&route.shape]);
        let mut fit = shapes.find_map(|shape| search(shape).find_preferred(bookings, job, rules, company));
        if fit.is_none() && may_preempt {
            fit = self.preemptor.make_room(bookings, requester, job, route, scope.within, rules);
        }
        self.has_met_neighbours |= fit.is_none() && rules.is_some_and(NeighbourRules::has_refused);
        fit
    }
}
