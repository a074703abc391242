//! Holds, reruns, and dependencies on whole arrays: first by example, and then in random histories.
//!
//! `World::letters` gives a letter for each job: `q` is queued, `r` has a live run, `s` succeeded, `f` failed and `c`
//! was cancelled.

use std::collections::{BTreeMap, BTreeSet};

use muster_ingester::{JobCounts, ListedJob};
use muster_log::MemoryLog;
use muster_model::job::JobState;
use muster_model::{ArrayId, JobId, array, dependency, retry, spec};
use muster_proto::v1::run_report::Kind;
use muster_proto::v1::{self, RunDetail, record::Body};
use muster_query::explain::explain;
use muster_replay::Period;
use rand::prelude::*;

use crate::fold::checkpoints::{checkpoint_of, digest, folded, restored};
use crate::fold::histories::{come_to_rest, seeds};
use crate::random::{QUEUES, RandomHistory};
use crate::world::{World, annotated, cancel, cores, node};

fn ids(jobs: &[JobId]) -> Vec<v1::Id> {
    jobs.iter().map(|&job| job.into()).collect()
}

fn hold(queue: &str, jobs: &[JobId], release: bool) -> Body {
    Body::Hold(v1::Hold { queue: queue.into(), jobs: ids(jobs), release, ..Default::default() })
}

fn hold_array(queue: &str, task: JobId, release: bool) -> Body {
    Body::Hold(v1::Hold { queue: queue.into(), arrays: vec![task.record().into()], release, ..Default::default() })
}

fn rerun(queue: &str, jobs: &[JobId]) -> Body {
    Body::Rerun(v1::Rerun { queue: queue.into(), jobs: ids(jobs), ..Default::default() })
}

/// Submits a job or an array, and returns the ids of its first `count` jobs.
fn submit(world: &mut World, count: u32, annotations: &[(&str, &str)]) -> Vec<JobId> {
    let first = world.submit("q", vec![annotated(cores(1, "N"), annotations)])[0];
    (0..count).map(|task| first.record().job(task)).collect()
}

/// Writes the record, lets the scheduler come to rest, and returns the jobs' letters.
fn after(world: &mut World, record: Body, jobs: &[JobId]) -> String {
    world.write(record).unwrap();
    world.settle();
    world.letters(jobs)
}

#[test]
fn a_held_job_is_passed_over_and_keeps_its_place() {
    let mut world = World::with("", &[node("n", 1, "")]);
    let mut jobs = submit(&mut world, 1, &[(spec::HELD, "true")]);
    jobs.extend(world.submit("q", vec![cores(1, "N"); 3]));
    assert_eq!(after(&mut world, hold("q", &jobs[1..2], false), &jobs), "qqrq");
    assert_eq!(world.write(hold("q", &jobs[2..3], false)).unwrap().unchanged, [0]);
    assert_eq!(world.write(hold("another", &jobs, true)).unwrap().unchanged.len(), 4);
    world.succeed(&jobs[2..3]);
    assert_eq!(after(&mut world, hold("q", &jobs[1..2], true), &jobs), "qrsq");
}

#[test]
fn a_lease_that_a_hold_has_overtaken_starts_nothing() {
    let mut world = World::with("", &[node("n", 4, "")]);
    let jobs = [submit(&mut world, 1, &[]), submit(&mut world, 2, &[(array::ANNOTATION, "1-2")])].concat();
    let decisions = world.decide();
    let round = world.round_record(&decisions);
    world.write(hold("q", &jobs[..1], false)).unwrap();
    world.write(hold_array("q", jobs[1], false)).unwrap();
    assert_eq!(after(&mut world, round, &jobs), "qqq");
}

#[test]
fn a_held_task_takes_up_none_of_its_arrays_limit() {
    let mut world = World::with("", &[node("n", 8, "")]);
    let tasks = submit(&mut world, 5, &[(array::ANNOTATION, "1-5%2")]);
    assert_eq!(after(&mut world, hold("q", &tasks[..1], false), &tasks), "qrrqq");
    world.write(hold_array("q", tasks[0], false)).unwrap();
    world.succeed(&tasks[1..3]);
    world.settle();
    assert_eq!(world.letters(&tasks), "qssqq");
    assert_eq!(after(&mut world, hold_array("q", tasks[0], true), &tasks), "rssrq");
}

#[test]
fn a_rerun_keeps_to_the_arrays_limit_and_repairs_it_for_those_who_wait() {
    let mut world = World::with("", &[node("n", 8, "")]);
    let tasks = submit(&mut world, 3, &[(array::ANNOTATION, "1-3%1")]);
    let report = submit(&mut world, 1, &[(dependency::ANNOTATION, &format!("job/{}", ArrayId::of(tasks[0])))]);
    let all = [&tasks[..], &report].concat();
    for (&task, kind) in tasks.iter().zip([Kind::Failed, Kind::Succeeded, Kind::Failed]) {
        world.settle();
        world.report(task, kind, RunDetail::default());
    }
    assert_eq!(world.letters(&all), "fsfc");
    assert_eq!(world.write(rerun("q", &tasks)).unwrap().unchanged, [1]);
    assert_eq!(after(&mut world, rerun("q", &report), &all), "rsqq");
    for (task, expected) in [(0, "ssrq"), (2, "sssr")] {
        world.succeed(&tasks[task..=task]);
        world.settle();
        assert_eq!(world.letters(&all), expected);
    }
    world.check_job_sets();
}

#[test]
fn a_jobs_own_retries_need_no_policy_ignore_lost_runs_and_start_anew_with_a_rerun() {
    let mut world = World::with("retryPolicy: {backoffBaseSeconds: 0}", &[node("n", 1, "")]);
    let job = submit(&mut world, 1, &[(retry::ANNOTATION, "1")]);
    for _ in 0..2 {
        world.settle();
        world.report(job[0], Kind::Expired, RunDetail::default());
        for (disrupted, expected) in [(true, "q"), (false, "q"), (true, "q"), (false, "f")] {
            world.settle();
            world.report(job[0], Kind::Failed, RunDetail { disrupted, ..Default::default() });
            assert_eq!(world.letters(&job), expected);
        }
        world.write(rerun("q", &job)).unwrap();
    }
}

/// Holds, releases or reruns some jobs of one submission, or submits something that waits for it.
fn meddle(history: &mut RandomHistory) {
    let RandomHistory { world, random, .. } = history;
    let all = world.state().list_jobs("", "", None, usize::MAX).unwrap();
    // Choosing a job, and not a submission, favours arrays.
    let Some(chosen) = all.choose(random) else { return };
    let queue = &*chosen.queue;
    let share = *[0.05, 0.5, 1.0].choose(random).unwrap();
    let beside = all.iter().map(|listed| listed.id).filter(|id| id.record() == chosen.id.record());
    let some: Vec<_> = beside.filter(|_| random.random_bool(share)).collect();
    let record = match random.random_range(0..12) {
        0..2 => hold(queue, &some, random.random()),
        2..4 => hold_array(queue, chosen.id, random.random_bool(0.6)),
        4 => cancel(queue, &some),
        5 => {
            let awaited = format!("{}:job/{}", ["succeeded", "ended"].choose(random).unwrap(), ArrayId::of(chosen.id));
            let annotations = [
                (dependency::ANNOTATION, &*awaited),
                (array::ANNOTATION, *["1,5,9-11%2", "1-70"].choose(random).unwrap()),
                (spec::HELD, "true"),
            ];
            let some_annotations: Vec<_> = annotations.into_iter().filter(|_| random.random_bool(0.6)).collect();
            world.submission(queue, vec![annotated(cores(1, "N"), &some_annotations)])
        }
        6..8 => {
            let kind = *[Kind::Failed, Kind::Succeeded].choose(random).unwrap();
            for run in world.state().live_runs().unwrap().into_iter().take(30) {
                world.report(run.id.job(), kind, RunDetail::default());
            }
            return;
        }
        _ => rerun(queue, &some),
    };
    // It is refused if its queue has been deleted, or what it waits for is no array.
    let _ = world.write(record);
}

fn by_submission(jobs: &[ListedJob]) -> impl Iterator<Item = Vec<&ListedJob>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    jobs.iter().for_each(|listed| groups.entry(listed.id.record()).or_default().push(listed));
    groups.into_values()
}

/// Checks what is stored about each array against its tasks.
fn check_arrays(world: &World, seen: &mut BTreeSet<&str>) {
    let state = world.state();
    for jobs in by_submission(&state.list_jobs("", "", None, usize::MAX).unwrap()) {
        let record = jobs[0].id.record();
        let submission = state.submission(jobs[0].id).unwrap();
        let kind = usize::from(submission.submit.array.is_some());
        for listed in &jobs {
            let job = &listed.job;
            assert!(!job.is_held || job.state == JobState::Queued, "{job:?}");
            seen.extend(state.is_on_hold(listed).unwrap().then_some(["held job", "held task"][kind]));
            seen.extend(
                (job.runs_before_rerun > 0 && job.state == JobState::Succeeded)
                    .then_some(["repaired job", "repaired task"][kind]),
            );
        }
        let Some(array) = &submission.submit.array else { continue };
        let mut counts = JobCounts::default();
        jobs.iter().for_each(|task| counts.enter(task.job.state));
        assert_eq!(state.array_counts(record).unwrap(), counts);
        let unfinished = || jobs.iter().filter(|task| !task.job.state.is_finished());
        let released = unfinished().filter(|task| !task.job.is_held_back()).count() as u32;
        assert!(array.max_running == 0 || released <= array.max_running);
        let row = state.array(record).unwrap();
        let next = row.as_ref().map_or(array.tasks, |row| row.next);
        let is_forgotten = |task: &&&ListedJob| task.id.index() < next && task.job.is_held_back() && !task.job.is_held;
        assert_eq!(unfinished().find(is_forgotten).map(|task| task.id), None);
        if let Some(row) = row {
            let ready = jobs.iter().filter(|task| task.job.is_ready()).count() as u32;
            assert_eq!((row.queued, row.unfinished), (ready, released));
        }
    }
}

#[test]
fn random_holds_and_reruns_keep_every_count_pass_the_audit_and_come_back_from_a_checkpoint() {
    let mut seen = BTreeSet::new();
    for seed in seeds().step_by(4) {
        println!("seed {seed}");
        let mut history = RandomHistory::new(seed);
        let mut checkpoints = Vec::new();
        for step in 0..90 {
            history.disturb();
            meddle(&mut history);
            history.world.round();
            if history.random.random_bool(0.05) {
                let through = history.random.random_range(0..=history.world.state().progress.position);
                history.world.write_by_other_policy(Body::Prune(v1::Prune { through }));
            }
            check_arrays(&history.world, &mut seen);
            if step % 40 == 39 {
                checkpoints.push((checkpoint_of(&history.world.fold), digest(&history.world.fold)));
            }
        }
        let world = &mut history.world;
        come_to_rest(world);
        world.check_job_sets();
        for listed in world.state().list_jobs("", "", None, usize::MAX).unwrap().iter().step_by(37) {
            assert!(!explain(world.state(), listed).unwrap().reasons.is_empty(), "{:?}", listed.job);
        }
        assert!(QUEUES.iter().any(|queue| !world.events(queue).is_empty()));
        assert_eq!(digest(&folded(&world.entries)), digest(&world.fold));
        for (checkpoint, digest_then) in checkpoints {
            let mut fold = restored(&checkpoint);
            assert_eq!(digest(&fold), digest_then);
            fold.apply(&world.entries[fold.snapshot().progress.position as usize..]).unwrap();
            assert_eq!(digest(&fold), digest(&world.fold));
        }
        let report = muster_audit::audit(&MemoryLog::new(world.entries.clone()), Period::ALL, &[], |_, _| ()).unwrap();
        assert!(report.difference.is_none(), "{report:?}");
    }
    assert_eq!(Vec::from_iter(seen), ["held job", "held task", "repaired job", "repaired task"]);
}
