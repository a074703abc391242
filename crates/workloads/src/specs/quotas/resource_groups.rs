//! The field `resourceGroups` of a ClusterQueue or a Cohort, which holds the quotas themselves.
//!
//! A resource group names some resources and lists flavors, which are kinds of node. It gives a quota for each resource
//! in each flavor. A job takes all of one group's resources from a single flavor.

use std::collections::BTreeSet;

use muster_model::{Invalid, excerpt, quantity, require};
use muster_proto::v1::{self, Allowance, FlavorQuota};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::names::{check_label_key, check_subdomain};

const MAX_GROUPS: usize = 16;
/// The most resources, and the most flavors, in one group.
const MAX_IN_GROUP: usize = 64;
/// The most resources, and the most flavors, in all groups together.
const MAX_IN_ALL: usize = 256;

/// A Kubernetes quantity as text. YAML may give it as a number.
#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "Value")]
#[schemars(inline, !from)]
pub struct JsonQuantity(String);

impl From<Value> for JsonQuantity {
    fn from(value: Value) -> Self {
        Self(value.as_str().map_or_else(|| value.to_string(), String::from))
    }
}

impl JsonQuantity {
    /// Parses the quantity into thousandths of a unit, rounded down. `field` names it in an error.
    pub fn thousandths(&self, field: &str) -> Result<i64, Invalid> {
        require!(!self.0.trim().starts_with('-'), "{field} is negative");
        quantity::parse_capacity(&self.0).map_err(|error| error.within(field))
    }
}

/// One entry of `resourceGroups`.
#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceGroup {
    covered_resources: Vec<String>,
    flavors: Vec<Flavor>,
}

/// The quotas in one flavor, for each of the group's resources in order.
#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Flavor {
    name: String,
    resources: Vec<Resource>,
}

/// The quota for one resource in one flavor.
#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Resource {
    name: String,
    nominal_quota: JsonQuantity,
    /// How much may be used above `nominal_quota`, out of what others in the cohort leave unused.
    borrowing_limit: Option<JsonQuantity>,
    /// How much unused quota others in the cohort may borrow.
    lending_limit: Option<JsonQuantity>,
}

/// What the checks need to know of the ClusterQueue or Cohort that has the resource groups.
#[derive(Clone, Copy)]
pub struct QuotaOwnerKind {
    pub is_cohort: bool,
    /// Whether the owner is in a cohort, without which there is nobody to borrow from or lend to.
    pub has_parent: bool,
}

/// Checks the resource groups, and converts them to the messages that the journal carries.
pub fn to_proto(groups: &[ResourceGroup], owner: QuotaOwnerKind) -> Result<Vec<v1::ResourceGroup>, Invalid> {
    require!(groups.len() <= MAX_GROUPS, "spec.resourceGroups has {} entries; the limit is {MAX_GROUPS}", groups.len());
    let resources: Vec<_> = groups.iter().flat_map(|group| &group.covered_resources).collect();
    let flavors = groups.iter().flat_map(|group| &group.flavors).map(|flavor| &flavor.name).collect();
    for (what, names) in [("resource", resources), ("flavor", flavors)] {
        require!(names.len() <= MAX_IN_ALL, "spec.resourceGroups has more than {MAX_IN_ALL} {what}s");
        let mut seen = BTreeSet::new();
        for name in names {
            require!(seen.insert(name), "spec.resourceGroups names the {what} {:?} twice", excerpt(name));
        }
    }
    let convert = |(index, group): (usize, &ResourceGroup)| {
        group.to_proto(owner).map_err(|error| error.within(format_args!("spec.resourceGroups[{index}]")))
    };
    groups.iter().enumerate().map(convert).collect()
}

impl ResourceGroup {
    fn to_proto(&self, owner: QuotaOwnerKind) -> Result<v1::ResourceGroup, Invalid> {
        for (field, length) in [("coveredResources", self.covered_resources.len()), ("flavors", self.flavors.len())] {
            require!((1..=MAX_IN_GROUP).contains(&length), "{field} must have 1 to {MAX_IN_GROUP} entries");
        }
        self.covered_resources.iter().try_for_each(|name| check_label_key(name))?;
        let mut flavors = Vec::new();
        for Flavor { name, resources } in &self.flavors {
            check_subdomain("a flavor's name", name)?;
            require!(
                resources.iter().map(|resource| &resource.name).eq(&self.covered_resources),
                "the flavor {name:?} must list the coveredResources, in their order"
            );
            let mut allowances = Vec::new();
            for resource in resources {
                let locate = |error: Invalid| error.within(format_args!("{} of {name}", resource.name));
                allowances.push(resource.to_proto(owner).map_err(locate)?);
            }
            flavors.push(FlavorQuota { flavor: name.clone(), allowances });
        }
        Ok(v1::ResourceGroup { resources: self.covered_resources.clone(), flavors })
    }
}

impl Resource {
    fn to_proto(&self, owner: QuotaOwnerKind) -> Result<Allowance, Invalid> {
        let limit = |limit: &Option<JsonQuantity>, field| {
            let parent = if owner.is_cohort { "parentName" } else { "cohortName" };
            require!(limit.is_none() || owner.has_parent, "{field} needs a spec.{parent}");
            limit.as_ref().map(|amount| amount.thousandths(field)).transpose()
        };
        let borrowing_limit = limit(&self.borrowing_limit, "borrowingLimit")?;
        let lending_limit = limit(&self.lending_limit, "lendingLimit")?;
        let nominal = self.nominal_quota.thousandths("nominalQuota")?;
        // A cohort may lend more than its own quota, because it also lends that of the queues in it.
        require!(owner.is_cohort || lending_limit <= Some(nominal), "lendingLimit is above nominalQuota");
        Ok(Allowance { nominal, borrowing_limit, lending_limit })
    }
}
