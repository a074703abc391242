//! What `muster usage` and `muster history` read from the journal of one small afternoon.

use muster_ingester::encode_record;
use muster_model::job_reference::JobOrArray;
use muster_model::{JobId, Time};
use muster_proto::api::JobSubmitRequestItem;
use muster_proto::v1;
use muster_proto::v1::record::Body;
use muster_query::history::{HistoryLine, HistoryReader, HistorySubject};
use muster_query::usage::{UsageGrouping, usage};
use muster_replay::{Error, Period, Until};

use super::log_of;
use crate::world::{World, cancel, item, node};

const HOUR: i64 = 3_600_000;

/// Writes the journal of these jobs, on one node of four cores:
///
/// | Job | Queue | User | Asks for | Hours |
/// |---|---|---|---|---|
/// | long | a | ann | 1 core, 2 GiB | 0 to 4, then cancelled |
/// | victim | a | bob | 3 cores, 1 GiB | 1 to 2.5, then preempted |
/// | urgent | b | bob | 2 cores, 4 GiB | 2.5 to 3 |
/// | endless | b | ann | 1 core, 1 GiB | from 3; the journal ends at 5 |
fn afternoon() -> (World, [JobId; 4]) {
    let timeouts = "executorTimeoutSeconds: 100000\nleaseTimeoutSeconds: 100000\n";
    let mut world = World::with(timeouts, &[node("n", 4, "")]);
    for queue in ["a", "b"] {
        world.put_queue(&format!("{{name: {queue}, priorityFactor: 1}}"));
    }
    let job = |cpu: u32, memory: u32, class: &str| {
        item(&format!("cpu: {cpu}, memory: {memory}Gi, ephemeral-storage: 0"), &format!("priorityClassName: {class}"))
    };
    let submit = |world: &mut World, hours: f64, user: &str, queue: &str, job: JobSubmitRequestItem| {
        world.clock = (hours * HOUR as f64) as i64;
        let id = world.next_id();
        world.append(encode_record(id, &world.state().progress, user, world.submission(queue, vec![job]))).unwrap();
        world.settle();
        id.job(0)
    };
    let long = submit(&mut world, 0.0, "ann", "a", job(1, 2, "N"));
    let victim = submit(&mut world, 1.0, "bob", "a", job(3, 1, "low"));
    world.configure(&format!("{timeouts}maxRetries: 7"));
    let urgent = submit(&mut world, 2.5, "bob", "b", job(2, 4, "N"));
    world.clock = 3 * HOUR;
    world.succeed(&[urgent]);
    let endless = submit(&mut world, 3.0, "ann", "b", job(1, 1, "N"));
    world.clock = 4 * HOUR;
    world.write(cancel("a", &[long])).unwrap();
    world.put_queue("{name: a, priorityFactor: 2}");
    world.write(Body::Prune(v1::Prune { through: world.state().progress.position })).unwrap();
    world.clock = 5 * HOUR;
    world
        .write(Body::CordonExecutor(v1::CordonExecutor {
            executor: "cluster".into(),
            cordoned: true,
            reason: "repair".into(),
        }))
        .unwrap();
    (world, [long, victim, urgent, endless])
}

fn hours(since: i64, until: i64) -> Period {
    Period { since: Some(Until::Time(Time(since * HOUR))), until: Until::Time(Time(until * HOUR)) }
}

#[test]
fn usage_equals_what_was_worked_out_by_hand() {
    let log = log_of(&afternoon().0);
    let rows = |period, grouping| {
        let rows = usage(&log, None, period, grouping, |_, _| ()).unwrap().rows.into_iter();
        rows.map(|row| {
            format!(
                "{}{}{} {} {} {}",
                row.account.queue, row.account.user, row.account.job_set, row.resource, row.hours, row.lost_hours
            )
        })
        .collect::<Vec<_>>()
    };
    let by_queue = UsageGrouping { queue: true, ..Default::default() };
    let by_user = UsageGrouping { user: true, ..Default::default() };
    // a: 1 x 4 kept and 3 x 1.5 lost. b: 2 x 0.5 + 1 x 2.
    assert_eq!(rows(Period::ALL, by_queue), ["a cpu 4 4.5", "a memory 8 1.5", "b cpu 3 0", "b memory 4 0"]);
    assert_eq!(rows(Period::ALL, by_user), ["ann cpu 6 0", "ann memory 10 0", "bob cpu 1 4.5", "bob memory 2 1.5"]);
    // The victim's first hour is lost too, although it was preempted only in the next period.
    assert_eq!(rows(hours(0, 2), by_queue), ["a cpu 2 3", "a memory 4 1"]);
    assert_eq!(rows(hours(2, 9), by_queue), ["a cpu 2 1.5", "a memory 4 0.5", "b cpu 3 0", "b memory 4 0"]);
    assert_eq!(
        rows(hours(4, 5), UsageGrouping { job_set: true, ..Default::default() }),
        ["bset cpu 1 0", "bset memory 1 0"]
    );
    assert!(usage(&log, None, hours(3, 2), by_queue, |_, _| ()).unwrap_err().to_string().contains("ends before"));
}

fn history(world: &World, subject: HistorySubject, period: Period) -> Result<Vec<HistoryLine>, Error> {
    let mut history = HistoryReader::open(&log_of(world), None, subject, period, |_, _| ())?;
    Ok(std::iter::from_fn(|| history.read().transpose()).collect::<Result<Vec<_>, _>>()?.concat())
}

#[test]
fn a_history_says_who_did_what_although_the_jobs_were_pruned() {
    let (world, [long, victim, urgent, _]) = afternoon();
    assert_eq!(world.state().progress.jobs_pruned, 3);
    let lines = |subject| history(&world, subject, Period::ALL).unwrap();
    let actions = |lines: &[HistoryLine]| lines.iter().map(|line| line.action).collect::<Vec<_>>().join(" ");

    let of_victim = lines(HistorySubject::Job(JobOrArray::Job(victim)));
    assert_eq!(actions(&of_victim), "submitted leased configured preempted");
    assert_eq!((&*of_victim[0].who, of_victim[0].time), ("bob", Time(HOUR)));
    assert_eq!((&*of_victim[2].who, &*of_victim[2].detail), ("tester", "maxRetries: 3 to 7"));
    assert_eq!((of_victim[3].for_job, of_victim[3].node.as_deref()), (Some(urgent), Some("n")));
    let of_urgent = lines(HistorySubject::Job(JobOrArray::Job(urgent)));
    assert_eq!((&*actions(&of_urgent), &of_urgent[1]), ("submitted preempted leased succeeded", &of_victim[3]));

    let of_queue = lines(HistorySubject::Queue("a".into()));
    assert_eq!(
        actions(&of_queue),
        "queue-created submitted leased submitted leased configured preempted cancelled queue-changed"
    );
    assert_eq!((of_queue[7].job, &*of_queue[8].detail), (Some(long), "priorityFactor: 1.0 to 2.0"));
    assert_eq!(lines(HistorySubject::JobSet { queue: "a".into(), job_set: "set".into() }), of_queue[1..]);

    let node = || HistorySubject::Node { name: "n".into(), executor: None };
    assert_eq!(
        actions(&lines(node())),
        "node-added leased leased configured preempted leased succeeded leased cancelled executor-cordoned"
    );
    assert_eq!(actions(&history(&world, node(), hours(3, 4)).unwrap()), "succeeded leased cancelled");
    assert!(matches!(history(&world, HistorySubject::Queue("c".into()), Period::ALL), Err(Error::Unknown(_))));
}
