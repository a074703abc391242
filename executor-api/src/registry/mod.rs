//! Each executor's nodes and live runs, kept in memory so that no call has to search the state for them.
//!
//! [`SharedRegistry`] is the handle that calls use. Behind its lock is the [`ExecutorRegistry`], which has an
//! [`ExecutorEntry`] for each executor. An executor that is on the push protocol also has an [`OpenStream`] there.
//! The `lease_gate` keeps back the leases that a stopping run is in the way of.

mod entry;
mod executors;
mod lease_gate;
mod shared;

pub use entry::{ExecutorEntry, OpenStream, StreamSender};
pub use executors::ExecutorRegistry;
pub use lease_gate::BlockedLease;
pub use shared::SharedRegistry;
