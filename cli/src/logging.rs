//! The process's own log, on standard error.

use std::io::{self, IsTerminal};
use std::sync::OnceLock;

use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, Registry, fmt, reload};

use crate::log_format::LogFormat;

/// Empty if the environment has chosen the level, which then stays.
static LEVEL: OnceLock<reload::Handle<EnvFilter, Registry>> = OnceLock::new();

fn at(level: &str) -> EnvFilter {
    format!("warn,muster={level},librdkafka=off,rdkafka=off").into()
}

pub fn start(format: LogFormat) {
    let chosen = EnvFilter::try_from_env("MUSTER_LOG_LEVEL").ok();
    let is_chosen = chosen.is_some();
    let (filter, handle) = reload::Layer::new(chosen.unwrap_or_else(|| at("info")));
    if !is_chosen {
        LEVEL.get_or_init(|| handle);
    }
    let lines = fmt::layer().event_format(format).with_ansi(io::stderr().is_terminal());
    Registry::default().with(filter).with(lines.with_writer(io::stderr).log_internal_errors(false)).init();
}

pub fn set_level(level: &str) {
    if LEVEL.get().is_some_and(|handle| handle.reload(at(level)).is_ok()) {
        tracing::debug!("the log level is {level}");
    }
}
