//! The index of the past says of any seeded history what the state does, which in these tests is never pruned.

use std::collections::BTreeMap;

use muster_index::{Index, RecordEntry, TreeFrontier};
use muster_ingester::{Fold, ListedJob, Store};
use muster_model::job::RunEnd;
use muster_model::resources::{CPU, amount};
use muster_model::{Position, Time};
use muster_proto::v1::{ExportRequest, GetHistoryRequest, GetUsageRequest, HistoryLine};
use muster_query::history::history;
use muster_query::past::{Viewer, export_jobs, export_runs, usage};
use muster_replay::{CheckpointStore, Until};
use rand::prelude::*;

use super::{index_of, log_of};
use crate::random::{QUEUES, RandomHistory};

const SEEDS: std::ops::Range<u64> = 900..904;

/// Goes on for so many steps, now and then for a good part of an hour.
fn go_on(history: &mut RandomHistory, steps: usize) {
    for _ in 0..steps {
        history.disturb();
        history.world.round();
        history.world.clock += history.pick(&[0, 0, 0, 0, 0, 0, 0, 0, 0, 2_000_000]);
    }
}

fn all_jobs(history: &RandomHistory) -> Vec<ListedJob> {
    history.world.state().list_jobs("", "", None, usize::MAX).unwrap()
}

/// Reads all pages of a history.
fn lines_of(index: &Index, mut request: GetHistoryRequest) -> Vec<HistoryLine> {
    let mut lines = Vec::new();
    loop {
        let answer = index.read(|view| history(view, &Viewer::unlimited(), &request)).unwrap();
        lines.extend(answer.lines);
        request.page_token = answer.page.unwrap().next_page_token;
        if request.page_token.is_empty() {
            return lines;
        }
    }
}

/// Returns the kept and the lost core-milliseconds of each queue.
fn cpu_usage(index: &Index, since: Time, until: Time) -> BTreeMap<String, [i64; 2]> {
    let [since, until] = [since, until].map(Time::to_exact_text);
    let request = GetUsageRequest { since, until, by_queue: true, ..Default::default() };
    let rows = index.read(|view| usage(view, &Viewer::unlimited(), &request)).unwrap().rows;
    let rows = rows.into_iter().filter(|row| row.resource == CPU);
    rows.map(|row| (row.queue, [row.hours, row.lost_hours].map(|hours| (hours * 3.6e9).round() as i64))).collect()
}

#[test]
fn usage_in_any_period_is_the_sum_over_all_runs() {
    for seed in SEEDS {
        let mut history = RandomHistory::new(seed);
        go_on(&mut history, 120);
        let index = index_of(&history.world);
        let jobs = all_jobs(&history);
        let state = history.world.state();
        let end = state.progress.time.0;
        assert!(cpu_usage(&index, Time(0), Time(end)).len() > 1, "seed {seed}");
        for _ in 0..40 {
            let since = history.random.random_range(-end / 4..end).max(0);
            let until = end.min(since + history.random.random_range(0..[100_000, end][since as usize % 2]));
            let mut expected = BTreeMap::<String, [i64; 2]>::new();
            for (listed, run) in jobs.iter().flat_map(|listed| listed.job.runs.iter().map(move |run| (listed, run))) {
                let millis = run.ended.map_or(until, |(time, _)| time.0.min(until)) - run.leased.0.max(since);
                let used = millis.max(0) * amount(&state.shape(run.shape).unwrap().requests, CPU);
                if used > 0 {
                    let is_lost = matches!(run.ended, Some((_, RunEnd::Preempted)));
                    expected.entry(listed.queue.to_string()).or_default()[usize::from(is_lost)] += used;
                }
            }
            assert_eq!(cpu_usage(&index, Time(since), Time(until)), expected, "seed {seed}, {since} to {until}");
        }
    }
}

#[test]
fn exports_that_go_on_from_each_other_have_each_ended_run_once_and_each_finished_job() {
    for seed in SEEDS {
        let mut history = RandomHistory::new(seed);
        let mut runs = Vec::new();
        let mut outcomes = BTreeMap::new();
        let mut after = String::new();
        for _ in 0..3 {
            go_on(&mut history, 40);
            let index = index_of(&history.world);
            let mut request = ExportRequest { after: after.clone(), ..Default::default() };
            let finished = index.read(|view| export_jobs(view, &Viewer::unlimited(), &request)).unwrap();
            outcomes.extend(finished.jobs.into_iter().map(|row| (row.job.unwrap().job_id, row.outcome)));
            after = finished.page.unwrap().head;
            request.page_size = 3;
            loop {
                let found = index.read(|view| export_runs(view, &Viewer::unlimited(), &request)).unwrap();
                runs.extend(found.runs.into_iter().map(|row| (row.run_id, row.run.unwrap().node)));
                request.page_token = found.page.unwrap().next_page_token;
                if request.page_token.is_empty() {
                    break;
                }
            }
        }
        let mut expected = Vec::new();
        for ListedJob { id, job, .. } in all_jobs(&history) {
            let ended = (1..).zip(&job.runs).filter(|(_, run)| run.ended.is_some());
            expected.extend(ended.map(|(attempt, run)| (id.run(attempt).text(), run.place.node.to_string())));
            if job.state.is_finished() {
                assert_eq!(outcomes.get(&id.text()), Some(&job.state.name()), "seed {seed}");
            }
        }
        runs.sort();
        expected.sort();
        assert!(runs.len() > 10 && runs == expected, "seed {seed}");
    }
}

#[test]
fn each_subjects_history_is_its_part_of_everything_that_happened() {
    for seed in SEEDS {
        let mut history = RandomHistory::new(seed);
        go_on(&mut history, 80);
        let index = index_of(&history.world);
        let everything = lines_of(&index, GetHistoryRequest::default());
        let check = |request: GetHistoryRequest, is_part: &dyn Fn(&HistoryLine) -> bool| {
            let is_compared = |line: &HistoryLine| line.job_count == 1 && is_part(line);
            let expected: Vec<_> = everything.iter().filter(|line| is_compared(line)).cloned().collect();
            let mut found = lines_of(&index, GetHistoryRequest { page_size: 7, ..request.clone() });
            // A job's own history also has its share of the lines that are about many.
            found.retain(|line| is_compared(line) && everything.contains(line));
            assert_eq!(found, expected, "seed {seed}, {request:?}");
        };
        for queue in QUEUES {
            check(GetHistoryRequest { queue: queue.into(), ..Default::default() }, &|line| line.queue == queue);
        }
        for listed in all_jobs(&history).sample(&mut history.random, 15) {
            let job = listed.id.text();
            let request = GetHistoryRequest { job: job.clone(), ..Default::default() };
            let leases = lines_of(&index, request.clone()).iter().filter(|line| line.action == "leased").count();
            assert_eq!(leases, listed.job.runs.len(), "seed {seed}");
            check(request, &|line| line.job == job || line.for_job == job);
            if let Some(run) = listed.job.runs.last() {
                let node = run.place.node.to_string();
                check(GetHistoryRequest { node: node.clone(), ..Default::default() }, &|line| line.node == node);
            }
        }
    }
}

#[test]
fn the_tree_does_not_depend_on_batches_and_proves_every_record() {
    let mut history = RandomHistory::new(SEEDS.start);
    go_on(&mut history, 80);
    let mut fold = Fold::open(Store::open_temporary(tempfile::tempdir().unwrap()).unwrap()).unwrap();
    fold.keep_effects();
    let end = history.world.entries.len() as Position;
    let mut tree = TreeFrontier::default();
    let check = |view: &muster_index::IndexView| {
        let root = view.tree_at(end)?.root();
        for (position, entry) in (1..).zip(history.world.entries.chunks(1)) {
            let hash = RecordEntry::of(&fold.apply(entry)?.effects[0]).leaf_hash();
            tree.push(hash);
            assert!(view.tree_at(position)? == tree && view.entry(position)?.leaf_hash() == hash);
            tlog_tiles::check_record(&view.prove(position, end)?, end, root, position - 1, hash).unwrap();
        }
        Ok(())
    };
    index_of(&history.world).read(check).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_index_that_begins_at_a_checkpoint_says_the_same_of_what_follows() {
    for seed in SEEDS {
        let mut history = RandomHistory::new(seed);
        go_on(&mut history, 50);
        let folder = tempfile::tempdir().unwrap();
        let checkpoints = CheckpointStore::open(folder.path().to_str().unwrap()).unwrap();
        checkpoints.write(history.world.state()).unwrap();
        let base = history.world.state().progress.clone();
        go_on(&mut history, 50);

        let log = log_of(&history.world);
        let late = muster_index::open_or_build("".as_ref(), &log, Some(&checkpoints), Until::End, |_, _| ()).unwrap();
        assert_eq!(late.read(|view| Ok(view.progress().base)).unwrap(), base.position);
        let whole = index_of(&history.world);
        let request = GetHistoryRequest { since: (base.position + 1).to_string(), ..Default::default() };
        assert_eq!(lines_of(&late, request.clone()), lines_of(&whole, request), "seed {seed}");
        let [since, until] = [base.time.plus_seconds(1), history.world.state().progress.time];
        assert_eq!(cpu_usage(&late, since, until), cpu_usage(&whole, since, until), "seed {seed}");
    }
}
