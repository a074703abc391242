//! What the API does for settings beyond storing them: it relates a queue's new quota to its old one, and lists how
//! much of each quota is used and the earlier versions of the configuration.

use muster_ingester::{Error, Snapshot};
use muster_model::{Position, quota};
use muster_proto::v1::quota_change::{Kind, Part};
use muster_proto::v1::{ConfigRevision, ListConfigRevisionsResponse, ListQuotasResponse, QuotaChange};
use muster_query::listing::paging::{decode_token, encode_token};
use muster_query::quotas;
use prost::Message;

use super::paging::PAGE_BYTES;

/// Completes the change of a ClusterQueue, so that nothing which it takes away lets a job run without quota.
pub fn keep_jobs_under_quota(state: &Snapshot, change: Option<&mut QuotaChange>) -> Result<(), Error> {
    let Some(change) = change.filter(|change| change.kind() == Kind::Queue) else { return Ok(()) };
    let Some(previous) = state.quota_of_queue(&change.name)? else { return Ok(()) };
    // A queue that is gone starts nothing, and terms would bring it back.
    if change.part.is_none() && state.queue(&change.name)?.is_none() {
        return Ok(());
    }
    let terms = quota::terms_after_change(&previous, quota::terms(change).cloned());
    if terms.is_deleted || !terms.dropped_resources.is_empty() {
        state.progress.require_level(2, "deleting a ClusterQueue, or dropping a resource from one,")?;
    }
    change.part = Some(Part::Terms(terms));
    Ok(())
}

/// The page token is the index of the next quota.
pub fn list_quotas(state: &Snapshot, token: &str) -> Result<ListQuotasResponse, Error> {
    let first: usize = decode_token(token)?.unwrap_or(0);
    let mut response = ListQuotasResponse::default();
    let mut bytes = 0;
    for (index, quota) in quotas::quota_statuses(state)?.into_iter().enumerate().skip(first) {
        if bytes >= PAGE_BYTES {
            response.next_page_token = encode_token(Some(index));
            break;
        }
        bytes += quota.encoded_len();
        response.quotas.push(quota);
    }
    Ok(response)
}

/// Lists the newest version first. The page token is the highest version that the next page may have.
pub fn list_config_revisions(state: &Snapshot, token: &str) -> Result<ListConfigRevisionsResponse, Error> {
    let mut at_most = decode_token(token)?.unwrap_or(Position::MAX);
    let mut response = ListConfigRevisionsResponse::default();
    let mut bytes = 0;
    while let Some(revision) = state.config_revision(at_most)? {
        if bytes > PAGE_BYTES {
            response.next_page_token = encode_token(Some(at_most));
            break;
        }
        at_most = revision.version - 1;
        bytes += revision.json.len();
        response.revisions.push(ConfigRevision::clone(&revision));
    }
    Ok(response)
}
