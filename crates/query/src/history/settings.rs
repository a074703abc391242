//! The lines of a history that tell of changes to the settings, to a queue, its quota and its retry policy, and of a
//! job set's closing.

use muster_index::{Error, SettingsAt};
use muster_model::quota;
use muster_proto::v1::quota_change::Kind as QuotaKind;
use muster_proto::v1::record::Body;

use crate::diff::describe_changes;

/// Returns the action and the detail of a record's line. `before` has the settings from before the record.
pub(super) fn describe_setting_change(
    before: &SettingsAt,
    body: &Body,
) -> Result<Option<(&'static str, String)>, Error> {
    Ok(Some(match body {
        Body::Configure(config) => ("configured", describe_changes(before.config()?.as_deref(), config)),
        Body::PutQueue(put) => {
            let Some(new) = &put.queue else { return Ok(None) };
            let old = before.queue(&new.name)?;
            (if old.is_some() { "queue-changed" } else { "queue-created" }, describe_changes(old.as_deref(), new))
        }
        Body::ChangeQuota(update) if update.kind() == QuotaKind::Queue => {
            match quota::terms(update).filter(|terms| !terms.is_deleted) {
                Some(new) => ("quota-changed", describe_changes(before.quota_of_queue(&update.name)?.as_ref(), new)),
                None => ("quota-deleted", String::new()),
            }
        }
        Body::ChangeQuota(update) => {
            ("quota-changed", format!("{} {}", update.kind().as_str_name().to_lowercase(), update.name))
        }
        Body::CordonQueue(cordon) => {
            (if cordon.cordoned { "queue-cordoned" } else { "queue-uncordoned" }, String::new())
        }
        Body::DeleteQueue(_) => ("queue-deleted", String::new()),
        Body::PutRetryPolicy(new) => {
            ("retry-policy-changed", describe_changes(before.retry_policy(&new.name)?.as_deref(), new))
        }
        Body::DeleteRetryPolicy(deletion) => ("retry-policy-deleted", deletion.name.clone()),
        Body::CloseJobSet(_) => ("closed", String::new()),
        _ => return Ok(None),
    }))
}

/// A queue uses the first policy that it names, or else the default one.
pub(super) fn uses_retry_policy(settings: &SettingsAt, queue: Option<&str>, policy: &str) -> Result<bool, Error> {
    let Some(queue) = queue.map(|name| settings.queue(name)).transpose()?.flatten() else { return Ok(false) };
    let config = settings.config()?;
    let retry_settings = config.as_ref().and_then(|config| config.retry_policy.as_ref());
    let default_policy = retry_settings.map(|settings| settings.default_policy_name());
    Ok(queue.retry_policies.first().map(String::as_str).or(default_policy) == Some(policy))
}
