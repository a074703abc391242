//! Words why a job did not succeed, such that the jobs which fail in one way have one text.

use muster_model::job::{Job, JobState};

use super::command_line::shorten;

/// A job's id has so many characters, and a run's has more.
const ID_LENGTH: usize = 26;

/// Returns the first line of the job's reason, without ids and without a container's own last words. The text is empty
/// for a job that has succeeded or has not ended.
pub fn failure_cause(job: &Job) -> String {
    if !job.state.is_finished() || job.state == JobState::Succeeded {
        return String::new();
    }
    let reason = job.end_reason();
    let line = reason.trim().lines().next().unwrap_or_default();
    // On Kubernetes, the container's termination message follows "exited with code 1 (Error)".
    let end = line.find(") ").filter(|&end| line[..end].contains(" exited with code "));
    let words = line[..end.map_or(line.len(), |end| end + 1)].split(' ');
    let cause = shorten(&words.map(|word| if has_id(word) { "…" } else { word }).collect::<Vec<_>>().join(" "));
    if cause.is_empty() { format!("No reason was given ({})", job.state.name()) } else { cause }
}

fn has_id(word: &str) -> bool {
    let mut parts = word.split(|character: char| !character.is_ascii_alphanumeric() && character != '-');
    parts.any(|part| part.len() >= ID_LENGTH && part.contains(|character: char| character.is_ascii_digit()))
}
