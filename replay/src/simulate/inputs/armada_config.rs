//! The `scheduling` block that Armada's simulator takes as its configuration.

use muster_model::resources::{CPU, GPU, MEMORY, STORAGE};
use muster_model::{Invalid, config, files};
use muster_proto::json::has_field;
use muster_proto::v1::Config;
use serde_json::{Map, Value as Json, json};

/// Armada's simulator applies no rate limit either.
const RATE_LIMITS: [&str; 4] = [
    "maximumSchedulingRate",
    "maximumSchedulingBurst",
    "maximumPerQueueSchedulingRate",
    "maximumPerQueueSchedulingBurst",
];

/// Takes the settings that Muster has too, and gives the names of the others.
pub fn read_armada_config(bytes: &[u8]) -> Result<(Config, Vec<String>), Invalid> {
    let mut given = Map::new();
    for document in files::parse_values(bytes)? {
        let Json::Object(settings) = document else { return Err(Invalid("the file is not a map of settings".into())) };
        given.extend(settings);
    }
    for block in ["scheduling", "preemption"] {
        if let Some(Json::Object(settings)) = given.remove(block) {
            given.extend(settings);
        }
    }
    if let Some(name) = given.remove("defaultPriorityClass") {
        given.insert("defaultPriorityClassName".into(), name);
    }
    if let Some(Json::Array(counted)) = given.remove("dominantResourceFairnessResourcesToConsider") {
        let left_out = [CPU, MEMORY, STORAGE, GPU].into_iter().filter(|name| !counted.contains(&json!(name)));
        given.insert("fairnessMultipliers".into(), left_out.map(|name| (name, 0)).collect());
    }
    let (kept, ignored): (Map<_, _>, Map<_, _>) =
        given.into_iter().partition(|(key, _)| has_field::<Config>(key) && !RATE_LIMITS.contains(&&**key));
    Ok((
        config::from_file(Json::Object(kept).to_string().as_bytes())?,
        ignored.into_iter().map(|(key, _)| key).collect(),
    ))
}
