//! Muster's own gRPC services, `muster.v1.*`, with a file and a handler for each. They do what Armada's protocol has no
//! call for.
//!
//! - `query` answers questions about jobs, job sets and nodes. `dry_run` and `job_set_status` are two of its answers.
//! - `jobs` follows jobs, arrays and job sets by the names that people give them, and makes `job_changes`.
//! - `insight` gives the web page its overview and trends, a `job_description` and `object_summaries`, both with
//!   their `members`.
//! - `history` answers questions about the past.
//! - `commands` submits commands, as `muster run` does.
//! - `objects` reads and writes workloads and settings.
//! - `cell` is for operating the installation as a whole, which includes an `upgrade` of its journal.
//! - `agent` is the executors' push stream.

mod agent;
mod cell;
mod commands;
mod dry_run;
mod history;
mod insight;
mod job_changes;
mod job_description;
mod job_set_status;
mod job_sets;
mod jobs;
mod members;
mod object_summaries;
mod objects;
mod proof;
mod query;
mod upgrade;

pub use agent::AgentHandler;
pub use cell::CellHandler;
pub use commands::CommandsHandler;
pub use history::HistoryHandler;
pub use insight::InsightHandler;
pub use job_sets::JobSetsHandler;
pub use jobs::NamedJobsHandler;
pub use objects::ObjectsHandler;
pub use proof::ProofHandler;
pub use query::QueryHandler;
pub use upgrade::{ReplicaLevelSource, ReplicaLevels};
