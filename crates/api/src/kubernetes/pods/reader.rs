//! Finds and lists Pods for one caller. A stored Pod comes before a member, and hides one of the same name.

use std::sync::Arc;

use muster_ingester::{Error, Snapshot};
use muster_model::object::{Object, ObjectRef};
use muster_model::{JobId, Position};
use muster_query::listing::paging::{decode_token, encode_token};
use muster_query::pods::{MemberPod, ObjectUpdate, PodDetail, PodListPosition, PodReader, find_member};
use muster_workloads::ObjectKind;
use muster_workloads::kinds::KindFamily;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::call::run_blocking;
use crate::objects::{ObjectError, ObjectPage, ObjectQuery, ObjectReader};

/// Starts the token of a page of members. No other token has a dot.
const MEMBERS_TOKEN: &str = "members.";

/// What the token of a page of members holds.
#[derive(Serialize, Deserialize)]
struct MemberPageStart {
    /// The version of the list's first page.
    version: Position,
    after: Option<PodListPosition>,
}

/// What a name has led to.
pub enum FoundObject {
    Stored(Object),
    Member(MemberPod),
}

/// Lists one page of objects of any kind, as [`ObjectReader::list`] does. Among Pods are the members.
pub async fn list_page(
    objects: &ObjectReader,
    query: Arc<ObjectQuery>,
    detail: PodDetail,
    limit: usize,
    token: &str,
) -> Result<ObjectPage, ObjectError> {
    match query.kind.family {
        KindFamily::Pod => PodFinder { objects }.list(query, detail, limit, token).await,
        _ => objects.list(query, limit, token).await,
    }
}

/// Reads Pods, and checks that the caller may.
#[derive(Clone, Copy)]
pub struct PodFinder<'a> {
    pub objects: &'a ObjectReader,
}

impl PodFinder<'_> {
    /// Returns the member that has this name, unless a stored Pod has it.
    pub async fn member(self, key: &ObjectRef) -> Result<Option<MemberPod>, ObjectError> {
        if key.job_set().contains('\0') {
            return Ok(None);
        }
        let state = self.objects.reader.latest().await?;
        if state.object(key)?.is_some() {
            return Ok(None);
        }
        let Some(member) = find_member(&state, &key.namespace, &key.name)? else { return Ok(None) };
        self.objects.access.require_reading(&state, std::slice::from_ref(&member.listed)).await?;
        Ok(Some(member))
    }

    pub async fn find(self, kind: &ObjectKind, key: &ObjectRef) -> Result<FoundObject, ObjectError> {
        match self.member(key).await? {
            Some(member) => Ok(FoundObject::Member(member)),
            None => self.objects.get_unredacted(kind, key).await.map(FoundObject::Stored),
        }
    }

    /// Returns the Pod's latest job, if it has had one. The right to read that is not checked.
    pub fn job_of(self, pod: &FoundObject) -> Result<Option<JobId>, Error> {
        match pod {
            FoundObject::Member(member) => Ok(Some(member.listed.id)),
            FoundObject::Stored(object) => {
                let memory = self.objects.reader.possibly_stale().workload_memory(&object.key)?;
                Ok(memory.slots.first().and_then(|slot| slot.job).map(JobId::from))
            }
        }
    }

    pub fn document(self, member: &MemberPod) -> Result<Value, Error> {
        let mut document = member.outline(self.objects.reader.possibly_stale().progress.position);
        member.add_spec(&mut document, &**self.objects.access.caller())?;
        Ok(document)
    }

    async fn list(
        self,
        query: Arc<ObjectQuery>,
        detail: PodDetail,
        limit: usize,
        token: &str,
    ) -> Result<ObjectPage, ObjectError> {
        let start = decode_token::<MemberPageStart>(token.strip_prefix(MEMBERS_TOKEN).unwrap_or_default())?;
        let (mut page, after) = match start {
            Some(MemberPageStart { version, after }) => {
                (ObjectPage { documents: Vec::new(), version, next_token: String::new() }, after)
            }
            None => (self.objects.list(query.clone(), limit, token).await?, None),
        };
        let version = page.version;
        let token_after =
            move |after| [MEMBERS_TOKEN, &encode_token(Some(MemberPageStart { version, after }))].concat();
        let limit = if limit == 0 { usize::MAX } else { limit };
        if !page.next_token.is_empty() {
            return Ok(page);
        }
        if page.documents.len() >= limit {
            return Ok(ObjectPage { next_token: token_after(None), ..page });
        }
        let state = self.objects.reader.latest().await?;
        self.read_members(state, query, detail, move |reader| {
            if let Some(last) = reader.fill_page(&mut page.documents, after, limit)? {
                page.next_token = token_after(Some(last));
            }
            Ok(page)
        })
        .await
    }

    /// Returns the members that the records after `after`, and up to `through`, have changed.
    pub async fn changes(
        self,
        state: Arc<Snapshot>,
        query: Arc<ObjectQuery>,
        detail: PodDetail,
        after: Position,
        through: Position,
    ) -> Result<Vec<ObjectUpdate>, ObjectError> {
        self.read_members(state, query, detail, move |reader| reader.changes(after, through)).await
    }

    async fn read_members<T: Send + 'static>(
        self,
        state: Arc<Snapshot>,
        query: Arc<ObjectQuery>,
        detail: PodDetail,
        read: impl FnOnce(&mut PodReader) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, ObjectError> {
        let visibility = self.objects.access.visibility("").await?;
        let caller = self.objects.access.caller().clone();
        let reading = run_blocking(move || {
            let ObjectQuery { namespace, selector, .. } = &*query;
            read(&mut PodReader { snapshot: &state, caller: &caller, visibility, namespace, selector, detail })
        });
        Ok(reading.await??)
    }
}
