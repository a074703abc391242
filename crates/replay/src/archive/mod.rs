//! Keeps the journal for years: copies it to an archive while the cell runs, and lets the log drop what is there.
//!
//! `muster_log::archive` has the archive's files, and this module decides what goes into them. Start at [`Archiver`].
//!
//! - `fit.rs` makes sure that an archive is of this journal, and of the same history.
//! - `archiver.rs` copies new records out, which `cutter.rs` cuts into spans.
//! - `mender.rs` writes a damaged or missing span again, and `scrub.rs` looks for those.
//! - `retention.rs` drops records from the log.
//! - `restore.rs` makes a new log from an archive.

mod age;
mod archiver;
mod cutter;
mod fit;
mod mender;
mod restore;
mod retention;
mod scrub;

pub use archiver::Archiver;
pub use fit::check_archive;
pub use restore::{ArchiveRestore, restore_from_archive};
pub use retention::LogRetention;
pub use scrub::ArchiveScrub;
