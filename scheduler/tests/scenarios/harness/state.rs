//! The state of a scenario, kept in memory in place of the fold and its store.
//!
//! Each public method that changes the state stands for one record of the journal. It lists in `changes` what the fold
//! would publish, for the warm view to follow. A cold view loads the state through [`SchedulingState`] instead.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use muster_model::backlog::{Backlog, SchedulingState};
use muster_model::change::{Change, FleetHistory, NodeState, QueueEntry, Subqueue};
use muster_model::gang::GangId;
use muster_model::job::{NodeId, NodeLocation, ShapeId};
use muster_model::rate_limit::{RateLimit, TokenBucket};
use muster_model::resources::amount;
use muster_model::spec::PodLabels;
use muster_model::{JobId, Name, Position, RecordId, Time};
use muster_proto::api::Queue;
use muster_proto::v1::{Config, Node, QuotaChange, Submit};
use muster_scheduler::{Decision, Placement};

use super::jobs::{JobPhase, TestJobs};

#[derive(Default)]
pub struct TestState {
    pub now: Time,
    pub config: Arc<Config>,
    pub queues: BTreeMap<String, Arc<Queue>>,
    pub jobs: TestJobs,
    /// The gang that has each pool's reservation.
    pub reservations: BTreeMap<Name, GangId>,
    /// The changes that the warm view has yet to follow.
    pub changes: Vec<Change>,
    position: Position,
    labels: BTreeMap<JobId, PodLabels>,
    nodes: Vec<NodeState>,
    quotas: Vec<Arc<QuotaChange>>,
    fleet_history: FleetHistory,
    /// The bucket of all queues together has the empty name.
    token_buckets: BTreeMap<Name, TokenBucket>,
}

impl TestState {
    pub fn new(config: Config) -> Self {
        let config = Arc::new(config);
        Self { changes: vec![Change::Config(config.clone())], config, position: 1, ..Self::default() }
    }

    pub fn put_queue(&mut self, queue: Queue) {
        self.position += 1;
        let queue = Arc::new(queue);
        self.changes.push(Change::QueuePut(queue.clone()));
        self.queues.insert(queue.name.clone(), queue);
    }

    /// Defines a quota object, or deletes it if the change has no content.
    pub fn change_quota(&mut self, change: QuotaChange) {
        self.position += 1;
        let change = Arc::new(change);
        self.quotas.retain(|listed| listed.kind != change.kind || listed.name != change.name);
        if change.part.is_some() {
            self.quotas.push(change.clone());
        }
        self.fleet_history.narrowed = self.position;
        self.changes.extend([Change::Quota(change), Change::FleetHistory(self.fleet_history)]);
    }

    pub fn add_nodes(&mut self, executor: &str, nodes: Vec<Node>) {
        self.position += 1;
        for node in nodes {
            let id = NodeId(self.nodes.len() as u64 + 1);
            let place =
                NodeLocation { id, executor: executor.into(), node: (*node.name).into(), pool: (*node.pool).into() };
            let state = NodeState::new(Arc::new(place), Arc::new(node));
            self.changes.push(Change::NodePut(state.clone()));
            self.nodes.push(state);
        }
        self.fleet_history.grown = (self.position, self.now);
        self.changes.push(Change::FleetHistory(self.fleet_history));
    }

    pub fn submit(&mut self, submit: &Submit) -> Vec<JobId> {
        self.position += 1;
        // Records' ids are scrambled, because those of different writers are not in order either.
        let record = RecordId(u128::from(self.position.wrapping_mul(0x9e37_79b9_7f4a_7c15)) << 32);
        let mut ids = Vec::new();
        for (index, job) in submit.jobs.iter().enumerate() {
            let entry = QueueEntry { priority: job.priority, position: self.position, job: record.job(index as u32) };
            let terms = job.gang.checked_sub(1).map(|gang| &submit.gangs[gang as usize]);
            let gang = terms.map(|terms| self.jobs.find_or_add_gang(&submit.queue, terms, self.now, &mut self.changes));
            self.jobs.add(&submit.queue, entry, &submit.shapes[job.shape as usize], gang, &mut self.changes);
            self.labels.insert(entry.job, PodLabels::new(&submit.specs[job.spec as usize], entry.job, &submit.queue));
            ids.push(entry.job);
        }
        ids
    }

    pub fn mark_ready(&mut self, job: JobId) {
        self.position += 1;
        self.jobs.mark_ready(job, &mut self.changes);
    }

    pub fn end_job(&mut self, job: JobId, phase: JobPhase) {
        self.position += 1;
        self.jobs.end(job, phase, &mut self.changes);
        self.release_reservations_of_gangs_that_do_not_wait();
    }

    /// Carries out a round's decisions. Where the fold would refuse one, this panics.
    pub fn apply(&mut self, decisions: &[Decision]) {
        self.position += 1;
        for decision in decisions {
            match decision {
                Decision::Start { placements, victims } => {
                    for victim in victims {
                        self.jobs.preempt(victim, &mut self.changes);
                    }
                    for placement in placements {
                        self.start(placement);
                    }
                }
                Decision::Reject { jobs, reason } => {
                    for &job in jobs {
                        self.jobs.reject(job, reason, &mut self.changes);
                    }
                }
                Decision::Reserve { pool, gang } => self.set_reservation(pool.clone(), *gang),
            }
            self.release_reservations_of_gangs_that_do_not_wait();
        }
    }

    fn start(&mut self, placement: &Placement) {
        self.jobs.start(placement, self.now, &mut self.changes);
        let job = &self.jobs.by_id[&placement.job];
        let node = &self.nodes[placement.place.id.0 as usize - 1].node;
        for resource in job.shape.requests.keys() {
            let on_node = self.jobs.runs().filter(|run| run.place.id == placement.place.id);
            let used: i64 = on_node.map(|run| amount(&run.shape.requests, resource)).sum();
            assert!(used <= amount(&node.capacity, resource), "{placement:?} takes more {resource} than is free");
        }
        let overall = (Name::default(), RateLimit::overall(&self.config));
        let per_queue = (job.queue.clone(), RateLimit::per_queue(&self.config));
        for (name, limit) in [overall, per_queue] {
            let Some(limit) = limit else { continue };
            let bucket = self.token_buckets.entry(name.clone()).or_default();
            *bucket = limit.spend(*bucket, self.now, 1);
            self.changes.push(Change::TokenBucket(name, *bucket));
        }
    }

    fn set_reservation(&mut self, pool: Name, gang: Option<GangId>) {
        match gang {
            Some(gang) => self.reservations.insert(pool.clone(), gang),
            None => self.reservations.remove(&pool),
        };
        self.changes.push(Change::Reserved { pool, gang });
    }

    fn release_reservations_of_gangs_that_do_not_wait(&mut self) {
        for (pool, gang) in self.reservations.clone() {
            if !self.jobs.gangs.contains_key(&gang) || self.jobs.runs().any(|run| run.gang == Some(gang)) {
                self.set_reservation(pool, None);
            }
        }
    }
}

impl Backlog for TestState {
    type Error = Infallible;

    fn page(
        &self,
        queue: &str,
        shape: ShapeId,
        after: Option<QueueEntry>,
        limit: usize,
    ) -> Result<Vec<QueueEntry>, Infallible> {
        let jobs = self.jobs.queued().filter(|job| job.gang.is_none() && *job.queue == *queue && job.shape_id == shape);
        let mut entries: Vec<_> = jobs.map(|job| job.entry).filter(|&entry| Some(entry) > after).collect();
        entries.sort_unstable();
        entries.truncate(limit);
        Ok(entries)
    }

    fn pod_labels(&self, job: JobId) -> Result<PodLabels, Infallible> {
        Ok(self.labels[&job].clone())
    }
}

impl SchedulingState for TestState {
    /// Queues and nodes come in reverse, so that a cold view numbers their names differently from the warm one.
    fn as_changes(&self) -> Result<Vec<Change>, Infallible> {
        let mut changes = vec![Change::Config(self.config.clone()), Change::FleetHistory(self.fleet_history)];
        changes.extend(self.queues.values().rev().cloned().map(Change::QueuePut));
        changes.extend(self.quotas.iter().cloned().map(Change::Quota));
        changes.extend(self.nodes.iter().rev().cloned().map(Change::NodePut));
        changes.extend(self.jobs.gangs.values().cloned().map(Change::GangPut));
        changes.extend(self.jobs.queued().filter(|job| job.gang.is_some()).map(|member| member.enqueued()));
        changes.extend(self.jobs.runs().cloned().map(Change::RunStarted));
        changes.extend(self.token_buckets.iter().map(|(name, &bucket)| Change::TokenBucket(name.clone(), bucket)));
        for (pool, &gang) in &self.reservations {
            changes.push(Change::Reserved { pool: pool.clone(), gang: Some(gang) });
        }
        Ok(changes)
    }

    fn subqueue_sizes(&self) -> Result<Vec<(Subqueue, u64)>, Infallible> {
        let mut sizes = BTreeMap::new();
        for job in self.jobs.queued().filter(|job| job.gang.is_none()) {
            let (_, size) = sizes.entry((&job.queue, job.shape_id)).or_insert((job.subqueue(), 0));
            *size += 1;
        }
        Ok(sizes.into_values().collect())
    }
}
