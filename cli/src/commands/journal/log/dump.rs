//! `muster log dump`, which feeds the journal's records to `muster_replay::dump` and prints the ones that match.

use std::time::Duration;

use anyhow::Result;
use muster_client::v1::Record;
use muster_log::{AccessMode, Log};
use muster_model::job_reference::{JobOrArray, JobReference};
use muster_query::history::find_job;
use muster_query::past::Viewer;
use muster_replay::Until;
use muster_replay::dump::{JournalDump, RecordFilter};

use crate::args::{PeriodArgs, StorageArgs};
use crate::output::{Printer, ProgressDisplay};

/// With `--follow`, one read waits this long for new records.
const FOLLOW_WAIT: Duration = Duration::from_secs(1);

/// Print the journal's records as lines of JSON.
///
/// Records that were refused are printed too. The command also checks the hash chain. If that is broken, it prints all
/// records and then fails.
#[derive(clap::Args)]
pub struct DumpArgs {
    #[command(flatten)]
    storage: StorageArgs,
    #[command(flatten)]
    period: PeriodArgs,
    /// Print only records of these kinds, such as submit,round.
    #[arg(long = "kind", value_delimiter = ',', value_parser = parse_record_kind, value_name = "KIND")]
    kinds: Vec<String>,
    /// Print only the records that this user asked for.
    #[arg(long)]
    principal: Option<String>,
    /// Print only the records about this queue or its jobs.
    #[arg(long)]
    queue: Option<String>,
    /// Print only the records about the jobs in job sets of this name.
    #[arg(long)]
    job_set: Option<String>,
    /// Print only the records that name this job, or a task of this array.
    #[arg(long)]
    job: Option<JobReference>,
    /// Keep printing new records as they are written.
    #[arg(short, long)]
    follow: bool,
    /// Show the values of environment variables, which may be secrets.
    #[arg(long)]
    show_environment: bool,
}

impl DumpArgs {
    pub fn run(self, printer: Printer) -> Result<()> {
        let Self { storage, period, kinds, principal, queue, job_set, job, follow, show_environment } = self;
        let log = storage.open_log(AccessMode::Read)?;
        let mut progress = ProgressDisplay::new("records read");
        let job = job.map(|reference| resolve(&reference, &storage, &*log, &mut progress)).transpose()?;
        let filter = RecordFilter { kinds, principal, queue, job_set, job };
        let mut dump = JournalDump::new(&*log, filter, period.to_period(), show_environment)?;
        let mut position = log.base();
        let end = log.end()?;
        let mut reader = log.read_after(position)?;
        // A journal that was altered is still shown to its end, since that is when somebody wants to look at it.
        while !dump.is_over() && (position < end || follow && dump.check_chain().is_ok()) {
            let entries =
                if position < end { reader.next_nonempty_batch()? } else { reader.next_batch(FOLLOW_WAIT)? };
            for entry in entries {
                position = entry.position;
                if let Some(line) = dump.add(&entry) {
                    progress.suspend(|| printer.line(line))?;
                }
            }
            if position < end {
                progress.set(position, end);
            } else {
                // Replacing the display clears its bar, which would otherwise stay while new records are followed.
                progress = ProgressDisplay::new("");
            }
        }
        Ok(dump.check_chain()?)
    }
}

/// Takes a kind in any letter case, with or without dashes and underscores, and returns its name as records have it.
fn parse_record_kind(text: &str) -> Result<String, String> {
    let names = || Record::kinds().iter().map(|(_, name)| name.clone());
    let found = names().find(|name| name.eq_ignore_ascii_case(&text.replace(['-', '_'], "")));
    found.ok_or_else(|| format!("the kinds are {}", names().collect::<Vec<_>>().join(", ")))
}

/// A job's full id needs no index, so it also works on a journal that was altered.
fn resolve(
    reference: &JobReference,
    storage: &StorageArgs,
    log: &dyn Log,
    progress: &mut ProgressDisplay,
) -> Result<JobOrArray> {
    if let (Some(job @ JobOrArray::Job(_)), None) = (reference.full_id(), reference.index()) {
        return Ok(job);
    }
    let directory = storage.data.join(muster_index::DIRECTORY_NAME);
    let index =
        muster_index::open_or_build(&directory, log, None, Until::End, |done, total| progress.set(done, total))?;
    Ok(index.read(|view| find_job(view, &Viewer::unlimited(), reference))?)
}
