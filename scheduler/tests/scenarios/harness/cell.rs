//! What a scenario does and asks: it sets up a cell, submits jobs, runs rounds, and looks at the result.

use muster_model::admission::{PodRules, admit_with_rules, refuse_request};
use muster_model::change::LiveRun;
use muster_model::{JobId, Time, config, files};
use muster_proto::api::{JobSubmitRequest, JobSubmitRequestItem, Queue};
use muster_proto::v1::quota_change::Kind as QuotaKind;
use muster_proto::v1::{QuotaChange, QuotaStatus, Reason, Shape, Submit, preemption};
use muster_scheduler::{Decision, View, WaitingJob, describe_quotas, explain_waiting, round};
use muster_workloads::ObjectKind;
use muster_workloads::revision::{WriteRequest, WriteVerb};

use super::builders::{cores, node};
use super::jobs::{JobPhase, TestJob};
use super::state::TestState;

/// The priority classes of every scenario: `P` is preemptible, `N` is not, and `H` is higher than both. Settings that
/// start with two spaces add to these.
const PRIORITY_CLASSES: &str = "priorityClasses:
  low: {priority: 10, preemptible: true}
  middle: {priority: 100, preemptible: true}
  steady: {priority: 10}
  P: {priority: 1000, preemptible: true}
  N: {priority: 1000}
  H: {priority: 2000, preemptible: true}
";

/// One installation of Muster, reduced to its state and its scheduler.
pub struct TestCell {
    state: TestState,
    /// A view that has followed every change.
    warm_view: View,
    /// When the last round asked for the next.
    pub wake_at: Option<Time>,
}

impl TestCell {
    /// `settings` are lines of a configuration file, and `nodes` are entries of a nodes file.
    pub fn new(settings: &str, nodes: &[String]) -> Self {
        let config = config::from_file([PRIORITY_CLASSES, settings].concat().as_bytes()).unwrap();
        let mut cell = Self { state: TestState::new(config), warm_view: View::default(), wake_at: None };
        if !nodes.is_empty() {
            cell.add_nodes(&nodes.join(","));
        }
        cell
    }

    /// A cell with an ample node and the flavor "any".
    pub fn for_quotas(settings: &str) -> Self {
        Self::for_quotas_on(settings, &[node("n", 100, "")])
    }

    pub fn for_quotas_on(settings: &str, nodes: &[String]) -> Self {
        let mut cell = Self::new(settings, nodes);
        cell.define("ResourceFlavor", "any", "");
        cell
    }

    pub fn add_nodes(&mut self, entries: &str) {
        self.add_nodes_of("cluster", entries);
    }

    pub fn add_nodes_of(&mut self, executor: &str, entries: &str) {
        self.state.add_nodes(executor, files::nodes::parse(format!("nodes: [{entries}]").as_bytes()).unwrap());
    }

    pub fn put_queue(&mut self, yaml: &str) {
        self.state.put_queue(files::parse_one(yaml.as_bytes()).unwrap());
    }

    fn ensure_queue(&mut self, name: &str) {
        if !self.state.queues.contains_key(name) {
            self.state.put_queue(Queue { name: name.into(), priority_factor: 1.0, ..Default::default() });
        }
    }

    /// Creates or replaces one of Kueue's objects. `spec` is the fields of its spec.
    pub fn define(&mut self, kind: &str, name: &str, spec: &str) {
        let kind = ObjectKind::from_user_input(kind).unwrap();
        let request = WriteRequest {
            kind,
            namespace: kind.key("ns", name).namespace,
            name: name.into(),
            verb: WriteVerb::Create,
            body: files::parse_values(format!("spec: {{{spec}}}").as_bytes()).unwrap().remove(0),
            manager: "test".into(),
            is_strict: true,
        };
        self.state.change_quota(request.revise(None).unwrap().manifest.quota(&Default::default()).unwrap().unwrap());
    }

    /// Gives the queue a quota, and makes the queue if there is none.
    pub fn cluster_queue(&mut self, name: &str, spec: &str) {
        self.ensure_queue(name);
        self.define("ClusterQueue", name, &format!("namespaceSelector: {{}}, {spec}"));
    }

    pub fn remove_quota(&mut self, queue: &str) {
        self.state.change_quota(QuotaChange { kind: QuotaKind::Queue.into(), name: queue.into(), part: None });
    }

    /// Submits the jobs in one request, and makes the queue if there is none.
    pub fn submit(&mut self, queue: &str, jobs: Vec<JobSubmitRequestItem>) -> Vec<JobId> {
        let submit = self.admit(PodRules::Armada, queue, jobs);
        self.state.submit(&submit)
    }

    /// Submits the jobs as a workload would submit its pods.
    pub fn submit_pods(&mut self, queue: &str, jobs: Vec<JobSubmitRequestItem>) -> Vec<JobId> {
        let submit = self.admit(PodRules::Kubernetes, queue, jobs);
        self.state.submit(&submit)
    }

    /// Submits one job with a shape that no request can ask for, such as a retry gives.
    pub fn submit_reshaped(&mut self, queue: &str, job: JobSubmitRequestItem, edit: impl Fn(&mut Shape)) -> JobId {
        let mut submit = self.admit(PodRules::Kubernetes, queue, vec![job]);
        edit(&mut submit.shapes[0]);
        self.state.submit(&submit)[0]
    }

    fn admit(&mut self, rules: PodRules, queue: &str, job_request_items: Vec<JobSubmitRequestItem>) -> Submit {
        self.ensure_queue(queue);
        let request = JobSubmitRequest { queue: queue.into(), job_set_id: "set".into(), job_request_items };
        admit_with_rules(rules, request, &self.state.config, refuse_request).unwrap()
    }

    /// Lets a second pass, submits a job with each number of cores, one after the other, and settles.
    pub fn submit_and_settle(&mut self, queue: &str, class: &str, sizes: &[u32]) -> Vec<JobId> {
        self.wait(1);
        let jobs = sizes.iter().flat_map(|&size| self.submit(queue, vec![cores(size, class)])).collect();
        self.settle();
        jobs
    }

    pub fn wait(&mut self, seconds: i64) {
        self.state.now = self.state.now.plus_seconds(seconds);
    }

    pub fn report_running(&mut self, job: JobId) {
        self.state.mark_ready(job);
    }

    pub fn succeed(&mut self, jobs: &[JobId]) {
        for &job in jobs {
            assert_eq!(self.job(job).phase, JobPhase::Running, "only a running job can succeed");
            self.state.end_job(job, JobPhase::Succeeded);
        }
    }

    pub fn cancel(&mut self, jobs: &[JobId]) {
        for &job in jobs {
            self.state.end_job(job, JobPhase::Cancelled);
        }
    }

    /// Decides a round without applying it, and checks that a cold view decides the same as the warm one.
    pub fn decide(&mut self) -> Vec<Decision> {
        for change in self.state.changes.drain(..) {
            self.warm_view.apply(&change);
        }
        let Ok(warm) = round(&mut self.warm_view, &self.state, self.state.now);
        let Ok(cold) = round(&mut self.cold_view(), &self.state, self.state.now);
        assert_eq!(warm, cold);
        self.wake_at = warm.wake_at;
        warm.list
    }

    pub fn apply(&mut self, decisions: &[Decision]) {
        self.state.apply(decisions);
    }

    /// Decides one round and applies it.
    pub fn round(&mut self) -> Vec<Decision> {
        let decisions = self.decide();
        if !decisions.is_empty() {
            self.apply(&decisions);
        }
        decisions
    }

    /// Runs rounds until one decides nothing, and returns all their decisions.
    pub fn settle(&mut self) -> Vec<Decision> {
        let mut all = Vec::new();
        for _ in 0..2000 {
            let decisions = self.round();
            if decisions.is_empty() {
                return all;
            }
            all.extend(decisions);
        }
        panic!("the scheduler does not come to rest");
    }

    fn cold_view(&self) -> View {
        let Ok(view) = View::load(&self.state);
        view
    }

    pub fn job(&self, id: JobId) -> &TestJob {
        &self.state.jobs.by_id[&id]
    }

    pub fn runs(&self) -> Vec<LiveRun> {
        self.state.jobs.runs().cloned().collect()
    }

    /// Returns a letter for each job: queued, running, succeeded, cancelled, preempted, or x for rejected.
    pub fn states(&self, jobs: &[JobId]) -> String {
        let letter = |&id: &JobId| match self.job(id).phase {
            JobPhase::Queued | JobPhase::BackingOff => 'q',
            JobPhase::Running => 'r',
            JobPhase::Succeeded => 's',
            JobPhase::Cancelled => 'c',
            JobPhase::Preempted => 'p',
            JobPhase::Rejected => 'x',
        };
        jobs.iter().map(letter).collect()
    }

    pub fn count_running(&self, jobs: &[JobId]) -> usize {
        jobs.iter().filter(|&&id| self.job(id).run.is_some()).count()
    }

    /// Returns each job's node, or "-" if it does not run.
    pub fn nodes_of(&self, jobs: &[JobId]) -> Vec<String> {
        jobs.iter().map(|&id| self.job(id).run.as_ref().map_or("-".into(), |run| run.place.node.to_string())).collect()
    }

    pub fn was_preempted_for(&self, job: JobId, reason: preemption::Reason) -> bool {
        self.job(job).preemptions.contains(&reason)
    }

    /// Returns the names of the gangs that have a reservation.
    pub fn reserving_gangs(&self) -> Vec<&str> {
        self.state.reservations.values().map(|gang| &*self.state.jobs.gangs[gang].terms.id).collect()
    }

    pub fn quota_status(&self, name: &str) -> QuotaStatus {
        describe_quotas(&mut self.cold_view()).into_iter().find(|status| status.name == name).unwrap()
    }

    /// How many cores of its first flavor are available to the queue or cohort.
    pub fn available_cores(&self, name: &str) -> i64 {
        self.quota_status(name).uses[0].available / 1000
    }

    /// Explains why a queued job waits.
    pub fn explain(&self, id: JobId) -> Vec<Reason> {
        let job = self.job(id);
        assert_eq!(job.phase, JobPhase::Queued);
        let shape = job.shape.clone();
        let job = WaitingJob { entry: job.entry, queue: &job.queue, shape_id: job.shape_id, shape, gang: job.gang };
        let Ok(reasons) = explain_waiting(&mut self.cold_view(), &self.state, self.state.now, &job);
        reasons
    }
}
