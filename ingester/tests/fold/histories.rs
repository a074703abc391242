//! Properties of seeded random histories.

use muster_ingester::{Fold, Snapshot, Store};
use muster_model::job::JobState;
use muster_model::resources::{self, Amounts};
use muster_model::{JobId, matching};
use muster_proto::api::JobSubmitRequestItem;
use muster_proto::v1::{self, record::Body, run_report::Kind};
use rand::prelude::*;
use rand::rngs::StdRng;

use crate::world::{World, cancel, item, report};

const QUEUES: [&str; 3] = ["a", "b", "c"];

struct History {
    world: World,
    random: StdRng,
    jobs: Vec<(&'static str, JobId)>,
    /// Above 32 values, the scheduler indexes the hostname label in another way.
    node_names: u32,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let world = World::new(&format!("maxDecisionsPerRound: {}", [3, 20, 1000].choose(&mut random).unwrap()));
        let mut history = Self { world, node_names: random.random_range(2..50), random, jobs: Vec::new() };
        (0..history.node_names).for_each(|_| history.put_node());
        history
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }

    fn node_name(&mut self) -> String {
        format!("n{}", self.random.random_range(0..self.node_names))
    }

    fn put_node(&mut self) {
        let (name, cpu, memory) = (self.node_name(), self.pick(&[2, 4, 7]), self.pick(&[4, 16]));
        let device = self.pick(&["", "", "nvidia.com/gpu: 2", "example.com/fpga: 1"]);
        let traits =
            self.pick(&["", "labels: {disk: ssd}", "labels: {disk: hdd}", "taints: [{key: special}]", "pool: other"]);
        self.world.put_nodes(&format!(
            "{{name: {name}, allocatable: {{cpu: {cpu}, memory: {memory}Gi, {device}}}, {traits}}}"
        ));
    }

    fn job(&mut self) -> JobSubmitRequestItem {
        let requests =
            self.pick(&["cpu: 500m", "cpu: 1", "cpu: 3, memory: 3Gi", "nvidia.com/gpu: 1", "example.com/fpga: 1"]);
        let class = self.pick(&["low", "middle", "steady", "armada-default", "armada-preemptible"]);
        let pinned = format!("nodeSelector: {{kubernetes.io/hostname: {}}}", self.node_name());
        let not_ssd = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: \
                       {nodeSelectorTerms: [{matchExpressions: [{key: disk, operator: NotIn, values: [ssd]}]}]}}}";
        let constraint =
            self.pick(&["", "", "nodeSelector: {disk: ssd}", "tolerations: [{operator: Exists}]", &pinned, not_ssd]);
        let client_id = if self.random.random_bool(0.1) { self.node_name() } else { String::new() };
        let priority = self.pick(&[0.0, 0.0, 1.0, 2.0]);
        JobSubmitRequestItem {
            priority,
            client_id,
            ..item(requests, &format!("priorityClassName: {class}, {constraint}"))
        }
    }

    /// Anything but a round.
    fn disturb(&mut self) {
        let (queue, executor) = (self.pick(&QUEUES), "cluster".to_owned());
        let some: Vec<_> =
            self.jobs.sample(&mut self.random, 6).filter(|job| job.0 == queue).map(|job| job.1).collect();
        let jobs = some.iter().map(|&job| job.into()).collect();
        let body = match self.random.random_range(0..24) {
            0..6 => {
                let kinds: Vec<_> = (0..3).map(|_| vec![self.job(); self.pick(&[1, 2, 5, 70])]).collect();
                return self.jobs.extend(self.world.submit(queue, kinds.concat()).into_iter().map(|job| (queue, job)));
            }
            6..8 => return self.put_node(),
            8 => {
                let (factor, cordoned) = (self.pick(&[1.0, 1.5, 3.0]), self.random.random_bool(0.3));
                return self
                    .world
                    .put_queue(&format!("{{name: {queue}, priorityFactor: {factor}, cordoned: {cordoned}}}"));
            }
            9 => Body::DeleteQueue(v1::DeleteQueue { name: queue.into() }),
            10 => Body::NodeChanges(v1::NodeChanges { executor, put: Vec::new(), removed: vec![self.node_name()] }),
            11 => Body::CordonExecutor(v1::CordonExecutor {
                executor,
                cordoned: self.random.random_bool(0.2),
                ..Default::default()
            }),
            12..14 => cancel(queue, &some),
            14..16 => Body::Reprioritize(v1::Reprioritize {
                queue: queue.into(),
                jobs,
                priority: self.pick(&[0, 3]),
                ..Default::default()
            }),
            16 => Body::Preempt(v1::Preempt { queue: queue.into(), jobs, ..Default::default() }),
            _ => {
                for run in self.world.state().live_runs().unwrap().sample(&mut self.random, 5).collect::<Vec<_>>() {
                    let kind =
                        self.pick(&[Kind::Pending, Kind::Running, Kind::Succeeded, Kind::Failed, Kind::Returned]);
                    self.world.write(report(run.id, kind)).unwrap();
                }
                return;
            }
        };
        self.world.write(body).unwrap();
    }

    /// A round, which other records sometimes overtake. `decide` compares the cold scheduler with the warm one.
    fn round(&mut self) -> usize {
        let decisions = self.world.decide();
        let (record, overtaken) = (self.world.round_record(&decisions), self.random.random_bool(0.3));
        if overtaken {
            self.disturb();
        }
        self.world.write(record).unwrap();

        // A node may shrink under its runs, but none that has just taken a job may be overfull.
        let state = self.world.state();
        let (uses, nodes) = (state.node_use().unwrap(), state.nodes().unwrap());
        for decision in &decisions {
            let job = self.world.job(decision.job);
            assert!(overtaken || job.attempts() > 0 && job.state != JobState::Queued, "the fold refused {decision:?}");
            if job.state.has_live_run() {
                let node = &nodes.iter().find(|node| node.place.id == decision.place.id).unwrap().node;
                let shape = state.shape(job.shape).unwrap();
                let used = |name: &String| resources::amount(&uses[&decision.place.id].allocated, name);
                assert!(shape.requests.keys().all(|name| used(name) <= resources::amount(&node.capacity, name)));
                assert!(overtaken || matching::allows(&shape, node));
            }
        }
        decisions.iter().map(|decision| decision.victims.len()).sum()
    }

    fn play(seed: u64) -> (Self, usize) {
        let (mut history, mut victims) = (Self::new(seed), 0);
        for _ in 0..40 {
            (0..history.pick(&[1, 3])).for_each(|_| history.disturb());
            victims += history.round();
        }
        (history, victims)
    }
}

fn assert_no_job_waits_that_fits(state: &Snapshot) {
    let (uses, nodes, mut shape_of) = (state.node_use().unwrap(), state.nodes().unwrap(), state.shape_reader());
    for listed in state.list_jobs("", "", None, usize::MAX).unwrap() {
        if listed.job.state == JobState::Queued
            && state.queue(&listed.queue).unwrap().is_some_and(|queue| !queue.cordoned)
        {
            let (shape, nothing) = (shape_of(listed.job.shape).unwrap(), Amounts::new());
            for node in nodes.iter().filter(|node| node.takes_jobs() && matching::allows(&shape, &node.node)) {
                let used = uses.get(&node.place.id).map_or(&nothing, |used| &used.allocated);
                assert!(
                    !resources::fits(&shape.requests, used, &node.node.capacity),
                    "{} fits {:?}",
                    listed.id,
                    node.place
                );
            }
        }
    }
}

#[test]
fn a_cold_scheduler_decides_what_a_warm_one_does_and_no_node_is_overfilled() {
    let mut all_victims = 0;
    for seed in 0..24 {
        println!("seed {seed}");
        let (mut history, victims) = History::play(seed);
        history.world.settle();
        assert_no_job_waits_that_fits(history.world.state());
        all_victims += victims;
    }
    assert!(all_victims > 50, "the histories hardly preempt");
}

#[test]
fn the_state_does_not_depend_on_batches_or_restarts() {
    for seed in 100..106 {
        let (History { world, mut random, .. }, _) = History::play(seed);
        let (directory, mut rest) = (tempfile::tempdir().unwrap(), &world.entries[..]);
        let open = || Fold::open(Store::open(directory.path()).unwrap()).unwrap();
        while !rest.is_empty() {
            let mut fold = open();
            for _ in 0..3 {
                fold.apply(rest.split_off(..random.random_range(0..20).min(rest.len())).unwrap()).unwrap();
            }
        }
        assert_eq!(open().snapshot().digest().unwrap(), world.state().digest().unwrap(), "seed {seed}");

        let jobs = world.state().list_jobs("", "", None, usize::MAX).unwrap();
        for state in JobState::ALL {
            let count = jobs.iter().filter(|listed| listed.job.state == state).count();
            assert_eq!(world.state().progress.jobs.of(state), count as u64);
        }
    }
}

#[test]
fn no_damaged_record_breaks_the_fold_the_scheduler_or_a_reader() {
    for seed in 200..206 {
        let (History { world: original, mut random, .. }, _) = History::play(seed);
        let mut world = World::new("");
        for entry in &original.entries[1..] {
            let mut bytes = entry.bytes.to_vec();
            if random.random_bool(0.4) {
                // The first two bytes are the level, and a higher one rightly stops the fold.
                let at = random.random_range(2..bytes.len());
                bytes[at] ^= 1 << random.random_range(0..8);
            }
            match world.append(bytes.into()) {
                Err(muster_ingester::Error::NewerLevel { .. }) => break,
                folded => drop(folded.unwrap()),
            }
        }
        world.decide();
        assert!(QUEUES.iter().map(|queue| world.events(queue).len()).sum::<usize>() > 0);
    }
}
