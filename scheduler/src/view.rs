//! The scheduler's copy of the live state, and how each change that the fold publishes is applied to it.

use muster_model::backlog::SchedulingState;
use muster_model::change::Change;

use crate::ledger::ResourceLedger;
use crate::waiting::WaitingWork;

/// The live state, arranged for a round. It starts empty and is built from changes.
#[derive(Default)]
pub struct View {
    pub(crate) waiting: WaitingWork,
    pub(crate) ledger: ResourceLedger,
}

impl View {
    /// Builds the view of a scheduler that starts cold on this state. Queued jobs that are in no gang are only counted
    /// here, and rounds page them in as they need them.
    pub fn load<S: SchedulingState>(state: &S) -> Result<Self, S::Error> {
        let mut view = Self::default();
        for change in state.as_changes()? {
            view.apply(&change);
        }
        for (subqueue, size) in state.subqueue_sizes()? {
            view.waiting.load_subqueue(&subqueue, size, &mut view.ledger.shapes);
        }
        Ok(view)
    }

    /// Whether a round could decide anything. If not, the caller may skip the round.
    pub fn has_work(&self) -> bool {
        let may_place_jobs = !self.waiting.subqueues.is_empty() && !self.ledger.fleet.is_empty();
        may_place_jobs
            || self.waiting.gangs.may_be_waiting()
            || self.ledger.pools.has_reservations()
            || self.ledger.quotas.may_evict()
    }

    /// Follows one change of the state. Changes must come in the order in which the fold made them.
    pub fn apply(&mut self, change: &Change) {
        let Self { waiting, ledger } = self;
        match change {
            Change::Config(config) => ledger.set_config(config.clone()),
            Change::Quota(change) => {
                ledger.quotas.define(change);
                ledger.invalidate();
            }
            Change::QueuePut(queue) => {
                ledger.queues.by_name_mut(&queue.name).define(Some(queue.clone()));
                ledger.invalidate();
            }
            Change::QueueDeleted(name) => ledger.queues.by_name_mut(name).define(None),
            Change::NodePut(state) => ledger.set_node(state.place.id, Some(state)),
            Change::NodeRemoved(place) => ledger.set_node(place.id, None),
            Change::Queued { subqueue, first, count } => waiting.enqueue(subqueue, *first, *count, &mut ledger.shapes),
            Change::Dequeued { queue, shape, entry } => {
                waiting.dequeue(queue, *shape, *entry);
                ledger.census.forget(entry.job);
            }
            Change::RunStarted(run) => {
                let run = ledger.index_run(run);
                if let Some(gang) = run.gang {
                    waiting.gangs.edit(gang).running.insert(run.id, run.clone());
                }
                ledger.add_run(run);
            }
            Change::RunReady(node, run) => ledger.quotas.mark_ready(ledger.fleet.mark_ready(*node, *run)),
            Change::RunEnded(run) => {
                ledger.remove_run(run.place.id, run.id);
                ledger.census.forget(run.id.job());
                if let Some(gang) = run.gang {
                    waiting.gangs.edit(gang).running.remove(&run.id);
                }
            }
            Change::GangPut(state) => waiting.gangs.put(state),
            Change::GangEnded(id) => waiting.gangs.remove(*id),
            Change::MemberQueued { gang, entry, shape_id, shape } => {
                waiting.gangs.edit(*gang).queued.insert(*entry, ledger.shapes.intern(*shape_id, shape));
            }
            Change::MemberDequeued { gang, entry } => {
                waiting.gangs.edit(*gang).queued.remove(entry);
                ledger.census.forget(entry.job);
            }
            Change::Reserved { pool, gang } => {
                let pool = ledger.pools.intern(pool);
                ledger.pools[pool].reservation = *gang;
            }
            Change::FleetHistory(history) => ledger.fleet_history = *history,
            Change::TokenBucket(queue, bucket) if queue.is_empty() => ledger.overall_token_bucket = *bucket,
            Change::TokenBucket(queue, bucket) => ledger.queues.by_name_mut(queue).token_bucket = *bucket,
            Change::UserTurn { queue, user, position } => {
                ledger.queues.by_name_mut(queue).last_turns.insert(ledger.shapes.users.intern(user), *position);
            }
            Change::Usage { pool, queue, history } => ledger.set_usage_history(pool, queue, history),
            Change::Mix(mix) => ledger.fleet.set_gpu_job_mix(mix.clone()),
            // A stopping run's room is given out at once, and the executor API keeps the new lease back meanwhile.
            Change::RunStopping(_) | Change::RunStopped(_) => {}
            Change::Liveness(_) | Change::Deadline(_) | Change::Object(_) => {}
        }
    }

    /// Brings what is derived from the changes up to date. Call this before reading the view.
    pub(crate) fn refresh(&mut self) {
        self.ledger.refresh();
        self.waiting.gangs.refresh(self.ledger.version);
    }
}
