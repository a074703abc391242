//! What an index can be asked.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::HashMap;
use muster_ingester::chain::Hash;
use muster_ingester::effects::Endings;
use muster_model::job::ShapeId;
use muster_model::resources::Amounts;
use muster_model::{JobId, Position, RecordId, Time};
use tlog_tiles::{HashReader, prove_record, split_stored_hash_index, sub_tree_index};

use crate::database::{Index, RowReader, Rows, damaged};
use crate::entry::{JobLeaves, RecordEntry};
use crate::error::Error;
use crate::rows::{AdministrativeChange, IndexProgress, RecordPart, RecordRow, SubmissionRow, Table, Term, record_key};
use crate::settings::SettingsAt;
use crate::tree::{StoredHashes, TreeFrontier, TreeHash};

impl Index {
    /// Answers a question from the index as it is now. This blocks.
    pub fn read<T>(&self, question: impl FnOnce(&IndexView) -> Result<T, Error>) -> Result<T, Error> {
        let rows = self.reader();
        let answer = rows.get(Table::Progress, &()).and_then(|progress| {
            let progress = progress.unwrap_or_default();
            question(&IndexView { rows, progress, submissions: RefCell::default(), requests: RefCell::default() })
        });
        answer.inspect_err(|error| self.note(error))
    }
}

/// The index at one position. A method that takes a position needs one that the index has.
pub struct IndexView<'a> {
    rows: RowReader<'a>,
    progress: IndexProgress,
    submissions: RefCell<HashMap<RecordId, Arc<SubmissionRow>>>,
    requests: RefCell<HashMap<ShapeId, Arc<Amounts>>>,
}

impl IndexView<'_> {
    pub fn progress(&self) -> &IndexProgress {
        &self.progress
    }

    pub(crate) fn rows(&self) -> &RowReader<'_> {
        &self.rows
    }

    // Records.

    fn record(&self, position: Position) -> Result<RecordRow, Error> {
        self.rows.require(Table::Records, &record_key(position, RecordPart::Summary))
    }

    /// Returns the time of a record, or of the base.
    pub fn time_of(&self, position: Position) -> Result<Time, Error> {
        if position <= self.progress.base { Ok(self.progress.base_time) } else { Ok(self.record(position)?.time) }
    }

    /// Returns when the index begins.
    pub fn first_time(&self) -> Result<Time, Error> {
        self.time_of(self.progress.base.max(1).min(self.progress.position))
    }

    /// Returns the chain's hash after a record, or at the base.
    pub fn chain_hash(&self, position: Position) -> Result<Hash, Error> {
        if position == self.progress.base { Ok(self.progress.base_hash) } else { Ok(self.record(position)?.hash) }
    }

    /// Returns the last record from that time or before, or else the base.
    pub fn position_at(&self, time: Time) -> Result<Position, Error> {
        if time >= self.progress.time {
            return Ok(self.progress.position);
        }
        let mut candidates = self.progress.base..self.progress.position;
        while candidates.end - candidates.start > 1 {
            let middle = candidates.start.midpoint(candidates.end);
            if self.time_of(middle)? <= time { candidates.start = middle } else { candidates.end = middle }
        }
        Ok(candidates.start)
    }

    pub fn job_leaves(&self, position: Position) -> Result<JobLeaves, Error> {
        let leaves = self.rows.get_with(Table::Records, &record_key(position, RecordPart::Leaves), |row| {
            let (headers, bytes) = postcard::take_from_bytes(row).map_err(damaged::<JobLeaves>)?;
            Ok(JobLeaves { headers, bytes: bytes.into() })
        });
        Ok(leaves?.unwrap_or_default())
    }

    pub fn endings(&self, position: Position) -> Result<Endings, Error> {
        Ok(self.rows.get(Table::Records, &record_key(position, RecordPart::Endings))?.unwrap_or_default())
    }

    pub fn administrative_change(&self, position: Position) -> Result<Option<AdministrativeChange>, Error> {
        self.rows.get(Table::Records, &record_key(position, RecordPart::Change))
    }

    pub fn settings_at(&self, position: Position) -> SettingsAt<'_> {
        SettingsAt { rows: &self.rows, position }
    }

    /// Returns the positions of the term's records in order, from `first` on. The base stands for all earlier ones.
    pub fn postings(&self, term: &Term, first: Position) -> Rows<'_, Position> {
        let rows = self.rows.scan::<(), Vec<Position>>(Table::Postings, term, &first.to_be_bytes());
        Box::new(rows.flat_map(move |row| match row {
            Ok(((), positions)) => positions.into_iter().filter(|&position| position >= first).map(Ok).collect(),
            Err(error) => vec![Err(error)],
        }))
    }

    // Jobs.

    /// Returns in order the positions of all records that may be about the job. Some are only about its neighbours.
    pub fn records_of_job(&self, job: JobId) -> Result<Vec<Position>, Error> {
        let mut positions = vec![self.submission_of(job.record())?.position];
        for term in [Term::page_of(job), Term::Ranges(job.record())] {
            positions.extend(self.postings(&term, 0).collect::<Result<Vec<_>, _>>()?);
        }
        positions.retain(|&position| position > self.progress.base);
        positions.sort_unstable();
        positions.dedup();
        Ok(positions)
    }

    /// Returns the submission of jobs that the index has named.
    pub fn submission_of(&self, id: RecordId) -> Result<Arc<SubmissionRow>, Error> {
        if let Some(row) = self.submissions.borrow().get(&id) {
            return Ok(row.clone());
        }
        let row: Arc<SubmissionRow> = self.rows.require(Table::Submissions, &id.0.to_be_bytes())?;
        self.submissions.borrow_mut().insert(id, row.clone());
        Ok(row)
    }

    /// Returns the submissions with these ids, in order.
    pub fn submissions(&self, ids: RangeInclusive<RecordId>) -> Rows<'_, (RecordId, SubmissionRow)> {
        let rows = self.rows.scan::<[u8; 16], SubmissionRow>(Table::Submissions, &(), &ids.start().0.to_be_bytes());
        let rows = rows.map(|row| row.map(|(id, row)| (RecordId(u128::from_be_bytes(id)), row)));
        Box::new(rows.take_while(move |row| row.as_ref().map_or(true, |(id, _)| ids.contains(id))))
    }

    /// Returns the client id of each job of a submission, or nothing if none has one. An array has one for all tasks.
    pub fn client_ids(&self, submission: RecordId) -> Result<Vec<String>, Error> {
        Ok(self.rows.get(Table::ClientIds, &submission)?.unwrap_or_default())
    }

    pub fn unfinished_tasks(&self, array: RecordId) -> Result<i64, Error> {
        Ok(self.rows.get(Table::UnfinishedTasks, &array)?.unwrap_or(0))
    }

    /// Returns what a shape asks for, with its floating resources.
    pub fn requests(&self, shape: ShapeId) -> Result<Arc<Amounts>, Error> {
        if let Some(requests) = self.requests.borrow().get(&shape) {
            return Ok(requests.clone());
        }
        let requests: Arc<Amounts> = self.rows.require(Table::Requests, &shape)?;
        self.requests.borrow_mut().insert(shape, requests.clone());
        Ok(requests)
    }

    // The Merkle tree, whose leaf 0 is the record after the base.

    pub fn entry(&self, position: Position) -> Result<RecordEntry, Error> {
        let RecordRow { time, hash, .. } = self.record(position)?;
        let job_leaves = self.job_leaves(position)?;
        Ok(RecordEntry { leaf: job_leaves.record_leaf(position, time.0, &hash), job_leaves })
    }

    /// Returns the tree as it was after a record, or at the base.
    pub fn tree_at(&self, position: Position) -> Result<TreeFrontier, Error> {
        let size = position - self.progress.base;
        let peaks = self.stored_hashes().read_hashes(&sub_tree_index(0, size, Vec::new()));
        let peaks = peaks.map_err(damaged::<TreeFrontier>)?;
        Ok(TreeFrontier::from_peaks(size, peaks).expect("each bit of the size has a peak"))
    }

    /// Returns the proof that the record at `position` is in the tree as it was after the record at `head`.
    pub fn prove(&self, position: Position, head: Position) -> Result<Vec<TreeHash>, Error> {
        let base = self.progress.base;
        prove_record(head - base, position - base - 1, &self.stored_hashes()).map_err(damaged::<TreeFrontier>)
    }

    fn stored_hashes(&self) -> impl HashReader {
        StoredHashes(|index| {
            let (level, number) = split_stored_hash_index(index);
            let last_record = self.record(self.progress.base + ((number + 1) << level));
            let row = last_record.map_err(|error| tlog_tiles::Error::InvalidInput(error.to_string()))?;
            row.tree_hashes.get(usize::from(level)).map(|&hash| TreeHash(hash)).ok_or(tlog_tiles::Error::BadMath)
        })
    }
}
