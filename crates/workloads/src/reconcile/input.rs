//! What the caller loads from the state so that one workload can be reconciled.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::job::Job;
use muster_model::object::Object;
use muster_model::{JobId, RecordId, Time};
use muster_proto::v1::slot::State as SlotState;
use muster_proto::v1::{Config, WorkloadMemory};

use super::admission_block::AdmissionBlock;
use super::gang::GangSummary;
use crate::lookup::ObjectLookup;
use crate::manifest::Manifest;

/// Everything that reconciling a workload reads. A *member* is one of the workload's pods, and is a Muster job.
pub struct ReconcileInput<'a> {
    /// The workload as it is stored.
    pub object: &'a Object,
    /// The manifest of `object`, parsed.
    pub manifest: &'a Manifest,
    /// What earlier reconciliations stored for the next one: which job is which member, counters and back-offs. Clients
    /// never see it.
    pub controller_state: &'a WorkloadMemory,
    /// The jobs that [`live_jobs`] lists, as far as the state still has them.
    pub jobs: &'a BTreeMap<JobId, Job>,
    /// The gang in the workload's queue that is called [`gang_name`](super::gang_name), if there is one.
    pub gang: Option<GangSummary>,
    /// The other objects, such as the PodGroup that the members join.
    pub objects: &'a dyn ObjectLookup,
    pub queue_exists: bool,
    /// Whether the queue has a ClusterQueue.
    pub has_quota: bool,
    /// Whether the workload reaches its queue through a LocalQueue.
    pub has_local_queue: bool,
    /// The journal's level. Below 2, the controller's state has no room for a workload's admission.
    pub level: u32,
    /// Why the queue takes no new members of this workload, if it does not.
    pub admission_block: Option<AdmissionBlock>,
    /// The executors that have not been heard from in time. Their parts of the status are marked as stale.
    pub silent_executors: &'a BTreeSet<String>,
    pub config: &'a Config,
    pub now: Time,
    /// The id under which the resulting record must be written. The ids of new members are derived from it.
    pub id: RecordId,
}

/// Returns the jobs of the members that had not ended when the workload was last reconciled.
pub fn live_jobs(controller_state: &WorkloadMemory) -> Vec<JobId> {
    let live = controller_state.slots.iter().filter(|slot| slot.state() == SlotState::Live);
    live.filter_map(|slot| slot.job.map(JobId::from)).collect()
}
