//! Finds the job or the array that a reference names, among all that the journal has ever had.

use std::collections::BTreeMap;

use muster_log::{Log, LogEntry};
use muster_model::RecordId;
use muster_model::job_reference::{CANDIDATES_SHOWN, JobOrArray, JobReference};
use muster_proto::v1::Record;
use muster_replay::{CheckpointStore, Error, Until};
use prost::Message;

use super::reader::{CLOCK_SKEW_SECONDS, replayer_before_job};
use crate::references::candidates;

/// An id starts with the time of its submission, so this replays only the part of the journal around that time.
pub fn find_in_journal(
    log: &dyn Log,
    checkpoints: Option<&CheckpointStore>,
    reference: &JobReference,
) -> Result<JobOrArray, Error> {
    if let (Some(job @ JobOrArray::Job(_)), None) = (reference.full_id(), reference.index()) {
        return Ok(job);
    }
    let records = reference.records();
    let latest = records.end().generated_at().plus_seconds(CLOCK_SKEW_SECONDS);
    let mut replayer = replayer_before_job(log, checkpoints, records.start().job(0))?;
    // Each candidate has what it comes to with the reference's index.
    let mut found = BTreeMap::new();
    loop {
        let state = replayer.state();
        for candidate in candidates(state, reference, |_| Ok(true))? {
            found.insert(candidate, reference.apply_index(candidate, &state.submission(candidate.first_job())?.submit));
        }
        let is_enough = found.len() > if reference.full_id().is_some() { 0 } else { CANDIDATES_SHOWN };
        // A batch ends with each submission that may match, since its jobs might be pruned before the batch's end.
        let may_match = |entry: &LogEntry| {
            Record::kind_of(&entry.bytes) == "submit"
                && Record::decode(&entry.bytes[..])
                    .is_ok_and(|record| records.contains(&RecordId::from(record.id.unwrap_or_default())))
        };
        if is_enough || state.progress.time > latest || replayer.advance_through(Until::End, may_match)?.is_none() {
            break;
        }
    }
    let chosen = reference.choose(&Vec::from_iter(found.keys().copied())).map_err(muster_ingester::Error::from)?;
    chosen.and_then(|chosen| found[&chosen]).ok_or_else(|| Error::Unknown(format!("job {reference}")))
}
