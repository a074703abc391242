//! The work that waits to start: lone jobs, which belong to no gang, and gangs.

use std::collections::BTreeMap;

use muster_model::Name;
use muster_model::change::{QueueEntry, Subqueue};
use muster_model::job::ShapeId;

use crate::gangs::GangViews;
use crate::queue_backlog::QueueBacklog;
use crate::shapes::IndexedShapes;
use crate::subqueues::SubqueueCache;

/// The half of the view that a round reads but never books anything in.
#[derive(Default)]
pub struct WaitingWork {
    /// The lone jobs, by queue and then by shape. A queue without any has no entry, so that it costs a round nothing.
    pub subqueues: BTreeMap<Name, QueueBacklog>,
    /// Every gang that has not ended, with its running members too.
    pub gangs: GangViews,
}

impl WaitingWork {
    /// Returns a queue's subqueues, each of which holds its lone jobs of one shape.
    pub fn subqueues_of(&self, queue: &str) -> impl Iterator<Item = &SubqueueCache> + use<'_> {
        self.subqueues.get(queue).into_iter().flat_map(QueueBacklog::subqueues)
    }

    /// Adds a subqueue of `size` jobs that are only in the store, for a cold start.
    pub fn load_subqueue(&mut self, subqueue: &Subqueue, size: u64, shapes: &mut IndexedShapes) {
        let cache = SubqueueCache::new(shapes.intern(subqueue.shape_id, &subqueue.shape), size);
        self.subqueues.entry(subqueue.queue.clone()).or_default().load(cache);
    }

    /// Adds `count` lone jobs with consecutive ids, beginning with `first`.
    pub fn enqueue(&mut self, subqueue: &Subqueue, first: QueueEntry, count: u32, shapes: &mut IndexedShapes) {
        let shape = || shapes.intern(subqueue.shape_id, &subqueue.shape);
        self.subqueues.entry(subqueue.queue.clone()).or_default().add(subqueue.shape_id, shape, first, count);
    }

    pub fn dequeue(&mut self, queue: &str, shape: ShapeId, entry: QueueEntry) {
        let backlog = self.subqueues.get_mut(queue).expect("a queued job's queue is waiting");
        backlog.remove(shape, entry);
        if backlog.is_empty() {
            self.subqueues.remove(queue);
        }
    }
}
