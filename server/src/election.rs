//! Who leads: a roll call on `<prefix>.leaders`.
//!
//! A replica that stands by asks whether the leaders are there, and claims a lead after several questions in a row have
//! come back to it unanswered. Counting its own questions, and not seconds, keeps an outage of Kafka or a pause of its
//! own from looking like the leader's death. A consumer group would need six seconds, at a broker's default settings.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use muster_ingester::{Error, Journal, NEWEST_LEVEL};
use muster_log::kafka::{Cluster, Subscriber, Topic, Witness, assign};
use muster_model::Position;
use muster_proto::v1::{RollCall, claim::Duty};
use prost::Message as _;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Message, Offset};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::duty::{self, Epochs, Retries};

const UNANSWERED_QUESTIONS: u32 = 5;
const LONGEST_POLL: Duration = Duration::from_millis(250);

pub struct Candidate {
    pub journal: Journal,
    pub address: String,
    pub duties: Vec<Duty>,
    pub epochs: watch::Sender<Epochs>,
}

impl Candidate {
    /// Claims each duty whose latest epoch and address pass the test.
    pub async fn claim_where(&self, is_vacant: impl Fn(Position, &str) -> bool) -> Result<(), Error> {
        let leads = self.journal.snapshot().progress.leads.clone();
        let claims = self.duties.iter().map(|&duty| (duty, &leads[duty as usize])).map(async |(duty, lead)| {
            if !self.holds(lead.epoch)
                && is_vacant(lead.epoch, &lead.address)
                && let Some(epoch) = duty::claim(&self.journal, &self.address, duty, lead.epoch).await?
            {
                if lead.epoch > 0 && *lead.address != self.address {
                    tracing::info!("taking over as {} from the replica at {}", duty.name(), lead.address);
                }
                self.epochs.send_modify(|epochs| epochs[duty as usize] = epoch);
            }
            Ok(())
        });
        try_join_all(claims).await.map(drop)
    }

    fn holds(&self, epoch: Position) -> bool {
        epoch > 0 && self.epochs.borrow().contains(&epoch)
    }

    /// The epochs of the leads that this replica could take.
    fn others(&self) -> Vec<Position> {
        let state = self.journal.snapshot();
        self.duties.iter().map(|&duty| state.progress.lead(duty).epoch).filter(|&epoch| !self.holds(epoch)).collect()
    }
}

pub struct Election {
    candidate: Candidate,
    topic: String,
    listener: Subscriber,
    speaker: BaseProducer<Witness>,
    timeout: Duration,
    /// The latest question, and whether it has come back.
    question: (u64, bool),
    asked: Instant,
    /// For each lead that was asked for: how many questions have come back since it last answered.
    unanswered: Vec<(Position, u32)>,
}

impl Election {
    pub fn new(candidate: Candidate, cluster: &Cluster, timeout: Duration) -> Result<Self, Error> {
        // What is said there is worth nothing a moment later, so it need not be durable or exact.
        let quick = [("acks", "1"), ("linger.ms", "0"), ("delivery.timeout.ms", "2000")];
        let (listener, speaker) = (cluster.subscriber(&[])?, cluster.client(&quick, Witness::default())?);
        let topic = cluster.name(Topic::Leaders);
        assign(&listener, &topic, 0, Offset::End)?;
        Ok(Self {
            candidate,
            topic,
            listener,
            speaker,
            timeout,
            question: (0, true),
            asked: Instant::now(),
            unanswered: Vec::new(),
        })
    }

    /// This blocks its thread. In the end it resigns, so that another replica takes over at once.
    pub async fn run(mut self, shutdown: CancellationToken) -> Result<(), Error> {
        let mut retries = Retries::new("election".into());
        let rounds = async {
            loop {
                if let Err(error) = self.round().await {
                    retries.pause_after(error).await?;
                }
                tokio::task::yield_now().await;
            }
        };
        let ended = shutdown.run_until_cancelled(rounds).await;
        self.say(RollCall { resigned: self.candidate.epochs.borrow().to_vec(), ..Default::default() });
        // If this is lost, the others find out by asking.
        let _ = self.speaker.flush(LONGEST_POLL);
        ended.unwrap_or(Ok(()))
    }

    async fn round(&mut self) -> Result<(), Error> {
        let others = self.candidate.others();
        let silence = |epoch| self.unanswered.iter().find(|(its, _)| *its == epoch).map_or(0, |(_, count)| *count);
        self.unanswered = others.iter().map(|&epoch| (epoch, silence(epoch))).collect();
        let is_vacant = |epoch| {
            epoch == 0 || self.unanswered.iter().any(|&(its, count)| its == epoch && count >= UNANSWERED_QUESTIONS)
        };
        let claimed = self.candidate.claim_where(|epoch, _| is_vacant(epoch)).await;
        // After a claim that failed, the leader may have been cut off for the same reason.
        self.unanswered.retain(|&(_, count)| count < UNANSWERED_QUESTIONS);
        claimed?;

        let interval = if self.question.1 { self.timeout / UNANSWERED_QUESTIONS } else { self.timeout };
        let mut wait = interval.saturating_sub(self.asked.elapsed());
        if others.is_empty() {
            wait = LONGEST_POLL;
        } else if wait.is_zero() {
            (self.question, self.asked) = ((rand::random(), false), Instant::now());
            self.say(RollCall { question: self.question.0, asked_for: others, ..Default::default() });
        }
        self.listen(wait.min(LONGEST_POLL))
    }

    fn listen(&mut self, wait: Duration) -> Result<(), Error> {
        let heard = self
            .listener
            .poll(wait)
            .map(|heard| heard.map(|message| RollCall::decode(message.payload().unwrap_or_default())));
        self.speaker.poll(Duration::ZERO);
        match heard {
            Some(Ok(Ok(call))) => self.hear(&call),
            Some(Err(error)) if muster_log::kafka::has_lost_its_place(&error) => {
                rdkafka::consumer::Consumer::unassign(&self.listener).map_err(duty::kafka_failure)?;
                assign(&self.listener, &self.topic, 0, Offset::End)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn hear(&mut self, call: &RollCall) {
        let is_own = self.question == (call.question, false);
        self.question.1 |= is_own;
        for (epoch, count) in &mut self.unanswered {
            if call.resigned.contains(epoch) {
                *count = UNANSWERED_QUESTIONS;
            } else if call.present.contains(epoch) {
                *count = 0;
            } else if is_own && call.asked_for.contains(epoch) {
                *count += 1;
            }
        }
        let present: Vec<_> = call.asked_for.iter().copied().filter(|&epoch| self.candidate.holds(epoch)).collect();
        if !present.is_empty() {
            self.say(RollCall { present, ..Default::default() });
        }
    }

    fn say(&self, call: RollCall) {
        let call = RollCall { speaker_level: NEWEST_LEVEL, ..call };
        // A question that is lost is asked again.
        let _ = self.speaker.send(BaseRecord::<(), _>::to(&self.topic).partition(0).payload(&call.encode_to_vec()));
    }
}
