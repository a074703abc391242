//! The ways in which a run on Kubernetes ends, and how far one has got that has not.

use k8s_openapi::api::core::v1::Pod;
use muster_proto::v1::{Obstacle, RunDetail};

use super::pod_status;

/// How far a run has got, going by its pod.
#[expect(clippy::large_enum_variant, reason = "an assessment is matched at once, and never stored")]
pub enum PodAssessment {
    /// The job has not started yet. The reason is empty if none is known.
    Pending {
        reason: String,
    },
    Running,
    Ended(RunEnding),
}

impl PodAssessment {
    /// Returns whether the job is running or has run. A short job can end without ever having been seen running.
    pub fn has_run(&self, pod: &Pod) -> bool {
        match self {
            Self::Running | Self::Ended(RunEnding::Succeeded) => true,
            Self::Ended(RunEnding::Failed(_)) => pod_status::has_main_container_started(pod),
            Self::Pending { .. } | Self::Ended(RunEnding::Returned(_)) => false,
        }
    }
}

/// The final report of a run.
pub enum RunEnding {
    Succeeded,
    Failed(RunDetail),
    /// The job has not started, and may do better elsewhere, so its lease goes back to the server.
    Returned(RunDetail),
}

impl RunEnding {
    /// The job was tried, and may itself be at fault. That counts against its retries.
    pub fn returned_attempted(message: String) -> Self {
        Self::Returned(RunDetail { message, attempted: true, ..Default::default() })
    }

    /// Something outside the job has kept it from being tried. That does not count against it.
    pub fn obstructed(obstacle: Obstacle, message: String) -> Self {
        Self::Returned(RunDetail { message, obstacle: obstacle.into(), ..Default::default() })
    }
}
