//! The state remembers a run that was cancelled or preempted until its executor says that it has stopped.

use muster_model::{JobId, RunId};
use muster_proto::v1;
use muster_proto::v1::record::Body;
use muster_proto::v1::run_report::Kind;

use super::checkpoints::{checkpoint_of, digest, restored};
use crate::world::{World, cancel, cores, node};

fn report_from(executor: &str, run: RunId, kind: Kind) -> Body {
    Body::RunReports(v1::RunReports { executor: executor.into(), reports: vec![run.report(kind)] })
}

fn stopping_jobs(world: &World) -> Vec<JobId> {
    world.state().stopping_runs().unwrap().iter().map(|run| run.id.job()).collect()
}

/// Cancels four jobs. Two were taken up and still ran, one had succeeded, and one was never taken up.
fn with_two_stopping_runs() -> (World, Vec<JobId>) {
    let mut world = World::with("", &[node("n", 4, "")]);
    let jobs = world.submit("q", vec![cores(1, "N"); 4]);
    world.settle();
    for job in &jobs[..3] {
        world.write(report_from("cluster", job.run(1), Kind::TakenUp)).unwrap();
    }
    world.succeed(&jobs[2..3]);
    world.write(cancel("q", &jobs)).unwrap();
    assert_eq!(stopping_jobs(&world), jobs[..2]);
    (world, jobs)
}

#[test]
fn only_its_own_executor_can_say_that_a_run_has_stopped() {
    let (mut world, jobs) = with_two_stopping_runs();
    assert_eq!(digest(&restored(&checkpoint_of(&world.fold))), digest(&world.fold));
    world.write(report_from("other", jobs[0].run(1), Kind::Stopped)).unwrap();
    world.write(report_from("cluster", jobs[1].run(1), Kind::Stopped)).unwrap();
    assert_eq!(stopping_jobs(&world), jobs[..1]);
}

#[test]
fn the_stopping_runs_of_a_lost_or_deleted_executor_are_forgotten() {
    let (mut world, jobs) = with_two_stopping_runs();
    let last_seen = world.state().executor("cluster").unwrap().unwrap().last_seen.0;
    let epoch = world.state().progress.epoch;
    let silence = v1::Silence { epoch, executor: "cluster".into(), last_seen, ..Default::default() };
    world.write(Body::Silence(silence.clone())).unwrap();
    assert_eq!(stopping_jobs(&world), jobs[..2], "a silent executor may come back with its runs");
    world.write(Body::Silence(v1::Silence { all_expired: true, ..silence })).unwrap();
    assert_eq!(stopping_jobs(&world), []);

    let (mut world, _) = with_two_stopping_runs();
    world.write(Body::DeleteExecutor(v1::DeleteExecutor { executor: "cluster".into() })).unwrap();
    assert_eq!(stopping_jobs(&world), []);
}
