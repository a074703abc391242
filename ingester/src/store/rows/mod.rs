//! The rows of the tables, which [`super::keys::Table`] lists.
//!
//! Rows are stored with postcard, which writes no names: only the order and the types of fields and variants count. A
//! change to either needs a new `FORMAT_VERSION` in `keys.rs`.

mod deadlines;
mod dependencies;
mod encoding;
mod events;
mod fleet;
mod gangs;
mod gpu_mix;
mod job_sets;
mod jobs;
mod progress;
mod sources;

pub use self::deadlines::Deadline;
pub(crate) use self::dependencies::{AwaitedSet, DependencyTarget, Waiter};
pub use self::encoding::Proto;
pub(crate) use self::encoding::decode;
pub use self::events::{MessageOutcome, ObjectEvent, OutboxEntry, PrunedEvents, ReceiptRow};
pub use self::fleet::{ExecutorRow, Liveness};
pub(crate) use self::fleet::{NodeRow, StoppingRunRow};
pub use self::gangs::GangRow;
pub(crate) use self::gpu_mix::{GpuMixRow, ShapeCount};
pub use self::job_sets::{Closure, JobCounts, JobSetExecutorRow, JobSetKey, JobSetRow};
pub(crate) use self::jobs::SubmissionRow;
pub use self::jobs::{ArrayRow, FinishedSubmission, JobPage};
pub use self::progress::{Leadership, Progress};
pub use self::sources::TakenMessages;
