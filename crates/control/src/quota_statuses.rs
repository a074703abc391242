//! Keeps the `status` of the quota objects (ClusterQueues, Cohorts and LocalQueues) up to date.
//!
//! The statuses are only for people to read. Nothing is decided by them, so they may lag.

use std::collections::HashMap;
use std::ops::ControlFlow::Continue;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use muster_ingester::{Error, Journal, Snapshot};
use muster_model::Time;
use muster_model::object::Object;
use muster_proto::v1::ObjectChange;
use muster_proto::v1::claim::Duty;
use muster_proto::v1::object_change::Precondition;
use muster_proto::v1::record::Body;
use muster_query::quotas::quota_statuses;
use muster_workloads::kinds::{CLUSTER_QUEUE, COHORT, LOCAL_QUEUE};
use muster_workloads::quotas::{self, LocalQueue};
use serde_json::Value;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

/// After working out the statuses, the task pauses this many times as long as that took, which bounds its use of CPU.
const PAUSE_TO_WORK_RATIO: u32 = 50;

/// Bounds what the statuses add to the journal.
const PAUSE_PER_RECORD: Duration = Duration::from_millis(50);

/// Updates the statuses in the background. It writes only while the replica at `address` leads as the scheduler.
pub async fn update_periodically(journal: Journal, address: String) {
    let mut updated_through = 0;
    let mut pause = SHORTEST_PAUSE;
    loop {
        tokio::time::sleep(pause).await;
        pause = SHORTEST_PAUSE;
        let state = journal.snapshot();
        let position = state.progress.position;
        if position == updated_through || *state.progress.leadership(Duty::Scheduler).address != address {
            continue;
        }
        let start = Instant::now();
        match tokio::task::spawn_blocking(move || status_changes(&state)).await {
            Ok(Ok(changes)) => {
                pause = pause.max(start.elapsed() * PAUSE_TO_WORK_RATIO).max(PAUSE_PER_RECORD * changes.len() as u32);
                let writes = changes.into_iter().map(|change| journal.write(Body::ChangeObject(change)));
                if join_all(writes).await.iter().all(Result::is_ok) {
                    updated_through = position;
                }
            }
            Ok(Err(error)) => tracing::debug!("the quotas' statuses were not worked out: {error}"),
            Err(_join_error) => return,
        }
    }
}

/// Returns a change for each quota object whose stored status is out of date.
fn status_changes(state: &Snapshot) -> Result<Vec<ObjectChange>, Error> {
    let statuses = quota_statuses(state)?;
    let now = Time::now();
    let mut changes = Vec::new();
    let mut is_queue_active = HashMap::new();
    for status in &statuses {
        if status.is_cohort {
            if let Some(object) = state.object(&COHORT.key("", &status.name))? {
                changes.extend(status_change(object, |_| quotas::cohort_status(status)));
            }
        } else {
            is_queue_active.insert(&status.name, status.inactive_reason.is_empty());
            if let Some(object) = state.object(&CLUSTER_QUEUE.key("", &status.name))? {
                changes.extend(status_change(object, |stored| quotas::queue_status(status, stored, now)));
            }
        }
    }
    state.for_each_object((LOCAL_QUEUE.resource, ""), state.progress.position, None, |object| {
        let spec = LocalQueue::from_object(&object)?;
        let is_deleted = state.quota_of_queue(&spec.cluster_queue)?.is_some_and(|terms| terms.is_deleted);
        let target = state.queue(&spec.cluster_queue)?.filter(|_| !is_deleted);
        let is_target_active = target.map(|queue| !queue.cordoned && is_queue_active.get(&queue.name) != Some(&false));
        let new_status = |stored: &Value| quotas::local_queue_status(&spec, is_target_active, stored, now);
        changes.extend(status_change(object, new_status));
        Ok(Continue(()))
    })?;
    Ok(changes)
}

/// `new_status` gets the stored status. Returns `None` if it leaves that as it is.
fn status_change(object: Object, new_status: impl FnOnce(&Value) -> Value) -> Option<ObjectChange> {
    let stored = serde_json::from_str(&object.status).unwrap_or_default();
    let status = new_status(&stored);
    (status != stored).then(|| ObjectChange {
        key: Some(object.key.into()),
        precondition: Some(Precondition::Version(object.version)),
        status: Some(status.to_string()),
        ..Default::default()
    })
}
