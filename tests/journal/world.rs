//! [`World`], the cell that these tests write their journals to, and builders for its jobs and nodes.
//!
//! A test makes a world, writes records to it, calls `settle` to let the scheduler place jobs or `wait` to let time
//! pass, and looks at the state. Each record is folded at once. Nodes, queues and pods are written as pieces of YAML.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use bytes::Bytes;
use muster_control::{
    RecordAppender, RoundDriver, basis_of, config_record, deadlines, retention, retries, round_record, settle_sync,
};
use muster_ingester::{
    Author, Error, Fold, FoldedBatch, JobCounts, JobSetRow, RecordOutcome, Refusal, Snapshot, Store, encode_record,
};
use muster_log::LogEntry;
use muster_model::job::{Job, JobState};
use muster_model::{JobId, RecordId, RunId, Time, admission, config, files, gang};
use muster_proto::api::{EventStreamMessage, JobSubmitRequest, JobSubmitRequestItem};
use muster_proto::json::to_json;
use muster_proto::v1;
use muster_proto::v1::record::Body;
use muster_proto::v1::recovery::Step;
use muster_proto::v1::run_report::Kind;
use muster_query::events::EventCursor;
use muster_scheduler::{Decision, Decisions, View, round};
use muster_workloads::cluster;

/// The priority classes of every world: `P` can be preempted, `N` cannot, and `H` is higher than both. A world's
/// settings are appended to this text, so lines that start with two spaces add classes.
pub const CLASSES: &str = "priorityClasses:
  low: {priority: 10, preemptible: true}
  middle: {priority: 100, preemptible: true}
  steady: {priority: 10}
  P: {priority: 1000, preemptible: true}
  N: {priority: 1000}
  H: {priority: 2000, preemptible: true}
";

/// More rounds than this in a row mean that the scheduler never comes to rest.
const MAX_ROUNDS: usize = 2000;

/// A cell whose log is a list, and whose clock a test sets. All its nodes belong to the executor `cluster`, and its
/// jobs go to the job set `set` unless another is named.
pub struct World {
    pub fold: Fold,
    /// The scheduler, which has followed every change.
    rounds: RoundDriver,
    /// The journal.
    pub entries: Vec<LogEntry>,
    /// The log's clock, in milliseconds.
    pub clock: i64,
    /// When the latest round asked for the next one.
    pub wake_at: Option<Time>,
    /// The user as whom new jobs take turns, if any.
    pub user: &'static str,
}

/// Reads a protobuf message from YAML.
pub fn parse<M: prost::Name + Default>(yaml: &str) -> M {
    files::parse_one(yaml.as_bytes()).unwrap()
}

/// A job with these resource requests. `pod` is more of the pod's fields.
pub fn item(requests: &str, pod: &str) -> JobSubmitRequestItem {
    parse(&format!("podSpec: {{containers: [{{resources: {{requests: {{{requests}}}}}}}], {pod}}}"))
}

/// A job of this priority class that asks for so many cores, and next to no memory.
pub fn cores(cpu: u32, class: &str) -> JobSubmitRequestItem {
    cores_with(cpu, class, "")
}

/// Like [`cores`], with more of the pod's fields.
pub fn cores_with(cpu: u32, class: &str, pod: &str) -> JobSubmitRequestItem {
    item(&format!("cpu: {cpu}, memory: 1Mi, ephemeral-storage: 0"), &format!("priorityClassName: {class}, {pod}"))
}

pub fn annotated(mut job: JobSubmitRequestItem, annotations: &[(&str, &str)]) -> JobSubmitRequestItem {
    job.annotations.extend(annotations.iter().map(|&(key, value)| (key.into(), value.into())));
    job
}

/// The members of a gang, which are copies of `member`. `more` is further annotations for each.
pub fn gang_of(
    name: &str,
    size: usize,
    member: JobSubmitRequestItem,
    more: &[(&str, &str)],
) -> Vec<JobSubmitRequestItem> {
    vec![annotated(annotated(member, &[(gang::ID, name), (gang::CARDINALITY, &size.to_string())]), more); size]
}

/// A node as a node file describes it. `more` is more of its fields, such as a `count` of copies.
pub fn node(name: &str, cpu: u32, more: &str) -> String {
    format!("{{name: {name}, allocatable: {{cpu: {cpu}, memory: 64Gi}}, {more}}}")
}

/// The record of one bare report on a run, with no retry decided.
pub fn report(run: RunId, kind: Kind) -> Body {
    Body::RunReports(v1::RunReports { executor: String::new(), reports: vec![run.report(kind)] })
}

pub fn cancel(queue: &str, jobs: &[JobId]) -> Body {
    let jobs = jobs.iter().map(|&job| job.into()).collect();
    Body::Cancel(v1::Cancel { queue: queue.into(), jobs, announce: true, ..Default::default() })
}

impl World {
    /// A world whose journal has no record, not even a configuration.
    pub fn empty() -> Self {
        let fold = Fold::open(Store::open_temporary(tempfile::tempdir().unwrap()).unwrap()).unwrap();
        Self { fold, rounds: RoundDriver::new(View::default()), entries: Vec::new(), clock: 0, wake_at: None, user: "" }
    }

    /// A world that is configured with [`CLASSES`] and these settings, and has no nodes.
    pub fn new(settings: &str) -> Self {
        let mut world = Self::empty();
        world.configure(settings);
        world
    }

    /// A world with these settings and nodes.
    pub fn with(settings: &str, nodes: &[String]) -> Self {
        let mut world = Self::new(settings);
        world.put_nodes(&nodes.join(","));
        world
    }

    /// Replaces the configuration with [`CLASSES`] and these settings.
    pub fn configure(&mut self, settings: &str) {
        let config = config::from_file([CLASSES, settings].concat().as_bytes()).unwrap();
        let version = self.state().object(&cluster::key()).unwrap().map_or(0, |object| object.version);
        self.write(config_record(config, version).unwrap()).unwrap();
    }

    /// Begins the recovery that follows a restore from a backup. The ids of later events are raised by the offset.
    pub fn begin_recovery(&mut self, event_id_offset: u64) {
        let progress = &self.state().progress;
        let restore = v1::Restore { common: progress.position, event_id_offset, ..Default::default() };
        let begin = v1::BeginRecovery { earlier_restores: progress.restores.len() as u32, restore: Some(restore) };
        self.write(Body::Recovery(v1::Recovery { step: Some(Step::Begin(begin)) })).unwrap();
    }

    /// Lets time pass, and writes what has fallen due, as a leader does. It runs no round.
    pub fn wait(&mut self, seconds: i64) {
        self.clock += seconds * 1000;
        self.write(Body::Tick(v1::Tick::default())).unwrap();
        settle_sync(self, |world| deadlines::next_action(world.state())).unwrap();
    }

    /// Prunes what is past its retention, as a leader does. The audit refuses any other pruning.
    pub fn prune(&mut self) {
        if let Some(prune) = retention::due(self.state(), self.state().progress.time, false).unwrap() {
            self.write(Body::Prune(prune)).unwrap();
        }
    }

    /// Reports on the job's latest run, as the executor API would.
    pub fn report(&mut self, job: JobId, kind: Kind, detail: v1::RunDetail) {
        let run = Some(job.run(self.job(job).attempts()).into());
        let mut report = v1::RunReport { run, kind: kind.into(), detail: Some(detail.into()), ..Default::default() };
        let nodes = self.state().nodes().unwrap();
        retries::decide(self.state(), &mut report, Some(&|test| nodes.iter().any(|state| test(&state.node)))).unwrap();
        self.write(Body::RunReports(v1::RunReports { executor: String::new(), reports: vec![report] })).unwrap();
    }

    pub fn succeed(&mut self, jobs: &[JobId]) {
        for &job in jobs {
            self.report(job, Kind::Succeeded, Default::default());
        }
    }

    pub fn state(&self) -> &Snapshot {
        self.fold.snapshot()
    }

    /// The id that the next record gets. The ids of the jobs that it submits follow from this.
    pub fn next_id(&self) -> RecordId {
        // The ids are scrambled, since those of different writers do not come in order either.
        RecordId(u128::from((self.entries.len() as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)) << 32)
    }

    /// The bytes of the next record, in the name of the user `tester`.
    pub fn encode(&self, body: Body) -> Bytes {
        encode_record(self.next_id(), &self.state().progress, "tester", body)
    }

    /// Appends any bytes to the journal, and folds them.
    pub fn append(&mut self, bytes: Bytes) -> Result<FoldedBatch, Error> {
        let position = self.entries.len() as u64 + 1;
        self.entries.push(LogEntry { position, time: self.clock, bytes });
        let folded = self.fold.apply(&self.entries[self.entries.len() - 1..])?;
        self.rounds.follow(&folded.changes);
        Ok(folded)
    }

    /// Appends and folds a record, and returns whether the fold accepted it.
    pub fn write(&mut self, body: Body) -> Result<RecordOutcome, Refusal> {
        let (_, result) = self.append(self.encode(body)).unwrap().outcomes.remove(0);
        result.map(|(_, outcome)| outcome)
    }

    /// Writes a decision that this release would not make, in a way that the audit does not take for a forgery.
    pub fn write_by_other_policy(&mut self, body: Body) {
        let basis = v1::Basis { policy_version: 0, ..*basis_of(self.state()) };
        let author = Author { basis: Some(basis.into()), .."tester".into() };
        let bytes = encode_record(self.next_id(), &self.state().progress, author, body);
        self.append(bytes).unwrap().outcomes.remove(0).1.unwrap();
    }

    pub fn put_queue(&mut self, yaml: &str) {
        self.write(Body::PutQueue(v1::PutQueue { queue: Some(parse(yaml)), only_if_absent: false })).unwrap();
    }

    pub fn put_nodes(&mut self, yaml: &str) {
        let put = files::nodes::parse(format!("nodes: [{yaml}]").as_bytes()).unwrap();
        self.write(Body::NodeChanges(v1::NodeChanges { executor: "cluster".into(), put, removed: Vec::new() }))
            .unwrap();
    }

    /// The record that would submit these jobs.
    pub fn submission(&self, queue: &str, job_request_items: Vec<JobSubmitRequestItem>) -> Body {
        let request = JobSubmitRequest { queue: queue.into(), job_set_id: "set".into(), job_request_items };
        let mut submit = admission::admit(request, self.state().config.as_ref().unwrap()).unwrap();
        submit.shapes.iter_mut().for_each(|shape| shape.user = self.user.into());
        Body::Submit(submit)
    }

    /// Submits the jobs and returns their ids. A duplicate has the id of its original. The queue is made if there is
    /// none.
    pub fn submit(&mut self, queue: &str, items: Vec<JobSubmitRequestItem>) -> Vec<JobId> {
        if self.state().queue(queue).unwrap().is_none() {
            self.put_queue(&format!("{{name: {queue}, priorityFactor: 1}}"));
        }
        let record = self.next_id();
        let mut ids: Vec<_> = (0..items.len() as u32).map(|index| record.job(index)).collect();
        let outcome = self.write(self.submission(queue, items)).unwrap();
        for (index, original) in outcome.duplicates {
            ids[index as usize] = original;
        }
        ids
    }

    /// Submits to a job set of a queue that must exist, and returns the first job's id.
    pub fn submit_to(
        &mut self,
        queue: &str,
        job_set: &str,
        items: Vec<JobSubmitRequestItem>,
    ) -> Result<JobId, Refusal> {
        let first = self.next_id().job(0);
        let Body::Submit(submit) = self.submission(queue, items) else { unreachable!() };
        self.write(Body::Submit(v1::Submit { job_set: job_set.into(), ..submit })).map(|_| first)
    }

    /// Decides a round without writing it. It also checks that a scheduler which has just loaded the state decides the
    /// same as the one that has followed every change.
    pub fn decide(&mut self) -> Vec<Decision> {
        let state: &Snapshot = self.fold.snapshot();
        let list = self.rounds.decide(state).unwrap();
        self.wake_at = self.rounds.wake_at();
        let warm = Decisions { list, wake_at: self.wake_at };
        // The scheduler is called directly here, so this also shows that the driver skips no round that had work.
        let cold = round(&mut View::load(state).unwrap(), state, state.progress.time).unwrap();
        assert_eq!(warm, cold);
        warm.list
    }

    /// Decides and writes one round.
    pub fn round(&mut self) -> Vec<Decision> {
        let decisions = self.decide();
        if !decisions.is_empty() {
            self.write(self.round_record(&decisions)).unwrap();
        }
        decisions
    }

    /// The record of a round that was decided on the current state.
    pub fn round_record(&self, decisions: &[Decision]) -> Body {
        Body::Round(round_record(decisions, self.state()))
    }

    /// Runs rounds until one decides nothing, and returns all their decisions.
    pub fn settle(&mut self) -> Vec<Decision> {
        let mut all_decisions = Vec::new();
        let mut round_count = 0;
        let decide = |world: &mut Self| {
            round_count += 1;
            assert!(round_count <= MAX_ROUNDS, "the scheduler does not come to rest");
            let decisions = world.decide();
            let action = world.rounds.action_for(&decisions, world.state());
            all_decisions.extend(decisions);
            Ok(action)
        };
        settle_sync(self, decide).unwrap();
        all_decisions
    }

    pub fn job(&self, id: JobId) -> Job {
        self.state().job(id).unwrap().unwrap().job
    }

    /// Each job's node, or "-".
    pub fn nodes_of(&self, ids: &[JobId]) -> Vec<String> {
        ids.iter().map(|&id| self.job(id).live_run().map_or("-".into(), |run| run.place.node.to_string())).collect()
    }

    /// How many of the jobs have a live run.
    pub fn running(&self, ids: &[JobId]) -> usize {
        ids.iter().filter(|&&id| self.job(id).state.has_live_run()).count()
    }

    /// The first letter of each job's state: queued, running (which includes leased and pending), succeeded, failed,
    /// cancelled or preempted. A job that was rejected has an x.
    pub fn letters(&self, ids: &[JobId]) -> String {
        ids.iter().map(|&id| char::from(b"qrrrsfcpx"[self.job(id).state as usize])).collect()
    }

    /// Why the job ended, in words.
    pub fn end_reason(&self, id: JobId) -> String {
        self.job(id).end_reason()
    }

    /// The events of the queue's job set `set`.
    pub fn events(&self, queue: &str) -> Vec<EventStreamMessage> {
        EventCursor::new(queue.into(), "set".into(), None).read(self.state(), u64::MAX, usize::MAX).unwrap()
    }

    /// Checks that the counts which are stored for each job set, in all and by executor, agree with its jobs.
    pub fn check_job_sets(&self) {
        let mut counted = BTreeMap::<_, JobCounts>::new();
        let mut stored = BTreeMap::new();
        for listed in self.state().list_jobs("", "", None, usize::MAX).unwrap() {
            let row = self.state().job_set(&listed.queue, &listed.job_set).unwrap().unwrap();
            assert!(row.changed >= listed.job.changed);
            counted.entry((listed.queue.to_string(), listed.job_set.to_string())).or_default().enter(listed.job.state);
        }
        let collect = |queue, name, row: JobSetRow| {
            stored.insert((queue, name), row.jobs);
            Ok(ControlFlow::Continue(()))
        };
        self.state().for_each_job_set("", None, collect).unwrap();
        assert_eq!(stored, counted);
        for (queue, name) in stored.keys() {
            let mut counted = BTreeMap::<_, JobCounts>::new();
            for job in
                self.state().list_jobs(queue, name, None, usize::MAX).unwrap().into_iter().map(|listed| listed.job)
            {
                if let Some(run) = job.runs.last().filter(|_| job.state != JobState::Queued) {
                    counted.entry(run.place.executor.to_string()).or_default().enter(job.state);
                }
            }
            let rows = self.state().job_set_executors(queue, name).unwrap().into_iter();
            assert_eq!(
                counted,
                rows.map(|(name, row)| (name, row.jobs)).filter(|(_, jobs)| jobs.total() > 0).collect()
            );
        }
    }

    /// The kinds of a queue's events, joined by spaces.
    pub fn event_kinds(&self, queue: &str) -> String {
        let kind = |event: &EventStreamMessage| {
            let json = to_json(event.message.as_ref().unwrap()).unwrap();
            json.as_object().unwrap().keys().next().unwrap().clone()
        };
        self.events(queue).iter().map(kind).collect::<Vec<_>>().join(" ")
    }
}

impl RecordAppender for World {
    async fn append_and_follow(&mut self, records: Vec<Body>) -> Result<(), Error> {
        let author = Author { basis: Some(basis_of(self.state())), .."tester".into() };
        for record in records {
            let bytes = encode_record(self.next_id(), &self.state().progress, author.clone(), record);
            self.append(bytes)?.outcomes.remove(0).1?;
        }
        Ok(())
    }
}
