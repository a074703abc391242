//! The sets of rules under which a pod can be admitted.

use muster_proto::v1::shape::Rules;

/// Whose rules a pod must keep, which depends on how it came to Muster.
#[derive(Clone, Copy, PartialEq)]
pub enum PodRules {
    /// The rules for a job that a client submits directly, which are those of Armada, whose API Muster serves. The job
    /// gets the configured resources, grace period and deadline where it states none. A main container's requests must
    /// equal its limits, and reach the configured minimums.
    Armada,
    /// The rules for a job that says it is a [command](crate::command). They are Armada's, except that the job gets no
    /// resource, limit or deadline that it does not state, and a grace period of 30 seconds.
    Command,
    /// The rules for a pod of a Kubernetes-style workload, such as a Deployment. The pod gets no limit and no deadline
    /// that it does not state, and a gang is open to members that come later.
    Kubernetes,
}

impl From<PodRules> for Rules {
    fn from(rules: PodRules) -> Self {
        match rules {
            PodRules::Armada | PodRules::Command => Self::Armada,
            PodRules::Kubernetes => Self::Kubernetes,
        }
    }
}
