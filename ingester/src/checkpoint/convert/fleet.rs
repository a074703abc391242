//! Converts executors, nodes, and what the scheduler remembers about their use, to and from a checkpoint's messages.

use muster_model::Time;
use muster_model::job::ShapeId;
use muster_model::usage::UsageHistory;
use muster_proto::state::{self, executor, gpu_mix};

use super::common::{export_place, import_id, import_place};
use crate::store::rows::{ExecutorRow, GpuMixRow, Liveness, NodeRow, Proto, ShapeCount, StoppingRunRow};

pub fn export_executor(name: String, row: ExecutorRow) -> state::Executor {
    let ExecutorRow { cordon, cordoned_nodes, departures, last_seen, address, liveness, instance } = row;
    let contact = match liveness {
        Liveness::Live => executor::Contact::Live,
        Liveness::Silent => executor::Contact::Silent,
        Liveness::Lost => executor::Contact::Lost,
    };
    state::Executor {
        name,
        cordon,
        cordoned_nodes: cordoned_nodes.into_iter().collect(),
        departures: departures.into_iter().map(|(node, time)| (node, time.0)).collect(),
        last_seen: last_seen.0,
        address,
        contact: contact.into(),
        instance: instance.map(Into::into),
    }
}

pub fn import_executor(executor: state::Executor) -> ExecutorRow {
    ExecutorRow {
        liveness: match executor.contact() {
            executor::Contact::Live => Liveness::Live,
            executor::Contact::Silent => Liveness::Silent,
            executor::Contact::Lost => Liveness::Lost,
        },
        cordon: executor.cordon,
        cordoned_nodes: executor.cordoned_nodes.into_iter().collect(),
        departures: executor.departures.into_iter().map(|(node, time)| (node, Time(time))).collect(),
        last_seen: Time(executor.last_seen),
        address: executor.address,
        instance: executor.instance.map(Into::into),
    }
}

pub fn export_node(NodeRow { place, node, traits_since }: NodeRow) -> state::Node {
    state::Node { place: Some(export_place(&place)), node: node.map(Proto::into_inner), traits_since }
}

pub fn import_node(state::Node { place, node, traits_since }: state::Node) -> NodeRow {
    NodeRow { place: import_place(place.unwrap_or_default()), node: node.map(Proto::new), traits_since }
}

pub fn export_stopping_run(StoppingRunRow { id, place, shape, device }: StoppingRunRow) -> state::StoppingRun {
    state::StoppingRun { run: Some(id.into()), place: Some(export_place(&place)), shape: shape.0, device }
}

pub fn import_stopping_run(state::StoppingRun { run, place, shape, device }: state::StoppingRun) -> StoppingRunRow {
    StoppingRunRow { id: import_id(run), place: import_place(place.unwrap_or_default()), shape: ShapeId(shape), device }
}

pub fn export_usage(pool: String, queue: String, UsageHistory { at, excess }: UsageHistory) -> state::Usage {
    let excess = excess.into_iter().map(|(resource, amount)| (resource, amount.into())).collect();
    state::Usage { pool, queue, time: at.0, excess }
}

pub fn import_usage(usage: state::Usage) -> UsageHistory {
    let excess = usage.excess.into_iter().map(|(resource, amount)| (resource, amount.into())).collect();
    UsageHistory { at: Time(usage.time), excess }
}

/// Exports the running counts of GPU jobs' shapes, with the copy of them that was last announced to the scheduler.
pub fn export_gpu_mix(GpuMixRow { counts, unannounced_jobs }: GpuMixRow, announced: Vec<ShapeCount>) -> state::GpuMix {
    state::GpuMix { counts: export_counts(counts), told: export_counts(announced), untold: unannounced_jobs }
}

/// Returns the running counts, and the copy that was last announced.
pub fn import_gpu_mix(state::GpuMix { counts, told, untold }: state::GpuMix) -> (GpuMixRow, Vec<ShapeCount>) {
    (GpuMixRow { counts: import_counts(counts), unannounced_jobs: untold }, import_counts(told))
}

fn export_counts(counts: Vec<ShapeCount>) -> Vec<gpu_mix::Count> {
    counts.into_iter().map(|ShapeCount { shape, jobs }| gpu_mix::Count { shape: shape.0, jobs }).collect()
}

fn import_counts(counts: Vec<gpu_mix::Count>) -> Vec<ShapeCount> {
    counts.into_iter().map(|count| ShapeCount { shape: ShapeId(count.shape), jobs: count.jobs }).collect()
}
