//! The state as a scheduler reads it.
//!
//! A scheduler keeps its view up to date from the change feed. To start cold, it gets the state as a list of the same
//! changes. The queued jobs are too many for that list. They stand in subqueues, each of which holds one queue's
//! waiting jobs of one shape (one set of requests and constraints), and the scheduler reads only the front of each.

use foldhash::HashMap;
use muster_model::backlog::{Backlog, SchedulingState};
use muster_model::change::{Change, QueueEntry, Subqueue};
use muster_model::job::{JobState, ShapeId};
use muster_model::rate_limit::TokenBucket;
use muster_model::spec::PodLabels;
use muster_model::usage::UsageHistory;
use muster_model::{JobId, Name};
use muster_workloads::member;

use crate::error::Error;
use crate::store::keys::{KeyReader, Table};
use crate::store::rows::{GpuMixRow, JobPage, ShapeCount};
use crate::store::snapshot::Snapshot;

/// Names a subqueue.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SubqueueKey {
    pub queue: Name,
    pub shape: ShapeId,
}

/// Names the history of one queue's use of one pool.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct UsageKey {
    pub pool: Name,
    pub queue: Name,
}

impl Snapshot {
    /// Each subqueue that has jobs, with their number, in order of queue and shape.
    pub(crate) fn subqueues(&self) -> Result<Vec<(SubqueueKey, u64)>, Error> {
        self.scan(&Table::SubqueueSizes.key())
            .collect(|mut key, size| (SubqueueKey { queue: key.name().into(), shape: ShapeId(key.number()) }, size))
    }

    /// The token bucket of each queue. The bucket that all queues share has an empty name.
    pub(crate) fn token_buckets(&self) -> Result<Vec<(Name, TokenBucket)>, Error> {
        self.scan(&Table::TokenBuckets.key()).collect(|mut key, bucket| (key.name().into(), bucket))
    }

    pub(crate) fn usage(&self) -> Result<Vec<(UsageKey, UsageHistory)>, Error> {
        self.scan(&Table::Usage.key())
            .collect(|mut key, history| (UsageKey { pool: key.name().into(), queue: key.name().into() }, history))
    }

    /// How many jobs of each shape wait only for the scheduler, in one queue or, if the name is empty, in all. Cordoned
    /// queues are left out.
    pub fn demand(&self, queue: &str) -> Result<HashMap<ShapeId, u64>, Error> {
        let queues = self.queues()?;
        let is_wanted = |name: &str| {
            let found = queues.binary_search_by(|known| known.name.as_str().cmp(name));
            (queue.is_empty() || queue == name) && found.is_ok_and(|index| !queues[index].cordoned)
        };
        let mut counts = HashMap::default();
        for (subqueue, jobs) in self.subqueues()? {
            if is_wanted(&subqueue.queue) {
                *counts.entry(subqueue.shape).or_default() += jobs;
            }
        }
        // The members of gangs stand in no subqueue, and neither do the tasks that an array has yet to release.
        for (_, gang) in self.live_gangs()? {
            if is_wanted(&gang.queue) {
                for member in self.jobs(gang.members)?.iter().filter(|member| member.job.is_ready()) {
                    *counts.entry(member.job.shape).or_default() += 1;
                }
            }
        }
        for (record, array) in self.arrays()? {
            if array.blockers == 0 && !array.is_held && is_wanted(&array.queue) {
                let room = if array.max_running == 0 { u32::MAX } else { array.max_running - array.unfinished };
                let held_back = self.array_counts(record)?.in_state(JobState::Queued) - u64::from(array.queued);
                *counts.entry(array.task_template.shape).or_default() += held_back.min(room.into());
            }
        }
        counts.retain(|_, jobs| *jobs > 0);
        Ok(counts)
    }

    /// The changes that lead from nothing to this state's nodes and live runs.
    pub fn fleet_as_changes(&self) -> Result<Vec<Change>, Error> {
        let nodes = self.nodes()?.into_iter().map(Change::NodePut);
        Ok(nodes.chain(self.live_runs()?.into_iter().map(Change::RunStarted)).collect())
    }

    /// The changes that lead from nothing to this state's live gangs, their queued members and their reservations.
    fn gangs_as_changes(&self) -> Result<Vec<Change>, Error> {
        let mut changes = Vec::new();
        let mut shape_of = self.shape_reader();
        for (id, gang) in self.live_gangs()? {
            changes.push(Change::GangPut(gang.state(id)));
            for member in self.jobs(gang.members)?.iter().filter(|member| member.job.is_ready()) {
                let entry = member.queue_entry();
                let shape_id = member.job.shape;
                changes.push(Change::MemberQueued { gang: id, entry, shape_id, shape: shape_of(shape_id)? });
            }
        }
        for (pool, gang) in self.reservations()? {
            changes.push(Change::Reserved { pool: pool.into(), gang: Some(gang) });
        }
        Ok(changes)
    }

    /// The change that tells which shapes of GPU jobs have been common.
    fn gpu_mix_as_change(&self) -> Result<Change, Error> {
        let counts: Vec<ShapeCount> = self.get(&GpuMixRow::announced_key())?.unwrap_or_default();
        let mix = counts.into_iter().map(|count| Ok((self.shape(count.shape)?, count.jobs)));
        Ok(Change::Mix(mix.collect::<Result<_, Error>>()?))
    }
}

impl SchedulingState for Snapshot {
    fn as_changes(&self) -> Result<Vec<Change>, Error> {
        let mut changes = Vec::new();
        if let Some(config) = &self.config {
            changes.push(Change::Config(config.clone()));
        }
        changes.push(Change::FleetHistory(self.progress.fleet));
        changes.push(self.gpu_mix_as_change()?);
        changes.extend(self.queues()?.into_iter().map(Change::QueuePut));
        changes.extend(self.quotas()?.into_iter().map(Change::Quota));
        for (queue, bucket) in self.token_buckets()? {
            changes.push(Change::TokenBucket(queue, bucket));
        }
        for (UsageKey { pool, queue }, history) in self.usage()? {
            changes.push(Change::Usage { pool, queue, history });
        }
        let to_turn =
            |mut key: KeyReader, position| Change::UserTurn { queue: key.name().into(), user: key.name(), position };
        changes.extend(self.scan(&Table::UserTurns.key()).collect(to_turn)?);
        changes.extend(self.gangs_as_changes()?);
        changes.extend(self.fleet_as_changes()?);
        Ok(changes)
    }

    fn subqueue_sizes(&self) -> Result<Vec<(Subqueue, u64)>, Error> {
        let mut shape_of = self.shape_reader();
        let mut sizes = Vec::new();
        for (SubqueueKey { queue, shape }, size) in self.subqueues()? {
            sizes.push((Subqueue { queue, shape_id: shape, shape: shape_of(shape)? }, size));
        }
        Ok(sizes)
    }
}

impl Backlog for Snapshot {
    type Error = Error;

    fn page(
        &self,
        queue: &str,
        shape: ShapeId,
        after: Option<QueueEntry>,
        limit: usize,
    ) -> Result<Vec<QueueEntry>, Error> {
        let prefix = Table::Queued.subqueue(queue, shape);
        let start = after.map(|entry| JobPage::queued_key(queue, shape, entry));
        let mut rows = self.scan_from(&prefix, start.as_ref().unwrap_or(&prefix));
        let mut entries = Vec::new();
        // Each row has a bit for each of up to 64 consecutive jobs.
        while entries.len() < limit
            && let Some((mut key, bits)) = rows.next::<u64>()?
        {
            let first = QueueEntry { priority: key.signed(), position: key.number(), job: JobId(key.last_id()) };
            let in_row = JobPage::slots(bits).map(|slot| first.plus(slot as u32));
            entries.extend(in_row.filter(|&entry| Some(entry) > after));
        }
        Ok(entries)
    }

    fn pod_labels(&self, job: JobId) -> Result<PodLabels, Error> {
        let submission = self.submission(job)?;
        let spec = submission.spec(job);
        let mut pod = PodLabels::new(spec, job, &submission.submit.queue);
        if let Some(membership) = &spec.membership {
            member::add_own_labels(&mut pod.labels, membership, submission.job(job).index);
        }
        Ok(pod)
    }
}
