//! Runs one workload in memory. The writes and the reconciliation are the real ones. The harness stands in for the rest
//! of Muster: it stores what each record says, and at once leases every new member (pod) to the cluster `east`.
//!
//! Every method that changes something also reconciles until nothing is left to do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_model::job::{Job, JobState, NodeId, NodeLocation, Run, RunEnd, RunNotes, ShapeId};
use muster_model::object::{Object, ObjectRef};
use muster_model::{Cause, JobId, RecordId, Time, config};
use muster_proto::v1::object_change::Precondition;
use muster_proto::v1::record::Body;
use muster_proto::v1::{Config, JobSpec, ObjectChange, Submit, WorkloadMemory, lease};
use muster_workloads::lookup::ObjectLookup;
use muster_workloads::manifest::Manifest;
use muster_workloads::patch::PatchType;
use muster_workloads::reconcile::{self, ReconcileInput, Reconciliation};
use muster_workloads::revision::{WriteRequest, WriteVerb};
use muster_workloads::{ObjectKind, member, render};
use serde_json::Value;

use crate::manifests::yaml;

/// 2027-01-15T08:00:00Z.
const START: Time = Time(1_800_000_000_000);

/// The workload is the only object. Tests of several are in `tests/journal`, which has a real state.
pub struct NoObjects;

impl ObjectLookup for NoObjects {
    fn get(&self, _: &ObjectRef) -> Option<Object> {
        None
    }

    fn get_with_status(&self, _: &ObjectRef) -> Option<Object> {
        None
    }

    fn list(&self, _: &ObjectKind, _: &str) -> Vec<Object> {
        Vec::new()
    }

    fn list_with_status(&self, _: &ObjectRef) -> Vec<Object> {
        Vec::new()
    }
}

/// One workload in the namespace `ns`, with its members and a clock that only [`Harness::wait`] moves.
pub struct Harness {
    kind: &'static ObjectKind,
    name: String,
    /// The workload, until it is deleted.
    object: Option<Object>,
    controller_state: WorkloadMemory,
    /// Every member that the workload has ever had, in order of submission.
    jobs: BTreeMap<JobId, Job>,
    specs: BTreeMap<JobId, JobSpec>,
    config: Config,
    now: Time,
    /// How many records have been written.
    position: u64,
}

impl Harness {
    /// Creates the workload of a YAML manifest.
    pub fn with_workload(manifest: &str) -> Self {
        let body = yaml(manifest);
        let mut harness = Self {
            kind: ObjectKind::from_document(&body).unwrap(),
            name: body["metadata"]["name"].as_str().unwrap().into(),
            object: None,
            controller_state: WorkloadMemory::default(),
            jobs: BTreeMap::new(),
            specs: BTreeMap::new(),
            config: config::defaults(),
            now: START,
            position: 0,
        };
        harness.write(WriteVerb::Apply { force: true }, body);
        harness
    }

    /// Changes the workload's spec with a strategic merge patch.
    pub fn patch(&mut self, spec: &str) {
        self.write(WriteVerb::Patch(PatchType::Strategic), yaml(&format!("spec: {spec}")));
    }

    pub fn wait(&mut self, seconds: i64) {
        self.now = self.now.plus_seconds(seconds);
        self.settle();
    }

    /// Reports every member as running.
    pub fn run_all(&mut self) {
        for job in self.jobs.values_mut().filter(|job| job.state == JobState::Leased) {
            job.state = JobState::Running;
            job.changed = self.now;
            job.runs[0].started = Some(self.now);
        }
        self.settle();
    }

    /// Ends the member called `name`, with this exit code from its first container.
    pub fn exit_named(&mut self, name: &str, exit_code: i32) {
        self.exit(self.member(name), exit_code);
    }

    /// Ends the oldest member, with this exit code from its first container.
    pub fn exit_first_member(&mut self, exit_code: i32) {
        self.exit(self.members()[0], exit_code);
    }

    /// Cancels a member's job, as a user could.
    pub fn cancel(&mut self, name: &str) {
        self.end_job(self.member(name), JobState::Cancelled, RunEnd::Cancelled);
        self.settle();
    }

    /// Reconciles until that changes nothing. Returns the seconds until the workload asks to be reconciled again.
    pub fn settle(&mut self) -> i64 {
        for _ in 0..100 {
            let Some(Reconciliation { record, requeue_at: wake, .. }) = self.reconcile_once() else { return i64::MAX };
            match record {
                None => return (wake.0 - self.now.0) / 1000,
                Some(Body::ChangeObject(change)) => self.store_change(change),
                Some(Body::Submit(submit)) => {
                    self.lease_jobs(&submit);
                    self.store_change(submit.object.unwrap());
                }
                Some(record) => panic!("a workload wrote {record:?}"),
            }
        }
        panic!("the workload does not come to rest");
    }

    /// Returns the workload as a client sees it, or null once it is deleted.
    pub fn document(&self) -> Value {
        self.object.as_ref().map_or(Value::Null, render::document)
    }

    pub fn status(&self) -> Value {
        self.document()["status"].take()
    }

    /// Returns the values of some fields of the status. Both the names and the values are separated by spaces.
    pub fn status_fields(&self, fields: &str) -> String {
        let status = self.status();
        let text = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
        fields.split(' ').map(|field| text(&status[field])).collect::<Vec<_>>().join(" ")
    }

    /// Returns the reasons of the conditions that are true, separated by spaces. One that repeats is given once.
    pub fn conditions(&self) -> String {
        let status = self.status();
        let conditions = status["conditions"].as_array().into_iter().flatten();
        let true_conditions = conditions.filter(|condition| condition["status"] == "True");
        let mut reasons: Vec<_> = true_conditions.map(|condition| condition["reason"].as_str().unwrap()).collect();
        reasons.dedup();
        reasons.join(" ")
    }

    /// Returns the members that have not ended, oldest first, and checks that the controller knows of them all.
    pub fn members(&self) -> Vec<JobId> {
        let live: Vec<_> = self.jobs.iter().filter(|(_, job)| !job.state.is_finished()).map(|(&id, _)| id).collect();
        let known = reconcile::live_jobs(&self.controller_state);
        assert!(live.iter().all(|id| known.contains(id)), "a member has been forgotten");
        live
    }

    /// Returns the sorted names of those members. A name is an index, after the role if there is one: `2` or
    /// `worker-1`.
    pub fn member_names(&self) -> String {
        let mut names: Vec<_> = self.members().into_iter().map(|id| self.name_of(id)).collect();
        names.sort();
        names.join(" ")
    }

    pub fn member(&self, name: &str) -> JobId {
        let found = self.members().into_iter().find(|&id| self.name_of(id) == name);
        found.unwrap_or_else(|| panic!("no {name} in {}", self.member_names()))
    }

    /// Returns a member's spec as its executor would get it.
    pub fn spec(&self, member: JobId) -> JobSpec {
        self.specs[&member].clone()
    }

    fn name_of(&self, member: JobId) -> String {
        let membership = self.specs[&member].membership.as_ref().unwrap();
        format!("{}-{}", membership.role, membership.index).trim_start_matches('-').into()
    }

    fn next_record_id(&self) -> RecordId {
        RecordId(u128::from(self.position + 1) << 32)
    }

    fn write(&mut self, verb: WriteVerb, body: Value) {
        let request = WriteRequest {
            kind: self.kind,
            namespace: "ns".into(),
            name: self.name.clone(),
            verb,
            body,
            manager: "test".into(),
            is_strict: true,
        };
        let revision = request.revise(self.object.as_ref()).unwrap();
        let new_object = Object::new(self.kind.key("ns", &self.name), self.next_record_id(), self.now);
        self.position += 1;
        let object = self.object.get_or_insert(new_object);
        object.manifest = revision.json;
        object.queue = "q".into();
        object.version = self.position;
        self.settle();
    }

    /// Returns `None` if the workload has been deleted.
    fn reconcile_once(&self) -> Option<Reconciliation> {
        let object = self.object.as_ref()?;
        let input = ReconcileInput {
            object,
            manifest: &Manifest::from_stored(self.kind, &object.manifest).unwrap(),
            controller_state: &self.controller_state,
            jobs: &self.jobs,
            gang: None,
            objects: &NoObjects,
            queue_exists: true,
            has_quota: false,
            has_local_queue: false,
            level: 2,
            admission_block: None,
            silent_executors: &BTreeSet::new(),
            config: &self.config,
            now: self.now,
            id: self.next_record_id(),
        };
        Some(reconcile::reconcile(&input).unwrap())
    }

    fn store_change(&mut self, change: ObjectChange) {
        self.position += 1;
        for id in change.stops {
            self.end_job(id.into(), JobState::Cancelled, RunEnd::Cancelled);
        }
        let object = self.object.as_mut().unwrap();
        assert_eq!(change.precondition, Some(Precondition::Version(object.version)));
        object.version = self.position;
        object.status = change.status.unwrap();
        self.controller_state = change.memory.unwrap();
        if change.delete {
            self.object = None;
        }
    }

    fn lease_jobs(&mut self, submit: &Submit) {
        let node =
            Arc::new(NodeLocation { id: NodeId(1), executor: "east".into(), node: "east".into(), pool: "pool".into() });
        for (index, submitted) in (0..).zip(&submit.jobs) {
            let id = self.next_record_id().job(index);
            let mut spec = submit.specs[submitted.spec as usize].clone();
            member::specialize_member(&mut spec, submitted.index);
            self.specs.insert(id, spec);
            let job = Job {
                state: JobState::Leased,
                runs: vec![Run::leased(node.clone(), self.now, ShapeId(1), 0, lease::Reason::default())],
                ..Job::queued(ShapeId(1), 0, self.now)
            };
            self.jobs.insert(id, job);
        }
    }

    fn exit(&mut self, member: JobId, exit_code: i32) {
        if exit_code == 0 {
            self.end_job(member, JobState::Succeeded, RunEnd::Succeeded);
        } else {
            let container = self.spec(member).pod.unwrap().to_pod_spec().unwrap().containers[0].name().into();
            let cause = Cause::text(format!("code {exit_code}"));
            let notes = RunNotes { cause, exit_codes: vec![(container, exit_code)], ..Default::default() };
            self.end_job(member, JobState::Failed, RunEnd::Failed).notes = Some(notes.into());
        }
        self.settle();
    }

    /// Ends a job, and returns its run.
    fn end_job(&mut self, id: JobId, state: JobState, end: RunEnd) -> &mut Run {
        let job = self.jobs.get_mut(&id).unwrap();
        job.state = state;
        job.changed = self.now;
        job.runs[0].ended = Some((self.now, end));
        &mut job.runs[0]
    }
}
