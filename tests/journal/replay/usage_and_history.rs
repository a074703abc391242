//! What `muster usage` and `muster history` say of one small afternoon.

use muster_index::Error;
use muster_ingester::encode_record;
use muster_model::{JobId, Time};
use muster_proto::api::JobSubmitRequestItem;
use muster_proto::v1::record::Body;
use muster_proto::v1::{self, GetHistoryRequest, GetUsageRequest, HistoryLine};
use muster_query::history::history;
use muster_query::past::{Viewer, usage};

use super::index_of;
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

fn hour(hours: i64) -> String {
    Time(hours * HOUR).to_exact_text()
}

#[test]
fn usage_equals_what_was_worked_out_by_hand() {
    let index = index_of(&afternoon().0);
    let ask = |request: &GetUsageRequest| index.read(|view| usage(view, &Viewer::unlimited(), request));
    let rows = |request: GetUsageRequest| {
        let rows = ask(&request).unwrap().rows.into_iter();
        rows.map(|row| {
            format!("{}{}{} {} {} {}", row.queue, row.user, row.job_set, row.resource, row.hours, row.lost_hours)
        })
        .collect::<Vec<_>>()
    };
    let by_queue = GetUsageRequest { by_queue: true, ..Default::default() };
    let by_user = GetUsageRequest { by_user: true, ..Default::default() };
    let hours = |since, until| GetUsageRequest { since: hour(since), until: hour(until), ..by_queue.clone() };
    // a: 1 x 4 kept and 3 x 1.5 lost. b: 2 x 0.5 + 1 x 2.
    assert_eq!(rows(by_queue.clone()), ["a cpu 4 4.5", "a memory 8 1.5", "b cpu 3 0", "b memory 4 0"]);
    assert_eq!(rows(by_user), ["ann cpu 6 0", "ann memory 10 0", "bob cpu 1 4.5", "bob memory 2 1.5"]);
    // The victim's first hour is lost too, although it was preempted only in the next period.
    assert_eq!(rows(hours(0, 2)), ["a cpu 2 3", "a memory 4 1"]);
    assert_eq!(rows(hours(2, 9)), ["a cpu 2 1.5", "a memory 4 0.5", "b cpu 3 0", "b memory 4 0"]);
    assert_eq!(rows(GetUsageRequest { by_job_set: true, ..hours(4, 5) }), ["bset cpu 1 0", "bset memory 1 0"]);
    assert!(ask(&hours(3, 2)).unwrap_err().to_string().contains("ends before"));
}

#[test]
fn a_history_says_who_did_what_although_the_jobs_were_pruned() {
    let (world, [long, victim, urgent, _]) = afternoon();
    assert_eq!(world.state().progress.jobs_pruned, 3);
    let index = index_of(&world);
    let ask = |request| index.read(|view| history(view, &Viewer::unlimited(), &request));
    let lines = |request| ask(request).unwrap().lines;
    let actions = |lines: &[HistoryLine]| lines.iter().map(|line| &*line.action).collect::<Vec<_>>().join(" ");
    let of_job = |job: JobId| GetHistoryRequest { job: job.text(), ..Default::default() };

    let of_victim = lines(of_job(victim));
    assert_eq!(actions(&of_victim), "submitted leased configured preempted");
    assert_eq!((&*of_victim[0].who, of_victim[0].time), ("bob", Some(Time(HOUR).into())));
    assert_eq!(of_victim[1].detail, "on free room, when its queue's turn came");
    assert_eq!((&*of_victim[2].who, &*of_victim[2].detail), ("tester", "maxRetries: 3 to 7"));
    assert_eq!((&*of_victim[3].for_job, &*of_victim[3].node), (&*urgent.text(), "n"));
    let of_urgent = lines(of_job(urgent));
    assert_eq!((&*actions(&of_urgent), &of_urgent[1]), ("submitted preempted leased succeeded", &of_victim[3]));

    let queue = |name: &str| GetHistoryRequest { queue: name.into(), ..Default::default() };
    let of_queue = lines(queue("a"));
    assert_eq!(
        actions(&of_queue),
        "queue-created submitted leased submitted leased configured preempted cancelled queue-changed"
    );
    assert_eq!((&*of_queue[7].job, &*of_queue[8].detail), (&*long.text(), "priorityFactor: 1.0 to 2.0"));
    assert_eq!(lines(GetHistoryRequest { job_set: "set".into(), ..queue("a") }), of_queue[1..]);

    let node = GetHistoryRequest { node: "n".into(), ..Default::default() };
    assert_eq!(
        actions(&lines(node.clone())),
        "node-added leased leased configured preempted leased succeeded leased cancelled executor-cordoned"
    );
    assert_eq!(
        actions(&lines(GetHistoryRequest { since: hour(3), until: hour(4), ..node })),
        "succeeded leased cancelled"
    );

    let user = |name: &str| GetHistoryRequest { user: name.into(), ..Default::default() };
    assert_eq!(actions(&lines(user("bob"))), "submitted leased submitted preempted leased succeeded");
    assert!(actions(&lines(user("tester"))).ends_with("cancelled queue-changed executor-cordoned"));
    for unknown in [queue("c"), user("cy"), of_job(JobId(long.0 + 1))] {
        assert!(matches!(ask(unknown), Err(Error::Journal(muster_replay::Error::Unknown(_)))));
    }
}
