//! Who gets to see private values, which are those of environment variables, secrets and config maps.
//!
//! The rule is that a viewer sees the values of the owners that it acts for, and needs a permission for all others.
//! Whatever shows a job or an object to somebody goes through this module, so that the rule is in one place.

use std::borrow::Cow;
use std::fmt::{self, Debug, Display};

use muster_proto::EncodedPod;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::JobId;

/// The name of every caller who has not signed in, and so the owner of their jobs.
pub const ANONYMOUS: &str = "anonymous";

/// The annotation in which kubectl keeps a copy of the whole manifest, private values included.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// A value that cannot get into a message or a log by accident, since printing it takes a call of [`Self::expose`].
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Private<T>(T);

impl<T> Private<T> {
    pub fn expose(&self) -> &T {
        &self.0
    }

    pub fn expose_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T> From<T> for Private<T> {
    fn from(value: T) -> Self {
        Self(value)
    }
}

impl<T> Debug for Private<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("<private>")
    }
}

/// Somebody to whom jobs and objects are shown.
pub trait Viewer: Send + Sync {
    /// Returns whether the values that belong to `owner` count as the viewer's own.
    fn acts_for(&self, owner: &str) -> bool;

    /// Returns whether the viewer may read other owners' values. Ask only if there is something to show, because a yes
    /// counts as a read of `subject`, and may be written to the audit trail.
    fn may_read_others(&self, subject: &dyn Display) -> bool;
}

/// A viewer that is shown no private value.
pub struct PublicViewer;

/// A viewer that is shown every private value.
pub struct TrustedViewer;

impl Viewer for PublicViewer {
    fn acts_for(&self, _: &str) -> bool {
        false
    }

    fn may_read_others(&self, _: &dyn Display) -> bool {
        false
    }
}

impl Viewer for TrustedViewer {
    fn acts_for(&self, _: &str) -> bool {
        true
    }

    fn may_read_others(&self, _: &dyn Display) -> bool {
        true
    }
}

/// Returns a job's pod, without the values of its environment variables unless the viewer may see those.
pub fn redact_pod_for<'a>(viewer: &dyn Viewer, owner: &str, job: JobId, pod: &'a EncodedPod) -> Cow<'a, EncodedPod> {
    let mut shown = Cow::Borrowed(pod);
    if !viewer.acts_for(owner) && pod.has_environment_values() && !viewer.may_read_others(&format_args!("job {job}")) {
        shown.to_mut().remove_environment_values();
    }
    shown
}

/// Removes from a manifest the values that the viewer may not see. Returns whether the viewer may have the whole
/// manifest. `subject` names the object for the audit trail.
pub fn redact_manifest_for(viewer: &dyn Viewer, owner: &str, subject: &dyn Display, manifest: &mut Value) -> bool {
    if viewer.acts_for(owner) {
        return true;
    }
    let mut redacted = manifest.clone();
    redact_values(&mut redacted);
    // A Secret's stored manifest has no values to begin with, but reading it whole still takes the permission.
    let is_secret = manifest["kind"] == "Secret";
    let is_whole = (redacted == *manifest && !is_secret) || viewer.may_read_others(subject);
    if !is_whole {
        *manifest = redacted;
    }
    is_whole
}

/// Removes all private values from a manifest, and leaves the names of its variables and keys.
pub fn redact_values(manifest: &mut Value) {
    for (field, content) in manifest.as_object_mut().into_iter().flatten() {
        match (field.as_str(), content) {
            ("data" | "binaryData", Value::Object(entries)) => {
                entries.values_mut().for_each(|value| *value = "".into())
            }
            (_, content) => remove_environment_values(content),
        }
    }
}

fn remove_environment_values(part: &mut Value) {
    match part {
        Value::Object(fields) => {
            fields.shift_remove(LAST_APPLIED);
            let variables = fields.get_mut("env").and_then(Value::as_array_mut).into_iter().flatten();
            for variable in variables.filter_map(Value::as_object_mut) {
                variable.shift_remove("value");
            }
            fields.values_mut().for_each(remove_environment_values);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_environment_values),
        _ => {}
    }
}

/// Serde's message for a value of the wrong type quotes that value, which may be private. This returns the message with
/// only the value's type.
pub fn without_quoted_value(message: &str) -> String {
    let parts = message.strip_prefix("invalid type: ").and_then(|rest| rest.rsplit_once(", expected "));
    let Some((found, expected)) = parts else { return message.into() };
    let found = found.split(['"', '`']).next().unwrap_or_default().trim_end();
    format!("invalid type: {found}, expected {expected}")
}
