use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use muster_model::config;
use muster_replay::simulate::inputs::{self, Grouping};
use muster_replay::simulate::{self, Policy, Scenario};
use serde_json::{Value as Json, json};

use crate::options::read_file;
use crate::output::{Output, Progress, note, side_by_side};

#[derive(clap::Args)]
pub struct Simulate {
    /// A node file of the simulated executor, or a cluster file of Armada's simulator [default: the MaxProcs of an SWF log]
    #[arg(long, visible_alias = "clusters", value_name = "FILE")]
    nodes: Option<PathBuf>,
    /// A log in the Standard Workload Format, a pod list of Alibaba's GPU trace, or a workload file of Armada's simulator
    #[arg(long, visible_alias = "workloads", value_name = "FILE")]
    jobs: PathBuf,
    /// Settings as for the server. With Armada's workload files, Armada's too
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// One or more of muster, easy, fgd and best-fit, to compare
    #[arg(long = "policy", value_delimiter = ',', default_value = "muster", value_name = "POLICY")]
    policies: Vec<Policy>,
    /// Run this instead of the jobs at their times
    #[arg(long, value_enum)]
    experiment: Option<Experiment>,
    /// [default: the workload file's, or else 42]
    #[arg(long)]
    seed: Option<u64>,
    /// What a queue stands for in an SWF log: user, group or nothing
    #[arg(long, default_value = "user", value_name = "FIELD")]
    queue_by: Grouping,
    /// Stop after this much virtual time, such as 30d
    #[arg(long, value_parser = humantime::parse_duration, value_name = "DURATION", conflicts_with = "experiment")]
    until: Option<Duration>,
    /// Write an HTML report with plots
    #[arg(long, visible_alias = "html", value_name = "FILE")]
    report: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Experiment {
    /// Offer shuffled jobs that never end, up to 130% of the GPUs, and measure how many GPUs are allocated
    Packing,
}

impl Simulate {
    pub fn run(self, output: Output) -> Result<()> {
        let (scenario, mut progress) = (self.scenario()?, Progress::new("simulating"));
        let title = format!("Simulation of {}", self.jobs.file_name().unwrap_or_default().display());
        let mut show = |done, total| progress.set(done, total);
        let (results, html): (Vec<Json>, _) = match self.experiment {
            Some(Experiment::Packing) => {
                let runs = self
                    .policies
                    .iter()
                    .map(|&policy| simulate::pack(&scenario, policy, &mut show))
                    .collect::<Result<Vec<_>, _>>()?;
                let result = |run: &simulate::Packed| {
                    json!({
                        "policy": run.policy.name(),
                        "seed": scenario.seed,
                        "jobs_offered": run.offered,
                        "jobs_placed": run.placed,
                        "gpu_allocation_percent": run.gpu_allocation_percent,
                    })
                };
                let results: Vec<_> = runs.iter().map(result).collect();
                let html =
                    self.report.is_some().then(|| simulate::packing_report(&title, side_by_side(&results), &runs));
                (results, html)
            }
            None => {
                let runs = self
                    .policies
                    .iter()
                    .map(|&policy| simulate::simulate(&scenario, policy, &mut show))
                    .collect::<Result<Vec<_>, _>>()?;
                let results =
                    runs.iter().map(|run| serde_json::to_value(&run.summary)).collect::<Result<Vec<_>, _>>()?;
                let html = self.report.is_some().then(|| simulate::report(&title, side_by_side(&results), &runs));
                (results, html)
            }
        };
        drop(progress);
        let printed = output.compared(&results);
        if let Some((path, html)) = self.report.zip(html) {
            std::fs::write(&path, html).with_context(|| format!("cannot write {}", path.display()))?;
        }
        printed
    }

    fn scenario(&self) -> Result<Scenario> {
        let mut scenario = Scenario::default();
        scenario.workload = read_file(&self.jobs, |bytes| inputs::read_workload(bytes, self.queue_by))?;
        scenario.workload.notes.iter().for_each(note);
        scenario.fleet = match &self.nodes {
            Some(path) => read_file(path, inputs::read_fleet)?,
            None => scenario.workload.fleet.take().context("the job file does not say what it ran on; pass --nodes")?,
        };
        scenario.config = match &self.config {
            None => config::defaults(),
            Some(path) if scenario.workload.is_armadas => {
                let (config, ignored) = read_file(path, inputs::read_armada_config)?;
                if !ignored.is_empty() {
                    note(format_args!(
                        "settings that have no effect here: {}",
                        muster_client::printable(&ignored.join(", "))
                    ));
                }
                config
            }
            Some(path) => read_file(path, config::from_file)?,
        };
        scenario.seed = self.seed.or(scenario.workload.seed).unwrap_or(42);
        scenario.until = self.until.map(|until| i64::try_from(until.as_millis()).unwrap_or(i64::MAX));
        Ok(scenario)
    }
}
