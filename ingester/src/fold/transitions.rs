//! The steps of a job's life. Each keeps the counts, the nodes' use and the change feed in step with the job.

use std::sync::Arc;

use muster_model::JobId;
use muster_model::change::{Change, Lane, LiveRun, Ticket};
use muster_model::job::{Ending, Job, JobState, Place, Run, RunEnd};

use super::Fold;
use super::jobs::Edit;
use crate::Error;
use crate::store::Progress;

impl Fold {
    pub(super) fn job(&mut self, id: JobId) -> Result<Option<&Job>, Error> {
        Ok(self.jobs.get(id, &self.stored)?.map(|(_, job)| job))
    }

    /// The job must be queued.
    pub(super) fn start_run(&mut self, id: JobId, place: &Arc<Place>) -> Result<(), Error> {
        let shape_id = self.jobs.edit(id).job.shape;
        let shape = self.shape(shape_id)?;
        let Edit { queue, ticket, job, .. } = self.jobs.edit(id);
        self.changes.push(Change::Dequeued { queue: queue.clone(), shape: shape_id, ticket });
        set_state(job, JobState::Leased, &mut self.progress);
        job.runs.reserve_exact(1);
        job.runs.push(Run {
            place: place.clone(),
            leased: self.progress.time,
            pending: None,
            started: None,
            ended: None,
            ingress_addresses: Vec::new(),
        });
        self.fleet.used(place.id).add(&shape);
        self.changes.extend(LiveRun::of(id, job, queue, shape).map(Change::RunStarted));
        Ok(())
    }

    /// Takes an unfinished job out of its lane or off its node, and finishes it or queues it again.
    pub(super) fn leave(
        &mut self,
        id: JobId,
        state: JobState,
        run_end: RunEnd,
        ending: Option<Arc<Ending>>,
    ) -> Result<(), Error> {
        let shape_id = self.jobs.edit(id).job.shape;
        let shape = self.shape(shape_id)?;
        let Edit { queue, ticket, job, .. } = self.jobs.edit(id);
        match LiveRun::of(id, job, queue, shape.clone()) {
            Some(run) => {
                job.runs.last_mut().expect("a live run").ended = Some((self.progress.time, run_end));
                self.fleet.release(&run, &mut self.batch);
                self.changes.push(Change::RunEnded(run));
            }
            None => self.changes.push(Change::Dequeued { queue: queue.clone(), shape: shape_id, ticket }),
        }
        set_state(job, state, &mut self.progress);
        job.ending = ending;
        if state == JobState::Queued {
            self.changes.push(Change::Queued {
                lane: Lane { queue: queue.clone(), shape_id, shape },
                first: ticket,
                count: 1,
            });
        }
        Ok(())
    }

    pub(super) fn set_priority(&mut self, id: JobId, priority: u32) -> Result<(), Error> {
        let Edit { queue, ticket, job, .. } = self.jobs.edit(id);
        job.priority = priority;
        if job.state == JobState::Queued {
            let (queue, shape_id) = (queue.clone(), job.shape);
            self.changes.push(Change::Dequeued { queue: queue.clone(), shape: shape_id, ticket });
            let lane = Lane { queue, shape_id, shape: self.shape(shape_id)? };
            self.changes.push(Change::Queued { lane, first: Ticket { priority, ..ticket }, count: 1 });
        }
        Ok(())
    }
}

pub fn set_state(job: &mut Job, state: JobState, progress: &mut Progress) {
    progress.jobs.leave(job.state);
    progress.jobs.enter(state);
    job.state = state;
    job.changed = progress.time;
}
