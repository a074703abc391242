//! Tests of what records do to the state.
//!
//! Most use a `World`, which is the real fold on RocksDB together with the real scheduler, without a log or a clock.
//! `records.rs` has the simplest cases and is the place to start. `histories.rs` checks properties of random histories,
//! with the help of `invariants.rs`.

mod arrays;
mod backpressure;
pub mod checkpoints;
mod client_ids;
mod closing;
mod dependencies;
mod earliest_start;
pub mod histories;
mod holds_and_reruns;
mod invariants;
mod job_index;
pub mod levels;
mod pruning;
mod records;
mod stopping_runs;
