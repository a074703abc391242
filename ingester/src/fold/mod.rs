//! The fold applies the journal's records to the state, in order. Records go in; rows and a feed of changes come out.
//!
//! Start at [`Fold::apply`]. For each record it moves the position, the time and the running hash on, checks what all
//! records have in common, and hands the body to a handler in [`Fold::dispatch`]. At the end of the batch it commits
//! all rows together with the position. An ordinary job meets three handlers: `submit` queues it, `rounds` gives it a
//! run on a node, and `reports` follows that run to its end.
//!
//! Every replica must come to the same rows, now and in every later release. So a handler keeps to three rules:
//!
//! - It reads no clock and nothing else outside the record and the state.
//! - What it does with a record of a released format level never changes. So it only checks preconditions and records
//!   facts. Policy belongs to the record's writer, and wording to whoever reads the state.
//! - It checks the whole record before it changes anything, so a refused record leaves no trace.

// The handlers, each for one kind of record or a few related kinds.
mod deadlines;
mod duties;
mod executors;
mod holds;
mod job_actions;
mod objects;
mod prune;
mod recovery;
mod reports;
mod reruns;
mod rounds;
mod settings;
mod submit;
mod topic_messages;

// The parts of handlers that are shared, or are large enough for a file of their own.
mod dependency_cycles;
mod dependency_lookup;
mod lifecycle;
mod preemption;
mod round_checks;
mod validation;
mod waiting;

// What the handlers work with.
pub mod effects;
mod level;
mod level_1;
mod record;
pub(crate) mod tables;
mod transaction;

use std::path::Path;
use std::sync::Arc;

use muster_log::LogEntry;
use muster_model::change::Change;
use muster_model::{Invalid, Name, RecordId, require};
use muster_proto::v1::{Envelope, Record, Source, record::Body};
use prost::{DecodeError, Message};

use self::effects::RecordEffects;
use self::level::FormatLevel;
use self::lifecycle::JobTables;
use self::objects::ObjectHandler;
use self::prune::PruneHandler;
use self::record::RecordHeader;
pub use self::record::{RecordOutcome, RecordResult};
use self::recovery::RecoveryHandler;
use self::reports::ReportHandler;
use self::reruns::RerunHandler;
use self::rounds::RoundHandler;
use self::submit::SubmitHandler;
use self::tables::fleet::FleetTables;
use self::tables::gpu_mix::GpuMixCounter;
use self::tables::objects::ObjectTables;
use self::tables::queues::QueueTable;
use self::tables::quotas::QuotaTable;
use self::tables::recent_records::RecentRecords;
use self::tables::sources::SourceTable;
use self::tables::submissions::SubmissionTables;
use self::topic_messages::OwedReceipts;
use self::transaction::Transaction;
use crate::chain::{self, Hash};
use crate::clock::JournalClock;
use crate::constants::REPEAT_WINDOW;
use crate::error::Error;
use crate::refusal::Refusal;
use crate::state_directory::Store;
use crate::store::Snapshot;
use crate::store::keys::Table;

/// What one batch of records did.
pub struct FoldedBatch {
    /// The state after the batch.
    pub snapshot: Arc<Snapshot>,
    /// What the scheduler and the executor API need in order to keep their views up to date.
    pub changes: Vec<Change>,
    /// The queue and name of each job set that has new events.
    pub job_sets: Vec<(Name, Name)>,
    /// The result of each record that has a valid id.
    pub outcomes: Vec<(RecordId, RecordResult)>,
    /// One of the records asks every replica which format levels it knows.
    pub has_level_query: bool,
    /// What each record did. This is empty unless the fold [keeps effects](Fold::keep_effects).
    pub effects: Vec<RecordEffects>,
}

/// The one writer of a state. It owns the tables, and lends each handler those that the handler needs.
pub struct Fold {
    tx: Transaction,
    recent_records: RecentRecords,
    sources: SourceTable,
    queues: QueueTable,
    quotas: QuotaTable,
    objects: ObjectTables,
    fleet: FleetTables,
    submissions: SubmissionTables,
    jobs: JobTables,
    gpu_mix: GpuMixCounter,
    feeds_changes: bool,
    has_level_query: bool,
}

impl Fold {
    /// Prepares to go on from the position that the store has reached.
    pub fn open(store: Arc<Store>) -> Result<Self, Error> {
        let stored = Snapshot::load(store.database().clone())?;
        Ok(Self {
            recent_records: RecentRecords::load(&stored)?,
            sources: SourceTable::load(&stored)?,
            queues: QueueTable::load(&stored)?,
            quotas: QuotaTable::load(&stored)?,
            objects: ObjectTables::load(&stored)?,
            fleet: FleetTables::load(&stored)?,
            submissions: SubmissionTables::default(),
            jobs: JobTables::load(&stored)?,
            gpu_mix: GpuMixCounter::load(&stored)?,
            feeds_changes: true,
            has_level_query: false,
            tx: Transaction::begin(stored),
        })
    }

    /// The state after the last batch.
    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.tx.stored
    }

    /// From now on, each batch says what its records did.
    pub fn keep_effects(&mut self) {
        self.tx.effects.get_or_insert_default();
    }

    /// Chooses whether a batch has its changes, as it has at first. A caller who only wants the state is faster
    /// without.
    pub fn set_feeds_changes(&mut self, feeds_changes: bool) {
        self.feeds_changes = feeds_changes;
    }

    /// Stops writing the rows of events and of the index of jobs, which neither the fold nor any decision reads. The
    /// state is then of no use to readers, and has another digest.
    pub fn omit_reader_tables(&mut self) {
        self.tx.batch.omit_tables(&[Table::Facts, Table::Mentions, Table::JobIndex]);
    }

    /// Makes `directory` a state at the current position, which shares its large files with this one if it can.
    pub fn copy_state_to(&self, directory: &Path) -> Result<(), Error> {
        self.tx.stored.database().copy_to(directory)
    }

    /// Folds the records that follow the current position. A refused record is no error: its refusal is among the
    /// outcomes. After an error, the fold must be opened again.
    pub fn apply(&mut self, entries: &[LogEntry]) -> Result<FoldedBatch, Error> {
        let mut hash = self.tx.progress.hash;
        let extend = |entry| {
            hash = chain::extend(&hash, entry);
            hash
        };
        let hashes: Vec<_> = entries.iter().map(extend).collect();
        self.apply_hashed(entries, &hashes)
    }

    /// Like [`Self::apply`], for a caller who has verified the records, and so has the running hash after each.
    pub fn apply_hashed(&mut self, entries: &[LogEntry], hashes: &[Hash]) -> Result<FoldedBatch, Error> {
        self.apply_decoded(entries, hashes, entries.iter().map(|entry| Record::decode(&entry.bytes[..])))
    }

    /// Like [`Self::apply_hashed`], for a caller who has also decoded the records, perhaps on another thread.
    pub fn apply_decoded(
        &mut self,
        entries: &[LogEntry],
        hashes: &[Hash],
        records: impl ExactSizeIterator<Item = Result<Record, DecodeError>>,
    ) -> Result<FoldedBatch, Error> {
        assert_eq!([hashes.len(), records.len()], [entries.len(); 2], "each entry has its hash and its record");
        let mut outcomes = Vec::with_capacity(entries.len());
        let mut effects = Vec::new();
        for ((entry, &hash), record) in entries.iter().zip(hashes).zip(records) {
            let body = record.as_ref().ok().and_then(|record| record.body.as_ref());
            let is_prune = matches!(body, Some(Body::Prune(_)));
            if body.is_some_and(|body| self.scans_the_store(body)) {
                self.commit()?;
            }
            self.advance_to(entry, hash, &record)?;

            let id = record.as_ref().ok().and_then(|record| record.id).map(RecordId::from);
            let id = id.filter(|id| id.is_well_formed());
            let first_change = self.tx.changes.len();
            let result = match self.apply_record(entry, id, record) {
                Ok(outcome) => Ok((entry.position, outcome)),
                Err(Error::Refused(refusal)) => {
                    tracing::debug!(entry.position, %refusal, "refused a record");
                    metrics::counter!("muster_records_refused_total").increment(1);
                    Err(refusal)
                }
                Err(error) => return Err(error),
            };
            self.remember_id(id, &result);
            effects.extend(self.tx.take_effects(entry, first_change, result.is_ok()));
            if let Some(id) = id {
                outcomes.push((id, result));
            }
            if !self.feeds_changes {
                self.tx.changes.clear();
            }
            // Later records must not find in the store what has been pruned.
            if is_prune {
                self.commit()?;
            }
        }
        self.commit()?;
        Ok(FoldedBatch {
            snapshot: self.tx.stored.clone(),
            changes: self.tx.take_changes(),
            job_sets: self.jobs.facts.take_changed_job_sets(),
            outcomes,
            has_level_query: std::mem::take(&mut self.has_level_query),
            effects,
        })
    }

    /// Whether the record's handler scans tables, and so needs the records before it to have been committed.
    fn scans_the_store(&self, body: &Body) -> bool {
        match body {
            Body::Prune(_) | Body::Hold(_) | Body::Rerun(_) => true,
            Body::Submit(submit) => self.jobs.dependencies.must_check(submit),
            Body::ChangeObject(change) => change.delete,
            _ => false,
        }
    }

    /// Moves the position, the time and the running hash on, which even a refused record does. Fails if the record has
    /// a format level that this release does not know.
    fn advance_to(&mut self, entry: &LogEntry, hash: Hash, record: &Result<Record, DecodeError>) -> Result<(), Error> {
        let progress = &mut self.tx.progress;
        assert_eq!(entry.position, progress.position + 1, "records are folded in order");
        let clock = JournalClock::from_progress(progress).after(entry);
        progress.position = entry.position;
        progress.time = clock.time;
        progress.log_ahead = clock.log_ahead;
        progress.previous_hash = progress.hash;
        progress.hash = hash;
        self.jobs.pages.set_position(entry.position);

        // A newer level need keep nothing but the envelope, so a record that does not decode may still stop the fold.
        let level = match record {
            Ok(record) => record.level,
            Err(_) => Envelope::decode(&entry.bytes[..]).map_or(0, |envelope| envelope.level),
        };
        level::check_known(level, progress)?;
        if entry.position == 1 {
            progress.identity = progress.hash;
            progress.level = level.max(1);
        }
        Ok(())
    }

    /// Checks what all records have in common, runs the record's handler, and writes what follows from it.
    fn apply_record(
        &mut self,
        entry: &LogEntry,
        id: Option<RecordId>,
        record: Result<Record, DecodeError>,
    ) -> Result<RecordOutcome, Error> {
        let Record { level, seen_position, principal, mut source, already_published, body, .. } =
            record.map_err(|error| Invalid(error.to_string()))?;
        let id = id.ok_or_else(|| Invalid("the record has no valid id".into()))?;
        require!((1..=self.tx.progress.level).contains(&level), "the journal is not at level {level}");
        self.tx.level = FormatLevel(level);
        if self.recent_records.contains(id) {
            return Err(Refusal::Repeat.into());
        }
        require!(seen_position < entry.position, "the record's writer had folded another journal");
        // The fold could not tell whether such a record is a repeat.
        if entry.position - seen_position > REPEAT_WINDOW {
            return Err(Refusal::WriterBehind.into());
        }
        let mut body = body.ok_or_else(|| Invalid("the record has no body".into()))?;
        if level == 1 {
            level_1::drop_later_fields(source.as_mut(), &mut body);
        }

        let header = RecordHeader { id, principal: &principal, bytes: &entry.bytes };
        let outcome = match source {
            Some(source) => self.apply_topic_messages(&header, source, body)?,
            None => self.dispatch(&header, body)?,
        };
        waiting::release_jobs(&mut self.tx, &mut self.jobs, &mut self.fleet)?;
        let should_publish = !already_published || level == 1;
        self.jobs.facts.finish_record(&mut self.tx, &header, should_publish);
        Ok(outcome)
    }

    /// Handles a record that was made from messages of a submit topic, and gives those their receipts.
    fn apply_topic_messages(
        &mut self,
        record: &RecordHeader,
        source: Source,
        body: Body,
    ) -> Result<RecordOutcome, Error> {
        if !source.relies_on.iter().all(|&id| self.recent_records.contains(id.into())) {
            return Err(Refusal::OutOfOrder.into());
        }
        let owed = OwedReceipts::check(&self.sources, self.tx.level, source, &body)?;
        let handled =
            if owed.is_refused_already() { Ok(RecordOutcome::default()) } else { self.dispatch(record, body) };
        owed.settle(&mut self.sources, &mut self.jobs.facts, self.tx.level, record, handled)
    }

    /// Hands a record's body to its handler.
    fn dispatch(&mut self, record: &RecordHeader, body: Body) -> Result<RecordOutcome, Error> {
        let Self { tx, queues, quotas, objects, fleet, submissions, jobs, gpu_mix, .. } = self;
        match body {
            // An ordinary job's life.
            Body::Submit(submit) => {
                let mut submitter = SubmitHandler { tx, jobs, submissions, gpu_mix, queues, quotas, objects, fleet };
                return submitter.apply(record, submit);
            }
            Body::Round(round) => RoundHandler { tx, jobs, fleet, queues }.apply(round)?,
            Body::RunReports(sent) => ReportHandler { tx, jobs, fleet }.apply(&sent.executor, sent.reports)?,
            Body::Prune(prune) => {
                PruneHandler { tx, gangs: &mut jobs.gangs, job_sets: &mut jobs.job_sets }.apply(prune.through)?
            }

            // What users do to their jobs and objects.
            Body::Cancel(request) => return job_actions::cancel(tx, jobs, fleet, request, record.principal),
            Body::Reprioritize(request) => return job_actions::reprioritize(tx, jobs, request),
            Body::Preempt(request) => return job_actions::preempt(tx, jobs, fleet, request, record.principal),
            Body::Hold(request) => return holds::apply(tx, jobs, request),
            Body::Rerun(request) => return RerunHandler { tx, jobs, queues }.apply(request),
            Body::CloseJobSet(request) => job_actions::close_job_set(tx, jobs, queues, request)?,
            Body::ChangeObject(change) => {
                ObjectHandler { tx, objects, queues, quotas, jobs, fleet }.apply(record, change)?
            }
            Body::RefusedMessage(_) => return Err(Invalid("the refused message has no source".into()).into()),

            // What administrators set.
            Body::PutQueue(put) => settings::put_queue(tx, queues, put)?,
            Body::CordonQueue(cordon) => settings::cordon_queue(tx, queues, cordon)?,
            Body::DeleteQueue(delete) => settings::delete_queue(tx, queues, quotas, &delete.name),
            Body::PutRetryPolicy(policy) => settings::put_retry_policy(tx, policy)?,
            Body::DeleteRetryPolicy(delete) => settings::delete_retry_policy(tx, queues, delete.name)?,
            Body::Configure(config) => settings::configure(tx, config),
            Body::ChangeQuota(change) => settings::change_quota(tx, quotas, queues, change)?,

            // Executors and their nodes.
            Body::NodeChanges(changes) => executors::change_nodes(tx, fleet, changes)?,
            Body::Heartbeat(heartbeat) => executors::heartbeat(tx, fleet, heartbeat)?,
            Body::Silence(silence) => executors::silence(tx, jobs, fleet, silence)?,
            Body::CordonExecutor(cordon) => executors::cordon_executor(tx, fleet, cordon)?,
            Body::CordonNode(cordon) => executors::cordon_node(tx, fleet, cordon)?,
            Body::NodeDeparture(departure) => executors::set_departure(tx, fleet, departure)?,
            Body::RemoveNode(removal) => executors::remove_node(tx, fleet, removal)?,
            Body::DeleteExecutor(delete) => executors::delete_executor(tx, fleet, &delete.executor),

            // Deadlines that have passed.
            Body::Tick(tick) => deadlines::tick(tx, tick),
            Body::GangTimeouts(timeouts) => deadlines::time_out_gangs(tx, jobs, fleet, timeouts)?,
            Body::Resume(resume) => deadlines::end_backoffs(tx, jobs, resume)?,

            // The replicas and the journal itself.
            Body::Claim(claim) => duties::claim(&mut tx.progress, claim)?,
            Body::Published(published) => duties::mark_published(tx, published.through)?,
            Body::Refill(refill) => duties::request_refill(tx, refill.after)?,
            Body::Recovery(recovery) => RecoveryHandler { tx, jobs, fleet }.apply(recovery)?,
            Body::Upgrade(upgrade) => level::upgrade(&mut tx.progress, upgrade.level)?,
            Body::LevelQuery(_) => self.has_level_query = true,
            Body::LevelReport(_) => {}
            Body::SignedHead(_) => {
                require!(tx.level.is_at_least(2), "the record has no body");
            }
        }
        Ok(RecordOutcome::default())
    }

    /// Remembers the current record's id, so that a repeat of it is refused.
    fn remember_id(&mut self, id: Option<RecordId>, result: &RecordResult) {
        // A recovery gives a topic's message the id that it had before, and must be able to try that id again. The
        // chain of messages keeps it from being taken twice.
        let may_come_again =
            self.tx.level.is_at_least(2) && matches!(result, Err(Refusal::OutOfOrder | Refusal::WriterBehind));
        let remembered = if may_come_again { None } else { id };
        self.recent_records.insert(self.tx.position(), remembered, &mut self.tx.batch);
    }

    /// Writes everything that the records since the last commit have changed.
    fn commit(&mut self) -> Result<(), Error> {
        self.jobs.flush(&mut self.tx)?;
        self.sources.flush(&mut self.tx.batch);
        self.gpu_mix.flush(&mut self.tx.batch);
        self.objects.clear_uncommitted();
        self.submissions.clear_uncommitted();
        self.tx.commit()
    }
}
