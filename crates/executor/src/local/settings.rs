//! The settings of the local runner, which runs jobs on the executor's own machine.

use std::path::PathBuf;

use muster_model::resources::Amounts;

use super::runtime::ContainerRuntime;

/// What the local runner is started with. Most fields are flags of `muster executor local`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LocalSettings {
    /// The data directory. Each live run has `work/<run id>` there, and what runs print is kept in `output`.
    pub directory: PathBuf,
    pub supervisor: SupervisorCommand,
    /// The executor's name, if that is not its node's. A later process adopts the runs of the same name.
    pub name: Option<String>,
    /// Whether runs end with the executor. Otherwise they go on, for its next process to adopt.
    pub stops_jobs: bool,
    /// These replace the amounts that the machine has, or add other resources.
    pub resources: Amounts,
    /// The name or number of the account that jobs run as. Only root can choose another account than its own.
    pub user: Option<String>,
    /// Whether each job runs under the account that has its owner's name. That takes root.
    pub as_submitter: bool,
    /// If set, containers run from their images. Otherwise their commands run as plain processes.
    pub runtime: Option<ContainerRuntime>,
    /// The executor's environment variables that plain processes get, besides `PATH`, `LANG` and `TZ`.
    pub passed_variables: Vec<String>,
    /// The IP address that jobs are told this machine has. The default is the address of its host name.
    pub address: Option<String>,
    /// Whether to enforce the memory and CPU limits of plain processes.
    pub use_cgroups: bool,
    /// The most output that one run has on disk. At least the last half of this is kept.
    pub max_output_bytes: u64,
    /// The most output that is kept of all the runs that have ended.
    pub max_kept_output_bytes: u64,
}

/// How to start a supervisor, the process under which a run's processes live. The program must call
/// `supervisor::supervise`, and must be the same build as the executor.
#[derive(Clone, Debug)]
pub struct SupervisorCommand {
    pub program: PathBuf,
    pub arguments: Vec<String>,
}

impl LocalSettings {
    /// Returns the defaults, given the data directory and the two parts of the [`SupervisorCommand`].
    pub fn new(directory: PathBuf, (program, arguments): (PathBuf, Vec<String>)) -> Self {
        Self {
            directory,
            supervisor: SupervisorCommand { program, arguments },
            name: None,
            stops_jobs: false,
            resources: Amounts::new(),
            user: None,
            as_submitter: false,
            runtime: None,
            passed_variables: Vec::new(),
            address: None,
            use_cgroups: true,
            max_output_bytes: 64 << 20,
            max_kept_output_bytes: 4 << 30,
        }
    }
}
