//! Decoded submissions, and the cache in which all readers share them.

use std::sync::Arc;

use muster_model::{JobId, RecordId, Time};
use muster_proto::v1::{JobSpec, Submit, SubmittedJob, Trace};
use parking_lot::Mutex;
use quick_cache::unsync::Cache;
use quick_cache::{OptionsBuilder, Weighter};

/// How many submissions the cache expects to hold. Its limit is in bytes.
const EXPECTED_SUBMISSIONS: usize = 4096;

/// The share of the cache for submissions that have been read again. By default that is nearly all, and they are
/// mostly of finished jobs, while a new submission would be dropped before its jobs start.
const SHARE_FOR_REUSED: f64 = 0.2;

/// An estimate of the memory that a decoded shape takes.
const BYTES_PER_SHAPE: usize = 1024;

/// What never changes about the jobs of one request. The methods panic for a job that is not one of them.
pub struct Submission {
    pub time: Time,
    pub owner: String,
    pub submit: Submit,
}

impl Submission {
    /// The job as it was submitted. All tasks of an array have the same.
    pub fn job(&self, id: JobId) -> &SubmittedJob {
        &self.submit.jobs[if self.submit.array.is_some() { 0 } else { id.index() as usize }]
    }

    /// The job's spec, which it may share with other jobs of the submission.
    pub fn spec(&self, id: JobId) -> &JobSpec {
        &self.submit.specs[self.job(id).spec as usize]
    }

    /// The trace context with which the job was submitted.
    pub fn trace(&self, id: JobId) -> Option<&Trace> {
        self.submit.traces.get(self.job(id).trace.checked_sub(1)? as usize)
    }

    /// Whether the job's index, as an array's task or a workload's member, makes its own spec differ from the shared
    /// one.
    pub fn is_individual(&self, id: JobId) -> bool {
        self.submit.array.is_some() || self.spec(id).membership.is_some()
    }
}

/// Recently used submissions. A submission never changes, so every snapshot of a store can use the same cache.
pub(crate) struct SubmissionCache(Mutex<Cache<RecordId, CachedSubmission, ByBytes>>);

struct CachedSubmission {
    submission: Arc<Submission>,
    /// An estimate of the memory that it takes.
    bytes: u64,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<RecordId, CachedSubmission> for ByBytes {
    fn weight(&self, _: &RecordId, cached: &CachedSubmission) -> u64 {
        cached.bytes
    }
}

impl SubmissionCache {
    pub fn new(max_bytes: u64) -> Self {
        let options = OptionsBuilder::new()
            .estimated_items_capacity(EXPECTED_SUBMISSIONS)
            .weight_capacity(max_bytes)
            .hot_allocation(SHARE_FOR_REUSED)
            .build()
            .expect("the options are valid");
        Self(Mutex::new(Cache::with_options(options, ByBytes, Default::default(), Default::default())))
    }

    pub fn get(&self, id: RecordId) -> Option<Arc<Submission>> {
        self.0.lock().get(&id).map(|cached| cached.submission.clone())
    }

    /// `record_bytes` is the size of the record from which the submission was decoded.
    pub fn insert(&self, id: RecordId, submission: Arc<Submission>, record_bytes: usize) {
        let submit = &submission.submit;
        let bytes = 2 * record_bytes
            + size_of_val(&submit.jobs[..])
            + size_of_val(&submit.specs[..])
            + size_of_val(&submit.dependencies[..])
            + submit.array.as_ref().map_or(0, |array| size_of_val(&array.entries[..]))
            + BYTES_PER_SHAPE * submit.shapes.len();
        self.0.lock().insert(id, CachedSubmission { submission, bytes: bytes as u64 });
    }

    pub fn remove(&self, id: RecordId) {
        self.0.lock().remove(&id);
    }
}
