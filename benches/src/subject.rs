//! The server that is measured.

use std::process::Stdio;

use anyhow::{Context, Result, anyhow};
use muster_client::{Client, unique_id};
use muster_log::Location;
use tempfile::{NamedTempFile, TempDir};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::Settings;

pub struct Subject<'a> {
    settings: &'a Settings,
    pub address: String,
    /// Absent for a server that somebody else started.
    child: Option<Child>,
    pub log: Location,
    pub data: TempDir,
    auth: Option<NamedTempFile>,
}

/// A log of the same kind that nothing has used.
pub fn fresh(log: &Location) -> Location {
    match log.clone() {
        Location::Kafka { brokers, prefix } => Location::Kafka { brokers, prefix: format!("{prefix}-{}", unique_id()) },
        embedded => embedded,
    }
}

impl<'a> Subject<'a> {
    pub async fn start(settings: &'a Settings) -> Result<Self> {
        Self::start_with(settings, None).await
    }

    /// `auth` holds its users and permissions.
    pub async fn start_with(settings: &'a Settings, auth: Option<NamedTempFile>) -> Result<Self> {
        let address = settings.against.clone().unwrap_or_else(|| "127.0.0.1:0".into());
        let mut subject =
            Self { settings, address, child: None, log: fresh(&settings.log), data: TempDir::new()?, auth };
        if settings.against.is_none() {
            subject.spawn().await?;
        }
        Ok(subject)
    }

    /// Another replica on the same log.
    pub async fn sibling(&self) -> Result<Self> {
        let mut sibling = Self {
            address: "127.0.0.1:0".into(),
            child: None,
            log: self.log.clone(),
            data: TempDir::new()?,
            auth: None,
            ..*self
        };
        sibling.spawn().await.map(|()| sibling)
    }

    async fn spawn(&mut self) -> Result<()> {
        let mut command = Command::new(&self.settings.binary);
        command
            .args(["serve", "--listen", &self.address, "--log", &self.log.to_string(), "--data"])
            .arg(self.data.path());
        command.args(self.settings.config.iter().flat_map(|path| ["--config".as_ref(), path.as_os_str()]));
        command.args(self.auth.iter().flat_map(|file| ["--auth".as_ref(), file.path().as_os_str()]));
        command.args(self.settings.roles.iter().flat_map(|roles| ["--roles", roles]));
        let mut child = command.env("MUSTER_LOG_LEVEL", "error").stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let line = BufReader::new(child.stdout.take().expect("it is piped")).lines().next_line().await?;
        let address = line.as_deref().and_then(|line| line.strip_prefix("listening on "));
        self.address = address.context("the server did not start")?.to_owned();
        self.child = Some(child);
        Ok(())
    }

    /// A connection of its own.
    pub async fn client(&self) -> Result<Client> {
        Ok(Client::connect(&self.address).await?)
    }

    fn pid(&self) -> Result<u32> {
        self.child.as_ref().and_then(Child::id).ok_or_else(|| anyhow!("this workload needs a server of its own"))
    }

    pub async fn kill(&mut self) -> Result<()> {
        self.pid()?;
        Ok(self.child.take().expect("it has a pid").kill().await?)
    }

    pub async fn kill_and_restart(&mut self) -> Result<()> {
        self.kill().await?;
        self.spawn().await
    }

    pub fn peak_memory_bytes(&self) -> Result<f64> {
        peak_memory_bytes(self.pid()?)
    }

    /// Of the server and the processes that count with it. Absent if none is known.
    pub fn cpu_seconds(&self) -> Result<Option<f64>> {
        let each: Vec<_> =
            self.pid().iter().chain(&self.settings.pids).map(|&pid| cpu_seconds(pid)).collect::<Result<_>>()?;
        Ok(each.into_iter().reduce(|sum, seconds| sum + seconds))
    }

    pub fn own_cpu_seconds(&self) -> Result<f64> {
        cpu_seconds(self.pid()?)
    }
}

pub fn peak_memory_bytes(pid: u32) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse::<f64>().ok());
    Ok(kibibytes.context("the system does not report peak memory")? * 1024.0)
}

pub fn cpu_seconds(pid: u32) -> Result<f64> {
    let stat =
        std::fs::read_to_string(format!("/proc/{pid}/stat")).with_context(|| format!("no process {pid} in /proc"))?;
    // User and system time are the 12th and 13th fields after the command's name.
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let ticks: u64 = fields.skip(11).take(2).map(str::parse::<u64>).sum::<Result<_, _>>()?;
    Ok(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}
