//! Nodes, which are the machines that jobs run on. Executors report them, and the type is the protobuf message
//! [`Node`].

use muster_proto::v1::Node;
use prost::Message;

use crate::quantity::UNIT;
use crate::resources::{Amounts, PODS};
use crate::{Invalid, Time, check_name, excerpt, require};

/// The pool of a node that names none. A pool is a set of nodes that is shared out among the queues as a whole.
pub const DEFAULT_POOL: &str = "default";
/// Kubernetes' label for a node's name.
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// The label with the IP address of a plain machine, at which a gang's other members reach those that run there.
pub const ADDRESS_LABEL: &str = "muster/address";
/// The label with the time at which a node leaves, in seconds since 1970.
pub const LEAVES_AT_LABEL: &str = "muster/leaves-at";

/// The largest node, with its labels and taints, as protobuf.
pub const MAX_NODE_BYTES: usize = 64 << 10;

/// The label by which an operator says whether a node's cluster adds nodes on demand: `true` or `false`.
const AUTOSCALED_LABEL: &str = "muster/autoscaled";

/// The labels that clouds and autoscalers give to nodes which come and go in groups.
const NODE_GROUP_LABELS: [&str; 7] = [
    "node.kubernetes.io/instance-type",
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "kubernetes.azure.com/agentpool",
    "karpenter.sh/nodepool",
    "kops.k8s.io/instancegroup",
];

/// How the keys of those taints begin that a controller sets while a node starts, is unwell or is about to go.
const TRANSIENT_TAINT_PREFIXES: [&str; 12] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "karpenter.sh/",
    "cloud.google.com/impending-node-termination",
    "readiness.k8s.io/",
    "node.cilium.io/agent-not-ready",
    "node.cluster.x-k8s.io/uninitialized",
];

/// Returns whether the node shows that the fleet may soon hold jobs that it cannot hold now: its cluster can add nodes
/// of kinds that are not there yet, or it has a taint that will be lifted.
pub fn shows_changing_fleet(node: &Node) -> bool {
    let is_autoscaled = match node.labels.get(AUTOSCALED_LABEL) {
        Some(stated) => stated != "false",
        None => NODE_GROUP_LABELS.iter().any(|&label| node.labels.contains_key(label)),
    };
    let is_transient = |key: &str| TRANSIENT_TAINT_PREFIXES.iter().any(|prefix| key.starts_with(prefix));
    is_autoscaled || node.taints.iter().any(|taint| is_transient(&taint.key))
}

/// Returns when the node leaves, if its executor says so.
pub fn leaves_at(node: &Node) -> Option<Time> {
    let seconds: u32 = node.labels.get(LEAVES_AT_LABEL)?.parse().ok()?;
    Some(Time(0).plus_seconds(seconds))
}

/// Returns how many runs a node of this capacity may have, or `None` if it states no limit.
pub fn pod_slots(capacity: &Amounts) -> Option<i64> {
    capacity.get(PODS).map(|pods| pods / UNIT)
}

/// Removes the resources of which other programs' pods have left nothing. A node whose pod slots they have all taken
/// keeps a sliver of one, since it would otherwise have no limit.
pub fn drop_used_up(capacity: &mut Amounts) {
    if let Some(pods) = capacity.get_mut(PODS) {
        *pods = (*pods).max(1);
    }
    capacity.retain(|_, amount| *amount > 0);
}

/// Checks a node before it is written to the journal.
pub fn check(node: &Node) -> Result<(), Invalid> {
    check_name("node name", &node.name)?;
    check_contents(node).map_err(|error| error.within(format_args!("node {:?}", excerpt(&node.name))))
}

fn check_contents(node: &Node) -> Result<(), Invalid> {
    check_name("pool", &node.pool)?;
    require!(node.capacity.values().all(|&amount| amount >= 0), "a capacity is negative");
    let has_valid_departure = leaves_at(node).is_some() || !node.labels.contains_key(LEAVES_AT_LABEL);
    require!(has_valid_departure, "the label {LEAVES_AT_LABEL} must be a number of seconds since 1970");
    let size = node.encoded_len();
    require!(size <= MAX_NODE_BYTES, "it takes {size} bytes; the limit is {MAX_NODE_BYTES}");
    Ok(())
}
