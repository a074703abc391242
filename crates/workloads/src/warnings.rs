//! What the sender of a manifest is told about it, although the manifest may be accepted.

use std::fmt::Display;

use muster_model::Invalid;

/// The most entries that are kept in each list, so that a large manifest cannot cause a larger answer.
const MAX_ENTRIES: usize = 64;

/// The warnings that are collected while one manifest is read and checked.
#[derive(Debug, Default)]
pub struct Warnings {
    /// The paths of the fields that the kind does not have. A strict write is refused for these.
    pub unknown_fields: Vec<String>,
    /// All other warnings, as sentences.
    pub messages: Vec<String>,
}

impl Warnings {
    pub(crate) fn unknown_field(&mut self, path: String) {
        if self.unknown_fields.len() < MAX_ENTRIES {
            self.unknown_fields.push(path);
        }
    }

    pub(crate) fn warn(&mut self, message: String) {
        if self.messages.len() < MAX_ENTRIES {
            self.messages.push(message);
        }
    }

    /// Runs a `check` that was written for a whole manifest on the part of one at `path`, and puts that path before
    /// its error and its warnings.
    pub(crate) fn nested(
        &mut self,
        path: &str,
        check: impl FnOnce(&mut Self) -> Result<(), Invalid>,
    ) -> Result<(), Invalid> {
        let locate = |message: String| {
            let is_path = message.starts_with("spec") || message.starts_with("metadata");
            format!("{path}{}{message}", if is_path { "." } else { ": " })
        };
        let mut inner = Self::default();
        check(&mut inner).map_err(|Invalid(message)| Invalid(locate(message)))?;
        inner.messages.into_iter().for_each(|message| self.warn(locate(message)));
        Ok(())
    }

    /// Warns, if `is_set`, that Muster accepts the field at `path` but ignores it.
    pub(crate) fn no_effect_if(&mut self, is_set: bool, path: impl Display) {
        if is_set {
            self.warn(format!("{path} has no effect in Muster"));
        }
    }
}
