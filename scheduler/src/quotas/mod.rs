//! Queues with quotas, their trees of cohorts, and what runs have taken of them.

mod building;
mod cells;
mod plans;
mod status;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

pub use cells::{CellSlot, Cells, Demand};
use foldhash::HashMap;
use muster_model::job::NodeId;
use muster_model::{RunId, Time};
use muster_proto::v1::{QuotaChange, QuotaTerms, quota_change::Kind};
use plans::Layout;
pub use plans::{Misfit, Plan, Plans, combinations};
pub use status::describe_quotas;

use crate::fleet::Tenant;
use crate::needs::Need;
use crate::queues::QueueSlot;

/// A queue's or a cohort's index. It follows from the definitions alone.
pub type HolderSlot = usize;

/// All that a cohort can lend, at a weight of 1.
pub const WHOLE_SHARE: u128 = 1 << 40;

/// The run that is given up first is the smallest.
pub type RunRank = (i32, Reverse<(Time, RunId)>);

#[derive(Default)]
pub struct Quotas {
    definitions: BTreeMap<(Kind, String), Arc<QuotaChange>>,
    /// While it is set, all below is empty.
    is_stale: bool,
    pub holders: Vec<Holder>,
    pub cells: Cells,
    by_queue: Vec<Option<HolderSlot>>,
    layouts: Vec<Layout>,
    /// By a layout and a need's serial.
    plans: HashMap<(usize, u64), Arc<Plans>>,
    pub draining: Vec<HolderSlot>,
    awaits_readiness: bool,
    /// The runs with flavors that have not started, if anything waits for them.
    pub unready: BTreeMap<(Time, RunId), NodeId>,
}

/// A queue or a cohort.
#[derive(Default)]
pub struct Holder {
    pub name: String,
    pub is_cohort: bool,
    pub terms: QuotaTerms,
    pub parent: Option<HolderSlot>,
    pub depth: usize,
    pub trouble: Option<Trouble>,
    /// A queue's follow each other, in the order of its layout.
    pub cells: Vec<CellSlot>,
    layout: usize,
    /// By dimension, the most that its cohort could give it.
    lendable: Vec<(usize, i128)>,
    /// Whether anything could evict its runs.
    keeps_runs: bool,
    pub runs: BTreeMap<RunRank, NodeId>,
}

/// Why a queue admits nothing.
#[derive(Clone)]
pub struct Trouble {
    pub reason: &'static str,
    pub message: String,
}

impl Tenant {
    pub fn rank(&self) -> RunRank {
        (self.need.shape.priority, Reverse((self.leased, self.run)))
    }
}

impl Quotas {
    pub fn define(&mut self, change: &Arc<QuotaChange>) {
        let key = (change.kind(), change.name.clone());
        match change.part {
            Some(_) => self.definitions.insert(key, change.clone()),
            None => self.definitions.remove(&key),
        };
        self.invalidate();
    }

    pub fn invalidate(&mut self) {
        let definitions = std::mem::take(&mut self.definitions);
        *self = Self { is_stale: !definitions.is_empty(), definitions, ..Default::default() };
    }

    pub fn forget_plans(&mut self) {
        self.plans = HashMap::default();
    }

    pub fn of_queue(&self, queue: QueueSlot) -> Option<HolderSlot> {
        *self.by_queue.get(queue)?
    }

    /// Whether a round could end a run although nothing waits.
    pub fn may_evict(&self) -> bool {
        self.is_stale || !self.unready.is_empty() || self.draining.iter().any(|&it| !self.holders[it].runs.is_empty())
    }

    /// The holder and the cohorts above it.
    pub fn path(&self, holder: HolderSlot) -> impl Iterator<Item = HolderSlot> {
        std::iter::successors(Some(holder), |&holder| self.holders[holder].parent)
    }

    /// The cells that a run of the queue counts in.
    pub fn takings<'a>(&'a self, queue: HolderSlot, need: &'a Need) -> impl Iterator<Item = (CellSlot, i64)> {
        let Holder { layout, cells, .. } = &self.holders[queue];
        self.layouts[*layout].takings(need).map(|taking| (cells[0] + taking.offset, taking.amount))
    }

    /// `sign` is 1 for a run that starts, and -1 for one that ends.
    pub fn count(&mut self, tenant: &Tenant, sign: i128) {
        let Some(slot) = self.of_queue(tenant.queue) else { return };
        let holder = &mut self.holders[slot];
        for taking in self.layouts[holder.layout].takings(&tenant.need) {
            self.cells.add(holder.cells[0] + taking.offset, sign * i128::from(taking.amount));
        }
        if holder.keeps_runs && !tenant.drafted {
            put_or_remove(&mut holder.runs, tenant.rank(), (sign > 0).then_some(tenant.node));
        }
        if self.awaits_readiness && !tenant.is_ready && !tenant.need.flavors.is_empty() {
            put_or_remove(&mut self.unready, (tenant.leased, tenant.run), (sign > 0).then_some(tenant.node));
        }
    }

    pub fn note_ready(&mut self, tenant: &Tenant) {
        self.unready.remove(&(tenant.leased, tenant.run));
    }

    /// The largest part that the holder would borrow of what its cohort can lend, divided by its weight. The demand is
    /// that of a queue at or below it.
    pub fn share(&self, slot: HolderSlot, demand: &[(CellSlot, i128)]) -> u128 {
        let holder = &self.holders[slot];
        let more: Demand = demand.iter().map(|&(cell, amount)| self.cells.passed_up(cell, amount, slot)).collect();
        let borrowed = |&cell: &CellSlot| {
            let more: i128 = more.iter().filter(|it| it.0 == cell).map(|it| it.1).sum();
            (self.cells[cell].used + more - self.cells[cell].quota).max(0) as u128
        };
        let parts = holder.lendable.iter().map(|&(dimension, lendable)| {
            let cells = holder.cells.iter().filter(|&&cell| self.cells[cell].dimension == dimension);
            cells.map(borrowed).sum::<u128>().saturating_mul(WHOLE_SHARE).div_ceil(lendable as u128)
        });
        match (parts.max().unwrap_or(0), holder.terms.weight.unwrap_or(1000)) {
            (0, _) => 0,
            (_, ..=0) => u128::MAX,
            (part, weight) => part.saturating_mul(1000).div_ceil(weight as u128),
        }
    }
}

fn put_or_remove<K: Ord>(runs: &mut BTreeMap<K, NodeId>, key: K, node: Option<NodeId>) {
    match node {
        Some(node) => runs.insert(key, node),
        None => runs.remove(&key),
    };
}
