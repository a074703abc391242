//! The audit, which checks a journal without trusting the cell that wrote it. It checks three things:
//!
//! - **The hash chain.** Each record carries the hash of the journal as its writer had seen it, so a record that was
//!   changed afterwards is found. Anchors, which are hashes that somebody noted down earlier, cover the journal's tail.
//! - **The decisions.** Every scheduling round is decided again, and must come out as it was recorded.
//! - **The invariants.** No node is overfilled, no job has two live runs, gangs start and are preempted whole, no
//!   queue passes its limits, and no pod starts against its own or another's rules about its neighbours.
//!
//! Start with [`audit`], in `auditor.rs`. It folds the journal, while `lookahead` reads ahead of it and checks the
//! chain. `round_diff` compares two rounds, `invariants`, `limits` and `neighbours` check what the records did, and
//! `report` holds the result.
//!
//! An audit of a part of the journal still folds it from the beginning and checks the chain there, since it trusts no
//! checkpoint. It only leaves out the rounds and the invariants before that part.

mod auditor;
mod invariants;
mod limits;
mod lookahead;
mod neighbours;
mod pod_rules;
mod report;
mod round_diff;
mod span;
mod sums;
mod user_holds;

pub use auditor::audit;
pub use report::{Anchor, AuditReport, AuditResult, Check, Difference, SkipReason, SkippedRounds};
