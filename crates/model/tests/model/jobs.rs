//! Retries, gangs, causes and the placeholders in a job's labels.

use muster_model::gang::{self, GangStatus};
use muster_model::quantity::UNIT;
use muster_model::{Cause, JobId, config, retry, spec};
use muster_proto::api::RetryPolicy;
use muster_proto::state::{self, cause::Kind as CauseKind, gang_mismatch::Term};
use muster_proto::v1::{Config, GangTerms, Shape};

use crate::message;

#[test]
fn the_first_matching_rule_decides_a_retry_and_changes_the_shape() {
    let policy: RetryPolicy = message(
        "{name: p, defaultAction: Fail, rules: [
            {action: Fail, onCategory: oom, onSubcategory: leak},
            {action: Retry, onCategory: oom,
             mutate: {affinity: {avoidSameNode: true}, resources: {memory: {factor: 1.5}}}}]}",
    );
    assert_eq!(retry::check(&policy), Ok(()));
    assert_eq!(retry::decide(&policy, "oom", "leak", 0), None);
    assert_eq!(retry::decide(&policy, "other", "", 0), None);
    let place = muster_model::job::NodeLocation {
        id: muster_model::job::NodeId(1),
        executor: "executor".into(),
        node: "node".into(),
        pool: "default".into(),
    };
    let shape = retry::next_shape(&Shape::default(), &place, retry::decide(&policy, "oom", "", 100 * UNIT).unwrap());
    assert_eq!(shape.requests["memory"], 150 * UNIT);
    assert_eq!(shape.avoided_nodes, ["node"]);
}

#[test]
fn the_back_off_doubles_up_to_its_limit_even_if_the_stored_configuration_lacks_it() {
    for config in [config::defaults(), Config::default()] {
        assert_eq!(
            [0, 1, 8, 9, u32::MAX].map(|earlier| retry::backoff_seconds(&config, earlier)),
            [1, 2, 256, 300, 300]
        );
    }
}

#[test]
fn a_gang_starts_with_its_minimum_and_then_takes_members_singly() {
    let terms = GangTerms { cardinality: 6, minimum: 4, ..Default::default() };
    assert_eq!(gang::start_size(&terms, GangStatus::Pending, 2, 0), 4);
    assert_eq!(gang::start_size(&terms, GangStatus::Scheduled, 2, 4), 1);
    assert_eq!(gang::start_size(&terms, GangStatus::Scheduled, 2, 0), 2);
    assert_eq!(gang::first_difference(&terms, &GangTerms { minimum: 5, ..terms.clone() }), Some(Term::Minimum));
}

#[test]
fn a_cause_is_worded_when_read_and_survives_protobuf() {
    let cause = Cause::from(CauseKind::GangStarted("g".into()));
    assert_eq!(cause.to_string(), "Gang \"g\" has already started");
    assert_eq!(Cause::from(state::Cause::from(&cause)), cause);
    assert_eq!(Cause::text(""), Cause::default());
}

#[test]
fn a_labels_placeholder_becomes_the_jobs_id_unless_it_is_escaped() {
    let filled = spec::fill_templates(&[("key".into(), "{JobId}/{{JobId}}".into())].into(), JobId(1));
    assert_eq!(filled["key"], format!("{}/JobId", JobId(1)));
}
