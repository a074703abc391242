//! Sets the local runner up, and gives each run a task of its own. `run.rs` has what that task does for a new run, and
//! `adoption.rs` for one that an earlier process has left.

use std::io;
use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use muster_model::RunId;
use muster_proto::v1::{InputPiece, Node, OutputQuery, OutputReply};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::adoption::{self, LeftRun};
use super::cgroups::CgroupRoots;
use super::contact::ContactFile;
use super::data_directory::DataDirectory;
use super::gpus::{self, GpuPools};
use super::output::OutputStore;
use super::plan::LaunchSettings;
use super::run::{self, SharedResources};
use super::run_control::{RunControl, RunRemote};
use super::run_log::RunLog;
use super::settings::LocalSettings;
use super::supervisor::protocol::InputProgress;
use super::supervisor_handle::SupervisorSettings;
use super::supervisor_pool::SupervisorPool;
use super::training::TrainingJobs;
use super::{machine, users};
use crate::lease::{Lease, StringMap};
use crate::runner::{Adopted, OutputFuture, Reporter, Runner, StopFuture};

/// Processes always get these variables of the executor's. The rest of its environment may hold secrets.
const ALWAYS_PASSED_VARIABLES: [&str; 3] = ["PATH", "LANG", "TZ"];

/// Runs jobs on this machine. Unless it is told otherwise, its runs go on when it ends, and its next process adopts them.
pub struct LocalRunner {
    shared: Arc<SharedResources>,
    /// The runs to adopt, until the agent begins.
    left_runs: Vec<LeftRun>,
    runs: HashMap<RunId, StartedRun>,
    tasks: TaskTracker,
    /// Cancelling this ends all tasks, and leaves their runs to their supervisors.
    leave: CancellationToken,
    contact: ContactFile,
    stops_jobs: bool,
}

struct StartedRun {
    /// It gives the log that remembers the run.
    task: JoinHandle<Option<Arc<RunLog>>>,
    remote: RunRemote,
}

impl LocalRunner {
    /// Returns the runner, and the description of this machine as a node.
    pub fn new(settings: LocalSettings) -> io::Result<(Self, Node)> {
        let root = std::path::absolute(&settings.directory)?;
        let unusable = |error: io::Error| io::Error::other(format!("cannot use {}: {error}", root.display()));
        let accounts = users::AccountPolicy::new(settings.user.as_deref(), settings.as_submitter)?;
        if let Some(runtime) = settings.runtime {
            runtime.check_available()?;
        }
        // Otherwise a job of the same user could read this process's environment and memory.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;

        std::fs::create_dir_all(&root).map_err(unusable)?;
        let found_gpus = gpus::discover();
        let mut node = machine::as_node(&root, &found_gpus, settings.resources, settings.runtime).map_err(unusable)?;
        let address = settings.address.unwrap_or_else(|| machine::ip_address(&node.name));
        super::peers::label_node(&mut node, &address);
        let directory =
            Arc::new(DataDirectory::open(&root, settings.name.as_ref().unwrap_or(&node.name)).map_err(unusable)?);
        let contact = ContactFile::open(&directory.contact_file()).map_err(unusable)?;
        let left_runs = adoption::find_left_runs(&directory).map_err(unusable)?;
        let live_runs = left_runs.iter().filter(|left| left.outcome.is_none()).map(|left| left.record.run).collect();
        // A container runtime enforces limits itself.
        let cgroups = if settings.use_cgroups && settings.runtime.is_none() { create_cgroup_roots() } else { None };
        let variables = passed_variables(&settings.passed_variables);
        let shared = SharedResources {
            launch: LaunchSettings { accounts, runtime: settings.runtime, variables, capacity: node.capacity.clone() },
            address,
            gpus: GpuPools::new(&found_gpus, &node.capacity),
            training_jobs: TrainingJobs::default(),
            supervisors: SupervisorPool::new(SupervisorSettings {
                command: settings.supervisor,
                directory: directory.clone(),
                cgroups: cgroups.map(Arc::new),
                max_output_bytes: settings.max_output_bytes,
                stops_jobs: settings.stops_jobs,
            }),
            outputs: OutputStore::open(directory.output.clone(), settings.max_kept_output_bytes, live_runs)?,
            directory,
        };
        let runner = Self {
            shared: Arc::new(shared),
            left_runs,
            runs: HashMap::default(),
            tasks: TaskTracker::new(),
            leave: CancellationToken::new(),
            contact,
            stops_jobs: settings.stops_jobs,
        };
        Ok((runner, node))
    }

    fn spawn(
        &mut self,
        run: RunId,
        remote: RunRemote,
        work: impl Future<Output = Option<Arc<RunLog>>> + Send + 'static,
    ) {
        let leave = self.leave.clone();
        let task = self.tasks.spawn(async move { leave.run_until_cancelled(work).await.flatten() });
        self.runs.insert(run, StartedRun { task, remote });
    }
}

fn count_jobs(count: usize) -> String {
    if count == 1 { "1 job".into() } else { format!("{count} jobs") }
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
    async fn begin(&mut self, reporter: &Reporter) -> Vec<Adopted> {
        let mut adopted = Vec::new();
        for left in std::mem::take(&mut self.left_runs) {
            let run = left.record.run;
            adopted.push(Adopted { run, max_silence: left.record.max_silence });
            let (control, remote) = RunControl::new(run, reporter.clone());
            self.spawn(run, remote, left.adopt(self.shared.clone(), control));
        }
        if !adopted.is_empty() {
            tracing::info!("adopted {} from the executor's last process", count_jobs(adopted.len()));
        }
        adopted
    }

    fn start(&mut self, lease: Lease, reporter: &Reporter) {
        let (control, remote) = RunControl::new(lease.run, reporter.clone());
        self.spawn(lease.run, remote, run::carry_out(self.shared.clone(), lease, control));
    }

    fn stop(&mut self, run: RunId) -> StopFuture {
        let Some(StartedRun { task, remote }) = self.runs.remove(&run) else { return Box::pin(async {}) };
        remote.stop.cancel();
        let forgetting = self.tasks.spawn(async move {
            // A task that has panicked is over too.
            if let Ok(Some(log)) = task.await {
                log.forget(run);
            }
        });
        Box::pin(async move { forgetting.await.unwrap_or(()) })
    }

    fn output(&self, run: RunId, query: OutputQuery) -> OutputFuture {
        if let Some(started) = self.runs.get(&run).filter(|_| query.attached) {
            started.remote.record_reader(query.offset);
        }
        let shared = self.shared.clone();
        Box::pin(async move {
            let OutputQuery { offset, last_bytes, max_bytes, .. } = query;
            let joined = spawn_blocking(move || shared.outputs.read_near_end(run, offset, last_bytes, max_bytes)).await;
            let reply = joined.unwrap_or_else(|error| Err(error.into()));
            reply.map_err(|error| format!("the executor cannot read the output of run {run}: {error}"))
        })
    }

    fn input(&self, run: RunId, piece: InputPiece) -> OutputFuture {
        let offset = piece.offset;
        let taking = self.runs.get(&run).map(|started| started.remote.send_input(piece));
        let leave = self.leave.clone();
        Box::pin(async move {
            let progress = match taking {
                Some(taking) => taking.await,
                None => None,
            };
            // The run of a task that has ended takes no more input, unless it has only been left for the next process.
            let progress = progress.unwrap_or(InputProgress { next_offset: offset, is_closed: !leave.is_cancelled() });
            Ok(OutputReply { next_offset: progress.next_offset, may_grow: !progress.is_closed, ..Default::default() })
        })
    }

    fn record_keepalive(&mut self) {
        self.contact.record_contact();
    }

    /// The successor has another directory or machine, so it cannot adopt the runs, and the server starts them again.
    fn record_replacement(&mut self) {
        self.stops_jobs = true;
    }

    fn successor(&self) -> BoxFuture<'static, ()> {
        Box::pin(self.shared.directory.clone().wait_for_successor())
    }

    async fn shut_down(self) {
        let running = self.runs.values().filter(|started| !started.task.is_finished()).count();
        if self.stops_jobs {
            if running > 0 {
                tracing::warn!("stopping {}, to be queued again when this executor is back", count_jobs(running));
            }
            self.runs.values().for_each(|started| started.remote.stop.cancel());
        } else {
            if running > 0 {
                tracing::warn!(
                    "leaving {} running, to be adopted when this is started again with the same --data; with \
                     --stop-jobs, jobs are stopped instead",
                    count_jobs(running)
                );
            }
            self.shared.training_jobs.leave();
            self.leave.cancel();
        }
        self.tasks.close();
        self.tasks.wait().await;
        self.shared.supervisors.shut_down().await;
    }
}
