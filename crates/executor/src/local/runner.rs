//! Sets the local runner up, and gives each run a task of its own. `run.rs` has what that task does.

use std::io;
use std::sync::Arc;

use foldhash::HashMap;
use muster_model::RunId;
use muster_proto::v1::{Node, OutputQuery};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::cgroups::CgroupRoots;
use super::data_directory::DataDirectory;
use super::gpus::{self, GpuPools};
use super::output_store::OutputStore;
use super::plan::LaunchSettings;
use super::run::{LocalRun, SharedResources};
use super::settings::LocalSettings;
use super::supervisor_pool::SupervisorPool;
use super::training::TrainingJobs;
use super::{machine, users};
use crate::lease::{Lease, StringMap};
use crate::runner::{OutputFuture, Reporter, Runner, StopFuture};

/// Processes always get these variables of the executor's. The rest of its environment may hold secrets.
const ALWAYS_PASSED_VARIABLES: [&str; 3] = ["PATH", "LANG", "TZ"];

/// Runs jobs on this machine. Its runs end with it, so a later process finds none to adopt.
pub struct LocalRunner {
    shared: Arc<SharedResources>,
    runs: HashMap<RunId, StartedRun>,
    tasks: TaskTracker,
}

/// Dropping this stops the run.
struct StartedRun {
    task: JoinHandle<()>,
    _stop_guard: DropGuard,
}

impl LocalRunner {
    /// Returns the runner, and the description of this machine as a node.
    pub fn new(settings: LocalSettings) -> io::Result<(Self, Node)> {
        let root = std::path::absolute(&settings.directory)?;
        let unusable = |error: io::Error| io::Error::other(format!("cannot use {}: {error}", root.display()));
        let directory = DataDirectory::open(&root).map_err(unusable)?;
        let accounts = users::AccountPolicy::new(settings.user.as_deref(), settings.as_submitter)?;
        if let Some(runtime) = settings.runtime {
            runtime.check_available()?;
        }
        // Otherwise a job of the same user could read this process's environment and memory.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;

        let found_gpus = gpus::discover();
        let mut node = machine::as_node(&root, &found_gpus, settings.resources, settings.runtime).map_err(unusable)?;
        let address = settings.address.unwrap_or_else(|| machine::ip_address(&node.name));
        super::peers::label_node(&mut node, &address);
        // A container runtime enforces limits itself.
        let cgroups = if settings.use_cgroups && settings.runtime.is_none() { create_cgroup_roots() } else { None };
        let variables = passed_variables(&settings.passed_variables);
        let shared = SharedResources {
            launch: LaunchSettings { accounts, runtime: settings.runtime, variables, capacity: node.capacity.clone() },
            address,
            gpus: GpuPools::new(&found_gpus, &node.capacity),
            training_jobs: TrainingJobs::default(),
            supervisors: SupervisorPool::new(settings.supervisor, cgroups),
            outputs: OutputStore::open(
                directory.output.clone(),
                settings.max_output_bytes,
                settings.max_kept_output_bytes,
            )?,
            directory,
        };
        let runner = Self { shared: Arc::new(shared), runs: HashMap::default(), tasks: TaskTracker::new() };
        Ok((runner, node))
    }
}

fn create_cgroup_roots() -> Option<CgroupRoots> {
    CgroupRoots::create()
        .inspect_err(|cause| tracing::warn!("jobs' memory and CPU limits are not enforced: {cause}"))
        .ok()
}

/// Reads the variables that processes get from the executor's own environment.
fn passed_variables(extra_names: &[String]) -> StringMap {
    let names = ALWAYS_PASSED_VARIABLES.into_iter().chain(extra_names.iter().map(String::as_str));
    names.filter_map(|name| Some((name.into(), std::env::var(name).ok()?))).collect()
}

impl Runner for LocalRunner {
    fn start(&mut self, lease: Lease, reporter: &Reporter) {
        let stop = CancellationToken::new();
        let id = lease.run;
        let run = LocalRun { lease, reporter: reporter.clone(), stop: stop.clone() };
        let task = self.tasks.spawn(run.carry_out(self.shared.clone()));
        self.runs.insert(id, StartedRun { task, _stop_guard: stop.drop_guard() });
    }

    fn stop(&mut self, run: RunId) -> StopFuture {
        let task = self.runs.remove(&run).map(|started| started.task);
        Box::pin(async move {
            if let Some(task) = task {
                // A task that has panicked is over too.
                let _ = task.await;
            }
        })
    }

    fn output(&self, run: RunId, query: OutputQuery) -> OutputFuture {
        let shared = self.shared.clone();
        Box::pin(async move {
            let joined = spawn_blocking(move || shared.outputs.read(run, query.offset, query.max_bytes)).await;
            let reply = joined.unwrap_or_else(|error| Err(error.into()));
            reply.map_err(|error| format!("the executor cannot read the output of run {run}: {error}"))
        })
    }

    async fn shut_down(mut self) {
        self.runs.clear();
        self.tasks.close();
        self.tasks.wait().await;
        self.shared.supervisors.shut_down().await;
    }
}
