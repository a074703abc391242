//! The scheduler's rules as short scenarios: some nodes, some jobs, a few rounds, and who then runs where.
//!
//! Start with `fair_share`, or with `harness` for what a scenario can do. Every round in every scenario also checks
//! that a view which is loaded cold decides what the warm one does. The scenarios that need the real fold or the query
//! crate are in `tests/journal/scheduling`.
//!
//! Several scenarios in `placement`, `limits`, `preemption`, `pools` and `gangs`, and all in `fair_share`, are worked
//! examples of Armada's rules, whose outcomes Muster must share.

mod explanations;
mod fair_share;
mod gangs;
mod harness;
mod limits;
mod many_shapes;
mod neighbours;
mod placement;
mod pools;
mod preemption;
mod quotas;
mod rejection;
mod reservations;
