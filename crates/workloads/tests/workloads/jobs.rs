//! How a `batch/v1` Job starts, counts and retries its pods.

use crate::harness::Harness;
use crate::manifests::{job, job_with_pod};

#[test]
fn the_window_slides_and_shrinks_towards_the_completions() {
    let mut harness = Harness::with_workload(&job("completions: 5, parallelism: 3"));
    for active in [3, 3, 3, 2, 1] {
        assert_eq!((harness.members().len(), harness.conditions()), (active, String::new()));
        harness.exit_first_member(0);
    }
    assert_eq!(
        (harness.status_fields("active succeeded failed"), harness.conditions()),
        ("0 5 0".into(), "CompletionsReached".into())
    );
    assert_eq!(harness.status_fields("completionTime"), "2027-01-15T08:00:00Z");
}

#[test]
fn parallelism_can_be_edited_and_0_pauses() {
    let mut harness = Harness::with_workload(&job("completions: 9, parallelism: 2"));
    for parallelism in [4, 0, 1] {
        harness.patch(&format!("{{parallelism: {parallelism}}}"));
        assert_eq!((harness.members().len(), harness.status_fields("failed")), (parallelism, "0".into()));
    }
}

#[test]
fn a_work_queue_starts_nothing_after_its_first_success() {
    let mut harness = Harness::with_workload(&job("parallelism: 3"));
    harness.exit_first_member(0);
    harness.exit_first_member(1);
    harness.wait(60);
    assert_eq!((harness.members().len(), harness.conditions()), (1, String::new()));
    harness.exit_first_member(1);
    assert_eq!(
        (harness.status_fields("succeeded failed"), harness.conditions()),
        ("1 2".into(), "CompletionsReached".into())
    );
}

#[test]
fn the_lowest_open_indexes_go_first_and_a_retry_keeps_its_index() {
    let mut harness = Harness::with_workload(&job("completions: 6, parallelism: 3, completionMode: Indexed"));
    let spec = harness.spec(harness.member("2"));
    let pod = spec.pod.unwrap().to_pod_spec().unwrap();
    assert_eq!(
        (pod.hostname(), pod.containers[0].env[0].name(), pod.containers[0].env[0].value()),
        ("j-2", "JOB_COMPLETION_INDEX", "2")
    );
    assert_eq!(spec.annotations["batch.kubernetes.io/job-completion-index"], "2");
    harness.exit_named("1", 1);
    assert_eq!(harness.member_names(), "0 2");
    harness.wait(10);
    for index in ["0", "2", "3", "4"] {
        harness.exit_named(index, 0);
    }
    assert_eq!((harness.member_names(), harness.status_fields("completedIndexes")), ("1 5".into(), "0,2-4".into()));
}

#[test]
fn six_retries_come_after_doubling_delays() {
    let mut harness = Harness::with_workload(&job(""));
    for delay in [10, 20, 40, 80, 160, 320] {
        harness.exit_first_member(1);
        assert_eq!(harness.settle(), delay);
        harness.wait(delay - 1);
        assert!(harness.members().is_empty());
        harness.wait(1);
    }
    harness.exit_first_member(3);
    assert_eq!(
        (harness.status_fields("failed completionTime"), harness.conditions()),
        ("7 null".into(), "BackoffLimitExceeded".into())
    );
    assert_eq!(harness.status()["conditions"][0]["message"], "Failed in east: code 3");
}

#[test]
fn restarts_on_failure_count_against_the_limit() {
    let mut harness = Harness::with_workload(&job_with_pod("backoffLimit: 2", "OnFailure", ""));
    harness.exit_first_member(1);
    assert_eq!((harness.members().len(), harness.status_fields("failed")), (1, "0".into()));
    harness.exit_first_member(1);
    assert_eq!(
        (harness.status_fields("active failed"), harness.conditions()),
        ("0 1".into(), "BackoffLimitExceeded".into())
    );
}

#[test]
fn the_deadline_stops_every_member_and_a_suspension_resets_it() {
    let mut harness = Harness::with_workload(&job(
        "completions: 3, parallelism: 2, activeDeadlineSeconds: 100, ttlSecondsAfterFinished: 5",
    ));
    harness.exit_first_member(0);
    harness.wait(90);
    harness.patch("{suspend: true}");
    harness.wait(1000);
    assert_eq!(
        (harness.status_fields("active succeeded startTime"), harness.conditions()),
        ("0 1 null".into(), "JobSuspended".into())
    );
    harness.patch("{suspend: false}");
    harness.wait(99);
    assert_eq!(harness.members().len(), 2);
    harness.wait(1);
    assert_eq!((harness.members().len(), harness.conditions()), (0, "DeadlineExceeded".into()));
    harness.wait(5);
    assert!(harness.document().is_null());
}

#[test]
fn failure_rules_and_the_limit_per_index_decide_what_a_failed_pod_means() {
    let rule = |action, code| format!("{{action: {action}, onExitCodes: {{operator: In, values: [{code}]}}}}");
    let rules = [rule("Ignore", 2), rule("FailIndex", 3), rule("FailJob", 4)].join(",");
    let spec = format!(
        "completions: 3, parallelism: 2, completionMode: Indexed, backoffLimitPerIndex: 1, \
         podFailurePolicy: {{rules: [{rules}]}}"
    );
    let mut harness = Harness::with_workload(&job(&spec));
    harness.exit_named("0", 3);
    for code in [2, 1, 2, 1] {
        harness.exit_named("1", code);
        harness.wait(10);
    }
    assert_eq!(harness.member_names(), "2");
    harness.exit_named("2", 0);
    assert_eq!(
        (harness.status_fields("completedIndexes failedIndexes failed"), harness.conditions()),
        ("2 0,1 3".into(), "FailedIndexes".into())
    );

    let mut harness = Harness::with_workload(&job(&spec));
    harness.exit_named("1", 4);
    assert_eq!((harness.member_names(), harness.conditions()), (String::new(), "PodFailurePolicy".into()));
}

#[test]
fn a_success_rule_ends_the_job_early() {
    let mut harness = Harness::with_workload(&job("completions: 4, parallelism: 4, completionMode: Indexed, \
         successPolicy: {rules: [{succeededIndexes: '0,2-3', succeededCount: 2}]}"));
    harness.exit_named("1", 0);
    harness.exit_named("0", 0);
    assert_eq!(harness.member_names(), "2 3");
    harness.exit_named("3", 0);
    assert_eq!((harness.member_names(), harness.conditions()), (String::new(), "SuccessPolicy".into()));
}
