use std::sync::{Arc, Mutex};

use anyhow::Result;
use muster_bench::{Settings, Workload};
use muster_log::Location;

use crate::options::stop_signal;
use crate::output::{Output, Progress};

#[derive(clap::Args)]
pub struct Bench {
    #[arg(value_enum)]
    workload: Workload,
    /// The log of the server that each run starts. On Kafka, each run makes a topic whose name starts with the prefix
    #[arg(long, default_value = "embedded")]
    log: Location,
    /// Load this running server instead. The queues, jobs and events stay in its journal
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "log")]
    against: Option<String>,
    /// Other processes whose CPU time counts as the server's, such as the Kafka broker
    #[arg(long, value_delimiter = ',', value_name = "PID")]
    pids: Vec<u32>,
    /// Instead of the workload's own number of jobs, or of seconds for "idle"
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    count: Option<u32>,
    /// Each figure is the median of this many runs
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
}

impl Bench {
    pub async fn run(self, output: Output) -> Result<()> {
        let Self { workload, log, against, pids, count, runs } = self;
        let shown = Mutex::new(Progress::new("measuring"));
        let progress = Arc::new(move |done, total| shown.lock().iter_mut().for_each(|shown| shown.set(done, total)));
        let settings = Settings { binary: std::env::current_exe()?, log, against, pids, count, progress };
        let stop = stop_signal()?;
        let figures = tokio::select! {
            figures = muster_bench::measure(workload, settings, runs) => figures?,
            () = stop => anyhow::bail!("interrupted"),
        };
        output.fields(&figures)
    }
}
