//! The audit decides retries, expiries, pruning and workloads' steps again. Each test has an honest journal pass, and
//! then forges one record of it, which the fold accepts and the audit must not.

use muster_audit::{AuditResult, Check, SkipReason};
use muster_control::{LEASE_ACK_SECONDS, Leader, LeaderAction, basis_of, retries};
use muster_ingester::{Author, encode_record};
use muster_log::LogEntry;
use muster_model::{JobId, gang, spec};
use muster_proto::api::JobSubmitRequestItem;
use muster_proto::v1::record::Body;
use muster_proto::v1::run_report::Kind;
use muster_proto::v1::{self, Record, RunDetail, RunReport};
use muster_scheduler::POLICY_VERSION;
use prost::Message;

use super::audit::{audit, forge_all};
use crate::fold::levels::at_level;
use crate::workloads::{Rig, job_set, replicated_job};
use crate::world::{World, annotated, cores, gang_of, node, parse, report};

/// Checks that the journal passes, and returns how many decisions other than rounds were made again.
fn passes(entries: &[LogEntry]) -> u64 {
    let report = audit(entries, &[]);
    assert_eq!((report.result(), report.taken_on_trust), (AuditResult::Passed, 0), "{report:?}");
    report.others_decided
}

/// The journal up to its last record that `is_wanted`, with that record changed. No later record seals it.
fn forged(entries: &[LogEntry], is_wanted: impl Fn(&Body) -> bool, change: impl Fn(&mut Record)) -> Vec<LogEntry> {
    let decode = |entry: &LogEntry| Record::decode(&entry.bytes[..]).unwrap();
    let index = entries.iter().rposition(|entry| is_wanted(&decode(entry).body.unwrap())).unwrap();
    let mut record = decode(&entries[index]);
    change(&mut record);
    [&entries[..index], &[LogEntry { bytes: record.encode_to_vec().into(), ..entries[index] }]].concat()
}

/// The journal with one more record of Muster's own.
fn followed_by(world: &World, body: Body) -> Vec<LogEntry> {
    let bytes = encode_record(world.next_id(), &world.state().progress, "", body);
    [&world.entries[..], &[LogEntry { position: 0, time: world.clock, bytes }]].concat()
}

/// The field that the audit finds wrong, which must be in the last record.
fn fault_in(entries: &[LogEntry]) -> &'static str {
    let difference = audit(entries, &[]).difference.expect("the forgery is found");
    assert_eq!((difference.check, difference.first), (Check::Decision, entries.len() as u64), "{difference}");
    difference.field
}

fn basis(position_read: u64) -> Option<Box<v1::Basis>> {
    Some(v1::Basis { position_read, policy_version: POLICY_VERSION, workload_step: None }.into())
}

fn is_reports(body: &Body) -> bool {
    matches!(body, Body::RunReports(_))
}

fn first_report(record: &mut Record) -> &mut RunReport {
    match &mut record.body {
        Some(Body::RunReports(sent)) => &mut sent.reports[0],
        Some(Body::Silence(silence)) => &mut silence.expiries[0],
        _ => panic!("it has no report"),
    }
}

fn retry_in(record: &mut Record) -> &mut Option<v1::Retry> {
    &mut first_report(record).detail.as_mut().unwrap().retry
}

/// A world with a running job, which its queue's policy retries once.
fn with_one_retry() -> (World, JobId) {
    let mut world = World::with("", &[node("n", 1, "count: 2")]);
    world.write(Body::PutRetryPolicy(parse("{name: p, retryLimit: 1, defaultAction: Retry}"))).unwrap();
    world.put_queue("{name: q, priorityFactor: 1, retryPolicies: [p]}");
    let job = world.submit("q", vec![cores(1, "N")])[0];
    world.settle();
    (world, job)
}

#[test]
fn a_retry_that_is_withheld_hurried_or_beyond_the_limit_is_found() {
    let (mut world, job) = with_one_retry();
    let first_lease = world.state().progress.position;
    world.report(job, Kind::Failed, RunDetail::default());
    let withheld = forged(&world.entries, is_reports, |record| *retry_in(record) = None);
    let hurried = forged(&world.entries, is_reports, |record| *retry_in(record) = Some(Default::default()));
    assert_eq!([fault_in(&withheld), fault_in(&hurried)], ["retry"; 2]);
    assert_eq!(audit(&withheld, &[]).difference.unwrap().job, Some(job));

    world.wait(1);
    world.settle();
    world.report(job, Kind::Failed, RunDetail::default());
    assert_eq!((world.letters(&[job]), passes(&world.entries)), ("f".into(), 3));
    let retry = |record: &mut Record| *retry_in(record) = Some(v1::Retry { backoff_seconds: 1, ..Default::default() });
    let on_position = |position_read| {
        forged(&world.entries, is_reports, |record| {
            retry(record);
            record.basis = basis(position_read);
        })
    };
    assert_eq!(fault_in(&forged(&world.entries, is_reports, retry)), "retry");
    // On the state in which the job had not failed yet, that retry would be right.
    assert_eq!(fault_in(&on_position(first_lease)), "retry");
    assert_eq!(fault_in(&on_position(u64::MAX)), "positionRead");
}

#[test]
fn a_retry_is_judged_on_the_settings_and_nodes_that_its_writer_had_read() {
    for (kind, attempted) in [(Kind::Failed, false), (Kind::Returned, true)] {
        let (mut world, job) = with_one_retry();
        let detail = Some(RunDetail { attempted, ..Default::default() }.into());
        let mut decided = RunReport { detail, ..job.run(1).report(kind) };
        retries::decide(world.state(), &mut decided, Some(&|_| true)).unwrap();
        let author = Author { basis: Some(basis_of(world.state())), ..Default::default() };

        // After these two records, neither report would lead to a retry.
        world.write(Body::DeleteRetryPolicy(v1::DeleteRetryPolicy { name: "p".into() })).unwrap();
        world.write(Body::NodeChanges(parse("{executor: cluster, removed: [n-1]}"))).unwrap();
        let body = Body::RunReports(v1::RunReports { executor: String::new(), reports: vec![decided] });
        world.append(encode_record(world.next_id(), &world.state().progress, author, body)).unwrap();
        assert_eq!((world.letters(&[job]), passes(&world.entries)), ("q".into(), 1));
        assert_eq!(fault_in(&forged(&world.entries, is_reports, |record| record.basis = None)), "retry");
    }
}

#[test]
fn a_run_goes_back_for_free_only_during_a_recovery() {
    let mut world = World::with("", &[node("n", 1, "")]);
    let job = world.submit("q", vec![annotated(cores(1, "N"), &[(spec::FAIL_FAST, "true")])])[0];
    world.settle();
    let before = world.state().progress.position;
    world.begin_recovery(1 << 40);
    let reports = Vec::from_iter(retries::report_after_restore(world.state(), job.run(1)));
    let entries = followed_by(&world, Body::RunReports(v1::RunReports { executor: String::new(), reports }));
    assert_eq!(passes(&entries), 1);
    assert_eq!(fault_in(&forged(&entries, is_reports, |record| record.basis = basis(before))), "retry");
}

#[test]
fn an_executor_that_is_timed_out_early_or_whose_job_loses_its_retry_is_found() {
    let (mut world, job) = with_one_retry();
    let silence = |world: &World| {
        let last_seen = world.state().executor("cluster").unwrap().unwrap().last_seen.0;
        v1::Silence { executor: "cluster".into(), last_seen, ..Default::default() }
    };
    world.wait(599);
    assert_eq!(fault_in(&followed_by(&world, Body::Silence(silence(&world)))), "expiry");
    world.wait(1);
    let expiries = vec![job.run(1).report(Kind::Expired)];
    assert_eq!(fault_in(&followed_by(&world, Body::Silence(v1::Silence { expiries, ..silence(&world) }))), "expiry");
    assert_eq!(fault_in(&followed_by(&world, report(job.run(1), Kind::Expired))), "retry");

    world.wait(3000);
    assert_eq!((world.letters(&[job]), passes(&world.entries)), ("q".into(), 2));
    let is_silence = |body: &Body| matches!(body, Body::Silence(_));
    assert_eq!(fault_in(&forged(&world.entries, is_silence, |record| *retry_in(record) = None)), "expiry");
}

#[test]
fn a_lease_that_is_taken_back_before_its_time_is_found() {
    let (mut world, _) = with_one_retry();
    world.wait(LEASE_ACK_SECONDS - 1);
    let too_early = world.state().progress.position;
    let later_job = world.submit("q", vec![cores(1, "N")])[0];
    world.settle();
    world.wait(2);
    let mut leader = Leader::new(0, world.fold.snapshot().clone()).unwrap();
    let LeaderAction::Write(mut records) = leader.next_action().unwrap() else { panic!("no lease is taken back") };
    let honest = followed_by(&world, records.remove(0));
    assert_eq!(passes(&honest), 1);

    assert_eq!(fault_in(&forged(&honest, |_| true, |record| record.basis = basis(too_early))), "expiry");
    let take_the_later_lease = |record: &mut Record| {
        let Some(Body::Silence(silence)) = &mut record.body else { panic!("it is no silence") };
        silence.unanswered[0].run = Some(later_job.run(1).into());
    };
    assert_eq!(fault_in(&forged(&honest, |_| true, take_the_later_lease)), "expiry");
}

#[test]
fn a_ttl_a_gangs_timeout_or_a_back_off_that_ends_early_is_found() {
    let (mut world, job) = with_one_retry();
    world.report(job, Kind::Failed, RunDetail::default());
    let expiring = world.submit("q", vec![JobSubmitRequestItem { queue_ttl_seconds: 10, ..cores(1, "N") }])[0];
    let members = world.submit("q", gang_of("g", 2, cores(1, "N"), &[(gang::TIMEOUT, "10")]));
    let early = [
        Body::Cancel(v1::Cancel { queue: "q".into(), jobs: vec![expiring.into()], ..Default::default() }),
        Body::GangTimeouts(v1::GangTimeouts { gangs: vec![1] }),
        Body::Resume(v1::Resume { jobs: vec![job.into()] }),
    ];
    assert_eq!(early.map(|body| fault_in(&followed_by(&world, body))), ["expiry", "gangTimeout", "backoff"]);

    world.wait(10);
    assert_eq!((world.letters(&[job, expiring, members[0]]), passes(&world.entries)), ("qcf".into(), 4));
    let cancel_another = |record: &mut Record| {
        let Some(Body::Cancel(cancel)) = &mut record.body else { panic!("it is no cancellation") };
        cancel.jobs.push(job.into());
    };
    assert_eq!(fault_in(&forged(&world.entries, |body| matches!(body, Body::Cancel(_)), cancel_another)), "expiry");
}

/// A world that has pruned one job, and has another which is within its retention.
fn with_one_job_pruned() -> World {
    let mut world = World::with("finishedJobRetentionSeconds: 60", &[node("n", 1, "")]);
    for _ in 0..2 {
        let job = world.submit("q", vec![cores(1, "N")]);
        world.settle();
        world.succeed(&job);
        world.wait(40);
    }
    world.prune();
    assert_eq!(world.state().progress.jobs_pruned, 1);
    world
}

fn prune_everything(record: &mut Record) {
    record.body = Some(Body::Prune(v1::Prune { through: record.seen_position }));
}

#[test]
fn pruning_within_the_retention_is_found() {
    let world = with_one_job_pruned();
    assert_eq!(passes(&world.entries), 1);
    assert_eq!(fault_in(&forged(&world.entries, |_| true, prune_everything)), "prune");
}

#[test]
fn a_decision_of_another_policy_is_incomplete_and_only_the_first_release_is_taken_on_trust() {
    let world = with_one_job_pruned();
    let of_later_policy = |record: &mut Record| {
        prune_everything(record);
        let position_read = record.seen_position;
        record.basis =
            Some(v1::Basis { position_read, policy_version: POLICY_VERSION + 1, workload_step: None }.into());
    };
    let report = audit(&forged(&world.entries, |_| true, of_later_policy), &[]);
    let [group] = &report.skipped_rounds[..] else { panic!("{report:?}") };
    assert_eq!((report.result(), group.reason), (AuditResult::Incomplete, SkipReason::OtherPolicy));
    assert_eq!((group.rounds, group.other_decisions), (0, 1));

    let of_first_release = |record: &mut Record| {
        prune_everything(record);
        record.level = 1;
        record.writer_level = 0;
    };
    assert_eq!(fault_in(&forged(&world.entries, |_| true, of_first_release)), "prune");
    let at_level_1 = forge_all(&at_level(&world.entries, 1), 0..=0, |_| ());
    assert_eq!(fault_in(&forged(&at_level_1, |_| true, prune_everything)), "prune");
    let report = audit(&forged(&at_level_1, |_| true, of_first_release), &[]);
    assert_eq!((report.result(), report.taken_on_trust), (AuditResult::Passed, 1));
}

fn step_in(record: &mut Record) -> &mut v1::WorkloadStep {
    record.basis.as_mut().unwrap().workload_step.as_mut().unwrap()
}

fn submit_in(record: &mut Record) -> &mut v1::Submit {
    let Some(Body::Submit(submit)) = &mut record.body else { panic!("it is no submission") };
    submit
}

fn change_in(record: &mut Record) -> &mut v1::ObjectChange {
    let Some(Body::ChangeObject(change)) = &mut record.body else { panic!("it is no change of an object") };
    change
}

#[test]
fn a_step_that_the_workload_would_not_take_is_found() {
    let fields = "failurePolicy: {maxRestarts: 1}, ttlSecondsAfterFinished: 9";
    let mut rig = Rig::with_workload(&job_set(&[replicated_job("work", 2, "")], fields));
    rig.on("jobs/s-work-0", |rig| rig.exit(rig.members()[0], 1));
    rig.on("jobs/s-work-0", |rig| rig.exit_all(0));
    rig.wait(10);
    assert_eq!(rig.names("jobsets"), "");
    let entries = &rig.world.entries;
    assert!(passes(entries) > 10);

    type Forgery = fn(&mut Record);
    let of_members: [Forgery; 7] = [
        |record| submit_in(record).jobs[0].priority -= 1,
        |record| submit_in(record).object.as_mut().unwrap().status = Some("{}".into()),
        |record| record.principal = "somebody else".into(),
        |record| record.id.as_mut().unwrap().high ^= 1,
        |record| step_in(record).time += 5000,
        |record| step_in(record).is_owner_refused = true,
        |record| {
            record.basis = None;
            submit_in(record).jobs.pop();
        },
    ];
    for change in of_members {
        assert_eq!(fault_in(&forged(entries, |body| matches!(body, Body::Submit(_)), change)), "workload");
    }

    let makes_child = |body: &Body| matches!(body, Body::ChangeObject(change) if change.manifest.is_some());
    let to_other_queue = |record: &mut Record| change_in(record).manifest.as_mut().unwrap().queue = "other".into();
    let difference = audit(&forged(entries, makes_child, to_other_queue), &[]).difference.unwrap();
    assert!(difference.cause.contains("changeObject.manifest.queue"), "{difference}");
    let keeps_memory =
        |body: &Body| matches!(body, Body::ChangeObject(change) if change.status.is_some() && !change.delete);
    assert_eq!(fault_in(&forged(entries, keeps_memory, |record| change_in(record).delete = true)), "workload");
}
