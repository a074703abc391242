//! Lists workloads and secrets as rows, and describes one workload in full.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use muster_ingester::{Error, Snapshot};
use muster_model::object::{Object, ObjectRef};
use muster_model::{Time, excerpt, require};
use muster_proto::v1::object_summary::Detail;
use muster_proto::v1::{ListSummariesRequest, ObjectKey, ObjectSummaries, ObjectSummary, WorkloadDescription};
use muster_query::listing::paging::{INVALID_TOKEN, decode_token, encode_token, page_size};
use muster_workloads::kinds::{JOB, JOB_SET, KindFamily};
use muster_workloads::selector::Selector;
use muster_workloads::{ObjectKind, render, table};
use serde_json::Value;

use super::members::{MAX_MEMBERS, MemberList};
use crate::objects::{ObjectError, ObjectFilter, ObjectQuery, ObjectReader};

/// A summary has a field for each of these columns of `kubectl get`, or has no use for it.
const COMMON_COLUMNS: [&str; 5] = ["Name", "Status", "Queue", "Clusters", "Age"];

/// Whether users make objects of this kind in order to run something.
pub fn is_listed_workload(kind: &ObjectKind) -> bool {
    kind.is_workload() && kind.family != KindFamily::KueueWorkload
}

/// Lists one page of the objects that the caller may read, of the kinds that `is_listed` accepts.
pub async fn list(
    objects: &ObjectReader,
    is_listed: fn(&ObjectKind) -> bool,
    request: ListSummariesRequest,
) -> Result<ObjectSummaries, ObjectError> {
    let mut kinds: Vec<_> = ObjectKind::all().filter(|kind| is_listed(kind)).collect();
    kinds.sort_by_key(|kind| kind.resource);
    let names = kinds.iter().map(|kind| kind.name.to_owned()).collect();
    if !request.kind.is_empty() {
        let wanted = ObjectKind::from_user_input(&request.kind)?.stored();
        require!(is_listed(wanted), "this list has no {}", wanted.resource);
        kinds = vec![wanted];
    }
    let after = decode_token::<ObjectRef>(&request.page_token)?;
    require!(after.as_ref().is_none_or(|key| !key.job_set().contains('\0')), "{INVALID_TOKEN}");
    let mut filters = Vec::new();
    for kind in kinds.into_iter().filter(|kind| after.as_ref().is_none_or(|key| kind.resource >= key.resource.as_str()))
    {
        let query = ObjectQuery { kind, namespace: String::new(), selector: Selector::default() };
        filters.push((kind, objects.filter(Arc::new(query)).await?));
    }
    let may_scan = !request.search.is_empty();
    let page =
        objects.reader.read_or_scan(may_scan, move |snapshot| read_page(snapshot, filters, after, &request)).await?;
    Ok(ObjectSummaries { kinds: names, ..page })
}

fn read_page(
    snapshot: &Snapshot,
    filters: Vec<(&'static ObjectKind, ObjectFilter)>,
    after: Option<ObjectRef>,
    request: &ListSummariesRequest,
) -> Result<ObjectSummaries, Error> {
    let search = request.search.trim().to_lowercase();
    let size = page_size(request.page_size);
    let mut objects = Vec::new();
    for (kind, mut filter) in filters {
        let after = after.as_ref().filter(|key| key.resource == kind.resource);
        snapshot.for_each_object((kind.resource, ""), snapshot.progress.position, after, |object| {
            // One object more than the page takes shows whether there is a next page.
            if objects.len() > size {
                return Ok(Break(()));
            }
            if object.key.name.to_lowercase().contains(&search)
                && let Some(document) = filter.visible_document(&object)?
            {
                objects.push(summarize_object(kind, &object, &document));
            }
            Ok(Continue(()))
        })?;
    }
    let last = if objects.len() > size { objects[size - 1].key.clone() } else { None };
    objects.truncate(size);
    Ok(ObjectSummaries { objects, next_page_token: encode_token(last.map(ObjectRef::from)), kinds: Vec::new() })
}

pub async fn describe_workload(objects: &ObjectReader, key: ObjectKey) -> Result<WorkloadDescription, ObjectError> {
    let kind = ObjectKind::from_user_input(&key.resource)?.stored();
    require!(is_listed_workload(kind), "{:?} is no kind of workload", excerpt(&key.resource));
    let object = objects.get_unredacted(kind, &kind.key(&key.namespace, &key.name)).await?;
    let document = objects.to_document(&object).await?;
    let alone = WorkloadDescription {
        summary: Some(summarize_object(kind, &object, &document)),
        json: document.to_string(),
        job_set: object.key.job_set(),
        ..Default::default()
    };
    // A workload's owner may read it without being allowed to watch its queue.
    if object.queue.is_empty() || objects.access.visibility(&object.queue).await.is_err() {
        return Ok(alone);
    }
    let add_parts = move |snapshot: &Snapshot| {
        let members = MemberList::of_workload(snapshot, &object.queue, &alone.job_set, &object.uid.to_string())?;
        let children = if kind.has_children() { children_of(snapshot, &object)? } else { Vec::new() };
        Ok(WorkloadDescription { clusters: members.clusters(), members: members.jobs, children, ..alone })
    };
    Ok(objects.reader.read(add_parts).await?)
}

/// Lists the Jobs and JobSets of the owner's queue that name it as their owner.
fn children_of(snapshot: &Snapshot, owner: &Object) -> Result<Vec<ObjectSummary>, Error> {
    let uid = owner.uid.to_string();
    let mut children = Vec::new();
    for kind in [&JOB_SET, &JOB] {
        snapshot.for_each_object(
            (kind.resource, &owner.key.namespace),
            snapshot.progress.position,
            None,
            |object| {
                // The search of the text saves parsing every other manifest.
                if object.queue == owner.queue && object.manifest.contains(&uid) {
                    let document = render::document(&object);
                    if document["metadata"]["ownerReferences"][0]["uid"] == uid {
                        children.push(summarize_object(kind, &object, &document));
                    }
                }
                Ok(if children.len() < MAX_MEMBERS { Continue(()) } else { Break(()) })
            },
        )?;
    }
    Ok(children)
}

fn summarize_object(kind: &ObjectKind, object: &Object, document: &Value) -> ObjectSummary {
    let mut summary = ObjectSummary {
        kind: kind.name.into(),
        key: Some(object.key.clone().into()),
        uid: object.uid.to_string(),
        queue: object.queue.clone(),
        owner: object.owner.clone(),
        created: Some(object.created.into()),
        ..Default::default()
    };
    if kind.is_workload() {
        summary.status = table::status_word(kind, &document["status"]).into();
        let columns = table::columns(kind).into_iter().zip(table::cells(kind, document, Time::now()));
        let own_columns = columns.filter(|(heading, value)| !COMMON_COLUMNS.contains(heading) && !value.is_empty());
        summary.details = own_columns.map(|(heading, value)| Detail { heading: heading.into(), value }).collect();
    }
    summary
}
