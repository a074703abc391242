//! What a decision's record says about how it was made, so that an audit can make it again.

use muster_ingester::{Author, Snapshot};
use muster_proto::v1::Basis;
use muster_scheduler::POLICY_VERSION;

/// The basis of a decision that has read nothing but `state`.
pub fn basis_of(state: &Snapshot) -> Box<Basis> {
    Box::new(Basis { position_read: state.progress.position, policy_version: POLICY_VERSION, workload_step: None })
}

/// The author of the records that the leader has decided on `state`.
pub fn leader_on(state: &Snapshot) -> Author {
    Author { basis: Some(basis_of(state)), ..Default::default() }
}
