//! The objects that a JobSet stands for: a Job for each replica, a headless Service, and volume claims. They get the
//! names, labels and annotations that JobSet's own controller gives them.

use std::collections::BTreeMap;

use muster_model::gang;
use muster_proto::core::{
    PersistentVolumeClaimSpec, PersistentVolumeClaimVolumeSource, PodAffinityTerm, PodSpec, ServiceSpec, Volume,
    VolumeSource,
};
use muster_proto::meta::{LabelSelector, LabelSelectorRequirement, ObjectMeta};

use super::spec::{JobSetSpec, ReplicatedJob};
use crate::keys;
use crate::specs::job::JobTemplate;

/// The label that says to which restart of the JobSet, and of the Job by itself, a Job belongs.
pub const RESTART_ATTEMPT: [&str; 2] = ["jobset.sigs.k8s.io/restart-attempt", "jobset.sigs.k8s.io/job-restart-attempt"];
const NAME_LABEL: &str = "jobset.sigs.k8s.io/jobset-name";
/// The label that only the pods of one Job share.
const JOB_KEY: &str = "jobset.sigs.k8s.io/job-key";

/// One JobSet, as its children need to know it.
pub struct JobSetChildren<'a> {
    pub spec: &'a JobSetSpec,
    pub metadata: &'a ObjectMeta,
    pub uid: String,
}

/// Which of a JobSet's Jobs is meant.
#[derive(Clone, Copy)]
pub struct ChildJob<'a> {
    pub replicated: &'a ReplicatedJob,
    pub index: u32,
}

impl<'a> JobSetChildren<'a> {
    /// Returns every Job, in the order of the spec.
    pub fn jobs(&self) -> impl Iterator<Item = ChildJob<'a>> + use<'a> {
        let replicas =
            |replicated: &'a ReplicatedJob| (0..replicated.replicas()).map(move |index| ChildJob { replicated, index });
        self.spec.replicated_jobs.iter().flat_map(replicas)
    }

    pub fn job_name(&self, job: ChildJob) -> String {
        format!("{}-{}-{}", self.metadata.name(), job.replicated.name, job.index)
    }

    /// Returns the name and the spec of the Service by which the pods find each other, if they are to.
    pub fn service(&self) -> Option<(&str, ServiceSpec)> {
        let publishes_early = self.spec.network.as_ref().and_then(|network| network.publish_not_ready_addresses);
        let spec = ServiceSpec {
            cluster_ip: Some("None".into()),
            selector: [(NAME_LABEL.into(), self.metadata.name().into())].into(),
            publish_not_ready_addresses: Some(publishes_early.unwrap_or(true)),
            ..Default::default()
        };
        Some((self.spec.subdomain(self.metadata.name())?, spec))
    }

    /// Returns the name and the spec of each claim.
    pub fn claims(&self) -> impl Iterator<Item = (String, PersistentVolumeClaimSpec)> {
        self.spec.claim_templates().map(|claim| {
            let name = claim.metadata.as_ref().map_or("", ObjectMeta::name);
            (self.claim_name(name), claim.spec.clone().unwrap_or_default())
        })
    }

    /// Returns whether the pods must all be on one cluster, because they call each other or share a volume.
    pub fn needs_one_cluster(&self) -> bool {
        self.service().is_some() || self.spec.claim_templates().next().is_some()
    }

    /// Returns the level of topology that stands for one cluster. Only a TrainJob's pods may be on several plain
    /// machines, since others may put their peers' names together as they run, where no executor can translate them.
    fn shared_level(&self) -> &'static str {
        let is_train_job = self.metadata.owner_references.iter().any(|owner| owner.kind() == "TrainJob");
        if is_train_job { gang::NETWORK_LEVEL } else { gang::EXECUTOR_LEVEL }
    }

    /// Returns the values that any of the pod templates has for these annotations.
    pub fn topology_levels(&self, annotations: &[&str]) -> Vec<&str> {
        let templates = self.spec.replicated_jobs.iter().map(|job| &job.template.spec.template);
        templates.flat_map(|template| annotations.iter().filter_map(|key| template.annotation(key))).collect()
    }

    /// Returns one Job, for the restarts that `attempt` counts as [`RESTART_ATTEMPT`] does.
    pub fn job(&self, job: ChildJob, attempt: [u32; 2]) -> JobTemplate {
        let JobTemplate { mut metadata, mut spec } = job.replicated.template_with_defaults();
        let mut identity = self.identity(job);
        identity.extend(RESTART_ATTEMPT.map(String::from).into_iter().zip(attempt.map(|count| count.to_string())));
        for metadata in [&mut metadata.0, spec.template.metadata_mut()] {
            metadata.labels.extend(identity.clone());
            metadata.annotations.extend(identity.clone());
        }
        metadata.0.labels.extend(keys::queue_labels(self.metadata));
        metadata.0.annotations.extend(keys::inherited_annotations(self.metadata));

        // All Jobs share one gang, which keeps the terms of whichever comes first. So each states them all.
        let mut required = Vec::from_iter(self.needs_one_cluster().then(|| self.shared_level()));
        required.extend(self.topology_levels(&[gang::REQUIRED_TOPOLOGY, keys::REQUIRED_TOPOLOGY]));
        let preferred = self.topology_levels(&[gang::PREFERRED_TOPOLOGY, keys::PREFERRED_TOPOLOGY]);
        let annotations = &mut spec.template.metadata_mut().annotations;
        for (key, levels) in [(gang::REQUIRED_TOPOLOGY, required), (gang::PREFERRED_TOPOLOGY, preferred)] {
            annotations.extend((!levels.is_empty()).then(|| (key.into(), levels.join(","))));
        }

        let exclusive_level =
            [&metadata.0, self.metadata].into_iter().find_map(|it| keys::value(it, keys::EXCLUSIVE_TOPOLOGY));
        let pod = spec.template.pod_mut();
        if let Some(level) = exclusive_level {
            keep_together(pod, level, &identity[JOB_KEY]);
            keep_other_jobs_away(pod, level, &identity[JOB_KEY]);
        }
        if let Some(subdomain) = self.spec.subdomain(self.metadata.name()) {
            pod.subdomain = Some(subdomain.into());
        }
        self.add_claimed_volumes(pod);
        JobTemplate { metadata, spec }
    }

    /// Returns the labels that tell a Job and its pods who they are. They get the same as annotations.
    fn identity(&self, job: ChildJob) -> BTreeMap<String, String> {
        let ChildJob { replicated, index } = job;
        let name = self.metadata.name();
        let all = &self.spec.replicated_jobs;
        let earlier = all.iter().take_while(|other| other.name != replicated.name);
        let in_group = |other: &&ReplicatedJob| other.group() == replicated.group();
        let count = |jobs: &mut dyn Iterator<Item = &ReplicatedJob>| jobs.map(ReplicatedJob::replicas).sum::<u32>();
        let job_key = blake3::hash(format!("{}/{}", self.metadata.namespace(), self.job_name(job)).as_bytes());
        let mut values = vec![
            ("jobset-name", name.to_owned()),
            ("jobset-uid", self.uid.clone()),
            ("replicatedjob-name", replicated.name.clone()),
            ("replicatedjob-replicas", replicated.replicas().to_string()),
            ("job-index", index.to_string()),
            ("job-key", job_key.to_hex()[..40].into()),
            ("global-replicas", count(&mut all.iter()).to_string()),
            ("job-global-index", (count(&mut earlier.clone()) + index).to_string()),
            ("group-name", replicated.group().into()),
            ("group-replicas", count(&mut all.iter().filter(in_group)).to_string()),
            ("job-group-index", (count(&mut earlier.filter(in_group)) + index).to_string()),
        ];
        if let Some(pod) = &self.spec.coordinator {
            let subdomain = self.spec.subdomain(name).unwrap_or(name);
            values.push((
                "coordinator",
                format!("{name}-{}-{}-{}.{subdomain}", pod.replicated_job, pod.job_index, pod.pod_index),
            ));
        }
        values.into_iter().map(|(key, value)| (format!("{}{key}", keys::JOB_SET_PREFIX), value)).collect()
    }

    fn claim_name(&self, template: &str) -> String {
        format!("{template}-{}", self.metadata.name())
    }

    /// Gives the pod a volume for each claim that one of its containers mounts.
    fn add_claimed_volumes(&self, pod: &mut PodSpec) {
        for name in self.spec.claim_templates().filter_map(|claim| claim.metadata.as_ref()).map(ObjectMeta::name) {
            let mut mounts = pod.containers.iter().chain(&pod.init_containers).flat_map(|it| &it.volume_mounts);
            if mounts.any(|mount| mount.name() == name) && pod.volumes.iter().all(|volume| volume.name() != name) {
                let claim =
                    PersistentVolumeClaimVolumeSource { claim_name: Some(self.claim_name(name)), read_only: None };
                let source = VolumeSource { persistent_volume_claim: Some(claim), ..Default::default() };
                pod.volumes.push(Volume { name: Some(name.into()), volume_source: Some(source) });
            }
        }
    }
}

/// Requires the pods of the Job with this key to share their nodes' value of the label `level`.
fn keep_together(pod: &mut PodSpec, level: &str, job_key: &str) {
    let affinity = pod.affinity.get_or_insert_default().pod_affinity.get_or_insert_default();
    affinity.required_during_scheduling_ignored_during_execution.push(term(level, &[("In", Some(job_key))]));
}

/// Requires that no pod of another JobSet's Job, or of another Job of this one, has that value.
fn keep_other_jobs_away(pod: &mut PodSpec, level: &str, job_key: &str) {
    let affinity = pod.affinity.get_or_insert_default().pod_anti_affinity.get_or_insert_default();
    let others = term(level, &[("Exists", None), ("NotIn", Some(job_key))]);
    let in_any_namespace = PodAffinityTerm { namespace_selector: Some(LabelSelector::default()), ..others };
    affinity.required_during_scheduling_ignored_during_execution.push(in_any_namespace);
}

/// Returns a term about the pods whose [`JOB_KEY`] passes these tests, each of which is an operator and its value.
fn term(level: &str, tests: &[(&str, Option<&str>)]) -> PodAffinityTerm {
    let requirement = |&(operator, value): &(&str, Option<&str>)| LabelSelectorRequirement {
        key: Some(JOB_KEY.into()),
        operator: Some(operator.into()),
        values: value.into_iter().map(String::from).collect(),
    };
    let selector = LabelSelector { match_expressions: tests.iter().map(requirement).collect(), ..Default::default() };
    PodAffinityTerm { topology_key: Some(level.into()), label_selector: Some(selector), ..Default::default() }
}
