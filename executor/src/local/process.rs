//! One container as a process group.

use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use muster_proto::api::ContainerStatus;
use muster_proto::core::Container;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};
use tokio_util::sync::CancellationToken;

use super::environment;
use crate::Lease;

/// What container runtimes report for a command that could not be started.
const START_FAILURE: i32 = 128;

/// Dropping it kills what is left of the group, as the end of a container would.
pub struct Process {
    name: String,
    child: Child,
    group: Pid,
}

impl Process {
    pub fn start(lease: &Lease, container: &Container, work: &Path, output: &File) -> Result<Self, ContainerStatus> {
        let name = container.name().to_owned();
        let child = spawn(lease, container, work, output).map_err(|message| ContainerStatus {
            name: name.clone(),
            exit_code: START_FAILURE,
            reason: "StartError".into(),
            message,
            ..Default::default()
        })?;
        let group = child.id().and_then(|id| Pid::from_raw(id as i32)).expect("a child that was not awaited has an id");
        Ok(Self { name, child, group })
    }

    /// Waits for the exit. Once `stop` is cancelled, the group gets SIGTERM, and SIGKILL after the grace period.
    pub async fn finish(mut self, stop: CancellationToken, grace: Duration) -> ContainerStatus {
        if stop.run_until_cancelled(self.child.wait()).await.is_none() {
            self.signal(Signal::TERM);
            if tokio::time::timeout(grace, self.child.wait()).await.is_err() {
                self.signal(Signal::KILL);
            }
        }
        let status = self.child.wait().await.ok();
        let exit_code = status.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
        let reason = if exit_code == Some(0) { "Completed" } else { "Error" }.into();
        ContainerStatus { name: self.name.clone(), exit_code: exit_code.unwrap_or(-1), reason, ..Default::default() }
    }

    fn signal(&self, signal: Signal) {
        // The group may be gone already.
        let _ = kill_process_group(self.group, signal);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

fn spawn(lease: &Lease, container: &Container, work: &Path, output: &File) -> Result<Child, String> {
    let variables = environment::variables(lease, container)?;
    // Without a command, many images hand their arguments to a shell or run them as they are.
    let mut words = container.command.iter().chain(&container.args).map(|word| environment::expand(word, &variables));
    let program = words.next().ok_or("it has no command, and the local executor runs no images")?;
    let directory = work.join(container.working_dir());
    if !directory.is_dir() {
        return Err(format!("the working directory {:?} does not exist", container.working_dir()));
    }
    let output = || output.try_clone().map_err(|error| format!("cannot open its output: {error}"));
    let mut command = Command::new(&program);
    command.args(words).env_clear().envs(environment::inherited()).envs(&variables).current_dir(directory);
    command.stdin(Stdio::null()).stdout(output()?).stderr(output()?).process_group(0);
    command.spawn().map_err(|error| format!("cannot run {program:?}: {error}"))
}
