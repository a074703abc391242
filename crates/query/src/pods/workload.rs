//! Finds the members of one workload that have Pods, and the member whose Pod has a given name.

use std::ops::ControlFlow;

use foldhash::HashMap;
use muster_ingester::{Error, ListPosition, ListedJob, Snapshot};
use muster_model::JobId;
use muster_model::object::{Object, ObjectRef};
use muster_proto::v1::Slot;
use muster_workloads::ObjectKind;
use muster_workloads::kinds::KindFamily;

use super::member::MemberPod;

const JOBS_PER_READ: usize = 256;

/// The name of a slot's Pod is that of its workload and at most this many more words, such as a role and an index.
const MAX_SUFFIX_WORDS: usize = 2;

/// Returns the kinds whose members are shown as Pods, in order of resource. An object of the kind Pod stands for its
/// member itself.
pub(super) fn kinds_with_member_pods() -> Vec<&'static ObjectKind> {
    let has_members = |kind: &&ObjectKind| kind.runs_pods() && kind.family != KindFamily::Pod;
    let mut kinds: Vec<_> = ObjectKind::all().filter(has_members).collect();
    kinds.sort_by_key(|kind| kind.resource);
    kinds
}

/// One workload, as the owner of Pods.
pub(super) struct WorkloadPods<'a> {
    snapshot: &'a Snapshot,
    kind: &'static ObjectKind,
    object: Object,
    uid: String,
    /// The slots by their latest jobs. `None` for a Job, each of whose jobs has a Pod of its own.
    slots: Option<HashMap<JobId, Slot>>,
}

impl<'a> WorkloadPods<'a> {
    pub fn load(snapshot: &'a Snapshot, kind: &'static ObjectKind, object: Object) -> Result<Self, Error> {
        let mut workload = Self::with_every_job(snapshot, kind, object);
        if kind.family != KindFamily::Job {
            let slots = snapshot.workload_memory(&workload.object.key)?.slots.into_iter();
            workload.slots = Some(slots.filter_map(|slot| Some((slot.job?.into(), slot))).collect());
        }
        Ok(workload)
    }

    /// Counts every job that the workload has had, which is all that is left to go by once it is deleted.
    pub fn with_every_job(snapshot: &'a Snapshot, kind: &'static ObjectKind, object: Object) -> Self {
        Self { snapshot, kind, uid: object.uid.to_string(), object, slots: None }
    }

    /// Returns `None` for a job that only shares the workload's job set, such as one of an earlier object of its name.
    pub fn member(&self, listed: ListedJob) -> Result<Option<MemberPod>, Error> {
        let submission = self.snapshot.submission(listed.id)?;
        let is_member = submission.spec(listed.id).membership.as_ref().is_some_and(|member| member.uid == self.uid);
        let restarts = self.slots.as_ref().and_then(|slots| slots.get(&listed.id)).map_or(0, |slot| slot.restarts);
        Ok(is_member.then_some(MemberPod { listed, submission, workload_kind: self.kind, restarts }))
    }

    /// Whether the job has lost its slot, and with that its Pod's name, to a later one.
    pub fn is_replaced(&self, job: JobId) -> bool {
        self.slots.as_ref().is_some_and(|slots| !slots.contains_key(&job))
    }

    /// Visits the members that follow `after`, in order of submission. Cancelled ones are among them.
    pub fn for_each(
        &self,
        after: Option<&ListPosition>,
        mut visit: impl FnMut(MemberPod) -> Result<ControlFlow<()>, Error>,
    ) -> Result<(), Error> {
        let mut after = after.cloned();
        loop {
            let jobs = self.jobs_after(after.as_ref())?;
            let is_last = self.slots.is_some() || jobs.len() < JOBS_PER_READ;
            after = jobs.last().map(ListedJob::list_position);
            for listed in jobs {
                if let Some(member) = self.member(listed)?
                    && visit(member)?.is_break()
                {
                    return Ok(());
                }
            }
            if is_last {
                return Ok(());
            }
        }
    }

    fn jobs_after(&self, after: Option<&ListPosition>) -> Result<Vec<ListedJob>, Error> {
        let Some(slots) = &self.slots else {
            return self.snapshot.list_jobs(&self.object.queue, &self.object.key.job_set(), after, JOBS_PER_READ);
        };
        let mut jobs = self.snapshot.jobs(slots.keys().copied().collect())?;
        jobs.retain(|listed| Some(&listed.list_position()) > after);
        jobs.sort_by_key(|listed| (listed.position, listed.id));
        Ok(jobs)
    }

    /// Looks only at the slots whose index or role the name ends with.
    fn member_named(&self, name: &str) -> Result<Option<MemberPod>, Error> {
        let last_word = name.rsplit('-').next().unwrap_or_default();
        let index = last_word.parse().ok();
        let slots = self.slots.iter().flatten().filter(|(_, slot)| Some(slot.index) == index || slot.role == last_word);
        for listed in self.snapshot.jobs(slots.map(|(job, _)| *job).collect())? {
            if let Some(member) = self.member(listed)?.filter(|member| member.name() == name) {
                return Ok(Some(member));
            }
        }
        Ok(None)
    }
}

/// Finds the member whose Pod has this name. This checks no permission.
pub fn find_member(snapshot: &Snapshot, namespace: &str, name: &str) -> Result<Option<MemberPod>, Error> {
    let found = match name.rsplit_once('-').and_then(|(_, last_word)| last_word.parse().ok()) {
        Some(id) => member_with_id(snapshot, namespace, id)?.filter(|member| member.name() == name),
        None => member_in_a_slot(snapshot, namespace, name)?,
    };
    Ok(found.filter(|member| !member.is_deleted()))
}

fn member_with_id(snapshot: &Snapshot, namespace: &str, id: JobId) -> Result<Option<MemberPod>, Error> {
    let Some(listed) = snapshot.job(id)? else { return Ok(None) };
    let key = ObjectRef::from_job_set(&listed.job_set).filter(|key| key.namespace == namespace);
    let Some(key) = key else { return Ok(None) };
    match (ObjectKind::from_resource(&key.resource), snapshot.object(&key)?) {
        (Some(kind), Some(object)) => WorkloadPods::with_every_job(snapshot, kind, object).member(listed),
        _ => Ok(None),
    }
}

fn member_in_a_slot(snapshot: &Snapshot, namespace: &str, name: &str) -> Result<Option<MemberPod>, Error> {
    for (end, _) in name.rmatch_indices('-').take(MAX_SUFFIX_WORDS) {
        for kind in kinds_with_member_pods() {
            if let Some(object) = snapshot.object(&kind.key(namespace, &name[..end]))?
                && let Some(member) = WorkloadPods::load(snapshot, kind, object)?.member_named(name)?
            {
                return Ok(Some(member));
            }
        }
    }
    Ok(None)
}

/// Returns the last job that ran in a member's slot before this one did.
pub fn earlier_job(snapshot: &Snapshot, member: &ListedJob) -> Result<Option<ListedJob>, Error> {
    let slot_of = |job: JobId| {
        let submission = snapshot.submission(job)?;
        let workload = submission.spec(job).membership.as_ref().map(|member| (member.uid.clone(), member.role.clone()));
        Ok::<_, Error>((workload, submission.job(job).index))
    };
    let slot = slot_of(member.id)?;
    let mut found = None;
    let mut after = None;
    loop {
        let jobs = snapshot.list_jobs(&member.queue, &member.job_set, after.as_ref(), JOBS_PER_READ)?;
        after = jobs.last().map(ListedJob::list_position);
        for listed in jobs {
            if listed.position >= member.position {
                return Ok(found);
            }
            if listed.job.state.is_finished() && !listed.job.runs.is_empty() && slot_of(listed.id)? == slot {
                found = Some(listed);
            }
        }
        if after.is_none() {
            return Ok(found);
        }
    }
}
