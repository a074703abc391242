use anyhow::Result;
use muster_client::v1::{JobSummary, ListJobsRequest};
use muster_client::{Client, api};
use muster_model::job::JobState;

use crate::output::{Output, note};

const PAGE: usize = 10_000;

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
}

fn state(name: &str) -> Result<JobState, String> {
    let found = JobState::ALL.into_iter().find(|state| state.name().eq_ignore_ascii_case(name));
    found.ok_or_else(|| format!("the states are {}", JobState::ALL.map(JobState::name).join(", ")))
}

impl Jobs {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        let mut request = ListJobsRequest {
            queue: self.queue.unwrap_or_default(),
            job_set: self.job_set.unwrap_or_default(),
            states: self.states.into_iter().map(|state| api::JobState::from(state).into()).collect(),
            ..Default::default()
        };
        let mut header = Some(["JOB", "QUEUE", "JOB SET", "STATE", "PRIORITY", "NODE", "CHANGED"]);
        let mut left = if self.limit == 0 { usize::MAX } else { self.limit };
        loop {
            // One more than is shown, to know whether the limit hides anything.
            request.page_size = left.saturating_add(1).min(PAGE) as u32;
            let page = client.list_jobs(request.clone()).await?;
            let shown = &page.jobs[..page.jobs.len().min(left)];
            if !shown.is_empty() || page.next_page_token.is_empty() {
                output.list(shown, header.take(), cells)?;
            }
            if shown.len() < page.jobs.len() {
                note(format_args!("these are the first {} jobs; --limit 0 lists all", self.limit));
            }
            if shown.len() < page.jobs.len() || page.next_page_token.is_empty() {
                return Ok(());
            }
            left -= shown.len();
            request.page_token = page.next_page_token;
        }
    }
}

fn cells(job: &JobSummary) -> [String; 7] {
    let changed = job.changed.and_then(|time| jiff::Timestamp::from_second(time.seconds).ok());
    [
        job.job_id.clone(),
        job.queue.clone(),
        job.job_set.clone(),
        job.state().as_str_name().to_lowercase(),
        job.priority.to_string(),
        if job.node.is_empty() { "-".into() } else { job.node.clone() },
        changed.unwrap_or_default().to_string(),
    ]
}
