//! The sentences that level 1 stores, letter for letter. Today's wording is in `muster_model::Cause`.

use muster_model::JobId;
use muster_proto::state::{self, cause::Kind, gang_mismatch::Term};
use muster_proto::v1::dependency::{Condition, Target};
use muster_proto::v1::{Dependency, Id, preemption::Reason};

pub fn of(kind: &Kind) -> String {
    match kind {
        Kind::Text(text) => text.clone(),
        Kind::Preempted(it) if it.reason() == Reason::QueueStopped => {
            "Evicted (ClusterQueueStopped): its queue's stopPolicy is HoldAndDrain".into()
        }
        Kind::Preempted(it) => format!("Preempted to make room for job {}, {}", job(it.for_job), because(it.reason())),
        Kind::PreemptedWithGang(it) => {
            let first = it.cause.as_ref().and_then(|cause| cause.kind.as_ref()).map(of).unwrap_or_default();
            format!("Preempted with job {} of its gang: {first}", job(it.job))
        }
        Kind::NotReadyInTime(it) => format!(
            "Evicted (PodsReadyTimeout): job {} was not running within {} s{}",
            job(it.job),
            it.timeout_seconds,
            it.backoff_seconds.map_or(", and it has no more tries".into(), |wait| format!("; it waits {wait} s"))
        ),
        Kind::GangTimedOut(it) => format!(
            "Gang {:?} did not start within {} s. It needed {} members, and {} were queued",
            it.gang, it.timeout_seconds, it.minimum, it.queued
        ),
        Kind::DependencyUnmet(state::DependencyUnmet { dependency }) => {
            let dependency = dependency.clone().unwrap_or_default();
            let (wanted, was) = match dependency.condition() {
                Condition::Failed => ("fail", "succeeded"),
                _ => ("succeed", "did not"),
            };
            format!("Its dependency can no longer be met: it waited for {} to {wanted}, which {was}", name(&dependency))
        }
        Kind::GangAtLimit(it) => format!("Gang {:?} has {} members, which is the limit", it.gang, it.members),
        Kind::GangComplete(it) => format!("Gang {:?} already has its {} members", it.gang, it.members),
        Kind::GangMismatch(it) => {
            format!("The job and the earlier members of gang {:?} differ in {}", it.gang, term(it.term()))
        }
        Kind::GangStarted(gang) => format!("Gang {gang:?} has already started"),
        Kind::UnknownQueue(queue) => format!("could not find queue {:?}", start(queue)),
        Kind::NamespaceNotAdmitted(it) => format!(
            "the namespaceSelector of the ClusterQueue {:?} does not admit the namespace {:?}",
            it.queue,
            start(&it.namespace)
        ),
        Kind::UnknownDependency(state::UnknownDependency { queue, dependency }) => {
            let it = dependency.clone().unwrap_or_default();
            format!("job {}: it depends on {}, which queue {:?} does not have", it.job, name(&it), start(queue))
        }
        Kind::DependencyOnArray(client_id) => {
            format!("client id {:?} is an array's; wait for its job set instead", start(client_id))
        }
        Kind::DependencyCycle(it) => format!(
            "job {}: its dependencies lead into a cycle, among jobs, a gang or job set {:?}",
            it.job,
            start(&it.job_set)
        ),
        _ => unreachable!("no record of level 1 has the cause {kind:?}"),
    }
}

fn because(reason: Reason) -> &'static str {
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

fn term(term: Term) -> &'static str {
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

fn name(dependency: &Dependency) -> String {
    match &dependency.target {
        Some(Target::JobId(id)) => format!("job {}", JobId::from(*id)),
        Some(Target::ClientId(name)) => format!("client id {:?}", start(name)),
        Some(Target::JobSet(name)) => format!("job set {:?}", start(name)),
        None => String::new(),
    }
}

fn job(id: Option<Id>) -> JobId {
    id.unwrap_or_default().into()
}

fn start(text: &str) -> &str {
    &text[..text.floor_char_boundary(80)]
}
