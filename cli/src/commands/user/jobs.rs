//! `muster jobs`, which lists or counts jobs.

use anyhow::{Result, ensure};
use muster_client::v1::{CountJobsRequest, JobCounts, JobFilter, JobSummary, ListJobsRequest};
use muster_client::{Client, api};
use muster_model::Time;
use muster_model::job::JobState;
use muster_model::job_reference::JobReference;
use muster_replay::Until;
use serde_json::{Map, Value as Json};
use tonic::Code;

use crate::args::{AtArgs, ConnectionArgs, moment};
use crate::output::{ListPage, Printer, TableColumn, format_timestamp};

/// The table of jobs, which `muster describe` also shows. To add a column, add a line here. `--output json` does not
/// use these columns: it prints every field of the server's `JobSummary`.
pub const JOB_COLUMNS: &[TableColumn<JobSummary>] = &[
    TableColumn::new("JOB", |job| job.job_id.clone()),
    TableColumn::new("QUEUE", |job| job.queue.clone()),
    TableColumn::new("JOB SET", |job| job.job_set.clone()),
    TableColumn::new("STATE", state_word),
    TableColumn::new("PRIORITY", |job| job.priority.to_string()),
    TableColumn::new("NODE", |job| if job.node.is_empty() { "-".into() } else { job.node.clone() }),
    TableColumn::new("CHANGED", |job| format_timestamp(job.changed)),
    TableColumn::new("INDEX", |job| or_dash(job.index)),
    TableColumn::new("EXIT", |job| or_dash(job.exit_code)),
    TableColumn::new("TIME", |job| or_dash(job.run_seconds.map(format_seconds))),
    TableColumn::new("CPU TIME", |job| or_dash(job.cpu_seconds.map(format_seconds))),
    TableColumn::new("PEAK MEMORY", |job| or_dash(job.peak_memory_bytes.map(format_bytes))),
    TableColumn::new("COMMAND", |job| match &*job.entry {
        "" => job.command.clone(),
        entry => format!("{} # {entry}", job.command),
    }),
];

/// List or count jobs.
///
/// Jobs are listed by queue, then by job set, and then in the order of their submission.
#[derive(clap::Args)]
pub struct JobsArgs {
    /// List only the jobs of this queue. Or list only this job, or the tasks of this array.
    #[arg(value_name = "QUEUE|JOB")]
    queue: Option<String>,
    /// List only the jobs of this job set.
    job_set: Option<String>,
    /// List only the jobs in these states, such as queued,running.
    #[arg(long = "state", value_delimiter = ',', value_parser = parse_state, value_name = "STATE")]
    states: Vec<JobState>,
    /// The most jobs to list. 0 lists all.
    #[arg(long, default_value_t = 1000)]
    limit: usize,
    /// Print only how many jobs there are in each state.
    #[arg(long, conflicts_with = "limit")]
    count: bool,
    #[command(flatten)]
    filter: JobFilterArgs,
    #[command(flatten)]
    at: AtArgs,
}

impl JobsArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let client = self.at.connect(connection).await?;
        let mut queue = self.queue.unwrap_or_default();
        let job_set = self.job_set.unwrap_or_default();
        let id = if job_set.is_empty() { find_id(&client, &queue).await? } else { None };
        if id.is_some() {
            ensure!(!self.count, "`muster status` counts the tasks of an array");
            queue.clear();
        }
        let states = self.states.into_iter().map(|state| api::JobState::from(state).into()).collect();
        let filter = Some(self.filter.into());
        if self.count {
            let counts = client.count_jobs(CountJobsRequest { queue, job_set, states, filter }).await?;
            return printer.fields(&counts_by_state(&counts).into());
        }
        let request =
            ListJobsRequest { queue, job_set, states, filter, id: id.unwrap_or_default(), ..Default::default() };
        let shows_time_so_far = !printer.is_json() && self.at.moment().is_none();
        let fetch_page = async |page_token, page_size| {
            let mut page = client.list_jobs(ListJobsRequest { page_token, page_size, ..request.clone() }).await?;
            if shows_time_so_far {
                page.jobs.iter_mut().for_each(add_time_so_far);
            }
            Ok(ListPage { items: page.jobs, next_token: page.next_page_token })
        };
        printer.paged_list("jobs", self.limit, JOB_COLUMNS, fetch_page).await
    }
}

/// Returns the full id if the word names a job or an array. A queue's name may look like the start of an id.
async fn find_id(client: &Client, word: &str) -> Result<Option<String>> {
    let Ok(reference) = word.parse::<JobReference>() else { return Ok(None) };
    let may_be_a_queue = reference.full_id().is_none() && reference.index().is_none();
    match client.resolve_jobs(&[word.into()]).await {
        Err(error) if may_be_a_queue && error.code() == Some(Code::NotFound) => Ok(None),
        targets => Ok(targets?.pop().map(|target| target.id)),
    }
}

fn add_time_so_far(job: &mut JobSummary) {
    if let Some(started) = job.started.filter(|_| job.state() == api::JobState::Running) {
        job.run_seconds = Some((jiff::Timestamp::now().as_millisecond() - Time::from(started).0).max(0) as f64 / 1e3);
    }
}

/// A job on hold is queued, but a table says more with `held`.
pub(super) fn state_word(job: &JobSummary) -> String {
    if job.held { "held".into() } else { job.state().as_str_name().to_lowercase() }
}

pub(super) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// Writes a time such as `0.4s`, `12m05s` or `26h03m`, without a space at which a script would split it.
fn format_seconds(seconds: f64) -> String {
    match seconds as u64 {
        0..60 => format!("{seconds:.1}s"),
        whole @ 60..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        whole => format!("{}h{:02}m", whole / 3600, whole / 60 % 60),
    }
}

/// Rounds up, so that the figure is enough as a job's `--memory`.
fn format_bytes(bytes: u64) -> String {
    if bytes < 10 << 30 { format!("{}Mi", bytes.div_ceil(1 << 20)) } else { format!("{}Gi", bytes.div_ceil(1 << 30)) }
}

/// The flags that become the server's [`JobFilter`]. A job must pass all of them.
#[derive(clap::Args)]
struct JobFilterArgs {
    /// List only the jobs that this user submitted.
    #[arg(long)]
    owner: Option<String>,
    /// List only the jobs of this priority class.
    #[arg(long, value_name = "NAME")]
    priority_class: Option<String>,
    /// List only the jobs whose latest run is on this executor.
    #[arg(long)]
    executor: Option<String>,
    /// List only the jobs whose latest run is on this node.
    #[arg(long)]
    node: Option<String>,
    /// List only the jobs that were submitted at or after this time, such as "2h ago".
    #[arg(long, value_parser = parse_time, allow_hyphen_values = true, value_name = "TIME")]
    submitted_since: Option<Time>,
    /// List only the jobs that were submitted before this time.
    #[arg(long, value_parser = parse_time, allow_hyphen_values = true, value_name = "TIME")]
    submitted_before: Option<Time>,
    /// List only the jobs that have this label.
    #[arg(long = "label", value_name = "NAME[=VALUE]")]
    labels: Vec<String>,
    /// List only the jobs that have this annotation.
    #[arg(long = "annotation", value_name = "NAME[=VALUE]")]
    annotations: Vec<String>,
}

impl From<JobFilterArgs> for JobFilter {
    fn from(args: JobFilterArgs) -> Self {
        Self {
            owner: args.owner.unwrap_or_default(),
            priority_class: args.priority_class.unwrap_or_default(),
            executor: args.executor.unwrap_or_default(),
            node: args.node.unwrap_or_default(),
            submitted_since: args.submitted_since.map(Into::into),
            submitted_before: args.submitted_before.map(Into::into),
            labels: args.labels,
            annotations: args.annotations,
            ..Default::default()
        }
    }
}

/// Returns the total and a count for every state, even one without jobs, so that a script finds the key it asks for.
pub fn counts_by_state(counts: &JobCounts) -> Map<String, Json> {
    let mut fields = Map::new();
    fields.insert("total".into(), counts.total.into());
    for name in JobState::ALL.map(JobState::name) {
        let count = counts.by_state.get(&name).copied().unwrap_or(0);
        fields.insert(name, count.into());
    }
    fields
}

fn parse_state(name: &str) -> Result<JobState, String> {
    let found = JobState::ALL.into_iter().find(|state| state.name().eq_ignore_ascii_case(name));
    found.ok_or_else(|| format!("the states are {}", JobState::ALL.map(JobState::name).join(", ")))
}

fn parse_time(text: &str) -> Result<Time, String> {
    match moment::parse(text)? {
        Until::Time(time) => Ok(time),
        _ => Err("expected a time, such as \"2h ago\"".into()),
    }
}
