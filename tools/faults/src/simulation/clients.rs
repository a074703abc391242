//! The users of a simulated cell. They submit jobs through the API and on the submit topic, and cancel, hold and
//! rerun some.

use anyhow::Result;
use muster_model::{JobId, Time, admission};
use muster_proto::api::JobSubmitRequest;
use muster_proto::v1::record::Body;
use muster_proto::v1::{Cancel, Hold, Rerun};
use rand::prelude::*;

use super::environment::{Environment, PARTITIONS};
use super::local_journal::{SentRecord, SentRecordStatus};
use super::replica::SimulatedReplica;
use super::setup::FAULTS_END;
use super::topic::StoredMessage;
use crate::load::{self, PlannedMessage};
use crate::observations::ProducedMessage;

/// For how many milliseconds a request with client ids is sent again. One without them is sent only once.
const RETRY_PERIOD: i64 = 10_000;

/// All the users together.
#[derive(Default)]
pub struct SimulatedClients {
    open_calls: Vec<SubmitCall>,
    /// The cancellation of the jobs that were last acknowledged. They go together, since a part of a gang would wait
    /// for ever.
    next_cancel: Option<Cancel>,
    /// The rerun of the jobs that were last cancelled.
    next_rerun: Option<Rerun>,
    /// Every hold that was sent. One whose writer has given up may still land, even after its release.
    holds: Vec<Hold>,
}

/// A call of the API that has not been answered.
struct SubmitCall {
    request: JobSubmitRequest,
    /// The record of the latest attempt, if that reached a replica.
    sent: Option<SentRecord>,
    retry_until: Time,
}

impl SimulatedClients {
    pub fn is_idle(&self) -> bool {
        self.open_calls.is_empty()
    }

    /// Perhaps makes a new request, and follows up the open calls. All this goes to one random replica.
    pub fn step(&mut self, env: &mut Environment, replicas: &[SimulatedReplica]) -> Result<()> {
        let replica = &replicas[env.random.random_range(0..replicas.len())];
        if env.now.0 < FAULTS_END {
            self.draw_request(env, replica);
        }
        for mut call in std::mem::take(&mut self.open_calls) {
            match call.sent.map(|sent| (sent, SimulatedReplica::status_of(replicas, sent, env.now))) {
                Some((sent, SentRecordStatus::Folded(Ok((_, outcome))))) => {
                    let job_count = call.request.job_request_items.len() as u32;
                    let mut ids: Vec<_> = (0..job_count).map(|index| sent.id.job(index)).collect();
                    for (index, original) in outcome.duplicates {
                        ids[index as usize] = original;
                    }
                    self.acknowledge(env, call.request, ids);
                    continue;
                }
                Some((_, SentRecordStatus::Pending)) => {}
                _ if env.now > call.retry_until => continue,
                _ => call.sent = send(env, replica, &call.request)?,
            }
            self.open_calls.push(call);
        }
        self.release_some(env, replica)
    }

    /// Now and then looks at the jobs of one hold, and releases them if they are held.
    fn release_some(&self, env: &mut Environment, replica: &SimulatedReplica) -> Result<()> {
        if replica.is_responsive(env.now)
            && env.random.random_bool(0.3)
            && let Some(hold) = self.holds.choose(&mut env.random)
            && replica.state().jobs(hold.jobs.iter().map(|&id| id.into()).collect())?.iter().any(|it| it.job.is_held)
        {
            env.count("release");
            replica.write(env, Body::Hold(Hold { release: true, ..hold.clone() }));
        }
        Ok(())
    }

    fn acknowledge(&mut self, env: &mut Environment, request: JobSubmitRequest, ids: Vec<JobId>) {
        env.observations.acknowledged.extend(load::tokens(&request).into_iter().zip(ids.iter().map(|id| id.text())));
        let jobs = ids.into_iter().map(Into::into).collect();
        self.next_cancel = Some(Cancel { queue: request.queue, jobs, announce: true, ..Default::default() });
    }

    /// Of 100 steps, about six call the API, five write to the submit topic, and one each cancels, holds and reruns.
    fn draw_request(&mut self, env: &mut Environment, replica: &SimulatedReplica) {
        match env.random.random_range(0..100) {
            draw @ 0..6 => {
                let has_client_ids = draw < 3;
                let request = load::request(&mut env.random, has_client_ids);
                let retry_until = if has_client_ids { Time(env.now.0 + RETRY_PERIOD) } else { env.now };
                self.open_calls.push(SubmitCall { request, sent: None, retry_until });
            }
            draw @ 6..11 => produce(env, draw % PARTITIONS),
            11 if replica.is_responsive(env.now) => {
                if let Some(cancel) = self.next_cancel.take() {
                    let Cancel { queue, jobs, .. } = cancel.clone();
                    self.next_rerun = Some(Rerun { queue, jobs, ..Default::default() });
                    replica.write(env, Body::Cancel(cancel));
                }
            }
            12 if replica.is_responsive(env.now) => {
                if let Some(Cancel { queue, jobs, .. }) = self.next_cancel.clone() {
                    let hold = Hold { queue, jobs, ..Default::default() };
                    self.holds.push(hold.clone());
                    replica.write(env, Body::Hold(hold));
                }
            }
            13 if replica.is_responsive(env.now) => {
                if let Some(rerun) = self.next_rerun.take() {
                    replica.write(env, Body::Rerun(rerun));
                }
            }
            _ => {}
        }
    }
}

/// Has the replica write the request's record, as its API would. Returns `None` if the replica cannot.
fn send(env: &mut Environment, replica: &SimulatedReplica, request: &JobSubmitRequest) -> Result<Option<SentRecord>> {
    let Some(config) = replica.state().config.as_ref().filter(|_| replica.is_responsive(env.now)) else {
        return Ok(None);
    };
    let submit = admission::admit(request.clone(), config)?;
    Ok(Some(replica.write(env, Body::Submit(submit))))
}

/// Writes a few submissions and commands to a partition of the submit topic.
fn produce(env: &mut Environment, partition: usize) {
    for (index, planned) in load::topic_messages(&mut env.random, true).into_iter().enumerate() {
        let PlannedMessage { named_type, payload, intent } = planned;
        let key = format!("{}-{index}", env.now.0);
        let messages = &mut env.kafka.submit_topic[partition].borrow_mut().messages;
        let offset = messages.len() as i64;
        env.observations.messages.push(ProducedMessage {
            key: key.clone(),
            partition: partition as i32,
            offset,
            intent,
        });
        messages.push(StoredMessage { time: env.now, key, named_type, payload });
    }
}
