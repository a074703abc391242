//! Rounds in memory. The time includes bringing the view up to date with each round's decisions.

use std::time::Instant;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use muster_client::api::{JobSubmitRequest, Queue};
use muster_model::{admission, config};
use muster_scheduler::sandbox::Sandbox;

use crate::Figures;
use crate::fleet::{self, JOBS_PER_REQUEST, NODE_CORES, NODES, QUEUES};

const SLOTS: usize = NODES * NODE_CORES as usize;

pub fn fill() -> Result<Figures> {
    let config = config::defaults();
    let job_request_items = vec![fleet::standard_job().into()];
    let request = JobSubmitRequest { queue: "any".into(), job_set_id: "any".into(), job_request_items };
    let shape = admission::admit(request, &config)?.shapes.remove(0);
    let mut sandbox = Sandbox::new(config);
    (0..NODES).for_each(|index| sandbox.add_node("bench", fleet::node(index)));
    for name in (0..QUEUES).map(|index| format!("queue-{index}")) {
        for _ in 0..SLOTS / JOBS_PER_REQUEST {
            sandbox.submit(&name, &shape, 0, JOBS_PER_REQUEST as u32);
        }
        sandbox.put_queue(Queue { name, priority_factor: 1.0, ..Default::default() });
    }

    let (start, mut rounds) = (Instant::now(), 0);
    while !sandbox.round().is_empty() {
        rounds += 1;
    }
    let seconds = start.elapsed().as_secs_f64();

    let (mut by_node, mut by_queue) = (HashMap::<_, usize>::default(), HashMap::<_, usize>::default());
    for run in sandbox.runs() {
        *by_node.entry(run.place.id).or_default() += 1;
        *by_queue.entry(&run.queue).or_default() += 1;
    }
    ensure!(
        by_node.len() == NODES && by_node.values().all(|&runs| runs == SLOTS / NODES),
        "a node is not exactly full"
    );
    ensure!(by_queue.values().all(|&runs| runs == SLOTS / QUEUES), "the queues' shares differ");
    Ok(vec![
        ("placements", SLOTS as f64),
        ("rounds", rounds.into()),
        ("us_per_placement", seconds / SLOTS as f64 * 1e6),
    ])
}
