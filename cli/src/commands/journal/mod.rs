//! The commands that work on the journal itself, and those that ask about the past.
//!
//! The *journal* is the ordered list of records from which all of Muster's state follows, and a *position* is a
//! record's number in it. The *log* is what stores the journal: Kafka, or embedded files. To *fold* is to apply records
//! to a state. These files print what the crates `muster_replay`, `muster_query` and `muster_audit` work out.

mod audit;
mod audit_statements;
mod evidence;
mod export;
mod export_columns;
mod history;
mod key;
mod log;
mod replay;
mod usage;

pub use audit::{AuditArgs, IncompleteAudit};
pub use evidence::EvidenceCommand;
pub use export::ExportArgs;
pub use history::HistoryArgs;
pub use key::KeyCommand;
pub use log::LogCommand;
pub use replay::ReplayArgs;
pub use usage::UsageArgs;

/// The note on an answer that the caller's permissions have narrowed.
const LIMITED_NOTE: &str = "this has only your own jobs, and those of the queues that you may watch";
