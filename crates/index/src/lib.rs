//! The index of the past, from which histories, usage reports, exports and evidence are answered.
//!
//! The state holds the present, and forgets a job when it is pruned. The index keeps what every record did, in a
//! database of its own, and finds those records by job, job set, queue, node and user. Like the state it is only a
//! cache of the journal, and is built again if it is absent, damaged or of another format.
//!
//! ```text
//! Fold ──► RecordEffects ──► EffectQueue ──► Indexer ──► IndexWriter ──► RocksDB ──► IndexView
//!                          Replayer, for what the queue lacks ──┘
//! ```
//!
//! # Where to start
//!
//! 1. `rows.rs` lists the tables.
//! 2. `entry.rs` turns a record's effects into the leaves of the journal's Merkle tree, which `tree.rs` builds.
//! 3. `writer.rs` files those, and `view.rs` reads them.
//! 4. `live.rs` keeps a server's index up to date, and `offline.rs` gives one to a command that has no server.

mod database;
mod entry;
mod error;
mod live;
mod offline;
mod queue;
pub mod rows;
mod settings;
mod tree;
pub mod usage;
mod view;
mod writer;

pub use database::{Index, Rows};
pub use entry::{JobLeaves, LeafHeader, RecordEntry};
pub use error::Error;
pub use live::{Indexer, LiveIndex};
pub use offline::open_or_build;
pub use settings::{NodeVersion, SettingsAt};
pub use tree::{TreeFrontier, TreeHash};
pub use view::IndexView;

/// A server keeps its index in the folder of this name in its data directory.
pub const DIRECTORY_NAME: &str = "index";
