//! Works with the journal itself, apart from any running server.
//!
//! The journal is the ordered list of records from which all state follows. To *fold* is to apply records to a state,
//! and to *replay* is to fold the journal into a temporary state, with the same code that servers use.
//!
//! Start at [`Replayer`], which replays as far as an [`Until`] says. The audit, histories and the simulator are built
//! on it, and so is [`PastStates`], with which a server answers questions about the past. A *checkpoint* is the whole
//! state as one file, and the [`CheckpointStore`] lets a replay start from one.
//!
//! The other modules are behind `muster log`: [`dump`] shows records, [`copy`] makes a new journal from an old one or
//! from a state, and [`repair`] mends a damaged log. [`archive`] copies the journal out while a cell runs, lets the
//! log drop what is copied, and restores a log from that.

pub mod archive;
mod checkpoints;
pub mod copy;
pub mod dump;
mod error;
mod past;
mod period;
mod record_source;
pub mod repair;
mod replayer;
mod until;

pub use checkpoints::{CheckpointFile, CheckpointStore};
pub use error::Error;
pub use muster_log::BlobStore;
pub use past::PastStates;
pub use period::Period;
pub use replayer::{Replayed, ReplayedBatch, Replayer, replay, seed_state};
pub use until::Until;
