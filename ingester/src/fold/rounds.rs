//! A scheduler's decisions. Other records may have come in since it read the state, so each is checked again.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use muster_model::change::NodeState;
use muster_model::job::{Ending, JobState, NodeId};
use muster_model::resources::{self, Amounts};
use muster_model::{JobId, RunId};
use muster_proto::v1::{Decision, Lease, Round, Shape, decision::Action};

use super::{Fold, Refusal};
use crate::Error;
use crate::events::Happening;

/// The round's nodes by index, each if it takes jobs.
type Nodes = [Option<NodeState>];

type Placement<'a> = (JobId, Arc<Shape>, &'a NodeState);

impl Fold {
    pub(super) fn apply_round(&mut self, round: Round) -> Result<(), Error> {
        if round.epoch != self.progress.epoch {
            return Err(Refusal::OldEpoch.into());
        }
        let nodes: Vec<_> = (round.nodes.iter())
            .map(|node| self.fleet.state(self.fleet.find(&node.executor, &node.name)?).filter(NodeState::takes_jobs))
            .collect();
        let mut overtaken = 0;
        for group in round.decisions.chunk_by(|_, next| next.joins_previous) {
            if self.still_holds(group, &nodes)? {
                group.iter().try_for_each(|decision| self.carry_out(decision, &nodes))?;
            } else {
                overtaken += group.len() as u64;
            }
        }
        metrics::counter!("muster_decisions_overtaken_total").increment(overtaken);
        Ok(())
    }

    fn still_holds(&mut self, group: &[Decision], nodes: &Nodes) -> Result<bool, Error> {
        if let [Decision { action: Some(Action::Lease(lease)), .. }] = group {
            let Some((_, shape, node)) = self.leasable(lease, nodes)? else { return Ok(false) };
            return Ok(resources::fits(
                &shape.requests,
                &self.fleet.used(node.place.id).allocated,
                &node.node.capacity,
            ));
        }
        let (mut trial, mut jobs) = (HashMap::<NodeId, Amounts>::default(), HashSet::default());
        for decision in group {
            let job = match &decision.action {
                Some(Action::Lease(lease)) => {
                    let Some((job, shape, node)) = self.leasable(lease, nodes)? else { return Ok(false) };
                    let id = node.place.id;
                    let used = trial.entry(id).or_insert_with(|| self.fleet.used(id).allocated.clone());
                    if !resources::fits(&shape.requests, used, &node.node.capacity) {
                        return Ok(false);
                    }
                    resources::add(used, &shape.requests);
                    job
                }
                Some(Action::Preemption(preemption)) => {
                    let run = RunId::from(preemption.run.unwrap_or_default());
                    let Some((shape, id)) = self.preemptible(run)? else { return Ok(false) };
                    let used = trial.entry(id).or_insert_with(|| self.fleet.used(id).allocated.clone());
                    resources::subtract(used, &shape.requests);
                    run.job()
                }
                None => return Ok(false),
            };
            if !jobs.insert(job) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn leasable<'a>(&mut self, lease: &Lease, nodes: &'a Nodes) -> Result<Option<Placement<'a>>, Error> {
        let id = JobId::from(lease.job.unwrap_or_default());
        let (Some(Some(node)), Some((page, job))) = (nodes.get(lease.node as usize), self.jobs.get(id, &self.stored)?)
        else {
            return Ok(None);
        };
        let may_start = job.state == JobState::Queued
            && job.attempts() < RunId::MAX_ATTEMPT
            && self.queues.get(&*page.queue).is_some_and(|queue| !queue.cordoned);
        let shape = job.shape;
        Ok(if may_start { Some((id, self.shape(shape)?, node)) } else { None })
    }

    fn preemptible(&mut self, run: RunId) -> Result<Option<(Arc<Shape>, NodeId)>, Error> {
        let job = self.job(run.job())?.filter(|job| job.attempts() == run.attempt());
        let Some((shape, node)) = job.and_then(|job| Some((job.shape, job.live_run()?.place.id))) else {
            return Ok(None);
        };
        Ok(Some((self.shape(shape)?, node)).filter(|(shape, _)| shape.preemptible))
    }

    fn carry_out(&mut self, decision: &Decision, nodes: &Nodes) -> Result<(), Error> {
        match decision.action.as_ref().expect("the decision was checked") {
            Action::Lease(lease) => {
                let id = JobId::from(lease.job.unwrap_or_default());
                self.start_run(id, &nodes[lease.node as usize].as_ref().expect("the node was checked").place)?;
                self.tell(id, Happening::Leased);
                Ok(())
            }
            Action::Preemption(preemption) => {
                let for_job = JobId::from(preemption.for_job.unwrap_or_default());
                let reason = format!("Preempted to make room for job {for_job}, which has a higher priority class");
                let victim = RunId::from(preemption.run.unwrap_or_default()).job();
                self.preempt_run(victim, Arc::new(Ending { reason, requestor: String::new() }), false, Some(for_job))
            }
        }
    }
}
