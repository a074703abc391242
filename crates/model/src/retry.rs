//! Retry policies: named lists of rules that decide whether a failed job runs again, and what changes when it does. A
//! rule matches on the failure's category, which the module `failure` assigns. A job may also ask for retries of its
//! own, with [`ANNOTATION`].
//!
//! The leader calls [`decide`] and writes the result to the journal. The fold then only applies it, with
//! [`next_shape`].

use std::collections::BTreeMap;
use std::sync::LazyLock;

use muster_proto::api::{RetryAction, RetryMutation, RetryPolicy, RetryResourceBump};
use muster_proto::v1::{Config, JobSpec, Obstacle, ObstructedPlace, Retry, RetrySettings, Shape};
use prost::Message;

use crate::job::NodeLocation;
use crate::quantity::{self, MAX_AMOUNT, UNIT};
use crate::resources::MEMORY;
use crate::{Invalid, config, excerpt, require};

/// The annotation that says how many more times a job runs if it fails.
pub const ANNOTATION: &str = "muster/retries";

/// This leaves a few of a job's 1,023 runs for other ends.
const MAX_OWN_RETRIES: u32 = 1000;

const MAX_POLICY_BYTES: usize = 64 << 10;

/// A job remembers so many of the places where it could not start. The fold applies this, so it cannot change.
const MAX_OBSTRUCTED: usize = 16;

/// Returns how many retries a job's annotations ask for.
pub fn read_own_retries(annotations: &BTreeMap<String, String>) -> Result<u32, Invalid> {
    let Some(text) = annotations.get(ANNOTATION) else { return Ok(0) };
    text.trim().parse().ok().filter(|&retries| retries <= MAX_OWN_RETRIES).ok_or_else(|| {
        Invalid(format!("{ANNOTATION} is {:?}; it must be a whole number up to {MAX_OWN_RETRIES}", excerpt(text)))
    })
}

/// Like [`read_own_retries`], for a job that has been admitted.
pub fn own_retries(spec: &JobSpec) -> u32 {
    read_own_retries(&spec.annotations).unwrap_or(0)
}

/// Checks a policy that a client has sent.
pub fn check(policy: &RetryPolicy) -> Result<(), Invalid> {
    let name = &policy.name;
    let is_legal = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    require!(
        (1..=63).contains(&name.len()) && name.bytes().all(is_legal) && name.trim_matches('-') == name,
        "the policy's name {:?} must be 1 to 63 lower-case letters, digits and inner hyphens",
        excerpt(name)
    );
    require!(policy.default_action() != RetryAction::Unspecified, "defaultAction must be Fail or Retry");
    for (index, rule) in policy.rules.iter().enumerate() {
        require!(rule.action() != RetryAction::Unspecified, "rule {index}: action must be Fail or Retry");
        require!(!rule.on_category.is_empty(), "rule {index}: onCategory is missing");
        if let Some(RetryResourceBump { r#static: amount, factor }) = rule.mutate.as_ref().and_then(memory_bump) {
            let is_valid = if amount.is_empty() {
                factor.is_finite() && *factor > 1.0
            } else {
                *factor == 0.0 && quantity::parse_request(amount).is_ok_and(|amount| amount > 0)
            };
            require!(is_valid, "rule {index}: memory needs either a positive static amount or a factor above 1");
        }
    }
    require!(
        policy.encoded_len() <= MAX_POLICY_BYTES,
        "the policy is larger than the limit of {MAX_POLICY_BYTES} bytes"
    );
    Ok(())
}

/// Returns whether [`next_shape`] would change anything.
pub fn changes_shape(retry: Retry) -> bool {
    Retry { backoff_seconds: 0, ..retry } != Retry::default()
}

/// Returns the shape (the requests and constraints) with which a job runs again after a run at `last_place`.
pub fn next_shape(shape: &Shape, last_place: &NodeLocation, retry: Retry) -> Shape {
    let mut shape = shape.clone();
    if retry.avoid_node {
        shape.avoided_nodes.push(last_place.node.to_string());
    }
    if retry.obstacle() != Obstacle::NoObstacle {
        let node = if retry.obstacle() == Obstacle::OnNode { &*last_place.node } else { "" };
        shape.obstructed.push(ObstructedPlace { executor: last_place.executor.to_string(), node: node.into() });
        shape.obstructed.drain(..shape.obstructed.len().saturating_sub(MAX_OBSTRUCTED));
    }
    if retry.memory > 0 {
        shape.requests.insert(MEMORY.into(), retry.memory.min(MAX_AMOUNT));
    }
    shape
}

/// Returns how long a job waits before its next run. The wait doubles with each of its `earlier_backoffs`, up to a
/// limit.
pub fn backoff_seconds(config: &Config, earlier_backoffs: u32) -> u32 {
    // A configuration holds the defaults of the release that stored it, which may not have had these settings.
    static DEFAULTS: LazyLock<RetrySettings> = LazyLock::new(|| config::defaults().retry_policy.unwrap_or_default());
    let settings = config.retry_policy.as_ref().unwrap_or(&DEFAULTS);
    let base = settings.backoff_base_seconds.unwrap_or(DEFAULTS.backoff_base_seconds());
    let max = settings.backoff_max_seconds.unwrap_or(DEFAULTS.backoff_max_seconds());
    (u64::from(base) << earlier_backoffs.min(32)).min(max.into()) as u32
}

fn memory_bump(mutation: &RetryMutation) -> Option<&RetryResourceBump> {
    mutation.resources.as_ref()?.memory.as_ref()
}

/// Returns how a job is retried after a failure of this category, or `None` if it is not. The first rule that matches
/// decides, or else the policy's default action does. `memory` is what the job requests now.
///
/// The result has no back-off. The caller adds that, from [`backoff_seconds`].
pub fn decide(policy: &RetryPolicy, category: &str, subcategory: &str, memory: i64) -> Option<Retry> {
    let rule = policy.rules.iter().find(|rule| {
        rule.on_category == category && (rule.on_subcategory.is_empty() || rule.on_subcategory == subcategory)
    });
    if rule.map_or(policy.default_action(), |rule| rule.action()) != RetryAction::Retry {
        return None;
    }
    let mutation = rule.and_then(|rule| rule.mutate.as_ref());
    Some(Retry {
        avoid_node: mutation.and_then(|mutation| mutation.affinity).is_some_and(|affinity| affinity.avoid_same_node),
        // A memory of 0 leaves the request as it is.
        memory: mutation.and_then(memory_bump).map_or(0, |bump| raised_memory(memory, bump)).min(MAX_AMOUNT),
        ..Default::default()
    })
}

/// Adds the bump's static amount if it has one. Otherwise multiplies by its factor, and rounds up to whole bytes.
fn raised_memory(memory: i64, bump: &RetryResourceBump) -> i64 {
    match quantity::parse_request(&bump.r#static) {
        Ok(more) => memory.saturating_add(more),
        Err(_) => (((memory / UNIT) as f64 * bump.factor).ceil() as i64).saturating_mul(UNIT),
    }
}
