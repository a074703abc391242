//! Measures the machine that the local executor runs on, so that it can be offered to the server as a node.

use std::io;
use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};
use std::path::Path;
use std::thread::available_parallelism;

use muster_model::command::runtime::{LABEL as RUNTIME_LABEL, PROCESS};
use muster_model::files::nodes::{self, GPU_MODEL_LABEL};
use muster_model::quantity::{MAX_AMOUNT, UNIT};
use muster_model::resources::{Amounts, CPU, GPU, MEMORY, STORAGE};
use muster_proto::v1::Node;
use rustix::fs::statvfs;
use sysinfo::System;

use super::cgroups::OwnCgroups;
use super::gpus::Gpu;
use super::runtime::ContainerRuntime;

/// Describes this machine as a node, with its cores, its memory, its GPUs, and the size of the file system that holds
/// `directory`. It has no more cores or memory than the executor's own cgroup allows. `overrides` replaces those amounts
/// and adds others.
pub fn as_node(
    directory: &Path,
    gpus: &[Gpu],
    overrides: Amounts,
    runtime: Option<ContainerRuntime>,
) -> io::Result<Node> {
    let mut system = System::new().map_err(io::Error::other)?;
    system.refresh_memory();
    let memory_limit_bytes = OwnCgroups::find().ok().and_then(|own| own.memory_limit_bytes());
    let memory_bytes = system.total_memory().min(memory_limit_bytes.unwrap_or(u64::MAX));
    let disk = statvfs(directory)?;
    let mut capacity = Amounts::from([
        (CPU.into(), in_thousandths(available_parallelism()?.get() as u64)),
        (MEMORY.into(), in_thousandths(memory_bytes)),
        (STORAGE.into(), in_thousandths(disk.f_blocks.saturating_mul(disk.f_frsize))),
        (GPU.into(), 0),
    ]);
    for gpu in gpus {
        *capacity.entry(gpu.resource.clone()).or_default() += UNIT;
    }
    capacity.extend(overrides);
    let name = System::host_name().ok().filter(|name| !name.is_empty()).unwrap_or_else(|| "localhost".into());
    let mut node = nodes::new_node(name, capacity);
    node.labels.insert(RUNTIME_LABEL.into(), runtime.map_or(PROCESS, ContainerRuntime::program).into());
    // A kubelet sets these, with Go's names for the processors, and many manifests select by them.
    let processor = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    node.labels.insert("kubernetes.io/arch".into(), processor.into());
    node.labels.insert("kubernetes.io/os".into(), std::env::consts::OS.into());
    if let Some(first) = gpus.first()
        && gpus.iter().all(|gpu| gpu.model == first.model)
    {
        node.labels.insert(GPU_MODEL_LABEL.into(), first.model.replace(' ', "-"));
    }
    Ok(node)
}

/// Muster counts every resource in thousandths, up to a limit.
fn in_thousandths(count: u64) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX).saturating_mul(UNIT).min(MAX_AMOUNT)
}

/// Returns an address of the host name, preferring IPv4. It is the loopback address only if the name has no other.
pub fn ip_address(host_name: &str) -> String {
    let addresses = (host_name, 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip());
    let best = addresses.filter(|ip| !ip.is_loopback()).min_by_key(IpAddr::is_ipv6);
    best.unwrap_or(Ipv4Addr::LOCALHOST.into()).to_string()
}
