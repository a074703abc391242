//! What is read from whole journals, which the ingester's rig writes.

mod audit;
mod checkpoints;
#[allow(dead_code, reason = "the ingester's tests use the rest")]
#[path = "../../../ingester/tests/fold/random.rs"]
mod random;
mod stories;
mod what_if;
#[allow(dead_code, reason = "the ingester's tests use the rest")]
#[path = "../../../ingester/tests/fold/world.rs"]
mod world;

fn log_of(world: &world::World) -> muster_log::Recorded {
    muster_log::Recorded::new(world.entries.clone())
}
