//! Tests of what reads a whole journal: the audit, replays, usage, histories and what-if simulations.

mod audit;
mod checkpoints;
mod decisions;
mod index;
mod neighbours;
mod spans;
mod statements;
mod usage_and_history;
mod what_if;

use muster_index::Index;
use muster_log::MemoryLog;
use muster_replay::Until;

use crate::world::World;

/// The world's journal so far, as a log.
fn log_of(world: &World) -> MemoryLog {
    MemoryLog::new(world.entries.clone())
}

/// The index of the world's journal so far.
fn index_of(world: &World) -> Index {
    muster_index::open_or_build("".as_ref(), &log_of(world), None, Until::End, |_, _| ()).unwrap()
}
