//! Says who did what to a job, a job set, a queue or a node, and what a user did, for `muster history`.
//!
//! A history comes from the index of the past, so it also covers jobs that have been pruned from the state. Start at
//! [`history()`]. It has `subject` find the records, and gets each record's lines from three sources: `jobs` for what
//! happened to jobs, `settings` for changes to the settings and to a queue, and `nodes` for changes to a node.

mod jobs;
mod lookup;
mod nodes;
mod reader;
mod settings;
mod subject;

pub(crate) use jobs::why_leased;
pub use jobs::{fact_about, fact_to_line};
pub use lookup::find_job;
pub use reader::history;
