//! Which jobs a request asks for, and how the index can narrow down the search for them.

use muster_ingester::{Error, IndexTerm};
use muster_model::job::JobState;
use muster_model::job_reference::{JobOrArray, JobReference};
use muster_model::{check_name, excerpt, require};
use muster_proto::api;
use muster_proto::v1::JobFilter;

use super::visibility::QueueVisibility;

/// Bounds the states, labels and annotations of a request, since each job is tested against each of them.
const MAX_TESTS: usize = 64;

/// A query of the index. A job must match each inner list, which it does by having any one of that list's terms.
pub type IndexQuery<'a> = Vec<Vec<IndexTerm<'a>>>;

/// The jobs that a request asks for and its caller may see. An empty text lets every job through.
pub struct JobSelection {
    pub queue: String,
    pub job_set: String,
    pub states: Vec<JobState>,
    pub filter: JobFilter,
    /// The array that the filter names.
    pub array: Option<JobOrArray>,
    /// Sorted by name. `None` if nothing has to be hidden.
    visible_queues: Option<Vec<String>>,
}

impl JobSelection {
    /// `states` are numbers of Armada's `JobState`. An empty list selects every state.
    pub fn new(
        visibility: &QueueVisibility,
        queue: &str,
        job_set: &str,
        states: &[i32],
        filter: &Option<JobFilter>,
    ) -> Result<Self, Error> {
        let filter = filter.clone().unwrap_or_default();
        let tests = states.len() + filter.labels.len() + filter.annotations.len();
        require!(tests <= MAX_TESTS, "the filter has {tests} states, labels and annotations; the limit is {MAX_TESTS}");
        for (what, name) in [("job set id", job_set), ("owner", &filter.owner), ("node name", &filter.node)] {
            if !name.is_empty() {
                check_name(what, name)?;
            }
        }
        let array = filter.array.parse::<JobReference>().ok().filter(|reference| reference.index().is_none());
        let array = array.and_then(|reference| reference.full_id());
        let is_array = filter.array.is_empty() || matches!(array, Some(JobOrArray::Array(_)));
        require!(is_array, "{:?} is not the full id of an array", excerpt(&filter.array));
        let is_wanted = |state: &JobState| states.is_empty() || states.contains(&api::JobState::from(*state).into());
        Ok(Self {
            queue: queue.into(),
            job_set: job_set.into(),
            states: JobState::ALL.into_iter().filter(is_wanted).collect(),
            filter,
            array,
            visible_queues: visibility.visible_queues()?,
        })
    }

    /// Whether the selection depends on more than a job's queue, job set and state.
    pub fn has_filter(&self) -> bool {
        self.filter != JobFilter::default()
    }

    /// Narrows the selection to the jobs that are also in one of these states. It may be left with none.
    pub fn keep_states(&mut self, states: &[JobState]) {
        self.states.retain(|state| states.contains(state));
    }

    pub fn includes_job_set(&self, queue: &str, job_set: &str) -> bool {
        let is_visible = |visible: &Vec<String>| visible.binary_search_by(|name| name.as_str().cmp(queue)).is_ok();
        is_empty_or_equal(&self.queue, queue)
            && is_empty_or_equal(&self.job_set, job_set)
            && self.visible_queues.as_ref().is_none_or(is_visible)
    }

    /// Returns a query that finds all the selected jobs. It may find others too, so each job must still be tested.
    pub fn index_query(&self) -> IndexQuery<'_> {
        let mut query = Vec::new();
        match (&*self.queue, &*self.job_set) {
            ("", "") => {}
            ("", job_set) => query.push(vec![IndexTerm::JobSet(job_set)]),
            (queue, "") => query.push(vec![IndexTerm::Queue(queue)]),
            (queue, job_set) => query.push(vec![IndexTerm::QueueAndJobSet(queue, job_set)]),
        }
        if let Some(visible) = &self.visible_queues {
            query.push(visible.iter().map(|name| IndexTerm::Queue(name)).collect());
        }
        query.extend(self.index_query_within_a_job_set());
        query
    }

    /// The part of [`Self::index_query`] that is not about queues or job sets.
    pub fn index_query_within_a_job_set(&self) -> IndexQuery<'_> {
        let JobFilter { owner, node, .. } = &self.filter;
        let mut query = Vec::new();
        if !node.is_empty() {
            query.push(vec![IndexTerm::Node(node)]);
        }
        if !owner.is_empty() {
            query.push(vec![IndexTerm::Owner(owner)]);
        }
        // States come last, since their rows in the index cost the most to skip.
        if self.states.len() < JobState::ALL.len() {
            query.push(self.states.iter().copied().map(IndexTerm::State).collect());
        }
        query
    }
}

pub fn is_empty_or_equal(wanted: &str, actual: &str) -> bool {
    wanted.is_empty() || wanted == actual
}

/// Checks the names that a request is limited to. Either may be empty, but a job set needs its queue.
pub fn check_scope(queue: &str, job_set: &str) -> Result<(), Error> {
    if !job_set.is_empty() {
        check_name("job set id", job_set)?;
    }
    if !queue.is_empty() || !job_set.is_empty() {
        check_name("queue name", queue)?;
    }
    Ok(())
}
