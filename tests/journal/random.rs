//! Random histories of a cell, each made from a seed: its settings, its nodes, and what users and executors do to it.
//!
//! A test calls `disturb` and runs rounds in turn, and then checks something that must hold for any journal.

use muster_model::{JobId, array, dependency, gang, spec};
use muster_proto::api::JobSubmitRequestItem;
use muster_proto::v1::{self, RunDetail, record::Body, run_report::Kind};
use rand::prelude::*;
use rand::rngs::StdRng;

use crate::random_rules;
use crate::world::{World, annotated, cancel, gang_of, item, parse};

pub const QUEUES: [&str; 3] = ["a", "b", "c"];

/// The settings of every history. The first two lines add to the priority classes of the world.
const COMMON_SETTINGS: &str =
    "  roving: {priority: 1000, preemptible: true, awayNodeTypes: [{priority: 50, wellKnownNodeTypeName: special}]}
  capped: {priority: 1000, maximumResourceFractionPerQueue: {cpu: 0.2}}
wellKnownNodeTypes: [{name: special, taints: [{key: special, value: '*'}]}]
floatingResources: [{name: licence, pools: [{name: default, quantity: 5}]}]
retryPolicy: {defaultPolicyName: again}
executorTimeoutSeconds: 150
leaseTimeoutSeconds: 300
gangPatienceSeconds: 100
finishedJobRetentionSeconds: 20
";

/// Settings that each history has by chance.
const OPTIONAL_SETTINGS: [&str; 7] = [
    "pools: [{name: default, awayPools: [other]}]",
    "usageHalfLifeSeconds: 60",
    "minimumRunTimeSeconds: 15",
    "protectedFractionOfFairShare: 0.5",
    "maximumPerQueueSchedulingRate: 2\nmaximumPerQueueSchedulingBurst: 30",
    "maximumResourceFractionToSchedule: {cpu: 0.1}",
    "maxDecisionsPerRound: 7",
];

/// A world, and the source of the random things that happen to it.
pub struct RandomHistory {
    pub world: World,
    pub random: StdRng,
    /// Every job that was submitted, after its queue.
    pub jobs: Vec<(&'static str, JobId)>,
    /// How many names the nodes are drawn from. Above 32, the scheduler indexes the hostname label in another way.
    node_name_count: u32,
    /// Whether jobs have labels and rules about each other, and nodes have pod slots and PreferNoSchedule taints.
    has_neighbour_rules: bool,
}

impl RandomHistory {
    pub fn new(seed: u64) -> Self {
        Self::begin(seed, false)
    }

    pub fn with_neighbour_rules(seed: u64) -> Self {
        Self::begin(seed, true)
    }

    fn begin(seed: u64, has_neighbour_rules: bool) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let settings: Vec<_> = OPTIONAL_SETTINGS.into_iter().filter(|_| random.random_bool(0.3)).collect();
        let mut world = World::new(&[COMMON_SETTINGS, &settings.join("\n")].concat());
        world.write(Body::PutRetryPolicy(parse("{name: again, retryLimit: 1, defaultAction: Retry}"))).unwrap();
        let mut history =
            Self { world, node_name_count: random.random_range(2..50), random, jobs: Vec::new(), has_neighbour_rules };
        for _ in 0..history.node_name_count {
            history.put_node();
        }
        history
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }

    fn node_name(&mut self) -> String {
        format!("n{}", self.random.random_range(0..self.node_name_count))
    }

    /// Adds a node, or replaces the one that has its name.
    fn put_node(&mut self) {
        let name = self.node_name();
        let cpu = self.pick(&[2, 4, 7]);
        let memory = self.pick(&[4, 16]);
        let device = self.pick(&["", "nvidia.com/gpu: 1", "nvidia.com/gpu: 4", "example.com/fpga: 1"]);
        let disk = self.pick(&["ssd", "hdd"]);
        let rack = name.bytes().last().unwrap() % 3;
        let mut traits = self.pick(&[
            "",
            "",
            "",
            "taints: [{key: special}]",
            "pool: other",
            "pool: other, taints: [{key: special}]",
        ]);
        let mut slots = "";
        if self.has_neighbour_rules {
            slots = self.pick(&["", "pods: 3,"]);
            traits = self.pick(&[traits, traits, traits, "taints: [{key: idle, effect: PreferNoSchedule}]"]);
        }
        let allocatable = format!("{{cpu: {cpu}, memory: {memory}Gi, {slots} {device}}}");
        self.world.put_nodes(&format!(
            "{{name: {name}, labels: {{disk: {disk}, rack: r{rack}}}, allocatable: {allocatable}, {traits}}}"
        ));
    }

    fn job(&mut self, class: &str) -> JobSubmitRequestItem {
        let requests = ["cpu: 500m", "cpu: 1", "cpu: 1", "cpu: 3, memory: 3Gi", "licence: 2", "example.com/fpga: 1"];
        let gpus = [
            "nvidia.com/gpu: 1",
            "nvidia.com/gpu: 2",
            "cpu: 100m, nvidia.com/gpu: 300m",
            "cpu: 100m, nvidia.com/gpu: 600m",
        ];
        let requests = self.pick(&[&requests[..], &gpus].concat());
        let pinned = format!("nodeSelector: {{kubernetes.io/hostname: {}}}", self.node_name());
        let not_ssd = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: \
                       {nodeSelectorTerms: [{matchExpressions: [{key: disk, operator: NotIn, values: [ssd]}]}]}}}";
        let constraint = self.pick(&[
            "",
            "",
            "",
            "",
            "nodeSelector: {disk: ssd}",
            "tolerations: [{operator: Exists}]",
            &pinned,
            not_ssd,
        ]);
        let pod = format!(
            "priorityClassName: {class}, activeDeadlineSeconds: {}, {constraint}",
            self.pick(&[10, 100, 100_000])
        );
        let mut job = item(requests, &pod);
        if self.has_neighbour_rules {
            random_rules::add_to(&mut job, &mut self.random);
        }
        JobSubmitRequestItem {
            priority: self.pick(&[0.0, 0.0, 1.0, 2.0]),
            queue_ttl_seconds: self.pick(&[0, 0, 0, 40]),
            ..job
        }
    }

    /// Draws some equal jobs, or a gang.
    fn jobs(&mut self) -> Vec<JobSubmitRequestItem> {
        let class = self.pick(&["low", "middle", "steady", "N", "P", "P", "P", "roving", "capped"]);
        let requeue = (spec::REQUEUE_ON_PREEMPTION, self.pick(&["true", "true", "false"]));
        let mut job = annotated(self.job(class), &[requeue]);
        if self.random.random_bool(0.6) {
            job.client_id = if self.random.random_bool(0.1) { self.node_name() } else { String::new() };
            return vec![job; self.pick(&[1, 2, 5, 20, 70])];
        }
        let name = format!("g{}", self.random.random::<u32>());
        let size = self.pick(&[2, 3, 6, 12]);
        let topology = self.pick(&[
            ("none", ""),
            ("none", ""),
            (gang::REQUIRED_TOPOLOGY, "rack"),
            (gang::PREFERRED_TOPOLOGY, "rack,disk"),
        ]);
        let terms =
            [topology, self.pick(&[("none", ""), ("none", ""), (gang::MINIMUM, "2"), (gang::TIMEOUT, "60")]), requeue];
        let mut members = gang_of(&name, size, job, &terms);
        if self.random.random_bool(0.2) {
            members[0] = gang_of(&name, size, self.job(class), &terms).remove(0);
        }
        members
    }

    /// Submits an array, or jobs that wait for others. That is refused if it names a cycle, or something that is not
    /// there.
    fn submit_held(&mut self, queue: &'static str) {
        // An empty submission makes sure that the queue exists.
        self.world.submit(queue, Vec::new());
        let mut items = self.jobs();
        let job_set = self.pick(&["set", "set", "later", "last"]);
        let tasks = self.pick(&[0, 0, 3, 150]);
        if tasks > 0 {
            let range = format!("1-{tasks}{}", self.pick(&["", "%2"]));
            let job = JobSubmitRequestItem { queue_ttl_seconds: 0, ..self.job("P") };
            items = vec![annotated(job, &[(array::ANNOTATION, &range)])];
        }
        items.truncate(12);
        for item in &mut items {
            let earlier =
                self.jobs.iter().filter(|(job_queue, _)| *job_queue == queue).rev().take(30).choose(&mut self.random);
            let job = earlier.map_or("jobSet/set".into(), |(_, job)| format!("job/{job}"));
            let target = self.pick(&[&*job, &job, &job, "jobSet/later"]);
            let condition = self.pick(&["succeeded", "failed", "ended"]);
            if self.random.random_bool(0.6) {
                item.annotations.insert(dependency::ANNOTATION.into(), format!("{condition}:{target}"));
            }
        }
        let count = tasks.max(items.len() as u32);
        if let Ok(first) = self.world.submit_to(queue, job_set, items) {
            let ids = (0..count).map(|index| first.record().job(index));
            self.jobs.extend(ids.filter(|&id| self.world.state().job(id).unwrap().is_some()).map(|id| (queue, id)));
        }
    }

    /// Reports on a few of the live runs.
    fn report_some(&mut self) {
        for run in self.world.state().live_runs().unwrap().sample(&mut self.random, 8).collect::<Vec<_>>() {
            let kind = self.pick(&[
                Kind::Running,
                Kind::Succeeded,
                Kind::Succeeded,
                Kind::Succeeded,
                Kind::Failed,
                Kind::Returned,
            ]);
            self.world.report(run.id.job(), kind, RunDetail { attempted: self.random.random(), ..Default::default() });
        }
    }

    /// Does one random thing that users, executors or time might do. It never runs a round.
    pub fn disturb(&mut self) {
        let queue = self.pick(&QUEUES);
        let executor = "cluster".to_owned();
        let some_jobs: Vec<_> = self
            .jobs
            .sample(&mut self.random, 6)
            .filter(|(job_queue, _)| *job_queue == queue)
            .map(|&(_, job)| job)
            .collect();
        let jobs = some_jobs.iter().map(|&job| job.into()).collect();
        // The log's clock sometimes goes back.
        self.world.clock += self.pick(&[0, 0, 1, 700, -300]);
        let body = match self.random.random_range(0..36) {
            0..8 => {
                let items = [self.jobs(), self.jobs()].concat();
                self.world.user = ["", "", "ada", "bob"][self.jobs.len() % 4];
                return self.jobs.extend(self.world.submit(queue, items).into_iter().map(|job| (queue, job)));
            }
            8 => return self.put_node(),
            9 => {
                let factor = self.pick(&[1.0, 1.5, 3.0]);
                let cordoned = self.random.random_bool(0.2);
                let limits = self.pick(&["", "", "resourceLimits: {cpu: 0.5}"]);
                return self.world.put_queue(&format!(
                    "{{name: {queue}, priorityFactor: {factor}, cordoned: {cordoned}, {limits}}}"
                ));
            }
            10 => Body::DeleteQueue(v1::DeleteQueue { name: queue.into() }),
            11 => Body::NodeChanges(v1::NodeChanges { executor, put: Vec::new(), removed: vec![self.node_name()] }),
            12 if self.random.random_bool(0.5) => Body::CordonNode(v1::CordonNode {
                executor,
                node: self.node_name(),
                cordoned: self.random.random_bool(0.3),
            }),
            12 => Body::CordonExecutor(v1::CordonExecutor {
                executor,
                cordoned: self.random.random_bool(0.1),
                ..Default::default()
            }),
            13 => cancel(queue, &some_jobs),
            14..16 => Body::Reprioritize(v1::Reprioritize {
                queue: queue.into(),
                jobs,
                priority: self.pick(&[-2, 3]),
                ..Default::default()
            }),
            16 => Body::Preempt(v1::Preempt {
                queue: queue.into(),
                jobs,
                requeue: self.jobs.len().is_multiple_of(2),
                ..Default::default()
            }),
            17..20 => Body::Heartbeat(v1::Heartbeat { executor, address: "here".into(), instance: None }),
            20..24 => {
                let seconds = self.pick(&[1, 5, 20, 20, 160]);
                return self.world.wait(seconds);
            }
            32.. => return self.submit_held(queue),
            _ => return self.report_some(),
        };
        self.world.write(body).unwrap();
    }
}
