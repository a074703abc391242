//! The tables of the state, and how their keys are built and read.
//!
//! A key is its table's byte followed by its parts. Numbers are big-endian, and a zero byte ends a name, so keys sort
//! as their parts do.

use muster_model::command::attachments::BundleId;
use muster_model::job::ShapeId;
use muster_model::object::ObjectRef;
use muster_model::{Position, RecordId, Time};
use muster_proto::v1::Submit;
use muster_proto::v1::quota_change::Kind as QuotaKind;
use smallvec::SmallVec;

/// The version of the tables' layout. A state of any other version is rebuilt from a checkpoint or the journal, so a
/// change of rows or keys needs no migration, only a new number here. A new table that only a new kind of record
/// fills needs no new number, since an older state rightly has no rows in it.
pub(crate) const FORMAT_VERSION: u32 = 10;

/// A table is the first byte of its keys. Each comment gives the rest of the key, an arrow, and the row.
///
/// A page is up to 64 consecutive jobs of one submission, and goes by the id of its first job. A shape is a job's
/// requests and constraints, and goes by its number. The case of a table's letter chooses its column family: see
/// [`COLUMN_FAMILIES`]. A new table may take any unused byte, and a digit does for a small one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Table {
    // The journal.
    /// Nothing → the version of the layout.
    Format = b'f',
    /// Nothing → `Progress`.
    Progress = b'p',
    /// Position modulo the repeat window → the record's id.
    RecentRecords = b'i',
    /// Submit topic, partition → `TakenMessages`.
    Sources = b's',

    // Settings.
    /// Nothing → the configuration.
    Config = b'c',
    /// The version's complement, so that the newest is first → `ConfigRevision`.
    ConfigRevisions = b'R',
    /// Name → the queue.
    Queues = b'q',
    /// Name → the retry policy.
    RetryPolicies = b'y',
    /// Kind, name → `QuotaChange`.
    Quotas = b'Q',

    // The objects of the Kubernetes-style API.
    /// Resource, namespace, name → `Object`.
    Objects = b'O',
    /// Resource, namespace, name → what the workload's controller remembers between its steps.
    WorkloadMemories = b'Y',
    /// Position → `ObjectEvent`. Only the latest changes of objects are kept.
    ObjectEvents = b'W',

    // The fleet.
    /// Node id → `NodeRow`.
    Nodes = b'n',
    /// Name → `ExecutorRow`.
    Executors = b'x',
    /// Executor, run → `StoppingRunRow`.
    StoppingRuns = b'1',

    // Jobs.
    /// Record id → `SubmissionRow`.
    Submissions = b'S',
    /// Page → `JobPage`. An array's page is absent until one of its tasks changes.
    JobPages = b'J',
    /// Record id → `ArrayRow`, for arrays that still hold back a task.
    Arrays = b'z',
    /// Record id → `JobCounts` of the jobs that are not queued, for submissions of several pages that have such a job.
    SubmissionCounts = b'8',
    /// Shape id → the shape.
    Shapes = b'H',
    /// Hash of a shape → its id.
    ShapeIds = b'G',
    /// Queue, job set → `JobSetRow`, for sets that have a job or were closed lately.
    JobSets = b'j',
    /// Queue, job set, executor → `JobSetExecutorRow`, for each executor on which the set has had a run.
    JobSetExecutors = b'k',

    // Gangs.
    /// Gang id → `GangRow`.
    Gangs = b'K',
    /// Queue, the name that members give → the id of the latest gang of that name.
    GangNames = b'N',
    /// Gang id → nothing, for gangs with an unfinished member.
    LiveGangs = b'g',
    /// Pool → the gang that holds its reservation.
    Reservations = b'h',

    // Dependencies.
    /// An unfinished job or array, a job that depends on it, the condition → `Waiter`.
    Waiters = b'b',
    /// Queue, job set, a job that depends on the set, the condition → `Waiter`.
    SetWaiters = b't',
    /// Queue, job set → `AwaitedSet`, for sets on which a job depends.
    AwaitedSets = b'o',
    /// Record id → `AwaitedSet`, for arrays on which a job depends.
    AwaitedArrays = b'7',

    // What the scheduler and the leader start from.
    /// Queue, shape → how many jobs are queued.
    SubqueueSizes = b'l',
    /// Queue, shape, priority, position, page → which of the page's jobs are queued there, as bits.
    Queued = b'w',
    /// Page → nothing, for pages with a live run.
    RunningPages = b'r',
    /// Time, then a page, a gang's id or an array's record id → `Deadline`.
    Deadlines = b'd',
    /// Queue, or an empty name for all queues together → `TokenBucket`.
    TokenBuckets = b'a',
    /// Queue, user → the position of the round in which the user last had a job started.
    UserTurns = b'2',
    /// Pool, queue → `UsageHistory`.
    Usage = b'u',
    /// 0 → `GpuMixRow`, the running counts of shapes that ask for GPUs. 1 → the counts that the scheduler goes by.
    GpuMix = b'm',

    // Indexes of jobs for readers.
    /// Queue, job set, position → the record's id and its number of jobs.
    SetSubmissions = b'T',
    /// An `IndexTerm`, position, and for some terms a page → the record's id and its number of jobs. See
    /// `job_index.rs`.
    JobIndex = b'I',
    /// Queue, job set, position, page → nothing, for pages with an unfinished job.
    LivePages = b'v',
    /// Queue, client id → the job.
    ClientIds = b'D',
    /// Queue, job set, hash of the external URI, job → nothing.
    ExternalUris = b'U',
    /// A bundle of attachments, the id of a record whose jobs name it → nothing.
    BundleUses = b'B',

    // Events.
    /// Queue, job set, position → `FactBlock`.
    Facts = b'E',
    /// Position → `OutboxEntry`, for records that have events or a receipt.
    Outbox = b'P',

    // What pruning goes by.
    /// Record id → how many of the submission's pages have no unfinished job, while others have one.
    EndedPages = b'e',
    /// The position at which a submission's last job ended, record id → `FinishedSubmission`.
    Finished = b'F',
    /// Record id → the position under which [`Table::Finished`] has it, for submissions that a rerun may reopen: those
    /// of several pages, and those with a job that did not succeed.
    FinishedAt = b'Z',
    /// Record id, position → nothing, for each later block of facts that is about the submission's jobs.
    Mentions = b'M',
    /// The position of the record that closed a job set → the set's queue and name.
    Closures = b'C',
    /// Queue, job set → `PrunedEvents`, for sets that have lost events and still have a job.
    PrunedEvents = b'X',
}

/// RocksDB's column families, split by how their rows change so that compacting one kind does not rewrite another.
/// Pages and gangs are in `jobs`. The other tables with a capital letter are in `history`, and the rest in `live`.
pub const COLUMN_FAMILIES: [&str; 3] = ["live", "jobs", "history"];

/// The column family of the table with this byte.
pub(crate) fn column_family(table: u8) -> &'static str {
    let [live, jobs, history] = COLUMN_FAMILIES;
    match table {
        _ if table == Table::JobPages as u8 || table == Table::Gangs as u8 => jobs,
        b'A'..=b'Z' => history,
        _ => live,
    }
}

impl Table {
    /// The start of every key of the table, to which the parts are added.
    #[inline(always)]
    pub fn key(self) -> RowKey {
        RowKey { bytes: SmallVec::from_slice(&[self as u8]) }
    }

    /// The prefix of one job set's rows, or of all the queue's rows if `job_set` is empty.
    pub fn within(self, queue: &str, job_set: &str) -> RowKey {
        let key = self.key().name(queue);
        if job_set.is_empty() { key } else { key.name(job_set) }
    }

    /// In a table whose keys start with a job's id, the prefix of the rows of all of one submission's jobs.
    pub(crate) fn jobs_of(self, record: RecordId) -> RowKey {
        self.key().bytes(&record.0.to_be_bytes()[..RecordId::BYTES])
    }

    pub(crate) fn subqueue(self, queue: &str, shape: ShapeId) -> RowKey {
        self.key().name(queue).number(shape.0)
    }

    pub(crate) fn of_object(self, object: &ObjectRef) -> RowKey {
        self.key().name(&object.resource).name(&object.namespace).name(&object.name)
    }

    pub(crate) fn client_id(queue: &str, client_id: &str) -> RowKey {
        Self::ClientIds.key().name(queue).bytes(client_id.as_bytes())
    }

    /// The prefix of the rows of the jobs that have this external URI.
    pub(crate) fn external_uri(queue: &str, job_set: &str, uri: &str) -> RowKey {
        Self::ExternalUris.key().name(queue).name(job_set).bytes(&blake3::hash(uri.as_bytes()).as_bytes()[..16])
    }

    /// The keys of the rows that say which bundles of attachments a submission names.
    pub(crate) fn bundle_uses(record: RecordId, owner: &str, submit: &Submit) -> impl Iterator<Item = RowKey> {
        BundleId::all_of(owner, submit).map(move |bundle| Self::BundleUses.key().id(bundle.0).id(record.0))
    }

    pub(crate) fn quota(kind: QuotaKind, name: &str) -> RowKey {
        Self::Quotas.key().number(kind as u64).name(name)
    }

    pub(crate) fn config_revision(version: Position) -> RowKey {
        Self::ConfigRevisions.key().number(!version)
    }

    pub(crate) fn source(topic: &str, partition: i32) -> RowKey {
        Self::Sources.key().name(topic).number(partition as u64)
    }
}

/// A key, or a prefix of keys. The methods that add a part are inlined, since each call would otherwise copy the whole
/// inline buffer in and out.
#[derive(Clone, Debug)]
pub struct RowKey {
    bytes: SmallVec<[u8; 96]>,
}

impl RowKey {
    pub(crate) fn column_family(&self) -> &'static str {
        column_family(self.bytes[0])
    }

    #[inline(always)]
    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    #[inline(always)]
    pub fn name(self, name: &str) -> Self {
        self.bytes(name.as_bytes()).bytes(&[0])
    }

    #[inline(always)]
    pub fn number(self, number: u64) -> Self {
        self.bytes(&number.to_be_bytes())
    }

    /// With the sign bit flipped, negative numbers sort before the others.
    pub fn signed(self, number: i64) -> Self {
        self.number((number ^ i64::MIN).cast_unsigned())
    }

    /// Times before 1970 all sort first.
    pub fn time(self, time: Time) -> Self {
        self.number(time.0.max(0) as u64)
    }

    /// Adds the id of a record or a job.
    #[inline(always)]
    pub fn id(self, bits: u128) -> Self {
        self.bytes(&bits.to_be_bytes())
    }

    /// The first key after all that start with this one.
    pub fn upper_bound(&self) -> Vec<u8> {
        let last = self.bytes.iter().rposition(|&byte| byte != u8::MAX).expect("a table's byte is ASCII");
        [&self.bytes[..last], &[self.bytes[last] + 1]].concat()
    }
}

impl AsRef<[u8]> for RowKey {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Reads, in order, the parts of a key that follow a scan's prefix. A part that is missing reads as empty or zero.
pub struct KeyReader<'a>(pub &'a [u8]);

impl KeyReader<'_> {
    pub fn name(&mut self) -> String {
        let length = self.0.iter().position(|&byte| byte == 0).unwrap_or(self.0.len());
        let name = String::from_utf8_lossy(&self.0[..length]).into_owned();
        self.0 = self.0.get(length + 1..).unwrap_or_default();
        name
    }

    pub fn number(&mut self) -> u64 {
        let (number, rest) = self.0.split_first_chunk().unwrap_or((&[0; 8], &[]));
        self.0 = rest;
        u64::from_be_bytes(*number)
    }

    pub fn signed(&mut self) -> i64 {
        self.number().cast_signed() ^ i64::MIN
    }

    pub fn id(&mut self) -> u128 {
        u128::from(self.number()) << 64 | u128::from(self.number())
    }

    /// Reads the id that ends the key, whatever comes before it.
    pub fn last_id(&self) -> u128 {
        self.0.last_chunk().map_or(0, |bits| u128::from_be_bytes(*bits))
    }

    /// Reads what [`Table::of_object`] wrote.
    pub(crate) fn object(&mut self) -> ObjectRef {
        ObjectRef { resource: self.name(), namespace: self.name(), name: self.name() }
    }
}
