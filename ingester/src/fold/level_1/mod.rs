//! What only records of format level 1, which release 0.1.0 wrote, need.
//!
//! The results of this folder may never change: the states and checkpoints that earlier releases wrote must equal what
//! this release folds from the same records. The main difference is that level 1 stores each cause (why a job ended,
//! for example) as a finished sentence, where level 2 stores a code with its figures.

mod sentences;

use muster_model::{Cause, config};
use muster_proto::v1::{Source, dependency::Target, record::Body};

use crate::refusal::Refusal;

/// Turns a cause into the sentence that level 1 stores.
pub fn stored_cause(cause: Cause) -> Cause {
    cause.kind().map(|kind| Cause::text(sentences::describe(kind))).unwrap_or_default()
}

/// Returns why a message of a submit topic was refused, as level 1 stores it.
pub fn stored_refusal(refusal: Refusal) -> Cause {
    match refusal {
        Refusal::UnknownQueue(_) | Refusal::Unsatisfiable(_) => stored_cause(refusal.into()),
        // The intake of level 1 checks a message before it writes a record, so none of its records gets here.
        malformed => Cause::text(malformed.to_string()),
    }
}

/// Clears the fields that release 0.1.0 does not know. During an upgrade, newer replicas write records of level 1 that
/// have them. Release 0.1.0 leaves them out of its state, and every replica must come to the same state.
pub fn drop_later_fields(source: Option<&mut Source>, body: &mut Body) {
    if let Some(source) = source {
        let Source { topic, partition, mark, previous, key, wants_json, content, .. } = std::mem::take(source);
        *source = Source { topic, partition, mark, previous, key, wants_json, content, ..Default::default() };
    }
    let change = match body {
        Body::ChangeObject(change) => Some(change),
        Body::Submit(submit) => {
            for job in &mut submit.jobs {
                job.not_before = None;
                job.priority = as_32_bits(job.priority);
                job.held = false;
            }
            submit.shapes.iter_mut().for_each(|shape| shape.user.clear());
            for dependency in &mut submit.dependencies {
                dependency.target.take_if(|target| matches!(target, Target::Array(_)));
            }
            if let Some(array) = &mut submit.array {
                array.later_ranges.clear();
                array.entries.clear();
            }
            submit.object.as_mut()
        }
        Body::Reprioritize(request) => {
            request.priority = as_32_bits(request.priority);
            None
        }
        Body::Preempt(request) => {
            request.requeue = false;
            None
        }
        Body::Claim(claim) => {
            claim.max_record_bytes = 0;
            None
        }
        _ => None,
    };
    let Some(change) = change else { return };
    if let Some(settings) = &mut change.config {
        config::remove_later_settings(settings);
    }
    if let Some(manifest) = &mut change.manifest {
        manifest.grounds.clear();
    }
    if let Some(memory) = &mut change.memory {
        memory.seed_settings.clear();
    }
}

/// Release 0.1.0 reads a job's priority as an unsigned 32-bit number, and protobuf then drops the higher bits.
fn as_32_bits(priority: i64) -> i64 {
    (priority as u32).into()
}
