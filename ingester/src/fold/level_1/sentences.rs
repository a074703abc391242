//! The sentences that format level 1 stores as causes, letter for letter as release 0.1.0 wrote them.
//!
//! They are part of the state, so they must never be reworded or share code with the current wording, which is in
//! `muster_model::Cause`.

use muster_model::JobId;
use muster_proto::state::{self, cause::Kind, gang_mismatch::Term};
use muster_proto::v1::dependency::{Condition, Target};
use muster_proto::v1::{Dependency, Id, preemption::Reason};

/// Returns the sentence for a cause. Panics for a cause that no record of level 1 can lead to.
pub fn describe(kind: &Kind) -> String {
    match kind {
        Kind::Text(text) => text.clone(),
        Kind::Preempted(preempted) if preempted.reason() == Reason::QueueStopped => {
            "Evicted (ClusterQueueStopped): its queue's stopPolicy is HoldAndDrain".into()
        }
        Kind::Preempted(preempted) => format!(
            "Preempted to make room for job {}, {}",
            job_id(preempted.for_job),
            describe_reason(preempted.reason())
        ),
        Kind::PreemptedWithGang(preempted) => {
            let first =
                preempted.cause.as_ref().and_then(|cause| cause.kind.as_ref()).map(describe).unwrap_or_default();
            format!("Preempted with job {} of its gang: {first}", job_id(preempted.job))
        }
        Kind::NotReadyInTime(late) => format!(
            "Evicted (PodsReadyTimeout): job {} was not running within {} s{}",
            job_id(late.job),
            late.timeout_seconds,
            late.backoff_seconds.map_or(", and it has no more tries".into(), |wait| format!("; it waits {wait} s"))
        ),
        Kind::GangTimedOut(timeout) => format!(
            "Gang {:?} did not start within {} s. It needed {} members, and {} were queued",
            timeout.gang, timeout.timeout_seconds, timeout.minimum, timeout.queued
        ),
        Kind::DependencyUnmet(state::DependencyUnmet { dependency }) => {
            let dependency = dependency.clone().unwrap_or_default();
            let (wanted, was) = match dependency.condition() {
                Condition::Failed => ("fail", "succeeded"),
                _ => ("succeed", "did not"),
            };
            format!(
                "Its dependency can no longer be met: it waited for {} to {wanted}, which {was}",
                describe_target(&dependency)
            )
        }
        Kind::GangAtLimit(size) => format!("Gang {:?} has {} members, which is the limit", size.gang, size.members),
        Kind::GangComplete(size) => format!("Gang {:?} already has its {} members", size.gang, size.members),
        Kind::GangMismatch(mismatch) => {
            format!(
                "The job and the earlier members of gang {:?} differ in {}",
                mismatch.gang,
                describe_term(mismatch.term())
            )
        }
        Kind::GangStarted(gang) => format!("Gang {gang:?} has already started"),
        Kind::UnknownQueue(queue) => format!("could not find queue {:?}", excerpt(queue)),
        Kind::NamespaceNotAdmitted(refused) => format!(
            "the namespaceSelector of the ClusterQueue {:?} does not admit the namespace {:?}",
            refused.queue,
            excerpt(&refused.namespace)
        ),
        Kind::UnknownDependency(state::UnknownDependency { queue, dependency }) => {
            let dependency = dependency.clone().unwrap_or_default();
            format!(
                "job {}: it depends on {}, which queue {:?} does not have",
                dependency.job,
                describe_target(&dependency),
                excerpt(queue)
            )
        }
        Kind::DependencyOnArray(client_id) => {
            format!("client id {:?} is an array's; wait for its job set instead", excerpt(client_id))
        }
        Kind::DependencyCycle(cycle) => format!(
            "job {}: its dependencies lead into a cycle, among jobs, a gang or job set {:?}",
            cycle.job,
            excerpt(&cycle.job_set)
        ),
        // A record of level 1 may still be on its way when the journal has been upgraded and a job set closed.
        Kind::JobSetClosed(_) => "the job set is closed".into(),
        _ => unreachable!("no record of level 1 has the cause {kind:?}"),
    }
}

/// Completes "Preempted to make room for job X,".
fn describe_reason(reason: Reason) -> &'static str {
    match reason {
        Reason::FairShare => "whose queue had less than its fair share while this job's had more",
        Reason::Reservation => "whose gang had reserved that room",
        Reason::Lender => "whose pool had lent that node",
        Reason::Gang => "which displaced another member of this job's gang",
        Reason::InClusterQueue => "which goes before it in its queue's quota (InClusterQueue)",
        Reason::InCohortReclamation => "whose queue took back quota that this job's had borrowed (InCohortReclamation)",
        Reason::InCohortReclaimWhileBorrowing => "which borrows at a higher priority (InCohortReclaimWhileBorrowing)",
        Reason::InCohortFairSharing => "whose queue had a lower share of the cohort (InCohortFairSharing)",
        // Level 1 reads a reason that it does not know as urgency.
        _ => "which has a higher priority",
    }
}

/// Completes "The job and the earlier members of the gang differ in".
fn describe_term(term: Term) -> &'static str {
    match term {
        Term::Workload => "whether they belong to a workload",
        Term::Cardinality => "cardinality",
        Term::Minimum => "minimum cardinality",
        Term::PriorityClass => "priority class",
        Term::RequiredTopology => "uniformity label or required topology",
        Term::PreferredTopology => "preferred topology",
        Term::Timeout => "schedule timeout",
        Term::RequeueOnPreemption => "whether they are requeued after preemption",
    }
}

fn describe_target(dependency: &Dependency) -> String {
    match &dependency.target {
        Some(Target::JobId(id)) => format!("job {}", JobId::from(*id)),
        Some(Target::Array(_)) => "an array".into(),
        Some(Target::ClientId(name)) => format!("client id {:?}", excerpt(name)),
        Some(Target::JobSet(name)) => format!("job set {:?}", excerpt(name)),
        None => String::new(),
    }
}

fn job_id(id: Option<Id>) -> JobId {
    id.unwrap_or_default().into()
}

/// The start of a name, which is as much as a sentence quotes.
fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(80)]
}
