//! Finds jobs through the index, in the order of their submission.
//!
//! Jobs are stored in *pages* of up to 64 consecutive jobs of one submission. For each *index term*, such as "the owner
//! is ann" or "the state is running", the index lists the pages that may have such a job. So a search gives pages, and
//! its caller tests their jobs.
//!
//! Start at [`intersection`], which finds the pages that several terms have in common. [`term_cursor`] reads the pages
//! of one term, and [`pages`] has the order in which all go. Apart from that, [`names`] lists the job sets, owners and
//! nodes that the index knows.

mod intersection;
mod names;
mod pages;
mod term_cursor;

pub use intersection::{JobSearch, search};
pub use names::{IndexedNames, MAX_SPELLINGS, names_in_any_case, next_names};
pub use pages::SearchDirection;
