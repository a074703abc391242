//! Files what records did in the index.
//!
//! A row for each job and term would cost more than the job itself. So the writer gathers many records in memory, and
//! then writes one row for each term, with the positions of all its records among them.

use std::sync::Arc;

use foldhash::HashMap;
use muster_ingester::effects::RecordEffects;
use muster_ingester::store::facts::FactKind;
use muster_ingester::store::keys::Table as StateTable;
use muster_ingester::{Snapshot, Submission, chain};
use muster_log::Log;
use muster_model::job::ShapeId;
use muster_model::resources::{self, Amounts};
use muster_model::{Position, RecordId};
use muster_replay::{Replayer, Until};

use crate::database::{Index, RowWriter};
use crate::entry::{JobLeaves, RecordEntry};
use crate::error::Error;
use crate::rows::{FORMAT_VERSION, IndexProgress, RecordPart, RecordRow, SubmissionRow, Table, Term, record_key};
use crate::settings::VersionWriter;
use crate::tree::TreeFrontier;
use crate::usage::{CountedRun, PendingUsage, RunGroup};

/// A replay writes whenever it has gathered this much.
const REPLAY_WRITE_BYTES: usize = 8 << 20;

/// The submissions and shapes in memory are forgotten at a write, if there are more than this.
const MAX_REMEMBERED: usize = 50_000;

/// The one writer of an index. After an error it must be opened again.
pub(crate) struct IndexWriter {
    index: Index,
    batch: RowWriter,
    /// This includes the records that have been added and not yet written.
    progress: IndexProgress,
    tree: TreeFrontier,
    postings: HashMap<Term, Vec<Position>>,
    usage: PendingUsage,
    /// By array, the change in the number of its unfinished tasks.
    unfinished_tasks: HashMap<RecordId, i64>,
    known: KnownRows,
}

/// The submissions and shapes that were used lately. They include all that are not written yet.
#[derive(Default)]
struct KnownRows {
    submissions: HashMap<RecordId, Arc<SubmissionRow>>,
    requests: HashMap<ShapeId, Arc<Amounts>>,
}

impl KnownRows {
    fn submission(&mut self, index: &Index, id: RecordId) -> Result<Arc<SubmissionRow>, Error> {
        if let Some(row) = self.submissions.get(&id) {
            return Ok(row.clone());
        }
        let row = index.read(|view| view.submission_of(id))?;
        self.submissions.insert(id, row.clone());
        Ok(row)
    }
}

impl IndexWriter {
    /// Prepares to go on from where the index is.
    pub fn open(index: Index) -> Result<Self, Error> {
        let (progress, tree) =
            index.read(|view| Ok((view.progress().clone(), view.tree_at(view.progress().position)?)))?;
        Ok(Self {
            batch: index.batch(),
            index,
            progress,
            tree,
            postings: HashMap::default(),
            usage: PendingUsage::default(),
            unfinished_tasks: HashMap::default(),
            known: KnownRows::default(),
        })
    }

    pub fn position(&self) -> Position {
        self.progress.position
    }

    /// Has an empty index begin with a state, whose records it will never see.
    pub fn begin_with(&mut self, state: &Snapshot) -> Result<(), Error> {
        self.progress = IndexProgress::starting_at(&state.progress);
        let position = self.progress.position;
        for term in (VersionWriter { batch: &mut self.batch, position }).add_state(state)? {
            self.post(term);
        }
        let mut submissions = state.scan(&StateTable::Submissions.key());
        while let Some((key, ())) = submissions.next()? {
            let id = RecordId(key.last_id());
            let submission = state.submission(id.job(0))?;
            let row = self.add_submission(id, &submission, Vec::new());
            self.post_submission(id, &row);
            if row.array.is_some() {
                self.unfinished_tasks.insert(id, state.array_counts(id)?.unfinished() as i64);
            }
        }
        for run in state.live_runs()? {
            self.usage.add_start(RunGroup {
                submission: run.id.job().record(),
                shape: run.shape_id,
                leased: run.leased,
            });
            self.add_shape(run.shape_id, state)?;
        }
        self.write()
    }

    /// Adds and writes the records that the replayer has left. It stops early if `keep_going` says so when it is told
    /// the position that has been reached.
    pub fn replay(
        &mut self,
        replayer: &mut Replayer,
        mut keep_going: impl FnMut(Position) -> bool,
    ) -> Result<(), Error> {
        replayer.keep_effects();
        while let Some(batch) = replayer.advance(Until::End)? {
            self.add(&batch.folded.effects, &batch.folded.snapshot)?;
            if self.batch.size() > REPLAY_WRITE_BYTES {
                self.write()?;
            }
            if !keep_going(replayer.position()) {
                break;
            }
        }
        self.write()
    }

    /// Adds those of the records that the index lacks. `state` is one from after them.
    pub fn add(&mut self, records: &[RecordEffects], state: &Snapshot) -> Result<(), Error> {
        for effects in records {
            if effects.position > self.progress.position {
                self.add_record(effects, state)?;
            }
        }
        Ok(())
    }

    fn add_record(&mut self, effects: &RecordEffects, state: &Snapshot) -> Result<(), Error> {
        let &RecordEffects { position, time, hash, .. } = effects;
        assert_eq!(position, self.progress.position + 1, "records are indexed in order");
        let identity = if position == 1 { hash } else { self.progress.identity };
        let previous_hash = self.progress.hash;
        self.progress = IndexProgress { position, time, hash, previous_hash, identity, ..self.progress };

        let entry = RecordEntry::of(effects);
        let mut tree_hashes = Vec::new();
        self.tree.push_with(entry.leaf_hash(), |hash| tree_hashes.push(hash.0));
        let summary = RecordRow { time, hash, tree_hashes };
        self.batch.put(Table::Records, &record_key(position, RecordPart::Summary), &summary);

        self.add_facts(effects)?;
        self.add_leaves(&entry.job_leaves, effects)?;
        self.add_runs(effects, state)?;
        let change = VersionWriter { batch: &mut self.batch, position }.add_record(effects);
        if let Some(change) = &change {
            self.batch.put(Table::Records, &record_key(position, RecordPart::Change), change);
            change.terms().into_iter().for_each(|term| self.post(term));
        }
        if !effects.principal.is_empty() && (change.is_some() || !effects.facts.is_empty()) {
            self.post(Term::User(effects.principal.as_str().into()));
        }
        Ok(())
    }

    /// Files the record's submission, and the record under the nodes of its runs.
    fn add_facts(&mut self, effects: &RecordEffects) -> Result<(), Error> {
        let mut duplicates = Vec::new();
        for (_, block) in &effects.facts {
            block.places.iter().for_each(|place| self.post(Term::Node(place.node.clone())));
            for fact in &block.facts {
                match fact.kind {
                    FactKind::Duplicate { .. } => duplicates.push(fact.run.job().index()),
                    FactKind::Rerun => self.count_task(fact.run.job().record(), 1)?,
                    _ => {}
                }
            }
        }
        if let Some((id, submission)) = &effects.submission {
            let row = self.add_submission(*id, submission, duplicates);
            if row.has_job(0) {
                self.count_task(*id, row.job_count.into())?;
            }
        }
        Ok(())
    }

    fn add_submission(&mut self, id: RecordId, submission: &Submission, duplicates: Vec<u32>) -> Arc<SubmissionRow> {
        let row = Arc::new(SubmissionRow::new(self.progress.position, submission, duplicates));
        self.batch.put(Table::Submissions, &id.0.to_be_bytes(), &row);
        let client_ids = submission.submit.jobs.iter().map(|job| &job.client_id);
        if client_ids.clone().any(|id| !id.is_empty()) {
            self.batch.put(Table::ClientIds, &id, &Vec::from_iter(client_ids));
        }
        self.known.submissions.insert(id, row.clone());
        row
    }

    fn add_leaves(&mut self, leaves: &JobLeaves, effects: &RecordEffects) -> Result<(), Error> {
        if leaves.headers.is_empty() {
            return Ok(());
        }
        let key = record_key(effects.position, RecordPart::Leaves);
        self.batch.put_with_tail(Table::Records, &key, &leaves.headers, &leaves.bytes);
        let submitted = effects.submission.as_ref().map(|(id, _)| *id);
        for headers in leaves.headers.chunk_by(|header, next| header.first_job.record() == next.first_job.record()) {
            let id = headers[0].first_job.record();
            let submission = self.known.submission(&self.index, id)?;
            self.post_submission(id, &submission);
            // A job's submission is found by the job's id alone.
            for header in headers.iter().filter(|_| submitted != Some(id)) {
                self.post(if header.is_range { Term::Ranges(id) } else { Term::Page(header.first_job) });
            }
        }
        for job in leaves.headers.iter().filter_map(|header| header.for_job) {
            self.post(Term::page_of(job));
            // The fold does not check that this job exists, so its submission cannot be asked whether it is an array.
            self.post(Term::Array(job.record()));
        }
        Ok(())
    }

    fn post_submission(&mut self, id: RecordId, submission: &SubmissionRow) {
        self.post(Term::JobSet(submission.queue.clone(), submission.job_set.clone()));
        self.post(Term::Queue(submission.queue.clone()));
        self.post(Term::User(submission.owner.clone()));
        if submission.array.is_some() {
            self.post(Term::Array(id));
        }
    }

    fn add_runs(&mut self, effects: &RecordEffects, state: &Snapshot) -> Result<(), Error> {
        for &(job, shape) in &effects.started_runs {
            self.add_shape(shape, state)?;
            self.usage.add_start(RunGroup { submission: job.record(), shape, leased: effects.time });
        }
        if effects.endings.list.is_empty() {
            return Ok(());
        }
        self.batch.put(Table::Records, &record_key(effects.position, RecordPart::Endings), &effects.endings);
        let mut lengths = 0_u64;
        let lists = effects
            .endings
            .list
            .chunk_by(|ending, next| ending.shape == next.shape && ending.id.job().record() == next.id.job().record());
        for alike in lists {
            self.add_shape(alike[0].shape, state)?;
            let finished = alike.iter().filter(|ending| ending.job.is_some()).count();
            self.count_task(alike[0].id.job().record(), -(finished as i64))?;
            for run in alike.iter().filter_map(CountedRun::of) {
                self.usage.add_end(&run);
                lengths |= 1 << run.length_bits();
            }
        }
        (1..u64::BITS).filter(|bits| lengths >> bits & 1 == 1).for_each(|bits| self.post(Term::RunLength(bits)));
        Ok(())
    }

    /// Changes the number of unfinished tasks, if the submission is an array.
    fn count_task(&mut self, submission: RecordId, change: i64) -> Result<(), Error> {
        if self.known.submission(&self.index, submission)?.array.is_some() {
            *self.unfinished_tasks.entry(submission).or_default() += change;
        }
        Ok(())
    }

    fn add_shape(&mut self, id: ShapeId, state: &Snapshot) -> Result<(), Error> {
        if !self.known.requests.contains_key(&id) {
            let shape = state.shape(id)?;
            let mut requests = shape.requests.clone();
            resources::add(&mut requests, &shape.floating);
            self.batch.put(Table::Requests, &id, &requests);
            self.known.requests.insert(id, Arc::new(requests));
        }
        Ok(())
    }

    /// Files the current record under the term.
    fn post(&mut self, term: Term) {
        let positions = self.postings.entry(term).or_default();
        if positions.last() != Some(&self.progress.position) {
            positions.push(self.progress.position);
        }
    }

    /// Writes all that has been added, at once.
    pub fn write(&mut self) -> Result<(), Error> {
        let Self { index, batch, known, .. } = self;
        for (term, positions) in self.postings.drain() {
            let last = positions.last().expect("a term is added with a position");
            batch.put(Table::Postings, &(term, last.to_be_bytes()), &positions);
        }
        let stored = index.reader();
        for (array, change) in self.unfinished_tasks.drain() {
            match stored.get::<i64>(Table::UnfinishedTasks, &array)?.unwrap_or(0) + change {
                0 => batch.delete(Table::UnfinishedTasks, &array),
                count => batch.put(Table::UnfinishedTasks, &array, &count),
            }
        }
        let mut look_up =
            |submission, shape| Ok((known.submission(index, submission)?, known.requests[&shape].clone()));
        self.usage.write(&stored, batch, &mut look_up)?;
        batch.put(Table::Format, &(), &FORMAT_VERSION);
        batch.put(Table::Progress, &(), &self.progress);
        batch.write()?;
        if known.submissions.len() + known.requests.len() > MAX_REMEMBERED {
            *known = KnownRows::default();
        }
        Ok(())
    }
}

/// Returns why the index cannot have been built from the whole of this log, or `None` if it can.
pub(crate) fn mismatch(index: &Index, log: &dyn Log) -> Result<Option<String>, Error> {
    let progress = index.read(|view| Ok(view.progress().clone()))?;
    if progress.position > 0 && progress.base != log.base() {
        return Ok(Some(format!("it begins at position {}, and the journal at {}", progress.base, log.base())));
    }
    Ok(chain::mismatch(log, &progress.to_state_progress())?)
}
