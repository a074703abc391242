//! Sorts failed runs into categories, which retry policies match on. An executor may give the category itself. If it
//! does not, the rules in the setting `errorCategories` decide.

use muster_proto::api::{Cause as PodCause, ContainerStatus};
use muster_proto::v1::{Config, ErrorRule, Pattern, RunDetail};
use regex::Regex;

use crate::{Invalid, require};

/// The category of failures that Muster or an executor causes. The next five constants are its subcategories.
pub const INTERNAL: &str = "internal";
pub const LEASE_EXPIRED: &str = "lease-expired";
pub const MAX_RUNS_EXCEEDED: &str = "max-runs-exceeded";
pub const JOB_REJECTED: &str = "job-rejected";
pub const GANG_TIMEOUT: &str = "gang-timeout";
pub const POD_MISSING: &str = "pod-missing";

/// The values that a rule's `onConditions` may have, each with the cause that an executor reports for it.
const CONDITIONS: [(&str, PodCause); 3] =
    [("OOMKilled", PodCause::Oom), ("Evicted", PodCause::Evicted), ("DeadlineExceeded", PodCause::DeadlineExceeded)];

/// The setting `errorCategories`, checked and ready to apply.
#[derive(Default)]
pub struct FailureCategories {
    rules: Vec<CategoryRule>,
    default_category: String,
}

/// One rule, with its patterns compiled. A failure must pass every test that the rule has.
struct CategoryRule {
    category: String,
    /// The rule as the configuration has it.
    given: ErrorRule,
    causes: Vec<PodCause>,
    termination_message: Option<Regex>,
    pod_error: Option<Regex>,
}

impl FailureCategories {
    pub fn new(config: &Config) -> Result<Self, Invalid> {
        let mut rules = Vec::new();
        for category in &config.error_categories {
            require!(!category.name.is_empty(), "an error category has no name");
            for rule in &category.rules {
                let rule = CategoryRule::new(&category.name, rule);
                rules.push(rule.map_err(|error| error.within(format_args!("error category {:?}", category.name)))?);
            }
        }
        Ok(Self { rules, default_category: config.default_error_category().to_owned() })
    }

    /// Gives a failure that has no category that of the first rule that matches, or else the default one. The rule's
    /// hint is added to the failure's message.
    pub fn classify(&self, failure: &mut RunDetail) {
        if !failure.failure_category.is_empty() {
            return;
        }
        let Some(rule) = self.rules.iter().find(|rule| rule.matches(failure)) else {
            failure.failure_category.clone_from(&self.default_category);
            return;
        };
        failure.failure_category.clone_from(&rule.category);
        failure.failure_subcategory.clone_from(&rule.given.subcategory);
        if !rule.given.hint.is_empty() {
            failure.message = format!("{}\n{}", failure.message, rule.given.hint);
        }
    }
}

impl CategoryRule {
    fn new(category: &str, given: &ErrorRule) -> Result<Self, Invalid> {
        let compile = |pattern: &Option<Pattern>| {
            pattern
                .as_ref()
                .map(|given| Regex::new(&given.pattern))
                .transpose()
                .map_err(|error| Invalid(error.to_string()))
        };
        let cause = |name: &String| {
            let known = CONDITIONS.iter().find(|(known, _)| known == name).map(|&(_, cause)| cause);
            known.ok_or_else(|| Invalid(format!("{name:?} is not one of OOMKilled, Evicted, DeadlineExceeded")))
        };
        let rule = Self {
            category: category.to_owned(),
            given: given.clone(),
            causes: given.on_conditions.iter().map(cause).collect::<Result<_, _>>()?,
            termination_message: compile(&given.on_termination_message)?,
            pod_error: compile(&given.on_pod_error)?,
        };
        let operator = given.on_exit_codes.as_ref().map(|codes| &*codes.operator);
        require!(matches!(operator, None | Some("In" | "NotIn")), "the operator of onExitCodes must be In or NotIn");
        require!(
            rule.tests_containers() || !rule.causes.is_empty() || rule.pod_error.is_some(),
            "a rule tests nothing"
        );
        Ok(rule)
    }

    fn tests_containers(&self) -> bool {
        self.given.on_exit_codes.is_some() || self.termination_message.is_some()
    }

    fn matches(&self, failure: &RunDetail) -> bool {
        let name = &self.given.container_name;
        let containers = || failure.containers.iter().filter(|container| name.is_empty() || container.name == *name);
        // The pod's own cause counts too, except that a rule for one container ignores another's lack of memory.
        let has_cause = |cause: &PodCause| {
            containers().any(|container| container.cause() == *cause)
                || (failure.cause() == *cause && (name.is_empty() || *cause != PodCause::Oom))
        };
        let container_matches = |container: &ContainerStatus| {
            let code = container.exit_code;
            (self.given.on_exit_codes.as_ref())
                .is_none_or(|codes| code != 0 && codes.values.contains(&code) == (codes.operator == "In"))
                && self.termination_message.as_ref().is_none_or(|pattern| pattern.is_match(&container.message))
        };
        (self.causes.is_empty() || self.causes.iter().any(has_cause))
            && (!self.tests_containers() || containers().any(container_matches))
            && self.pod_error.as_ref().is_none_or(|pattern| pattern.is_match(&failure.message))
    }
}
