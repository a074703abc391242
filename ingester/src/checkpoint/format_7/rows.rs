//! The rows of format 7, which is the layout that release 0.1.0 wrote, and their conversions into a checkpoint's
//! messages (the types under `state::`).
//!
//! Postcard wrote the rows, so only the order and the types of the fields matter, and neither may ever change. A field
//! whose name starts with an underscore is only there to be skipped. Postcard writes a variant without data as its
//! index, so an enum whose numbers are the same in a checkpoint is a plain number here.

use std::collections::BTreeMap;

use muster_proto::api::JobState;
use muster_proto::state::{self, cause, effects, fact::Kind, receipt, run::End, run_notes};
use muster_proto::v1::{self, GangTerms, Manifest, ObjectKey, RunDetail};
use serde::{Deserialize, Deserializer};

/// The states of jobs, in the order of the numbers that a row has for them.
const JOB_STATES: [JobState; 9] = [
    JobState::Queued,
    JobState::Leased,
    JobState::Pending,
    JobState::Running,
    JobState::Succeeded,
    JobState::Failed,
    JobState::Cancelled,
    JobState::Preempted,
    JobState::Rejected,
];

/// A number of jobs for each state.
pub type JobCountsV7 = [u64; JOB_STATES.len()];

/// The id of a record, a job or a run, big-endian.
#[derive(Clone, Copy, Deserialize)]
pub struct IdV7(pub [u8; 16]);

impl From<IdV7> for v1::Id {
    fn from(IdV7(bytes): IdV7) -> Self {
        u128::from_be_bytes(bytes).into()
    }
}

/// A protobuf message inside a row.
pub struct EncodedV7<M>(pub M);

impl<'de, M: prost::Message + Default> Deserialize<'de> for EncodedV7<M> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        M::decode(<&[u8]>::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}

/// Format 7 has only records of level 1, whose causes are all sentences. An empty one stands for none.
fn text_cause(text: String) -> Option<state::Cause> {
    (!text.is_empty()).then_some(state::Cause { kind: Some(cause::Kind::Text(text)) })
}

/// How far the fold had come.
#[derive(Deserialize)]
pub struct ProgressV7 {
    position: u64,
    time: i64,
    identity: [u8; 32],
    hash: [u8; 32],
    previous_hash: [u8; 32],
    level: u32,
    epoch: u64,
    serving_since: i64,
    fleet_narrowed: u64,
    fleet_grown: u64,
    fleet_grown_time: i64,
    gangs_numbered: u64,
    shapes_numbered: u64,
    nodes_numbered: u64,
    jobs: JobCountsV7,
    jobs_pruned: u64,
    pruned_through: u64,
    published: u64,
    refill: u64,
    refill_after: u64,
    /// For each duty, the epoch and the address of its leader.
    leads: [(u64, String); 3],
    objects_changed: u64,
    objects_forgotten: u64,
}

impl From<ProgressV7> for state::Progress {
    fn from(row: ProgressV7) -> Self {
        Self {
            position: row.position,
            time: row.time,
            identity: row.identity.into(),
            hash: row.hash.into(),
            previous_hash: row.previous_hash.into(),
            level: row.level,
            epoch: row.epoch,
            serving_since: row.serving_since,
            fleet_narrowed: row.fleet_narrowed,
            fleet_grown: row.fleet_grown,
            fleet_grown_time: row.fleet_grown_time,
            gangs_numbered: row.gangs_numbered,
            shapes_numbered: row.shapes_numbered,
            nodes_numbered: row.nodes_numbered,
            jobs: JOB_STATES.into_iter().map(i32::from).zip(row.jobs).collect(),
            jobs_pruned: row.jobs_pruned,
            pruned_through: row.pruned_through,
            published: row.published,
            refill: row.refill,
            refill_after: row.refill_after,
            leads: (0..).zip(row.leads).map(|(duty, (epoch, address))| state::Lead { duty, epoch, address }).collect(),
            objects_changed: row.objects_changed,
            objects_forgotten: row.objects_forgotten,
            ..Default::default()
        }
    }
}

#[derive(Deserialize)]
pub struct ExecutorV7 {
    cordon: Option<String>,
    cordoned_nodes: Vec<String>,
    last_seen: i64,
    address: String,
    liveness: u32,
    instance: Option<u128>,
}

impl ExecutorV7 {
    pub fn into_entry(self, name: String) -> state::Executor {
        let Self { cordon, cordoned_nodes, last_seen, address, liveness, instance } = self;
        let contact = liveness as i32;
        let instance = instance.map(Into::into);
        state::Executor { name, cordon, cordoned_nodes, last_seen, address, contact, instance, ..Default::default() }
    }
}

/// Where a run is or was.
#[derive(Deserialize)]
struct PlaceV7 {
    node_id: u64,
    executor: String,
    node: String,
    pool: String,
}

impl From<PlaceV7> for state::Place {
    fn from(PlaceV7 { node_id, executor, node, pool }: PlaceV7) -> Self {
        Self { node_id, executor, node, pool }
    }
}

#[derive(Deserialize)]
pub struct NodeV7 {
    place: PlaceV7,
    node: Option<EncodedV7<v1::Node>>,
    traits_since: u64,
}

impl From<NodeV7> for state::Node {
    fn from(NodeV7 { place, node, traits_since }: NodeV7) -> Self {
        Self { place: Some(place.into()), node: node.map(|node| node.0), traits_since }
    }
}

/// The history of one queue's use of one pool.
#[derive(Deserialize)]
pub struct UsageV7 {
    time: i64,
    excess: BTreeMap<String, i128>,
}

impl UsageV7 {
    pub fn into_entry(self, pool: String, queue: String) -> state::Usage {
        let excess = self.excess.into_iter().map(|(resource, amount)| (resource, amount.into())).collect();
        state::Usage { pool, queue, time: self.time, excess }
    }
}

#[derive(Deserialize)]
struct ObjectRefV7 {
    resource: String,
    namespace: String,
    name: String,
}

impl From<ObjectRefV7> for ObjectKey {
    fn from(ObjectRefV7 { resource, namespace, name }: ObjectRefV7) -> Self {
        Self { resource, namespace, name }
    }
}

/// An object of the Kubernetes-style API.
#[derive(Deserialize)]
pub struct ObjectV7 {
    key: ObjectRefV7,
    uid: IdV7,
    created: i64,
    version: u64,
    manifest_version: u64,
    json: String,
    queue: String,
    owner: String,
    groups: Vec<String>,
    status: String,
}

impl From<ObjectV7> for state::Object {
    fn from(
        ObjectV7 { key, uid, created, version, manifest_version, json, queue, owner, groups, status }: ObjectV7,
    ) -> Self {
        let manifest = Some(Manifest { json, queue, owner, groups, grounds: Vec::new() });
        Self { key: Some(key.into()), uid: Some(uid.into()), created, version, manifest_version, manifest, status }
    }
}

#[derive(Deserialize)]
pub struct ObjectChangeV7 {
    key: ObjectRefV7,
    before: Option<ObjectV7>,
    after: Option<ObjectV7>,
}

impl ObjectChangeV7 {
    pub fn into_entry(self, position: u64) -> state::ObjectChange {
        let Self { key, before, after } = self;
        state::ObjectChange {
            position,
            key: Some(key.into()),
            before: before.map(Into::into),
            after: after.map(Into::into),
        }
    }
}

#[derive(Deserialize)]
pub struct GangV7 {
    pub queue: String,
    pub terms: EncodedV7<GangTerms>,
    status: u32,
    created: i64,
    members: Vec<IdV7>,
    unfinished_members: u32,
}

impl GangV7 {
    pub fn into_entry(self, id: u64, holds_name: bool) -> state::Gang {
        let Self { queue, terms, status, created, members, unfinished_members } = self;
        let terms = Some(terms.0);
        let status = status as i32;
        let members = members.into_iter().map(Into::into).collect();
        state::Gang { id, queue, terms, status, created, members, unfinished_members, holds_name }
    }
}

/// A `Submit` record as the journal has it, with its time.
#[derive(Deserialize)]
pub struct SubmissionV7 {
    pub time: i64,
    pub record: Vec<u8>,
}

/// A submission all of whose jobs have ended.
#[derive(Deserialize)]
pub struct FinishedSubmissionV7 {
    _queue: String,
    _job_set: String,
    pub position: u64,
}

#[derive(Deserialize)]
pub struct JobSetV7 {
    _jobs: JobCountsV7,
    pub changed: i64,
}

/// A summary of a job set's runs on one executor.
#[derive(Deserialize)]
pub struct JobSetExecutorV7 {
    _jobs: JobCountsV7,
    _runs: u64,
    pub first_lease: i64,
    pub last_end: i64,
}

/// A job that waits for the job or job set that the row's key names.
#[derive(Deserialize)]
pub struct WaiterV7 {
    pub job: IdV7,
    pub condition: i32,
}

/// An array that still holds tasks back.
#[derive(Deserialize)]
pub struct ArrayV7 {
    _queue: String,
    _job_set: String,
    pub position: u64,
    _tasks: u32,
    _max_running: u32,
    task_template: JobV7,
    next: u32,
    queued: u32,
    unfinished: u32,
    unmet_dependencies: u32,
    /// Since when, and why, one of the dependencies can no longer be met.
    failed_dependency: Option<(i64, String)>,
}

impl From<ArrayV7> for state::Array {
    fn from(
        ArrayV7 { task_template, next, queued, unfinished, unmet_dependencies, failed_dependency, .. }: ArrayV7,
    ) -> Self {
        let doomed = failed_dependency.as_ref().map(|(time, _)| *time);
        let doom = failed_dependency.and_then(|(_, text)| text_cause(text));
        Self {
            untouched: Some(task_template.into_entry(0)),
            not_before: None,
            held: false,
            next,
            queued,
            unfinished,
            unmet_dependencies,
            doomed,
            doom,
        }
    }
}

/// Up to 64 consecutive jobs of one submission. A duplicate leaves a hole.
#[derive(Deserialize)]
pub struct PageV7 {
    _queue: String,
    _job_set: String,
    _position: u64,
    _pages: u32,
    pub jobs: Vec<Option<JobV7>>,
}

#[derive(Deserialize)]
pub struct JobV7 {
    state: usize,
    shape: u64,
    priority: u32,
    changed: i64,
    gang: Option<u64>,
    expires: Option<i64>,
    runs: Vec<RunV7>,
    /// Why the job ended, and at whose request.
    ending: Option<(String, String)>,
    blockers: u32,
    awaited: bool,
}

impl JobV7 {
    pub fn into_entry(self, index: u32) -> state::Job {
        let Self { state, shape, priority, changed, gang, expires, runs, ending, blockers, awaited } = self;
        let state = JOB_STATES.get(state).copied().unwrap_or(JobState::Unknown).into();
        let runs = runs.into_iter().map(Into::into).collect();
        let ending = ending.map(|(text, requestor)| Box::new(state::Ending { cause: text_cause(text), requestor }));
        state::Job {
            index,
            state,
            shape,
            priority: priority.into(),
            changed,
            gang,
            expires,
            runs,
            ending,
            blockers,
            awaited,
            ..Default::default()
        }
    }
}

#[derive(Deserialize)]
struct RunV7 {
    place: PlaceV7,
    leased: i64,
    pending: Option<i64>,
    started: Option<i64>,
    ended: Option<(i64, RunEndV7)>,
    shape: u64,
    device: u32,
    reason: u8,
    notes: Option<RunNotesV7>,
}

#[derive(Deserialize)]
enum RunEndV7 {
    Succeeded,
    Failed,
    Cancelled,
    Preempted,
    Returned { attempted: bool },
    Expired,
}

impl From<RunV7> for state::Run {
    fn from(RunV7 { place, leased, pending, started, ended, shape, device, reason, notes }: RunV7) -> Self {
        let end = match ended.as_ref().map(|(_, end)| end) {
            None => End::Live,
            Some(RunEndV7::Succeeded) => End::Succeeded,
            Some(RunEndV7::Failed) => End::Failed,
            Some(RunEndV7::Cancelled) => End::Cancelled,
            Some(RunEndV7::Preempted) => End::Preempted,
            Some(RunEndV7::Returned { attempted: false }) => End::ReturnedUnattempted,
            Some(RunEndV7::Returned { attempted: true }) => End::ReturnedAttempted,
            Some(RunEndV7::Expired) => End::Expired,
        };
        let ended = ended.map_or(0, |(time, _)| time);
        let place = Some(place.into());
        let notes = notes.map(|notes| Box::new(notes.into()));
        let end = end.into();
        let reason = reason.into();
        Self { place, leased, pending, started, end, ended, shape, device, reason, notes, taken_up: false, usage: None }
    }
}

#[derive(Deserialize)]
struct RunNotesV7 {
    message: String,
    preempted_for: Option<IdV7>,
    displaced: u32,
    displaced_jobs: Vec<IdV7>,
    ingresses: Vec<(i32, String)>,
    exit_codes: Vec<(String, i32)>,
    backoff_until: Option<i64>,
}

impl From<RunNotesV7> for state::RunNotes {
    fn from(row: RunNotesV7) -> Self {
        Self {
            cause: text_cause(row.message),
            preempted_for: row.preempted_for.map(Into::into),
            displaced: row.displaced,
            displaced_jobs: row.displaced_jobs.into_iter().map(Into::into).collect(),
            ingresses: row.ingresses.into_iter().map(|(port, address)| run_notes::Ingress { port, address }).collect(),
            exit_codes: row
                .exit_codes
                .into_iter()
                .map(|(container, code)| run_notes::ExitCode { container, code })
                .collect(),
            backoff_until: row.backoff_until,
            pod_conditions: Default::default(),
        }
    }
}

/// What one record did to the jobs of one job set.
#[derive(Deserialize)]
pub struct FactsV7 {
    time: i64,
    requestor: String,
    reason: String,
    places: Vec<PlaceV7>,
    facts: Vec<FactV7>,
}

impl FactsV7 {
    pub fn into_entry(self, queue: String, job_set: String, position: u64) -> state::Facts {
        let Self { time, requestor, reason, places, facts } = self;
        let places = places.into_iter().map(Into::into).collect();
        let facts = facts.into_iter().map(Into::into).collect();
        state::Facts { queue, job_set, position, time, requestor, reason, places, facts }
    }
}

#[derive(Deserialize)]
struct FactV7 {
    run: IdV7,
    place: u32,
    kind: FactKindV7,
}

#[derive(Deserialize)]
enum FactKindV7 {
    Submitted { count: u32 },
    Leased,
    Pending { pod_uid: String },
    Running { pod_uid: String },
    Succeeded,
    Failed { pod_uid: String, detail: EncodedV7<RunDetail> },
    Returned { pod_uid: String, detail: EncodedV7<RunDetail> },
    Ingress { pod_uid: String, detail: EncodedV7<RunDetail> },
    Utilisation { pod_uid: String, detail: EncodedV7<RunDetail> },
    Cancelled { announced: bool },
    Reprioritized { priority: u32, announced: bool, priority_changed: bool },
    Preempted { announced: bool, for_job: Option<IdV7>, text: String, requeued: bool },
    Expired { detail: EncodedV7<RunDetail> },
    Rejected { text: String },
    GangTimedOut { text: String },
    Pruned,
    Duplicate { original: IdV7 },
    Withdrawn { text: String },
}

impl From<FactV7> for state::Fact {
    fn from(FactV7 { run, place, kind }: FactV7) -> Self {
        let plain = |kind: Kind| Self { kind: kind.into(), run: Some(run.into()), place, ..Default::default() };
        let with_detail =
            |kind, pod_uid, EncodedV7(detail)| Self { pod_uid, detail: Some(Box::new(detail)), ..plain(kind) };
        let with_cause = |kind, text| Self { cause: text_cause(text).map(Box::new), ..plain(kind) };
        match kind {
            FactKindV7::Submitted { count } => Self { count, ..plain(Kind::Submitted) },
            FactKindV7::Leased => plain(Kind::Leased),
            FactKindV7::Pending { pod_uid } => Self { pod_uid, ..plain(Kind::Pending) },
            FactKindV7::Running { pod_uid } => Self { pod_uid, ..plain(Kind::Running) },
            FactKindV7::Succeeded => plain(Kind::Succeeded),
            FactKindV7::Failed { pod_uid, detail } => with_detail(Kind::Failed, pod_uid, detail),
            FactKindV7::Returned { pod_uid, detail } => with_detail(Kind::Returned, pod_uid, detail),
            FactKindV7::Ingress { pod_uid, detail } => with_detail(Kind::Ingress, pod_uid, detail),
            FactKindV7::Utilisation { pod_uid, detail } => with_detail(Kind::Utilisation, pod_uid, detail),
            FactKindV7::Cancelled { announced } => Self { announced, ..plain(Kind::Cancelled) },
            FactKindV7::Reprioritized { priority, announced, priority_changed } => {
                Self { priority: priority.into(), announced, priority_changed, ..plain(Kind::Reprioritized) }
            }
            FactKindV7::Preempted { announced, for_job, text, requeued } => {
                Self { announced, other_job: for_job.map(Into::into), requeued, ..with_cause(Kind::Preempted, text) }
            }
            FactKindV7::Expired { detail } => with_detail(Kind::Expired, String::new(), detail),
            FactKindV7::Rejected { text } => with_cause(Kind::Rejected, text),
            FactKindV7::GangTimedOut { text } => with_cause(Kind::GangTimedOut, text),
            FactKindV7::Pruned => plain(Kind::Pruned),
            FactKindV7::Duplicate { original } => Self { other_job: Some(original.into()), ..plain(Kind::Duplicate) },
            FactKindV7::Withdrawn { text } => with_cause(Kind::Withdrawn, text),
        }
    }
}

/// What one record gave the publisher to write.
#[derive(Deserialize)]
pub struct OutboxEntryV7 {
    time: i64,
    job_sets: Vec<(String, String)>,
    receipt: Option<ReceiptV7>,
}

impl OutboxEntryV7 {
    pub fn into_entry(self, position: u64) -> state::Effects {
        let job_sets = self.job_sets.into_iter().map(|(queue, name)| effects::JobSet { queue, name }).collect();
        state::Effects { position, time: self.time, job_sets, receipt: self.receipt.map(Into::into) }
    }
}

/// The answer to a message of a submit topic.
#[derive(Deserialize)]
struct ReceiptV7 {
    source: EncodedV7<v1::Source>,
    record: IdV7,
    /// The number of jobs, and each duplicate's index and original. Or else why the message was refused.
    outcome: Result<(u32, Vec<(u32, IdV7)>), String>,
}

impl From<ReceiptV7> for state::Receipt {
    fn from(ReceiptV7 { source, record, outcome }: ReceiptV7) -> Self {
        let receipt = Self { source: Some(source.0), record: Some(record.into()), ..Default::default() };
        let duplicate = |(index, original): (u32, IdV7)| receipt::Duplicate { index, original: Some(original.into()) };
        match outcome {
            Ok((jobs, duplicates)) => {
                Self { jobs, duplicates: duplicates.into_iter().map(duplicate).collect(), ..receipt }
            }
            Err(text) => Self { refusal: Some(text_cause(text).unwrap_or_default()), ..receipt },
        }
    }
}
