//! The executor: the program that offers nodes to a Muster server and runs the jobs that are placed on them.
//!
//! A *run* is one attempt at a job, and a [`Lease`] is the server's order to carry out one run on one node. An executor
//! has two halves:
//!
//! - The [`Agent`] speaks to the server. It receives leases, sends back reports, and reconnects. Start reading in
//!   `agent.rs`, which follows a lease from its arrival to its last report.
//! - A [`Runner`] does the work. [`kubernetes`] makes pods, [`local`] starts processes on its own machine, and
//!   `SimulatedRunner` only pretends, for tests and benchmarks.

mod agent;
mod held_runs;
pub mod kubernetes;
mod lease;
pub mod local;
mod names;
mod offered_nodes;
mod reconnect;
mod report_queue;
mod runner;
mod silence_limits;
mod simulated;

pub use agent::Agent;
pub use lease::Lease;
pub use runner::{Adopted, OutputFuture, Reporter, Runner, StopFuture};
pub use simulated::SimulatedRunner;
