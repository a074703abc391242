use std::time::Duration;

use anyhow::Result;
use muster_client::v1::Record;
use muster_log::Access;
use muster_model::JobId;
use muster_replay::dump::{self, Filter};

use crate::options::{Span, Storage};
use crate::output::{Output, Progress};

const FOLLOW_WAIT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Dump {
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    span: Span,
    /// Only records of these kinds, such as submit,round
    #[arg(long = "kind", value_delimiter = ',', value_parser = kind, value_name = "KIND")]
    kinds: Vec<String>,
    /// Only records that this principal asked for
    #[arg(long)]
    principal: Option<String>,
    /// Only records about this queue or its jobs
    #[arg(long)]
    queue: Option<String>,
    /// Only records about the jobs of job sets of this name
    #[arg(long)]
    job_set: Option<String>,
    /// Only records that name this job
    #[arg(long)]
    job: Option<JobId>,
    /// Go on with new records
    #[arg(short, long)]
    follow: bool,
    /// Show the values of environment variables, which may be secrets
    #[arg(long)]
    show_environment: bool,
}

fn kind(text: &str) -> Result<String, String> {
    let names = || Record::kinds().iter().map(|(_, name)| name.clone());
    let found = names().find(|name| name.eq_ignore_ascii_case(&text.replace(['-', '_'], "")));
    found.ok_or_else(|| format!("the kinds are {}", names().collect::<Vec<_>>().join(", ")))
}

impl Dump {
    pub fn run(self, output: Output) -> Result<()> {
        let Self { storage, span, kinds, principal, queue, job_set, job, follow, show_environment } = self;
        let mut dump =
            dump::Dump::new(Filter { kinds, principal, queue, job_set, job }, span.period(), show_environment);
        let (log, mut progress) = (storage.open(Access::Read)?, Progress::new("records read"));
        let end = log.end()?;
        let mut position = dump.start(log.base()).min(end);
        let mut reader = log.read_after(position)?;
        while position < end || follow {
            for entry in if position < end { reader.next_known()? } else { reader.next_batch(FOLLOW_WAIT)? } {
                if dump.is_over_at(&entry) {
                    return Ok(());
                }
                position = entry.position;
                dump.show(&entry).map(|line| progress.suspend(|| output.line(line))).transpose()?;
            }
            if position < end {
                progress.set(position, end);
            } else {
                progress = Progress::new("");
            }
        }
        Ok(())
    }
}
