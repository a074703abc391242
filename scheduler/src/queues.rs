//! The queues' own settings and rate limits. Their jobs are in `waiting`, and their allocations in `shares`.

use std::ops::Index;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use muster_model::Position;
use muster_model::rate_limit::TokenBucket;
use muster_proto::api::Queue;

use crate::indexes::{QueueIndex, UserIndex};
use crate::shares::UNIT_FACTOR;

/// What the scheduler knows of one queue.
pub struct QueueView {
    /// The queue's priority factor, in thousandths. A queue with twice the factor is due half as much.
    pub priority_factor: u64,
    /// This is `None` if the queue was deleted or never made. Its jobs then wait for a queue of that name.
    pub definition: Option<Arc<Queue>>,
    /// The state of the limit on how many of the queue's jobs start each second.
    pub token_bucket: TokenBucket,
    /// The round in which each user last had a job started.
    pub last_turns: HashMap<UserIndex, Position>,
}

impl QueueView {
    /// Whether the queue exists and is not cordoned.
    pub fn starts_jobs(&self) -> bool {
        self.definition.as_ref().is_some_and(|queue| !queue.cordoned)
    }

    /// Whether the queue's own definition limits how much of a pool it may have.
    pub fn has_resource_limits(&self) -> bool {
        self.definition.as_ref().is_some_and(|queue| {
            !queue.resource_limits.is_empty() || !queue.resource_limits_by_priority_class_name.is_empty()
        })
    }

    pub fn define(&mut self, definition: Option<Arc<Queue>>) {
        // Factors above a million would overflow costs, and differ in nothing that matters.
        self.priority_factor =
            definition.as_ref().map_or(UNIT_FACTOR, |queue| (queue.priority_factor.min(1e6) * 1000.0).round() as u64);
        self.definition = definition;
    }
}

/// Every queue whose name the view has met, indexed by [`QueueIndex`].
#[derive(Default)]
pub struct QueueViews(IndexMap<String, QueueView, RandomState>);

impl QueueViews {
    /// Returns the queue's index, and adds the queue without a definition if it is new.
    pub fn intern(&mut self, name: &str) -> QueueIndex {
        self.0.get_index_of(name).unwrap_or_else(|| {
            let queue = QueueView {
                priority_factor: UNIT_FACTOR,
                definition: None,
                token_bucket: TokenBucket::default(),
                last_turns: HashMap::default(),
            };
            self.0.insert_full(name.to_owned(), queue).0
        })
    }

    pub fn by_name_mut(&mut self, name: &str) -> &mut QueueView {
        let queue = self.intern(name);
        &mut self.0[queue]
    }

    pub fn name(&self, queue: QueueIndex) -> &str {
        self.0.get_index(queue).expect("an index that this table gave out").0
    }
}

impl Index<QueueIndex> for QueueViews {
    type Output = QueueView;

    #[inline]
    fn index(&self, queue: QueueIndex) -> &QueueView {
        &self.0[queue]
    }
}
