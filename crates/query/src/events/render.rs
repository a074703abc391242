//! How a fact becomes an event.
//!
//! A [`Fact`] is the little that the ingester stores when something happens to a job: which run it was, where, and what
//! kind of thing happened. An event is the message that Armada's clients expect, with everything spelled out. The rest
//! of the event comes from three places:
//!
//! - The job set's queue and name are known to the reader.
//! - The time, and the user who asked, are stored once for the [`FactBlock`]: all facts of one record and one job set.
//! - The job's spec and its pod's name come from the job's submission.
//!
//! One fact may stand for several events, which are told apart by an index. The fact that a job was cancelled gives
//! `cancelling` at index 0 and `cancelled` at 1. The fact that 500 jobs were submitted gives 1,000 events: `submitted`
//! and `queued` for each job in turn. [`FactKind::subs`] says which indexes a fact has.
//!
//! An event's id is its record's position in the journal, its fact's place in the block, and that index, as in
//! `12:0:1`. So every replica gives an event the same id, without any id being stored.
//!
//! This file defines all events. For the commonest ones, `encode.rs` has a shortcut that must give the same bytes.

use std::collections::BTreeMap;

use muster_ingester::store::facts::{Fact, FactBlock, FactKind};
use muster_ingester::store::rows::Proto;
use muster_ingester::{Error, Snapshot};
use muster_model::privacy::Viewer;
use muster_model::resources::Quantities;
use muster_model::{EventId, JobId, failure};
use muster_proto::api::event_message::Events;
use muster_proto::api::{EventMessage, EventStreamMessage};
use muster_proto::{Dialect, api};

use super::armada_v0_4::{self, UNABLE_TO_SCHEDULE_INDEX};
use super::submission_cache::LastSubmission;
use crate::spec::{pod_name, to_api_job};

/// Makes the events of one block of facts.
pub(super) struct EventRenderer<'a> {
    pub queue: &'a str,
    pub job_set: &'a str,
    pub block: &'a FactBlock,
    pub snapshot: &'a Snapshot,
    pub last_submission: &'a mut LastSubmission,
    /// The generation of Armada's API that the reader speaks.
    pub dialect: Dialect,
    /// Decides whether the reader sees private values, such as those of a job's environment variables.
    pub viewer: &'a dyn Viewer,
}

impl EventRenderer<'_> {
    /// Returns the event of `fact` that has this id, or `None` if the reader's dialect has no such event.
    pub fn render(&mut self, fact: &Fact, id: EventId) -> Result<Option<EventStreamMessage>, Error> {
        let event = self.make_event(fact, id.sub)?;
        let event = if self.dialect == Dialect::Older { armada_v0_4::adapt(fact, event) } else { Some(event) };
        Ok(event.map(|event| EventStreamMessage { id: id.text(), message: Some(EventMessage { events: Some(event) }) }))
    }

    /// Returns the event that has `index` among the events of `fact`.
    #[allow(clippy::needless_update, reason = "one macro builds every kind of event")]
    fn make_event(&mut self, fact: &Fact, index: u32) -> Result<Events, Error> {
        let job = fact.job(index);
        let block = self.block;
        // These are closures because a fact about a job without a run has no place. Armada calls an executor a cluster.
        let place = || &block.places[fact.place as usize];
        let cluster = || String::from(&*place().executor);
        let node = || String::from(&*place().node);
        let pool = || String::from(&*place().pool);
        let requestor = || block.requestor.clone();
        // An executor that makes no pods reports no pod's uid, and the run's id stands in for it.
        let uid = |pod_uid: &String| if pod_uid.is_empty() { fact.run.text() } else { pod_uid.clone() };

        /// Builds an event from its own fields and the four that every event has.
        macro_rules! event {
            ($variant:ident, $message:ident { $($field:ident: $value:expr),* $(,)? }) => {{
                let message = api::$message {
                    job_id: job.text(),
                    job_set_id: self.job_set.to_owned(),
                    queue: self.queue.to_owned(),
                    created: Some(block.time.into()),
                    $($field: $value,)*
                    ..Default::default()
                };
                Events::$variant(message.into())
            }};
        }
        /// Builds an event that also says which pod it is about.
        macro_rules! pod_event {
            ($variant:ident, $pod_uid:expr, $message:ident { $($field:ident: $value:expr),* $(,)? }) => {
                event!($variant, $message {
                    cluster_id: cluster(),
                    kubernetes_id: uid($pod_uid),
                    pod_name: pod_name(self.last_submission.get(job, self.snapshot)?, job),
                    pod_namespace: self.last_submission.get(job, self.snapshot)?.spec(job).namespace.clone(),
                    $($field: $value,)*
                })
            };
        }

        Ok(match (&fact.kind, index) {
            // Only Armada v0.4 has these two events. They are matched first, since the arms below take any index.
            (FactKind::Duplicate { original }, 2) => {
                event!(DuplicateFound, JobDuplicateFoundEvent { original_job_id: original.text() })
            }
            (
                FactKind::Returned { pod_uid, detail: Proto(detail) }
                | FactKind::Failed { pod_uid, detail: Proto(detail) },
                UNABLE_TO_SCHEDULE_INDEX,
            ) => pod_event!(
                UnableToSchedule,
                pod_uid,
                JobUnableToScheduleEvent { node_name: node(), reason: detail.message.clone() }
            ),

            // A job's ordinary life is submitted, queued, leased, pending, running and succeeded.
            (FactKind::Submitted { .. } | FactKind::Duplicate { .. }, _) if index.is_multiple_of(2) => {
                let submission = self.last_submission.get(job, self.snapshot)?;
                let submitted = to_api_job(submission, job, self.viewer);
                event!(Submitted, JobSubmittedEvent { job: Some(submitted) })
            }
            (FactKind::Submitted { .. } | FactKind::Duplicate { .. }, _) => event!(Queued, JobQueuedEvent {}),
            (FactKind::Leased, _) => event!(Leased, JobLeasedEvent { cluster_id: cluster(), pool: pool() }),
            (FactKind::Pending { pod_uid }, _) => pod_event!(Pending, pod_uid, JobPendingEvent { pool: pool() }),
            (FactKind::Running { pod_uid }, _) => {
                pod_event!(Running, pod_uid, JobRunningEvent { node_name: node(), pool: pool() })
            }
            (FactKind::Succeeded, _) => {
                event!(Succeeded, JobSucceededEvent { cluster_id: cluster(), node_name: node() })
            }

            // An executor may report more about a pod while it runs.
            (FactKind::Ingress { pod_uid, detail: Proto(detail) }, _) => pod_event!(
                IngressInfo,
                pod_uid,
                JobIngressInfoEvent { node_name: node(), ingress_addresses: detail.ingress_addresses.clone() }
            ),
            (FactKind::Utilisation { pod_uid, detail: Proto(detail) }, _) => pod_event!(
                Utilisation,
                pod_uid,
                JobUtilisationEvent {
                    node_name: node(),
                    max_resources_for_period: to_quantities(&detail.max_usage),
                    avg_resources_for_period: to_quantities(&detail.average_usage),
                    total_cumulative_usage: to_quantities(&detail.cumulative_usage),
                }
            ),

            // The pod failed.
            (FactKind::Failed { pod_uid, detail: Proto(detail) }, _) => pod_event!(
                Failed,
                pod_uid,
                JobFailedEvent {
                    node_name: node(),
                    reason: detail.message.clone(),
                    cause: detail.cause,
                    container_statuses: detail.containers.clone(),
                    exit_codes: detail
                        .containers
                        .iter()
                        .map(|status| (status.name.clone(), status.exit_code))
                        .collect(),
                    retryable: detail.retry.is_some(),
                    failure_category: detail.failure_category.clone(),
                    failure_subcategory: detail.failure_subcategory.clone(),
                }
            ),

            // The executor gave the job back. The second event is there only if the job is not tried again.
            (FactKind::Returned { pod_uid, detail: Proto(detail) }, 0) => event!(
                LeaseReturned,
                JobLeaseReturnedEvent {
                    cluster_id: cluster(),
                    kubernetes_id: uid(pod_uid),
                    reason: detail.message.clone(),
                    run_attempted: detail.attempted,
                }
            ),
            (FactKind::Returned { detail: Proto(detail), .. }, _) => event!(
                Failed,
                JobFailedEvent {
                    reason: detail.give_up_reason.clone(),
                    failure_category: detail.failure_category.clone(),
                    failure_subcategory: detail.failure_subcategory.clone(),
                }
            ),

            // The executor was silent for too long.
            (FactKind::Expired { .. }, 0) => event!(LeaseExpired, JobLeaseExpiredEvent {}),
            (FactKind::Expired { detail: Proto(detail) }, _) => event!(
                Failed,
                JobFailedEvent {
                    cluster_id: cluster(),
                    reason: detail.message.clone(),
                    retryable: detail.retry.is_some(),
                    failure_category: detail.failure_category.clone(),
                    failure_subcategory: detail.failure_subcategory.clone(),
                }
            ),

            // The job never started: no pool could hold it, its gang ran out of time, or a dependency cannot be met.
            (FactKind::Rejected { cause }, _) => event!(
                Failed,
                JobFailedEvent {
                    reason: cause.to_string(),
                    cause: api::Cause::Rejected.into(),
                    failure_category: failure::INTERNAL.into(),
                    failure_subcategory: failure::JOB_REJECTED.into(),
                }
            ),
            (FactKind::GangTimedOut { cause }, _) => event!(
                Failed,
                JobFailedEvent {
                    reason: cause.to_string(),
                    cause: api::Cause::DeadlineExceeded.into(),
                    failure_category: failure::INTERNAL.into(),
                    failure_subcategory: failure::GANG_TIMEOUT.into(),
                }
            ),
            (FactKind::Withdrawn { cause }, _) => event!(Cancelled, JobCancelledEvent { reason: cause.to_string() }),

            // In these three, index 0 announces a user's request. A fact that announces none starts at index 1.
            (FactKind::Cancelled { .. }, 0) => {
                event!(Cancelling, JobCancellingEvent { requestor: requestor(), reason: block.reason.clone() })
            }
            (FactKind::Cancelled { .. }, _) => {
                event!(Cancelled, JobCancelledEvent { requestor: requestor(), reason: block.reason.clone() })
            }
            (&FactKind::Reprioritized { priority, .. }, 0) => {
                event!(Reprioritizing, JobReprioritizingEvent { requestor: requestor(), new_priority: priority as f64 })
            }
            (&FactKind::Reprioritized { priority, .. }, _) => {
                event!(Reprioritized, JobReprioritizedEvent { requestor: requestor(), new_priority: priority as f64 })
            }
            (FactKind::Preempted { cause, .. }, 0) => {
                event!(Preempting, JobPreemptingEvent { requestor: requestor(), reason: cause.to_string() })
            }
            (FactKind::Preempted { cause, for_job, .. }, 1) => event!(
                Preempted,
                JobPreemptedEvent {
                    cluster_id: cluster(),
                    run_id: fact.run.text(),
                    requestor: requestor(),
                    reason: cause.to_string(),
                    preempting_job_id: for_job.map(JobId::text).unwrap_or_default(),
                    preemptive_job_id: for_job.map(JobId::text).unwrap_or_default(),
                }
            ),
            // A preemption's last event says whether the job is queued again or has ended.
            (FactKind::Preempted { cause, requeued: true, .. }, _) => event!(
                LeaseReturned,
                JobLeaseReturnedEvent {
                    cluster_id: cluster(),
                    reason: cause.to_string(),
                    kubernetes_id: fact.run.text()
                }
            ),
            (FactKind::Preempted { cause, .. }, _) => event!(Failed, JobFailedEvent { reason: cause.to_string() }),

            // The job ended in a part of the journal that was lost, so nothing is known of its run.
            (FactKind::FoundSucceeded, _) => event!(Succeeded, JobSucceededEvent {}),
            (FactKind::FoundFailed { cause }, _) => event!(Failed, JobFailedEvent { reason: cause.to_string() }),

            (FactKind::Rerun, _) => event!(Queued, JobQueuedEvent {}),

            (FactKind::Pruned | FactKind::Held { .. }, _) => unreachable!("these facts have no events"),
        })
    }
}

fn to_quantities(by_resource: &BTreeMap<String, String>) -> Quantities {
    by_resource.iter().map(|(resource, amount)| (resource.clone(), amount.as_str().into())).collect()
}
