//! Checks the definitions of queues. A queue is what jobs are submitted to. It is the unit among which the nodes are
//! shared out fairly, and on which permissions are given. Its type is the message [`Queue`] of Armada's API.

use muster_proto::api::Queue;
use muster_proto::api::queue::Permissions;
use muster_proto::api::queue::permissions::Subject;
use prost::Message;

use crate::{Invalid, check_name, config, excerpt, require};

/// The largest queue definition, as protobuf.
pub const MAX_QUEUE_BYTES: usize = 1 << 20;

/// The queue that a new cell has, and that jobs go to if they name none.
pub const DEFAULT_NAME: &str = "default";

/// What an owner of a queue may do.
const ALL_VERBS: [&str; 5] = ["submit", "cancel", "preempt", "reprioritize", "watch"];

/// Returns the default queue as a server makes it. It has no owner and gives nobody a right, so only those may use it
/// who may use every queue.
pub fn initial() -> Queue {
    Queue { name: DEFAULT_NAME.into(), priority_factor: 1.0, ..Default::default() }
}

/// Checks a queue that a client has sent, and returns it as it is stored. Its lists of owners become its first
/// permission, which allows them everything.
pub fn admit(mut queue: Queue) -> Result<Queue, Invalid> {
    let users = queue.user_owners.drain(..).map(|name| Subject { kind: "User".into(), name });
    let groups = queue.group_owners.drain(..).map(|name| Subject { kind: "Group".into(), name });
    let subjects: Vec<_> = users.chain(groups).collect();
    if !subjects.is_empty() {
        queue.permissions.insert(0, Permissions { subjects, verbs: ALL_VERBS.map(String::from).into() });
    }
    check(&queue)?;
    Ok(queue)
}

/// Checks a queue as it is stored.
pub fn check(queue: &Queue) -> Result<(), Invalid> {
    check_name("queue name", &queue.name)?;
    let factor = queue.priority_factor;
    require!(factor >= 1.0 && factor.is_finite(), "priorityFactor is {factor}; it must be at least 1");
    for subject in queue.permissions.iter().flat_map(|entry| &entry.subjects) {
        let kind = excerpt(&subject.kind);
        require!(matches!(kind, "User" | "Group"), "a subject's kind is {kind:?}; it must be User or Group");
    }
    for (key, value) in &queue.labels {
        require!(!key.is_empty() && !value.is_empty(), "label {:?} has an empty key or value", excerpt(key));
    }
    let check_limits = |fractions| config::check_fractions("a resource limit", fractions);
    let by_class = &queue.resource_limits_by_priority_class_name;
    for limits in by_class.values() {
        check_limits(&limits.maximum_resource_fraction)?;
    }
    for pool_limits in by_class.values().flat_map(|limits| limits.maximum_resource_fraction_by_pool.values()) {
        check_limits(&pool_limits.maximum_resource_fraction)?;
    }
    check_limits(&queue.resource_limits)?;
    let size = queue.encoded_len();
    require!(size <= MAX_QUEUE_BYTES, "the queue takes {size} bytes; the limit is {MAX_QUEUE_BYTES}");
    Ok(())
}
