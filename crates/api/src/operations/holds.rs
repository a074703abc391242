//! Holds and releases jobs. A whole array takes one small record, however many tasks it has.

use std::collections::{BTreeMap, BTreeSet};

use muster_ingester::{Error, Snapshot};
use muster_model::action::{ActionEvents, JobAction};
use muster_model::job::JobState;
use muster_model::job_reference::JobOrArray;
use muster_model::{ArrayId, JobId, Name, RecordId};
use muster_proto::v1::Hold;
use muster_proto::v1::record::Body;
use muster_query::named_jobs::NamedJobs;
use tonic::Status;

use super::actions::apply_and_count;
use crate::call::{JobScope, RecordWriter};

/// What it takes to hold or release some jobs of one queue.
#[derive(Default)]
pub struct HoldPlan {
    jobs: Vec<JobId>,
    /// The arrays to hold or release as a whole, each with the number of tasks that this changes.
    arrays: BTreeMap<RecordId, u64>,
    /// The held arrays of which only some tasks are released. Their holds must first become holds on each task.
    arrays_to_split: BTreeSet<RecordId>,
    tasks_of_split_arrays: Vec<JobId>,
}

impl HoldPlan {
    /// Returns a plan for each queue that has something to change.
    pub fn by_queue(state: &Snapshot, targets: &[NamedJobs], release: bool) -> Result<BTreeMap<Name, Self>, Error> {
        state.progress.require_level(2, "holding a job")?;
        let mut plans = BTreeMap::<Name, Self>::new();
        for named in targets {
            if let Some(JobOrArray::Array(ArrayId(record))) = named.id {
                let tasks = count_tasks_to_change(state, record, release)?;
                if tasks > 0 {
                    plans.entry(named.queue.clone()).or_default().arrays.insert(record, tasks);
                }
                continue;
            }
            named.for_each(state, &[JobState::Queued], |listed| {
                if state.is_on_hold(&listed)? != release {
                    return Ok(());
                }
                let plan = plans.entry(listed.queue.clone()).or_default();
                let record = listed.id.record();
                if !named.names_each_job() && state.submission(listed.id)?.submit.array.is_some() {
                    *plan.arrays.entry(record).or_default() += 1;
                    return Ok(());
                }
                plan.jobs.push(listed.id);
                if release
                    && state.array(record)?.is_some_and(|array| array.is_held)
                    && plan.arrays_to_split.insert(record)
                {
                    state.for_each_live_job_beside(&listed, |id, task| {
                        plan.tasks_of_split_arrays
                            .extend((task.state == JobState::Queued && task.is_held_back()).then_some(id));
                        Ok(())
                    })?;
                }
                Ok(())
            })?;
        }
        Ok(plans)
    }

    /// Writes the records, and returns how many jobs they change. This checks no permission.
    pub async fn apply(self, writer: &RecordWriter, queue: &str, release: bool) -> Result<u64, Status> {
        let scope = JobScope::whole_queue(queue.into());
        let events = ActionEvents::ResultOnly;
        let whole = |arrays: Vec<RecordId>, keeps_task_holds| {
            let arrays = arrays.into_iter().map(Into::into).collect();
            Body::Hold(Hold { queue: queue.into(), jobs: Vec::new(), arrays, release, keeps_task_holds })
        };
        if !self.arrays_to_split.is_empty() {
            let hold = JobAction::Hold { release: false };
            apply_and_count(&hold, writer, &scope, &self.tasks_of_split_arrays, events).await?;
            writer.write(whole(self.arrays_to_split.into_iter().collect(), true)).await?;
        }
        if !self.arrays.is_empty() {
            writer.write(whole(self.arrays.keys().copied().collect(), false)).await?;
        }
        let changed = apply_and_count(&JobAction::Hold { release }, writer, &scope, &self.jobs, events).await?;
        Ok(changed + self.arrays.values().sum::<u64>())
    }
}

/// Counts the queued tasks that a hold or a release of the whole array changes. The tasks that have no row yet are all
/// alike, so they are not visited.
fn count_tasks_to_change(state: &Snapshot, record: RecordId, release: bool) -> Result<u64, Error> {
    let Some(first) = state.job(record.job(0))? else { return Ok(0) };
    let is_array_held = state.array(record)?.is_some_and(|array| array.is_held);
    let mut without_row = state.array_counts(record)?.in_state(JobState::Queued);
    let mut changed = 0;
    for page in state.live_pages_of(&first)? {
        for task in state.indexed_page(page)?.jobs.iter().flatten().filter(|task| task.state == JobState::Queued) {
            without_row -= 1;
            changed += u64::from((task.is_held || is_array_held && task.is_held_back()) == release);
        }
    }
    Ok(changed + if is_array_held == release { without_row } else { 0 })
}
