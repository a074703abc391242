//! Tests of what reads a whole journal: the audit, replays, usage, histories and what-if simulations.

mod audit;
mod checkpoints;
mod neighbours;
mod usage_and_history;
mod what_if;

use muster_log::MemoryLog;

use crate::world::World;

/// The world's journal so far, as a log.
fn log_of(world: &World) -> MemoryLog {
    MemoryLog::new(world.entries.clone())
}
