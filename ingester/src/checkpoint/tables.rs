//! Which tables a checkpoint holds, in both directions: [`export_tables`] makes entries from rows, and
//! [`StateImporter::import_entry`] makes rows from entries. A new table needs a line in each.
//!
//! Indexes and counts are not exported, since the import builds them again. Its rows are exactly those that folding the
//! journal gives, so the state's digest is the same too.

use std::sync::Arc;

use muster_model::gang::GangId;
use muster_model::job::ShapeId;
use muster_model::rate_limit::TokenBucket;
use muster_model::{RecordId, Time};
use muster_proto::state::{self, entry::Kind, job_set};
use muster_proto::v1::Reservation;
use serde::de::DeserializeOwned;

use super::convert::common::{export_counts, import_counts};
use super::convert::{dependencies, facts, fleet, gangs, objects};
use super::entries::EntrySink;
use super::errors::unreadable;
use super::submissions::{SubmissionImporter, export_submissions};
use crate::constants::REPEAT_WINDOW;
use crate::error::Error;
use crate::fold::tables::shapes::shape_hash;
use crate::store::database::Database;
use crate::store::facts::{Fact, FactKind};
use crate::store::keys::{KeyReader, Table};
use crate::store::rows::{
    AwaitedSet, Closure, Deadline, GangRow, GpuMixRow, JobSetExecutorRow, JobSetRow, NodeRow, Progress, Proto,
    StoppingRunRow, TakenMessages,
};
use crate::store::{RowBatch, Snapshot};

/// The import writes its batch once it has this many bytes.
const BATCH_BYTES: usize = 4 << 20;

/// Gives the sink the entries for the whole state. Job sets must follow submissions, since their import needs the jobs.
pub fn export_tables(state: &Snapshot, sink: EntrySink) -> Result<(), Error> {
    let mut out = Exporter { state, sink };

    out.table(Table::Config, |_, row| Kind::Config(Box::new(Proto::into_inner(row))))?;
    out.table(Table::ConfigRevisions, |_, row| Kind::ConfigRevision(Proto::into_inner(row)))?;
    out.table(Table::Queues, |_, row| Kind::Queue(Proto::into_inner(row)))?;
    out.table(Table::RetryPolicies, |_, row| Kind::RetryPolicy(Proto::into_inner(row)))?;
    out.table(Table::Quotas, |_, row| Kind::Quota(Proto::into_inner(row)))?;

    let last = state.progress.position;
    out.table(Table::RecentRecords, |mut key, id: Option<RecordId>| {
        // The key is the record's position modulo the window.
        let position = last - (last - key.number()) % REPEAT_WINDOW;
        Kind::RecentRecord(state::RecentRecord { position, id: id.map(Into::into) })
    })?;
    out.table(Table::Sources, |mut key, taken: TakenMessages| {
        let ahead = taken.ahead().collect();
        Kind::Source(state::Source { topic: key.name(), partition: key.number() as i32, mark: taken.last(), ahead })
    })?;

    out.table(Table::Executors, |mut key, row| Kind::Executor(fleet::export_executor(key.name(), row)))?;
    out.table(Table::Nodes, |_, row| Kind::Node(fleet::export_node(row)))?;
    out.table(Table::StoppingRuns, |_, row| Kind::StoppingRun(fleet::export_stopping_run(row)))?;
    out.table(Table::Shapes, |mut key, shape| {
        Kind::Shape(state::Shape { id: key.number(), shape: Some(Proto::into_inner(shape)) })
    })?;
    out.table(Table::TokenBuckets, |mut key, TokenBucket(full_at_microseconds)| {
        Kind::TokenBucket(state::TokenBucket { queue: key.name(), full_at_microseconds })
    })?;
    out.table(Table::UserTurns, |mut key, position| {
        Kind::UserTurn(state::UserTurn { queue: key.name(), user: key.name(), position })
    })?;
    out.table(Table::Usage, |mut key, usage| Kind::Usage(fleet::export_usage(key.name(), key.name(), usage)))?;
    out.gpu_mix()?;

    out.table(Table::Objects, |_, object| Kind::Object(objects::export_object(object)))?;
    out.table(Table::WorkloadMemories, |mut key, memory| {
        let memory = Some(Proto::into_inner(memory));
        Kind::WorkloadMemory(state::WorkloadMemory { key: Some(key.object().into()), memory })
    })?;
    out.table(Table::ObjectEvents, |mut key, event| Kind::ObjectChange(objects::export_event(key.number(), event)))?;

    out.gangs()?;
    out.table(Table::Reservations, |mut key, GangId(gang)| Kind::Reservation(Reservation { pool: key.name(), gang }))?;
    export_submissions(state, out.sink)?;
    out.job_sets()?;

    out.table(Table::Waiters, |mut key, row| Kind::Waiter(dependencies::export_job_waiter(key.id(), row)))?;
    out.table(Table::SetWaiters, |mut key, row| {
        Kind::Waiter(dependencies::export_set_waiter(key.name(), key.name(), row))
    })?;
    out.table(Table::AwaitedSets, |mut key, AwaitedSet { unfinished, has_failure }| {
        Kind::AwaitedSet(state::AwaitedSet {
            queue: key.name(),
            name: key.name(),
            unfinished,
            has_failure,
            array: None,
        })
    })?;
    out.table(Table::AwaitedArrays, |mut key, AwaitedSet { unfinished, has_failure }| {
        let array = Some(key.id().into());
        Kind::AwaitedSet(state::AwaitedSet { array, unfinished, has_failure, ..Default::default() })
    })?;

    out.table(Table::Facts, |mut key, block| {
        Kind::Facts(facts::export_facts(key.name(), key.name(), key.number(), block))
    })?;
    out.table(Table::PrunedEvents, |mut key, row| {
        Kind::PrunedEvents(facts::export_pruned_events(key.name(), key.name(), row))
    })?;
    out.table(Table::Outbox, |mut key, entry| Kind::Effects(facts::export_outbox_entry(key.number(), entry)))
}

struct Exporter<'a> {
    state: &'a Snapshot,
    sink: EntrySink<'a>,
}

impl Exporter<'_> {
    /// Exports one entry for each of the table's rows.
    fn table<T: DeserializeOwned>(&mut self, table: Table, entry: impl Fn(KeyReader, T) -> Kind) -> Result<(), Error> {
        let mut rows = self.state.scan(&table.key());
        while let Some((key, row)) = rows.next()? {
            (self.sink)(entry(key, row))?;
        }
        Ok(())
    }

    /// The table's two rows make one entry.
    fn gpu_mix(&mut self) -> Result<(), Error> {
        let Some(running) = self.state.get(&GpuMixRow::key())? else { return Ok(()) };
        let announced = self.state.get(&GpuMixRow::announced_key())?.unwrap_or_default();
        (self.sink)(Kind::GpuMix(fleet::export_gpu_mix(running, announced)))
    }

    fn gangs(&mut self) -> Result<(), Error> {
        let mut rows = self.state.scan(&Table::Gangs.key());
        while let Some((mut key, gang)) = rows.next::<GangRow>()? {
            let id = GangId(key.number());
            let holds_name = self.state.get(&GangRow::name_key(&gang.queue, &gang.terms.0.id))? == Some(id);
            (self.sink)(Kind::Gang(gangs::export_gang(id, gang, holds_name)))?;
        }
        Ok(())
    }

    /// A job set's counts follow from its jobs. The rest does not, since some jobs may have been pruned.
    fn job_sets(&mut self) -> Result<(), Error> {
        let mut rows = self.state.scan(&Table::JobSets.key());
        while let Some((mut key, JobSetRow { jobs: _, pruned, changed, closure })) = rows.next()? {
            let queue = key.name();
            let name = key.name();
            let mut clusters = Vec::new();
            for (executor, row) in self.state.job_set_executors(&queue, &name)? {
                clusters.push(job_set::Cluster { executor, first_lease: row.first_lease.0, last_end: row.last_end.0 });
            }
            (self.sink)(Kind::JobSet(state::JobSet {
                queue,
                name,
                changed: changed.0,
                clusters,
                closed_at: closure.map_or(0, |closure| closure.position),
                is_closure_pruned: closure.is_some_and(|closure| closure.is_pruned),
                pruned: if pruned.total() > 0 { export_counts(&pruned) } else { Default::default() },
            }))?;
        }
        Ok(())
    }
}

/// Fills an empty database from a checkpoint's entries.
pub struct StateImporter {
    /// What earlier batches have written.
    stored: Snapshot,
    batch: RowBatch,
    submissions: SubmissionImporter,
}

impl StateImporter {
    pub fn new(database: Arc<Database>) -> Result<Self, Error> {
        let stored = Snapshot::load(database.clone())?;
        Ok(Self { submissions: SubmissionImporter::new(&stored)?, batch: RowBatch::new(database), stored })
    }

    /// Takes the next entry.
    pub fn add(&mut self, entry: Kind) -> Result<(), Error> {
        // A submission's jobs follow it directly, so any other entry ends them.
        if !matches!(entry, Kind::Jobs(_)) {
            self.submissions.end_submission(&self.stored, &mut self.batch)?;
        }
        self.import_entry(entry)?;
        if self.batch.size() > BATCH_BYTES || self.submissions.should_flush() { self.commit() } else { Ok(()) }
    }

    /// Puts the rows that one entry stands for, with their indexes.
    fn import_entry(&mut self, entry: Kind) -> Result<(), Error> {
        let batch = &mut self.batch;
        match entry {
            Kind::Config(config) => batch.put(&Table::Config.key(), &Proto::new(*config)),
            Kind::ConfigRevision(revision) => {
                batch.put(&Table::config_revision(revision.version), &Proto::new(revision))
            }
            Kind::Queue(queue) => batch.put(&Table::Queues.key().name(&queue.name), &Proto::new(queue)),
            Kind::RetryPolicy(policy) => batch.put(&Table::RetryPolicies.key().name(&policy.name), &Proto::new(policy)),
            Kind::Quota(quota) => batch.put(&Table::quota(quota.kind(), &quota.name), &Proto::new(quota)),

            Kind::RecentRecord(state::RecentRecord { position, id }) => {
                batch.put(&Table::RecentRecords.key().number(position % REPEAT_WINDOW), &id.map(RecordId::from));
            }
            Kind::Source(state::Source { topic, partition, mark, ahead }) => {
                batch.put(&Table::source(&topic, partition), &TakenMessages::new(mark, ahead));
            }

            Kind::Executor(executor) => {
                batch.put(&Table::Executors.key().name(&executor.name), &fleet::import_executor(executor));
            }
            Kind::Node(node) => {
                let row = fleet::import_node(node);
                batch.put(&NodeRow::key(row.place.id), &row);
            }
            Kind::StoppingRun(run) => {
                let row = fleet::import_stopping_run(run);
                batch.put(&StoppingRunRow::key(&row.place.executor, row.id), &row);
            }
            Kind::Shape(state::Shape { id, shape }) => {
                let shape = shape.unwrap_or_default();
                batch.put(&Table::ShapeIds.key().bytes(shape_hash(&shape).as_bytes()), &ShapeId(id));
                batch.put(&Table::Shapes.key().number(id), &Proto::new(shape));
            }
            Kind::UserTurn(state::UserTurn { queue, user, position }) => {
                batch.put(&Table::UserTurns.key().name(&queue).name(&user), &position);
            }
            Kind::TokenBucket(state::TokenBucket { queue, full_at_microseconds }) => {
                batch.put(&Table::TokenBuckets.key().name(&queue), &TokenBucket(full_at_microseconds));
            }
            Kind::Usage(usage) => {
                batch.put(&Table::Usage.key().name(&usage.pool).name(&usage.queue), &fleet::import_usage(usage));
            }
            Kind::GpuMix(mix) => {
                let (running, announced) = fleet::import_gpu_mix(mix);
                batch.put(&GpuMixRow::key(), &running);
                batch.put(&GpuMixRow::announced_key(), &announced);
            }

            Kind::Object(object) => {
                let object = objects::import_object(object);
                batch.put(&Table::Objects.of_object(&object.key), &object);
            }
            Kind::WorkloadMemory(state::WorkloadMemory { key, memory }) => {
                let key = Table::WorkloadMemories.of_object(&key.unwrap_or_default().into());
                batch.put(&key, &Proto::new(memory.unwrap_or_default()));
            }
            Kind::ObjectChange(change) => {
                batch.put(&Table::ObjectEvents.key().number(change.position), &objects::import_event(change));
            }

            Kind::Gang(gang) => put_gang(gang, batch),
            Kind::Reservation(Reservation { pool, gang }) => {
                batch.put(&Table::Reservations.key().name(&pool), &GangId(gang));
            }
            Kind::Submission(submission) => self.submissions.begin_submission(submission, &self.stored, batch)?,
            Kind::Jobs(state::Jobs { jobs }) => self.submissions.add_jobs(jobs, &self.stored, batch)?,
            Kind::JobSet(job_set) => self.complete_job_set(job_set)?,

            Kind::Waiter(waiter) => {
                let (target, waiter) = dependencies::import_waiter(waiter);
                batch.put(&target.key(waiter), &waiter);
            }
            Kind::AwaitedSet(state::AwaitedSet { queue, name, unfinished, has_failure, array }) => {
                let key = match array {
                    Some(record) => Table::AwaitedArrays.key().id(record.into()),
                    None => Table::AwaitedSets.within(&queue, &name),
                };
                batch.put(&key, &AwaitedSet { unfinished, has_failure });
            }

            Kind::Facts(block) => put_facts(block, batch),
            Kind::PrunedEvents(pruned) => {
                let key = Table::PrunedEvents.within(&pruned.queue, &pruned.job_set);
                batch.put(&key, &facts::import_pruned_events(pruned));
            }
            Kind::Effects(entry) => {
                batch.put(&Table::Outbox.key().number(entry.position), &facts::import_outbox_entry(entry));
            }
        }
        Ok(())
    }

    /// Adds what does not follow from its jobs to a job set's rows, which the import of those jobs has made.
    fn complete_job_set(&mut self, job_set: state::JobSet) -> Result<(), Error> {
        let state::JobSet { queue, name, changed, clusters, closed_at, is_closure_pruned, pruned } = job_set;
        if self.submissions.has_unflushed_jobs() {
            self.commit()?;
        }
        let lacks_jobs = || unreadable(format_args!("job set {name:?} lacks some of its jobs"));
        let row = JobSetRow {
            jobs: self.stored.job_set(&queue, &name)?.unwrap_or_default().jobs,
            pruned: import_counts(&pruned),
            changed: Time(changed),
            closure: (closed_at > 0).then_some(Closure { position: closed_at, is_pruned: is_closure_pruned }),
        };
        if !row.is_kept() {
            return Err(lacks_jobs());
        }
        self.batch.put(&Table::JobSets.within(&queue, &name), &row);
        if closed_at > 0 && !is_closure_pruned {
            self.batch.put(&Table::Closures.key().number(closed_at), &(&queue, &name));
        }
        for job_set::Cluster { executor, first_lease, last_end } in clusters {
            let key = JobSetExecutorRow::key(&queue, &name, &executor);
            let row = self.stored.get(&key)?.ok_or_else(lacks_jobs)?;
            self.batch
                .put(&key, &JobSetExecutorRow { first_lease: Time(first_lease), last_end: Time(last_end), ..row });
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<(), Error> {
        self.submissions.flush(&self.stored, &mut self.batch)?;
        self.batch.write()?;
        self.stored = Snapshot::new(self.stored.database().clone(), Progress::default(), None);
        Ok(())
    }

    /// Stores the checkpoint's progress after its last entry, and puts the state on disk.
    pub fn finish(mut self, progress: &Progress) -> Result<(), Error> {
        self.submissions.end_submission(&self.stored, &mut self.batch)?;
        if self.submissions.counts() != progress.jobs {
            return Err(unreadable("its jobs do not add up to the counts in its heading"));
        }
        self.batch.put(&Table::Progress.key(), progress);
        self.commit()?;
        self.stored.database().flush()
    }
}

fn put_gang(gang: state::Gang, batch: &mut RowBatch) {
    let id = GangId(gang.id);
    let holds_name = gang.holds_name;
    let gang = gangs::import_gang(gang);
    batch.put(&GangRow::key(id), &gang);
    if holds_name {
        batch.put(&GangRow::name_key(&gang.queue, &gang.terms.0.id), &id);
    }
    if gang.unfinished_members > 0 {
        batch.put(&Table::LiveGangs.key().number(id.0), &());
    }
    if let Some(time) = gang.deadline() {
        Deadline::Gang(id).put(time, batch);
    }
}

fn put_facts(block: state::Facts, batch: &mut RowBatch) {
    let position = block.position;
    let key = Table::Facts.within(&block.queue, &block.job_set).number(position);
    let block = facts::import_facts(block);
    batch.put(&key, &block);

    // Pruning finds a submission's own block by its position, so only its later blocks are indexed.
    let is_arrival = |fact: &&Fact| matches!(fact.kind, FactKind::Submitted { .. } | FactKind::Duplicate { .. });
    let submitted_here = block.facts.iter().find(is_arrival).map(Fact::submission);
    let kept = block.facts.iter().filter(|fact| !matches!(fact.kind, FactKind::Pruned));
    let mut mentioned: Vec<_> = kept.map(Fact::submission).filter(|&id| Some(id) != submitted_here).collect();
    mentioned.dedup();
    for id in mentioned {
        batch.put(&Table::Mentions.key().id(id.0).number(position), &());
    }
}
