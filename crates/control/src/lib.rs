//! What the leading scheduler decides and writes to the journal.
//!
//! The fold only checks and records. It reads no clock and holds no policy, so one replica, the leader, looks at the
//! state and appends the records for whatever should happen next.
//!
//! Start with [`Leader`], which says what to write next. It combines three sources of records:
//!
//! - [`RoundDriver`] runs the scheduler's rounds, which place and preempt jobs.
//! - [`deadlines`] finds what falls due with time, such as a queue TTL or an executor's timeout.
//! - `lease_acks` takes back the leases that an executor has not acknowledged.
//!
//! [`settle`] is the loop that appends such records until none is left. A server runs it on the real journal, in
//! [`cycle`]. The simulator and the tests run it on journals of their own, in virtual time.
//!
//! The other modules stand by themselves. [`duty`] keeps a role running while this replica leads it, [`retries`] says
//! whether a job runs again, [`retention`] says when finished jobs are pruned, [`workloads`] reconciles
//! Kubernetes-style objects, and [`quota_statuses`] keeps the statuses of quota objects up to date.
//!
//! Every decision is a function of the state, and its record names that state (see [`basis_of`]). The audit decides it
//! again with this code, so a change that can give another record needs a new `POLICY_VERSION`.

mod basis;
mod config_record;
mod control_loop;
pub mod cycle;
pub mod deadlines;
pub mod duty;
mod leader;
mod lease_acks;
pub mod quota_statuses;
pub mod retention;
pub mod retries;
mod rounds;
mod timers;
pub mod workloads;

pub use basis::{basis_of, leader_on};
pub use config_record::config_record;
pub use control_loop::{LeaderAction, RecordAppender, settle, settle_sync};
pub use leader::Leader;
pub use lease_acks::{LEASE_ACK_SECONDS, take_back_leases};
pub use rounds::{RoundDriver, RoundPolicy, round_record};
