//! The kinds of Kubernetes object that Muster serves. [`KINDS`] lists them all, and discovery, routing and the command
//! line all follow that list. This file finds a kind in it, and converts between a kind's versions.

mod kind;
mod table;

use muster_model::{Invalid, excerpt};
use serde_json::Value;

pub use self::kind::{Framework, KindFamily, ObjectKind};
pub use self::table::*;

impl ObjectKind {
    /// Finds a kind by its plural, in the version in which it is stored.
    pub fn from_resource(resource: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.resource == resource)
    }

    /// Returns each kind once, in the version in which it is stored.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        KINDS.iter().filter(|kind| kind.stored() == *kind)
    }

    /// Returns this kind in the version in which its objects are stored.
    pub fn stored(&self) -> &'static Self {
        Self::from_resource(self.resource).expect("every kind is listed")
    }

    /// Converts a document, or a part of one, from another version of the kind to this one. Apart from `apiVersion`,
    /// the versions differ only in the name of a ClusterQueue's cohort field.
    pub fn convert(&self, document: &mut Value) {
        let group = document["apiVersion"].as_str().and_then(|api_version| api_version.split('/').next());
        let has_other_version = || KINDS.iter().any(|kind| kind.resource == self.resource && kind != self);
        if group == Some(self.group) && has_other_version() {
            document["apiVersion"] = self.api_version().into();
        }
        let (from, to) = if self == self.stored() { ("cohort", "cohortName") } else { ("cohortName", "cohort") };
        if self.name == CLUSTER_QUEUE.name
            && let Some(Value::Object(spec)) = document.get_mut("spec")
            && let Some(cohort) = spec.shift_remove(from)
        {
            spec.insert(to.into(), cohort);
        }
    }

    /// Finds a kind by a name as people type it: singular, plural or short, in any case, with or without its group.
    pub fn from_user_input(word: &str) -> Result<&'static Self, Invalid> {
        let lower = word.to_lowercase();
        let names = || Self::all().map(|kind| kind.resource).collect::<Vec<_>>();
        let (name, group) = lower.split_once('.').map_or((&*lower, None), |(name, group)| (name, Some(group)));
        let is_called = |kind: &&ObjectKind| {
            (kind.resource == name || kind.name.eq_ignore_ascii_case(name) || kind.short_names.contains(&name))
                && group.is_none_or(|group| group == kind.group)
        };
        let unknown = || Invalid(format!("there is no kind {:?}; the kinds are {}", excerpt(word), names().join(", ")));
        KINDS.iter().find(is_called).ok_or_else(unknown)
    }

    /// Finds the kind and the version that a manifest names.
    pub fn from_document(document: &Value) -> Result<&'static Self, Invalid> {
        let field = |key: &str| document[key].as_str().ok_or_else(|| Invalid(format!("the manifest has no {key}")));
        let api_version = field("apiVersion")?;
        let name = field("kind")?;
        match KINDS.iter().filter(|kind| kind.name == name).min_by_key(|kind| kind.api_version() != api_version) {
            Some(kind) if kind.api_version() == api_version => Ok(kind),
            Some(kind) => Err(Invalid(format!(
                "apiVersion: {name} of {:?} is not supported; Muster takes that of {}",
                excerpt(api_version),
                kind.api_version()
            ))),
            None if let Some((_, operator)) = OPERATOR_KINDS.iter().find(|(kind, _)| *kind == name) => Err(Invalid(
                format!("kind: {name} needs its own operator, which is {operator}, and Muster does not run that"),
            )),
            None => {
                let known: Vec<_> = Self::all().map(|kind| kind.name).collect();
                Err(Invalid(format!(
                    "kind: the kind {:?} is not supported; Muster takes {}",
                    excerpt(name),
                    known.join(", ")
                )))
            }
        }
    }
}
