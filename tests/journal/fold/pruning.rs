//! Pruning takes finished submissions out of the state, with their events. These tests compare what is left with every
//! event that a publisher would have read before.

use std::collections::BTreeSet;

use muster_control::retention;
use muster_ingester::store::keys::Table;
use muster_ingester::{Error, Fold, Snapshot, Store};
use muster_model::{JobId, Time};
use muster_proto::api::EventStreamMessage;
use muster_proto::json::to_json;
use muster_proto::v1;
use muster_proto::v1::claim::Duty;
use muster_proto::v1::record::Body;
use muster_query::events::{EventCursor, EventTail, TailItem, TailPosition};
use prost::Message;
use rand::prelude::*;

use crate::random::{QUEUES, RandomHistory};
use crate::world::{World, cancel, item};

/// The tables that still have rows when every job has been pruned.
const LASTING_TABLES: [Table; 17] = [
    // The configuration is an object, with its own changes and revisions.
    Table::Objects,
    Table::ObjectEvents,
    Table::ConfigRevisions,
    Table::Format,
    Table::Progress,
    Table::Config,
    Table::RecentRecords,
    Table::Queues,
    Table::Nodes,
    Table::Executors,
    Table::RetryPolicies,
    Table::TokenBuckets,
    Table::Usage,
    Table::UserTurns,
    Table::GpuMix,
    Table::Shapes,
    Table::ShapeIds,
];

/// An event that the publisher has read.
struct PublishedEvent {
    queue: String,
    event: EventStreamMessage,
}

fn prune(world: &mut World, through: u64) {
    world.write(Body::Prune(v1::Prune { through })).unwrap();
}

fn job_of(event: &EventStreamMessage) -> JobId {
    let json = to_json(event.message.as_ref().unwrap()).unwrap();
    json.as_object().unwrap().values().next().unwrap()["jobId"].as_str().unwrap().parse().unwrap()
}

fn is_in_job_set(event: &EventStreamMessage, job_set: &str) -> bool {
    let json = to_json(event.message.as_ref().unwrap()).unwrap();
    json.as_object().unwrap().values().all(|fields| fields["jobSetId"] == job_set)
}

/// Reads the events after the bookmark as the publisher does. Each piece is read with a new tail, as if the publisher
/// started again every time.
fn read_new_events(bookmark: &mut TailPosition, state: &Snapshot, published: &mut Vec<PublishedEvent>) {
    loop {
        let mut tail = EventTail::new(*bookmark);
        let piece = tail.read(state).next_item().unwrap();
        *bookmark = tail.position();
        let Some(TailItem::Events { queue, events, .. }) = piece else { return };
        let events = events.into_iter().map(|event| EventStreamMessage::decode(event.encoded).unwrap());
        published.extend(events.map(|event| PublishedEvent { queue: queue.to_string(), event }));
    }
}

/// The tables that have a row, each by the first byte of its keys.
fn tables_in_use(state: &Snapshot) -> BTreeSet<char> {
    let mut tables = BTreeSet::new();
    state.for_each_row(|key, _| tables.extend([char::from(key[0])])).unwrap();
    tables
}

#[test]
fn pruning_takes_finished_jobs_with_all_their_rows_and_nothing_else() {
    for seed in 300..308 {
        let mut history = RandomHistory::new(seed);
        let mut bookmark = TailPosition::after(0);
        let mut published = Vec::new();
        for _ in 0..120 {
            history.disturb();
            history.world.round();
            read_new_events(&mut bookmark, history.world.state(), &mut published);
            if history.random.random_bool(0.2) {
                prune(&mut history.world, history.random.random_range(0..=bookmark.completed_through()));
            }
        }
        let RandomHistory { mut world, jobs, mut random, .. } = history;
        world.check_job_sets();
        let kept: BTreeSet<_> =
            world.state().list_jobs("", "", None, usize::MAX).unwrap().iter().map(|job| job.id).collect();
        let all: BTreeSet<_> = jobs.iter().map(|(_, job)| *job).collect();
        assert_eq!(world.state().progress.jobs_pruned as usize, all.len() - kept.len());
        for queue in QUEUES {
            let in_set = world.state().list_jobs(queue, "set", None, usize::MAX).unwrap();
            let in_set: BTreeSet<_> = in_set.iter().map(|job| job.id).collect();
            let expected = published.iter().filter(|read| read.queue == queue && in_set.contains(&job_of(&read.event)));
            assert!(world.events(queue).iter().eq(expected.map(|read| &read.event)), "seed {seed}");
            world.write(cancel(queue, &Vec::from_iter(kept.clone()))).unwrap();
        }
        // Every job has ended by now, so this prunes them all.
        let end = world.state().progress.position;
        prune(&mut world, end);
        let lasting = LASTING_TABLES.map(|table| char::from(table as u8)).into();
        assert_eq!(tables_in_use(world.state()).difference(&lasting).collect::<String>(), "", "seed {seed}");

        // The same records give the same state in batches of any size.
        let directory = tempfile::tempdir().unwrap();
        let mut rest = &world.entries[..];
        let mut fold = Fold::open(Store::open(directory.path()).unwrap()).unwrap();
        while !rest.is_empty() {
            fold.apply(rest.split_off(..random.random_range(1..60).min(rest.len())).unwrap()).unwrap();
        }
        assert_eq!(fold.snapshot().digest().unwrap(), world.state().digest().unwrap(), "seed {seed}");
    }
}

#[test]
fn a_watch_that_resumes_gets_every_later_event_or_an_error() {
    let mut resumed = 0;
    let mut refused = 0;
    for seed in 400..406 {
        let mut history = RandomHistory::new(seed);
        let mut bookmark = TailPosition::after(0);
        let mut published = Vec::new();
        for _ in 0..60 {
            history.disturb();
            history.world.round();
            read_new_events(&mut bookmark, history.world.state(), &mut published);
        }
        prune(
            &mut history.world,
            history.random.random_range(bookmark.completed_through() / 2..bookmark.completed_through()),
        );
        let state = history.world.state();
        for queue in QUEUES {
            let all: Vec<_> = published
                .iter()
                .filter(|read| read.queue == queue && is_in_job_set(&read.event, "set"))
                .map(|read| &read.event)
                .collect();
            for (index, last) in all.iter().enumerate().step_by(3) {
                let mut cursor = EventCursor::new(queue.into(), "set".into(), last.id.parse().ok());
                match cursor.read(state, u64::MAX, usize::MAX) {
                    Ok(rest) => {
                        assert!(rest.iter().eq(all[index + 1..].iter().copied()), "seed {seed}, after {}", last.id);
                        resumed += 1;
                    }
                    Err(error) => refused += usize::from(matches!(error, Error::Pruned(_))),
                }
            }
        }
    }
    assert!(resumed > 50 && refused > 50, "{resumed} watches went on and {refused} were refused");
}

#[test]
fn nothing_is_pruned_before_its_time_or_before_it_is_published() {
    let mut world = World::new("finishedJobRetentionSeconds: 10");
    world.write(Body::Claim(v1::Claim { duty: Duty::Publisher.into(), ..Default::default() })).unwrap();
    let jobs = world.submit("q", vec![item("", "")]);
    world.clock = 5000;
    world.write(cancel("q", &jobs)).unwrap();
    let ended = world.state().progress.position;
    let due = |world: &World, now| retention::due(world.state(), Time(now), true).unwrap().map(|prune| prune.through);
    assert_eq!(due(&world, 99_000), None);
    world.write(Body::Published(v1::Published { through: ended })).unwrap();
    assert_eq!([due(&world, 14_999), due(&world, 15_000)], [Some(ended - 1), Some(ended)]);
    prune(&mut world, ended - 1);
    assert_eq!(world.event_kinds("q"), "submitted queued cancelling cancelled");
}
