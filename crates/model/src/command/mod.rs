//! *Commands*: jobs as a person at a shell means them, which is what `muster run` submits.
//!
//! A command is [lowered](lower) to an ordinary job of one container. That job differs from one out of a job file only
//! by the annotations below, which admission and the executors read. [`attachments`] has what travels with it in
//! private.

pub mod attachments;
mod lowering;
pub mod runtime;
mod script;

use std::collections::BTreeMap;

pub use self::lowering::{LoweredCommands, lower};

/// The annotation, with the value `true`, of a job that gets no limit, resource or deadline that it does not state, and
/// that never runs outside its image if it names one.
pub const ANNOTATION: &str = "muster/command";
/// The annotation with the directory in which the job runs as a plain process, unless its container names one.
pub const DIRECTORY: &str = "muster/directory";

pub fn is_command(annotations: &BTreeMap<String, String>) -> bool {
    annotations.get(ANNOTATION).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}
