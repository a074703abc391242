//! Puts what happened to a job into words. This needs nothing but the leaf, so evidence is told in the same words.

use muster_model::{Cause, JobId, Position, RecordId, Time};
use muster_proto::v1::job_fact::Action;
use muster_proto::v1::lease::Reason;
use muster_proto::v1::{HistoryLine, JobFact, JobFactDetail, JobLeaf, NodeName};

/// Returns the fact for this job alone, if it is about the job.
pub fn fact_about(leaf: &JobLeaf, fact: &JobFact, job: JobId) -> Option<JobFact> {
    let is_among = job.index().checked_sub(fact.job).is_some_and(|offset| offset <= fact.further_jobs);
    (is_among && submission_of(leaf) == job.record()).then_some(JobFact { job: job.index(), further_jobs: 0, ..*fact })
}

pub(super) fn submission_of(leaf: &JobLeaf) -> RecordId {
    RecordId::containing(leaf.submission.unwrap_or_default().into())
}

pub(super) fn node_of<'a>(leaf: &'a JobLeaf, fact: &JobFact) -> Option<&'a NodeName> {
    leaf.nodes.get(fact.node.checked_sub(1)? as usize)
}

/// `position` and `time` are those of the leaf's record.
pub fn fact_to_line(position: Position, time: Time, leaf: &JobLeaf, fact: &JobFact) -> HistoryLine {
    use Action::{Cancelled, Failed, Pending, Preempted, Reprioritized, Returned, Running, Succeeded};
    let action = fact.action();
    let node = node_of(leaf, fact);
    let for_job = leaf.detail.as_ref().and_then(|detail| detail.for_job);
    let is_reported_by_executor =
        matches!(action, Pending | Running | Succeeded | Failed | Returned) || action == Preempted && for_job.is_none();
    let who = match node {
        _ if !leaf.requestor.is_empty() => leaf.requestor.clone(),
        Some(node) if is_reported_by_executor => ["executor ", &node.executor].concat(),
        _ => "scheduler".into(),
    };
    // These actions concern the job as a whole, wherever it ran.
    let names_node = !matches!(action, Cancelled | Reprioritized);
    HistoryLine {
        position,
        time: Some(time.into()),
        who,
        action: action.as_str_name().to_ascii_lowercase().replace('_', "-"),
        job: JobId(submission_of(leaf).0.wrapping_add(fact.job.into())).text(),
        job_count: fact.further_jobs.saturating_add(1),
        queue: leaf.queue.clone(),
        job_set: leaf.job_set.clone(),
        node: node.filter(|_| names_node).map(|node| node.name.clone()).unwrap_or_default(),
        for_job: for_job.map(|job| JobId::from(job).text()).unwrap_or_default(),
        detail: match &leaf.detail {
            _ if fact.further_jobs > 0 => format!("with the {} that follow it", fact.further_jobs),
            _ if action == Action::Leased => why_leased(fact.lease_reason()).into(),
            Some(detail) => describe_detail(detail),
            None => String::new(),
        },
    }
}

/// Completes a sentence that begins with where a job was placed.
pub(crate) fn why_leased(reason: Reason) -> &'static str {
    match reason {
        Reason::FreeRoom => "on free room, when its queue's turn came",
        Reason::AfterPreemption => "on room that a preemption made",
        Reason::ShortBackfill => "on room reserved for a gang, because its deadline comes first",
        Reason::PreemptibleBackfill => "on room reserved for a gang, which may preempt it",
        Reason::Reservation => "on the room that its gang had reserved",
        Reason::Adopted => "in a part of the journal that was lost",
    }
}

/// Says why something happened, and whether the job gets another run.
fn describe_detail(detail: &JobFactDetail) -> String {
    if let Some(priority) = detail.priority {
        return format!("to {priority}");
    }
    let cause = Cause::from(detail.cause.clone().unwrap_or_default()).to_string();
    let cause = match (cause.trim().trim_end_matches('.'), detail.exit_code) {
        ("", _) if detail.is_found => "in a part of the journal that was lost".into(),
        ("", Some(code)) => format!("Exit code {code}"),
        (cause, _) => cause.to_owned(),
    };
    let requeued = match detail.backoff_seconds {
        _ if !detail.is_requeued => return cause,
        0 => "Queued again".into(),
        seconds => format!("Queued again, to wait for {seconds} s"),
    };
    if cause.is_empty() { requeued } else { format!("{cause}. {requeued}") }
}
