//! Builds the podman or docker command that runs a container from its image.
//!
//! The containers of a pod share this machine's network. The runtime, and not the executor, enforces their limits.

use std::fs;
use std::io;
use std::path::Path;
use std::process::Command;
use std::str::FromStr;

use muster_model::RunId;
use muster_model::command::attachments::FILES_IN_CONTAINER;
use muster_model::quantity::UNIT;
use muster_model::resources::{CPU, GPU, MEMORY};
use muster_proto::core::{Container, PodSpec, VolumeMount};

use super::gpus::is_gpu_resource;
use super::limits;
use super::supervisor::protocol::{ProcessSpec, RuntimeCommands, UserIds};
use super::volumes::PodVolumes;
use crate::lease::StringMap;

/// With one of these before its name, podman would take an image from this machine's files.
const FILE_TRANSPORTS: [&str; 6] = ["dir:", "docker-archive:", "oci:", "oci-archive:", "sif:", "tarball:"];

/// Docker refuses smaller limits than these.
const MIN_MEMORY_BYTES: i64 = 6 << 20;
const MIN_MILLICORES: i64 = 10;

/// A program that runs container images.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ContainerRuntime {
    Podman,
    Docker,
}

impl FromStr for ContainerRuntime {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "podman" => Ok(Self::Podman),
            "docker" => Ok(Self::Docker),
            _ => Err("the runtimes are podman and docker"),
        }
    }
}

impl ContainerRuntime {
    pub(super) fn program(self) -> &'static str {
        match self {
            Self::Podman => "podman",
            Self::Docker => "docker",
        }
    }

    fn command_line(self, arguments: &[&str]) -> Vec<String> {
        [self.program()].iter().chain(arguments).map(|word| word.to_string()).collect()
    }

    /// Fails unless the program is installed and works.
    pub(super) fn check_available(self) -> io::Result<()> {
        let cause = match Command::new(self.program()).arg("info").output() {
            Ok(output) if output.status.success() => return Ok(()),
            Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
            Err(error) => error.to_string(),
        };
        Err(io::Error::other(format!("`{} info` fails: {cause}", self.program())))
    }
}

/// One container that is to run from its image.
pub struct ImageLaunch<'a> {
    pub runtime: ContainerRuntime,
    pub run: RunId,
    pub pod: &'a PodSpec,
    pub container: &'a Container,
    /// The container's place among all containers of its pod, which keeps their names and files apart.
    pub index: usize,
    /// Whether the container reads the job's standard input.
    pub has_input: bool,
    pub run_directory: &'a Path,
    /// If the run is a member of an MPIJob, the directory that it shares with the other members.
    pub mpi_directory: Option<&'a Path>,
    /// The names of the run's GPUs, or `None` on a machine without GPUs.
    pub gpus: Option<&'a [String]>,
}

impl ImageLaunch<'_> {
    /// Turns the description of the container's own process into that of the runtime's `run` command, whose flags then
    /// carry the container's user, variables and volumes.
    pub fn wrap(&self, process: &mut ProcessSpec, volumes: &PodVolumes) -> Result<(), String> {
        let Self { runtime, container, .. } = *self;
        let image = container.image();
        check_image_name(image)?;
        let name = format!("muster-{}-{}", self.run, self.index);
        let run_as = process.run_as.take();

        let mut words = runtime.command_line(&["run", "--name", &name, "--network=host"]);
        if runtime == ContainerRuntime::Podman {
            // Podman would otherwise pass the executor's proxy variables on.
            words.push("--http-proxy=false".into());
        }
        words.push(match container.image_pull_policy() {
            "Always" => "--pull=always".into(),
            "Never" => "--pull=never".into(),
            _ => "--pull=missing".into(),
        });
        words.extend(self.has_input.then(|| "--interactive".into()));
        words.extend(self.resource_flags());
        if let Some(UserIds { uid, gid }) = run_as {
            words.push(format!("--user={uid}:{gid}"));
        }
        words.extend(std::mem::take(&mut process.groups).iter().map(|group| format!("--group-add={group}")));
        if let Some(directory) = volumes.write_attached_files(self.index, run_as)? {
            words.push(format!("--volume={}:{FILES_IN_CONTAINER}:ro", directory.display()));
        }
        if !container.working_dir().is_empty() {
            words.push(format!("--workdir={}", container.working_dir()));
        }
        for mount in &container.volume_mounts {
            words.push(self.volume_flag(mount, volumes, run_as)?);
        }
        if let Some(directory) = self.mpi_directory {
            words.push(format!("--volume={0}:{0}", directory.display()));
        }
        words.extend(self.variable_flags(process.variables.expose())?);
        // As in Kubernetes, `command` replaces the image's entry point, and `args` its arguments.
        let mut container_words = std::mem::take(process.command_line.expose_mut()).into_iter();
        if !container.command.is_empty() {
            words.push(format!("--entrypoint={}", container_words.next().unwrap_or_default()));
        }
        words.push(image.into());
        words.extend(container_words);

        process.command_line = words.into();
        process.program = runtime.program().into();
        // These are for the runtime, and do not reach the container.
        process.variables = executor_variables().into();
        process.directory = self.run_directory.into();
        process.runtime_commands = Some(RuntimeCommands {
            inspect: runtime.command_line(&["container", "inspect", "--format={{.State.OOMKilled}}", &name]),
            kill: runtime.command_line(&["kill", &name]),
            remove: runtime.command_line(&["rm", "--force", "--volumes", &name]),
        });
        Ok(())
    }

    fn resource_flags(&self) -> Vec<String> {
        let container_limits = limits::of_container(self.container, self.pod);
        let mut flags = Vec::new();
        if let Some(amount) = limits::on_resource(&container_limits, MEMORY) {
            let bytes = (amount / UNIT).max(MIN_MEMORY_BYTES);
            flags.push(format!("--memory={bytes}"));
            flags.push(format!("--memory-swap={bytes}"));
        }
        if let Some(millicores) = limits::on_resource(&container_limits, CPU) {
            flags.push(format!("--cpus={}", millicores.max(MIN_MILLICORES) as f64 / UNIT as f64));
        }
        if let Some(gpus) = self.gpus
            && container_limits.iter().any(|(resource, &amount)| is_gpu_resource(resource) && amount > 0)
        {
            match self.runtime {
                ContainerRuntime::Podman => flags.extend(gpus.iter().map(|gpu| format!("--device={GPU}={gpu}"))),
                ContainerRuntime::Docker => flags.push(format!("--gpus=\"device={}\"", gpus.join(","))),
            }
        }
        flags
    }

    /// Colons separate the parts of this flag, so the job's paths may not have any.
    fn volume_flag(
        &self,
        mount: &VolumeMount,
        volumes: &PodVolumes,
        run_as: Option<UserIds>,
    ) -> Result<String, String> {
        let target = mount.mount_path();
        if !target.starts_with('/') || target.contains(':') {
            return Err(format!("{target:?} cannot be a mountPath"));
        }
        let (source, is_read_only) = match volumes.write_data_volume(self.index, mount, run_as)? {
            Some(files) if files.to_string_lossy().contains(':') => return Err("a subPath cannot have a colon".into()),
            Some(files) => (files, true),
            None => (volumes.create_empty_dir(mount)?, mount.read_only()),
        };
        let access = if is_read_only { "ro" } else { "rw" };
        Ok(format!("--volume={}:{target}:{access}", source.display()))
    }

    /// Other users of the machine can see a command line, so a variable goes into a file if that format can hold it.
    fn variable_flags(&self, variables: &StringMap) -> Result<Vec<String>, String> {
        let mut flags = Vec::new();
        let mut file_text = String::new();
        for (name, value) in variables {
            let has_plain_name = name.starts_with(|letter: char| letter.is_alphanumeric() || letter == '_');
            if has_plain_name && !value.contains(['\n', '\r']) {
                file_text.extend([name, "=", value, "\n"]);
            } else {
                flags.push(format!("--env={name}={value}"));
            }
        }
        let file = self.run_directory.join(format!("variables-{}", self.index));
        fs::write(&file, file_text).map_err(|error| format!("cannot write {}: {error}", file.display()))?;
        flags.push(format!("--env-file={}", file.display()));
        Ok(flags)
    }
}

/// Refuses a name that the runtime would read as a flag or as a path on this machine.
fn check_image_name(image: &str) -> Result<(), String> {
    let is_file = FILE_TRANSPORTS.iter().any(|transport| image.starts_with(transport));
    if is_file || !image.starts_with(|letter: char| letter.is_ascii_alphanumeric()) {
        return Err(format!("{image:?} is not the name of an image"));
    }
    Ok(())
}

/// Returns this process's environment, without the variables that are not text.
fn executor_variables() -> StringMap {
    std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())).collect()
}
