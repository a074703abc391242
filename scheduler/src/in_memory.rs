//! The real view and round over a backlog in memory, with no journal and no store, for timing a round by itself.
//!
//! It knows only jobs that belong to no gang and have no labels, and a preempted job simply ends. Its own bookkeeping
//! is kept cheap, so that it adds little to what is measured.

use std::convert::Infallible;
use std::sync::Arc;

use foldhash::HashMap;
use muster_model::backlog::Backlog;
use muster_model::change::{Change, LiveRun, NodeState, QueueEntry, Subqueue};
use muster_model::job::{NodeId, NodeLocation, ShapeId};
use muster_model::resources::GPU;
use muster_model::spec::PodLabels;
use muster_model::usage::UsageHistory;
use muster_model::{JobId, Name, Position, RecordId, Time};
use muster_proto::api::Queue;
use muster_proto::v1::{Config, Node, QuotaChange, Shape};

use crate::decision::{Decision, Placement};
use crate::round::round;
use crate::view::View;

/// The bits of a job's id above these hold the number of its submission, from 1, so that finding it needs no map.
const SUBMISSION_SHIFT: u32 = 32;

/// Holds queues, nodes, jobs and runs, and tells a view of each change to them, as the fold would.
#[derive(Default)]
pub struct InMemoryScheduler {
    view: View,
    /// Rises with each submission and each round. It stands in for both the journal position and the time, in
    /// milliseconds.
    clock: Position,
    node_count: u64,
    /// Every distinct shape. Its index is its id.
    shapes: Vec<Arc<Shape>>,
    backlog: InMemoryBacklog,
    usage_half_life_seconds: u32,
    usage: HashMap<QueueInPool, TrackedUsage>,
}

#[derive(PartialEq, Eq, Hash)]
struct QueueInPool {
    pool: Name,
    queue: Name,
}

#[derive(Default)]
struct TrackedUsage {
    history: UsageHistory,
    /// Whether the history has changed since the view was last told.
    is_changed: bool,
}

impl InMemoryScheduler {
    pub fn new(config: Config) -> Self {
        let mut scheduler = Self { usage_half_life_seconds: config.usage_half_life_seconds(), ..Self::default() };
        scheduler.view.apply(&Change::Config(Arc::new(config)));
        scheduler
    }

    pub fn put_queue(&mut self, queue: Queue) {
        self.view.apply(&Change::QueuePut(Arc::new(queue)));
    }

    pub fn change_quota(&mut self, change: QuotaChange) {
        self.view.apply(&Change::Quota(Arc::new(change)));
    }

    pub fn add_node(&mut self, executor: &str, node: Node) {
        self.node_count += 1;
        let place = NodeLocation {
            id: NodeId(self.node_count),
            executor: executor.into(),
            node: (*node.name).into(),
            pool: (*node.pool).into(),
        };
        self.view.apply(&Change::NodePut(NodeState::new(Arc::new(place), Arc::new(node))));
    }

    /// Queues `count` equal jobs, whose ids are the result's `job(0)` and onwards.
    pub fn submit(&mut self, queue: &str, shape: &Shape, priority: u32, count: u32) -> RecordId {
        let shape_id = self.intern_shape(shape);
        self.clock += 1;
        let record = RecordId((self.backlog.batches.len() as u128 + 1) << SUBMISSION_SHIFT);
        let subqueue = Subqueue { queue: queue.into(), shape_id, shape: self.shapes[shape_id.0 as usize].clone() };
        let first = QueueEntry { priority: priority.into(), position: self.clock, job: record.job(0) };
        self.view.apply(&Change::Queued { subqueue: subqueue.clone(), first, count });
        self.backlog.add(SubmittedBatch { subqueue, first, count, runs: Vec::new() });
        record
    }

    /// Tells the view which GPU jobs have been submitted so far, so that it packs GPUs for such jobs.
    pub fn learn_mix(&mut self) {
        let mut counts = vec![0; self.shapes.len()];
        for batch in &self.backlog.batches {
            counts[batch.subqueue.shape_id.0 as usize] += batch.count;
        }
        let mix = self.shapes.iter().cloned().zip(counts).filter(|(shape, _)| shape.requests.contains_key(GPU));
        self.view.apply(&Change::Mix(mix.collect()));
    }

    /// Decides one round, and applies its placements and preemptions. Rejections are returned but not applied.
    pub fn decide_and_apply(&mut self) -> Vec<Decision> {
        self.clock += 1;
        self.publish_usage();
        let now = self.now();
        let Ok(decisions) = round(&mut self.view, &self.backlog, now);
        // As in the fold, each of a round's shapes is looked up once.
        let mut shape_ids = HashMap::default();
        for decision in &decisions.list {
            for victim in decision.victims() {
                self.finish(victim.run.job());
            }
            for placement in decision.placements() {
                self.start(placement, &mut shape_ids);
            }
        }
        decisions.list
    }

    /// Ends a running job.
    pub fn finish(&mut self, job: JobId) {
        let run = self.backlog.batch_of(job).runs[job.index() as usize].take().expect("a running job");
        self.record_usage(&run, -1);
        self.view.apply(&Change::RunEnded(run));
    }

    pub fn pass_time(&mut self, seconds: u32) {
        self.clock += u64::from(seconds) * 1000;
    }

    /// Returns the runs that have not ended, in no particular order.
    pub fn runs(&self) -> impl Iterator<Item = &LiveRun> {
        self.backlog.batches.iter().flat_map(|batch| &batch.runs).flatten()
    }

    fn now(&self) -> Time {
        Time(self.clock as i64)
    }

    fn intern_shape(&mut self, shape: &Shape) -> ShapeId {
        let index = self.shapes.iter().position(|listed| **listed == *shape).unwrap_or_else(|| {
            self.shapes.push(Arc::new(shape.clone()));
            self.shapes.len() - 1
        });
        ShapeId(index as u64)
    }

    fn start(&mut self, placement: &Placement, shape_ids: &mut HashMap<*const Shape, ShapeId>) {
        let job = placement.job;
        let batch = self.backlog.batch_of(job);
        let Subqueue { queue, mut shape_id, mut shape } = batch.subqueue.clone();
        let entry = batch.first.plus(job.index());
        self.view.apply(&Change::Dequeued { queue: queue.clone(), shape: shape_id, entry });
        if let Some(variant) = &placement.shape {
            shape_id = *shape_ids.entry(Arc::as_ptr(variant)).or_insert_with(|| self.intern_shape(variant));
            shape = variant.clone();
        }
        let run = LiveRun {
            id: job.run(1),
            queue,
            shape_id,
            shape,
            place: placement.place.clone(),
            leased: self.now(),
            gang: None,
            device: placement.device,
            reason: placement.reason,
            submitted: entry.position,
            is_ready: true,
        };
        self.record_usage(&run, 1);
        // The run is moved into the change and out again, which saves a clone.
        let change = Change::RunStarted(run);
        self.view.apply(&change);
        let Change::RunStarted(run) = change else { unreachable!() };
        let batch = self.backlog.batch_of(job);
        batch.runs.reserve_exact(batch.count as usize - batch.runs.len());
        batch.runs.push(Some(run));
    }

    /// `sign` is 1 for a run that starts, and -1 for one that ends.
    fn record_usage(&mut self, run: &LiveRun, sign: i128) {
        if self.usage_half_life_seconds > 0 {
            let now = self.now();
            let usage =
                self.usage.entry(QueueInPool { pool: run.place.pool.clone(), queue: run.queue.clone() }).or_default();
            usage.history.record(now, self.usage_half_life_seconds, &run.shape.requests, sign);
            usage.is_changed = true;
        }
    }

    fn publish_usage(&mut self) {
        for (QueueInPool { pool, queue }, usage) in self.usage.iter_mut().filter(|(_, usage)| usage.is_changed) {
            usage.is_changed = false;
            self.view.apply(&Change::Usage {
                pool: pool.clone(),
                queue: queue.clone(),
                history: usage.history.clone(),
            });
        }
    }
}

/// Every job that has been submitted.
#[derive(Default)]
struct InMemoryBacklog {
    batches: Vec<SubmittedBatch>,
    /// For each queue and shape, the indexes of its batches, in the order in which their jobs start.
    by_subqueue: HashMap<Name, HashMap<ShapeId, Vec<usize>>>,
}

/// The equal jobs of one submission.
struct SubmittedBatch {
    subqueue: Subqueue,
    first: QueueEntry,
    count: u32,
    /// The run of each job that has started, or `None` once it has ended. The jobs are alike, so they start in order.
    runs: Vec<Option<LiveRun>>,
}

impl InMemoryBacklog {
    fn add(&mut self, batch: SubmittedBatch) {
        let by_shape = self.by_subqueue.entry(batch.subqueue.queue.clone()).or_default();
        let indexes = by_shape.entry(batch.subqueue.shape_id).or_default();
        let position = indexes.partition_point(|&index| self.batches[index].first < batch.first);
        indexes.insert(position, self.batches.len());
        self.batches.push(batch);
    }

    fn batch_of(&mut self, job: JobId) -> &mut SubmittedBatch {
        &mut self.batches[(job.0 >> SUBMISSION_SHIFT) as usize - 1]
    }
}

impl Backlog for InMemoryBacklog {
    type Error = Infallible;

    fn page(
        &self,
        queue: &str,
        shape: ShapeId,
        after: Option<QueueEntry>,
        limit: usize,
    ) -> Result<Vec<QueueEntry>, Infallible> {
        let indexes = &self.by_subqueue[queue][&shape];
        let is_paged = |&index: &usize| Some(self.batches[index].first.plus(self.batches[index].count)) <= after;
        let batches = indexes[indexes.partition_point(is_paged)..].iter().map(|&index| &self.batches[index]);
        let queued =
            batches.flat_map(|batch| (batch.runs.len() as u32..batch.count).map(|offset| batch.first.plus(offset)));
        Ok(queued.filter(|&entry| Some(entry) > after).take(limit).collect())
    }

    fn pod_labels(&self, _: JobId) -> Result<PodLabels, Infallible> {
        Ok(PodLabels::default())
    }
}
