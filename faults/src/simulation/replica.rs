//! A replica with every role. It crashes, pauses, lags, and claims leads that are not vacant.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use muster_client::Event;
use muster_ingester::events::{Piece, Tail};
use muster_ingester::leader::{Leader, Step};
use muster_ingester::{Author, Fold, Image, Snapshot, Store, Verdict, retention};
use muster_model::{Position, RecordId, Time, admission};
use muster_proto::v1::{Claim, Mark, Published, Receipt, RefusedMessage, Source, Tick, claim::Duty, record::Body};
use rand::prelude::*;
use tempfile::TempDir;

use super::network::PARTITIONS;
use super::{Fence, World};

const TOPIC: &str = "submit";

/// After this a writer gives up on its record, which may still land.
const WRITE_PATIENCE: i64 = 1000;

pub struct Replica {
    index: usize,

    /// Absent only while it is being opened again.
    fold: Option<Fold>,
    checkpoint: Option<Vec<u8>>,
    frozen_until: Time,
    /// It has crashed or is paused.
    is_down: bool,
    verdicts: BTreeMap<RecordId, Verdict>,
    /// By duty.
    epochs: [Position; 3],
    claims: [Option<Write>; 3],
    leader: Option<Leader>,
    leaders_writes: Vec<Write>,
    intake: Option<[Option<Mark>; PARTITIONS]>,
    intakes_writes: Vec<Write>,
    publisher: Option<(Tail, u32)>,
    /// Dropped last, since a store flushes as it closes.
    directory: TempDir,
}

/// A record on its way.
#[derive(Clone, Copy)]
pub struct Write {
    pub id: RecordId,
    replica: usize,
    give_up_at: Time,
}

pub enum Fate {
    Pending,
    Folded(Verdict),
    Unknown,
}

impl Write {
    pub fn fate(self, world: &World, replicas: &[Replica]) -> Fate {
        replicas[self.replica].fate(self, world.now)
    }
}

impl Replica {
    pub fn new(index: usize) -> Result<Self> {
        // Opening a store syncs several files, which on a disk takes most of a run.
        let directory = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new())?;
        let fold = Some(Fold::open(Store::open(&directory.path().join("state"))?)?);
        let (checkpoint, frozen_until, is_down, verdicts, epochs, claims) = Default::default();
        let (leader, leaders_writes, intake, intakes_writes, publisher) = Default::default();
        Ok(Self {
            index,
            directory,
            fold,
            checkpoint,
            frozen_until,
            is_down,
            verdicts,
            epochs,
            claims,
            leader,
            leaders_writes,
            intake,
            intakes_writes,
            publisher,
        })
    }

    pub fn state(&self) -> &Arc<Snapshot> {
        self.fold.as_ref().expect("it is open").snapshot()
    }

    pub fn answers(&self, now: Time) -> bool {
        now >= self.frozen_until
    }

    pub fn state_at_end(&self, world: &World) -> Option<&Arc<Snapshot>> {
        let is_at_end = self.state().progress.position == world.network.journal.len() as u64;
        (is_at_end && !self.is_down && world.log_is_up()).then(|| self.state())
    }

    pub fn write(&self, world: &mut World, author: Author, body: Body) -> Write {
        let id = world.append(&self.state().progress, author, body);
        Write { id, replica: self.index, give_up_at: Time(world.now.0 + WRITE_PATIENCE) }
    }

    fn fate(&self, write: Write, now: Time) -> Fate {
        match self.verdicts.get(&write.id).filter(|_| !self.is_down) {
            Some(verdict) => Fate::Folded(verdict.clone()),
            None if now < write.give_up_at => Fate::Pending,
            None => Fate::Unknown,
        }
    }

    /// Leaves the writes that are pending. Says whether all the others were accepted.
    fn settle(&self, writes: &mut Vec<Write>, now: Time) -> bool {
        let is_sound = writes.iter().all(|&write| matches!(self.fate(write, now), Fate::Pending | Fate::Folded(Ok(_))));
        writes.retain(|&write| is_sound && matches!(self.fate(write, now), Fate::Pending));
        is_sound
    }

    pub fn step(&mut self, world: &mut World, answering: &[bool]) -> Result<()> {
        if self.answers(world.now) && world.strikes("crash", 0.002) {
            self.frozen_until = world.within(100..5000);
            self.crash(world)?;
        } else if self.answers(world.now) && world.strikes("pause", 0.004) {
            self.frozen_until = world.within(100..6000);
        }
        let has_woken = std::mem::replace(&mut self.is_down, world.now < self.frozen_until);
        if self.is_down {
            return Ok(());
        }
        // One that wakes acts first on what it knew before.
        if !has_woken && world.log_is_up() && !world.strikes("lag", 0.1) {
            self.fold_new_records(world)?;
        }
        if world.random.random_bool(0.005) {
            let mut image = Vec::new();
            self.state().write_image(&mut image)?;
            self.checkpoint = Some(image);
        }
        Duty::ALL.into_iter().for_each(|duty| self.stand(world, duty, answering));
        self.schedule(world)?;
        self.take_messages(world)?;
        self.publish(world)
    }

    /// It comes back with its state, with an older image of it, or with nothing.
    fn crash(&mut self, world: &mut World) -> Result<()> {
        (self.fold, self.verdicts, self.epochs, self.claims, self.leader, self.intake, self.publisher) =
            Default::default();
        (self.leaders_writes, self.intakes_writes) = Default::default();
        let state = self.directory.path().join("state");
        match (world.random.random_range(0..3), &self.checkpoint) {
            (0, _) => {}
            (1, Some(image)) => {
                world.count("start from an image");
                Image::open(&image[..])?.restore(&state)?;
            }
            _ => muster_ingester::remove_directory(&state)?,
        }
        self.fold = Some(Fold::open(Store::open(&state)?)?);
        Ok(())
    }

    fn fold_new_records(&mut self, world: &mut World) -> Result<()> {
        let fold = self.fold.as_mut().expect("it is open");
        while let unread @ [_, ..] = &world.network.journal[fold.snapshot().progress.position as usize..] {
            let entries = &unread[..unread.len().min(world.random.random_range(1..40))];
            let folded = fold.apply(entries)?;
            if !folded.job_sets.is_empty() || entries.iter().any(has_a_source) {
                world.network.last_eventful = world.network.last_eventful.max(folded.snapshot.progress.position);
            }
            if let Some(leader) = &mut self.leader {
                leader.take(&folded.changes, folded.snapshot)?;
            }
            for (id, verdict) in folded.outcomes {
                verdict.as_ref().err().inspect(|refusal| world.count(format!("refused as {refusal:?}")));
                self.verdicts.entry(id).or_insert(verdict);
            }
        }
        Ok(())
    }

    fn leads(&self, duty: Duty) -> bool {
        self.epochs[duty as usize] > 0 && self.epochs[duty as usize] == self.state().progress.lead(duty).epoch
    }

    fn stand(&mut self, world: &mut World, duty: Duty, answering: &[bool]) {
        match self.claims[duty as usize].map(|claim| self.fate(claim, world.now)) {
            Some(Fate::Pending) => return,
            Some(Fate::Folded(Ok((epoch, _)))) => {
                self.epochs[duty as usize] = epoch;
                match duty {
                    Duty::Scheduler => self.leader = None,
                    Duty::Intake => self.intake = None,
                    Duty::Publisher => self.publisher = None,
                }
            }
            _ => {}
        }
        self.claims[duty as usize] = None;
        let lead = self.state().progress.lead(duty);
        let is_vacant =
            lead.address.parse().ok().is_none_or(|holder: usize| holder == self.index || !answering[holder]);
        if !self.leads(duty) && (is_vacant && world.random.random_bool(0.2) || world.strikes("second leader", 0.004)) {
            let claim = Claim {
                address: self.index.to_string(),
                duty: duty.into(),
                succeeds: Some(lead.epoch),
                ..Default::default()
            };
            self.claims[duty as usize] = Some(self.write(world, Author::default(), Body::Claim(claim)));
        }
    }

    fn schedule(&mut self, world: &mut World) -> Result<()> {
        let mut writes = std::mem::take(&mut self.leaders_writes);
        if !self.settle(&mut writes, world.now) || !self.leads(Duty::Scheduler) {
            (self.leader, writes) = Default::default();
        }
        if self.leader.is_none() && self.leads(Duty::Scheduler) && self.state_at_end(world).is_some() {
            self.leader = Some(Leader::new(self.epochs[Duty::Scheduler as usize], self.state().clone())?);
        }
        if let Some(leader) = self.leader.as_mut().filter(|_| writes.is_empty()) {
            let bodies = match leader.step()? {
                Step::Write(bodies) => bodies,
                Step::Wait(Some(deadline)) if deadline <= world.now => vec![Body::Tick(Tick::default())],
                Step::Wait(_) if world.now.0 % 2000 == 0 => {
                    let prune = retention::due(self.state(), world.now, true)?;
                    prune.inspect(|_| world.count("prune")).map(Body::Prune).into_iter().collect()
                }
                Step::Wait(_) | Step::Deposed => Vec::new(),
            };
            writes.extend(bodies.into_iter().map(|body| self.write(world, Author::default(), body)));
        }
        self.leaders_writes = writes;
        Ok(())
    }

    fn marks(&self) -> [Option<Mark>; PARTITIONS] {
        let marks = self.state().source_marks().expect("the state can be read");
        std::array::from_fn(|partition| marks.get(&(TOPIC.into(), partition as i32)).copied())
    }

    pub fn has_taken_every_message(&self, world: &World) -> bool {
        let taken = self.marks().map(|mark| mark.map_or(0, |mark| mark.offset as usize + 1));
        taken == world.network.submit_topic.each_ref().map(Vec::len)
    }

    fn take_messages(&mut self, world: &mut World) -> Result<()> {
        let mut writes = std::mem::take(&mut self.intakes_writes);
        if !self.settle(&mut writes, world.now) || !self.leads(Duty::Intake) {
            (self.intake, writes) = Default::default();
        }
        if self.intake.is_none() && self.leads(Duty::Intake) && self.state_at_end(world).is_some() {
            self.intake = Some(self.marks());
        }
        let (Some(mut marks), Some(config)) = (self.intake, self.state().config.clone()) else { return Ok(()) };
        for (partition, last) in marks.iter_mut().enumerate() {
            while let offset = last.map_or(0, |mark| mark.offset + 1)
                && let Some(message) = world.network.submit_topic[partition].get(offset as usize).cloned()
            {
                let body = match message {
                    Some(request) => Body::Submit(admission::admit(request, &config)?),
                    None => Body::RefusedMessage(RefusedMessage { reason: "it is unusable".into() }),
                };
                let previous = last.replace(Mark { offset, fingerprint: 0 });
                let source = Source {
                    topic: TOPIC.into(),
                    partition: partition as i32,
                    mark: *last,
                    previous,
                    ..Default::default()
                };
                writes.push(self.write(world, Author { principal: String::new(), source: Some(source) }, body));
            }
        }
        (self.intake, self.intakes_writes) = (Some(marks), writes);
        Ok(())
    }

    /// One transaction of a few pieces, so that cursors fall inside records too.
    fn publish(&mut self, world: &mut World) -> Result<()> {
        self.publisher = self.publisher.take().filter(|_| self.leads(Duty::Publisher) && world.log_is_up());
        if self.publisher.is_none() && self.leads(Duty::Publisher) && self.state_at_end(world).is_some() {
            world.network.producer_epoch += 1;
            self.publisher = Some((Tail::new(world.network.cursor), world.network.producer_epoch));
        }
        let (Some((mut tail, producer_epoch)), state) = (self.publisher.take(), self.state()) else { return Ok(()) };
        let (mut events, mut receipts) = (Vec::new(), Vec::new());
        for _ in 0..world.random.random_range(1..8) {
            match tail.next(state)? {
                Some(Piece::Events { events: more, .. }) => events.extend(more.into_iter().map(Event)),
                Some(Piece::Receipt(position, answer)) => {
                    let (partition, offset) =
                        (Some(answer.source.0.partition), answer.source.0.mark.map(|mark| mark.offset));
                    let job_ids = (0..answer.outcome.as_ref().map_or(0, |(jobs, _)| *jobs))
                        .map(|index| answer.record.job(index).text());
                    let (job_ids, error) = (job_ids.collect(), answer.outcome.err().unwrap_or_default().to_string());
                    receipts.push(Receipt { partition, offset, job_ids, error, position, ..Default::default() });
                }
                None => break,
            }
        }
        if producer_epoch != world.network.producer_epoch && world.without != Some(Fence::Transaction) {
            world.count("fenced transaction");
        } else if !world.strikes("aborted transaction", 0.02) {
            world.evidence.events.extend(events);
            world.evidence.receipts.extend(receipts);
            world.network.cursor = tail.bookmark();
            let through = tail.bookmark().passed();
            if world.now.0 % 3000 == 0 && state.progress.published < world.network.last_eventful {
                self.write(world, Author::default(), Body::Published(Published { through }));
            }
            self.publisher = Some((tail, producer_epoch));
        }
        Ok(())
    }

    pub fn testify(&self, world: &mut World) -> Result<()> {
        world.evidence.digests.push((self.state().progress.position, self.state().digest()?));
        Ok(())
    }
}

fn has_a_source(entry: &muster_log::Entry) -> bool {
    <muster_proto::v1::Record as prost::Message>::decode(&entry.bytes[..]).is_ok_and(|record| record.source.is_some())
}
