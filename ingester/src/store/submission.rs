use std::borrow::Cow;

use muster_model::{JobId, Time, array};
use muster_proto::v1::{JobSpec, Submit, SubmittedJob};
use muster_workloads::member;

/// What never changes about the jobs of one request. A job that is asked about must be one of them.
pub struct Submission {
    pub time: Time,
    pub owner: String,
    pub submit: Submit,
}

impl Submission {
    pub fn job(&self, id: JobId) -> &SubmittedJob {
        &self.submit.jobs[if self.submit.array.is_some() { 0 } else { id.index() as usize }]
    }

    /// The one that it may share with others.
    pub fn spec(&self, id: JobId) -> &JobSpec {
        &self.submit.specs[self.job(id).spec as usize]
    }

    /// Whether its index makes its spec differ from the shared one.
    pub fn is_individual(&self, id: JobId) -> bool {
        self.submit.array.is_some() || self.spec(id).membership.is_some()
    }

    /// With what follows from its index in an array or a workload.
    pub fn own_spec(&self, id: JobId) -> Cow<'_, JobSpec> {
        let mut spec = Cow::Borrowed(self.spec(id));
        if let Some(array) = self.submit.array {
            member::make_task(spec.to_mut(), array::index_of(array, id.index()));
        } else if spec.membership.is_some() {
            member::make_member(spec.to_mut(), self.job(id).index);
        }
        spec
    }

    pub fn pod_name(&self, id: JobId) -> String {
        let membership = self.spec(id).membership.as_ref();
        membership.and_then(|it| member::pod_name(it, self.job(id).index)).unwrap_or_else(|| id.pod_name())
    }
}
