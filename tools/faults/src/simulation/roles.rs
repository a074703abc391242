//! The work that a simulated replica does while it leads: as the scheduler and the publisher. `intake.rs` has the
//! third role.
//!
//! Each role runs the server's real code, one step at a time, so that faults and other writers' records fall between
//! the steps. As in a server, a role drops what it has in memory when a write fails, and starts again from the state.

use anyhow::Result;
use muster_client::Event;
use muster_control::{Leader, LeaderAction, retention};
use muster_ingester::FoldedBatch;
use muster_proto::api::EventStreamMessage;
use muster_proto::v1::record::Body;
use muster_proto::v1::{Published, Tick};
use muster_query::events::{EventTail, TailItem};
use muster_query::receipts::AddressedReceipt;
use prost::Message;
use rand::prelude::*;

use super::environment::Environment;
use super::local_journal::{LocalJournal, SentRecord};
use super::setup::Safeguard;
use crate::observations::KeyedReceipt;

/// How often, in milliseconds, the scheduler looks for jobs to prune, and the publisher records how far it is.
const PRUNE_INTERVAL: i64 = 2000;
const PUBLISHED_INTERVAL: i64 = 3000;

/// Whether a replica may do a role's work in this step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RoleStatus {
    StandingBy,
    /// It leads, and may go on with the work. It may not start, since it has not folded the whole journal.
    LeadingBehind,
    LeadingCaughtUp,
}

/// Writes the records of a real `Leader`, and prunes.
#[derive(Default)]
pub struct SchedulerRole {
    leader: Option<Leader>,
    pending: Vec<SentRecord>,
}

impl SchedulerRole {
    /// Makes the next step start from the state.
    pub fn begin_term(&mut self) {
        self.leader = None;
    }

    pub fn follow(&mut self, folded: &FoldedBatch) -> Result<()> {
        if let Some(leader) = &mut self.leader {
            leader.follow(&folded.changes, folded.snapshot.clone())?;
        }
        Ok(())
    }

    /// One turn of the control loop. The next turn waits until this one's records have been folded.
    pub fn step(&mut self, env: &mut Environment, journal: &LocalJournal, status: RoleStatus) -> Result<()> {
        if !journal.retain_pending(&mut self.pending, env.now) || status == RoleStatus::StandingBy {
            *self = Self::default();
        }
        let state = journal.state();
        if self.leader.is_none() && status == RoleStatus::LeadingCaughtUp {
            self.leader = Some(Leader::new(state.progress.epoch, state.clone())?);
        }
        let Some(leader) = self.leader.as_mut().filter(|_| self.pending.is_empty()) else { return Ok(()) };
        let records = match leader.next_action()? {
            LeaderAction::Write(records) => records,
            LeaderAction::Wait(Some(wake_at)) if wake_at <= env.now => vec![Body::Tick(Tick::default())],
            LeaderAction::Wait(_) if env.now.0 % PRUNE_INTERVAL == 0 => {
                let Some(prune) = retention::due(state, state.progress.time, true)? else { return Ok(()) };
                env.count("prune");
                vec![Body::Prune(prune)]
            }
            LeaderAction::Wait(_) => return Ok(()),
        };
        for record in records {
            self.pending.push(journal.write(env, record));
        }
        Ok(())
    }
}

/// Hands events and receipts to the consumers, in Kafka transactions.
#[derive(Default)]
pub struct PublisherRole {
    tail: Option<EventTail>,
    /// What Kafka's producer epoch was when this publisher started.
    producer_epoch: u32,
}

impl PublisherRole {
    /// Makes the next step start from the committed cursor.
    pub fn begin_term(&mut self) {
        self.tail = None;
    }

    /// Writes one transaction of only a few items, so that cursors fall inside records too.
    pub fn step(&mut self, env: &mut Environment, journal: &LocalJournal, status: RoleStatus) -> Result<()> {
        if status == RoleStatus::StandingBy || !env.is_log_up() {
            self.tail = None;
        }
        if self.tail.is_none() && status == RoleStatus::LeadingCaughtUp {
            env.kafka.producer_epoch += 1;
            self.producer_epoch = env.kafka.producer_epoch;
            self.tail = Some(EventTail::new(env.kafka.publisher_cursor));
        }
        // The tail is put back only if the transaction commits.
        let Some(mut tail) = self.tail.take() else { return Ok(()) };
        let state = journal.state();
        let mut events = Vec::new();
        let mut receipts = Vec::new();
        let mut reader = tail.read(state);
        for _ in 0..env.random.random_range(1..16) {
            match reader.next_item()? {
                Some(TailItem::Events { events: more, .. }) => {
                    for event in more {
                        events.push(Event(EventStreamMessage::decode(event.encoded)?));
                    }
                }
                Some(TailItem::Receipts(_, more)) => {
                    for AddressedReceipt { receipt, key, .. } in more {
                        receipts.push(KeyedReceipt { key: String::from_utf8(key.unwrap_or_default())?, receipt });
                    }
                }
                None => break,
            }
        }
        drop(reader);

        if self.producer_epoch != env.kafka.producer_epoch && !env.lacks(Safeguard::Transaction) {
            env.count("fenced transaction");
        } else if !env.strikes("aborted transaction", 0.02) {
            env.observations.events.extend(events);
            env.observations.receipts.extend(receipts);
            env.kafka.publisher_cursor = tail.position();
            if env.now.0 % PUBLISHED_INTERVAL == 0 && state.progress.published < env.kafka.last_position_with_events {
                journal.write(env, Body::Published(Published { through: tail.position().completed_through() }));
            }
            self.tail = Some(tail);
        }
        Ok(())
    }
}
