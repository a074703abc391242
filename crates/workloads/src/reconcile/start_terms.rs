//! Works out on what terms a workload may start members or children, or what keeps it from that.

use muster_model::excerpt;
use muster_model::job::Job;
use muster_proto::v1::WorkloadMemory;

use super::admission::KueueAdmission;
use super::borrowed::BorrowedTerms;
use super::hold::HoldReason;
use super::input::ReconcileInput;
use super::submission::StartTerms;
use crate::keys;
use crate::kinds::KindFamily;
use crate::rollup::UNPLACED;

/// `state` is the controller's, with its slots.
pub fn work_out(
    input: &ReconcileInput,
    state: &WorkloadMemory,
    admission: &KueueAdmission,
) -> Result<StartTerms, HoldReason> {
    let manifest = input.manifest;
    if state.finished != 0 {
        return Err(HoldReason::new("Finished", "It has finished"));
    }
    if !input.queue_exists {
        return Err(HoldReason::new("QueueNotFound", format!("There is no queue {:?}", input.object.queue)));
    }
    if let Some(block) = &input.admission_block {
        return Err(HoldReason::new(block.reason, &block.message));
    }
    // Whatever else could hold a CronJob holds each of its Jobs instead.
    if manifest.kind.family == KindFamily::CronJob {
        return Ok(StartTerms { borrowed: BorrowedTerms::default(), executor: None, has_begun: false });
    }
    if let Some(hold) = admission.deactivation() {
        return Err(hold);
    }
    if let Some(gates) = keys::value(&manifest.metadata, keys::ADMISSION_GATES) {
        return Err(HoldReason::new("AdmissionGated", format!("Its admission is gated by {}", excerpt(gates))));
    }
    if let Some(gate) = manifest.spec.pod_templates().into_iter().find_map(|template| template.gates().next()) {
        return Err(HoldReason::new("SchedulingGated", format!("Its pods have the scheduling gate {}", excerpt(gate))));
    }
    let borrowed = BorrowedTerms::load(input)?;
    let with_volumes = || last_cluster(input, state).filter(|_| !borrowed.claims.is_empty());
    let executor = keys::value(&manifest.metadata, keys::EXECUTOR).or_else(with_volumes).map(String::from);
    // A JobSet states the gang's size anew whenever it resumes its Jobs.
    let has_begun = state.admitted != 0 || (state.admitted_before != 0 && !manifest.is_part_of_another());
    Ok(StartTerms { borrowed, executor, has_begun })
}

/// Returns a cluster on which members of the workload have run. The claims that Muster has made for them are there.
fn last_cluster<'a>(input: &ReconcileInput<'a>, state: &'a WorkloadMemory) -> Option<&'a str> {
    let has_started = |job: &'a Job| job.runs.iter().rfind(|run| run.started.is_some() || job.state.is_finished());
    let of_jobs = input.jobs.values().filter_map(has_started).map(|run| &*run.place.executor);
    let of_ended = state.slots.iter().map(|slot| &slot.cluster).chain(state.clusters.keys()).map(String::as_str);
    of_jobs.chain(of_ended).find(|cluster| *cluster != UNPLACED)
}
