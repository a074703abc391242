//! The executor's end of one supervisor, which it has started or adopted.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::process::Stdio;
use std::sync::Arc;

use muster_client::unique_id;
use muster_model::resources::Amounts;
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::task::spawn_blocking;

use super::cgroups::{Cgroup, CgroupRoots};
use super::data_directory::DataDirectory;
use super::run_control::RunControl;
use super::run_log::{LOG_EXTENSION, RunLog, RunRecord};
use super::settings::SupervisorCommand;
use super::supervisor::connection::Connection;
use super::supervisor::protocol::{
    ContainerExit, FromSupervisor, KILLED_CODE, RunOutcome, RunPlan, SupervisorSetup, ToSupervisor,
};

/// A supervisor is replaced after this many runs, which bounds the size of its run log.
const MAX_RUNS: u32 = 2000;

/// What all supervisors of one executor are started with.
pub struct SupervisorSettings {
    pub command: SupervisorCommand,
    pub directory: Arc<DataDirectory>,
    /// This is `None` if the executor does not enforce limits.
    pub cgroups: Option<Arc<CgroupRoots>>,
    pub max_output_bytes: u64,
    pub stops_jobs: bool,
}

/// One supervisor process. Dropping the handle leaves its run to go on.
pub struct SupervisorHandle {
    /// An adopted supervisor is not this process's child.
    process: Option<Child>,
    /// This is `None` if the supervisor has ended.
    connection: Option<Connection>,
    cgroup: Option<Cgroup>,
    pub log: Arc<RunLog>,
    run_count: u32,
}

impl SupervisorHandle {
    pub async fn spawn(settings: &SupervisorSettings) -> io::Result<Self> {
        let SupervisorSettings { command: supervisor, directory, .. } = settings;
        let log = RunLog::create(directory.supervisors.join(unique_id()).with_extension(LOG_EXTENSION))?;
        let address = directory.socket_address(&log.path);
        let listener = UnixListener::bind(&address)?;
        let mut connection = Connection::new(UnixStream::connect(&address).await?)?;

        let mut command = Command::new(&supervisor.program);
        command.arg0("muster").args(&supervisor.arguments).env_clear();
        if let Some(path) = std::env::var_os("LD_LIBRARY_PATH") {
            command.env("LD_LIBRARY_PATH", path);
        }
        let process = command.stdin(OwnedFd::from(listener)).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        // This closes the executor's copy of the listener, so that connections end when the supervisor does.
        drop(command);

        // The supervisor joins its cgroup only once it is ready, so the memory that it takes to start is not counted.
        let Some(FromSupervisor::Ready) = connection.receive().await else {
            return Err(io::Error::other("its supervisor did not start"));
        };
        let mut cgroup = None;
        if let Some(roots) = settings.cgroups.clone() {
            let pid = process.id().expect("the process has not been awaited");
            log.record_cgroup(cgroup.insert(spawn_blocking(move || roots.create_child(pid)).await??))?;
        }
        let setup = SupervisorSetup {
            run_log: log.path.clone(),
            contact_file: directory.contact_file(),
            output_directory: directory.output.clone(),
            max_output_bytes: settings.max_output_bytes,
            cgroup: cgroup.clone(),
            stops_with_executor: settings.stops_jobs,
        };
        connection.send(&ToSupervisor::SetUp(Box::new(setup))).await;
        Ok(Self { process: Some(process), connection: Some(connection), cgroup, log, run_count: 0 })
    }

    /// Connects to the supervisor that an earlier process left with a run under these limits. It may have ended since.
    pub async fn adopt(
        settings: &SupervisorSettings,
        log: Arc<RunLog>,
        mut cgroup: Option<Cgroup>,
        limits: &Amounts,
    ) -> Self {
        let mut connection =
            UnixStream::connect(settings.directory.socket_address(&log.path)).await.and_then(Connection::new).ok();
        if let Some(connection) = &mut connection {
            connection.send(&ToSupervisor::Adopt { stops_with_executor: settings.stops_jobs }).await;
            if let Some((roots, cgroup)) = settings.cgroups.as_ref().zip(cgroup.as_mut())
                && let Err(error) = roots.restore_limits(cgroup, limits)
            {
                tracing::warn!(%error, "the limits of an adopted run are not enforced");
            }
        }
        Self { process: None, connection, cgroup, log, run_count: 0 }
    }

    pub fn set_limits(&mut self, limits: &Amounts) -> io::Result<()> {
        self.cgroup.as_mut().map_or(Ok(()), |cgroup| cgroup.set_limits(limits))
    }

    /// Whether it is this process's child, and has not ended.
    pub fn is_alive(&mut self) -> bool {
        self.connection.is_some() && self.process.as_mut().is_some_and(|process| matches!(process.try_wait(), Ok(None)))
    }

    /// Whether it may get another run after one with this outcome.
    pub fn is_reusable(&self, outcome: &RunOutcome) -> bool {
        self.process.is_some()
            && self.connection.is_some()
            && self.run_count < MAX_RUNS
            && outcome.interruption.is_none()
            && !outcome.exits.iter().any(|exit| exit.ran_out_of_memory)
            && self.cgroup.as_ref().is_none_or(Cgroup::is_reusable)
    }

    /// The run is written down first, so that it never runs without the next process knowing of it.
    pub async fn start(&mut self, record: &RunRecord, plan: RunPlan) -> io::Result<()> {
        self.log.remember(record)?;
        self.run_count += 1;
        if let Some(connection) = &mut self.connection {
            connection.send(&ToSupervisor::Run(Box::new(plan))).await;
        }
        Ok(())
    }

    /// Passes messages between the supervisor and `control`, until the run has ended.
    pub async fn follow(&mut self, record: &RunRecord, control: &mut RunControl) -> RunOutcome {
        let mut is_stopping = false;
        while let Some(connection) = &mut self.connection {
            tokio::select! {
                reply = connection.receive() => match reply {
                    Some(FromSupervisor::Ended(outcome)) => return outcome,
                    Some(FromSupervisor::Running) => control.report_running(),
                    Some(FromSupervisor::Input(progress)) => control.record_input(progress),
                    Some(FromSupervisor::Ready) => {}
                    None => self.connection = None,
                },
                Some(request) = control.requests.recv() => connection.send(&request).await,
                () = control.stop.cancelled(), if !is_stopping => {
                    is_stopping = true;
                    connection.send(&ToSupervisor::Stop).await;
                }
            }
        }
        self.log.read_outcome(record.run).unwrap_or_else(|| self.outcome_of_lost_run(record))
    }

    /// Under a small limit, the kernel's victim can be the supervisor itself. Any other death is not the job's doing.
    fn outcome_of_lost_run(&self, record: &RunRecord) -> RunOutcome {
        let mut outcome = RunOutcome { has_output: true, ..Default::default() };
        if self.cgroup.as_ref().is_some_and(Cgroup::has_run_out_of_memory) {
            outcome.exits.push(ContainerExit::with_code(record.last_container.clone(), KILLED_CODE));
            outcome.blame_memory();
        } else {
            outcome.interruption = Some("The run was lost: the process that kept it has ended".into());
        }
        outcome
    }

    /// Ends a supervisor that has no run, and removes its cgroup with anything that is left inside.
    pub async fn shut_down(self) {
        let Self { process, connection, cgroup, .. } = self;
        drop(connection);
        let remove = match process {
            Some(mut process) => {
                let _ = process.wait().await;
                Cgroup::remove
            }
            None => Cgroup::remove_with_roots,
        };
        if let Some(cgroup) = cgroup {
            let _ = spawn_blocking(move || remove(cgroup)).await;
        }
    }
}
