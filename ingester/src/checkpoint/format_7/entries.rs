//! Makes a checkpoint's entries from the tables of format 7, which is the layout that release 0.1.0 wrote.

use muster_proto::state::{self, entry::Kind, gpu_mix, job_set};
use muster_proto::v1::{ObjectKey, Reservation};
use rocksdb::DB;

use super::rows::{self, EncodedV7, IdV7};
use super::tables::{self, RecordPrefix, TablesV7, named_key, record_key};
use crate::checkpoint::entries::{EntrySink, JobEntryBuffer};
use crate::error::Error;

/// The table of recent records holds this many ids, each under its record's position modulo this number.
const REPEAT_WINDOW: u64 = 1 << 16;

/// Gives the sink the entries for the whole state, in the order in which a current checkpoint has them.
pub fn read_entries(database: &DB, sink: EntrySink) -> Result<(), Error> {
    let db = &TablesV7(database);
    read_settings(db, sink)?;
    read_fleet(db, sink)?;
    read_objects(db, sink)?;
    read_gangs(db, sink)?;
    read_submissions(db, sink)?;
    read_job_sets(db, sink)?;
    read_dependencies(db, sink)?;
    db.scan(tables::FACTS, |mut key, block: rows::FactsV7| {
        sink(Kind::Facts(block.into_entry(key.name(), key.name(), key.number())))
    })?;
    db.scan(tables::OUTBOX, |mut key, entry: rows::OutboxEntryV7| sink(Kind::Effects(entry.into_entry(key.number()))))
}

fn read_settings(db: &TablesV7, sink: EntrySink) -> Result<(), Error> {
    db.scan(tables::CONFIG, |_, EncodedV7(config)| sink(Kind::Config(Box::new(config))))?;
    db.scan(tables::CONFIG_REVISIONS, |_, EncodedV7(revision)| sink(Kind::ConfigRevision(revision)))?;
    db.scan(tables::QUEUES, |_, EncodedV7(queue)| sink(Kind::Queue(queue)))?;
    db.scan(tables::RETRY_POLICIES, |_, EncodedV7(policy)| sink(Kind::RetryPolicy(policy)))?;
    db.scan(tables::QUOTAS, |_, EncodedV7(quota)| sink(Kind::Quota(quota)))?;
    // The position is the first field of the progress.
    let last: u64 = db.get(tables::PROGRESS_KEY)?.unwrap_or(0);
    db.scan(tables::RECENT_RECORDS, |mut key, id: Option<IdV7>| {
        let position = last - last.saturating_sub(key.number()) % REPEAT_WINDOW;
        sink(Kind::RecentRecord(state::RecentRecord { position, id: id.map(Into::into) }))
    })?;
    db.scan(tables::SOURCES, |mut key, EncodedV7(mark)| {
        sink(Kind::Source(state::Source {
            topic: key.name(),
            partition: key.number() as i32,
            mark: Some(mark),
            ahead: Vec::new(),
        }))
    })
}

fn read_fleet(db: &TablesV7, sink: EntrySink) -> Result<(), Error> {
    db.scan(tables::EXECUTORS, |mut key, row: rows::ExecutorV7| sink(Kind::Executor(row.into_entry(key.name()))))?;
    db.scan(tables::NODES, |_, row: rows::NodeV7| sink(Kind::Node(row.into())))?;
    db.scan(tables::SHAPES, |mut key, EncodedV7(shape)| {
        sink(Kind::Shape(state::Shape { id: key.number(), shape: Some(shape) }))
    })?;
    db.scan(tables::TOKEN_BUCKETS, |mut key, full_at_microseconds| {
        sink(Kind::TokenBucket(state::TokenBucket { queue: key.name(), full_at_microseconds }))
    })?;
    db.scan(tables::USAGE, |mut key, row: rows::UsageV7| sink(Kind::Usage(row.into_entry(key.name(), key.name()))))?;
    let counts =
        |counts: Vec<(u64, u32)>| counts.into_iter().map(|(shape, jobs)| gpu_mix::Count { shape, jobs }).collect();
    let Some((running, untold)) = db.get(tables::RUNNING_GPU_MIX_KEY)? else { return Ok(()) };
    let told = db.get(tables::ANNOUNCED_GPU_MIX_KEY)?.unwrap_or_default();
    sink(Kind::GpuMix(state::GpuMix { counts: counts(running), told: counts(told), untold }))
}

fn read_objects(db: &TablesV7, sink: EntrySink) -> Result<(), Error> {
    db.scan(tables::OBJECTS, |_, object: rows::ObjectV7| sink(Kind::Object(object.into())))?;
    db.scan(tables::WORKLOAD_MEMORIES, |mut key, EncodedV7(memory)| {
        let key = ObjectKey { resource: key.name(), namespace: key.name(), name: key.name() };
        sink(Kind::WorkloadMemory(state::WorkloadMemory { key: Some(key), memory: Some(memory) }))
    })?;
    db.scan(tables::OBJECT_EVENTS, |mut key, change: rows::ObjectChangeV7| {
        sink(Kind::ObjectChange(change.into_entry(key.number())))
    })
}

fn read_gangs(db: &TablesV7, sink: EntrySink) -> Result<(), Error> {
    db.scan(tables::GANGS, |mut key, gang: rows::GangV7| {
        let id = key.number();
        let holds_name = db.get(&named_key(tables::GANG_NAMES, &[&gang.queue, &gang.terms.0.id]))? == Some(id);
        sink(Kind::Gang(gang.into_entry(id, holds_name)))
    })?;
    db.scan(tables::RESERVATIONS, |mut key, gang| sink(Kind::Reservation(Reservation { pool: key.name(), gang })))
}

/// A submission has finished, or is an array that holds tasks back, or else has a page (a row of consecutive jobs) with
/// an unfinished job. Each is found once, through the index for its case.
fn read_submissions(db: &TablesV7, sink: EntrySink) -> Result<(), Error> {
    db.scan(tables::FINISHED_SUBMISSIONS, |mut key, rows::FinishedSubmissionV7 { position, .. }| {
        let ended = key.number();
        read_submission(db, key.bytes(), state::Submission { position, ended, ..Default::default() }, sink)
    })?;
    db.scan(tables::ARRAYS, |mut key, array: rows::ArrayV7| {
        let position = array.position;
        read_submission(
            db,
            key.bytes(),
            state::Submission { position, array: Some(array.into()), ..Default::default() },
            sink,
        )
    })?;
    let mut previous = None;
    db.scan(tables::LIVE_PAGES, |mut key, ()| {
        let _queue = key.name();
        let _job_set = key.name();
        let position = key.number();
        let id = key.bytes();
        if previous.replace(id) == Some(id) || db.get::<()>(&record_key(tables::ARRAYS, id))?.is_some() {
            return Ok(());
        }
        read_submission(db, id, state::Submission { position, ..Default::default() }, sink)
    })
}

/// Completes `known` with the submission's record, and gives the sink that entry and then the submission's jobs.
fn read_submission(db: &TablesV7, id: RecordPrefix, known: state::Submission, sink: EntrySink) -> Result<(), Error> {
    let row: Option<rows::SubmissionV7> = db.get(&record_key(tables::SUBMISSIONS, id))?;
    let row = row.ok_or_else(|| Error::Damaged(format!("submission {} is indexed but absent", known.position)))?;
    sink(Kind::Submission(state::Submission { time: row.time, record: row.record, ..known }))?;
    let mut entries = JobEntryBuffer::default();
    db.scan(&[tables::JOB_PAGES, &id[..]].concat(), |mut key, page: rows::PageV7| {
        let first = u32::from_be_bytes(key.bytes());
        for (index, job) in (first..).zip(page.jobs) {
            if let Some(job) = job {
                entries.add(job.into_entry(index), sink)?;
            }
        }
        Ok(())
    })?;
    entries.flush(sink)
}

fn read_job_sets(db: &TablesV7, sink: EntrySink) -> Result<(), Error> {
    db.scan(tables::JOB_SETS, |mut key, rows::JobSetV7 { changed, .. }| {
        let mut set = state::JobSet { queue: key.name(), name: key.name(), changed, ..Default::default() };
        db.scan(
            &named_key(tables::JOB_SET_EXECUTORS, &[&set.queue, &set.name]),
            |mut key, rows::JobSetExecutorV7 { first_lease, last_end, .. }| {
                set.clusters.push(job_set::Cluster { executor: key.name(), first_lease, last_end });
                Ok(())
            },
        )?;
        sink(Kind::JobSet(set))
    })
}

fn read_dependencies(db: &TablesV7, sink: EntrySink) -> Result<(), Error> {
    let waiter =
        |rows::WaiterV7 { job, condition }| state::Waiter { job: Some(job.into()), condition, ..Default::default() };
    db.scan(tables::JOB_WAITERS, |mut key, row| {
        sink(Kind::Waiter(state::Waiter { target_job: Some(IdV7(key.bytes()).into()), ..waiter(row) }))
    })?;
    db.scan(tables::SET_WAITERS, |mut key, row| {
        sink(Kind::Waiter(state::Waiter { queue: key.name(), job_set: key.name(), ..waiter(row) }))
    })?;
    db.scan(tables::AWAITED_SETS, |mut key, (unfinished, has_failure)| {
        sink(Kind::AwaitedSet(state::AwaitedSet {
            queue: key.name(),
            name: key.name(),
            unfinished,
            has_failure,
            array: None,
        }))
    })
}
