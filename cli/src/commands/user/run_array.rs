//! Follows the array that `muster run --array` has submitted.
//!
//! An array is one submission that stands for many jobs, which are called its tasks. Their ids are consecutive, and
//! all belong to the journal record of that submission.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use muster_client::{Client, JobChoice, JobSet, Kind, printable};
use muster_model::JobId;
use muster_model::job_reference::JobReference;

use crate::output::{Printer, ProgressDisplay, ignore_closed_stdout, print_note};
use crate::signal::Interruption;

/// As text, only this many unsuccessful tasks are shown.
const FAILURES_SHOWN: usize = 20;

/// How long a cancellation keeps trying to reach a server. A user who has pressed Ctrl-C wants the prompt back.
const CANCEL_PATIENCE: Duration = Duration::from_secs(2);

const INTERRUPTED: &str = "muster run was interrupted";

/// Waits for all tasks to end, and fails unless all succeeded. If `stop` completes first, the tasks are cancelled.
pub async fn follow_array(
    client: &Client,
    set: &JobSet,
    array: &str,
    task_count: u32,
    stop: impl Future<Output = Interruption>,
    printer: Printer,
) -> Result<()> {
    print_note(format_args!("array {array} has {task_count} tasks, in the job set {}", printable(&set.name)));
    let interruption = tokio::select! {
        interruption = stop => interruption,
        ended = wait_for_tasks(client, set, array, task_count, printer) => return ended,
    };
    let impatient = client.clone().with_patience(CANCEL_PATIENCE);
    impatient.cancel(&JobChoice::Ids(vec![array.into()]), INTERRUPTED).await?;
    print_note("error: interrupted; the tasks are cancelled");
    interruption.end_process()
}

/// Cancels jobs because the `muster run` that submitted them was interrupted.
pub async fn cancel_interrupted(client: &Client, set: &JobSet, ids: &[String]) -> Result<()> {
    client.clone().with_patience(CANCEL_PATIENCE).cancel_jobs(set, ids, INTERRUPTED).await?;
    Ok(())
}

async fn wait_for_tasks(client: &Client, set: &JobSet, array: &str, task_count: u32, printer: Printer) -> Result<()> {
    let mut watch = client.watch(set);
    let mut progress = ProgressDisplay::new("tasks ended");
    let tasks = array.parse::<JobReference>()?.full_id().context("the server gave no array's id")?;
    let mut ended = 0;
    // A task leaves this set again if somebody reruns it meanwhile.
    let mut unsuccessful = HashSet::new();
    while ended < task_count {
        let event = watch.next().await?.context("the watch ended before the tasks did")?;
        // The job set may have other jobs too.
        let Some(task) = event.job_id().parse().ok().filter(|&id: &JobId| tasks.contains(id)) else { continue };
        if event.kind() == Kind::Queued && unsuccessful.remove(&task) {
            ended -= 1;
        }
        if !event.is_final() {
            continue;
        }
        ended += 1;
        let has_failed = event.kind() != Kind::Succeeded;
        if has_failed {
            unsuccessful.insert(task);
        }
        if printer.is_json() {
            ignore_closed_stdout(printer.event(&event))?;
        } else if has_failed && unsuccessful.len() <= FAILURES_SHOWN {
            progress.suspend(|| print_note(&event));
        }
        progress.set(ended.into(), task_count.into());
    }
    drop(progress);
    let unsuccessful = unsuccessful.len();
    ensure!(
        unsuccessful == 0,
        "{unsuccessful} of {task_count} tasks did not succeed; `muster jobs {array}` lists them"
    );
    print_note(format_args!("{task_count} of {task_count} tasks succeeded"));
    Ok(())
}
