//! What every log must do, run on both. The Kafka half needs `scripts/kafka.sh with`, and has `on_kafka` in its names
//! so that `make check` can leave it out.

use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use futures_executor::block_on;
use futures_util::future::try_join_all;
use muster_log::kafka::KafkaSettings;
use muster_log::{
    AccessMode, BaseCheckpoint, Completeness, Error, Log, LogEntry, LogLocation, LogReader, MAX_RECORD_BYTES,
};
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use tempfile::TempDir;

/// A fresh location for one test, at which there is no log yet.
struct TestLocation {
    location: LogLocation,
    data: TempDir,
}

fn brokers() -> String {
    std::env::var("MUSTER_KAFKA").expect("no broker: run the tests under scripts/kafka.sh with")
}

impl TestLocation {
    fn embedded() -> Self {
        Self { location: LogLocation::Embedded, data: TempDir::new().unwrap() }
    }

    fn kafka() -> Self {
        Self {
            location: LogLocation::Kafka { brokers: brokers(), prefix: uuid::Uuid::now_v7().to_string() },
            ..Self::embedded()
        }
    }

    fn open(&self, access: AccessMode) -> Result<Arc<dyn Log>, Error> {
        self.location.open(self.data.path(), access)
    }

    fn writable(&self) -> Arc<dyn Log> {
        self.open(AccessMode::Write).unwrap()
    }
}

fn record(number: u64) -> Bytes {
    number.to_string().into()
}

fn append_all(log: &dyn Log, numbers: std::ops::RangeInclusive<u64>) -> Vec<u64> {
    block_on(try_join_all(numbers.map(|number| log.append(record(number))))).unwrap()
}

/// Reads until it has at least `count` records.
fn read(reader: &mut dyn LogReader, count: usize) -> Vec<LogEntry> {
    let mut entries = Vec::new();
    while entries.len() < count {
        let batch = reader.next_batch(Duration::from_secs(60)).unwrap();
        assert!(!batch.is_empty(), "the log gave {} of {count} records", entries.len());
        entries.extend(batch);
    }
    entries
}

fn records_take_their_positions_in_the_order_of_the_calls(place: TestLocation) {
    let log = place.writable();
    assert_eq!(log.end().unwrap(), 0);
    // These are more records than the embedded log keeps in memory.
    assert_eq!(append_all(&*log, 1..=6000), (1..=6000).collect::<Vec<_>>());
    assert_eq!(log.end().unwrap(), 6000);
    for after in [0, 1, 3000, 5999] {
        let entries = read(&mut *log.read_after(after).unwrap(), (6000 - after) as usize);
        let expected = (after + 1..=6000).map(|position| (position, record(position)));
        assert!(entries.into_iter().map(|entry| (entry.position, entry.bytes)).eq(expected));
    }
}

fn a_reader_at_the_end_waits_for_the_next_record(place: TestLocation) {
    let log = place.writable();
    let mut reader = log.read_after(0).unwrap();
    assert_eq!(reader.next_batch(Duration::from_millis(50)).unwrap(), []);
    let waiting = std::thread::spawn(move || read(&mut *reader, 1));
    // An append that is never awaited still lands.
    drop(log.append(record(1)));
    let entry = waiting.join().unwrap().remove(0);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
    assert_eq!(entry.bytes, record(1));
    assert!((now - 600_000..=now).contains(&entry.time));
}

fn a_log_that_is_opened_again_has_the_same_entries(place: TestLocation) {
    let log = place.writable();
    append_all(&*log, 1..=3);
    let before = read(&mut *log.read_after(0).unwrap(), 3);
    drop(log);
    let log = place.writable();
    assert_eq!(append_all(&*log, 4..=4), [4]);
    assert_eq!(read(&mut *log.read_after(0).unwrap(), 4)[..3], before);
}

fn the_largest_record_passes_and_a_larger_one_is_refused(place: TestLocation) {
    let log = place.writable();
    // A simple random generator gives bytes that do not compress.
    let states =
        std::iter::successors(Some(1_u64), |state| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1)));
    let noise: Bytes = states.map(|state| (state >> 56) as u8).take(MAX_RECORD_BYTES + 1).collect();
    assert!(matches!(block_on(log.append(noise.clone())), Err(Error::TooLarge { .. })));
    assert_eq!(block_on(log.append(noise.slice(1..))).unwrap(), 1);
    assert_eq!(block_on(log.append(Bytes::new())).unwrap(), 2);
    let entries = read(&mut *log.read_after(0).unwrap(), 2);
    assert!(entries[0].bytes == noise[1..] && entries[1].bytes.is_empty());
}

fn reading_works_beside_a_writer_and_creates_nothing(place: TestLocation) {
    for _ in 0..2 {
        for access in [AccessMode::Read, AccessMode::Append] {
            assert!(matches!(place.open(access), Err(Error::Absent(_))));
        }
    }
    let writer = place.writable();
    append_all(&*writer, 1..=2);
    let log = place.open(AccessMode::Read).unwrap();
    let mut reader = log.read_after(0).unwrap();
    assert_eq!(read(&mut *reader, 2).len(), 2);
    append_all(&*writer, 3..=3);
    assert_eq!(read(&mut *reader, 1)[0].bytes, record(3));
    assert!(matches!(block_on(log.append(record(4))), Err(Error::Unusable(_))));
    assert_eq!(log.end().unwrap(), 3);
}

fn a_copy_keeps_positions_times_and_its_checkpoint_and_opens_only_when_whole(place: TestLocation) {
    let checkpoint: Vec<u8> = (0..2_500_000_u32).map(|index| (index % 251) as u8).collect();
    let entries: Vec<_> =
        (41..=44).map(|position| LogEntry { position, time: position as i64, bytes: record(position) }).collect();
    let begin = || {
        let checkpoint = BaseCheckpoint { position: 40, bytes: &mut &checkpoint[..], length: checkpoint.len() as u64 };
        place.location.begin_copy(
            place.data.path(),
            &KafkaSettings::default(),
            Some(checkpoint),
            44,
            Completeness::Whole,
        )
    };
    let mut copy = begin().unwrap();
    copy.write(&entries[..3]).unwrap();
    assert!(place.open(AccessMode::Read).err().unwrap().to_string().contains("unfinished copy"));
    copy.write(&entries[3..]).unwrap();
    drop(copy);
    assert!(begin().err().unwrap().to_string().contains("not empty"));

    let log = place.writable();
    let mut read_back = Vec::new();
    assert_eq!(log.base(), 40);
    assert_eq!(log.end().unwrap(), 44);
    assert_eq!(append_all(&*log, 45..=45), [45]);
    log.base_checkpoint().unwrap().read_to_end(&mut read_back).unwrap();
    assert!(read_back == checkpoint);
    assert_eq!(read(&mut *log.read_after(40).unwrap(), 5)[..4], entries);
    assert!(read(&mut *log.read_after(44).unwrap(), 1)[0].time > 1 << 40);
    assert!(log.read_after(39).err().unwrap().to_string().contains("begins after position 40"));
}

fn a_long_copy_ends_although_it_runs_in_a_task(place: TestLocation) {
    let entries: Vec<_> =
        (1..=1000).map(|position| LogEntry { position, time: 1, bytes: Bytes::from("record") }).collect();
    let (done, ended) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let mut copy = place
                .location
                .begin_copy(place.data.path(), &KafkaSettings::default(), None, 1000, Completeness::Whole)
                .unwrap();
            done.send(copy.write(&entries)).unwrap();
        })
    });
    ended.recv_timeout(Duration::from_secs(120)).unwrap().unwrap();
}

/// Makes two tests of each function: one on the embedded log, and one on Kafka.
macro_rules! on_both {
    ($($test:ident),*) => {
        mod embedded {
            $(#[test] fn $test() { super::$test(super::TestLocation::embedded()) })*
        }
        mod on_kafka {
            $(#[test] fn $test() { super::$test(super::TestLocation::kafka()) })*
        }
    };
}

on_both!(
    a_long_copy_ends_although_it_runs_in_a_task,
    records_take_their_positions_in_the_order_of_the_calls,
    a_reader_at_the_end_waits_for_the_next_record,
    a_log_that_is_opened_again_has_the_same_entries,
    the_largest_record_passes_and_a_larger_one_is_refused,
    reading_works_beside_a_writer_and_creates_nothing,
    a_copy_keeps_positions_times_and_its_checkpoint_and_opens_only_when_whole
);

mod only_on_kafka {
    use super::*;

    #[test]
    fn a_topic_that_could_lose_records_is_refused() {
        let place = TestLocation::kafka();
        let LogLocation::Kafka { prefix, .. } = &place.location else { unreachable!() };
        let admin: AdminClient<_> = ClientConfig::new().set("bootstrap.servers", brokers()).create().unwrap();
        let name = format!("{prefix}.journal");
        let topic = NewTopic::new(&name, 2, TopicReplication::Fixed(1));
        block_on(admin.create_topics([&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
        let refusal = place.open(AccessMode::Write).err().unwrap().to_string();
        for fault in ["2 partitions", "retention.ms", "message.timestamp.type", "flush.messages"] {
            assert!(refusal.contains(fault), "{refusal}");
        }
    }
}
