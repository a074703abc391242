//! The publisher writes every event and every receipt to its Kafka topic exactly once.
//!
//! An *event* tells consumers that something has happened to a job, such as that it was queued, leased or has
//! succeeded. A *receipt* answers a message from a submit topic with its jobs' ids, or with the reason for its refusal.
//!
//! When a record of the journal is applied to the state, it leaves an entry in the state's *outbox*. [`lead`] follows
//! the outbox in a loop:
//!
//! 1. Read the next events and receipts, in the order of the journal, and make their messages. After a job set's latest
//!    event comes a message with the set's *progress*.
//! 2. Hand them to a second thread, which sends them in a Kafka transaction, together with the *cursor*. That says how
//!    far the publisher has come. So either both are committed or neither, and a publisher that takes over goes on at
//!    exactly the right place.
//! 3. Now and then append a `Published` record, which allows the state to prune what is out.
//!
//! The state may already have pruned what the publisher needs, above all when an operator asks for a *refill* of the
//! events topic from an earlier position. The publisher then replays that part of the journal into a state of its own.
//!
//! `place.rs` knows how far the publisher is, `messages.rs` makes the messages, `sender.rs` runs the transactions, and
//! [`cursor`] reads the cursor back.

pub mod cursor;
mod destinations;
mod messages;
mod pacing;
mod place;
mod producer;
mod sender;
mod shortening;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use muster_control::retention;
use muster_ingester::{Error, Journal, Progress, Snapshot};
use muster_log::Log;
use muster_log::kafka::KafkaCluster;
use muster_model::Position;
use muster_model::config::EventFormat;
use muster_model::job::JobState;
use muster_model::privacy::TrustedViewer;
use muster_proto::v1::claim::Duty;
use muster_proto::v1::record::Body;
use muster_proto::v1::{KafkaTopics, Published};
use muster_query::events::{EventTail, TailItem, TailPosition};
use muster_replay::{CheckpointStore, Error as ReplayError, Replayer, Until};

use self::destinations::TargetTopics;
use self::messages::JobSetMessages;
use self::pacing::PublisherOutlook;
use self::place::PublishedMarks;
use self::producer::TransactionalProducer;
use self::sender::{MessageBatch, MessageSender};

/// After this long, the publisher lets its thread's other work run, such as the heartbeat for the watchdog.
const LONGEST_STEP: Duration = Duration::from_millis(100);

/// Runs the publisher on the replica that leads it in `epoch`, until another replica has taken over. For the health
/// report, it keeps in `reached` the position through which all is published. It blocks its thread.
pub async fn lead(
    journal: &Journal,
    kafka: &KafkaCluster,
    checkpoints: Option<&CheckpointStore>,
    epoch: Position,
    reached: &AtomicU64,
) -> Result<(), Error> {
    let log = &**journal.log();
    let mut publisher = Publisher::resume(journal, kafka).await?;
    let mut last_recorded_at = Instant::now();
    let mut unfinished_state = None;
    loop {
        let latest = journal.snapshot();
        if latest.progress.leadership(Duty::Publisher).epoch != epoch {
            return Ok(());
        }
        // Each state is published to its end, since only there do job sets' counts agree with their events.
        let state = unfinished_state.take().unwrap_or_else(|| latest.clone());
        let has_reached_end = publisher.publish_next(&state, &latest, log, checkpoints)?;
        unfinished_state = Some(state).filter(|_| !has_reached_end && publisher.replay.is_none());

        let through = publisher.sender.committed_through()?;
        reached.store(through, Ordering::Relaxed);
        let next_record_at = last_recorded_at + retention::interval(&latest);
        let is_record_due = Instant::now() >= next_record_at;
        if is_record_due && latest.has_outbox_entries_within(latest.progress.published, through)? {
            journal.write(Body::Published(Published { through })).await?;
            last_recorded_at = Instant::now();
        } else if has_reached_end {
            drop(latest);
            tokio::select! {
                newer_state = journal.wait_for_position(publisher.read_through() + 1) => drop(newer_state?),
                committed = publisher.sender.wait_for_commit() => committed?,
                () = tokio::time::sleep_until(next_record_at.into()), if !is_record_due => {}
            }
        } else {
            tokio::task::yield_now().await;
        }
    }
}

struct Publisher {
    topics: TargetTopics,
    sender: MessageSender,
    /// Reads the outbox, and knows the next event or receipt to publish.
    tail: EventTail,
    marks: PublishedMarks,
    /// A state of the publisher's own, for as long as it needs events that the replica's state has pruned.
    replay: Option<Replayer>,
}

impl Publisher {
    /// Fences every earlier publisher, and goes on from the cursor that the last one has committed.
    async fn resume(journal: &Journal, kafka: &KafkaCluster) -> Result<Self, Error> {
        let topics = TargetTopics::open(kafka)?;
        let cursor_key = cursor::key(&journal.snapshot().progress);
        let producer = TransactionalProducer::open(kafka, cursor_key.clone())?;
        let cursor = cursor::read(kafka, &topics.admin, &cursor_key)?;
        let state = journal.catch_up().await?;
        let (start, marks) = PublishedMarks::resume(cursor, &**journal.log(), &state.progress)?;
        let sender = MessageSender::start(producer, start.completed_through())?;
        Ok(Self { topics, sender, tail: EventTail::new(start), marks, replay: None })
    }

    /// Returns the last record all of whose messages have been handed to the sender.
    fn read_through(&self) -> Position {
        self.tail.position().completed_through()
    }

    /// Publishes for a moment, and returns whether that has reached the end of `state`. The settings and any request for
    /// a refill are taken from the `latest` state.
    fn publish_next(
        &mut self,
        state: &Snapshot,
        latest: &Snapshot,
        log: &dyn Log,
        checkpoints: Option<&CheckpointStore>,
    ) -> Result<bool, Error> {
        self.begin_refill_if_asked(&latest.progress)?;
        let no_settings = KafkaTopics::default();
        let settings = latest.config.as_ref().and_then(|config| config.kafka.as_ref()).unwrap_or(&no_settings);
        if !self.tail.can_read(state) {
            self.publish_pruned(log, checkpoints, settings)?;
            return Ok(false);
        }
        self.replay = None;
        Ok(self.read_through() >= state.progress.position || self.publish_from(state, settings, false)?)
    }

    /// Hands the next messages to the sender, and returns whether `state` has no more.
    fn publish_from(&mut self, state: &Snapshot, settings: &KafkaTopics, is_replayed: bool) -> Result<bool, Error> {
        let Self { topics, sender, tail, marks, .. } = self;
        // Without a viewer, the events have no private values.
        tail.viewer = settings.events_include_environment_values().then(|| Arc::new(TrustedViewer) as _);
        let format = EventFormat::of(settings).unwrap_or(EventFormat::Protobuf);
        let stop_at = Instant::now() + LONGEST_STEP;
        let mut reader = tail.read(state);
        let mut batch = MessageBatch::default();
        let mut event_count = 0;
        let is_at_end = loop {
            match reader.next_item()? {
                None => break true,
                Some(TailItem::Receipts(position, receipts)) if position > marks.receipts_through => {
                    for receipt in receipts {
                        let topic = topics.for_receipts(settings, &receipt.receipt.topic)?;
                        batch.push(messages::receipt(topic, receipt));
                    }
                    marks.receipts_through = position;
                }
                Some(TailItem::Receipts(..)) => {}
                Some(TailItem::Events { queue, job_set, events, progress }) => {
                    let of_set = JobSetMessages::new(&queue, &job_set, format);
                    let topic = topics.for_events(settings, &queue)?;
                    event_count += events.len() as u64;
                    for event in events {
                        let id = state.progress.public_id(event.place.next);
                        let is_refilled = marks.was_published(event.place);
                        batch.push(of_set.event(topic.clone(), event, id, is_refilled));
                    }
                    // A refill from an old state would put an old count in place of the set's latest.
                    let is_outdated = is_replayed && !marks.is_past_refill(reader.position());
                    if let Some(progress) = progress.filter(|_| !is_outdated) {
                        batch.push_progress(of_set.progress(topics.for_job_sets(settings, &queue)?, &progress));
                    }
                }
            }
            if batch.is_full() {
                if Instant::now() >= stop_at {
                    break false;
                }
                let cursor = marks.cursor(reader.position(), &state.progress);
                sender.send(std::mem::take(&mut batch), cursor, PublisherOutlook::MoreFollows)?;
            }
        };
        metrics::counter!("muster_events_published_total").increment(event_count);
        let outlook = match (is_at_end, state.progress.jobs.in_state(JobState::Queued)) {
            (false, _) => PublisherOutlook::MoreFollows,
            (true, 0) => PublisherOutlook::NothingExpected,
            (true, _) => PublisherOutlook::LeasesMayFollow,
        };
        sender.send(batch, marks.cursor(reader.position(), &state.progress), outlook)?;
        Ok(is_at_end)
    }

    /// Goes back if an operator has asked for a refill that has not been begun. A refill never skips forward.
    fn begin_refill_if_asked(&mut self, progress: &Progress) -> Result<(), Error> {
        let (asked_at, refill_after) = progress.refill;
        if !self.marks.begin_refill(asked_at, self.tail.position()) {
            return Ok(());
        }
        if refill_after <= self.read_through() {
            self.tail = EventTail::new(TailPosition::after(refill_after));
        }
        self.replay = None;
        let mut batch = MessageBatch::default();
        batch.must_commit = true;
        let cursor = self.marks.cursor(self.tail.position(), progress);
        Ok(self.sender.send(batch, cursor, PublisherOutlook::NothingExpected)?)
    }

    /// Takes one step through records whose events the replica's state no longer has, by replaying them from the
    /// nearest checkpoint.
    fn publish_pruned(
        &mut self,
        log: &dyn Log,
        checkpoints: Option<&CheckpointStore>,
        settings: &KafkaTopics,
    ) -> Result<(), Error> {
        // The replayed state is not the replica's own, so its failures must not stop the replica.
        let retry_later = |error: ReplayError| Error::Unusable(format!("cannot fold pruned records again: {error}"));
        let mut replay = match self.replay.take() {
            Some(replay) => replay,
            None => Replayer::near(log, checkpoints, Until::Position(self.read_through())).map_err(retry_later)?,
        };
        if !self.tail.can_read(replay.state()) {
            let pruned = replay.state().progress.pruned_through;
            tracing::warn!(
                "the events up to position {pruned} are from before the journal began, and are not published"
            );
            self.tail = EventTail::new(TailPosition::after(pruned));
        } else if self.publish_from(replay.state(), settings, true)? {
            replay.end = log.end()?;
            replay.advance(Until::End).map_err(retry_later)?;
        }
        self.replay = Some(replay);
        Ok(())
    }
}
