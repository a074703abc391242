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
use crate::{Invalid, excerpt};

/// The annotation, with the value `true`, of a job that gets no limit, resource or deadline that it does not state, and
/// that never runs outside its image if it names one.
pub const ANNOTATION: &str = "muster/command";
/// The annotation with the directory in which the job runs as a plain process, unless its container names one.
pub const DIRECTORY: &str = "muster/directory";
/// The annotation with the permissions, in octal, that the files of a plain process are made without.
pub const UMASK: &str = "muster/umask";

pub fn umask(annotations: &BTreeMap<String, String>) -> Result<Option<u32>, Invalid> {
    let Some(text) = annotations.get(UMASK) else { return Ok(None) };
    let mask = u32::from_str_radix(text, 8).ok().filter(|&mask| mask <= 0o777);
    mask.map(Some).ok_or_else(|| Invalid(format!("{UMASK} is {:?}; it must be octal, up to 777", excerpt(text))))
}

pub fn is_command(annotations: &BTreeMap<String, String>) -> bool {
    annotations.get(ANNOTATION).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}
