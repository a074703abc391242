//! The audit, which checks a journal without trusting the cell that wrote it. It checks four things:
//!
//! - **The hash chain.** Each record carries the hash of the journal as its writer had seen it, so a record that was
//!   changed afterwards is found. Anchors, which are hashes that somebody noted down earlier, cover the journal's tail.
//! - **The decisions.** Every scheduling round, retry, expiry, pruning and step of a workload is decided again on the
//!   state that its writer had read, and must come out as it was recorded.
//! - **The invariants.** No node is overfilled, no job has two live runs, gangs start and are preempted whole, no
//!   queue passes its limits, and no pod starts against its own or another's rules about its neighbours.
//! - **The checkpoints.** Each must hold the state that the records before it lead to.
//!
//! Start with [`audit_with`], in `auditor.rs`. It makes a `plan`, cuts the journal into spans at the checkpoints,
//! audits those side by side, and has them `merge`d in order. Each `span` is a pipeline of threads:
//!
//! ```text
//! lookahead ── where to stop ──► fold ── batches and states ──► span_checker
//!                                 ▲
//!                    read, hash and decode
//! ```
//!
//! `lookahead` checks the chain with `chain_check`, and finds by each record's `outline` which state it has read.
//! `span_checker` compares rounds with `round_diff` and everything else with `decisions`, while `invariants`, `limits`
//! and `neighbours` check what the records did.
//!
//! A [`Statement`] is what one audit hands on. With it and the `kept_state` that it names, the next checks only what is
//! new.

mod auditor;
mod capacity;
mod chain_check;
mod decisions;
mod heads;
mod invariants;
mod kept_state;
mod limits;
mod lookahead;
mod merge;
mod neighbours;
mod outline;
mod period;
mod plan;
mod pod_rules;
mod report;
mod round_diff;
mod skipped;
mod span;
mod span_checker;
mod statement;
mod sums;
mod user_holds;

pub use auditor::{audit, audit_with};
pub use heads::HeadRequest;
pub use kept_state::KeptState;
pub use plan::AuditRequest;
pub use report::{Anchor, AuditReport, AuditResult, Check, Difference, format_anchor, parse_anchor};
pub use skipped::{SkipReason, SkippedRounds};
pub use statement::Statement;
