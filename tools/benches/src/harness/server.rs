//! The server that a benchmark measures: a `muster serve` that is started for it, or one that is already running.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result};
use muster_auth::{hash_token, new_token};
use muster_client::{Client, Credentials, JobSet, Security, unique_id};
use muster_log::LogLocation;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tempfile::{NamedTempFile, TempDir};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::fleet::SimulatedFleet;
use super::{jobs, process_stats};
use crate::settings::BenchSettings;

/// With this address, a server picks a free port.
const ANY_PORT: &str = "127.0.0.1:0";

/// A flag of `muster serve`, with a temporary file as its value.
pub struct FileFlag {
    flag: &'static str,
    file: NamedTempFile,
}

impl FileFlag {
    pub fn new(flag: &'static str, content: &str) -> Result<Self> {
        let file = NamedTempFile::new()?;
        fs::write(&file, content)?;
        Ok(Self { flag, file })
    }
}

/// A server under measurement. If it was started here, dropping this kills it and removes its data directory.
pub struct ServerUnderTest<'a> {
    settings: &'a BenchSettings,
    pub address: String,
    /// If this is set, the fleet's executors poll this address over Armada's protocol.
    pub executor_api: Option<String>,
    /// This is `None` for a server that somebody else started, and after a kill.
    process: Option<Child>,
    /// Where the server keeps its journal.
    pub log: LogLocation,
    pub data_directory: TempDir,
    file_flag: Option<FileFlag>,
    security: Security,
}

impl<'a> ServerUnderTest<'a> {
    /// Starts a server with an empty journal, unless the settings name a running one.
    pub async fn start(settings: &'a BenchSettings) -> Result<Self> {
        Self::start_with(settings, None).await
    }

    /// Like [`Self::start`], with one more flag. If the settings ask for TLS, their `--auth` takes the place of that.
    pub async fn start_with(settings: &'a BenchSettings, file_flag: Option<FileFlag>) -> Result<Self> {
        let mut server = Self {
            address: settings.against.clone().unwrap_or_else(|| ANY_PORT.into()),
            executor_api: settings.executor_api.clone(),
            file_flag,
            ..Self::unstarted(settings, fresh_log(&settings.log))?
        };
        if let Some([_, _, authority]) = &settings.tls {
            server.require_sign_in(authority)?;
        }
        if settings.against.is_none() {
            server.spawn().await?;
        }
        Ok(server)
    }

    /// Starts another server on the same journal.
    pub async fn start_replica(&self) -> Result<Self> {
        let mut replica = Self::unstarted(self.settings, self.log.clone())?;
        replica.spawn().await?;
        Ok(replica)
    }

    fn unstarted(settings: &'a BenchSettings, log: LogLocation) -> Result<Self> {
        Ok(Self {
            settings,
            address: ANY_PORT.into(),
            executor_api: None,
            process: None,
            log,
            data_directory: TempDir::new()?,
            file_flag: None,
            security: Security::default(),
        })
    }

    /// The one user has no global right to jobs, so each call is checked against its queue, as a team's would be.
    fn require_sign_in(&mut self, authority: &Path) -> Result<()> {
        let token = new_token();
        let auth_settings = json!({
            "tokenAuth": {"users": {"bench": {"tokenHashes": [hash_token(&token)]}}},
            "permissionGroupMapping": {
                "create_queue": ["everyone"], "execute_jobs": ["everyone"], "update_executor_settings": ["everyone"],
            },
            "executors": [{"users": ["bench"], "names": ["*"]}],
        });
        self.file_flag = Some(FileFlag::new("--auth", &auth_settings.to_string())?);
        self.security.tls = true;
        self.security.ca_file = Some(authority.into());
        self.security.credentials = Some(Credentials::Token(token));
        Ok(())
    }

    /// Starts the process, and waits until it says where it listens. A restart uses the same address again.
    async fn spawn(&mut self) -> Result<()> {
        let mut command = Command::new(&self.settings.binary);
        command.args(["serve", "--listen", &self.address, "--log", &self.log.to_string()]);
        command.arg("--data").arg(self.data_directory.path());
        if let Some(path) = &self.settings.config {
            command.arg("--config").arg(path);
        }
        if let Some(FileFlag { flag, file }) = &self.file_flag {
            command.arg(flag).arg(file.path());
        }
        if let Some([certificate, key, _]) = &self.settings.tls {
            command.arg("--tls-cert").arg(certificate).arg("--tls-key").arg(key);
        }
        if let Some(roles) = &self.settings.roles {
            command.args(["--roles", roles]);
        }
        let mut process = command.env("MUSTER_LOG_LEVEL", "error").stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let output = process.stdout.take().expect("standard output is piped");
        let first_line = BufReader::new(output).lines().next_line().await?;
        let address = first_line.as_deref().and_then(|line| line.strip_prefix("listening on "));
        self.address = address.context("the server did not start")?.to_owned();
        self.process = Some(process);
        Ok(())
    }

    /// Returns a client with a connection of its own.
    pub async fn client(&self) -> Result<Client> {
        Ok(Client::connect_with(&self.address, &self.security).await?)
    }

    /// Creates the standard queues and connects a fleet. Returns a job set in each queue, and the fleet.
    pub async fn add_queues_and_fleet(
        &self,
        client: &Client,
        node_count: usize,
    ) -> Result<(Vec<JobSet>, SimulatedFleet)> {
        let sets = jobs::create_queues(client).await?;
        let fleet = match &self.executor_api {
            Some(address) => SimulatedFleet::connect_as_armada(address, node_count, client, &sets).await?,
            None => SimulatedFleet::connect_with(&self.address, node_count, &self.security).await?,
        };
        Ok((sets, fleet))
    }

    /// Fails unless the server was started here and has not been killed.
    pub fn pid(&self) -> Result<u32> {
        self.process.as_ref().and_then(Child::id).context("this workload needs a server of its own")
    }

    /// Kills the server with SIGKILL. Its files stay.
    pub async fn kill(&mut self) -> Result<()> {
        self.pid()?;
        Ok(self.process.take().expect("the process has a pid").kill().await?)
    }

    /// Has the server stop cleanly, and waits until it has. Its files stay.
    pub async fn stop(&mut self) -> Result<()> {
        kill_process(Pid::from_raw(self.pid()?.try_into()?).context("0 is no process")?, Signal::TERM)?;
        self.process.take().expect("the process has a pid").wait().await?;
        Ok(())
    }

    /// A process that somebody else started is only killed, and is theirs to start again.
    pub async fn kill_and_restart(&mut self) -> Result<()> {
        if let Some(pid) = self.settings.kill {
            let pid = Pid::from_raw(pid.try_into()?).context("0 is no process")?;
            return Ok(kill_process(pid, Signal::KILL)?);
        }
        self.kill().await?;
        self.spawn().await
    }

    pub fn peak_memory_bytes(&self) -> Result<f64> {
        let pid = match self.settings.kill {
            Some(pid) => pid,
            None => self.pid()?,
        };
        process_stats::peak_resident_bytes(pid)
    }

    /// Returns the CPU time of the server together with the other processes that the settings name, or `None` if no
    /// process is known.
    pub fn total_cpu_seconds(&self) -> Result<Option<f64>> {
        let mut total = None;
        for &pid in self.pid().iter().chain(&self.settings.pids) {
            *total.get_or_insert(0.0) += process_stats::cpu_seconds(pid)?;
        }
        Ok(total)
    }
}

/// Returns a log of the same kind that nothing has used. An embedded log is fresh in any new directory.
pub fn fresh_log(log: &LogLocation) -> LogLocation {
    match log.clone() {
        LogLocation::Kafka { brokers, prefix } => {
            LogLocation::Kafka { brokers, prefix: format!("{prefix}-{}", unique_id()) }
        }
        embedded => embedded,
    }
}
