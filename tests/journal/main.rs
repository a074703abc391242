//! Tests that write a journal and check what several crates together make of it. They use the real fold and the real
//! scheduler on RocksDB, but no log and no clock.
//!
//! Start with `world`, the cell that every test writes to. `random` makes seeded histories on top of it.

mod control;
mod fold;
#[path = "../../ingester/tests/kept/mod.rs"]
mod kept;
mod random;
mod random_rules;
mod replay;
mod scheduling;
mod workloads;
mod world;
