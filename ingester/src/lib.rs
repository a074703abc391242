//! Folds the journal into the state, and lets the rest of a server read that state and write to the journal.
//!
//! This crate holds no policy. What a leader decides is in the `control` crate, and what readers ask is in `query`.
//!
//! The journal is an ordered log of records, and is the only truth. To fold is to apply those records, in order, to
//! tables in RocksDB. Every replica does that for itself and comes to the same rows, so a state can always be rebuilt.
//!
//! ```text
//! Journal::write_as ──► log ──► Follower ──► Fold ──► RocksDB ──► Snapshot
//!         ▲                        │
//!         └── the record's result ─┴──► the change feed, and watchers of job sets
//! ```
//!
//! # Where to start
//!
//! 1. `journal.rs` has [`Journal`], the handle through which other crates write and read.
//! 2. `follower.rs` has the thread that reads the log and drives the fold.
//! 3. `fold/mod.rs` has [`Fold`], which hands each record to its handler.
//! 4. `store/keys.rs` lists the tables, and `store/reads/` has what a [`Snapshot`] can be asked.
//! 5. `checkpoint/` writes the whole state to one file, and builds a state from such a file.
//!
//! # Adding a kind of record
//!
//! `CONTRIBUTING.md` has the steps. In this crate they touch `fold/mod.rs`, a handler, `store/keys.rs` and
//! `checkpoint/tables.rs`.

pub mod chain;
mod checkpoint;
mod clock;
mod constants;
mod encode;
mod error;
mod fold;
mod follower;
mod in_flight;
mod job_set_watch;
mod journal;
mod notifier;
mod refusal;
mod state_directory;
mod steady_clock;
pub mod store;
mod throttle;

pub use crate::checkpoint::{Checkpoint, finish_replacing};
pub use crate::clock::JournalClock;
pub use crate::constants::{NEWEST_LEVEL, REPEAT_WINDOW};
pub use crate::encode::{Author, encode_record, encode_record_at};
pub use crate::error::Error;
pub use crate::fold::{Fold, FoldedBatch, RecordOutcome, RecordResult, effects};
pub use crate::follower::Follower;
pub use crate::job_set_watch::JobSetWatch;
pub use crate::journal::Journal;
pub use crate::notifier::{ChangeFeed, Commit};
pub use crate::refusal::Refusal;
pub use crate::state_directory::Store;
pub use crate::store::rows::{
    ExecutorRow, GangRow, JobCounts, JobSetExecutorRow, JobSetRow, Leadership, Liveness, MessageOutcome, ObjectEvent,
    Progress, ReceiptRow, TakenMessages,
};
pub use crate::store::{IndexTerm, ListPosition, ListedJob, NodeUse, Snapshot, Submission, remove_directory};
pub use crate::throttle::SubmissionThrottle;
