//! The spec of the object `cluster`, which holds Muster's configuration in the form of the object of OpenShift's Kueue
//! operator.
//!
//! Muster's own settings are under `spec.scheduling`. The other fields are the operator's, and are translated into
//! settings where Muster has an equivalent. A new setting needs no change here.

use muster_model::{Invalid, config, excerpt, require};
use muster_proto::json::{Parsed, to_json};
use muster_proto::v1::Config;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::kueue_operator::{self, KueueConfiguration};
use crate::typed_json::read_json;
use crate::warnings::Warnings;

/// The name of the only object of this kind.
pub const NAME: &str = "cluster";

/// The `spec` of the object `cluster`.
#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSpec {
    management_state: Option<ManagementState>,
    log_level: Option<OperatorLogLevel>,
    operator_log_level: Option<OperatorLogLevel>,
    unsupported_config_overrides: Option<Value>,
    observed_config: Option<Value>,
    config: Option<KueueConfiguration>,
    /// Muster's own settings, as a file for `--config` holds them.
    scheduling: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum ManagementState {
    #[serde(alias = "")]
    Managed,
    Unmanaged,
    Force,
    Removed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum OperatorLogLevel {
    #[serde(alias = "")]
    Normal,
    Debug,
    Trace,
    TraceAll,
}

impl ClusterSpec {
    pub fn read(spec: &Value, warnings: &mut Warnings) -> Result<Self, Invalid> {
        let mut spec: Self = read_json("spec", spec, warnings)?;
        // A setting can be spelt in several ways. It is stored in one, so that it has only one field manager.
        if let Some(settings) = spec.settings()? {
            spec.scheduling = Some(to_json(&settings).map_err(|error| Invalid(error.to_string()))?);
        }
        Ok(spec)
    }

    /// Parses `spec.scheduling`. A misspelt setting is refused, even in a request that tolerates unknown fields.
    fn settings(&self) -> Result<Option<Config>, Invalid> {
        let Some(scheduling) = &self.scheduling else { return Ok(None) };
        let Parsed(settings) = read_json("spec.scheduling", scheduling, &mut Warnings::default())?;
        Ok(Some(settings))
    }

    /// Returns the whole configuration: the defaults, then `spec.scheduling`, then the operator's fields.
    pub fn config(&self) -> Result<Config, Invalid> {
        let log_level = match self.log_level {
            None | Some(OperatorLogLevel::Normal) => None,
            Some(OperatorLogLevel::Debug) => Some("debug".into()),
            Some(OperatorLogLevel::Trace | OperatorLogLevel::TraceAll) => Some("trace".into()),
        };
        let layers = self.settings()?.into_iter().chain([Config { log_level, ..Default::default() }]);
        let mut config = config::over_defaults(layers).map_err(|error| error.within("spec.scheduling"))?;
        if let Some(kueue) = &self.config {
            kueue.apply(&mut config);
        }
        Ok(config)
    }

    pub fn check(&self, name: &str, warnings: &mut Warnings) -> Result<(), Invalid> {
        require!(name == NAME, "metadata.name is {:?}; it must be {NAME:?}", excerpt(name));
        let is_filled = |field: &Option<Value>| field.as_ref().is_some_and(|value| *value != json!({}));
        for (is_set, field) in [
            (self.management_state.is_some_and(|state| state != ManagementState::Managed), "managementState"),
            (self.operator_log_level.is_some_and(|level| level != OperatorLogLevel::Normal), "operatorLogLevel"),
            (is_filled(&self.unsupported_config_overrides), "unsupportedConfigOverrides"),
            (is_filled(&self.observed_config), "observedConfig"),
        ] {
            warnings.no_effect_if(is_set, format_args!("spec.{field}"));
        }
        if let Some(kueue) = &self.config {
            kueue.check(warnings)?;
        }
        self.config()?.quota_frameworks.iter().try_for_each(|name| kueue_operator::check_framework(name))
    }
}
