//! Checks that a round keeps to what pods ask of each other: host ports, pod affinity, anti-affinity and spread.
//!
//! These bind a round as of the state that it read, since a pod that ends later moves no other. The check shares no
//! code with the scheduler. It keeps no index either, and looks at every pod for each lease.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_ingester::Snapshot;
use muster_model::backlog::{Backlog, SchedulingState};
use muster_model::change::{Change, LiveRun, NodeState};
use muster_model::spec::PodLabels;
use muster_model::{JobId, RunId};
use muster_proto::v1::decision::Action;
use muster_proto::v1::{Round, Shape};
use muster_replay::Error;

use crate::pod_rules::{AuditedPod, broken_rule};
use crate::report::Discrepancy;

/// Follows a journal for the sake of its [`NeighbourChecker`]s, so that a journal without such rules costs nothing.
#[derive(Default)]
pub struct ConstraintWatch {
    has_seen_constraints: bool,
    /// The live runs that have required anti-affinity. Checkers share this, so it is copied only when it changes.
    repelling: Arc<BTreeMap<RunId, LiveRun>>,
}

impl ConstraintWatch {
    pub fn load(state: &Snapshot) -> Result<Self, Error> {
        let mut watch = Self::default();
        watch.follow(&state.as_changes()?);
        watch.has_seen_constraints |=
            state.subqueue_sizes()?.iter().any(|(subqueue, _)| subqueue.shape.constraints.is_some());
        Ok(watch)
    }

    pub fn follow(&mut self, changes: &[Change]) {
        let repels = |run: &LiveRun| run.shape.constraints.as_ref().is_some_and(|all| !all.anti_affinity.is_empty());
        for change in changes {
            match change {
                Change::Queued { subqueue, .. } => self.has_seen_constraints |= subqueue.shape.constraints.is_some(),
                Change::MemberQueued { shape, .. } => self.has_seen_constraints |= shape.constraints.is_some(),
                Change::RunStarted(run) if repels(run) => {
                    self.has_seen_constraints = true;
                    Arc::make_mut(&mut self.repelling).insert(run.id, run.clone());
                }
                Change::RunEnded(run) if repels(run) => drop(Arc::make_mut(&mut self.repelling).remove(&run.id)),
                _ => {}
            }
        }
    }

    /// Makes the checker for the rounds that were decided on `state`, which must be the current one.
    pub fn checker(&self, state: &Arc<Snapshot>) -> Option<NeighbourChecker> {
        self.has_seen_constraints.then(|| NeighbourChecker { state: state.clone(), repelling: self.repelling.clone() })
    }
}

/// Checks the rounds that read one state.
pub struct NeighbourChecker {
    state: Arc<Snapshot>,
    repelling: Arc<BTreeMap<RunId, LiveRun>>,
}

impl NeighbourChecker {
    /// Goes through the round's decisions in order, and returns the first lease that breaks a rule.
    pub fn check_round(&self, round: &Round) -> Result<Option<Discrepancy>, Error> {
        let actions = || round.decisions.iter().filter_map(|decision| decision.action.as_ref());
        let leased = actions().filter_map(|action| if let Action::Lease(lease) = action { lease.job } else { None });
        let mut read_shape = self.state.shape_reader();
        let mut shapes = BTreeMap::new();
        for listed in self.state.jobs(leased.map(JobId::from).collect())? {
            shapes.insert(listed.id, read_shape(listed.job.shape)?);
        }
        // A job without constraints can only be in conflict with a run's anti-affinity.
        let are_all_plain = shapes.values().all(|shape| shape.constraints.is_none());
        if shapes.is_empty() || are_all_plain && self.repelling.is_empty() {
            return Ok(None);
        }
        let runs = if are_all_plain { self.repelling.values().cloned().collect() } else { self.state.live_runs()? };

        let nodes = self.state.nodes()?;
        let by_name: BTreeMap<_, _> =
            nodes.iter().map(|node| ((&*node.place.executor, &*node.place.node), node)).collect();
        let mut pods = Vec::new();
        for run in runs {
            if let Some(node) = by_name.get(&(&*run.place.executor, &*run.place.node)) {
                pods.push(self.pod(run.id.job(), run.shape, node)?);
            }
        }
        for action in actions() {
            match action {
                Action::Preemption(preemption) => {
                    let victim = RunId::from(preemption.run.unwrap_or_default()).job();
                    pods.retain(|pod| pod.job != victim);
                }
                Action::Lease(lease) => {
                    let job = JobId::from(lease.job.unwrap_or_default());
                    let name = round.nodes.get(lease.node as usize);
                    let node = name.and_then(|name| by_name.get(&(&*name.executor, &*name.name)));
                    // The fold refuses a lease of a job or on a node that it does not know.
                    let (Some(own_shape), Some(node)) = (shapes.get(&job), node) else { continue };
                    let shape = match lease.shape.checked_sub(1).and_then(|index| round.shapes.get(index as usize)) {
                        Some(variant) if variant.constraints != own_shape.constraints => {
                            return Ok(Some(Discrepancy::for_job(job, "constraints", "its run has others".into())));
                        }
                        Some(variant) => Arc::new(variant.clone()),
                        None => own_shape.clone(),
                    };
                    let pod = self.pod(job, shape, node)?;
                    if let Some(rule) = broken_rule(&pod, &pods, &nodes) {
                        let cause = format!("node {:?} is ruled out for it by {rule}", node.place.node);
                        return Ok(Some(Discrepancy::for_job(job, rule, cause)));
                    }
                    if !are_all_plain {
                        pods.push(pod);
                    }
                }
                _ => {}
            }
        }
        Ok(None)
    }

    fn pod<'a>(&self, job: JobId, shape: Arc<Shape>, node: &'a NodeState) -> Result<AuditedPod<'a>, Error> {
        let PodLabels { namespace, labels } = self.state.pod_labels(job)?;
        Ok(AuditedPod { job, namespace, labels, shape, node })
    }
}
