//! Carries the effects of records from the thread that folds them to the one that indexes them.
//!
//! The queue holds the latest batches, without a gap. The fold waits a little for an indexer that is merely slow. It
//! never waits for one that is stuck or is still being built: the oldest batches are then dropped, and the indexer gets
//! those records from a replay.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use muster_ingester::Snapshot;
use muster_ingester::effects::RecordEffects;
use muster_model::Position;
use parking_lot::{Condvar, Mutex};

/// Unless somebody waits for them, records stay in the queue for this long, so that they share the rows of one write.
pub(crate) const GATHERING_TIME: Duration = Duration::from_millis(200);

/// The indexer starts at once on a queue of about this many bytes.
const URGENT_WEIGHT: usize = 8 << 20;
const MAX_WEIGHT: usize = 4 * URGENT_WEIGHT;

/// The fold waits this long for room, once. Then the indexer counts as stuck until it has caught up.
const FOLD_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct EffectQueue {
    content: Mutex<QueueContent>,
    /// The indexer waits for this, and the fold for the other.
    has_work: Condvar,
    has_room: Condvar,
}

#[derive(Default)]
struct QueueContent {
    batches: VecDeque<Vec<RecordEffects>>,
    weight: usize,
    /// The first batch follows this record.
    after: Position,
    /// The state after the last batch.
    state: Option<Arc<Snapshot>>,
    is_indexer_behind: bool,
    /// The last record that a reader has asked for.
    wanted: Position,
    /// A reader has come since the indexer's last task, and may have met damage.
    has_had_reader: bool,
    is_closed: bool,
}

/// What the indexer should do next.
pub(crate) enum IndexerTask {
    /// Replay the journal up to this position, since the queue begins only there.
    CatchUp(Position),
    /// Add these batches. The state is the one after them.
    Add(VecDeque<Vec<RecordEffects>>, Arc<Snapshot>),
    /// A reader wants something, and there is nothing to add.
    Check,
    Stop,
}

/// Estimates the memory that a batch holds.
fn weight_of(batch: &[RecordEffects]) -> usize {
    let facts = |effects: &RecordEffects| effects.facts.iter().map(|(_, block)| block.facts.len()).sum::<usize>();
    batch.iter().map(|effects| 1000 + 2 * effects.bytes.len() + 100 * facts(effects)).sum()
}

impl EffectQueue {
    /// `after` is the position from which the fold goes on.
    pub fn new(after: Position) -> Self {
        let content = QueueContent { after, ..Default::default() };
        Self { content: Mutex::new(content), has_work: Condvar::new(), has_room: Condvar::new() }
    }

    pub fn push(&self, batch: Vec<RecordEffects>, state: &Arc<Snapshot>) {
        let mut content = self.content.lock();
        let must_wait = |content: &mut QueueContent| content.weight > MAX_WEIGHT && !content.is_indexer_behind;
        self.has_room.wait_while_for(&mut content, must_wait, FOLD_PATIENCE);
        while content.weight > MAX_WEIGHT
            && let Some(dropped) = content.batches.pop_front()
        {
            content.is_indexer_behind = true;
            content.weight -= weight_of(&dropped);
            content.after += dropped.len() as Position;
        }
        content.weight += weight_of(&batch);
        content.batches.push_back(batch);
        content.state = Some(state.clone());
        if content.batches.len() == 1 || content.weight > URGENT_WEIGHT || content.wanted > content.after {
            self.has_work.notify_one();
        }
    }

    /// Says whether the fold should wait for the indexer when the queue is full.
    pub fn set_indexer_behind(&self, is_behind: bool) {
        self.content.lock().is_indexer_behind = is_behind;
        self.has_room.notify_one();
    }

    /// Has the indexer gather no more than it takes to reach this position.
    pub fn hurry(&self, position: Position) {
        let mut content = self.content.lock();
        content.wanted = content.wanted.max(position);
        content.has_had_reader = true;
        self.has_work.notify_one();
    }

    /// Called when the fold ends.
    pub fn close(&self) {
        self.content.lock().is_closed = true;
        self.has_work.notify_one();
    }

    /// Returns whether the queue is closed by the end of the wait.
    pub fn is_closed_within(&self, wait: Duration) -> bool {
        let mut content = self.content.lock();
        self.has_work.wait_while_for(&mut content, |content| !content.is_closed, wait);
        content.is_closed
    }

    /// Waits until there is something to do for an index that has reached this position.
    pub fn next_task(&self, indexed: Position) -> IndexerTask {
        let mut content = self.content.lock();
        if content.after <= indexed {
            content.is_indexer_behind = false;
            let is_idle = |content: &mut QueueContent| {
                content.batches.is_empty() && !content.has_had_reader && !content.is_closed
            };
            self.has_work.wait_while(&mut content, is_idle);
            let may_gather = |content: &mut QueueContent| {
                (1..=URGENT_WEIGHT).contains(&content.weight) && content.wanted <= indexed && !content.is_closed
            };
            self.has_work.wait_while_for(&mut content, may_gather, GATHERING_TIME);
        }
        if content.after > indexed {
            content.is_indexer_behind = true;
            self.has_room.notify_one();
            return if content.is_closed { IndexerTask::Stop } else { IndexerTask::CatchUp(content.after) };
        }
        content.has_had_reader = false;
        let Some(state) = content.state.take() else {
            return if content.is_closed { IndexerTask::Stop } else { IndexerTask::Check };
        };
        content.after = state.progress.position;
        content.weight = 0;
        self.has_room.notify_one();
        IndexerTask::Add(std::mem::take(&mut content.batches), state)
    }
}
