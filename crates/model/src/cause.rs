//! Why a job or a run ended, or why a submission was refused.
//!
//! The state keeps only a code and its figures, and [`Cause`]'s `Display` makes the sentence when somebody reads it. So
//! the words below may be improved at any time: no stored byte and no digest depends on them. The codes are the message
//! `Cause` in the state's protobuf schema.

use std::fmt;
use std::sync::Arc;

use muster_proto::state::{self, cause::Kind};
use muster_proto::v1::dependency::{Condition, Target};
use muster_proto::v1::preemption::Reason;
use muster_proto::v1::{Dependency, Id};
use prost::Message;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::dependency::tasks_to_text;
use crate::{JobId, excerpt, gang};

/// A reason, as a code with its figures. The default is no cause at all, which is shown as an empty text. Many jobs may
/// share one cause, so it is cheap to clone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cause(Option<Arc<Kind>>);

impl Cause {
    /// Makes a cause of words that came in a record, such as a user's reason for cancelling. They are kept as they are.
    pub fn text(text: impl Into<String>) -> Self {
        Kind::Text(text.into()).into()
    }

    /// Returns the code with its figures, or `None` if there is no cause.
    pub fn kind(&self) -> Option<&Kind> {
        self.0.as_deref()
    }
}

impl From<Kind> for Cause {
    fn from(kind: Kind) -> Self {
        let is_empty = matches!(&kind, Kind::Text(text) if text.is_empty());
        Self((!is_empty).then(|| Arc::new(kind)))
    }
}

impl From<state::Cause> for Cause {
    fn from(cause: state::Cause) -> Self {
        cause.kind.map(Self::from).unwrap_or_default()
    }
}

impl From<&Cause> for state::Cause {
    fn from(cause: &Cause) -> Self {
        Self { kind: cause.kind().cloned() }
    }
}

/// A cause is stored as its protobuf encoding, so that new codes and figures leave the stored rows readable.
impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::with_capacity(self.kind().map_or(0, Kind::encoded_len));
        if let Some(kind) = self.kind() {
            kind.encode(&mut bytes);
        }
        serializer.serialize_bytes(&bytes)
    }
}

impl<'de> Deserialize<'de> for Cause {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = <&[u8]>::deserialize(deserializer)?;
        state::Cause::decode(bytes).map(Self::from).map_err(serde::de::Error::custom)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.kind().map_or(Ok(()), |kind| describe(kind, formatter))
    }
}

fn describe(kind: &Kind, out: &mut fmt::Formatter) -> fmt::Result {
    match kind {
        Kind::Text(text) | Kind::Disrupted(text) => out.write_str(text),
        Kind::Preempted(preempted) => describe_preemption(preempted, out),
        Kind::PreemptedWithGang(first) => {
            write!(out, "Preempted with job {} of its gang: ", job_id(first.job))?;
            first.cause.as_ref().and_then(|cause| cause.kind.as_ref()).map_or(Ok(()), |kind| describe(kind, out))
        }
        Kind::NotReadyInTime(late) => {
            let job = job_id(late.job);
            let timeout = late.timeout_seconds;
            write!(out, "Evicted (PodsReadyTimeout): job {job} was not running within {timeout} s")?;
            match late.backoff_seconds {
                Some(seconds) => write!(out, "; it waits {seconds} s"),
                None => out.write_str(", and it has no more tries"),
            }
        }
        Kind::GangTimedOut(state::GangTimedOut { gang, timeout_seconds, minimum, queued }) => write!(
            out,
            "Gang {gang:?} did not start within {timeout_seconds} s. \
             It needed {minimum} members, and {queued} were queued"
        ),
        Kind::DependencyUnmet(state::DependencyUnmet { dependency }) => {
            let outcome = match dependency.as_ref().map(Dependency::condition) {
                Some(Condition::Failed) => "fail, which succeeded",
                _ => "succeed, which did not",
            };
            write!(
                out,
                "Its dependency can no longer be met: it waited for {} to {outcome}",
                describe_target(dependency)
            )
        }
        Kind::GangAtLimit(state::GangSize { gang, members }) => {
            write!(out, "Gang {gang:?} has {members} members, which is the limit")
        }
        Kind::GangComplete(state::GangSize { gang, members }) => {
            write!(out, "Gang {gang:?} already has its {members} members")
        }
        Kind::GangMismatch(mismatch) => {
            let name = &mismatch.gang;
            let term = gang::describe_term(mismatch.term());
            write!(out, "The job and the earlier members of gang {name:?} differ in {term}")
        }
        Kind::GangStarted(gang) => write!(out, "Gang {gang:?} has already started"),
        Kind::UnknownQueue(queue) => write!(out, "could not find queue {:?}", excerpt(queue)),
        Kind::NamespaceNotAdmitted(state::NamespaceNotAdmitted { queue, namespace }) => write!(
            out,
            "the namespaceSelector of the ClusterQueue {queue:?} does not admit the namespace {:?}",
            excerpt(namespace)
        ),
        Kind::UnknownDependency(state::UnknownDependency { queue, dependency }) => {
            let index = dependency.as_ref().map_or(0, |dependency| dependency.job);
            let target = describe_target(dependency);
            write!(out, "job {index}: it depends on {target}, which queue {:?} does not have", excerpt(queue))
        }
        Kind::DependencyOnArray(client_id) => {
            write!(out, "client id {:?} is an array's; wait for its job set instead", excerpt(client_id))
        }
        Kind::DependencyCycle(state::DependencyCycle { job, job_set }) => write!(
            out,
            "job {job}: its dependencies lead into a cycle, among jobs, a gang or job set {:?}",
            excerpt(job_set)
        ),
        Kind::JobSetClosed(job_set) => write!(out, "job set {:?} is closed, and takes no more jobs", excerpt(job_set)),
        Kind::MalformedRecord(_) => {
            out.write_str("the message's record in the journal is malformed; `muster log dump` shows it")
        }
    }
}

fn describe_preemption(preempted: &state::Preempted, out: &mut fmt::Formatter) -> fmt::Result {
    let why = match preempted.reason() {
        Reason::Urgency => "which has a higher priority",
        Reason::FairShare => "whose queue had less than its fair share while this job's had more",
        Reason::Reservation => "whose gang had reserved that room",
        Reason::Lender => "whose pool had lent that node",
        Reason::Gang => "which displaced another member of this job's gang",
        Reason::InClusterQueue => "which goes before it in its queue's quota (InClusterQueue)",
        Reason::InCohortReclamation => "whose queue took back quota that this job's had borrowed (InCohortReclamation)",
        Reason::InCohortReclaimWhileBorrowing => "which borrows at a higher priority (InCohortReclaimWhileBorrowing)",
        Reason::InCohortFairSharing => "whose queue had a lower share of the cohort (InCohortFairSharing)",
        Reason::QueueStopped => {
            return out.write_str("Evicted (ClusterQueueStopped): its queue's stopPolicy is HoldAndDrain");
        }
        Reason::PodsReadyTimeout => return out.write_str("Evicted (PodsReadyTimeout)"),
    };
    write!(out, "Preempted to make room for job {}, {why}", job_id(preempted.for_job))
}

fn job_id(id: Option<Id>) -> JobId {
    id.unwrap_or_default().into()
}

/// Names what a dependency waits for.
fn describe_target(dependency: &Option<Dependency>) -> String {
    match dependency.as_ref().and_then(|dependency| dependency.target.as_ref()) {
        Some(Target::JobId(id)) => format!("job {}", JobId::from(*id)),
        Some(Target::Array(tasks)) if tasks.index.is_some() => format!("job {}", tasks_to_text(tasks)),
        Some(Target::Array(tasks)) => format!("array {}", tasks_to_text(tasks)),
        Some(Target::ClientId(name)) => format!("client id {:?}", excerpt(name)),
        Some(Target::JobSet(name)) => format!("job set {:?}", excerpt(name)),
        None => "nothing".into(),
    }
}
