//! Dependencies: a job may wait until another job, an array or a job set has succeeded, failed or ended. The scheduler
//! does not see the job until then. This module has their syntax and their meaning, and the fold keeps track of them.

use muster_proto::v1::dependency::{Condition, Target};
use muster_proto::v1::{AwaitedTasks, Dependency, Submit};

use crate::job::JobState;
use crate::job_reference::{JobOrArray, JobReference};
use crate::{ArrayId, Invalid, JobId, RecordId, check_name, excerpt, require};

/// The annotation in which a job lists its dependencies. [`parse`] reads its value.
pub const ANNOTATION: &str = "muster/dependsOn";
pub const MAX_PER_JOB: usize = 10_000;

/// Parses entries such as `failed:jobSet/nightly`, separated by commas. `job` is the waiting job's index in its
/// submission.
pub fn parse(text: &str, job: u32) -> Result<Vec<Dependency>, Invalid> {
    let entries: Vec<_> = text.split(',').map(str::trim).filter(|entry| !entry.is_empty()).collect();
    require!(entries.len() <= MAX_PER_JOB, "it has {} dependencies; the limit is {MAX_PER_JOB}", entries.len());
    entries.into_iter().map(|entry| parse_entry(entry, job)).collect()
}

fn parse_entry(entry: &str, job: u32) -> Result<Dependency, Invalid> {
    let malformed = || {
        Invalid(format!(
            "{:?} is not a dependency: that is job/ID, clientId/NAME or jobSet/NAME, \
             after succeeded:, failed: or ended: if you like",
            excerpt(entry)
        ))
    };
    let (prefix, name) = entry.split_once('/').ok_or_else(malformed)?;
    let (condition, kind) = prefix.split_once(':').unwrap_or(("succeeded", prefix));
    let condition = Condition::from_str_name(&condition.trim().to_uppercase()).ok_or_else(malformed)?;
    check_name("name of a dependency", name)?;
    let target = match kind.trim().to_lowercase().replace('-', "").as_str() {
        "job" => parse_job(name)?,
        "clientid" => Target::ClientId(name.into()),
        "jobset" => Target::JobSet(name.into()),
        _ => return Err(malformed()),
    };
    Ok(Dependency { job, condition: condition.into(), target: Some(target) })
}

/// A record is made without a look at the state, so the id must be given in full.
fn parse_job(name: &str) -> Result<Target, Invalid> {
    let reference: JobReference = name.parse()?;
    let shortened = || Invalid(format!("{name:?} is not a whole job id, which has 26 characters"));
    let named = reference.full_id().ok_or_else(shortened)?;
    let first_job = named.first_job();
    Ok(match (named, reference.index()) {
        (JobOrArray::Job(id), None) => Target::JobId(id.into()),
        (_, index) => {
            require!(first_job.index() == 0, "{name:?} has an index, but does not start with an array's id");
            let submission = Some(RecordId::containing(first_job.0).into());
            Target::Array(AwaitedTasks { submission, index })
        }
    })
}

/// Writes an array or one of its tasks as a user names it.
pub fn tasks_to_text(tasks: &AwaitedTasks) -> String {
    let array = ArrayId(tasks.submission.unwrap_or_default().into());
    tasks.index.map_or_else(|| array.to_string(), |index| format!("{array}:{index}"))
}

/// Writes a dependency in the form that [`parse`] reads.
pub fn to_text(dependency: &Dependency) -> String {
    let target = match &dependency.target {
        Some(Target::JobId(id)) => format!("job/{}", JobId::from(*id)),
        Some(Target::Array(tasks)) => format!("job/{}", tasks_to_text(tasks)),
        Some(Target::ClientId(name)) => format!("clientId/{name}"),
        Some(Target::JobSet(name)) => format!("jobSet/{name}"),
        None => String::new(),
    };
    format!("{}:{target}", dependency.condition().as_str_name().to_lowercase())
}

/// Returns the dependencies of the job with this index in the submission, whose list is sorted by job. The tasks of an
/// array all have those of its one submitted job.
pub fn for_job(submit: &Submit, index: u32) -> &[Dependency] {
    let all = &submit.dependencies;
    let index = if submit.array.is_some() { 0 } else { index };
    &all[all.partition_point(|dependency| dependency.job < index)
        ..all.partition_point(|dependency| dependency.job <= index)]
}

/// How far the target of a dependency has come. The target is one job, or all jobs of an array or a job set.
#[derive(Clone, Copy)]
pub struct Completion {
    /// Whether all of those jobs have ended.
    pub has_ended: bool,
    /// Whether any of them has ended in another way than by succeeding.
    pub has_failure: bool,
}

impl Completion {
    /// Returns `Some(true)` if the condition is met, `Some(false)` if it never can be, and `None` while that is still
    /// open.
    pub fn meets(self, condition: Condition) -> Option<bool> {
        match condition {
            Condition::Succeeded if self.has_failure => Some(false),
            Condition::Failed => self.has_ended.then_some(self.has_failure),
            Condition::Succeeded | Condition::Ended => self.has_ended.then_some(true),
        }
    }
}

impl From<JobState> for Completion {
    fn from(state: JobState) -> Self {
        let has_ended = state.is_finished();
        Self { has_ended, has_failure: has_ended && state != JobState::Succeeded }
    }
}
