//! Arrays: submissions whose one job stands for many tasks, which the fold releases a few at a time.
//!
//! `World::letters` gives a letter for each job: `q` is queued, `r` has a live run, `s` succeeded, `f` failed and `c`
//! was cancelled. `cores(1, "N")` is a job that asks for one core and cannot be preempted.

use muster_model::{JobId, array, dependency};
use muster_proto::v1::run_report::Kind;
use muster_query::explain::explain;
use muster_query::spec::own_spec;

use crate::world::{World, annotated, cancel, cores, node};

/// Submits an array whose range is written as in Slurm, and returns the id of its first task.
fn submit_array(world: &mut World, range: &str, annotations: &[(&str, &str)]) -> JobId {
    world.submit("q", vec![annotated(annotated(cores(1, "N"), &[(array::ANNOTATION, range)]), annotations)])[0]
}

/// The ids of an array's first tasks.
fn tasks(first: JobId, count: u32) -> Vec<JobId> {
    (0..count).map(|task| first.record().job(task)).collect()
}

#[test]
fn a_million_tasks_are_one_small_record_and_count_as_jobs() {
    let mut world = World::with("", &[node("n", 3, "")]);
    let first = submit_array(&mut world, "1-1000000", &[]);
    assert!(world.entries.last().unwrap().bytes.len() < 1000);
    assert_eq!(world.state().job_set("q", "set").unwrap().unwrap().jobs.unfinished(), 1_000_000);
    world.settle();
    let last = first.record().job(999_999);
    assert_eq!(world.letters(&[&tasks(first, 4)[..], &[last]].concat()), "rrrqq");
    assert!(world.state().job(first.record().job(1_000_000)).unwrap().is_none());
    world.write(cancel("q", &[last])).unwrap();
    assert_eq!(world.letters(&[first.record().job(999_998), last]), "qc");
}

#[test]
fn each_task_knows_its_index() {
    let mut world = World::new("");
    let first = submit_array(&mut world, "10-21:5", &[]);
    let index_of = |task: JobId| {
        let spec = own_spec(&world.state().submission(task).unwrap(), task).into_owned();
        let variable = spec.pod.unwrap().to_pod_spec().unwrap().containers[0].env.pop().unwrap();
        format!("{}={}", variable.name(), variable.value())
    };
    let expected = [10, 15, 20].map(|index| format!("MUSTER_ARRAY_INDEX={index}"));
    assert_eq!(tasks(first, 3).into_iter().map(index_of).collect::<Vec<_>>(), expected);
    assert_eq!(world.state().progress.jobs.total(), 3);
}

#[test]
fn the_limit_on_running_tasks_holds_however_they_end() {
    let mut world = World::with("", &[node("n", 8, "")]);
    let ids = tasks(submit_array(&mut world, "0-6%2", &[]), 7);
    world.settle();
    assert_eq!(world.letters(&ids), "rrqqqqq");
    world.succeed(&ids[..1]);
    world.write(cancel("q", &ids[3..4])).unwrap();
    world.settle();
    assert_eq!(world.letters(&ids), "srrcqqq");
    world.report(ids[1], Kind::Failed, Default::default());
    world.report(ids[2], Kind::Returned, Default::default());
    world.settle();
    assert_eq!(world.letters(&ids), "sfrcrqq");
    world.check_job_sets();
}

#[test]
fn a_long_array_runs_to_its_end_in_order() {
    let mut world = World::with("maxDecisionsPerRound: 64", &[node("n", 50, "")]);
    let ids = tasks(submit_array(&mut world, "1-500", &[]), 500);
    let later = world.submit("q", vec![cores(1, "N")]);
    for wave in ids.chunks(50) {
        world.settle();
        assert_eq!((world.running(wave), world.letters(&later)), (50, "q".into()));
        world.succeed(wave);
    }
}

#[test]
fn all_tasks_wait_for_the_arrays_dependency_and_end_if_it_cannot_be_met() {
    let mut world = World::with("", &[node("n", 8, "")]);
    let target = world.submit("q", vec![cores(1, "N")])[0];
    let [awaits_success, awaits_failure] = ["succeeded", "failed"].map(|condition| {
        tasks(submit_array(&mut world, "1-3", &[(dependency::ANNOTATION, &format!("{condition}:job/{target}"))]), 3)
    });
    world.settle();
    assert_eq!((world.letters(&awaits_success), world.letters(&awaits_failure)), ("qqq".into(), "qqq".into()));
    world.succeed(&[target]);
    let doomed = world.state().job(awaits_failure[2]).unwrap().unwrap();
    assert!(explain(world.state(), &doomed).unwrap().reasons[0].text.contains("can no longer be met"));
    world.settle();
    world.wait(0);
    assert_eq!((world.letters(&awaits_success), world.letters(&awaits_failure)), ("rrr".into(), "ccc".into()));
    assert!(world.end_reason(awaits_failure[2]).contains("can no longer be met"));
}
