//! The index's tables, with their keys and rows.
//!
//! Keys and rows are in postcard. A key begins with its table's byte, and a number that keys are ordered by is in it as
//! big-endian bytes. To change any of this, or the types of `muster_ingester::effects`, raise [`FORMAT_VERSION`].

use muster_ingester::chain::Hash;
use muster_ingester::store::rows::Proto;
use muster_ingester::{Progress, Submission};
use muster_model::{JobId, Name, Position, RecordId, Time, array};
use muster_proto::v1::{Array, Record};
use serde::{Deserialize, Serialize};

/// An index of another format is built again.
pub(crate) const FORMAT_VERSION: u32 = 1;

/// So many consecutive jobs of a submission are filed together, and may share a leaf.
pub const PAGE_JOBS: u32 = 64;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Table {
    /// No key. The row is [`FORMAT_VERSION`].
    Format,
    /// No key. The row is an [`IndexProgress`].
    Progress,
    /// By position and [`RecordPart`]. These rows are most of the index, and come in the order of their keys. So they
    /// have a column family to themselves, whose files RocksDB never has to merge.
    Records,
    /// By [`Term`] and position: the positions of the term's records, of which the key's is the last.
    Postings,
    /// By the id of the record: a [`SubmissionRow`].
    Submissions,
    /// By the id of the record: each job's client id, if any has one.
    ClientIds,
    /// By the id of the record: how many of an array's tasks have not finished.
    UnfinishedTasks,
    /// By `ShapeId`: what the shape asks for.
    Requests,
    /// By `Setting` and the complement of a position, so that the newest is first: the value from that record on.
    Versions,
    /// By `RunGroup`: how many of its runs are live.
    LiveRuns,
    /// By hour, queue and user: the `UsageTotals` of the runs that have ended.
    HoursByUser,
    /// The same, by job set too.
    HoursByJobSet,
}

/// What the index has of one record. It is in parts, since a reader seldom needs more than one.
#[derive(Clone, Copy, Serialize)]
pub(crate) enum RecordPart {
    /// A [`RecordRow`], which every record has.
    Summary,
    /// The `JobLeaves`, if there are any.
    Leaves,
    /// The `Endings`, if there are any.
    Endings,
    /// An [`AdministrativeChange`], if the record is one.
    Change,
}

pub(crate) fn record_key(position: Position, part: RecordPart) -> impl Serialize {
    (position.to_be_bytes(), part)
}

/// Which records the index has.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct IndexProgress {
    /// The index begins after this record. That is 0, unless it began with a state.
    pub base: Position,
    pub base_time: Time,
    pub base_hash: Hash,
    /// The last record, with its time and the chain's hash after it and before it.
    pub position: Position,
    pub time: Time,
    pub hash: Hash,
    pub previous_hash: Hash,
    /// The chain's hash at position 1, which tells one journal from another.
    pub identity: Hash,
}

impl IndexProgress {
    /// Returns the progress of an index that begins with this state.
    pub(crate) fn starting_at(state: &Progress) -> Self {
        let &Progress { position, time, hash, previous_hash, identity, .. } = state;
        Self { base: position, base_time: time, base_hash: hash, position, time, hash, previous_hash, identity }
    }

    /// Returns as much of a state's progress as it takes to compare it with a log.
    pub(crate) fn to_state_progress(&self) -> Progress {
        let &Self { position, hash, previous_hash, identity, .. } = self;
        Progress { position, hash, previous_hash, identity, ..Default::default() }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RecordRow {
    pub time: Time,
    pub hash: Hash,
    /// The hashes of the tree's nodes whose last leaf is this record's, from that leaf upwards.
    pub tree_hashes: Vec<[u8; 32]>,
}

/// A record that changed a setting, a queue or a node, or closed a job set.
#[derive(Serialize, Deserialize)]
pub struct AdministrativeChange {
    /// Only its principal and its body are kept, and the body without any list of nodes or runs.
    pub record: Proto<Record>,
    /// The name and the executor of each node that it changed.
    pub nodes: Vec<(Name, Name)>,
}

/// Something by which records are found.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Term {
    /// What happened to single jobs of the page with this first job, and the preemptions that made room for them.
    Page(JobId),
    /// What happened to a range of this submission's jobs at once, apart from their submission.
    Ranges(RecordId),
    /// All of that for an array.
    Array(RecordId),
    /// The queue and the name of a job set.
    JobSet(Name, Name),
    /// What happened to a queue's jobs and job sets.
    Queue(Name),
    /// Changes to a queue and to its quota.
    QueueSettings(Name),
    /// Changes to the configuration and to retry policies.
    Settings,
    /// The nodes of this name, and their runs.
    Node(Name),
    /// What a user did, and what happened to their jobs.
    User(Name),
    /// The ends of runs whose milliseconds take this many bits.
    RunLength(u32),
}

impl Term {
    pub fn page_of(job: JobId) -> Self {
        Self::Page(first_of_page(job))
    }
}

pub(crate) fn first_of_page(job: JobId) -> JobId {
    JobId(job.0 - u128::from(job.index() % PAGE_JOBS))
}

/// Whose jobs a record submitted.
#[derive(Serialize, Deserialize)]
pub struct SubmissionRow {
    /// For a submission from before the index's base, this is the base.
    pub position: Position,
    pub time: Time,
    pub queue: Name,
    pub job_set: Name,
    pub owner: Name,
    pub job_count: u32,
    /// The indexes of the tasks, without their lines.
    pub array: Option<Proto<Array>>,
    /// In order, the indexes that never became jobs, because their client ids were taken.
    pub duplicates: Vec<u32>,
}

impl SubmissionRow {
    pub(crate) fn new(position: Position, submission: &Submission, duplicates: Vec<u32>) -> Self {
        let submit = &submission.submit;
        let without_lines = |array: &Array| {
            let &Array { first, step, tasks, .. } = array;
            Proto::new(Array { first, step, tasks, later_ranges: array.later_ranges.clone(), ..Default::default() })
        };
        Self {
            position,
            time: submission.time,
            queue: submit.queue.as_str().into(),
            job_set: submit.job_set.as_str().into(),
            owner: submission.owner.as_str().into(),
            job_count: array::job_count(submit),
            array: submit.array.as_ref().map(without_lines),
            duplicates,
        }
    }

    /// Whether the job with this index ever existed. An array has one client id for all its tasks.
    pub fn has_job(&self, index: u32) -> bool {
        let submitted = if self.array.is_some() { 0 } else { index };
        index < self.job_count && self.duplicates.binary_search(&submitted).is_err()
    }
}
