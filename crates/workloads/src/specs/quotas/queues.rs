//! The specs of Kueue's ClusterQueue and Cohort. A ClusterQueue gives a quota to the queue of the same name. A Cohort
//! is a group of queues, or of other cohorts, that lend each other the quota that they do not use.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{Invalid, require};
use muster_proto::meta::LabelSelector;
use muster_proto::v1::QuotaTerms;
use muster_proto::v1::quota_terms::{Namespaces, Stop, Victims};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::resource_groups::{self, JsonQuantity, QuotaOwnerKind, ResourceGroup};
use crate::names::optional_reference;
use crate::selector::Selector;
use crate::typed_json::ProtoJson;
use crate::warnings::Warnings;

/// The label that holds a namespace's name. It is the only label of a namespace for which no object is stored.
const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";
const MAX_NAMESPACES: usize = 1024;

/// The labels of each stored Namespace, by its name.
pub type NamespaceLabels = BTreeMap<String, BTreeMap<String, String>>;

/// The `spec` of a Cohort.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Cohort {
    parent_name: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resource_groups: Vec<ResourceGroup>,
    fair_sharing: Option<FairSharing>,
}

/// The `spec` of a ClusterQueue.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterQueue {
    cohort_name: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resource_groups: Vec<ResourceGroup>,
    namespace_selector: Option<ProtoJson<LabelSelector>>,
    queueing_strategy: QueueingStrategy,
    preemption: ClusterQueuePreemption,
    flavor_fungibility: FlavorFungibility,
    fair_sharing: Option<FairSharing>,
    stop_policy: StopPolicy,
    admission_checks: Option<Value>,
    admission_checks_strategy: Option<Value>,
    admission_scope: Option<AdmissionScope>,
    concurrent_admission_policy: Option<Value>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
struct AdmissionScope {
    admission_mode: Option<String>,
}

/// Whether a ClusterQueue or a LocalQueue has been stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum StopPolicy {
    #[default]
    None,
    /// Nothing new starts, and what has started runs on.
    Hold,
    /// Nothing new starts, and what has started is stopped.
    HoldAndDrain,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct FairSharing {
    weight: Option<JsonQuantity>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
enum QueueingStrategy {
    #[serde(rename = "StrictFIFO")]
    Strict,
    #[default]
    #[serde(rename = "BestEffortFIFO")]
    BestEffort,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
struct ClusterQueuePreemption {
    within_cluster_queue: QuotaPreemptionPolicy,
    reclaim_within_cohort: QuotaPreemptionPolicy,
    borrow_within_cohort: BorrowWithinCohort,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
struct BorrowWithinCohort {
    policy: QuotaPreemptionPolicy,
    max_priority_threshold: Option<i32>,
}

/// Which running jobs a waiting job may preempt to get quota.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
enum QuotaPreemptionPolicy {
    #[default]
    Never,
    LowerPriority,
    LowerOrNewerEqualPriority,
    Any,
}

/// Whether a job takes a flavor in which it would have to borrow or preempt, or tries the next flavor first.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
struct FlavorFungibility {
    when_can_borrow: Option<FlavorFungibilityPolicy>,
    when_can_preempt: Option<FlavorFungibilityPolicy>,
    preference: Option<FlavorPreference>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum FlavorFungibilityPolicy {
    #[serde(alias = "Borrow", alias = "Preempt")]
    MayStopSearch,
    TryNextFlavor,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum FlavorPreference {
    BorrowingOverPreemption,
    PreemptionOverBorrowing,
}

/// Converts the fields that a ClusterQueue and a Cohort both have. `cohort` is the parent's name, or is empty.
fn shared_terms(
    cohort: String,
    is_cohort: bool,
    groups: &[ResourceGroup],
    fair_sharing: Option<&FairSharing>,
) -> Result<QuotaTerms, Invalid> {
    let groups = resource_groups::to_proto(groups, QuotaOwnerKind { is_cohort, has_parent: !cohort.is_empty() })?;
    let weight = fair_sharing.and_then(|sharing| sharing.weight.as_ref());
    let weight = weight.map(|weight| weight.thousandths("spec.fairSharing.weight")).transpose()?;
    Ok(QuotaTerms { cohort, groups, weight, ..Default::default() })
}

impl Cohort {
    /// Checks the spec, and converts it to the message that the journal carries.
    pub fn to_proto(&self) -> Result<QuotaTerms, Invalid> {
        let parent = optional_reference("spec.parentName", self.parent_name.as_deref())?;
        shared_terms(parent, true, &self.resource_groups, self.fair_sharing.as_ref())
    }
}

impl QuotaPreemptionPolicy {
    /// Returns the number of the matching `Victims` value. Every field allows `Never` and `LowerPriority`, and
    /// `also_allowed` is the one further policy that `field` allows.
    fn to_proto(self, field: &str, also_allowed: Option<Self>) -> Result<i32, Invalid> {
        let victims = match self {
            Self::Never => Victims::Never,
            Self::LowerPriority => Victims::LowerPriority,
            _ if Some(self) != also_allowed => {
                return Err(Invalid(format!("spec.preemption.{field} cannot be {self:?}")));
            }
            Self::LowerOrNewerEqualPriority => Victims::LowerOrNewerEqualPriority,
            Self::Any => Victims::Any,
        };
        Ok(victims.into())
    }
}

impl ClusterQueue {
    /// Checks the spec, and converts it to the message that the journal carries.
    pub fn to_proto(&self, namespaces: &NamespaceLabels, warnings: &mut Warnings) -> Result<QuotaTerms, Invalid> {
        let mode = self.admission_scope.as_ref().and_then(|scope| scope.admission_mode.as_deref());
        require!(
            matches!(mode, None | Some("" | "NoAdmissionFairSharing")),
            "spec.admissionScope.admissionMode is not supported: Muster does not order LocalQueues by their past usage"
        );
        let ClusterQueuePreemption {
            within_cluster_queue: within,
            reclaim_within_cohort: reclaim,
            borrow_within_cohort: borrow,
        } = &self.preemption;
        let preempts_to_borrow =
            borrow.policy.to_proto("borrowWithinCohort.policy", None)? != i32::from(Victims::Never);
        require!(
            !preempts_to_borrow || *reclaim != QuotaPreemptionPolicy::Never,
            "spec.preemption.borrowWithinCohort needs a reclaimWithinCohort other than Never"
        );
        let stop = match self.stop_policy {
            StopPolicy::None => Stop::None,
            StopPolicy::Hold => Stop::Hold,
            StopPolicy::HoldAndDrain => Stop::HoldAndDrain,
        };
        let cohort = optional_reference("spec.cohortName", self.cohort_name.as_deref())?;
        let fungibility = &self.flavor_fungibility;
        Ok(QuotaTerms {
            is_strict_fifo: self.queueing_strategy == QueueingStrategy::Strict,
            within_queue: within
                .to_proto("withinClusterQueue", Some(QuotaPreemptionPolicy::LowerOrNewerEqualPriority))?,
            reclaim: reclaim.to_proto("reclaimWithinCohort", Some(QuotaPreemptionPolicy::Any))?,
            borrowing_preempts_up_to: preempts_to_borrow.then(|| borrow.max_priority_threshold.unwrap_or(i32::MAX)),
            borrowing_tries_next_flavor: fungibility.when_can_borrow == Some(FlavorFungibilityPolicy::TryNextFlavor),
            preempting_stops_search: fungibility.when_can_preempt == Some(FlavorFungibilityPolicy::MayStopSearch),
            prefers_preempting: fungibility.preference == Some(FlavorPreference::PreemptionOverBorrowing),
            stop: stop.into(),
            namespaces: self.namespaces(namespaces, warnings)?,
            ..shared_terms(cohort, false, &self.resource_groups, self.fair_sharing.as_ref())?
        })
    }

    /// Reduces `namespaceSelector` to a list of the names that it admits or excludes. `None` admits all.
    pub fn namespaces(&self, stored: &NamespaceLabels, warnings: &mut Warnings) -> Result<Option<Namespaces>, Invalid> {
        let Some(ProtoJson(selector)) = &self.namespace_selector else {
            warnings.warn("spec.namespaceSelector is absent, so no namespace is admitted; {} admits all".into());
            return Ok(Some(Namespaces::default()));
        };
        let selector =
            Selector::from_label_selector(selector).map_err(|error| error.within("spec.namespaceSelector"))?;
        let admits = |name: &str| {
            let mut labels = stored.get(name).cloned().unwrap_or_default();
            labels.insert(NAMESPACE_LABEL.into(), name.into());
            selector.matches_labels(&labels)
        };
        let named: Vec<_> = selector.values_of(NAMESPACE_LABEL).collect();
        require!(named.len() <= MAX_NAMESPACES, "spec.namespaceSelector names more than {MAX_NAMESPACES} namespaces");
        // The selector treats alike all namespaces that are neither named nor stored, so one impossible name stands for
        // them all.
        let are_excluded = admits("\0");
        let known: BTreeSet<_> = named.into_iter().chain(stored.keys()).collect();
        let names: Vec<_> = known.into_iter().filter(|name| admits(name) != are_excluded).cloned().collect();
        Ok((!are_excluded || !names.is_empty()).then_some(Namespaces { names, are_excluded }))
    }
}
