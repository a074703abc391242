//! The calls of `muster.v1.Jobs` that change jobs. Each checks the permission for all of its jobs before it writes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_auth::Verb;
use muster_ingester::{Error, Snapshot};
use muster_model::action::{ActionEvents, JobAction};
use muster_model::job::JobState;
use muster_model::job_reference::JobOrArray;
use muster_model::resources::Amounts;
use muster_model::{ArrayId, JobId, Name};
use muster_proto::v1::record::Body;
use muster_proto::v1::{JobsChanged, Rerun};
use muster_query::named_jobs::{NamedJobs, UNFINISHED, UNSUCCESSFUL};
use muster_query::reruns;
use tonic::Status;

use crate::call::{AccessControl, JobScope, RecordWriter, StateReader, run_blocking, to_status};
use crate::operations::actions::{apply_and_count, require_permission, write_in_parts};
use crate::operations::holds::HoldPlan;
use crate::operations::references::not_found;

/// Changes the jobs that one call names.
pub struct JobChanger<'a> {
    access: &'a AccessControl,
    reader: &'a StateReader,
    writer: &'a RecordWriter,
    /// No job is in two of these.
    targets: Arc<[NamedJobs]>,
    /// The jobs are chosen in the state in which their owners were checked, so that none joins a job set in between.
    state: Arc<Snapshot>,
}

impl<'a> JobChanger<'a> {
    pub async fn new(
        access: &'a AccessControl,
        reader: &'a StateReader,
        writer: &'a RecordWriter,
        mut targets: Vec<NamedJobs>,
    ) -> Result<Self, Status> {
        targets.sort_by_key(|named| named.id);
        targets.dedup_by_key(|named| named.id);
        let ids: BTreeSet<_> = targets.iter().filter_map(|named| named.id).collect();
        let is_in_named_array = |job| ids.contains(&JobOrArray::Array(ArrayId::of(job)));
        targets.retain(|named| !matches!(named.id, Some(JobOrArray::Job(job)) if is_in_named_array(job)));
        Ok(Self { access, reader, writer, targets: targets.into(), state: reader.latest().await? })
    }

    /// Cancels, reprioritises or preempts the jobs.
    pub async fn act(&self, action: JobAction) -> Result<JobsChanged, Status> {
        let is_preemption = matches!(action, JobAction::Preempt { .. });
        let states = if is_preemption { &UNFINISHED[1..] } else { &UNFINISHED[..] };
        let total = self.authorize(&action, states).await?;
        let jobs = self.read(move |state, targets| jobs_by_queue(state, targets, states)).await?;
        // As with Armada's call, a new priority for many jobs is not announced for each of them.
        let is_quiet =
            matches!(action, JobAction::Reprioritize { .. }) && !self.targets.iter().all(NamedJobs::is_one_job);
        let events = if is_quiet { ActionEvents::ResultOnly } else { ActionEvents::RequestAndResult };
        let mut changed = 0;
        for (queue, jobs) in jobs {
            let scope = JobScope::whole_queue(queue.to_string());
            changed += apply_and_count(&action, self.writer, &scope, &jobs, events).await?;
        }
        let note = "only a job that has a node, and is of a preemptible priority class, can be preempted";
        Ok(summary(total, changed, (is_preemption && changed == 0).then(|| note.into())))
    }

    pub async fn hold(&self, release: bool) -> Result<JobsChanged, Status> {
        let total = self.authorize(&JobAction::Hold { release }, &[JobState::Queued]).await?;
        let mut changed = 0;
        for (queue, plan) in self.read(move |state, targets| HoldPlan::by_queue(state, targets, release)).await? {
            changed += plan.apply(self.writer, &queue, release).await?;
        }
        let started = self.count(&UNFINISHED[1..]).await?;
        let note = || format!("jobs that have a node already, and go on: {started}");
        Ok(summary(total, changed, (!release && started > 0).then(note)))
    }

    /// A rerun starts work in its owner's name. So it takes the right to submit, and also to cancel unless the caller
    /// is that owner.
    pub async fn rerun(
        &self,
        requests: Amounts,
        deadline_seconds: u32,
        cancelled: bool,
    ) -> Result<JobsChanged, Status> {
        let total = self.authorize(&JobAction::cancel(String::new()), &UNSUCCESSFUL).await?;
        for queue in self.targets.iter().map(|named| &named.queue).collect::<BTreeSet<_>>() {
            self.access.require(Verb::Submit, queue).await?;
        }
        let amounts = requests.clone();
        let plan = self.read(move |state, targets| reruns::plan(state, targets, &amounts, cancelled)).await?;
        let mut changed = 0;
        for (queue, jobs) in plan.submissions {
            let to_record = |jobs: &[JobId]| {
                let jobs = jobs.iter().map(|&job| job.into()).collect();
                Body::Rerun(Rerun { queue: queue.to_string(), jobs, requests: requests.clone(), deadline_seconds })
            };
            changed += write_in_parts(self.writer, &jobs, to_record).await?;
        }
        let notes = plan.left.into_iter().map(|(reason, jobs)| format!("{jobs} left as they are, since {reason}"));
        Ok(summary(total, changed, notes))
    }

    /// Requires the right to do the action, and returns how many jobs the targets have. In a job set, only the jobs in
    /// these states have to be the caller's own.
    async fn authorize(&self, action: &JobAction, states: &'static [JobState]) -> Result<u64, Status> {
        let one_of_each_submission = move |state: &Snapshot, targets: &[NamedJobs]| {
            let mut by_queue = BTreeMap::<Name, Vec<JobId>>::new();
            for named in targets {
                let jobs = by_queue.entry(named.queue.clone()).or_default();
                match named.id {
                    Some(id) => jobs.push(id.first_job()),
                    None => named.for_each(state, states, |listed| {
                        if jobs.last().is_none_or(|last| last.record() != listed.id.record()) {
                            jobs.push(listed.id);
                        }
                        Ok(())
                    })?,
                }
            }
            Ok(by_queue)
        };
        for (queue, jobs) in self.read(one_of_each_submission).await? {
            require_permission(action, self.access, self.reader, &queue, jobs).await?;
        }
        self.count(&JobState::ALL).await
    }

    /// Counts the jobs in these states, and fails if a target does not exist.
    async fn count(&self, states: &[JobState]) -> Result<u64, Status> {
        let all =
            self.read(|state, targets| targets.iter().map(|named| named.counts(state)).collect::<Result<Vec<_>, _>>());
        let mut total = 0;
        for (counts, named) in all.await?.into_iter().zip(self.targets.iter()) {
            let counts = counts.ok_or_else(|| not_found(named))?;
            total += states.iter().map(|&state| counts.in_state(state)).sum::<u64>();
        }
        Ok(total)
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Snapshot, &[NamedJobs]) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Status> {
        let targets = self.targets.clone();
        let state = self.state.clone();
        run_blocking(move || read(&state, &targets)).await?.map_err(to_status)
    }
}

fn jobs_by_queue(
    state: &Snapshot,
    targets: &[NamedJobs],
    states: &[JobState],
) -> Result<BTreeMap<Name, Vec<JobId>>, Error> {
    let mut by_queue = BTreeMap::<Name, Vec<JobId>>::new();
    for named in targets {
        let jobs = by_queue.entry(named.queue.clone()).or_default();
        named.for_each(state, states, |listed| {
            jobs.push(listed.id);
            Ok(())
        })?;
    }
    Ok(by_queue)
}

fn summary(total: u64, changed: u64, notes: impl IntoIterator<Item = String>) -> JobsChanged {
    JobsChanged { changed, unchanged: total.saturating_sub(changed), notes: notes.into_iter().collect() }
}
