//! `muster run`, which makes a job of one command, submits it, and follows it as if it ran here.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use muster_client::{Client, Event, Job, JobSet, Kind, printable, unique_id};
use muster_model::resources::{CPU, MEMORY, STORAGE};
use muster_model::{Invalid, array, dependency, quantity, spec};
use serde_json::json;
use tokio::sync::Notify;

use super::logs::OutputFollower;
use super::run_array::{cancel_interrupted, follow_array};
use crate::args::values::{parse_amount, parse_pair, parse_resource};
use crate::args::{ConnectionArgs, DEFAULT_QUEUE};
use crate::output::{Printer, StdoutClosed, print_note};
use crate::signal::stop_signal;

/// The disk space that a job asks for unless `--resource` says otherwise, in thousandths of a byte.
// All amounts are counted in thousandths, also bytes, and `UNIT` is a thousand.
const DEFAULT_STORAGE: i64 = (256 << 20) * quantity::UNIT;

/// Run one command as a job, and show its output.
///
/// The job's output goes to standard output. Its events go to standard error, unless --output is json. Ctrl-C cancels
/// the job. `muster run` fails unless the job succeeded.
#[derive(clap::Args)]
pub struct RunArgs {
    /// The queue to submit the job to.
    #[arg(long, default_value = DEFAULT_QUEUE)]
    queue: String,
    /// The job set to put the job in. Without this, it gets a new one.
    #[arg(long)]
    job_set: Option<String>,
    /// How many cores the job asks for, such as 4 or 500m.
    #[arg(long, default_value = "1", value_parser = parse_amount, value_name = "QUANTITY")]
    cpu: i64,
    /// How much memory the job asks for.
    #[arg(long, default_value = "256Mi", value_parser = parse_amount, value_name = "QUANTITY")]
    memory: i64,
    /// Ask for another resource, such as nvidia.com/gpu=1.
    ///
    /// The job asks for 256Mi of disk, unless this gives an amount of ephemeral-storage.
    #[arg(long = "resource", value_parser = parse_resource, value_name = "NAME=QUANTITY")]
    resources: Vec<(String, i64)>,
    /// Give the job this environment variable.
    #[arg(short, long, value_parser = parse_pair, value_name = "NAME=VALUE")]
    env: Vec<(String, String)>,
    /// The job's working directory on the executor.
    ///
    /// Without this, the local executor gives the job an empty directory, and deletes it afterwards.
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// The container image, for executors that run containers.
    #[arg(long)]
    image: Option<String>,
    /// The job's priority. Within a queue, a lower number goes first.
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    priority: i64,
    /// The job's priority class, which says how urgent it is and whether it may be preempted.
    ///
    /// Without this, the job gets the class of the setting `defaultPriorityClassName`.
    #[arg(long)]
    priority_class: Option<String>,
    /// Stop the job after it has run this long, such as 90s or 2h.
    ///
    /// A job with a short deadline may start sooner, because it can use room that is reserved for a gang.
    #[arg(long, value_parser = humantime::parse_duration, value_name = "DURATION")]
    deadline: Option<Duration>,
    /// Run the command once for each index of a range, such as 1-100.
    ///
    /// Each task is a job, and finds its index in `MUSTER_ARRAY_INDEX`. `MAX_RUNNING` limits how many tasks are under
    /// way at once. The tasks' output is not shown, and `muster logs` fetches it.
    #[arg(long, value_name = "FIRST-LAST[:STEP][%MAX_RUNNING]", value_parser = check_array)]
    array: Option<String>,
    /// Start only after another job or a job set has succeeded.
    ///
    /// Write a job's id, `job/ID`, `clientId/NAME` or `jobSet/NAME`. With `failed:` or `ended:` in front of the last
    /// three, the job waits for that outcome instead.
    #[arg(long, value_name = "DEPENDENCY")]
    after: Vec<String>,
    /// Start no earlier than this time, such as 2030-01-31T18:00:00+01:00.
    #[arg(long, value_name = "TIME")]
    not_before: Option<String>,
    /// Print the job's id and return, without waiting for the job.
    #[arg(short, long)]
    detach: bool,
    /// The program to run, and its arguments.
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

impl RunArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let client = connection.connect().await?;
        let set = JobSet::new(&self.queue, self.job_set.clone().unwrap_or_else(|| format!("run-{}", unique_id())));
        let detach = self.detach;
        // Signals are caught before the job exists, so that Ctrl-C never leaves it behind.
        let stop = stop_signal()?;
        let task_count = self.array.as_deref().map(array::parse).transpose()?.map(|array| array.tasks);
        let ids = client.submit(&set, [self.into_job()?]).await?;
        let id = ids.first().context("the server gave no job id")?;
        if detach {
            return printer.result(id, json!({"jobId": id, "queue": set.queue, "jobSetId": set.name}));
        }
        match task_count {
            Some(task_count) => follow_array(&client, &set, id.parse()?, task_count, stop, printer).await,
            None => follow_job(&client, &set, id, stop, printer).await,
        }
    }

    fn into_job(self) -> Result<Job> {
        // The words are meant as they were typed, but an executor would expand $(NAME) and $$ in them.
        let escape = |text: &str| text.replace('$', "$$");
        let command = self.command.iter().map(|word| escape(word));
        let mut job = Job::command(command).client_id(unique_id()).priority(self.priority);
        let usual = [(CPU.into(), self.cpu), (MEMORY.into(), self.memory), (STORAGE.into(), DEFAULT_STORAGE)];
        for (name, amount) in usual.into_iter().chain(self.resources) {
            job = job.resource(&name, &quantity::format(amount));
        }
        for (name, value) in self.env {
            job = job.env(name, escape(&value));
        }
        if let Some(directory) = self.workdir {
            job = job.working_directory(std::path::absolute(directory)?.to_string_lossy());
        }
        if let Some(image) = self.image {
            job = job.image(image);
        }
        if let Some(array) = self.array {
            job = job.annotation(array::ANNOTATION, array);
        }
        if let Some(time) = self.not_before {
            job = job.annotation(spec::NOT_BEFORE, time);
        }
        if !self.after.is_empty() {
            let qualify = |entry: &String| if entry.contains('/') { entry.clone() } else { format!("job/{entry}") };
            job = job.annotation(dependency::ANNOTATION, self.after.iter().map(qualify).collect::<Vec<_>>().join(","));
        }
        let deadline_seconds = self.deadline.map(|deadline| deadline.as_secs_f64().ceil().max(1.0) as i64);
        Ok(job.pod(|pod| {
            pod.priority_class_name = self.priority_class;
            pod.active_deadline_seconds = deadline_seconds;
        }))
    }
}

/// Refuses a malformed `--array` early. The server gets the text itself, as an annotation.
fn check_array(text: &str) -> Result<String, Invalid> {
    array::parse(text).map(|_| text.into())
}

/// Shows the job's events and output until it ends. The job is cancelled if `stop` completes first, or if nobody reads
/// the output any more.
async fn follow_job(
    client: &Client,
    set: &JobSet,
    id: &String,
    stop: impl Future<Output = ()>,
    printer: Printer,
) -> Result<()> {
    let job_changed = Notify::new();
    let following = async {
        tokio::try_join!(
            show_events(client, set, id, &job_changed, printer),
            show_output(client, id, &job_changed, printer)
        )
    };
    let cause = tokio::select! {
        () = stop => anyhow!("interrupted"),
        followed = following => match followed {
            Ok((last, ())) => {
                ensure!(last.kind() == Kind::Succeeded, "job {id} {}: {}", last.kind().name(), last.detail());
                return Ok(());
            }
            Err(error) if error.is::<StdoutClosed>() => error,
            Err(error) => return Err(error),
        },
    };
    cancel_interrupted(client, set, std::slice::from_ref(id)).await?;
    bail!("{cause}; job {id} is cancelled")
}

/// Prints each of the job's events and notifies `job_changed` of it. Returns the job's final event.
async fn show_events(client: &Client, set: &JobSet, id: &str, job_changed: &Notify, printer: Printer) -> Result<Event> {
    let mut watch = client.watch(set);
    while let Some(event) = watch.next().await? {
        if event.job_id() != id {
            continue;
        }
        if printer.is_json() {
            printer.event(&event)?;
        } else {
            print_note(&event);
        }
        job_changed.notify_one();
        if event.is_final() {
            return Ok(event);
        }
    }
    bail!("the watch ended before the job did")
}

/// Prints the job's output. If the executor cannot give it, that is only noted, since the job may still succeed.
async fn show_output(client: &Client, id: &str, job_changed: &Notify, printer: Printer) -> Result<()> {
    match OutputFollower::new(client, id, printer).follow(job_changed).await {
        Err(error) if error.is::<muster_client::Error>() => {
            // `printable` escapes control characters, since the text may come from an executor.
            print_note(format_args!("no output: {}", printable(&error.to_string())));
            Ok(())
        }
        printed => printed,
    }
}
