//! What is served beyond the table of kinds: the verbs of each kind, and the questions that callers ask about
//! themselves.

use muster_workloads::ObjectKind;
use muster_workloads::kinds::KindFamily;

/// Returns Kubernetes' names for what can be done with objects of a kind.
pub fn verbs_of(kind: &ObjectKind) -> impl Iterator<Item = &'static str> + use<> {
    let can_be_deleted = kind.family != KindFamily::Cluster;
    let verbs = ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];
    verbs.into_iter().filter(move |verb| can_be_deleted || !verb.starts_with("delete"))
}

/// A kind of question. It is posted like a new object, and comes back with the answer as its status.
#[derive(Clone, Copy)]
pub enum ReviewKind {
    Access,
    Rules,
    Identity,
}

/// The names under which a kind of question is served, in version `v1` of its group.
pub struct ReviewResource {
    pub group: &'static str,
    pub resource: &'static str,
    pub name: &'static str,
    pub kind: ReviewKind,
}

const AUTHORIZATION: &str = "authorization.k8s.io";

pub static REVIEWS: [ReviewResource; 3] = [
    ReviewResource {
        group: "authentication.k8s.io",
        resource: "selfsubjectreviews",
        name: "SelfSubjectReview",
        kind: ReviewKind::Identity,
    },
    ReviewResource {
        group: AUTHORIZATION,
        resource: "selfsubjectaccessreviews",
        name: "SelfSubjectAccessReview",
        kind: ReviewKind::Access,
    },
    ReviewResource {
        group: AUTHORIZATION,
        resource: "selfsubjectrulesreviews",
        name: "SelfSubjectRulesReview",
        kind: ReviewKind::Rules,
    },
];

impl ReviewResource {
    pub fn at(path: &[&str]) -> Option<&'static Self> {
        REVIEWS.iter().find(|review| path == ["apis", review.group, "v1", review.resource])
    }
}
