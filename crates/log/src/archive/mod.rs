//! The archive: the journal's records as files in a directory or an S3-compatible store.
//!
//! A *span* is a run of consecutive records as one file (`span.rs`). A span that is *sealed* never changes. The records
//! after the last sealed span are the *tail*, which a longer one replaces as the journal grows. So the archive can be
//! a minute behind the journal and still have few files.
//!
//! Start at [`Archive`] in `store.rs`, which names, finds and writes those files. `reader.rs` reads them as a log, and
//! `folder.rs` makes the calls to the store. What to archive and when is decided in `muster_replay::archive`.

mod base;
mod folder;
mod manifest;
mod reader;
mod span;
mod store;

pub use manifest::ArchiveManifest;
pub use reader::ArchiveLog;
pub(crate) use reader::ArchiveReader;
pub use span::ArchiveSpan;
pub use store::{Archive, ArchiveExtent};
