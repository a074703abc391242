//! The files by which the launcher of an MPIJob finds its workers, and starts processes on them. This module has their
//! names and what they have in common. Each kind of executor writes the scripts in its own way.

use muster_proto::v1::Membership;

use super::host_name::host_name;

/// The directory in which the launcher finds these files on Kubernetes.
pub const DIRECTORY: &str = "/etc/mpi";
/// The file that lists the hosts for `mpirun`.
pub const HOSTFILE: &str = "hostfile";
/// The script that `mpirun` calls in place of ssh, to start a process on a worker.
pub const AGENT: &str = "kubexec.sh";
/// The script that prints the hosts that are running, for elastic Horovod.
pub const DISCOVERY: &str = "discover_hosts.sh";

/// Returns the launcher's host name.
pub fn launcher(membership: &Membership) -> String {
    host_name(membership, "launcher", 0)
}

/// Returns the workers' host names, in order of index.
pub fn workers(membership: &Membership) -> Vec<String> {
    let count = membership.roles.iter().find(|role| role.name == "worker").map_or(0, |role| role.replicas);
    (0..count).map(|index| host_name(membership, "worker", index)).collect()
}

/// Returns the contents of [`HOSTFILE`]. A launcher that does work too is listed first.
pub fn hostfile(membership: &Membership) -> String {
    let hosts = membership.launcher_has_gpu.then(|| launcher(membership)).into_iter().chain(workers(membership));
    let separator = if matches!(&*membership.mpi_implementation, "Intel" | "MPICH") { ":" } else { " slots=" };
    hosts.map(|host| format!("{host}{separator}{}\n", membership.slots)).collect()
}

/// Returns the contents of [`DISCOVERY`]. `running_workers` is a shell command that prints the names of the workers
/// that are running.
pub fn discovery(membership: &Membership, running_workers: &str) -> String {
    let launcher_line = if membership.launcher_has_gpu {
        format!("echo {}:{}\n", launcher(membership), membership.slots)
    } else {
        String::new()
    };
    format!(
        "#!/bin/sh\n{launcher_line}{running_workers} | sort | while read -r host; do echo \"$host:{}\"; done\n",
        membership.slots
    )
}
