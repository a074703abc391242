//! Refuses a submission whose jobs would wait for themselves.
//!
//! The graph has an edge from each job, gang or job set to whatever it holds up. A job holds up the jobs that depend on
//! it, and also its own job set, which cannot end before the job does. The search starts at the new jobs that wait or
//! are in a gang, and so meets only what waits for their job set or their gang. Usually that is nothing.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use muster_model::job::JobState;
use muster_model::{JobId, Name, RecordId};
use muster_proto::state::{DependencyCycle, cause::Kind};
use muster_proto::v1::Submit;

use super::tables::arrays::Arrays;
use super::tables::dependencies::ResolvedDependency;
use super::tables::gangs::GangTables;
use crate::error::Error;
use crate::refusal::Refusal;
use crate::store::Snapshot;
use crate::store::keys::Table;
use crate::store::rows::{DependencyTarget, JobSetKey, Waiter};

/// A vertex of the graph. A gang's members start together, so they are one vertex. So are an array's tasks, which go by
/// the id of the first.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Vertex {
    Job(JobId),
    Gang(String),
    JobSet(Name),
}

/// For each vertex, the vertices that it holds up.
type Edges = HashMap<Vertex, Vec<Vertex>>;

/// The check of one submission. `stored` must hold every earlier record.
pub struct CycleCheck<'a> {
    pub stored: &'a Snapshot,
    pub arrays: &'a Arrays,
    pub gangs: &'a GangTables,
    pub record: RecordId,
    pub submit: &'a Submit,
}

impl CycleCheck<'_> {
    pub fn run(&self, dependencies: &[ResolvedDependency]) -> Result<(), Error> {
        let mut new_edges = Edges::default();
        for ResolvedDependency { target, waiter } in dependencies {
            let from = match target {
                DependencyTarget::Job(job) => self.vertex(*job)?,
                DependencyTarget::Array(array) => self.vertex(array.0.job(0))?,
                DependencyTarget::JobSet(set) => Vertex::JobSet(set.name.clone()),
            };
            new_edges.entry(from).or_default().push(self.vertex(waiter.job)?);
        }

        // A gang's new member counts as a waiter, since it waits for whatever the earlier members wait for.
        let members = self.submit.jobs.iter().zip(0..).filter(|(job, _)| job.gang != 0);
        let members = members.map(|(_, index)| self.record.job(index));
        let waiters: Vec<JobId> = dependencies.iter().map(|dependency| dependency.waiter.job).chain(members).collect();
        let own_set = Vertex::JobSet(self.submit.job_set.as_str().into());
        let mut starts = Vec::new();
        for &job in &waiters {
            let waiter = self.vertex(job)?;
            new_edges.entry(waiter.clone()).or_default().push(own_set.clone());
            starts.push(waiter);
        }

        let mut edges = self.reachable_from(starts, new_edges)?;
        remove_acyclic_part(&mut edges);
        for job in waiters {
            if edges.contains_key(&self.vertex(job)?) {
                let cycle = DependencyCycle { job: job.index(), job_set: self.submit.job_set.clone() };
                return Err(Refusal::Unsatisfiable(Kind::DependencyCycle(cycle).into()).into());
            }
        }
        Ok(())
    }

    /// Returns the part of the graph that the given vertices lead to, along the submission's edges and the stored ones.
    fn reachable_from(&self, mut unvisited: Vec<Vertex>, mut new_edges: Edges) -> Result<Edges, Error> {
        let mut edges = Edges::default();
        while let Some(from) = unvisited.pop() {
            if let Entry::Vacant(from) = edges.entry(from) {
                let mut held_up = new_edges.remove(from.key()).unwrap_or_default();
                held_up.extend(self.stored_edges(from.key())?);
                unvisited.extend(held_up.iter().cloned());
                from.insert(held_up);
            }
        }
        Ok(edges)
    }

    fn vertex(&self, job: JobId) -> Result<Vertex, Error> {
        if job.record() == self.record {
            return Ok(match self.submit.jobs.get(job.index() as usize).and_then(|job| job.gang.checked_sub(1)) {
                Some(gang) => Vertex::Gang(self.submit.gangs[gang as usize].id.clone()),
                None => Vertex::Job(job),
            });
        }
        if self.arrays.contains(job.record()) {
            return Ok(Vertex::Job(job.record().job(0)));
        }
        let queued = self.stored.job(job)?.filter(|listed| listed.job.state == JobState::Queued);
        Ok(match queued.and_then(|listed| listed.job.gang) {
            Some(gang) => Vertex::Gang(self.gangs.get(gang).terms.0.id.clone()),
            None => Vertex::Job(job),
        })
    }

    /// What a vertex held up before this submission. A job that has started holds up nothing, since it will end without
    /// waiting for anything.
    fn stored_edges(&self, from: &Vertex) -> Result<Vec<Vertex>, Error> {
        let queue = &self.submit.queue;
        let mut held_up = Vec::new();
        let mut waiter_prefixes = Vec::new();
        let jobs = match from {
            Vertex::Job(job) => vec![*job],
            Vertex::Gang(name) => self.stored.gang_named(queue, name)?.map(|gang| gang.members).unwrap_or_default(),
            Vertex::JobSet(name) => {
                waiter_prefixes.push(DependencyTarget::JobSet(JobSetKey::new(queue, name)).prefix());
                Vec::new()
            }
        };
        for listed in self.stored.jobs(jobs)? {
            if self.arrays.contains(listed.id.record()) {
                waiter_prefixes.push(Table::Waiters.jobs_of(listed.id.record()));
            } else if listed.job.state == JobState::Queued {
                waiter_prefixes.push(DependencyTarget::Job(listed.id).prefix());
            } else {
                continue;
            }
            held_up.push(Vertex::JobSet(listed.job_set));
        }
        for prefix in waiter_prefixes {
            for waiter in self.stored.scan(&prefix).collect(|_, waiter: Waiter| waiter.job)? {
                held_up.push(self.vertex(waiter)?);
            }
        }
        Ok(held_up)
    }
}

/// Keeps removing the vertices that nothing holds up, as in Kahn's algorithm. What is left lies in a cycle or behind
/// one.
fn remove_acyclic_part(edges: &mut Edges) {
    let mut in_degrees = HashMap::<Vertex, usize>::default();
    for to in edges.values().flatten() {
        *in_degrees.entry(to.clone()).or_default() += 1;
    }
    let mut free: Vec<Vertex> = edges.keys().filter(|vertex| !in_degrees.contains_key(vertex)).cloned().collect();
    while let Some(from) = free.pop() {
        for to in edges.remove(&from).unwrap_or_default() {
            let in_degree = in_degrees.get_mut(&to).expect("the edge was counted");
            *in_degree -= 1;
            if *in_degree == 0 {
                free.push(to);
            }
        }
    }
}
