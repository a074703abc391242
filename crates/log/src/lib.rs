//! The log stores Muster's journal: one durable, totally ordered sequence of records, from which all state is derived.
//!
//! Start with the [`Log`] trait in `log.rs`, which is all that most callers need. [`LogLocation`] opens one. Beneath
//! the trait there are three layers:
//!
//! - A backend (`backend.rs`) stores bytes in numbered slots. One is a Kafka topic ([`kafka`]), which several replicas
//!   can share. The other is a RocksDB database (`embedded`), for a single server.
//! - `durable.rs` turns a backend's slots into the journal's positions. The two differ only in a journal that began as
//!   a copy of another (`copy`).
//! - `joined.rs` reads from the [`archive`] whatever records the backend has dropped.
//!
//! [`private`] and [`descriptors`] serve everything that keeps files in a server's data directory.

pub mod archive;
mod backend;
mod blob_store;
mod chain;
mod copy;
pub mod descriptors;
mod durable;
mod embedded;
mod error;
mod joined;
pub mod kafka;
mod limits;
mod location;
mod log;
mod memory;
pub mod private;
mod start_note;

pub use backend::AccessMode;
pub use blob_store::BlobStore;
pub use chain::{ChainHash, extend_chain};
pub use copy::{BaseCheckpoint, Completeness, CopyWriter};
pub use embedded::Salvage;
pub use error::Error;
pub use limits::MAX_RECORD_BYTES;
pub use location::LogLocation;
pub use log::{Log, LogEntry, LogReader};
pub use memory::MemoryLog;
pub use start_note::ArchiveLink;
