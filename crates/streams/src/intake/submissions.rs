//! Puts a submission from a submit topic into a record: one that it shares with earlier messages if it can, and else one
//! of its own.
//!
//! The fold accepts or refuses a record as a whole. So messages share one only if nothing could make the fold refuse one
//! of them and accept another.

use std::sync::Arc;

use foldhash::HashSet;
use muster_auth::Caller;
use muster_ingester::{Error, Snapshot};
use muster_model::admission::{PodRules, SubmitBuilder, refuse_request};
use muster_model::{Invalid, Name, RecordId, array, dependency, gang};
use muster_proto::api::{JobSubmitRequest, JobSubmitRequestItem};
use muster_proto::v1::{Config, Submit};
use muster_query::client_ids::client_id_conflicts;

use super::drafts::{DraftBody, DraftRecord, DraftRecords};
use super::earlier_receipts::EarlierReceipt;
use super::message::IntakeMessage;
use super::unfolded::{UnfoldedJob, UnfoldedJobs};

/// A larger message gains nothing from sharing a record.
const MAX_SHARING_MESSAGE_BYTES: usize = 16 << 10;

/// A record takes no more messages once it has this many jobs, or this many bytes of messages. With the defaults that
/// are added, it then still fits the smallest limit on a record.
const FULL_RECORD_JOBS: usize = 512;
const FULL_RECORD_BYTES: usize = 192 << 10;

/// Whether a request's client ids are in use.
#[derive(Clone, Copy, PartialEq)]
pub enum ClientIdUse {
    AllNew,
    /// One belongs to a job in the state, or stands twice in the request.
    Known,
    /// One belongs to a job that the state may not show yet.
    Unfolded,
}

pub fn client_id_use(
    request: &JobSubmitRequest,
    state: &Snapshot,
    unfolded: &UnfoldedJobs,
) -> Result<ClientIdUse, Error> {
    let mut outcome = ClientIdUse::AllNew;
    let mut seen = HashSet::default();
    let has_several = request.job_request_items.len() > 1;
    for client_id in request.job_request_items.iter().map(|job| &job.client_id).filter(|id| !id.is_empty()) {
        if unfolded.with_client_id(&request.queue, client_id).is_some() {
            return Ok(ClientIdUse::Unfolded);
        }
        if outcome == ClientIdUse::AllNew
            && (has_several && !seen.insert(client_id)
                || state.job_with_client_id(&request.queue, client_id)?.is_some())
        {
            outcome = ClientIdUse::Known;
        }
    }
    Ok(outcome)
}

/// Adds submissions to the drafts.
pub struct SubmissionDrafter<'a> {
    pub config: &'a Arc<Config>,
    pub state: &'a Snapshot,
    pub caller: &'a Caller,
    pub drafts: &'a mut DraftRecords,
    pub unfolded: &'a mut UnfoldedJobs,
    pub new_id: &'a mut dyn FnMut() -> RecordId,
}

impl SubmissionDrafter<'_> {
    /// Validates the request and fills in its defaults. If it is invalid, the drafts stay as they are.
    pub fn add(
        &mut self,
        message: &mut IntakeMessage,
        request: JobSubmitRequest,
        client_ids: ClientIdUse,
        earlier: Option<&EarlierReceipt>,
    ) -> Result<Result<(), Invalid>, Error> {
        let JobSubmitRequest { queue, job_set_id: job_set, job_request_items: items } = request;
        let shared_namespace =
            self.namespace_if_shareable(message, &items).filter(|_| client_ids == ClientIdUse::AllNew);
        let may_share = shared_namespace.is_some();

        if let Some(namespace) = shared_namespace
            && let Some(draft) = self.drafts.open_for(&queue)
            && may_join(draft, &job_set, namespace, earlier)
            && let DraftBody::Jobs(jobs) = &mut draft.body
        {
            let first_job = jobs.record().jobs.len() as u32;
            if let Err(invalid) = jobs.add_request(items, message.trace.clone(), refuse_request) {
                return Ok(Err(invalid));
            }
            draft.join(message, first_job);
            note_client_ids(self.unfolded, draft, first_job, self.caller);
            return Ok(Ok(()));
        }

        let built =
            SubmitBuilder::new(queue.clone(), job_set, self.config.clone(), PodRules::Armada).and_then(|mut jobs| {
                jobs.add_request(items, message.trace.clone(), refuse_request)?;
                Ok(Box::new(jobs))
            });
        let jobs = match built {
            Ok(jobs) => jobs,
            Err(invalid) => return Ok(Err(invalid)),
        };
        if let Some(invalid) = self.fault_of(jobs.record(), client_ids)? {
            return Ok(Err(invalid));
        }

        // The jobs' ids follow from the record's, so its earlier id gives them the same ids again. If the messages that
        // came before them in that record are gone, they get new ids and a new receipt.
        let earlier_record = earlier.and_then(|receipt| receipt.record);
        let keeps_ids = earlier_record.is_none_or(|record| record.first_job == 0);
        let id = earlier_record.filter(|_| keeps_ids).map_or_else(&mut *self.new_id, |record| record.id);
        let mut unfolded = Default::default();
        self.unfolded.add_job_set(&mut unfolded, id, &queue, &jobs.record().job_set);
        let was_answered = earlier.is_some() && keeps_ids;
        let mut draft = DraftRecord { unfolded, ..DraftRecord::new(id, message, DraftBody::Jobs(jobs), was_answered) };
        note_client_ids(self.unfolded, &mut draft, 0, self.caller);
        self.drafts.push(draft, Some(&queue), may_share);
        Ok(Ok(()))
    }

    /// If the jobs may share a record with those of other messages, returns the namespace that they are all in. A quota
    /// may refuse a namespace, so only jobs of one share a record.
    fn namespace_if_shareable<'a>(
        &self,
        message: &IntakeMessage,
        items: &'a [JobSubmitRequestItem],
    ) -> Option<&'a str> {
        let namespace = &items.first()?.namespace;
        let is_plain = |item: &JobSubmitRequestItem| {
            item.namespace == *namespace
                && [array::ANNOTATION, array::ENTRIES, dependency::ANNOTATION, gang::ID]
                    .iter()
                    .all(|&key| !item.annotations.contains_key(key))
        };
        let may_share = self.state.progress.level >= 2
            && message.payload_bytes <= MAX_SHARING_MESSAGE_BYTES
            && items.iter().all(is_plain);
        may_share.then_some(namespace)
    }

    /// Returns what keeps a valid submission out of the journal, if anything.
    fn fault_of(&self, submit: &Submit, client_ids: ClientIdUse) -> Result<Option<Invalid>, Error> {
        if let Err(error) = self.state.progress.require_level_for_jobs(submit) {
            return Ok(Some(Invalid(error.to_string())));
        }
        let conflicts =
            if client_ids == ClientIdUse::AllNew { Vec::new() } else { client_id_conflicts(self.state, submit)? };
        Ok(conflicts.first().map(|conflict| Invalid(format!("job {}: {conflict}", conflict.index))))
    }
}

/// A message that has been answered before joins exactly the record that it was in then.
fn may_join(draft: &DraftRecord, job_set: &str, namespace: &str, earlier: Option<&EarlierReceipt>) -> bool {
    let DraftBody::Jobs(jobs) = &draft.body else { return false };
    let submit = jobs.record();
    let has_room = match earlier {
        Some(receipt) => {
            receipt.record.is_some_and(|record| record.id == draft.id && record.first_job as usize == submit.jobs.len())
        }
        None => {
            !draft.is_already_published
                && submit.jobs.len() < FULL_RECORD_JOBS
                && draft.message_bytes < FULL_RECORD_BYTES
        }
    };
    has_room && submit.job_set == job_set && jobs.namespace_for(namespace) == submit.specs[0].namespace
}

/// Remembers the client ids of the draft's jobs from `first_job` on.
fn note_client_ids(unfolded: &mut UnfoldedJobs, draft: &mut DraftRecord, first_job: u32, caller: &Caller) {
    let DraftBody::Jobs(jobs) = &draft.body else { return };
    let submit = jobs.record();
    let mut names: Option<(Name, Name)> = None;
    for (job, index) in submit.jobs[first_job as usize..].iter().zip(first_job..) {
        if !job.client_id.is_empty() {
            let (job_set, owner) =
                names.get_or_insert_with(|| (submit.job_set.as_str().into(), caller.principal.as_str().into())).clone();
            let unfolded_job = UnfoldedJob { id: draft.id.job(index), job_set, owner };
            unfolded.add_job(&mut draft.unfolded, &submit.queue, &job.client_id, unfolded_job);
        }
    }
}
