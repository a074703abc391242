//! Usage reports and exports, and what all questions to the index of the past have in common.
//!
//! Each question is a function from a request to its answer, which a server and a command without one both call. The
//! [`Viewer`] says whose jobs the answer may show. `period` finds the records that a request is about, and `pages` cuts
//! a long answer up.

mod export;
pub(crate) mod pages;
mod period;
mod usage;
mod viewer;

pub use export::{export_jobs, export_runs};
pub use period::moment_to_text;
pub use usage::usage;
pub use viewer::Viewer;
