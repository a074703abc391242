//! The benchmarks, with one module for each, or for each family of them.
//!
//! Each has a function that makes one run and returns its figures, and most are built from the parts in `harness`. Read
//! [`burst`] first. Only [`rounds`] uses no server: it calls the scheduler directly.

pub mod arrays;
pub mod audit_again;
pub mod backlog;
pub mod burst;
pub mod chain;
pub mod export;
pub mod failover;
pub mod history;
pub mod idle;
pub mod kafka;
pub mod kafka_latency;
pub mod latency;
pub mod listing;
pub mod load;
pub mod processes;
pub mod replay;
pub mod rounds;
pub mod soak;
pub mod window;
