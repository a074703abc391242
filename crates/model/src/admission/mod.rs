//! Admission: checks a client's request to submit jobs, fills in the defaults, and builds the journal record for it.
//!
//! Every job enters Muster through here, whether it came by gRPC, REST or Kafka, or is a pod of a workload. The record
//! holds the result, so a later change of the defaults does not change jobs that were already submitted. The checks and
//! the defaults are those of Armada, whose API Muster serves, or those of Kubernetes for a workload's pod
//! ([`PodRules`]). An error about one field of a pod begins with that field's path within the pod spec.
//!
//! A request may have 100,000 jobs that are nearly alike. So the record, a [`Submit`], does not repeat what they share.
//! It has three lists, and each job points into them:
//!
//! - its *spec* is what an executor needs to run it: the pod, its labels and its annotations;
//! - its *shape* is what the scheduler needs to place it: the total requests, the node constraints and the priority
//!   class;
//! - its *gang*, if it has one, is the terms on which it starts together with other jobs.
//!
//! Start at [`admit`], and then read [`SubmitBuilder`]. `pod` checks a pod and works out its shape, with the help
//! of `containers`, `constraints` and `neighbours`. `annotations` reads the annotations that Muster acts on.

mod annotations;
mod builder;
mod constraints;
mod containers;
mod field_path;
mod neighbours;
mod pod;
mod rules;

use muster_proto::api::JobSubmitRequest;
use muster_proto::v1::{Config, Submit};

pub(crate) use self::annotations::read_flag;
pub use self::builder::{MAX_CLIENT_ID_BYTES, MAX_JOBS_PER_REQUEST, SubmitBuilder, check_job_count, refuse_request};
pub use self::constraints::tolerations;
pub use self::containers::is_sidecar;
pub use self::rules::PodRules;
use crate::Invalid;

/// Returns the record for all of the request's jobs, or the error of the first job that is invalid.
pub fn admit(request: JobSubmitRequest, config: &Config) -> Result<Submit, Invalid> {
    admit_or_skip(request, config, refuse_request)
}

/// Like [`admit`], but calls `on_error` with the index and the error of each invalid job. If that returns `Ok`, the job
/// is left out and the others are still admitted.
pub fn admit_or_skip(
    request: JobSubmitRequest,
    config: &Config,
    on_error: impl FnMut(usize, Invalid) -> Result<(), Invalid>,
) -> Result<Submit, Invalid> {
    admit_with_rules(PodRules::Armada, request, config, on_error)
}

/// Like `admit_or_skip`, with a choice of the rules that the pods must keep.
pub fn admit_with_rules(
    rules: PodRules,
    request: JobSubmitRequest,
    config: &Config,
    on_error: impl FnMut(usize, Invalid) -> Result<(), Invalid>,
) -> Result<Submit, Invalid> {
    let JobSubmitRequest { queue, job_set_id: job_set, job_request_items: items } = request;
    let mut builder = SubmitBuilder::new(queue, job_set, config, rules)?;
    builder.add_request(items, None, on_error)?;
    Ok(builder.finish())
}
