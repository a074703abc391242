//! The configuration that lives in the journal.

use muster_proto::v1::Config;
use prost::Message;

use crate::{Invalid, files, require, resources};

/// Keeps a round's record well under the record size limit.
pub const MAX_DECISIONS_PER_ROUND: u32 = 50_000;

pub fn defaults() -> Config {
    files::parse_one(include_bytes!("defaults.yaml")).expect("the defaults are valid")
}

/// A file's settings laid over the defaults: scalars replace, maps replace by key, and lists are added to.
pub fn from_file(bytes: &[u8]) -> Result<Config, Invalid> {
    let mut config = defaults();
    for settings in files::parse_all::<Config>(bytes)? {
        config.merge(settings.encode_to_vec().as_slice()).map_err(|error| Invalid(error.to_string()))?;
    }
    check(&config)?;
    Ok(config)
}

pub fn check(config: &Config) -> Result<(), Invalid> {
    let class = config.default_priority_class_name();
    require!(
        config.priority_classes.contains_key(class),
        "defaultPriorityClassName {class:?} is not in priorityClasses"
    );
    for (name, class) in &config.priority_classes {
        require!(class.priority >= 0, "priority class {name:?} has a negative priority");
    }
    for (setting, amounts) in
        [("defaultJobLimits", &config.default_job_limits), ("minJobResources", &config.min_job_resources)]
    {
        let amounts = resources::requests_from(amounts).map_err(|error| error.within(setting))?;
        require!(amounts.values().all(|&amount| amount >= 0), "{setting} has a negative amount");
    }
    require!(
        config.min_termination_grace_period_seconds() <= config.max_termination_grace_period_seconds(),
        "minTerminationGracePeriodSeconds is above maxTerminationGracePeriodSeconds"
    );
    require!(!config.default_namespace().is_empty(), "defaultNamespace is empty");
    require!(!config.node_id_label().is_empty(), "nodeIdLabel is empty");
    require!(
        (1..=MAX_DECISIONS_PER_ROUND).contains(&config.max_decisions_per_round()),
        "maxDecisionsPerRound must be from 1 to {MAX_DECISIONS_PER_ROUND}"
    );
    Ok(())
}
