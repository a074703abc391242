use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use muster_log::Location;
use muster_log::kafka::{Settings, Topic};
use muster_proto::v1::{Config, claim::Duty};

use crate::CheckpointPlan;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    Api,
    ExecutorApi,
    Scheduler,
    /// Reads the submit topics. It has nothing to do on the embedded log.
    Intake,
    /// Writes the events and receipts topics. It has nothing to do on the embedded log.
    Publisher,
}

impl Role {
    pub const ALL: [Self; 5] = [Self::Api, Self::ExecutorApi, Self::Scheduler, Self::Intake, Self::Publisher];

    pub(crate) fn topics(self) -> &'static [Topic] {
        match self {
            Self::Api | Self::ExecutorApi => &[],
            Self::Scheduler => &[Topic::Leaders],
            Self::Intake => &[Topic::Leaders, Topic::Submit],
            Self::Publisher => &[Topic::Leaders, Topic::Receipts, Topic::Events, Topic::Cursor],
        }
    }
}

impl FromStr for Role {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "api" => Ok(Self::Api),
            "executor-api" => Ok(Self::ExecutorApi),
            "scheduler" => Ok(Self::Scheduler),
            "intake" => Ok(Self::Intake),
            "publisher" => Ok(Self::Publisher),
            _ => Err("the roles are api, executor-api, scheduler, intake and publisher"),
        }
    }
}

#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    pub data: PathBuf,
    /// `HOST:PORT`.
    pub listen: String,
    /// The `HOST:PORT` at which other replicas reach this one.
    pub advertise: Option<String>,
    pub log: Location,
    pub kafka: Settings,
    /// Replaces the configuration in the journal.
    pub config: Option<Config>,
    pub roles: Vec<Role>,
    pub checkpoints: Option<CheckpointPlan>,
    /// How long a leader may be silent before this replica takes over.
    pub leader_timeout: Duration,
    /// Listen beyond loopback, although whoever can connect can then run commands.
    pub allow_unauthenticated: bool,
}

impl Options {
    pub fn new(data: PathBuf, listen: String, log: Location) -> Self {
        Self {
            data,
            listen,
            advertise: None,
            log,
            kafka: Settings::default(),
            config: None,
            roles: Role::ALL.into(),
            checkpoints: None,
            leader_timeout: Duration::from_secs(1),
            allow_unauthenticated: false,
        }
    }

    pub(crate) fn duties(&self) -> Vec<Duty> {
        let duty = |role: &Role| match (role, &self.log) {
            (Role::Scheduler, _) => Some(Duty::Scheduler),
            (Role::Intake, Location::Kafka { .. }) => Some(Duty::Intake),
            (Role::Publisher, Location::Kafka { .. }) => Some(Duty::Publisher),
            _ => None,
        };
        Role::ALL.iter().filter(|role| self.roles.contains(role)).filter_map(duty).collect()
    }

    pub(crate) fn advertised(&self, bound: SocketAddr) -> String {
        let by_host_name = || format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), bound.port());
        self.advertise
            .clone()
            .unwrap_or_else(|| if bound.ip().is_unspecified() { by_host_name() } else { bound.to_string() })
    }
}
