//! Gangs: jobs of one queue that start together or not at all, as the workers of distributed training must.
//!
//! A job joins a gang through the annotations below. Admission turns them into the gang's *terms*, on which all of its
//! members must agree.

use muster_proto::state::gang_mismatch::Term;
use muster_proto::v1::GangTerms;
use serde::{Deserialize, Serialize};

/// The annotation with the gang's name, which is unique within a queue.
pub const ID: &str = "armadaproject.io/gangId";
/// The annotation with the gang's number of members.
pub const CARDINALITY: &str = "armadaproject.io/gangCardinality";
/// The annotation with the number of members that must start together. By default all must.
pub const MINIMUM: &str = "armadaproject.io/gangMinimumCardinality";
/// Armada's annotation with a node label whose value all of the gang's nodes must share.
pub const UNIFORMITY_LABEL: &str = "armadaproject.io/gangNodeUniformityLabel";
/// The annotation with further such labels, separated by commas.
pub const REQUIRED_TOPOLOGY: &str = "muster/gangRequiredTopology";
/// The annotation with the labels whose values the nodes should share if there is room.
pub const PREFERRED_TOPOLOGY: &str = "muster/gangPreferredTopology";
/// The annotation with the seconds after which a gang that has not started gives up.
pub const TIMEOUT: &str = "muster/gangScheduleTimeoutSeconds";

/// As a topology label, this stands for the node's executor, although no node has such a label.
pub const EXECUTOR_LEVEL: &str = "muster/executor";
/// The node label that is the same on plain machines which can reach each other. As a level of topology, it stands for
/// the executor of a node that does not have it.
pub const NETWORK_LEVEL: &str = "muster/network";

/// These two tell a member the uniformity label, and the value that its gang's nodes have for it. A lease has them as
/// annotations, and its containers as environment variables.
pub const UNIFORMITY_NAME: &str = "ARMADA_GANG_NODE_UNIFORMITY_LABEL_NAME";
pub const UNIFORMITY_VALUE: &str = "ARMADA_GANG_NODE_UNIFORMITY_LABEL_VALUE";

/// The largest gang. Its leases, and the preemptions that make room for them, must fit one journal record.
pub const MAX_MEMBERS: u32 = 20_000;
/// The most topology labels of one gang, required and preferred together.
pub const MAX_LEVELS: usize = 16;

/// A gang's number. Gangs are numbered from 1, in the order in which they first appear in the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GangId(pub u64);

/// Whether a gang has started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GangStatus {
    /// The gang waits for members or for room.
    Pending,
    /// The gang's minimum of members has been leased at some time.
    Scheduled,
    /// The gang did not start within its timeout.
    Timeout,
}

/// Returns how many of a gang's `queued` members must start together. Until the gang has started, that is its minimum.
/// After that, a member starts by itself beside others that are `running`. If none is running, the minimum applies
/// again, or all that are queued if those are fewer.
pub fn start_size(terms: &GangTerms, status: GangStatus, queued: usize, running: usize) -> usize {
    match (status, running) {
        (GangStatus::Scheduled, 0) => queued.min(terms.minimum as usize).max(1),
        (GangStatus::Scheduled, _) => 1,
        _ => terms.minimum as usize,
    }
}

/// Returns the first of the terms on which two members disagree.
pub fn first_difference(left: &GangTerms, right: &GangTerms) -> Option<Term> {
    let differences = [
        (left.open != right.open, Term::Workload),
        (left.cardinality != right.cardinality, Term::Cardinality),
        (left.minimum != right.minimum, Term::Minimum),
        (left.priority_class != right.priority_class, Term::PriorityClass),
        (left.required_topology != right.required_topology, Term::RequiredTopology),
        (left.preferred_topology != right.preferred_topology, Term::PreferredTopology),
        (left.timeout_seconds != right.timeout_seconds, Term::Timeout),
        (left.requeue_on_preemption != right.requeue_on_preemption, Term::RequeueOnPreemption),
    ];
    differences.into_iter().find_map(|(differs, term)| differs.then_some(term))
}

/// Returns the words that complete the sentence "the members differ in ...".
pub(crate) fn describe_term(term: Term) -> &'static str {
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
