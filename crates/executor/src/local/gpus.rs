//! Finds the machine's GPUs, and decides which of them each run gets.
//!
//! The server only counts whole GPUs. For jobs that ask for a part of a GPU, it numbers the node's shared devices from
//! 1, and leases with the same number must get the same device. This module maps both onto real devices.
//!
//! A GPU that is split with MIG is offered as its slices, each size under the resource name that it has on Kubernetes.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;

use muster_model::quantity::UNIT;
use muster_model::resources::{self, Amounts, GPU};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

/// The variable that tells CUDA which devices a process may use.
pub const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

/// The name of a slice's resource is this, and then its size, such as `1g.5gb`.
const MIG_PREFIX: &str = "nvidia.com/mig-";

/// No more devices than this are tracked, however many the executor is told to offer.
const MAX_DEVICES: i64 = 1024;

/// A GPU, or a slice of one, that `nvidia-smi` has listed.
#[derive(Clone)]
pub struct Gpu {
    pub resource: String,
    /// Unlike an index, the UUID means the same to CUDA as to `nvidia-smi`.
    uuid: String,
    pub model: String,
}

/// Returns whether a resource stands for whole GPUs or for slices.
pub fn is_gpu_resource(name: &str) -> bool {
    name == GPU || name.starts_with(MIG_PREFIX)
}

/// Returns the GPUs that the executor itself may use. A machine without `nvidia-smi` has none.
pub fn discover() -> Vec<Gpu> {
    let listing = Command::new("nvidia-smi").args(["--query-gpu=index,uuid,name", "--format=csv,noheader"]).output();
    let Ok(listing) = listing else { return Vec::new() };
    if !listing.status.success() {
        tracing::warn!("offering no GPU, since nvidia-smi ended with {}", listing.status);
        return Vec::new();
    }
    let visible_devices = std::env::var(VISIBLE_DEVICES).ok();
    let is_visible = |is_meant: &dyn Fn(&str) -> bool| {
        visible_devices.as_ref().is_none_or(|names| names.split(',').map(str::trim).any(is_meant))
    };
    let tree = Command::new("nvidia-smi").arg("-L").output().map(|listing| listing.stdout).unwrap_or_default();
    let tree = String::from_utf8_lossy(&tree);
    let mut gpus = Vec::new();
    for line in String::from_utf8_lossy(&listing.stdout).lines() {
        let [index, uuid, model] = line.splitn(3, ',').map(str::trim).collect::<Vec<_>>()[..] else { continue };
        // CUDA takes an index, or the start of a UUID.
        let is_gpu_visible = is_visible(&|name| name == index || (name.starts_with("GPU-") && uuid.starts_with(name)));
        let whole = Gpu { resource: GPU.into(), uuid: uuid.into(), model: model.into() };
        let slices = slices_of(&whole, &tree);
        let devices = if slices.is_empty() { vec![whole] } else { slices };
        gpus.extend(devices.into_iter().filter(|device| is_gpu_visible || is_visible(&|name| name == device.uuid)));
    }
    gpus
}

/// Finds a GPU's slices in the output of `nvidia-smi -L`, where they follow it as `MIG SIZE Device N: (UUID: UUID)`.
fn slices_of(gpu: &Gpu, tree: &str) -> Vec<Gpu> {
    let after_gpu = tree.lines().skip_while(|line| !line.contains(&gpu.uuid)).skip(1);
    let slice = |line: &str| {
        let ["MIG", size, .., uuid] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        let resource = format!("{MIG_PREFIX}{}", size.replace('+', "."));
        Some(Gpu { resource, uuid: uuid.trim_end_matches(')').into(), model: gpu.model.clone() })
    };
    after_gpu.map_while(slice).collect()
}

/// The machine's devices, by resource.
pub struct GpuPools(BTreeMap<String, Arc<GpuAllocator>>);

impl GpuPools {
    /// `capacity` is what the node offers.
    pub fn new(found: &[Gpu], capacity: &Amounts) -> Self {
        let mut pools = BTreeMap::new();
        for (resource, &amount) in capacity.iter().filter(|(resource, _)| is_gpu_resource(resource)) {
            let devices = found.iter().filter(|gpu| gpu.resource == *resource).cloned().collect();
            pools.insert(resource.clone(), Arc::new(GpuAllocator::new(devices, amount)));
        }
        Self(pools)
    }

    /// Gives a run the devices that it `wants`, or returns `None` if the machine has too few. `shared_number` is that
    /// of the GPU of which it has a part, or 0.
    pub async fn allocate(&self, wants: &Amounts, shared_number: u32) -> Option<RunGpus> {
        let mut allocations = BTreeMap::new();
        for (resource, pool) in &self.0 {
            let shared_number = if resource == GPU { shared_number } else { 0 };
            allocations
                .insert(resource.clone(), pool.allocate(resources::amount(wants, resource), shared_number).await?);
        }
        Some(RunGpus(allocations))
    }

    /// Takes the devices that an adopted run has had all along, as far as this executor still offers them.
    pub fn reclaim(&self, held: &HeldGpus) -> RunGpus {
        let reclaim =
            |(resource, devices): (&String, _)| Some((resource.clone(), self.0.get(resource)?.reclaim(devices)));
        RunGpus(held.iter().filter_map(reclaim).collect())
    }
}

/// The devices of one run by resource, as they are written down for the executor's next process.
pub type HeldGpus = BTreeMap<String, HeldDevices>;

/// A run's devices of one resource.
#[derive(Serialize, Deserialize)]
pub struct HeldDevices {
    names: Vec<String>,
    /// The server's number for a shared device, or 0.
    shared_number: u32,
}

/// The devices of one run, by resource. Dropping this frees them.
pub struct RunGpus(BTreeMap<String, GpuAllocation>);

impl RunGpus {
    pub fn held(&self) -> HeldGpus {
        let held = |allocation: &GpuAllocation| HeldDevices {
            names: allocation.device_names().collect(),
            shared_number: allocation.shared_number,
        };
        self.0.iter().map(|(resource, allocation)| (resource.clone(), held(allocation))).collect()
    }

    /// Returns what CUDA calls the run's devices, or `None` on a machine without GPUs. On any other machine, a run
    /// that asked for no GPU gets an empty list, which hides all devices from it.
    pub fn device_names(&self) -> Option<Vec<String>> {
        let has_gpus = self.0.values().any(|allocation| !allocation.allocator.names.is_empty());
        has_gpus.then(|| self.0.values().flat_map(GpuAllocation::device_names).collect())
    }
}

/// Keeps track of which devices of one resource are in use.
struct GpuAllocator {
    /// What CUDA calls each device.
    names: Vec<String>,
    /// In the order of `names`.
    states: Mutex<Vec<DeviceState>>,
    freed: Notify,
}

#[derive(Clone, Copy, PartialEq)]
enum DeviceState {
    Free,
    /// One run has the whole device.
    Exclusive,
    /// The device is the one that the server calls `number`, and `runs` runs have parts of it.
    Shared {
        number: u32,
        runs: u32,
    },
}

impl GpuAllocator {
    /// `offered_thousandths` is the node's capacity. If that is more than was found, devices go by their indexes.
    fn new(found: Vec<Gpu>, offered_thousandths: i64) -> Self {
        let count = (offered_thousandths / UNIT).min(MAX_DEVICES) as usize;
        let names = if found.len() >= count {
            found.into_iter().map(|gpu| gpu.uuid).collect()
        } else {
            (0..count).map(|index| index.to_string()).collect()
        };
        Self { names, states: Mutex::new(vec![DeviceState::Free; count]), freed: Notify::new() }
    }

    /// Gives a run its devices, or returns `None` if the machine has too few. `shared_number` is 0 for whole devices.
    /// This may have to wait, since a stopped run keeps its devices during its grace period.
    async fn allocate(self: &Arc<Self>, thousandths: i64, shared_number: u32) -> Option<GpuAllocation> {
        let count = (thousandths as usize).div_ceil(UNIT as usize);
        loop {
            let freed = self.freed.notified();
            if let Some(devices) = self.try_allocate(count, shared_number) {
                return Some(GpuAllocation { allocator: self.clone(), devices, shared_number });
            }
            if count > self.states.lock().len() {
                return None;
            }
            freed.await;
        }
    }

    fn try_allocate(&self, count: usize, shared_number: u32) -> Option<Vec<usize>> {
        let mut states = self.states.lock();
        for (device, state) in states.iter_mut().enumerate() {
            if let DeviceState::Shared { number, runs } = state
                && *number == shared_number
            {
                *runs += 1;
                return Some(vec![device]);
            }
        }
        let free: Vec<_> =
            (0..states.len()).filter(|&device| states[device] == DeviceState::Free).take(count).collect();
        if free.len() < count {
            return None;
        }
        for &device in &free {
            states[device] = match shared_number {
                0 => DeviceState::Exclusive,
                number => DeviceState::Shared { number, runs: 1 },
            };
        }
        Some(free)
    }

    fn reclaim(self: &Arc<Self>, held: &HeldDevices) -> GpuAllocation {
        let shared_number = held.shared_number;
        let mut states = self.states.lock();
        let devices: Vec<_> = (0..states.len()).filter(|&device| held.names.contains(&self.names[device])).collect();
        for &device in &devices {
            states[device] = match (states[device], shared_number) {
                (DeviceState::Shared { number, runs }, _) => DeviceState::Shared { number, runs: runs + 1 },
                (_, 0) => DeviceState::Exclusive,
                (_, number) => DeviceState::Shared { number, runs: 1 },
            };
        }
        GpuAllocation { allocator: self.clone(), devices, shared_number }
    }

    fn release(&self, device: usize) {
        match &mut self.states.lock()[device] {
            DeviceState::Shared { runs, .. } if *runs > 1 => *runs -= 1,
            state => *state = DeviceState::Free,
        }
        self.freed.notify_waiters();
    }
}

/// One run's devices of one resource. Dropping the allocation frees them.
struct GpuAllocation {
    allocator: Arc<GpuAllocator>,
    devices: Vec<usize>,
    shared_number: u32,
}

impl GpuAllocation {
    fn device_names(&self) -> impl Iterator<Item = String> {
        self.devices.iter().map(|&device| self.allocator.names[device].clone())
    }
}

impl Drop for GpuAllocation {
    fn drop(&mut self) {
        for &device in &self.devices {
            self.allocator.release(device);
        }
    }
}
