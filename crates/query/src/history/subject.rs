//! What a history is about, and which records may concern it.

use std::ops::RangeInclusive;

use muster_index::rows::Term;
use muster_index::{Error, IndexView, Rows};
use muster_model::job_reference::JobOrArray;
use muster_model::{ArrayId, Invalid, JobId, Name, Position, excerpt};
use muster_proto::v1::GetHistoryRequest;
use muster_proto::v1::job_fact::Action;
use muster_replay::Error as JournalError;

use super::jobs::fact_about;
use super::lookup::find_job;
use crate::past::Viewer;

pub(super) enum HistorySubject {
    Everything,
    Job(JobOrArray),
    JobSet {
        queue: Name,
        job_set: Name,
    },
    Queue(Name),
    /// Without an executor, this stands for every node of that name.
    Node {
        name: Name,
        executor: Option<Name>,
    },
    User(Name),
}

impl HistorySubject {
    /// Fails if the viewer may not ask about the subject.
    pub fn of(view: &IndexView, viewer: &Viewer, request: &GetHistoryRequest) -> Result<Self, Error> {
        let GetHistoryRequest { job, queue, job_set, node, executor, user, .. } = request;
        let given = |text: &String| (!text.is_empty()).then(|| Name::from(text.as_str()));
        Ok(match [job, queue, job_set, node, executor, user].map(given) {
            [None, None, None, None, None, None] => Self::Everything,
            [Some(job), None, None, None, None, None] => Self::Job(find_job(view, viewer, &job.parse()?)?),
            [None, Some(queue), job_set, None, None, None] => {
                viewer.require_watching(&queue)?;
                job_set.map_or(Self::Queue(queue.clone()), |job_set| Self::JobSet { queue, job_set })
            }
            [None, None, None, Some(name), executor, None] => {
                viewer.require_viewing_cluster()?;
                Self::Node { name, executor }
            }
            [None, None, None, None, None, Some(user)] => Self::User(user),
            _ => {
                let subjects = "a job, a queue, a queue and a job set, a node with or without its executor, or a user";
                return Err(Invalid(format!("a history is about only one of these: {subjects}")).into());
            }
        })
    }

    pub fn is_node(&self, node_name: &str, node_executor: &str) -> bool {
        let Self::Node { name, executor } = self else { return false };
        **name == *node_name && executor.as_ref().is_none_or(|executor| **executor == *node_executor)
    }
}

/// Where in the journal a subject's history is.
#[derive(Default)]
pub(super) struct SubjectTrail {
    /// These find the subject's own records, and `positions` lists further ones.
    terms: Vec<Term>,
    positions: Vec<Position>,
    /// The queue whose changes belong in the history.
    pub queue: Option<Name>,
    /// While the subject existed or, if it is a job, was unfinished. The settings concern it only then.
    lifetimes: Vec<RangeInclusive<Position>>,
    /// Whether the subject came after the index's base, so that none of its history can be missing.
    pub is_whole: bool,
}

impl SubjectTrail {
    /// Fails if the journal has never had the subject.
    pub fn find(view: &IndexView, viewer: &Viewer, subject: &HistorySubject) -> Result<Self, Error> {
        let (terms, queue, name) = match subject {
            HistorySubject::Everything => return Ok(Self::default()),
            HistorySubject::Job(JobOrArray::Job(job)) => return Self::of_job(view, *job),
            HistorySubject::Job(JobOrArray::Array(array)) => return Self::of_array(view, *array),
            HistorySubject::JobSet { queue, job_set } => {
                let name = format!("job set {:?} in queue {:?}", excerpt(job_set), excerpt(queue));
                (vec![Term::JobSet(queue.clone(), job_set.clone())], Some(queue), name)
            }
            HistorySubject::Queue(queue) => {
                let terms = vec![Term::Queue(queue.clone()), Term::QueueSettings(queue.clone())];
                (terms, Some(queue), format!("queue {:?}", excerpt(queue)))
            }
            HistorySubject::Node { name, .. } => {
                (vec![Term::Node(name.clone())], None, format!("node {:?}", excerpt(name)))
            }
            HistorySubject::User(user) => (vec![Term::User(user.clone())], None, format!("user {:?}", excerpt(user))),
        };
        let progress = view.progress();
        let first = merge(terms.iter().map(|term| view.postings(term, 0)).collect()).next().transpose()?;
        let is_known = match subject {
            HistorySubject::Node { name, executor: Some(executor) } => {
                view.settings_at(progress.position).has_had_node(name, executor)?
            }
            // Whether a user exists is nothing that a member of another team should learn.
            HistorySubject::User(_) if viewer.is_limited() => true,
            _ => first.is_some(),
        };
        if !is_known && progress.base == 0 {
            return Err(JournalError::Unknown(name).into());
        }
        let first = first.filter(|_| !matches!(subject, HistorySubject::User(_)));
        let lifetimes = Vec::from_iter(first.map(|first| first..=progress.position));
        Ok(Self { terms, queue: queue.cloned(), lifetimes, ..Self::default() })
    }

    fn of_job(view: &IndexView, job: JobId) -> Result<Self, Error> {
        let submission = view.submission_of(job.record())?;
        let is_whole = submission.position > view.progress().base;
        let mut trail = Self { queue: Some(submission.queue.clone()), is_whole, ..Self::default() };
        let mut unfinished_since = Some(submission.position);
        for position in view.records_of_job(job)? {
            let leaves = view.job_leaves(position)?;
            let mut is_concerned = leaves.headers.iter().any(|header| header.for_job == Some(job));
            for header in leaves.headers.iter().filter(|header| header.may_be_about(job)) {
                let leaf = leaves.decode(header)?;
                for fact in leaf.facts.iter().filter_map(|fact| fact_about(&leaf, fact, job)) {
                    is_concerned = true;
                    if fact.is_final {
                        trail.lifetimes.extend(unfinished_since.take().map(|since| since..=position));
                    } else if fact.action() == Action::Rerun {
                        unfinished_since = Some(position);
                    }
                }
            }
            trail.positions.extend(is_concerned.then_some(position));
        }
        trail.lifetimes.extend(unfinished_since.map(|since| since..=view.progress().position));
        Ok(trail)
    }

    fn of_array(view: &IndexView, ArrayId(record): ArrayId) -> Result<Self, Error> {
        let submission = view.submission_of(record)?;
        let term = Term::Array(record);
        let last = match view.unfinished_tasks(record)? {
            0 => view.postings(&term, 0).last().transpose()?.unwrap_or(submission.position),
            _ => view.progress().position,
        };
        Ok(Self {
            terms: vec![term],
            positions: Vec::new(),
            queue: Some(submission.queue.clone()),
            lifetimes: vec![submission.position..=last],
            is_whole: submission.position > view.progress().base,
        })
    }

    pub fn is_alive_at(&self, position: Position) -> bool {
        self.lifetimes.iter().any(|lifetime| lifetime.contains(&position))
    }

    /// Returns in order the records from `first` on that may concern the subject.
    pub fn positions<'a>(&self, view: &'a IndexView, first: Position) -> Rows<'a, Position> {
        let listed: Vec<_> = self.positions.iter().copied().filter(|&position| position >= first).map(Ok).collect();
        let mut sources: Vec<Rows<'a, Position>> = vec![Box::new(listed.into_iter())];
        sources.extend(self.terms.iter().map(|term| view.postings(term, first)));
        for term in self.queue.clone().map(Term::QueueSettings).into_iter().chain([Term::Settings]) {
            for lifetime in &self.lifetimes {
                let last = *lifetime.end();
                let changes = view.postings(&term, first.max(*lifetime.start()));
                sources
                    .push(Box::new(changes.take_while(move |change| change.as_ref().map_or(true, |&at| at <= last))));
            }
        }
        merge(sources)
    }
}

/// Joins ascending lists into one, without repeats. An error comes out first.
fn merge(sources: Vec<Rows<'_, Position>>) -> Rows<'_, Position> {
    let mut sources: Vec<_> = sources.into_iter().map(Iterator::peekable).collect();
    Box::new(std::iter::from_fn(move || {
        if let Some(error) = sources.iter_mut().find_map(|source| source.next_if(Result::is_err)) {
            return Some(error);
        }
        let least = sources.iter_mut().filter_map(|source| source.peek()?.as_ref().ok().copied()).min()?;
        for source in &mut sources {
            source.next_if(|next| next.as_ref().is_ok_and(|&position| position == least));
        }
        Some(Ok(least))
    }))
}
