//! The lines of a history that tell of changes to the settings, and to a queue, its quota and its retry policy.

use muster_ingester::{Error, Snapshot};
use muster_log::LogEntry;
use muster_model::quota;
use muster_proto::v1::Record;
use muster_proto::v1::quota_change::Kind as QuotaKind;
use muster_proto::v1::record::Body;
use prost::Message;

use crate::diff::describe_changes;

/// The kinds of record that always change a setting.
const RECORD_KINDS: [&str; 7] =
    ["configure", "changeQuota", "putQueue", "cordonQueue", "deleteQueue", "putRetryPolicy", "deleteRetryPolicy"];

/// What a record changed.
pub(super) struct SettingChange {
    pub action: &'static str,
    pub detail: String,
    pub scope: SettingScope,
}

/// What a [`SettingChange`] applies to.
#[derive(PartialEq)]
pub(super) enum SettingScope {
    /// The settings of the whole installation.
    Global,
    /// The definition or the quota of the queue. Such a change is proof that the queue exists.
    QueueDefinition,
    /// Anything else that bears on the queue.
    Queue,
}

/// Whether a record of the journal changes a setting. `kind` is the record's kind.
pub(super) fn changes_a_setting(entry: &LogEntry, kind: &str) -> bool {
    RECORD_KINDS.contains(&kind) || kind == "changeObject" && setting_in_object_change(entry).is_some()
}

/// The settings and quotas are Kubernetes-style objects, and a record that changes such an object carries what the
/// change means. This returns that meaning in the form of a record of its own.
pub(super) fn setting_in_object_change(entry: &LogEntry) -> Option<Body> {
    let Body::ChangeObject(change) = Record::decode(&entry.bytes[..]).ok()?.body? else { return None };
    change.config.map(Body::Configure).or(change.quota.map(Body::ChangeQuota))
}

/// Describes a record, if it changes the global settings or something about `queue`. `before` is a state from before
/// the record.
pub(super) fn describe_setting_change(
    before: &Snapshot,
    queue: Option<&str>,
    body: Body,
) -> Result<Option<SettingChange>, Error> {
    let is_the_queue = |name: &str| queue == Some(name);
    let change = |scope, action, detail| Some(SettingChange { action, detail, scope });
    Ok(match body {
        Body::Configure(config) => {
            change(SettingScope::Global, "configured", describe_changes(before.config.as_deref(), &config))
        }
        Body::PutQueue(put) => {
            let Some(new) = put.queue.filter(|new| is_the_queue(&new.name)) else { return Ok(None) };
            let old = before.queue(&new.name)?;
            let action = if old.is_some() { "queue-changed" } else { "queue-created" };
            change(SettingScope::QueueDefinition, action, describe_changes(old.as_deref(), &new))
        }
        Body::ChangeQuota(update) if update.kind() == QuotaKind::Queue && is_the_queue(&update.name) => {
            match quota::terms(&update).filter(|terms| !terms.is_deleted) {
                Some(new) => {
                    let detail = describe_changes(before.quota_of_queue(&update.name)?.as_ref(), new);
                    change(SettingScope::QueueDefinition, "quota-changed", detail)
                }
                None => change(SettingScope::QueueDefinition, "quota-deleted", String::new()),
            }
        }
        Body::CordonQueue(cordon) if is_the_queue(&cordon.name) => {
            let action = if cordon.cordoned { "queue-cordoned" } else { "queue-uncordoned" };
            change(SettingScope::Queue, action, String::new())
        }
        Body::DeleteQueue(deletion) if is_the_queue(&deletion.name) => {
            change(SettingScope::Queue, "queue-deleted", String::new())
        }
        Body::PutRetryPolicy(new) if uses_retry_policy(before, queue, &new.name)? => {
            let detail = describe_changes(before.retry_policy(&new.name)?.as_deref(), &new);
            change(SettingScope::Queue, "retry-policy-changed", detail)
        }
        Body::DeleteRetryPolicy(deletion) if uses_retry_policy(before, queue, &deletion.name)? => {
            change(SettingScope::Queue, "retry-policy-deleted", deletion.name)
        }
        _ => None,
    })
}

/// A queue uses the first policy that it names, or else the default one.
fn uses_retry_policy(state: &Snapshot, queue: Option<&str>, policy: &str) -> Result<bool, Error> {
    let Some(queue) = queue.map(|name| state.queue(name)).transpose()?.flatten() else { return Ok(false) };
    let retry_settings = state.config.as_ref().and_then(|config| config.retry_policy.as_ref());
    let default_policy = retry_settings.map(|settings| settings.default_policy_name());
    Ok(queue.retry_policies.first().map(String::as_str).or(default_policy) == Some(policy))
}
