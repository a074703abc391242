//! The scheduler decides which queued jobs start on which nodes, and which runs are preempted for them.
//!
//! It has two halves. A [`View`] is the live state, arranged for scheduling and kept current by the changes that the
//! fold publishes as it applies the journal's records. A [`round()`] reads the view and returns [`Decisions`], which
//! the caller appends to the journal with [`to_record`]. Start reading at `round/mod.rs`, which tells a whole round.
//!
//! A round is a pure function of the state and its time. Everything that the view keeps for speed is a cache, so a
//! cold view, loaded a moment ago, decides exactly what a warm one does that has followed every change. Nothing here
//! reads a clock or does I/O, and no decision depends on the order of a hash map or on an index that the view gave out.
//!
//! # The parts of the view
//!
//! - `waiting` is the work that wants to start: `subqueues` of lone jobs (jobs in no gang), and `gangs`. Each
//!   `queue_backlog` keeps its subqueues in a `head_tree`.
//! - `ledger` is what there is to give out, and who has it: the `fleet` of nodes, `pools`, `queues`, their `shares`,
//!   and `quotas`. Its census of `neighbours` knows which pods run where, for the jobs that care.
//! - `shapes` holds what jobs ask for, and `routes` the ways in which a shape may run in a pool.
//!
//! # Where settings come in
//!
//! Settings are fields of the `Config` message, which the `proto` crate defines and `muster_model::config` checks. The
//! whole message arrives in [`View::apply`], and every cache is dropped when it does, so a new setting needs no
//! plumbing here. Read it as `ledger.config`, or as `ledger.pools[pool].settings` for one pool's, where it matters:
//!
//! | The setting decides | Read it in |
//! |---|---|
//! | Whose turn it is | `round/turn_order.rs` |
//! | Whether a job is held back although there is room | `round/limits/mod.rs` |
//! | Which pools and tainted nodes a job may use at all | `routes.rs` |
//! | Which nodes with room a job may take | `round/free_room.rs`, and `round/preemption/mod.rs` for full ones |
//! | Which of those nodes is the best | `round/free_room.rs`. Pass it through `fleet/mod.rs` to `fleet/search.rs` |
//! | Who may preempt whom | `round/preemption/rules.rs` |
//!
//! A gang that is confined to a topology domain bypasses the search: `free_room.rs` gives each member the first of the
//! domain's nodes that has room.
//!
//! If the setting can keep a job waiting, say so in `round/explain`. Add a scenario to `tests/scenarios`, and raise
//! [`POLICY_VERSION`] if the same state and settings can lead to another decision than before.

mod decision;
mod fleet;
mod gangs;
mod head_tree;
pub mod in_memory;
mod indexes;
mod ledger;
mod neighbours;
mod placed_run;
mod pools;
mod queue_backlog;
mod queues;
mod quota_status;
mod quotas;
mod record;
mod resources;
mod round;
mod routes;
mod shapes;
mod shares;
mod subqueues;
mod view;
mod waiting;

pub use decision::{Decision, Decisions, Placement, Victim};
pub use quota_status::describe_quotas;
pub use record::to_record;
pub use round::explain::{WaitingJob, describe_queue, explain_waiting, queue_shares, reason};
pub use round::round;
pub use view::View;

/// The version of the scheduling rules. Raise it if the same state and settings can lead to another decision than
/// before, which a new setting that is off by default cannot. It also covers the decisions of `muster_control`. Each
/// decision's record states it, so that the audit knows which it can make again.
pub const POLICY_VERSION: u32 = 2;
