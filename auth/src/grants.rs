//! From an identity to its global permissions.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{Invalid, excerpt};
use muster_proto::json::same_name;
use muster_proto::v1::{AuthSettings, Names};

use crate::caller::EVERYONE;
use crate::{Caller, Identity, Permission};

/// Armada once had these, and its configurations may still list them.
const RETIRED: [&str; 4] = ["submit_jobs", "cancel_jobs", "reprioritize_jobs", "watch_events"];

type Mapping = Vec<(Permission, Vec<String>)>;

#[derive(Default)]
pub struct Grants {
    by_group: Mapping,
    by_scope: Mapping,
    by_claim: Mapping,
}

impl Grants {
    pub fn new(settings: &AuthSettings) -> Result<Self, Invalid> {
        Ok(Self {
            by_group: mapping(&settings.permission_group_mapping)?,
            by_scope: mapping(&settings.permission_scope_mapping)?,
            by_claim: mapping(&settings.permission_claim_mapping)?,
        })
    }

    pub fn everything_to_everyone() -> Self {
        let by_group = Permission::ALL.iter().map(|&permission| (permission, vec![EVERYONE.into()])).collect();
        Self { by_group, ..Self::default() }
    }

    pub fn caller(&self, Identity { name, mut groups, scopes, claims }: Identity) -> Caller {
        groups.retain(|group| group != EVERYONE);
        groups.push(EVERYONE.into());
        let mut permissions = BTreeSet::new();
        for (mapping, held) in [(&self.by_group, &groups), (&self.by_scope, &scopes), (&self.by_claim, &claims)] {
            let granted = mapping.iter().filter(|(_, names)| names.iter().any(|name| held.contains(name)));
            permissions.extend(granted.map(|&(permission, _)| permission));
        }
        if permissions.iter().any(|&permission| permission != Permission::ExecuteJobs) {
            permissions.insert(Permission::ViewCluster);
        }
        Caller { principal: name, groups, permissions }
    }
}

fn mapping(given: &BTreeMap<String, Names>) -> Result<Mapping, Invalid> {
    let entry = |(name, holders): (&String, &Names)| {
        let permission = Permission::ALL.iter().find(|known| same_name(known.name(), name)).ok_or_else(|| {
            let known: Vec<_> = Permission::ALL.iter().map(|known| known.name()).collect();
            Invalid(format!("{:?} is not a permission; they are {}", excerpt(name), known.join(", ")))
        })?;
        Ok((*permission, holders.names.clone()))
    };
    given.iter().filter(|(name, _)| !RETIRED.contains(&name.as_str())).map(entry).collect()
}
