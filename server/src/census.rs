//! Finds out which format levels the live replicas know, before the journal's level is raised.
//!
//! Replicas keep no list of each other, so the one that is asked appends a `LevelQuery`, and every replica that folds it
//! appends a `LevelReport`. That reaches each role without a connection between replicas, and costs nothing meanwhile.
//! Whoever leads a duty or serves an executor must answer, since its silence shows that it is down or too old.
//!
//! Release 0.1.0 answers nothing. Beyond its duties and executors, it shows only in what it writes during the census: a
//! record, or a question on the leaders' topic, that lacks its writer's level.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use muster_api::Census;
use muster_ingester::{Contact, Error, Journal, NEWEST_LEVEL, Snapshot};
use muster_log::Entry;
use muster_log::kafka::{Cluster, Subscriber, Topic, assign};
use muster_model::Position;
use muster_proto::v1::{Envelope, LevelQuery, LevelReport, Record, ReplicaLevel, RollCall, claim::Duty, record::Body};
use prost::Message as _;
use rdkafka::{Message as _, Offset};

/// It listens at least so long, in which a replica that stands by asks for its leaders many times.
const SHORTEST: Duration = Duration::from_secs(3);
/// And at most so long for one that must answer.
const LONGEST: Duration = Duration::from_secs(6);
const POLL: Duration = Duration::from_millis(50);

const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// Answers each query from now on.
pub fn answer(journal: Journal, address: String) -> impl Future<Output = ()> {
    let mut queries = journal.watch_level_queries();
    async move {
        while queries.changed().await.is_ok() {
            let report = LevelReport { address: address.clone(), release: RELEASE.into() };
            if let Err(error) = journal.write(Body::LevelReport(report)).await {
                tracing::warn!("this replica could not say which levels it knows: {error}");
            }
        }
    }
}

/// `cluster` is absent on the embedded log, which has no other replica.
pub async fn take(journal: Journal, cluster: Option<Cluster>, address: String) -> Result<Census, Error> {
    let Some(cluster) = cluster else {
        let own = ReplicaLevel { address, release: RELEASE.into(), newest_level: NEWEST_LEVEL };
        return Ok(Census { replicas: vec![own], silent: Vec::new() });
    };
    let (asked_at, _) = journal.write(Body::LevelQuery(LevelQuery {})).await?;
    tokio::task::spawn_blocking(move || listen(&journal, &cluster, asked_at)).await.unwrap_or(Err(Error::Stopping))
}

fn listen(journal: &Journal, cluster: &Cluster, asked_at: Position) -> Result<Census, Error> {
    let roll_calls = cluster.subscriber(&[("fetch.wait.max.ms", "50")])?;
    assign(&roll_calls, &cluster.name(Topic::Leaders), 0, Offset::End)?;
    let (mut records, mut heard, start) = (journal.log().read_after(asked_at)?, Heard::default(), Instant::now());
    loop {
        records.next_batch(POLL)?.iter().for_each(|entry| heard.note_record(entry));
        heard.note_roll_calls(&roll_calls);
        if start.elapsed() >= SHORTEST {
            let missing = heard.missing(&journal.snapshot())?;
            if missing.is_empty() || start.elapsed() >= LONGEST {
                return Ok(heard.into_census(missing));
            }
        }
    }
}

#[derive(Default)]
struct Heard {
    /// By address.
    reports: BTreeMap<String, ReplicaLevel>,
    /// The latest record that release 0.1.0 wrote, and whether one of its replicas has asked for the leaders.
    old_record: Option<Position>,
    has_old_standby: bool,
}

impl Heard {
    fn note_record(&mut self, entry: &Entry) {
        let Ok(Envelope { level: 1.., writer_level, .. }) = Envelope::decode(&entry.bytes[..]) else { return };
        if writer_level == 0 {
            self.old_record = Some(entry.position);
        } else if Record::kind_of(&entry.bytes) == "levelReport"
            && let Ok(Record { body: Some(Body::LevelReport(report)), .. }) = Record::decode(&entry.bytes[..])
        {
            let LevelReport { address, release } = report;
            self.reports.insert(address.clone(), ReplicaLevel { address, release, newest_level: writer_level });
        }
    }

    fn note_roll_calls(&mut self, subscriber: &Subscriber) {
        while let Some(Ok(message)) = subscriber.poll(Duration::ZERO) {
            let call = RollCall::decode(message.payload().unwrap_or_default()).unwrap_or_default();
            self.has_old_standby |= !call.asked_for.is_empty() && call.speaker_level == 0;
        }
    }

    /// By address, what each replica does that must answer and has not.
    fn missing(&self, state: &Snapshot) -> Result<BTreeMap<String, BTreeSet<String>>, Error> {
        let leads = Duty::ALL.into_iter().map(|duty| (duty, state.progress.lead(duty)));
        let leads = leads.map(|(duty, lead)| (lead.address.to_string(), format!("leads as {}", duty.name())));
        let executors = state.executors()?.into_iter().filter(|(_, executor)| executor.contact == Contact::Live);
        let executors = executors.map(|(_, executor)| (executor.address, "serves executors".to_owned()));
        let mut missing = BTreeMap::<_, BTreeSet<_>>::new();
        for (address, task) in leads.chain(executors) {
            if !address.is_empty() && !self.reports.contains_key(&address) {
                missing.entry(address).or_default().insert(task);
            }
        }
        Ok(missing)
    }

    fn into_census(self, missing: BTreeMap<String, BTreeSet<String>>) -> Census {
        let describe = |(address, tasks): (String, BTreeSet<String>)| {
            let tasks = Vec::from_iter(tasks).join(" and ");
            format!("{address}, which {tasks}, did not answer, so it is down or runs release 0.1.0")
        };
        let mut silent: Vec<_> = missing.into_iter().map(describe).collect();
        if self.has_old_standby {
            silent.push("a replica that stands by runs release 0.1.0, which does not give its address".into());
        }
        if let Some(position) = self.old_record.filter(|_| silent.is_empty()) {
            silent.push(format!("the replica that wrote record {position} runs release 0.1.0"));
        }
        Census { replicas: self.reports.into_values().collect(), silent }
    }
}
