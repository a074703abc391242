//! Gathers the lines of one subject's history, record by record.

use muster_index::rows::AdministrativeChange;
use muster_index::{Error, IndexView, LeafHeader};
use muster_model::job_reference::JobOrArray;
use muster_model::{Position, Time};
use muster_proto::v1::record::Body;
use muster_proto::v1::{GetHistoryRequest, HistoryLine, HistoryPage, JobFact, JobLeaf};

use super::jobs::{fact_about, fact_to_line, node_of};
use super::nodes::node_line;
use super::settings::{describe_setting_change, uses_retry_policy};
use super::subject::{HistorySubject, SubjectTrail};
use crate::past::Viewer;
use crate::past::pages::{PageCursor, PageRequest};

/// Returns one page of a history. Fails if the journal has never had the subject.
pub fn history(view: &IndexView, viewer: &Viewer, request: &GetHistoryRequest) -> Result<HistoryPage, Error> {
    let GetHistoryRequest { since, until, after, page_size, page_token, .. } = request;
    let mut cursor = PageCursor::new(view, PageRequest { since, until, after, page_size: *page_size, page_token })?;
    let subject = HistorySubject::of(view, viewer, request)?;
    let trail = SubjectTrail::find(view, viewer, &subject)?;
    if trail.is_whole {
        cursor.missing_through = 0;
    }
    let positions = match subject {
        HistorySubject::Everything => Box::new(cursor.all_positions()),
        _ => trail.positions(view, cursor.position),
    };
    let reader = HistoryReader { view, viewer, subject, trail };
    let (lines, page) = cursor.fill(view, viewer, positions, |position| reader.lines_at(position))?;
    Ok(HistoryPage { lines, page: Some(page) })
}

struct HistoryReader<'a, 'index> {
    view: &'a IndexView<'index>,
    viewer: &'a Viewer,
    subject: HistorySubject,
    trail: SubjectTrail,
}

impl HistoryReader<'_, '_> {
    fn lines_at(&self, position: Position) -> Result<Vec<HistoryLine>, Error> {
        let time = self.view.time_of(position)?;
        let mut lines = self.job_lines(position, time)?;
        if let Some(change) = self.view.administrative_change(position)? {
            let who = change.record.0.principal.clone();
            let template = HistoryLine { position, time: Some(time.into()), who, ..Default::default() };
            lines.extend(self.change_lines(&change, template)?);
        }
        Ok(lines)
    }

    fn job_lines(&self, position: Position, time: Time) -> Result<Vec<HistoryLine>, Error> {
        let leaves = self.view.job_leaves(position)?;
        let mut lines = Vec::new();
        for header in &leaves.headers {
            if !self.may_be_concerned_with(header)? {
                continue;
            }
            let leaf = leaves.decode(header)?;
            let submission = self.view.submission_of(header.first_job.record())?;
            let is_visible = self.viewer.may_see_jobs(&submission.queue, &submission.owner)?;
            let is_for_subject = self.made_room_for_subject(header);
            let is_someone_elses = matches!(&self.subject, HistorySubject::User(user)
                if *user != submission.owner && **user != leaf.requestor);
            if is_someone_elses || !is_visible && !is_for_subject {
                continue;
            }
            for fact in &leaf.facts {
                let Some(fact) = (if is_for_subject { Some(*fact) } else { self.select(&leaf, fact) }) else {
                    continue;
                };
                let line = fact_to_line(position, time, &leaf, &fact);
                lines.push(if is_visible { line } else { without_job(line) });
            }
        }
        // Within one scheduling round, a preemption makes room before a lease takes it.
        lines.sort_by_key(|line| line.for_job.is_empty());
        Ok(lines)
    }

    fn made_room_for_subject(&self, header: &LeafHeader) -> bool {
        matches!(self.subject, HistorySubject::Job(own) if header.for_job.is_some_and(|job| own.contains(job)))
    }

    /// Rules a leaf out where that needs no look inside it.
    fn may_be_concerned_with(&self, header: &LeafHeader) -> Result<bool, Error> {
        let submission = || self.view.submission_of(header.first_job.record());
        Ok(match &self.subject {
            HistorySubject::Job(JobOrArray::Job(job)) => {
                header.may_be_about(*job) || self.made_room_for_subject(header)
            }
            HistorySubject::Job(array) => array.contains(header.first_job) || self.made_room_for_subject(header),
            HistorySubject::JobSet { queue, job_set } => {
                submission().map(|submission| submission.queue == *queue && submission.job_set == *job_set)?
            }
            HistorySubject::Queue(queue) => submission()?.queue == *queue,
            HistorySubject::Everything | HistorySubject::Node { .. } | HistorySubject::User(_) => true,
        })
    }

    /// Returns the fact if it concerns the subject. For a single job, a fact about many is narrowed to that job.
    fn select(&self, leaf: &JobLeaf, fact: &JobFact) -> Option<JobFact> {
        match self.subject {
            HistorySubject::Job(JobOrArray::Job(job)) => fact_about(leaf, fact, job),
            HistorySubject::Node { .. } => {
                node_of(leaf, fact).filter(|node| self.subject.is_node(&node.name, &node.executor)).map(|_| *fact)
            }
            _ => Some(*fact),
        }
    }

    /// `template` has the record's position, time and author.
    fn change_lines(&self, change: &AdministrativeChange, template: HistoryLine) -> Result<Vec<HistoryLine>, Error> {
        let Some(body) = &change.record.0.body else { return Ok(Vec::new()) };
        let is_anything_wanted = match &self.subject {
            HistorySubject::User(user) => **user == template.who,
            subject => matches!(subject, HistorySubject::Everything),
        };
        let before = self.view.settings_at(template.position - 1);
        let mut lines = Vec::new();
        for (name, executor) in change.nodes.iter().filter(|_| self.viewer.may_view_cluster()) {
            if is_anything_wanted || self.subject.is_node(name, executor) {
                let old = before.node(name, executor)?;
                let new = self.view.settings_at(template.position).node(name, executor)?;
                let about_node = HistoryLine { node: (**name).into(), ..template.clone() };
                lines.extend(node_line(old, new, executor, body, about_node));
            }
        }

        let own_queue = self.trail.queue.as_deref();
        let is_relevant = match body {
            Body::CloseJobSet(closing) => match &self.subject {
                HistorySubject::JobSet { queue, job_set } => **queue == closing.queue && **job_set == closing.job_set,
                HistorySubject::Queue(queue) => **queue == closing.queue,
                _ => false,
            },
            Body::Configure(_) => true,
            Body::PutRetryPolicy(policy) => uses_retry_policy(&before, own_queue, &policy.name)?,
            Body::DeleteRetryPolicy(deletion) => uses_retry_policy(&before, own_queue, &deletion.name)?,
            _ => own_queue.is_some() && change.queue() == own_queue,
        };
        let is_wanted = is_anything_wanted || is_relevant && self.trail.is_alive_at(template.position);
        let is_visible = match change.queue() {
            Some(queue) if matches!(body, Body::CloseJobSet(_)) => self.viewer.may_watch(queue)?,
            Some(queue) => self.viewer.may_view_cluster() || self.viewer.may_watch(queue)?,
            None => self.viewer.may_view_cluster(),
        };
        if is_wanted
            && is_visible
            && let Some((action, detail)) = describe_setting_change(&before, body)?
        {
            let queue = change.queue().or(own_queue.filter(|_| !matches!(body, Body::Configure(_))));
            let job_set = if let Body::CloseJobSet(closing) = body { closing.job_set.clone() } else { String::new() };
            let queue = queue.unwrap_or_default().into();
            lines.push(HistoryLine { action: action.into(), detail, queue, job_set, ..template });
        }
        Ok(lines)
    }
}

/// Says only that another team's run made room.
fn without_job(line: HistoryLine) -> HistoryLine {
    let HistoryLine { position, time, who, action, node, for_job, .. } = line;
    let detail = "a job that you may not see".into();
    HistoryLine { position, time, who, action, node, for_job, detail, ..Default::default() }
}
