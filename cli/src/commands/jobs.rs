use anyhow::Result;
use muster_client::v1::{CountJobsRequest, JobCounts, JobFilter, JobSummary, ListJobsRequest};
use muster_client::{Client, api};
use muster_model::Time;
use muster_model::job::JobState;
use muster_replay::Until;
use serde_json::{Map, Value as Json};

use crate::moment;
use crate::output::Output;

#[derive(clap::Args)]
#[group(skip)]
pub struct Jobs {
    queue: Option<String>,
    job_set: Option<String>,
    /// Only jobs in these states
    #[arg(long = "state", value_delimiter = ',', value_parser = state, value_name = "STATE")]
    states: Vec<JobState>,
    /// 0 lists all
    #[arg(long, default_value_t = 1000)]
    limit: usize,
    /// Only say how many there are in each state
    #[arg(long, conflicts_with = "limit")]
    count: bool,
    #[command(flatten)]
    filter: Filter,
}

#[derive(clap::Args)]
struct Filter {
    /// Only jobs that this user submitted
    #[arg(long)]
    owner: Option<String>,
    /// Only jobs of this priority class
    #[arg(long, value_name = "NAME")]
    priority_class: Option<String>,
    /// Only jobs whose latest run is on this executor
    #[arg(long)]
    executor: Option<String>,
    /// Only jobs whose latest run is on this node
    #[arg(long)]
    node: Option<String>,
    /// Only jobs submitted from this time on
    #[arg(long, value_parser = time, allow_hyphen_values = true, value_name = "TIME")]
    submitted_since: Option<Time>,
    /// Only jobs submitted before this time
    #[arg(long, value_parser = time, allow_hyphen_values = true, value_name = "TIME")]
    submitted_before: Option<Time>,
    /// Only jobs with this label
    #[arg(long = "label", value_name = "NAME[=VALUE]")]
    labels: Vec<String>,
    /// Only jobs with this annotation
    #[arg(long = "annotation", value_name = "NAME[=VALUE]")]
    annotations: Vec<String>,
}

impl From<Filter> for JobFilter {
    fn from(given: Filter) -> Self {
        Self {
            owner: given.owner.unwrap_or_default(),
            priority_class: given.priority_class.unwrap_or_default(),
            executor: given.executor.unwrap_or_default(),
            node: given.node.unwrap_or_default(),
            submitted_since: given.submitted_since.map(Into::into),
            submitted_before: given.submitted_before.map(Into::into),
            labels: given.labels,
            annotations: given.annotations,
        }
    }
}

fn time(text: &str) -> Result<Time, String> {
    match moment::parse(text)? {
        Until::Time(time) => Ok(time),
        _ => Err("expected a time, such as \"2h ago\"".into()),
    }
}

/// Every state, so that a script finds the one that it asks for.
pub fn by_state(counts: &JobCounts) -> Map<String, Json> {
    let of = |state: JobState| (state.name(), counts.by_state.get(&state.name()).copied().unwrap_or(0).into());
    [("total".into(), counts.total.into())].into_iter().chain(JobState::ALL.map(of)).collect()
}

pub fn shown(time: Option<prost_types::Timestamp>) -> String {
    let time = time.and_then(|time| jiff::Timestamp::from_second(time.seconds).ok());
    time.map(|time| time.to_string()).unwrap_or_default()
}

fn state(name: &str) -> Result<JobState, String> {
    let found = JobState::ALL.into_iter().find(|state| state.name().eq_ignore_ascii_case(name));
    found.ok_or_else(|| format!("the states are {}", JobState::ALL.map(JobState::name).join(", ")))
}

impl Jobs {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        let request = ListJobsRequest {
            queue: self.queue.unwrap_or_default(),
            job_set: self.job_set.unwrap_or_default(),
            states: self.states.into_iter().map(|state| api::JobState::from(state).into()).collect(),
            filter: Some(self.filter.into()),
            ..Default::default()
        };
        if self.count {
            let ListJobsRequest { queue, job_set, states, filter, .. } = request;
            let counts = client.count_jobs(CountJobsRequest { queue, job_set, states, filter }).await?;
            return output.fields(&by_state(&counts).into());
        }
        let page = async |page_token, page_size| {
            let page = client.list_jobs(ListJobsRequest { page_token, page_size, ..request.clone() }).await?;
            Ok((page.jobs, page.next_page_token))
        };
        output.pages("jobs", self.limit, page, HEADER, cells).await
    }
}

pub const HEADER: [&str; 7] = ["JOB", "QUEUE", "JOB SET", "STATE", "PRIORITY", "NODE", "CHANGED"];

pub fn cells(job: &JobSummary) -> [String; 7] {
    [
        job.job_id.clone(),
        job.queue.clone(),
        job.job_set.clone(),
        job.state().as_str_name().to_lowercase(),
        job.priority.to_string(),
        if job.node.is_empty() { "-".into() } else { job.node.clone() },
        shown(job.changed),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_absent_time_is_left_blank() {
        assert_eq!(shown(None), "");
        assert_eq!(shown(Some(prost_types::Timestamp { seconds: 60, nanos: 0 })), "1970-01-01T00:01:00Z");
    }
}
