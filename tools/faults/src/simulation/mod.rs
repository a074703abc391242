//! A whole cell in virtual time, with faults that are drawn from one seed. Start reading at [`run`].
//!
//! The fold, its store, the leader with its rounds, the election's rules, the intake, pruning, checkpoints and the
//! publisher's reads are the real code. The log, the topics, clients, executors and a replica's sense of its own health
//! are models.
//!
//! `environment` has the clock, the random numbers and Kafka. In each step, every `replica`, every `executor` and the
//! `clients` act on it once. A replica is made of a `local_journal`, an `election` and its `roles`.

mod clients;
mod election;
mod environment;
mod executor;
mod intake;
mod local_journal;
mod replica;
mod roles;
mod setup;
mod topic;

use anyhow::{Result, ensure};
use clients::SimulatedClients;
use environment::Environment;
pub use environment::FaultCounts;
use executor::SimulatedExecutor;
use muster_client::Kind;
use muster_ingester::Snapshot;
use muster_model::job::JobState;
use muster_query::explain::explain;
use replica::SimulatedReplica;
pub use setup::Safeguard;
use setup::{ALL_DONE_BY, FAULTS_END, STEP_LENGTH};

use crate::observations::Observations;

/// Simulates a cell under faults, and then lets its work finish. It fails if the work does not. The caller runs the
/// checkers on the observations.
///
/// The seed also chooses the number of replicas, whether jobs are pruned, and whether the only fault is an outage.
pub fn run(seed: u64, without: Option<Safeguard>) -> Result<(Observations, FaultCounts)> {
    let only_outages = seed % 8 == 7;
    let mut env = Environment::new(seed, without, only_outages);
    let mut replicas = (0..2 + (seed % 2) as usize).map(SimulatedReplica::new).collect::<Result<Vec<_>>>()?;
    env.begin_journal(&replicas[0].state().progress, setup::initial_records(seed.is_multiple_of(3))?);
    let mut executors = [0, 1, 2].map(SimulatedExecutor::new);
    let mut clients = SimulatedClients::default();

    while env.now.0 < FAULTS_END || !is_all_done(&env, &replicas, &clients) {
        if without.is_some() && env.now.0 >= ALL_DONE_BY {
            // Without a safeguard the work may never finish, and the checkers are to say why.
            break;
        }
        ensure!(
            env.now.0 < ALL_DONE_BY,
            "the work did not finish once the faults had stopped: {}",
            describe_unfinished_jobs(replicas[0].state())?
        );
        env.now.0 += STEP_LENGTH;
        env.land_appends();
        env.disturb_clock_and_topic();
        let is_any_responsive = replicas.iter().any(|replica| replica.is_responsive(env.now));
        for replica in &mut replicas {
            replica.step(&mut env, is_any_responsive)?;
        }
        for executor in &mut executors {
            executor.step(&mut env, &replicas)?;
        }
        clients.step(&mut env, &replicas)?;
    }

    for executor in &mut executors {
        executor.stop_all(&mut env);
    }
    let Environment { mut observations, kafka, counts, .. } = env;
    for replica in &replicas {
        observations.add_digest(replica.state())?;
    }
    ensure!(!only_outages || observations.count(Kind::LeaseExpired) == 0, "an outage of the log expired a lease");
    observations.journal = kafka.journal_as_written;
    Ok((observations, counts))
}

/// Whether every job has finished, every message has been taken, and every event has been published.
fn is_all_done(env: &Environment, replicas: &[SimulatedReplica], clients: &SimulatedClients) -> bool {
    let is_published = env.kafka.publisher_cursor.completed_through() >= env.kafka.last_position_with_events;
    let has_only_finished_jobs = |replica: &SimulatedReplica| {
        replica.caught_up_state(env).is_some_and(|state| {
            JobState::ALL
                .into_iter()
                .all(|job_state| job_state.is_finished() || state.progress.jobs.in_state(job_state) == 0)
        })
    };
    clients.is_idle()
        && !env.has_appends_in_flight()
        && is_published
        && replicas.iter().all(has_only_finished_jobs)
        && intake::has_taken_every_message(env, replicas[0].state())
}

/// Says who leads, and why the first few unfinished jobs wait.
fn describe_unfinished_jobs(state: &Snapshot) -> Result<String> {
    let mut lines = format!("{:?}", state.progress.leaders);
    let jobs = state.list_jobs("", "", None, usize::MAX)?;
    for listed in jobs.iter().filter(|listed| !listed.job.state.is_finished()).take(5) {
        lines += &format!("\n{} {:?}: {:?}", listed.id, listed.job.state, explain(state, listed)?.reasons);
    }
    Ok(lines)
}
