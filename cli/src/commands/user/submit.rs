//! `muster submit`, which sends job files to a server.
//!
//! Each YAML document of a file is one `JobSubmitRequest`. A large one is cut into several requests, each of which the
//! server takes whole or not at all.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::vec;

use anyhow::{Context, Result, ensure};
use muster_client::api::{JobSubmitRequest, JobSubmitRequestItem};
use muster_client::{Client, JobChoice, JobSet, Kind, printable, unique_id};
use muster_model::{ArrayId, Invalid, array, files, require};
use muster_proto::json::to_json;
use prost::Message;
use serde_json::json;

use super::progress::ProgressExit;
use crate::args::{ConnectionArgs, DEFAULT_QUEUE};
use crate::input::read_file;
use crate::output::{Printer, ProgressDisplay, ignore_closed_stdout, print_note};

/// A request ends at this many jobs or bytes. With the defaults that the server adds, it then still fits in one record
/// of the journal.
const JOBS_PER_REQUEST: usize = 5000;
const BYTES_PER_REQUEST: usize = 2 << 20;

/// The ids of the jobs that `--wait` waits for, by the job set whose events tell of them.
type AwaitedJobs = BTreeMap<JobSet, HashSet<String>>;

/// Submit the jobs of job files, and print their ids.
///
/// Each document of a file is submitted whole or not at all, up to 5,000 jobs or 2 MiB. A larger one goes in parts, and
/// an error then says how many jobs were submitted before it.
///
/// A queue takes one job for each `clientId`, until that job is pruned. A repeat gets the first job's id, and a job
/// that differs from the first makes the command fail. A job without a `clientId` is given a fresh one, so that a
/// request can safely be sent again.
#[derive(clap::Args)]
pub struct SubmitArgs {
    /// Job files in Armada's format: YAML or JSON with `queue`, `jobSetId` and `jobs`.
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Wait for the jobs to end, and fail unless all succeeded.
    #[arg(long)]
    wait: bool,
    /// Submit to this queue, whatever the files say.
    ///
    /// If neither this flag nor a file names a queue, the jobs go to the queue "default".
    #[arg(long)]
    queue: Option<String>,
    /// Put the jobs in this job set, whatever the files say.
    #[arg(long)]
    job_set: Option<String>,
    /// Check the files, and submit nothing.
    #[arg(long, conflicts_with = "wait", num_args = 0..=1, require_equals = true, default_missing_value = "client")]
    dry_run: Option<DryRunMode>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DryRunMode {
    /// Print the requests as JSON. This is what --dry-run alone does.
    Client,
    /// Have the server check each job.
    Server,
}

impl SubmitArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let mut documents = Vec::new();
        for path in &self.files {
            let requests = read_file(path, |bytes| self.parse_job_file(bytes))?;
            documents.extend(requests.into_iter().map(|request| JobDocument { path, request }));
        }
        match self.dry_run {
            Some(DryRunMode::Client) => {
                documents.iter().try_for_each(|document| printer.line(to_json(&document.request)?))
            }
            Some(DryRunMode::Server) => check_on_server(&connection.connect().await?, documents, printer).await,
            None => {
                let client = connection.connect().await?;
                let (awaited, arrays) = self.submit(&client, documents, printer).await?;
                let mut of_arrays = Vec::new();
                if !arrays.is_empty() {
                    of_arrays = client.wait_for(&JobChoice::Ids(arrays), false, None).await?.targets;
                }
                if !awaited.is_empty() {
                    wait_for_jobs(&client, awaited).await?;
                }
                Ok(ProgressExit::check(&of_arrays)?)
            }
        }
    }

    /// Returns a request for each document of the file, with `--queue` and `--job-set` applied.
    fn parse_job_file(&self, bytes: &[u8]) -> Result<Vec<JobSubmitRequest>, Invalid> {
        let mut requests = files::parse_all::<JobSubmitRequest>(bytes)?;
        require!(!requests.is_empty(), "the file lists no jobs");
        for request in &mut requests {
            require!(!request.job_request_items.is_empty(), "the file lists no jobs under \"jobs\"");
            let queue = self.queue.as_deref().unwrap_or(&request.queue);
            request.queue = if queue.is_empty() { DEFAULT_QUEUE } else { queue }.to_owned();
            if let Some(job_set) = &self.job_set {
                request.job_set_id.clone_from(job_set);
            }
            require!(!request.job_set_id.is_empty(), "jobSetId is missing; add it, or pass --job-set");
        }
        Ok(requests)
    }

    /// Submits every job and prints its id. Returns the jobs and the arrays to wait for, which are none without
    /// `--wait`.
    async fn submit(
        &self,
        client: &Client,
        documents: Vec<JobDocument<'_>>,
        printer: Printer,
    ) -> Result<(AwaitedJobs, Vec<String>)> {
        let total = documents.iter().map(|document| document.request.job_request_items.len() as u64).sum();
        let mut progress = ProgressDisplay::new("jobs submitted");
        let mut submitted = 0;
        let mut conflicts = 0;
        let mut awaited = AwaitedJobs::new();
        let mut arrays = Vec::new();
        for JobDocument { path, request } in documents {
            let path = path.display();
            let set = JobSet::new(request.queue, request.job_set_id);
            let mut unsent = request.job_request_items.into_iter();
            let mut sent = 0;
            while let Some(batch) = SubmitPart::take_from(&mut unsent) {
                let is_array = batch.jobs.iter().any(|job| array::is_array(&job.annotations));
                let results = client.submit_each(&set, batch.jobs).await.with_context(|| match sent {
                    0 => path.to_string(),
                    _ => format!("{path}: {sent} jobs were submitted; counting from the next"),
                })?;
                let mut ids = Vec::new();
                for result in results {
                    if result.error.is_empty() && is_array {
                        // Armada's call gives the id of the first task.
                        ids.push(ArrayId::of(result.job_id.parse()?).to_string());
                    } else if result.error.is_empty() {
                        ids.push(result.job_id);
                    } else {
                        progress.suspend(|| print_note(printable(&format!("{path}: job {sent}: {}", result.error))));
                        conflicts += 1;
                    }
                    sent += 1;
                }
                submitted += ids.len() as u64;
                progress.suspend(|| print_ids(&set, &ids, printer))?;
                progress.set(submitted, total);
                if self.wait && is_array {
                    arrays.extend(ids);
                } else if self.wait && batch.may_repeat_earlier_jobs {
                    // A repeat gets the id of the earlier job, which may be in another job set.
                    for (id, job) in client.job_details(&ids).await? {
                        awaited.entry(JobSet::new(job.queue, job.jobset)).or_default().insert(id);
                    }
                } else if self.wait {
                    awaited.entry(set.clone()).or_default().extend(ids);
                }
            }
        }
        drop(progress);
        ensure!(
            conflicts == 0,
            "{conflicts} of {total} jobs were not submitted, since their clientId belongs to other work"
        );
        Ok((awaited, arrays))
    }
}

/// One document of a job file, with the file's path for error messages.
struct JobDocument<'a> {
    path: &'a Path,
    request: JobSubmitRequest,
}

/// The jobs that go to the server in one request.
struct SubmitPart {
    jobs: Vec<JobSubmitRequestItem>,
    /// Whether any job came with a client id of its own, which an earlier submission may have used.
    may_repeat_earlier_jobs: bool,
}

impl SubmitPart {
    /// Takes as many jobs as fit, or returns `None` if none is left. Every job gets a client id, so that the server
    /// recognises the request if it has to be sent again.
    fn take_from(unsent: &mut vec::IntoIter<JobSubmitRequestItem>) -> Option<Self> {
        let mut batch = Self { jobs: Vec::new(), may_repeat_earlier_jobs: false };
        let mut bytes = 0;
        while batch.jobs.len() < JOBS_PER_REQUEST
            && bytes < BYTES_PER_REQUEST
            && let Some(mut job) = unsent.next()
        {
            if job.client_id.is_empty() {
                job.client_id = unique_id();
            } else {
                batch.may_repeat_earlier_jobs = true;
            }
            bytes += job.encoded_len();
            batch.jobs.push(job);
        }
        (!batch.jobs.is_empty()).then_some(batch)
    }
}

/// Prints what the server would make of each job, and fails if any is invalid.
async fn check_on_server(client: &Client, documents: Vec<JobDocument<'_>>, printer: Printer) -> Result<()> {
    let mut total = 0;
    let mut invalid = 0;
    for JobDocument { path, request } in documents {
        let JobSubmitRequest { queue, job_set_id, job_request_items } = request;
        let mut unsent = job_request_items.into_iter();
        let mut index = 0;
        while let Some(batch) = SubmitPart::take_from(&mut unsent) {
            let request = JobSubmitRequest {
                queue: queue.clone(),
                job_set_id: job_set_id.clone(),
                job_request_items: batch.jobs,
            };
            let answer = client.dry_run(request).await.with_context(|| path.display().to_string())?;
            // A refusal that is no single job's fault, such as that of an unknown queue, ends the check.
            let is_explained = answer.refusal.is_empty() || answer.items.iter().any(|item| !item.error.is_empty());
            ensure!(is_explained, "{}: {}", path.display(), answer.refusal);
            for item in answer.items {
                let outcome = match item.suitable_nodes {
                    _ if !item.error.is_empty() => item.error.clone(),
                    _ if !item.duplicate_of.is_empty() => format!("a duplicate of job {}", item.duplicate_of),
                    Some(nodes) => format!("valid, and fits {nodes} of the nodes"),
                    None => "valid".into(),
                };
                let text = format!("{}: job {index}: {outcome}", path.display());
                ignore_closed_stdout(printer.result(text, to_json(&item)?))?;
                index += 1;
                total += 1;
                if !item.error.is_empty() {
                    invalid += 1;
                }
            }
        }
    }
    ensure!(invalid == 0, "{invalid} of {total} jobs are invalid");
    Ok(())
}

fn print_ids(set: &JobSet, ids: &[String], printer: Printer) -> Result<()> {
    let print = |id| printer.result(id, json!({"jobId": id, "queue": set.queue, "jobSetId": set.name}));
    ignore_closed_stdout(ids.iter().try_for_each(print))
}

/// Watches each job set until its awaited jobs have ended, and fails unless all succeeded.
async fn wait_for_jobs(client: &Client, awaited: AwaitedJobs) -> Result<()> {
    let total = awaited.values().map(|ids| ids.len() as u64).sum();
    let mut progress = ProgressDisplay::new("jobs ended");
    let mut ended = 0;
    let mut unsuccessful = 0;
    for (set, mut ids) in awaited {
        let mut watch = client.watch(&set);
        while !ids.is_empty() {
            let event = watch.next().await?.context("the watch ended")?;
            if event.is_final() && ids.remove(event.job_id()) {
                ended += 1;
                if event.kind() != Kind::Succeeded {
                    unsuccessful += 1;
                    progress.suspend(|| print_note(&event));
                }
            }
            progress.set(ended, total);
        }
    }
    drop(progress);
    ensure!(unsuccessful == 0, "{unsuccessful} of {total} jobs did not succeed");
    print_note(format_args!("{total} of {total} jobs succeeded"));
    Ok(())
}
