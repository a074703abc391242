//! Decides how long a pod that has not started may go on waiting, and says what it waits for.
//!
//! Kubernetes would wait for ever. Here a pod fails if its image is wrong, and is given back if it waits too long for
//! anything else.

use std::time::Duration;

use humantime::format_duration;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use k8s_openapi::jiff::Timestamp;
use muster_proto::api::Cause;
use muster_proto::v1::Obstacle;

use super::ending::{PodAssessment, RunEnding};
use super::events::PodEvents;
use super::settings::KubernetesSettings;
use super::{failure, pod_status};

/// A registry may deny having an image for a moment after the push, so its word is believed only after this long.
const MISSING_IMAGE_TIMEOUT: Duration = Duration::from_secs(90);

/// With these words, registries say that an image does not exist or may not be pulled.
const MISSING_IMAGE_PHRASES: [&str; 5] =
    ["not found", "manifest unknown", "does not exist", "access denied", "unauthorized"];

/// Assesses the successive states of one pending pod.
pub struct PendingAssessor<'a> {
    settings: &'a KubernetesSettings,
    /// What the registry said, if it has denied having the pod's image. The kubelet shows that answer only briefly,
    /// between its pauses.
    missing_image_message: Option<String>,
    /// The caller fetches these whenever [`Self::needs_events`] says so.
    pub events: PodEvents,
}

/// What a bound pod waits for, and how long it may.
struct AllowedWait {
    timeout: Duration,
    reason: String,
}

impl<'a> PendingAssessor<'a> {
    pub fn new(settings: &'a KubernetesSettings) -> Self {
        Self { settings, missing_image_message: None, events: PodEvents::default() }
    }

    /// Returns whether only the pod's events can tell if it has waited too long.
    pub fn needs_events(&self, pod: &Pod) -> bool {
        pod_status::is_pending(pod)
            && ContainerWait::most_telling(pod).is_being_created()
            && !is_init_container_running(pod)
            && is_older_than(last_progress(pod), self.settings.pending_timeout)
    }

    pub fn assess(&mut self, pod: &Pod) -> PodAssessment {
        if let Some(message) = self.find_wrong_image(pod) {
            return PodAssessment::Ended(RunEnding::Failed(failure::with_cause(Cause::Error, message)));
        }
        let is_bound = pod_status::node_name(pod).is_some();
        let AllowedWait { timeout, reason } = if is_bound {
            self.wait_on_node(pod)
        } else {
            let message = pod_status::unscheduled_message(pod);
            let reason = message.map(|message| format!("Kubernetes does not bind the pod: {message}"));
            AllowedWait { timeout: self.settings.pending_timeout, reason: reason.unwrap_or_default() }
        };
        if !is_older_than(last_progress(pod), timeout) {
            return PodAssessment::Pending { reason };
        }
        let message = format!("The pod did not start within {}. {reason}", format_duration(timeout));
        PodAssessment::Ended(give_back(pod, message.trim().into()))
    }

    fn find_wrong_image(&mut self, pod: &Pod) -> Option<String> {
        let wait = ContainerWait::most_telling(pod);
        if wait.is_image_missing() {
            self.missing_image_message = Some(wait.describe(pod));
        } else if !wait.has_pull_failed() {
            self.missing_image_message = None;
        }
        if matches!(wait.reason, "InvalidImageName" | "ErrImageNeverPull") {
            return Some(wait.describe(pod));
        }
        let answer = self.missing_image_message.as_ref()?;
        let is_believed = is_older_than(last_progress(pod), MISSING_IMAGE_TIMEOUT.min(self.settings.pending_timeout));
        is_believed.then(|| format!("The image cannot be pulled. {answer}"))
    }

    fn wait_on_node(&self, pod: &Pod) -> AllowedWait {
        let KubernetesSettings { pending_timeout, image_pull_timeout, .. } = *self.settings;
        let wait = ContainerWait::most_telling(pod);
        let (timeout, reason) = if is_init_container_running(pod) {
            // An init container may take as long as the job's deadline allows.
            (Duration::MAX, "Its init containers are running".into())
        } else if wait.has_pull_failed() {
            (image_pull_timeout, wait.describe(pod))
        } else if let Some(sidecar) = unready_sidecar(pod) {
            (pending_timeout.max(startup_allowance(pod, sidecar)), describe_sidecar(sidecar))
        } else if wait.is_being_created() && !self.events.show_trouble() {
            (image_pull_timeout.max(pending_timeout), wait.describe(pod))
        } else {
            (pending_timeout, wait.describe(pod))
        };
        AllowedWait { timeout, reason }
    }
}

/// Returns the lease of a pod that has waited too long. One that was never bound has not been tried.
pub fn give_back(pod: &Pod, message: String) -> RunEnding {
    if pod_status::node_name(pod).is_some() {
        RunEnding::returned_attempted(message)
    } else if pod_status::unscheduled_message(pod).is_some_and(|why| why.to_lowercase().contains("volumeclaim")) {
        // A claim that is missing, unbound or being deleted is so for every node.
        RunEnding::obstructed(Obstacle::InCluster, message)
    } else {
        RunEnding::obstructed(Obstacle::OnNode, message)
    }
}

fn is_init_container_running(pod: &Pod) -> bool {
    pod_status::init_statuses(pod).any(|init| pod_status::is_running(init) && !pod_status::is_sidecar(pod, &init.name))
}

/// Returns a sidecar that has been started, and that keeps the containers after it waiting because it has not come up.
fn unready_sidecar(pod: &Pod) -> Option<&ContainerStatus> {
    pod_status::init_statuses(pod).find(|init| {
        pod_status::is_sidecar(pod, &init.name) && pod_status::has_started(init) && init.started != Some(true)
    })
}

fn describe_sidecar(sidecar: &ContainerStatus) -> String {
    // The number of restarts is left out, since each new reason is a record in the server's journal.
    let how = if sidecar.restart_count > 0 { "keeps being restarted" } else { "has not passed its startup probe" };
    format!("Its sidecar {} {how}", sidecar.name)
}

/// Returns how long a sidecar's own startup probe gives it, while it is on its first try.
fn startup_allowance(pod: &Pod, sidecar: &ContainerStatus) -> Duration {
    let spec = pod_status::containers(pod).find(|container| container.name == sidecar.name);
    let Some(probe) = spec.and_then(|spec| spec.startup_probe.as_ref()).filter(|_| sidecar.restart_count == 0) else {
        return Duration::ZERO;
    };
    // The API server has filled in the defaults.
    let number = |field: Option<i32>| u64::from(field.unwrap_or(0).unsigned_abs());
    let probing_seconds = number(probe.period_seconds) * number(probe.failure_threshold);
    Duration::from_secs(number(probe.initial_delay_seconds) + probing_seconds)
}

/// Why the kubelet says that a container is waiting. Either part may be empty.
#[derive(Clone, Copy, Default)]
struct ContainerWait<'a> {
    reason: &'a str,
    message: &'a str,
}

impl<'a> ContainerWait<'a> {
    /// Returns the first wait that is not routine, or else the first of all.
    fn most_telling(pod: &'a Pod) -> Self {
        let waits = || {
            pod_status::container_states(pod).filter_map(|state| state.waiting.as_ref()).map(|waiting| Self {
                reason: waiting.reason.as_deref().unwrap_or_default(),
                message: waiting.message.as_deref().unwrap_or_default(),
            })
        };
        waits().find(|wait| !wait.is_routine()).or_else(|| waits().next()).unwrap_or_default()
    }

    /// Returns whether the container only waits for the init containers before it, or for no stated reason.
    fn is_routine(&self) -> bool {
        matches!(self.reason, "" | "PodInitializing")
    }

    /// Returns whether the kubelet is at work on the container. It says no more than that while it pulls an image.
    fn is_being_created(&self) -> bool {
        matches!(self.reason, "ContainerCreating" | "PodInitializing")
    }

    fn has_pull_failed(&self) -> bool {
        matches!(self.reason, "ErrImagePull" | "ImagePullBackOff")
    }

    fn is_image_missing(&self) -> bool {
        self.has_pull_failed()
            && MISSING_IMAGE_PHRASES.iter().any(|phrase| self.message.to_lowercase().contains(phrase))
    }

    fn describe(&self, pod: &Pod) -> String {
        if self.message.is_empty() {
            self.reason.into()
        } else {
            format!("{}: {}", self.reason, failure::redact(pod, self.message))
        }
    }
}

/// Returns when a pending pod last made progress: when it was created or bound, when a container started, or when an
/// init container ended. A sidecar's restarts are no progress.
fn last_progress(pod: &Pod) -> Timestamp {
    let on_first_try = pod_status::container_statuses(pod).filter(|container| container.restart_count == 0);
    let container_times = on_first_try.flat_map(|container| {
        let exit = pod_status::exit_of(container).filter(|_| !pod_status::is_sidecar(pod, &container.name));
        [pod_status::start_time(container), exit.and_then(|exit| Some(exit.finished_at.as_ref()?.0))]
    });
    let pod_times = [pod.metadata.creation_timestamp.as_ref().map(|time| time.0), pod_status::binding_time(pod)];
    container_times.chain(pod_times).flatten().max().unwrap_or_else(Timestamp::now)
}

pub fn is_older_than(time: Timestamp, limit: Duration) -> bool {
    Duration::try_from(Timestamp::now().duration_since(time)).is_ok_and(|age| age > limit)
}
