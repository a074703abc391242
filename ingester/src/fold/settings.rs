//! Handles what administrators set: queues, retry policies, quotas and the configuration.
//!
//! The retry policies are the simplest table that the fold has, and a good model for a new table.

use std::sync::Arc;

use muster_model::change::Change;
use muster_model::{Invalid, check_name, require};
use muster_proto::api::{Queue, RetryPolicy};
use muster_proto::v1::{Config, CordonQueue, PutQueue, QuotaChange, quota_change::Kind};

use super::tables::queues::QueueTable;
use super::tables::quotas::QuotaTable;
use super::transaction::Transaction;
use crate::error::Error;
use crate::refusal::Refusal;
use crate::store::keys::Table;
use crate::store::rows::Proto;

pub fn put_queue(tx: &mut Transaction, queues: &mut QueueTable, put: PutQueue) -> Result<(), Error> {
    let queue = put.queue.unwrap_or_default();
    check_name("queue name", &queue.name)?;
    require!(queue.priority_factor >= 1.0, "the priority factor is below 1");
    let before = queues.get(&queue.name);
    if put.only_if_absent && before.is_some() {
        return Err(Refusal::Exists(format!("queue {:?}", queue.name)).into());
    }
    if !have_same_limits(before.unwrap_or(&Queue::default()), &queue) {
        tx.mark_fleet_narrowed();
    }
    queues.put(tx, queue);
    Ok(())
}

fn have_same_limits(before: &Queue, after: &Queue) -> bool {
    before.resource_limits == after.resource_limits
        && before.resource_limits_by_priority_class_name == after.resource_limits_by_priority_class_name
}

/// Deletes the queue's definition. Its jobs stay, and so does its quota while that has an object of its own.
pub fn delete_queue(tx: &mut Transaction, queues: &mut QueueTable, quotas: &mut QuotaTable, name: &str) {
    queues.delete(tx, name);
    if tx.level.is_at_least(2) {
        quotas.forget_if_deleted(tx, name);
    }
}

/// No job of a cordoned queue gets a lease.
pub fn cordon_queue(tx: &mut Transaction, queues: &mut QueueTable, cordon: CordonQueue) -> Result<(), Error> {
    let queue = queues.get(&cordon.name).ok_or(Refusal::UnknownQueue(cordon.name))?;
    queues.put(tx, Queue { cordoned: cordon.cordoned, ..queue.clone() });
    Ok(())
}

pub fn put_retry_policy(tx: &mut Transaction, policy: RetryPolicy) -> Result<(), Error> {
    check_name("retry policy's name", &policy.name)?;
    tx.batch.put(&Table::RetryPolicies.key().name(&policy.name), &Proto::new(policy));
    Ok(())
}

/// Also takes the policy off every queue that names it.
pub fn delete_retry_policy(tx: &mut Transaction, queues: &mut QueueTable, name: String) -> Result<(), Error> {
    check_name("retry policy's name", &name)?;
    tx.batch.delete(&Table::RetryPolicies.key().name(&name));
    let affected: Vec<Queue> = queues.iter().filter(|queue| queue.retry_policies.contains(&name)).cloned().collect();
    for mut queue in affected {
        queue.retry_policies.retain(|policy| *policy != name);
        queues.put(tx, queue);
    }
    Ok(())
}

/// Replaces the configuration. A server sends it inside a `ChangeObject` record, together with its manifest. The bare
/// `Configure` record has no writer, but is in journals that release 0.1.0 folded.
pub fn configure(tx: &mut Transaction, config: Config) {
    let config = Arc::new(config);
    tx.batch.put(&Table::Config.key(), &Proto(config.clone()));
    tx.config = Some(config.clone());
    tx.mark_fleet_narrowed();
    tx.changes.push(Change::Config(config));
}

pub fn check_quota(change: &QuotaChange) -> Result<(), Invalid> {
    check_name("quota's name", &change.name)
}

/// Stores or deletes a quota, and creates the queue that it is for if need be. A server sends the change inside a
/// `ChangeObject` record, together with its manifest. The bare `ChangeQuota` record is written only by the
/// simulator, and is in journals that release 0.1.0 folded.
pub fn change_quota(
    tx: &mut Transaction,
    quotas: &mut QuotaTable,
    queues: &mut QueueTable,
    change: QuotaChange,
) -> Result<(), Error> {
    check_quota(&change)?;
    if change.kind() == Kind::Queue && change.part.is_some() && !queues.contains(&change.name) {
        queues.put(tx, Queue { name: change.name.clone(), priority_factor: 1.0, ..Default::default() });
    }
    // A job that waited for the nodes of a quota's flavor is not to be rejected once that flavor has none.
    tx.mark_fleet_narrowed();
    quotas.write(tx, change);
    Ok(())
}
