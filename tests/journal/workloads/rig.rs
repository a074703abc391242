//! Drives workloads as a leader does, on a [`World`], which is the real fold and scheduler without a log or a clock.
//!
//! A workload's pods are its *members*, and a *cluster* is an executor. Every method that changes something also
//! reconciles and schedules until nothing is left to do.

use muster_control::workloads::{self, StepRecord};
use muster_ingester::encode_record;
use muster_model::object::ObjectRef;
use muster_model::{JobId, Time, files};
use muster_proto::api::ContainerStatus;
use muster_proto::core::PodSpec;
use muster_proto::v1;
use muster_proto::v1::RunDetail;
use muster_proto::v1::object_change::Precondition;
use muster_proto::v1::record::Body;
use muster_proto::v1::run_report::Kind as Report;
use muster_query::spec::own_spec;
use muster_workloads::patch::PatchType;
use muster_workloads::revision::{Revision, WriteRequest, WriteVerb};
use muster_workloads::{ObjectKind, reconcile, render};
use serde_json::Value;

use super::manifests::yaml;
use crate::world::{World, node};

/// A world with the queue `q`. The methods concern one workload in it, which is the last that was applied.
pub struct Rig {
    pub world: World,
    pub key: ObjectRef,
    /// Who writes the objects.
    pub user: &'static str,
}

impl Rig {
    /// Makes a world with these clusters, each of which has one node with so many cores.
    pub fn new(clusters: &[(&str, u32)]) -> Self {
        let mut world = World::new("executorTimeoutSeconds: 3600\nleaseTimeoutSeconds: 7200");
        world.clock = 1_800_000_000_000;
        world.submit("q", Vec::new());
        // A job that fits no node at all is rejected. This large, cordoned node makes such a job wait instead.
        world.put_nodes("{name: spare, labels: {rack: s}, allocatable: {cpu: 64, memory: 64Gi, nvidia.com/gpu: 8}}");
        let cordon = v1::CordonExecutor { executor: "cluster".into(), cordoned: true, reason: "spare".into() };
        world.write(Body::CordonExecutor(cordon)).unwrap();
        let mut rig = Self { world, key: ObjectRef::from_job_set("//").unwrap(), user: "owner" };
        for &(name, cores) in clusters {
            rig.add_cluster(name, cores);
        }
        rig
    }

    /// Makes a world with one cluster of 16 cores, and applies a YAML manifest.
    pub fn with_workload(manifest: &str) -> Self {
        let mut rig = Self::new(&[("east", 16)]);
        rig.apply(manifest);
        rig
    }

    pub fn add_cluster(&mut self, name: &str, cores: u32) {
        let put =
            files::nodes::parse(format!("nodes: [{}]", node(name, cores, "labels: {rack: r}")).as_bytes()).unwrap();
        self.world
            .write(Body::NodeChanges(v1::NodeChanges { executor: name.into(), put, removed: Vec::new() }))
            .unwrap();
        self.hear_from(name);
    }

    /// Writes a heartbeat of an executor.
    pub fn hear_from(&mut self, executor: &str) {
        let heartbeat = v1::Heartbeat { executor: executor.into(), address: "here".into(), instance: None };
        self.world.write(Body::Heartbeat(heartbeat)).unwrap();
        self.settle();
    }

    pub fn apply(&mut self, manifest: &str) {
        let body = yaml(manifest);
        let kind = ObjectKind::from_document(&body).unwrap();
        let name = body["metadata"]["name"].as_str().unwrap();
        self.key = kind.key("ns", name);
        self.write_manifest(WriteVerb::Apply { force: true }, body);
    }

    /// Applies another object, and leaves the methods to concern the same workload.
    pub fn apply_other(&mut self, manifest: &str) {
        let key = self.key.clone();
        self.apply(manifest);
        self.key = key;
    }

    /// Runs `act` while the methods concern the object `RESOURCE/NAME`.
    pub fn on<T>(&mut self, object: &str, act: impl FnOnce(&mut Self) -> T) -> T {
        let (resource, name) = object.split_once('/').unwrap();
        let key = std::mem::replace(&mut self.key, ObjectKind::from_resource(resource).unwrap().key("ns", name));
        let result = act(self);
        self.key = key;
        result
    }

    /// Returns the names of all objects of one resource, separated by spaces.
    pub fn names(&self, resource: &str) -> String {
        let keys = self.world.state().object_keys().unwrap().into_iter();
        keys.filter(|key| key.resource == resource).map(|key| key.name).collect::<Vec<_>>().join(" ")
    }

    pub fn delete(&mut self) {
        self.change(v1::ObjectChange { delete: true, ..Default::default() });
    }

    /// Ends every member that has a node.
    pub fn exit_all(&mut self, exit_code: i32) {
        for member in self.leased_members() {
            self.exit(member, exit_code);
        }
    }

    /// Returns the pod of a member, as its executor would get it.
    pub fn pod(&self, member: JobId) -> PodSpec {
        self.spec(member).pod.unwrap().to_pod_spec().unwrap()
    }

    /// Changes the workload's spec with a strategic merge patch.
    pub fn patch(&mut self, spec: &str) {
        self.write_manifest(WriteVerb::Patch(PatchType::Strategic), yaml(&format!("spec: {spec}")));
    }

    fn write_manifest(&mut self, verb: WriteVerb, body: Value) {
        let ObjectRef { resource, namespace, name } = self.key.clone();
        let current = self.world.state().object(&self.key).unwrap();
        let kind = ObjectKind::from_document(&body).unwrap_or(ObjectKind::from_resource(&resource).unwrap());
        let write = WriteRequest { kind, namespace, name, verb, body, manager: "test".into(), is_strict: true };
        let Revision { json, manifest, .. } = write.revise(current.as_ref()).unwrap();
        let quota = manifest.quota(&Default::default()).unwrap();
        let queue = if kind.is_workload() { "q" } else { "" }.into();
        let manifest = Some(v1::Manifest { json, queue, owner: self.user.into(), ..Default::default() });
        self.change(v1::ObjectChange { manifest, quota, ..Default::default() });
    }

    /// Writes a change to the workload's current version.
    pub fn change(&mut self, change: v1::ObjectChange) {
        let version = self.world.state().object(&self.key).unwrap().map_or(0, |object| object.version);
        let key = Some(self.key.clone().into());
        let precondition = Some(Precondition::Version(version));
        self.world.write(Body::ChangeObject(v1::ObjectChange { key, precondition, ..change })).unwrap();
        self.settle();
    }

    /// Reconciles every workload once. Returns whether any wrote a record, and when the next is due.
    fn reconcile_all(&mut self) -> (bool, Time) {
        let mut has_written = false;
        let mut wake = Time::NEVER;
        for key in self.world.state().object_keys().unwrap() {
            let state = self.world.state();
            let id = self.world.next_id();
            let silent = workloads::silent_executors(state).unwrap();
            let Some(decision) =
                workloads::decide(state, &key, &silent, &|_, _| true, Time(self.world.clock), id).unwrap()
            else {
                continue;
            };
            wake = wake.min(decision.reconciliation.requeue_at);
            let time = self.world.clock;
            let step = v1::WorkloadStep { key: Some(key.into()), id: Some(id.into()), time, is_owner_refused: false };
            for StepRecord { author, body, .. } in decision.into_records(state, step, || id) {
                let record = encode_record(self.world.next_id(), &self.world.state().progress, author, body);
                self.world.append(record).unwrap().outcomes.remove(0).1.unwrap();
                has_written = true;
            }
        }
        (has_written, wake)
    }

    /// Reconciles and schedules until that changes nothing. Returns the seconds until a workload is due again.
    pub fn settle(&mut self) -> i64 {
        for _ in 0..100 {
            let (has_written, wake) = self.reconcile_all();
            if self.world.settle().is_empty() && !has_written {
                return (wake.0 - self.world.clock) / 1000;
            }
        }
        panic!("the workloads do not come to rest");
    }

    pub fn wait(&mut self, seconds: i64) {
        self.world.wait(seconds);
        self.settle();
    }

    /// Returns the workload as a client sees it, or null if it does not exist.
    pub fn document(&self) -> Value {
        self.world.state().object(&self.key).unwrap().map_or(Value::Null, |object| render::document(&object))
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
        let conditions = self.status()["conditions"].as_array().cloned().unwrap_or_default();
        let true_conditions = conditions.iter().filter(|condition| condition["status"] == "True");
        let mut reasons: Vec<_> = true_conditions.map(|condition| condition["reason"].as_str().unwrap()).collect();
        reasons.dedup();
        reasons.join(" ")
    }

    /// Returns the members that have not ended, and checks that the controller knows of them all.
    pub fn members(&self) -> Vec<JobId> {
        let listed = self.world.state().list_jobs("q", &self.key.job_set(), None, usize::MAX).unwrap();
        let live: Vec<_> = listed.into_iter().filter(|row| !row.job.state.is_finished()).map(|row| row.id).collect();
        let memory = self.world.state().workload_memory(&self.key).unwrap();
        assert!(live.iter().all(|id| reconcile::live_jobs(&memory).contains(id)), "a member has been forgotten");
        live
    }

    /// Returns the members that have a node.
    pub fn leased_members(&self) -> Vec<JobId> {
        self.members().into_iter().filter(|&id| self.world.job(id).state.has_live_run()).collect()
    }

    /// Returns a member's spec as its executor would get it.
    pub fn spec(&self, member: JobId) -> v1::JobSpec {
        own_spec(&self.world.state().submission(member).unwrap(), member).into_owned()
    }

    /// Returns the sorted names of the members, such as `worker-1`.
    pub fn member_names(&self) -> String {
        let mut names: Vec<_> = self.members().into_iter().map(|id| self.name_of(id)).collect();
        names.sort();
        names.join(" ")
    }

    fn name_of(&self, member: JobId) -> String {
        let membership = self.spec(member).membership.unwrap();
        format!("{}-{}", membership.role, membership.index).trim_start_matches('-').into()
    }

    pub fn member(&self, name: &str) -> JobId {
        self.members()
            .into_iter()
            .find(|&id| self.name_of(id) == name)
            .unwrap_or_else(|| panic!("no {name} in {}", self.member_names()))
    }

    /// Reports every member that has a node as running.
    pub fn run_all(&mut self) {
        for id in self.leased_members() {
            self.world.report(id, Report::Running, Default::default());
        }
        self.settle();
    }

    /// Ends a member, with this exit code from its first container.
    pub fn exit(&mut self, member: JobId, exit_code: i32) {
        let name = self.spec(member).pod.unwrap().to_pod_spec().unwrap().containers[0].name().into();
        let containers = vec![ContainerStatus { name, exit_code, ..Default::default() }];
        let detail = RunDetail { containers, message: format!("code {exit_code}"), ..Default::default() };
        self.world.report(member, if exit_code == 0 { Report::Succeeded } else { Report::Failed }, detail);
        self.settle();
    }
}
