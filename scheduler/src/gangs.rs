//! The gangs that have not ended. A gang is a group of jobs, its members, of which a minimum must start together.
//!
//! Gangs that are ready and alike share a [`GangSubqueue`], as lone jobs of one shape share a subqueue, so that a round
//! that passes over one of them passes over them all.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use muster_model::change::{GangState, QueueEntry};
use muster_model::gang::{self, GangId};
use muster_model::job::ShapeId;
use muster_model::{JobId, Name, Position, RunId};

use crate::indexes::UserIndex;
use crate::placed_run::PlacedRun;
use crate::resources::{self, ResourceList};
use crate::shapes::IndexedShape;

/// One gang, with its members that have not ended.
pub struct GangView {
    pub state: GangState,
    pub queued: BTreeMap<QueueEntry, Arc<IndexedShape>>,
    pub running: BTreeMap<RunId, PlacedRun>,
    /// Whether it is known that the gang will not be rejected as too large, as long as it does not change.
    pub is_safe_from_rejection: Cell<bool>,
    /// Whether a round has found that nothing in the gang's queue is rejected, as long as the ledger does not change.
    pub is_exempt_from_rejection: Cell<bool>,
    /// Where the gang is filed, while it is ready.
    filed_under: Option<(GangShape, QueuedGang)>,
}

/// What makes gangs interchangeable.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct GangShape {
    /// The shapes of the members that must start together, in order, each with how often it repeats.
    members: Vec<(ShapeId, usize)>,
    required_topology: Vec<String>,
    preferred_topology: Vec<String>,
    /// A gang with running members is tied to their nodes, and so is like no other.
    running_gang: Option<GangId>,
}

/// One queue's ready gangs of one [`GangShape`].
pub struct GangSubqueue {
    pub priority: i32,
    pub user: Option<UserIndex>,
    /// What the members that must start together count against the queue.
    pub charge: ResourceList,
    pub gangs: BTreeSet<QueuedGang>,
    /// A version of the ledger, and whether the fleet was then able to hold such a gang.
    pub feasibility: Cell<Option<(u64, bool)>>,
}

/// A ready gang's place in its queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueuedGang {
    /// The entry of the last of the members that must start together.
    pub entry: QueueEntry,
    pub id: GangId,
}

impl GangView {
    pub fn id(&self) -> GangId {
        self.state.id
    }

    /// How many queued members must start together.
    pub fn start_size(&self) -> usize {
        gang::start_size(&self.state.terms, self.state.status, self.queued.len(), self.running.len())
    }

    /// Whether enough members are queued for the gang to start.
    pub fn is_ready(&self) -> bool {
        self.queued.len() >= self.start_size().max(1)
    }

    /// The members that must start together, or as many of them as are queued.
    pub fn starting_members(&self) -> impl Iterator<Item = (QueueEntry, &Arc<IndexedShape>)> + Clone {
        self.queued.iter().take(self.start_size()).map(|(&entry, shape)| (entry, shape))
    }

    /// Whether the members must or should be on nodes that are close together.
    pub fn has_topology(&self) -> bool {
        !self.state.terms.required_topology.is_empty() || !self.state.terms.preferred_topology.is_empty()
    }

    /// Every queued member, with its shape.
    pub fn queued_jobs(&self) -> impl Iterator<Item = (JobId, &IndexedShape)> + Clone {
        self.queued.iter().map(|(entry, shape)| (entry.job, &**shape))
    }

    /// A gang has the priority of its least urgent starting member.
    pub fn priority(&self) -> i32 {
        self.starting_members().map(|(_, shape)| shape.spec.priority).min().unwrap_or(0)
    }

    /// What the starting members count against the gang's queue.
    pub fn charge(&self) -> ResourceList {
        resources::sum(self.starting_members().map(|(_, shape)| &shape.charge))
    }

    /// The journal position of the oldest member's submission.
    pub fn submitted(&self) -> Position {
        let running = self.running.values().map(|run| run.submitted);
        self.queued.keys().map(|entry| entry.position).chain(running).min().unwrap_or(0)
    }

    fn shape(&self) -> GangShape {
        let mut members = Vec::<(ShapeId, usize)>::new();
        for (_, shape) in self.starting_members() {
            match members.last_mut() {
                Some((id, count)) if *id == shape.id => *count += 1,
                _ => members.push((shape.id, 1)),
            }
        }
        GangShape {
            members,
            required_topology: self.state.terms.required_topology.clone(),
            preferred_topology: self.state.terms.preferred_topology.clone(),
            running_gang: (!self.running.is_empty()).then_some(self.id()),
        }
    }
}

/// All gangs that have not ended, indexed by their ids.
#[derive(Default)]
pub struct GangViews {
    by_id: HashMap<GangId, GangView>,
    /// The ready gangs, by queue and then by shape.
    pub subqueues: BTreeMap<Name, BTreeMap<GangShape, GangSubqueue>>,
    /// The gangs with queued members that the fleet is not yet known to be able to hold.
    pub to_check_for_rejection: BTreeSet<GangId>,
    /// The gangs that would be among those, but for their queue's settings at this version of the ledger.
    exempt_from_rejection: HashSet<GangId>,
    ledger_version: u64,
    /// The gangs that have been edited since the last refresh.
    changed: HashSet<GangId>,
}

impl GangViews {
    pub fn get(&self, id: GangId) -> Option<&GangView> {
        self.by_id.get(&id)
    }

    /// Returns `None` unless the gang is ready.
    pub fn subqueue_of(&self, gang: &GangView) -> Option<&GangSubqueue> {
        self.subqueues.get(&gang.state.queue)?.get(&gang.filed_under.as_ref()?.0)
    }

    /// Returns the gangs in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &GangView> {
        self.by_id.values()
    }

    pub fn put(&mut self, state: &GangState) {
        self.by_id.entry(state.id).or_insert_with(|| GangView {
            state: state.clone(),
            queued: BTreeMap::new(),
            running: BTreeMap::new(),
            is_safe_from_rejection: Cell::new(false),
            is_exempt_from_rejection: Cell::new(false),
            filed_under: None,
        });
        self.edit(state.id).state = state.clone();
    }

    /// Returns the gang for changing, and takes it out of its subqueue until the next [`Self::refresh`].
    pub fn edit(&mut self, id: GangId) -> &mut GangView {
        let gang = self.by_id.get_mut(&id).expect("a gang is known before its members");
        if let Some((shape, queued_gang)) = gang.filed_under.take() {
            let by_shape = self.subqueues.get_mut(&gang.state.queue).expect("a ready gang has a subqueue");
            let subqueue = by_shape.get_mut(&shape).expect("a ready gang has a subqueue");
            subqueue.gangs.remove(&queued_gang);
            if subqueue.gangs.is_empty() {
                by_shape.remove(&shape);
            }
            if by_shape.is_empty() {
                self.subqueues.remove(&gang.state.queue);
            }
        }
        self.changed.insert(id);
        gang
    }

    pub fn remove(&mut self, id: GangId) {
        self.edit(id);
        self.by_id.remove(&id);
        self.changed.remove(&id);
        self.to_check_for_rejection.remove(&id);
        self.exempt_from_rejection.remove(&id);
    }

    /// Whether a round might start or reject a gang. This needs no refresh first.
    pub fn may_be_waiting(&self) -> bool {
        !self.subqueues.is_empty()
            || !self.changed.is_empty()
            || !self.to_check_for_rejection.is_empty()
            || !self.exempt_from_rejection.is_empty()
    }

    /// Files the gangs that have changed, and are ready, in their subqueues.
    pub fn refresh(&mut self, ledger_version: u64) {
        for id in std::mem::take(&mut self.changed) {
            let gang = self.by_id.get_mut(&id).expect("a changed gang is live");
            gang.is_safe_from_rejection.set(false);
            if !gang.queued.is_empty() {
                self.to_check_for_rejection.insert(id);
            }
            if let Some((entry, _)) = gang.starting_members().last().filter(|_| gang.is_ready()) {
                let shape = gang.shape();
                let by_shape = self.subqueues.entry(gang.state.queue.clone()).or_default();
                let subqueue = by_shape.entry(shape.clone()).or_insert_with(|| GangSubqueue {
                    priority: gang.priority(),
                    user: gang.starting_members().find_map(|(_, shape)| shape.user),
                    charge: gang.charge(),
                    gangs: BTreeSet::new(),
                    feasibility: Cell::new(None),
                });
                let queued_gang = QueuedGang { entry, id };
                subqueue.gangs.insert(queued_gang);
                gang.filed_under = Some((shape, queued_gang));
            }
        }
        self.to_check_for_rejection.retain(|id| {
            let gang = &self.by_id[id];
            if gang.is_exempt_from_rejection.take() {
                self.exempt_from_rejection.insert(*id);
                return false;
            }
            !gang.is_safe_from_rejection.get() && !gang.queued.is_empty()
        });
        if std::mem::replace(&mut self.ledger_version, ledger_version) != ledger_version {
            let is_waiting = |id: &GangId| !self.by_id[id].queued.is_empty();
            self.to_check_for_rejection.extend(self.exempt_from_rejection.drain().filter(is_waiting));
        }
    }
}

impl Index<GangId> for GangViews {
    type Output = GangView;

    fn index(&self, id: GangId) -> &GangView {
        &self.by_id[&id]
    }
}
