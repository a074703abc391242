//! One queue's lone jobs, by shape, and what is kept so that a round need not go through all of those shapes.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use muster_model::backlog::Backlog;
use muster_model::change::QueueEntry;
use muster_model::job::ShapeId;

use crate::head_tree::{HeadKey, HeadTree};
use crate::indexes::{PoolIndex, PriorityClassIndex, UserIndex};
use crate::ledger::ResourceLedger;
use crate::resources::ResourceVector;
use crate::shapes::IndexedShape;
use crate::subqueues::SubqueueCache;

/// With fewer subqueues than this, looking at each is quicker than keeping them in order.
const MIN_SUBQUEUES_TO_ORDER: usize = 8;

#[derive(Default)]
pub struct QueueBacklog {
    subqueues: BTreeMap<ShapeId, SubqueueCache>,
    /// This is made at the queue's second round. A view that serves one round never needs it, which also means that
    /// whatever compares a cold view with a warm one checks the shortcuts that rest on this.
    order: Option<KeptOrder>,
    has_had_round: bool,
    rejection: RefCell<RejectionChecks>,
    demand: RefCell<KeptDemand>,
}

#[derive(Default)]
struct KeptOrder {
    heads: HeadTree,
    /// How each subqueue is filed.
    filed: HashMap<ShapeId, (HeadKey, Option<UserIndex>)>,
    subqueues_by_user: HashMap<Option<UserIndex>, usize>,
    /// The subqueues whose first job may have changed since they were filed.
    changed: HashSet<ShapeId>,
}

/// The subqueues that may have jobs which the fleet could never hold.
#[derive(Default)]
struct RejectionChecks {
    /// At any other version of the ledger, that is all of them.
    version: Option<u64>,
    due: BTreeSet<ShapeId>,
}

/// What a queue's waiting jobs that could run in one pool ask for.
#[derive(Clone, Default)]
pub struct QueuedDemand {
    pub jobs: i128,
    pub by_class: BTreeMap<PriorityClassIndex, ResourceVector<i128>>,
}

impl QueuedDemand {
    pub fn add(&mut self, ledger: &mut ResourceLedger, pool: PoolIndex, shape: &Arc<IndexedShape>, jobs: i128) {
        if ledger.could_run_in(shape, pool) {
            self.jobs += jobs;
            self.by_class.entry(shape.priority_class).or_default().add(&shape.charge, jobs);
        }
    }
}

/// The demand as it was at one version of the ledger, and the jobs that have come and gone since.
#[derive(Default)]
struct KeptDemand {
    version: u64,
    by_pool: HashMap<PoolIndex, QueuedDemand>,
    changes: Vec<(Arc<IndexedShape>, i128)>,
}

impl QueueBacklog {
    pub fn subqueues(&self) -> impl Iterator<Item = &SubqueueCache> {
        self.subqueues.values()
    }

    pub fn subqueue(&self, shape: ShapeId) -> &SubqueueCache {
        &self.subqueues[&shape]
    }

    pub fn is_empty(&self) -> bool {
        self.subqueues.is_empty()
    }

    /// Adds a subqueue of jobs that are only in the store, before the first round.
    pub fn load(&mut self, subqueue: SubqueueCache) {
        self.subqueues.insert(subqueue.shape.id, subqueue);
    }

    /// Adds `count` jobs with consecutive ids. `shape` is asked for only if it has no subqueue yet.
    pub fn add(&mut self, id: ShapeId, shape: impl FnOnce() -> Arc<IndexedShape>, first: QueueEntry, count: u32) {
        let subqueue = self.subqueues.entry(id).or_insert_with(|| SubqueueCache::new(shape(), 0));
        for offset in 0..count {
            subqueue.add(first.plus(offset));
        }
        let rejection = self.rejection.get_mut();
        if rejection.version.is_some() && subqueue.feasible_at_version.get() != rejection.version {
            rejection.due.insert(id);
        }
        self.note_change(id, count.into());
    }

    #[inline]
    pub fn remove(&mut self, id: ShapeId, entry: QueueEntry) {
        let subqueue = self.subqueues.get_mut(&id).expect("a queued job has a subqueue");
        subqueue.remove(entry);
        let is_gone = subqueue.size == 0;
        self.note_change(id, -1);
        if is_gone {
            self.subqueues.remove(&id);
            self.rejection.get_mut().due.remove(&id);
        }
    }

    #[inline]
    fn note_change(&mut self, id: ShapeId, jobs: i128) {
        let Some(order) = &mut self.order else { return };
        order.changed.insert(id);
        let demand = self.demand.get_mut();
        if demand.changes.len() > self.subqueues.len() {
            *demand = KeptDemand::default();
        } else if !demand.by_pool.is_empty() {
            demand.changes.push((self.subqueues[&id].shape.clone(), jobs));
        }
    }

    /// Brings the order of the subqueues up to date. Call this at the start of a round.
    pub fn refresh_order<B: Backlog>(&mut self, queue: &str, backlog: &B) -> Result<(), B::Error> {
        let is_first_round = !std::mem::replace(&mut self.has_had_round, true);
        let is_needed = match &self.order {
            Some(order) => !order.changed.is_empty(),
            None => !is_first_round && self.subqueues.len() >= MIN_SUBQUEUES_TO_ORDER,
        };
        if !is_needed {
            return Ok(());
        }
        // What is kept is taken out while it changes, so that an error leaves nothing that is half right.
        let of_all = || KeptOrder { changed: self.subqueues.keys().copied().collect(), ..Default::default() };
        let mut order = self.order.take().unwrap_or_else(of_all);
        let demand = self.demand.take();
        let changed = std::mem::take(&mut order.changed);
        // A retry may move a job to another shape, so all old keys must go before any new one comes.
        changed.iter().for_each(|&id| order.unfile(id));
        for subqueue in changed.iter().filter_map(|id| self.subqueues.get(id)) {
            if let Some(first) = subqueue.entry(0, queue, backlog)? {
                order.file(&subqueue.shape, first);
            }
        }
        self.demand.replace(demand);
        self.order = Some(order);
        Ok(())
    }

    /// Returns the subqueues in order and their one user, unless no order is kept or they are of several users.
    pub fn order(&self) -> Option<(&HeadTree, Option<UserIndex>)> {
        let order = self.order.as_ref().filter(|order| order.subqueues_by_user.len() == 1)?;
        Some((&order.heads, *order.subqueues_by_user.keys().next()?))
    }

    /// Goes through the subqueues that have not passed a check at this version of the ledger, in order of shape, for as
    /// long as `check` returns `Some`. That says whether the subqueue has passed now.
    pub fn check_for_rejection<E>(
        &self,
        version: u64,
        mut check: impl FnMut(&SubqueueCache) -> Result<Option<bool>, E>,
    ) -> Result<(), E> {
        let rejection = &mut *self.rejection.borrow_mut();
        if rejection.version != Some(version) {
            *rejection = RejectionChecks { version: Some(version), due: self.subqueues.keys().copied().collect() };
        }
        let mut next = rejection.due.first().copied();
        while let Some(id) = next
            && let Some(has_passed) = check(&self.subqueues[&id])?
        {
            if has_passed {
                rejection.due.remove(&id);
            }
            next = rejection.due.range(ShapeId(id.0 + 1)..).next().copied();
        }
        Ok(())
    }

    pub fn demand_in(&self, ledger: &mut ResourceLedger, pool: PoolIndex) -> QueuedDemand {
        let kept = &mut *self.demand.borrow_mut();
        if kept.version != ledger.version {
            *kept = KeptDemand { version: ledger.version, ..Default::default() };
        }
        for (shape, jobs) in kept.changes.drain(..) {
            kept.by_pool.iter_mut().for_each(|(&pool, demand)| demand.add(ledger, pool, &shape, jobs));
        }
        if let Some(demand) = kept.by_pool.get(&pool) {
            return demand.clone();
        }
        let mut demand = QueuedDemand::default();
        self.subqueues().for_each(|subqueue| demand.add(ledger, pool, &subqueue.shape, subqueue.size.into()));
        if self.order.is_some() {
            kept.by_pool.insert(pool, demand.clone());
        }
        demand
    }
}

impl KeptOrder {
    fn unfile(&mut self, id: ShapeId) {
        let Some((key, user)) = self.filed.remove(&id) else { return };
        self.heads.remove(key);
        let count = self.subqueues_by_user.get_mut(&user).expect("a filed subqueue is counted");
        *count -= 1;
        if *count == 0 {
            self.subqueues_by_user.remove(&user);
        }
    }

    fn file(&mut self, shape: &Arc<IndexedShape>, entry: QueueEntry) {
        let key = HeadKey { priority: Reverse(shape.spec.priority), entry };
        self.heads.insert(key, shape.clone());
        self.filed.insert(shape.id, (key, shape.user));
        *self.subqueues_by_user.entry(shape.user).or_default() += 1;
    }
}
