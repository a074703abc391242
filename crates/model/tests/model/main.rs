//! The tests of `muster-model`. All are in one binary, because each binary takes its own time to link.

mod admission;
mod armada_config;
mod arrays_and_dependencies;
mod config;
mod failures;
mod files;
mod jobs;
mod kubernetes_rules;
mod placement;
mod pods;
mod privacy;
mod queues;
mod rates;
mod values;

use muster_model::files::parse_one;
use proptest::test_runner::{Config as ProptestConfig, RngSeed};

/// Parses a protobuf message from YAML.
fn message<M: prost::Name + Default>(yaml: &str) -> M {
    parse_one(yaml.as_bytes()).unwrap()
}

/// Makes a property test try the same cases in every run.
fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}
