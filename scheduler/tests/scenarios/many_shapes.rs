//! A busy cell in which queues have many shapes and gangs have topologies, made from a seed.
//!
//! A warm view passes over stretches of shapes and keeps its trees of domains, and a cold one does neither. The cell
//! compares the two in every round.

use muster_model::{JobId, gang};
use muster_proto::api::JobSubmitRequestItem;
use rand::prelude::*;
use rand::rngs::StdRng;

use crate::harness::{TestCell, gang_of, node, requesting};

const SETTINGS: [&str; 6] = [
    "",
    "protectedFractionOfFairShare: 3",
    "usageHalfLifeSeconds: 60",
    "pools: [{name: default, awayPools: [other]}]",
    "maximumPerQueueSchedulingRate: 1\nmaximumPerQueueSchedulingBurst: 6",
    "maxDecisionsPerRound: 3",
];

fn any_job(random: &mut StdRng, classes: &[&str], cpu: u32) -> JobSubmitRequestItem {
    let memory = random.random_range(1..30);
    let name = format!("n{}", random.random_range(0..8));
    let by_name = format!(
        "affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: \
         {{nodeSelectorTerms: [{{matchFields: [{{key: metadata.name, operator: In, values: [{name}]}}]}}]}}}}}}"
    );
    let by_label = format!("nodeSelector: {{kubernetes.io/hostname: {name}}}");
    let constraint = *[&*by_name, &*by_label, "", "", "", "", "", ""].choose(random).unwrap();
    let class = classes.choose(random).unwrap();
    let pod = format!("priorityClassName: {class}, activeDeadlineSeconds: 100, {constraint}");
    requesting(&format!("cpu: {cpu}, memory: {memory}Gi, ephemeral-storage: 0"), &pod)
}

fn any_gang(random: &mut StdRng, classes: &[&str], name: &str) -> Vec<JobSubmitRequestItem> {
    let close = (gang::PREFERRED_TOPOLOGY, "kubernetes.io/hostname");
    let terms: [&[_]; 4] = [
        &[close],
        &[(gang::REQUIRED_TOPOLOGY, "rack"), close],
        &[(gang::PREFERRED_TOPOLOGY, "rack,kubernetes.io/hostname")],
        &[(gang::PREFERRED_TOPOLOGY, "rack"), (gang::MINIMUM, "2")],
    ];
    let pod = format!("priorityClassName: {}", classes.choose(random).unwrap());
    let member = |cpu| requesting(&format!("cpu: {cpu}, memory: 1Gi, ephemeral-storage: 0"), &pod);
    let size = random.random_range(2..7);
    let terms = terms.choose(random).unwrap();
    let mut members = gang_of(name, size, member(random.random_range(1..3)), terms);
    if random.random_bool(0.2) {
        members[0] = gang_of(name, size, member(3), terms).remove(0);
    }
    members
}

#[test]
fn what_a_view_keeps_between_rounds_changes_no_decision() {
    let seeds = std::env::var("SEEDS").map_or(0..12, |seeds| {
        let (first, end) = seeds.split_once("..").unwrap();
        first.parse().unwrap()..end.parse::<u64>().unwrap()
    });
    for seed in seeds {
        println!("seed {seed}");
        let random = &mut StdRng::seed_from_u64(seed);
        let classes = *[&["N"][..], &["P"], &["N", "steady"], &["N", "P", "low"]].choose(random).unwrap();
        let has_gangs = random.random_bool(0.5);
        let nodes = (0..8).map(|index| {
            let pool = if index == 7 { "other" } else { "default" };
            node(&format!("n{index}"), 6 + index % 3, &format!("pool: {pool}, labels: {{rack: r{}}}", index / 3))
        });
        let mut cell = TestCell::new(SETTINGS[seed as usize % SETTINGS.len()], &Vec::from_iter(nodes));
        let mut started = 0;
        for step in 0..50 {
            for _ in 0..if step == 0 { 70 } else { 2 } {
                let cpu = *[1, 2, 3, 4, 4, 5, 5, 6].choose(random).unwrap();
                let job = JobSubmitRequestItem {
                    priority: random.random_range(0..2).into(),
                    ..any_job(random, classes, cpu)
                };
                cell.submit(["a", "b", "c"].choose(random).unwrap(), vec![job; random.random_range(1..3)]);
            }
            if has_gangs && random.random_bool(0.4) {
                let members = any_gang(random, classes, &format!("gang-{step}"));
                cell.submit(["a", "gangs"].choose(random).unwrap(), members);
            }
            started += cell.round().iter().flat_map(|decision| decision.placements()).count();
            let running: Vec<JobId> = cell.runs().iter().map(|run| run.id.job()).collect();
            let ending = random.random_range(0..5);
            cell.succeed(&Vec::from_iter(running.sample(random, ending).copied()));
            cell.wait(random.random_range(0..4));
        }
        assert!(started > 30, "seed {seed} started {started} jobs");
    }
}
