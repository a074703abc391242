//! Evidence for one job: a small file with what happened to the job, and Merkle proofs from there up to a signed head.
//!
//! ```text
//! JobLeaf ──path──► root in a RecordLeaf ──path──► root in the head ◄── the cell's signature
//! ```
//!
//! A path has only hashes, and each job leaf is salted. So the file shows nothing of any other submission. `file` has
//! its form, `gather` makes it, and `verify` checks it.

mod file;
mod gather;
mod verify;

pub use gather::{existing_head, find_subject, gather};
pub use verify::{VerifiedEvidence, verify};
