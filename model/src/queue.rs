//! Queues as clients define them.

use muster_proto::api::Queue;
use muster_proto::api::queue::Permissions;
use muster_proto::api::queue::permissions::Subject;
use prost::Message;

use crate::{Invalid, check_name, excerpt, require};

/// The largest queue definition, as protobuf.
pub const MAX_QUEUE_BYTES: usize = 1 << 20;

const ALL_VERBS: [&str; 5] = ["submit", "cancel", "preempt", "reprioritize", "watch"];

/// The queue as it is stored: checked, and with its owners turned into a first permission.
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
    let size = queue.encoded_len();
    require!(size <= MAX_QUEUE_BYTES, "the queue takes {size} bytes; the limit is {MAX_QUEUE_BYTES}");
    Ok(())
}
