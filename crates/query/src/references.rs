//! Finds the job or the array that a [`JobReference`] names.
//!
//! Submissions are stored in order of id, so the start of an id is a range of them.

use muster_ingester::store::keys::Table;
use muster_ingester::{Error, Snapshot, Submission};
use muster_model::job_reference::{CANDIDATES_SHOWN, JobOrArray, JobReference};
use muster_model::{RecordId, array};

use crate::named_jobs::NamedJobs;

/// Returns `None` if nothing has that name, and fails if several things have.
///
/// The start of an id is looked up only in the submissions that `may_see` accepts, so that other teams' jobs neither
/// show in an error nor cause one. A full id is found in any, and the caller must check the permission.
pub fn resolve(
    state: &Snapshot,
    reference: &JobReference,
    may_see: impl FnMut(&Submission) -> Result<bool, Error>,
) -> Result<Option<NamedJobs>, Error> {
    let chosen = match (reference.full_id(), reference.index()) {
        (Some(job @ JobOrArray::Job(_)), None) => return NamedJobs::find(state, job),
        (Some(_), _) => reference.choose(&candidates(state, reference, |_| Ok(true))?)?,
        (None, _) => reference.choose(&candidates(state, reference, may_see)?)?,
    };
    let Some(chosen) = chosen else { return Ok(None) };
    let narrowed = reference.apply_index(chosen, state.submission(chosen.first_job())?.submit.array.as_ref());
    narrowed.map_or(Ok(None), |id| NamedJobs::find(state, id))
}

/// Lists what the reference may mean, leaving aside any index. It stops once it has more than an error would show.
fn candidates(
    state: &Snapshot,
    reference: &JobReference,
    mut may_see: impl FnMut(&Submission) -> Result<bool, Error>,
) -> Result<Vec<JobOrArray>, Error> {
    let records = reference.records();
    let mut rows = state.scan_from(&Table::Submissions.key(), &Table::Submissions.key().id(records.start().0));
    let mut found = Vec::new();
    while let Some((key, ())) = rows.next()? {
        let record = RecordId(key.last_id());
        if !records.contains(&record) {
            break;
        }
        let submission = state.submission(record.job(0))?;
        if !may_see(&submission)? {
            continue;
        }
        let submit = &submission.submit;
        for candidate in reference.matches(record, array::job_count(submit), submit.array.is_some()) {
            // A duplicate never became a job.
            if state.job(candidate.first_job())?.is_some() {
                found.push(candidate);
            }
            if found.len() > CANDIDATES_SHOWN {
                return Ok(found);
            }
        }
    }
    Ok(found)
}
