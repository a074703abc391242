//! Shows the members of workloads as Kubernetes' Pods, for `kubectl get pods` and Kubeflow's SDK.
//!
//! A member is a job, and nothing is stored for its Pod: that is made from the job whenever somebody asks. As in
//! Kubernetes, a Job keeps a Pod for each member that has ended, any other workload has one for each of its slots, and
//! a member that was cancelled is a Pod that was deleted.
//!
//! Start at [`PodReader`], which lists Pods and their changes for one caller. `workload` finds the members of one
//! workload, or the one with a name. `member` makes a Pod's document, and `status` its status.

mod member;
mod reader;
mod status;
mod workload;

pub use member::{MemberPod, PodDetail};
pub use reader::{ObjectUpdate, PodListPosition, PodReader, UpdateKind};
pub use workload::{earlier_job, find_member};
