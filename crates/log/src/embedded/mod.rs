//! The embedded log, for a single server without Kafka. It keeps its records in a RocksDB database of their own.
//!
//! Start with `backend.rs`, which puts these parts together:
//!
//! - `store.rs` has the records on disk, and checks them at a start.
//! - `shared.rs` adds the newest records in memory, and wakes the readers.
//! - `writer.rs` appends, with one fsync for all the records that arrived during the fsync before.
//! - `high_water.rs` remembers how far the log was acknowledged, so that a lost tail is noticed.
//! - `scrub.rs` looks for damage to older records in the background.
//! - `start_file.rs` says where a log starts that has dropped its oldest records.
//!
//! `salvage.rs` reads what is left of a damaged log, for `muster log repair`.

mod backend;
mod high_water;
mod salvage;
mod scrub;
mod shared;
mod start_file;
mod store;
mod writer;

pub(crate) use backend::EmbeddedBackend;
pub use salvage::Salvage;
