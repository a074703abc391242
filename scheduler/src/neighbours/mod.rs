//! What pods ask of the other pods near them: affinity, anti-affinity and spread, with Kubernetes' meaning.
//!
//! A term has a `selector` of pods, and names a node label whose values split the fleet into `domains`. The `census`
//! knows the labels of the pods, and its `selector_table` on which nodes the selected ones run. From that, `rules`
//! works out which nodes one job may use, and `preferences` which of those it likes best.
//!
//! A pod's labels are no part of its shape, since they may differ from pod to pod. The census reads them from the
//! backlog, and only while a job has such terms. So where none has, all of this costs a round a few tests of flags.

mod census;
mod domains;
mod preferences;
mod rules;
mod selector;
mod selector_table;

pub use self::census::PodCensus;
pub use self::preferences::keep_preferred;
pub use self::rules::{NeighbourRules, RuleKind};
