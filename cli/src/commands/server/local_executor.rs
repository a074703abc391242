//! The flags of the executor that runs jobs on this machine, which `muster executor local` and `muster up` share.

use std::path::Path;

use anyhow::Result;
use muster_client::Client;
use muster_client::v1::Taint;
use muster_executor::Agent;
use muster_executor::local::{ContainerRuntime, LocalRunner, LocalSettings};
use muster_model::Time;
use muster_model::node::{DEFAULT_POOL, LEAVES_AT_LABEL};
use muster_model::quantity::UNIT;

use crate::args::moment::parse_future;
use crate::args::values::{parse_amount, parse_pair, parse_resource};

/// Started with exactly these arguments, the binary is the *supervisor* of one run: the small process that is the
/// ancestor of all of the run's processes, and kills them when the run ends.
pub const SUPERVISOR_ARGUMENTS: [&str; 2] = ["executor", "supervisor"];

/// What this machine offers as a node, and how jobs run on it.
#[derive(clap::Args)]
pub struct LocalExecutorArgs {
    /// Offer this amount of a resource, such as cpu=16 or nvidia.com/gpu=2.
    ///
    /// By default the executor offers the machine's cores, memory and disk, and the GPUs that `nvidia-smi` lists.
    #[arg(long = "resource", value_parser = parse_resource, value_name = "NAME=QUANTITY")]
    resources: Vec<(String, i64)>,
    /// Give the node this label, for jobs' node selectors.
    #[arg(long = "label", value_parser = parse_pair, value_name = "NAME=VALUE")]
    labels: Vec<(String, String)>,
    /// Give the node this taint, so that it takes only jobs that tolerate the taint.
    ///
    /// The effect is NoSchedule, which is the default, or NoExecute.
    #[arg(long = "taint", value_parser = parse_taint, value_name = "NAME[=VALUE][:EFFECT]")]
    taints: Vec<Taint>,
    /// The pool that the node belongs to.
    #[arg(long, default_value = DEFAULT_POOL)]
    pool: String,
    /// Run jobs as this user. The executor must be root for that.
    #[arg(long)]
    user: Option<String>,
    /// Run each job under the account that has the name with which its submitter signed in.
    ///
    /// The executor must be root. A job fails if its submitter has not signed in, has no account here, or is root.
    #[arg(long, conflicts_with = "user")]
    as_submitter: bool,
    /// Run jobs' images with `podman` or `docker`.
    ///
    /// Without this, each container's command runs as a plain process. A job file's image is then ignored, and a
    /// job of `muster run --image` does not come here.
    #[arg(long)]
    runtime: Option<ContainerRuntime>,
    /// Pass this environment variable of the executor's on to jobs' processes.
    ///
    /// They always get `PATH`, `LANG` and `TZ`.
    #[arg(long = "pass-env", value_name = "NAME")]
    passed_variables: Vec<String>,
    /// When this machine leaves, such as +4h, or @SECONDS since 1970.
    ///
    /// It takes only jobs whose deadlines end before then.
    #[arg(long, value_parser = parse_future, value_name = "TIME")]
    leaves_at: Option<Time>,
    /// The IP address that jobs are told this machine has, and at which a gang's other members reach them.
    ///
    /// The default is the address of the machine's host name.
    #[arg(long)]
    address: Option<String>,
    /// Stop the running jobs when the executor ends. They are queued again when it is back, and lose no retry.
    ///
    /// Without this they go on, and the next executor with the same name and --data adopts them.
    #[arg(long, env = "MUSTER_STOP_JOBS", value_parser = clap::builder::FalseyValueParser::new())]
    stop_jobs: bool,
    /// Do not enforce jobs' memory and CPU limits with cgroups.
    #[arg(long, conflicts_with = "runtime")]
    no_limits: bool,
    /// The most output that one run has on disk.
    ///
    /// Of a longer output, at least the last half of this amount is kept. It must be at least 4Ki.
    #[arg(long, default_value = "64Mi", value_parser = parse_output_size, value_name = "BYTES")]
    max_output: u64,
    /// The most output that is kept of all the runs that have ended.
    ///
    /// The oldest output is deleted first. It must be at least 4Ki.
    #[arg(long, default_value = "4Gi", value_parser = parse_output_size, value_name = "BYTES")]
    max_kept_output: u64,
}

impl LocalExecutorArgs {
    /// Builds the executor, which keeps its files under the directory `data`. Without a name, it takes its node's.
    pub fn into_agent(self, client: Client, name: Option<String>, data: &Path) -> Result<Agent<LocalRunner>> {
        // This path still leads to the same binary after an upgrade has replaced the file.
        let supervisor = ("/proc/self/exe".into(), SUPERVISOR_ARGUMENTS.map(String::from).into());
        let mut settings = LocalSettings::new(data.join("executor"), supervisor);
        settings.name = name.clone();
        settings.stops_jobs = self.stop_jobs;
        settings.resources = self.resources.into_iter().collect();
        settings.user = self.user;
        settings.as_submitter = self.as_submitter;
        settings.runtime = self.runtime;
        settings.passed_variables = self.passed_variables;
        settings.address = self.address;
        settings.use_cgroups = !self.no_limits;
        settings.max_output_bytes = self.max_output;
        settings.max_kept_output_bytes = self.max_kept_output;
        let (runner, mut node) = LocalRunner::new(settings)?;
        node.labels.extend(self.labels);
        node.labels.extend(self.leaves_at.map(|time| (LEAVES_AT_LABEL.into(), (time.0 / 1000).to_string())));
        node.pool = self.pool;
        node.taints = self.taints;
        Ok(Agent::new(client, name.unwrap_or_else(|| node.name.clone()), vec![node], runner))
    }
}

/// Parses a quantity such as `64Mi` into bytes.
fn parse_output_size(text: &str) -> Result<u64, String> {
    match parse_amount(text)? / UNIT {
        bytes @ 4096.. => Ok(bytes as u64),
        _ => Err("it must be at least 4Ki".into()),
    }
}

fn parse_taint(text: &str) -> Result<Taint, &'static str> {
    let (key_and_value, effect) = text.split_once(':').unwrap_or((text, "NoSchedule"));
    let (key, value) = key_and_value.split_once('=').unwrap_or((key_and_value, ""));
    if key.is_empty() || !matches!(effect, "NoSchedule" | "NoExecute") {
        return Err("expected NAME=VALUE:NoSchedule or NAME=VALUE:NoExecute");
    }
    Ok(Taint { key: key.into(), value: value.into(), effect: effect.into() })
}
