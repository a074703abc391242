//! Lists and counts of jobs and job sets, as functions from a snapshot of the state and a request to a response.
//!
//! Start with `jobs`. A request becomes a `selection`, within the caller's `visibility`. `order` finds one page of the
//! selected jobs with the help of the index, `reader` tests each candidate, and `summary` makes each job's row.
//!
//! **To add a field to the job list**, add it to `JobSummary` in the `.proto` file and fill it in `summary.rs`.

mod cause;
mod command_line;
mod counts;
pub mod demand;
mod groups;
pub mod job_sets;
mod jobs;
mod order;
pub mod paging;
mod reader;
mod selection;
mod spellings;
mod summary;
mod visibility;

pub use counts::to_proto_counts;
pub use groups::{count_jobs, group_jobs, grouping_reads_jobs};
pub use jobs::{list_jobs, list_named_jobs, list_units};
pub use order::sorting_reads_every_job;
pub use reader::{JobReader, current_place};
pub(crate) use selection::JobSelection;
pub use selection::check_scope;
pub use spellings::{find_spellings, spelling_reads_jobs};
pub use summary::summarize;
pub use visibility::QueueVisibility;
