//! The round together with the real fold or the query crate, for what needs both. The scheduler's own rules are tested
//! beside it, in `scheduler/tests/scenarios`.

mod departures;
mod explanations;
mod folded_inputs;
mod gangs;
mod preemption;
mod quotas;
mod readiness;
mod setups;
mod turns;
