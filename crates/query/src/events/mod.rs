//! Jobs' events, as watchers and Kafka consumers get them.
//!
//! Events are not stored. When the ingester applies a record of the journal, it stores compact *facts*, such as "these
//! 500 jobs were submitted": one block of facts for each job set that the record touched. Events are made from the
//! facts whenever somebody reads them.
//!
//! Start at [`render`], which says how a fact becomes events. Around it:
//!
//! - [`EventCursor`] walks through one job set's facts, for a watcher. [`pruning`] tells it when it has missed some.
//! - [`EventTail`] walks through all job sets in the journal's order, for the publisher.
//!   [`job_set_progress`] tells it how far a job set is.
//! - [`encode`] is a faster way to the commonest events, and [`armada_v0_4`] adapts events for older clients.

mod armada_v0_4;
mod cursor;
mod encode;
mod job_set_progress;
mod pruning;
mod render;
mod submission_cache;
mod tail;

pub use cursor::EventCursor;
pub use tail::{EventTail, TailEvent, TailItem, TailPosition, TailReader};
