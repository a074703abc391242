//! The runs that the Kubernetes runner knows of, and the channels to their tasks.
//!
//! Two things concern a run, and either may come first: the agent gives an [`RunInstruction`] on behalf of the Muster
//! server, and the cluster's watch makes a [`PodObservation`]. The first of them enters the run here, and its caller
//! gets a [`RunInbox`] with which to start the run's task. A channel holds only the latest value.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use k8s_openapi::api::core::v1::Pod;
use muster_model::RunId;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{markers, pod_status};
use crate::lease::Lease;
use crate::runner::Adopted;

/// What a run's task is to do with the run's pod.
#[derive(Clone, Default)]
pub enum RunInstruction {
    /// The watch has shown a pod, and the agent has not spoken of its run.
    #[default]
    Unclaimed,
    Create(Arc<Lease>),
    /// Follow the pod, which an earlier process created.
    Adopt,
    Remove,
}

impl RunInstruction {
    pub fn is_unclaimed(&self) -> bool {
        matches!(self, Self::Unclaimed)
    }

    pub fn is_remove(&self) -> bool {
        matches!(self, Self::Remove)
    }

    /// Replaces this instruction with `next` if that may follow, and returns whether it did. A run starts only once,
    /// and nothing follows its removal.
    fn advance_to(&mut self, next: Self) -> bool {
        let may_follow = match self {
            Self::Unclaimed => true,
            Self::Create(_) | Self::Adopt => next.is_remove(),
            Self::Remove => false,
        };
        if may_follow {
            *self = next;
        }
        may_follow
    }
}

/// What is known of a run's pod.
#[derive(Clone, Default)]
pub struct PodObservation {
    /// The pod as it was last seen, which stays here after the pod is gone.
    pub pod: Option<Arc<Pod>>,
    pub is_gone: bool,
    /// The pod was told to go before it had ended, so its containers' exit codes say nothing about the job.
    pub was_deleted_live: bool,
    /// Kubernetes is ending the pod, or has ended it, for a reason that lies outside the job.
    pub is_disrupted: bool,
}

impl PodObservation {
    /// Returns the pod if it is still in the cluster.
    pub fn existing_pod(&self) -> Option<Arc<Pod>> {
        self.pod.clone().filter(|_| !self.is_gone)
    }

    /// Returns whether the pod has ended or is gone.
    pub fn is_over(&self) -> bool {
        self.is_gone || self.pod.as_deref().is_some_and(pod_status::has_ended)
    }

    /// Takes in a newer state of the pod, and returns whether it did. Another pod with the same labels is ignored.
    pub fn update(&mut self, pod: Pod, is_gone: bool) -> bool {
        if self.pod.as_ref().is_some_and(|known| known.metadata.uid != pod.metadata.uid) {
            return false;
        }
        let is_deleted = is_gone || pod.metadata.deletion_timestamp.is_some();
        self.was_deleted_live |= is_deleted && !pod_status::has_ended(&pod);
        if !self.is_over() {
            self.is_disrupted = pod_status::is_disrupted(&pod);
        }
        self.pod = Some(Arc::new(pod));
        self.is_gone = is_gone;
        true
    }
}

/// The receiving ends of one run's channels.
pub struct RunInbox {
    pub run: RunId,
    pub instructions: watch::Receiver<RunInstruction>,
    pub observations: watch::Receiver<PodObservation>,
}

/// The sending ends of one run's channels.
#[derive(Default)]
struct RunSenders {
    instruction: watch::Sender<RunInstruction>,
    observation: watch::Sender<PodObservation>,
}

impl RunSenders {
    fn inbox(&self, run: RunId) -> RunInbox {
        RunInbox { run, instructions: self.instruction.subscribe(), observations: self.observation.subscribe() }
    }

    /// Returns whether `next` may follow the run's present instruction, and so was sent.
    fn instruct(&self, next: RunInstruction) -> bool {
        self.instruction.send_if_modified(|present| present.advance_to(next))
    }

    fn observe(&self, pod: Pod, is_gone: bool) {
        self.observation.send_if_modified(|observation| observation.update(pod, is_gone));
    }
}

/// What became of a lease that was handed to the table.
pub enum LeaseDelivery {
    /// The run is new, and the caller must start its task.
    NeedsTask(RunInbox),
    /// The run's pod had been seen already, and its task has the lease.
    Delivered,
    /// The run has already been started or given up, so the lease must go back to the server.
    TooLate,
}

/// Every run that has a task.
#[derive(Default)]
pub struct RunTable(Mutex<HashMap<RunId, RunSenders>>);

impl RunTable {
    pub fn deliver_lease(&self, lease: Lease) -> LeaseDelivery {
        let run = lease.run;
        let create = RunInstruction::Create(Arc::new(lease));
        match self.0.lock().entry(run) {
            Entry::Vacant(entry) => {
                let senders = entry.insert(RunSenders::default());
                senders.instruct(create);
                LeaseDelivery::NeedsTask(senders.inbox(run))
            }
            Entry::Occupied(entry) => {
                let is_in_time = entry.get().instruct(create);
                if is_in_time { LeaseDelivery::Delivered } else { LeaseDelivery::TooLate }
            }
        }
    }

    /// Claims the pods that an earlier process has left, and returns their runs.
    ///
    /// A pod whose services and other objects were never all created is left unclaimed. The server has not heard of
    /// that pod, and sends its lease again.
    pub fn adopt_all(&self) -> Vec<Adopted> {
        let mut adopted = Vec::new();
        for (&run, senders) in self.0.lock().iter() {
            let Some(pod) = senders.observation.borrow().pod.clone() else { continue };
            if markers::has_all_dependents(&pod) && senders.instruct(RunInstruction::Adopt) {
                adopted.push(Adopted { run, max_silence: markers::max_silence(&pod) });
            }
        }
        adopted
    }

    /// The removal begins at once. The future resolves when the pod has ended or is gone, or turns out never to exist.
    pub fn request_removal(&self, run: RunId) -> impl Future<Output = ()> + use<> {
        let observations = self.0.lock().get(&run).map(|senders| {
            senders.instruct(RunInstruction::Remove);
            senders.observation.subscribe()
        });
        async move {
            let Some(mut observations) = observations else { return };
            // The channel closes when the run's task has cleared everything away.
            let _ = observations.wait_for(PodObservation::is_over).await;
        }
    }

    /// Has the run's pod removed, unless the agent has spoken of the run by now.
    pub fn remove_if_unclaimed(&self, run: RunId) {
        if let Some(senders) = self.0.lock().get(&run) {
            senders
                .instruction
                .send_if_modified(|present| present.is_unclaimed() && present.advance_to(RunInstruction::Remove));
        }
    }

    /// Passes on what the watch has shown of a run's pod. If the run is new, the caller must start its task with the
    /// inbox that this returns.
    pub fn observe_pod(&self, run: RunId, pod: Pod, is_gone: bool) -> Option<RunInbox> {
        match self.0.lock().entry(run) {
            Entry::Occupied(entry) => {
                entry.get().observe(pod, is_gone);
                None
            }
            Entry::Vacant(_) if is_gone => None,
            Entry::Vacant(entry) => {
                let senders = entry.insert(RunSenders::default());
                senders.observe(pod, is_gone);
                Some(senders.inbox(run))
            }
        }
    }

    /// Marks every pod as gone whose uid is not in a complete list of the cluster's pods.
    pub fn mark_unlisted_pods_gone(&self, listed_uids: &HashSet<String>) {
        for senders in self.0.lock().values() {
            senders.observation.send_if_modified(|observation| {
                let uid = observation.pod.as_ref().and_then(|pod| pod.metadata.uid.as_ref());
                let is_missing = uid.is_some_and(|uid| !listed_uids.contains(uid));
                observation.is_gone |= is_missing;
                is_missing
            });
        }
    }

    /// Takes out a run whose task has ended.
    pub fn forget(&self, run: RunId) {
        self.0.lock().remove(&run);
    }

    /// Returns whether the run is unknown, or is being removed.
    pub fn is_over(&self, run: RunId) -> bool {
        self.0.lock().get(&run).is_none_or(|senders| senders.instruction.borrow().is_remove())
    }

    /// Returns the run's pod, if the watch has shown it and it is still in the cluster.
    pub fn existing_pod(&self, run: RunId) -> Option<Arc<Pod>> {
        self.0.lock().get(&run)?.observation.borrow().existing_pod()
    }

    /// Returns a channel with what the watch shows of the run's pod.
    pub fn observations(&self, run: RunId) -> Option<watch::Receiver<PodObservation>> {
        Some(self.0.lock().get(&run)?.observation.subscribe())
    }
}
