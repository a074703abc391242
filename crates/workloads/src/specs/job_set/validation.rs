//! Checks a JobSet that a client has written, or that a TrainJob's runtime stands for.

use muster_model::{Invalid, excerpt, gang, require};
use muster_proto::meta::ObjectMeta;
use prost::Message;
use regex::RegexBuilder;

use super::spec::{JobSetSpec, ReplicatedJob, RestartStrategy, VolumeRetention};
use crate::specs::companions;
use crate::warnings::Warnings;
use crate::{keys, names};

const MAX_JOBS: u64 = 5_000;
/// Every Job is stored with its own copy of its template, so this bounds what one manifest adds to the journal.
const MAX_TEMPLATE_BYTES_IN_ALL: u64 = 32 << 20;
const MAX_RULES: usize = 64;
const MAX_PATTERNS: usize = 16;
const MAX_COMPILED_PATTERN_BYTES: usize = 256 << 10;
const FAILURE_REASONS: [&str; 5] =
    ["BackoffLimitExceeded", "DeadlineExceeded", "FailedIndexes", "MaxFailedIndexesExceeded", "PodFailurePolicy"];

pub fn check(spec: &JobSetSpec, metadata: &ObjectMeta, warnings: &mut Warnings) -> Result<(), Invalid> {
    let name = metadata.name();
    require!(!spec.replicated_jobs.is_empty(), "spec.replicatedJobs is missing");
    check_size(spec)?;
    for (index, job) in spec.replicated_jobs.iter().enumerate() {
        let path = format!("spec.replicatedJobs[{index}]");
        check_replicated_job(&path, name, job, &spec.replicated_jobs[..index], warnings)?;
        require!(
            job.depends_on.is_none() || !spec.starts_in_order(),
            "{path}.dependsOn and InOrder exclude each other"
        );
    }
    if let Some(subdomain) = spec.subdomain(name) {
        names::check_dns_label(if subdomain == name { "metadata.name" } else { "spec.network.subdomain" }, subdomain)?;
    }
    if let Some(policy) = &spec.success_policy {
        check_targets(spec, "spec.successPolicy", &policy.target_replicated_jobs)?;
    }
    if let Some(coordinator) = &spec.coordinator {
        let job = spec.replicated_jobs.iter().find(|job| job.name == coordinator.replicated_job);
        let has_pod = |job: &ReplicatedJob| {
            let template = job.template_with_defaults();
            coordinator.job_index < job.replicas() && Some(coordinator.pod_index) < template.spec.completions
        };
        require!(job.is_some_and(has_pod), "spec.coordinator names a pod that the JobSet does not have");
    }
    keys::check_managed_by("spec.managedBy", spec.managed_by.as_deref(), &["jobset.sigs.k8s.io/jobset-controller"])?;
    check_failure_policy(spec)?;
    check_claims(spec, name, warnings)
}

fn check_size(spec: &JobSetSpec) -> Result<(), Invalid> {
    let total = |of_one_job: fn(&ReplicatedJob) -> u64| -> u64 {
        spec.replicated_jobs.iter().map(|job| u64::from(job.replicas()) * of_one_job(job)).sum()
    };
    let jobs = total(|_| 1).max(spec.replicated_jobs.len() as u64);
    require!(jobs <= MAX_JOBS, "spec.replicatedJobs has {jobs} Jobs; the limit is {MAX_JOBS}");
    let pods = total(|job| job.template.spec.pods_at_once(0).into());
    require!(
        pods <= gang::MAX_MEMBERS.into(),
        "spec.replicatedJobs has {pods} pods; the limit is {}",
        gang::MAX_MEMBERS
    );
    let bytes = total(|job| {
        (job.template.spec.template.as_proto().encoded_len() + job.template.metadata.0.encoded_len()) as u64
    });
    require!(
        bytes <= MAX_TEMPLATE_BYTES_IN_ALL,
        "spec.replicatedJobs: the Jobs' templates have {bytes} bytes in all; the limit is {MAX_TEMPLATE_BYTES_IN_ALL}"
    );
    Ok(())
}

fn check_replicated_job(
    path: &str,
    job_set: &str,
    job: &ReplicatedJob,
    earlier: &[ReplicatedJob],
    warnings: &mut Warnings,
) -> Result<(), Invalid> {
    let is_earlier = |name: &str| earlier.iter().any(|other| other.name == name);
    names::check_dns_label(&format!("{path}.name"), &job.name)?;
    names::check_dns_label(&format!("{path}.groupName"), job.group())?;
    require!(!is_earlier(&job.name), "{path}.name: two replicated jobs are named {:?}", job.name);
    for dependency in job.depends_on.iter().flatten() {
        let name = excerpt(&dependency.name);
        require!(is_earlier(&dependency.name), "{path}.dependsOn: no replicated job before this one is named {name:?}");
    }
    let last_name = format!("{job_set}-{}-{}", job.name, job.replicas().saturating_sub(1));
    names::check_dns_label(&format!("{path}.name: the name of its last Job"), &last_name)?;
    job.template_with_defaults().check(&format!("{path}.template"), &last_name, warnings)
}

fn check_targets(spec: &JobSetSpec, path: &str, targets: &Option<Vec<String>>) -> Result<(), Invalid> {
    for target in targets.iter().flatten() {
        let is_known = spec.replicated_jobs.iter().any(|job| job.name == *target);
        require!(is_known, "{path}.targetReplicatedJobs: no replicated job is named {:?}", excerpt(target));
    }
    Ok(())
}

fn check_failure_policy(spec: &JobSetSpec) -> Result<(), Invalid> {
    let strategy = spec.failure_policy.as_ref().and_then(|policy| policy.restart_strategy);
    require!(
        strategy != Some(RestartStrategy::InPlaceRestart),
        "spec.failurePolicy.restartStrategy cannot be InPlaceRestart, whose agent talks to JobSet's own controller"
    );
    require!(spec.failure_rules().len() <= MAX_RULES, "spec.failurePolicy.rules has more than {MAX_RULES} entries");
    for (index, rule) in spec.failure_rules().iter().enumerate() {
        let path = format!("spec.failurePolicy.rules[{index}]");
        check_targets(spec, &path, &rule.target_replicated_jobs)?;
        for reason in rule.on_job_failure_reasons.iter().flatten() {
            require!(
                FAILURE_REASONS.contains(&reason.as_str()),
                "{path}.onJobFailureReasons has {:?}; the reasons are {}",
                excerpt(reason),
                FAILURE_REASONS.join(", ")
            );
        }
        for (number, pattern) in rule.on_job_failure_message_patterns.iter().flatten().enumerate() {
            require!(number < MAX_PATTERNS, "{path}.onJobFailureMessagePatterns has more than {MAX_PATTERNS} entries");
            require!(
                RegexBuilder::new(pattern).size_limit(MAX_COMPILED_PATTERN_BYTES).build().is_ok(),
                "{path}.onJobFailureMessagePatterns[{number}] is no regular expression, or too large a one"
            );
        }
    }
    Ok(())
}

fn check_claims(spec: &JobSetSpec, job_set: &str, warnings: &mut Warnings) -> Result<(), Invalid> {
    for (index, policy) in spec.volume_claim_policies.iter().flatten().enumerate() {
        let path = format!("spec.volumeClaimPolicies[{index}]");
        for (number, template) in policy.templates.iter().enumerate() {
            warnings.nested(&format!("{path}.templates[{number}]"), |_| {
                let name = template.0.metadata.as_ref().map_or("", ObjectMeta::name);
                names::check_dns_label("metadata.name", name)?;
                names::check_subdomain("metadata.name: with the JobSet's name, it", &format!("{name}-{job_set}"))?;
                companions::check_claim(&template.0.spec.clone().unwrap_or_default())
            })?;
        }
        if policy.retention_policy.as_ref().is_none_or(|retention| retention.when_deleted == VolumeRetention::Delete) {
            warnings.warn(format!("{path}: Muster deletes no volume, so the claims stay on their cluster afterwards"));
        }
    }
    Ok(())
}

/// Names a field that differs from `previous`, although it may not change. The Jobs of a suspended JobSet have no pods,
/// so their pod templates may change.
pub fn changed_immutable_field(spec: &JobSetSpec, previous: &JobSetSpec) -> Option<&'static str> {
    let mut expected = previous.replicated_jobs.clone();
    for (expected, job) in expected.iter_mut().zip(&spec.replicated_jobs) {
        let old = &mut expected.template.spec.template;
        let new = &job.template.spec.template;
        if previous.suspend == Some(true) || (new.metadata() == old.metadata() && new.only_lifts_gates_of(old)) {
            old.clone_from(new);
        }
    }
    let changes = [
        (spec.replicated_jobs != expected, "spec.replicatedJobs"),
        (spec.network != previous.network, "spec.network"),
        (spec.success_policy != previous.success_policy, "spec.successPolicy"),
        (spec.failure_policy != previous.failure_policy, "spec.failurePolicy"),
        (spec.startup_policy != previous.startup_policy, "spec.startupPolicy"),
        (spec.coordinator != previous.coordinator, "spec.coordinator"),
        (spec.volume_claim_policies != previous.volume_claim_policies, "spec.volumeClaimPolicies"),
    ];
    changes.into_iter().find_map(|(differs, field)| differs.then_some(field))
}
