//! Finds the job or the array that a reference names, among all that the journal has ever had.

use muster_index::{Error, IndexView};
use muster_model::job_reference::{CANDIDATES_SHOWN, JobOrArray, JobReference};
use muster_replay::Error as JournalError;

use crate::past::Viewer;

/// Fails unless there is exactly one, and the viewer may see it.
///
/// The start of an id is looked up only among the jobs that they may see, so that other teams' jobs neither show in an
/// error nor cause one.
pub fn find_job(view: &IndexView, viewer: &Viewer, reference: &JobReference) -> Result<JobOrArray, Error> {
    let mut candidates = Vec::new();
    for row in view.submissions(reference.records()) {
        let (record, submission) = row?;
        if reference.full_id().is_none() && !viewer.may_see_jobs(&submission.queue, &submission.owner)? {
            continue;
        }
        let matches = reference.matches(record, submission.job_count, submission.array.is_some());
        let existing = matches.filter(|candidate| submission.has_job(candidate.first_job().index()));
        candidates.extend(existing.take(CANDIDATES_SHOWN + 1));
        if candidates.len() > CANDIDATES_SHOWN {
            break;
        }
    }
    let unknown = || match view.progress().base {
        0 => JournalError::Unknown(format!("job {reference}")),
        base => JournalError::PartlyArchived { base },
    };
    let chosen = reference.choose(&candidates)?.ok_or_else(unknown)?;
    let submission = view.submission_of(chosen.first_job().record())?;
    viewer.require_seeing_jobs(&submission.queue, &submission.owner, reference)?;
    let array = submission.array.as_ref().map(|array| &*array.0);
    Ok(reference.apply_index(chosen, array).ok_or_else(|| JournalError::Unknown(format!("job {reference}")))?)
}
