//! Gangs: jobs of one queue that start together or not at all.

use muster_proto::v1::GangTerms;
use serde::{Deserialize, Serialize};

pub const ID: &str = "armadaproject.io/gangId";
pub const CARDINALITY: &str = "armadaproject.io/gangCardinality";
pub const MINIMUM: &str = "armadaproject.io/gangMinimumCardinality";
pub const UNIFORMITY_LABEL: &str = "armadaproject.io/gangNodeUniformityLabel";
pub const REQUIRED_TOPOLOGY: &str = "muster/gangRequiredTopology";
pub const PREFERRED_TOPOLOGY: &str = "muster/gangPreferredTopology";
pub const TIMEOUT: &str = "muster/gangScheduleTimeoutSeconds";

/// As a topology label, this stands for the node's executor.
pub const EXECUTOR_LEVEL: &str = "muster/executor";

/// A lease has these two as annotations, and its containers as variables.
pub const UNIFORMITY_NAME: &str = "ARMADA_GANG_NODE_UNIFORMITY_LABEL_NAME";
pub const UNIFORMITY_VALUE: &str = "ARMADA_GANG_NODE_UNIFORMITY_LABEL_VALUE";

/// A gang's leases and the preemptions for them must fit one record.
pub const MAX_MEMBERS: u32 = 20_000;
pub const MAX_LEVELS: usize = 16;

/// A gang's number, given by the fold from 1 in order of first appearance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GangId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GangStatus {
    Pending,
    /// Its minimum was leased once.
    Scheduled,
    Timeout,
}

/// How many queued members must start together. Beside running members, each starts by itself.
pub fn start_size(terms: &GangTerms, status: GangStatus, queued: usize, running: usize) -> usize {
    match (status, running) {
        (GangStatus::Scheduled, 0) => queued.min(terms.minimum as usize).max(1),
        (GangStatus::Scheduled, _) => 1,
        _ => terms.minimum as usize,
    }
}

/// The first thing that two members disagree on.
pub fn difference(one: &GangTerms, other: &GangTerms) -> Option<&'static str> {
    let differences = [
        (one.open != other.open, "whether they belong to a workload"),
        (one.cardinality != other.cardinality, "cardinality"),
        (one.minimum != other.minimum, "minimum cardinality"),
        (one.priority_class != other.priority_class, "priority class"),
        (one.required_topology != other.required_topology, "uniformity label or required topology"),
        (one.preferred_topology != other.preferred_topology, "preferred topology"),
        (one.timeout_seconds != other.timeout_seconds, "schedule timeout"),
        (one.requeue_on_preemption != other.requeue_on_preemption, "whether they are requeued after preemption"),
    ];
    differences.into_iter().find_map(|(differs, what)| differs.then_some(what))
}
