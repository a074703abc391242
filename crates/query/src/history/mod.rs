//! Says who did what to a job, a job set, a queue or a node, and when, for `muster history`.
//!
//! A history is made by replaying the journal, so it also covers jobs that have been pruned from the state. Start at
//! [`reader`], which replays batch by batch. It gets its lines from three sources: [`jobs`] for what happened to jobs,
//! [`settings`] for changes to the settings and to a queue, and [`nodes`] for changes to a node.

mod jobs;
mod line;
mod lookup;
mod nodes;
mod reader;
mod settings;
mod subject;

pub use line::HistoryLine;
pub use lookup::find_in_journal;
pub use reader::HistoryReader;
pub use subject::HistorySubject;
