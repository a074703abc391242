//! What a job's priority allows. It comes from a priority class of the configuration, or from one of Kubernetes'
//! PriorityClass objects, whose rules differ: any pod yields to a more urgent one, and to nothing else.

use muster_proto::v1::Shape;

/// Returns whether there is any ground on which the scheduler may take the job's node for another job.
pub fn can_be_preempted(shape: &Shape) -> bool {
    shape.preemptible || shape.kubernetes_priority.is_some_and(|priority| priority.yields_to_urgency)
}

/// Returns whether the job may take a node from a run of a lower priority.
pub fn may_preempt(shape: &Shape) -> bool {
    shape.kubernetes_priority.is_none_or(|priority| !priority.never_preempts)
}

/// Converts a priority that a manifest of Kueue's states to the scale on which this job's own priority is.
pub fn on_scale_of(shape: &Shape, stated: i32) -> i32 {
    stated.saturating_add(shape.kubernetes_priority.map_or(0, |priority| priority.base))
}
