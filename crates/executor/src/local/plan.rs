//! Turns a pod into a [`RunPlan`]: one process for each container, with its arguments, variables, user and mounts.
//!
//! A pod that asks for something that only Kubernetes could give is refused here, before anything starts. The errors in
//! this file are shown to the job's owner after "Container NAME did not start:".

use std::path::Path;
use std::time::Duration;

use muster_model::admission::is_sidecar;
use muster_model::command::{self, attachments::FILES_IN_CONTAINER};
use muster_model::resources::Amounts;
use muster_model::run_options::RunOptions;
use muster_proto::core::{Container, PodSpec};

use super::environment::{ExpansionBudget, VariableResolver, expand_references};
use super::gpus::VISIBLE_DEVICES;
use super::runtime::{ContainerRuntime, ImageLaunch};
use super::supervisor::protocol::{BindMount, ContainerExit, ContainerRole, OutputPlan, ProcessSpec, RunPlan};
use super::users::{self, AccountPolicy, JobAccount};
use super::volumes::PodVolumes;
use super::{caller, limits, streams};
use crate::lease::{Lease, StringMap};

/// The executor's settings that apply to the processes of every job.
pub struct LaunchSettings {
    pub accounts: AccountPolicy,
    /// If set, containers run from their images. Otherwise their commands run as plain processes.
    pub runtime: Option<ContainerRuntime>,
    /// The executor's own environment variables that plain processes get.
    pub variables: StringMap,
    /// What the node offers.
    pub capacity: Amounts,
}

/// All that the plan of one run depends on.
pub struct PodPlanner<'a> {
    pub settings: &'a LaunchSettings,
    pub lease: &'a Lease,
    pub pod: &'a PodSpec,
    /// The directory that the run's containers share, and that is removed when the run ends.
    pub run_directory: &'a Path,
    /// The IP address that the pod is told it has.
    pub address: &'a str,
    /// If the run is a member of an MPIJob, the directory that it shares with the other members.
    pub mpi_directory: Option<&'a Path>,
    /// The names of the run's GPUs, or `None` on a machine without GPUs.
    pub gpus: Option<Vec<String>>,
}

impl PodPlanner<'_> {
    /// Returns the plan, or the failure of the first container that cannot run. This writes the files of the pod's
    /// volumes into the run's directory.
    pub fn plan(&self) -> Result<RunPlan, ContainerExit> {
        let init_containers = self.pod.init_containers.iter().map(|container| {
            (container, if is_sidecar(container) { ContainerRole::Sidecar } else { ContainerRole::Init })
        });
        let main_containers = self.pod.containers.iter().map(|container| (container, ContainerRole::Main));
        let refusal =
            |cause: String| ContainerExit::not_started(self.pod.containers.first().map_or("", Container::name), cause);
        let options = RunOptions::read(&self.lease.job().annotations).map_err(|invalid| refusal(invalid.0))?;
        let mut budget = ExpansionBudget::default();
        let mut processes = Vec::new();
        for (index, (container, role)) in init_containers.chain(main_containers).enumerate() {
            let process = self.plan_container(
                index,
                container,
                role,
                options.has_input && index == self.pod.init_containers.len(),
                &mut budget,
            );
            processes.push(process.map_err(|error| ContainerExit::not_started(container.name(), error))?);
        }
        let duration = |seconds: i64| Duration::from_secs(seconds.max(0) as u64);
        let deadline = Some(duration(self.pod.active_deadline_seconds())).filter(|deadline| !deadline.is_zero());
        let warning = options.warning.zip(deadline).map(|(warning, deadline)| streams::plan_warning(warning, deadline));
        let mut plan = RunPlan {
            run: self.lease.run,
            processes,
            grace_period: duration(self.pod.termination_grace_period_seconds()),
            must_keep_running: self.lease.job().membership.is_some() && self.pod.restart_policy() == "Always",
            spares_leftovers: command::is_command(&self.lease.job().annotations) && self.settings.runtime.is_none(),
            deadline,
            max_silence: duration(self.lease.spec.max_silence_seconds.into()),
            warning: warning.transpose().map_err(refusal)?,
            has_input: options.has_input,
            output: OutputPlan::default(),
        };
        if let Some(main) = plan.first_main() {
            plan.output = streams::plan_output(&options, self.lease, main, self.run_directory).map_err(refusal)?;
        }
        Ok(plan)
    }

    /// `index` counts through all of the pod's containers, and keeps their files apart.
    fn plan_container(
        &self,
        index: usize,
        container: &Container,
        role: ContainerRole,
        has_input: bool,
        budget: &mut ExpansionBudget,
    ) -> Result<ProcessSpec, String> {
        if let Some(feature) = self.unsupported_feature(container) {
            return Err(format!("{feature} needs Kubernetes"));
        }
        let LaunchSettings { accounts, runtime, .. } = self.settings;
        let account = accounts.account_for(&self.lease.spec.owner)?;
        let volumes = PodVolumes { lease: self.lease, pod: self.pod, run_directory: self.run_directory };
        let resolver = VariableResolver {
            lease: self.lease,
            pod: self.pod,
            address: self.address,
            capacity: &self.settings.capacity,
            files_directory: self.lease.attached_files().map(|_| match runtime {
                Some(_) => FILES_IN_CONTAINER.into(),
                None => volumes.attached_files_directory(index).display().to_string(),
            }),
        };
        let variables = resolver.resolve(container, budget)?;
        let mut command_line = Vec::new();
        for word in container.command.iter().chain(&container.args) {
            command_line.push(budget.spend(expand_references(word, &variables))?);
        }
        let user = account.as_ref().map(|account| &account.user);
        let mut process = ProcessSpec {
            name: container.name().into(),
            role,
            program: container.command.first().cloned().unwrap_or_default(),
            command_line: command_line.into(),
            variables: variables.into(),
            byte_variables: Vec::new().into(),
            mounts: Vec::new(),
            directory: self.run_directory.join(container.working_dir()),
            run_as: users::choose_ids(container, self.pod, user, runtime.is_some())?,
            groups: account.as_ref().map(|account| account.supplementary_groups.clone()).unwrap_or_default(),
            umask: None,
            oom_score: limits::oom_score(&limits::of_container(container, self.pod), &self.settings.capacity),
            runtime_commands: None,
        };
        if let Some(runtime) = *runtime {
            let launch = ImageLaunch {
                runtime,
                run: self.lease.run,
                pod: self.pod,
                container,
                index,
                has_input,
                run_directory: self.run_directory,
                mpi_directory: self.mpi_directory,
                gpus: self.gpus.as_deref(),
            };
            launch.wrap(&mut process, &volumes)?;
        } else {
            self.complete_plain_process(&mut process, index, container, &volumes, account.as_ref())?;
        }
        Ok(process)
    }

    /// Names the first thing that the container or its pod asks for, and that the local executor cannot give.
    fn unsupported_feature(&self, container: &Container) -> Option<&'static str> {
        let job = self.lease.job();
        let has_hook =
            container.lifecycle.as_ref().is_some_and(|hooks| hooks.post_start.is_some() || hooks.pre_stop.is_some());
        let is_privileged = container.security_context.as_ref().is_some_and(|security| {
            security.privileged() || security.capabilities.as_ref().is_some_and(|changes| !changes.add.is_empty())
        });
        let features = [
            ("a lifecycle hook", has_hook),
            ("a liveness or startup probe", container.liveness_probe.is_some() || container.startup_probe.is_some()),
            ("volumeDevices", !container.volume_devices.is_empty()),
            ("a privileged container", is_privileged),
            ("a service or an ingress", !job.services.is_empty() || !job.ingress.is_empty()),
            ("hostAliases", !self.pod.host_aliases.is_empty()),
            ("resourceClaims", !self.pod.resource_claims.is_empty()),
            ("runtimeClassName", !self.pod.runtime_class_name().is_empty()),
        ];
        features.into_iter().find(|&(_, is_asked_for)| is_asked_for).map(|(feature, _)| feature)
    }

    /// Adds the mounts, directory, umask and variables that a container needs when its command runs as a plain process.
    fn complete_plain_process(
        &self,
        process: &mut ProcessSpec,
        index: usize,
        container: &Container,
        volumes: &PodVolumes,
        account: Option<&JobAccount>,
    ) -> Result<(), String> {
        let annotations = &self.lease.job().annotations;
        if command::is_command(annotations) && !container.image().is_empty() {
            return Err("it must run in its image, and this executor has no --runtime".into());
        }
        if container.command.is_empty() {
            return Err("it has no command, so it needs its image, and this executor has no --runtime".into());
        }
        for mount in &container.volume_mounts {
            let Some(source) = volumes.write_data_volume(index, mount, process.run_as)? else {
                let volume = mount.name();
                return Err(format!("a process cannot mount volume {volume:?}, and this executor has no --runtime"));
            };
            process.mounts.push(BindMount { source, target: self.run_directory.join(mount.mount_path()) });
        }
        // An outer mount would hide an inner one that came before it.
        process.mounts.sort_by(|left, right| left.target.cmp(&right.target));

        volumes.write_attached_files(index, process.run_as)?;
        if let Some(directory) = annotations.get(command::DIRECTORY).filter(|_| container.working_dir().is_empty()) {
            process.directory = self.run_directory.join(directory);
        }
        process.umask = command::umask(annotations).map_err(|invalid| invalid.0)?;
        self.complete_variables(process, account);
        Ok(())
    }

    /// Later variables replace earlier ones, so a job can set its own HOME or PATH, and cannot choose its GPUs.
    fn complete_variables(&self, process: &mut ProcessSpec, account: Option<&JobAccount>) {
        let mut variables = StringMap::from([("HOME".into(), self.run_directory.display().to_string())]);
        if let Some(JobAccount { user, .. }) = account {
            variables.insert("USER".into(), user.name.clone());
            if matches!(self.settings.accounts, AccountPolicy::Submitter) {
                variables.insert("HOME".into(), user.dir.display().to_string());
            }
        }
        variables.extend(self.settings.variables.clone());
        let mut own = std::mem::replace(process.variables.expose_mut(), variables);

        let account_name = match (&self.settings.accounts, process.run_as) {
            (AccountPolicy::Executor(name), None) => Some(name),
            _ => account.map(|account| &account.user.name),
        };
        if let Some(environment) = account_name.and_then(|name| caller::environment(self.lease, name)) {
            caller::set_variables(process, environment);
            // The job's directory need not be the caller's.
            process.variables.expose_mut().insert("PWD".into(), process.directory.display().to_string());
        }
        let variables = process.variables.expose_mut();
        variables.append(&mut own);
        if let Some(gpus) = &self.gpus {
            variables.insert(VISIBLE_DEVICES.into(), gpus.join(","));
        }
    }
}
