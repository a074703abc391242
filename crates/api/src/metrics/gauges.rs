//! The gauges that describe the state. Each function here writes to the recorder of the scrape that calls it.
//!
//! `docs/reference/metrics.md` lists these gauges, and a test checks that it has them all.

use std::cmp::Reverse;

use metrics::{Label, describe_gauge, gauge};
use muster_ingester::{Error, Liveness, Snapshot};
use muster_model::quantity::UNIT;
use muster_model::resources::{CPU, GPU, MEMORY};
use muster_model::{Position, quantity, resources};
use muster_proto::v1::{CellHealth, ClusterUse, Demand, Overview, RoleHealth};
use muster_query::listing::demand;

use crate::monitoring::largest_shares;

/// So many of the busiest queues have series of their own. The others are added up under an empty name, which no queue
/// can have. The same goes for the largest clusters.
const QUEUES_MEASURED: usize = 200;
const CLUSTERS_MEASURED: usize = 200;
/// Smaller shares are left out.
const SHARES_MEASURED: usize = 500;
/// The jobs of rarer shapes are added up under `cpu="other"`.
const SHAPES_MEASURED: usize = 100;
const MAX_SHAPE_LABEL_BYTES: usize = 256;

/// Adds the value to a series, which starts at zero in each scrape. So several values may share one series.
fn add_gauge<const N: usize>(name: &'static str, help: &'static str, labels: [(&'static str, &str); N], value: f64) {
    describe_gauge!(name, help);
    // The exporter takes a backslash for the start of an escape unless it is doubled.
    let labels = labels.map(|(label, text)| Label::new(label, text.replace('\\', "\\\\")));
    gauge!(name, Vec::from(labels)).increment(value);
}

fn flag(is_so: bool) -> f64 {
    u8::from(is_so).into()
}

pub fn measure_watchers(open_streams: usize) {
    add_gauge("muster_watchers", "Open event streams and waits on this replica", [], open_streams as f64);
}

/// `end` is the position of the log's last record, or `None` if the log has not answered.
pub fn measure_journal(snapshot: &Snapshot, end: Option<Position>) -> Result<(), Error> {
    add_gauge("muster_log_up", "Whether the log answered during this scrape", [], flag(end.is_some()));
    if let Some(end) = end {
        let lag = end.saturating_sub(snapshot.progress.position);
        add_gauge("muster_ingest_lag_records", "Records in the log that this replica has not folded", [], lag as f64);
    }
    let executors = snapshot.executors()?;
    for (liveness, name) in [(Liveness::Live, "live"), (Liveness::Silent, "silent"), (Liveness::Lost, "lost")] {
        let count = executors.values().filter(|executor| executor.liveness == liveness).count();
        add_gauge("muster_executors", "Executors, by whether they are in touch", [("state", name)], count as f64);
    }
    Ok(())
}

pub fn measure_health(health: &CellHealth) {
    add_gauge(
        "muster_ready",
        "Whether this replica can append and keeps folding",
        [],
        flag(health.replica_trouble.is_empty()),
    );
    add_gauge(
        "muster_recovering",
        "Whether scheduling waits for an operator after a restore",
        [],
        flag(health.recovering),
    );
    let ahead = health.log_clock_ahead_seconds;
    add_gauge("muster_log_clock_ahead_seconds", "How far the log's clock is ahead of the journal's time", [], ahead);
    for RoleHealth { role, replicas, behind_records, behind_seconds } in &health.roles {
        let labels = [("role", &**role)];
        add_gauge("muster_role_replicas", "Replicas that hold a role and make progress", labels, replicas.len() as f64);
        add_gauge("muster_role_behind_records", "What a role has yet to take in", labels, *behind_records as f64);
        add_gauge("muster_role_behind_seconds", "How long the oldest of that has waited", labels, *behind_seconds);
    }
    let archive = health.archive.clone().unwrap_or_default();
    for (name, help, value) in [
        (
            "muster_archive_position",
            "The last record that the archive is known to have",
            archive.archived_through as f64,
        ),
        ("muster_archive_behind_seconds", "How long a record may have waited for the archive", archive.behind_seconds),
        (
            "muster_archive_failing",
            "Whether the archive cannot be written, or is damaged",
            flag(!archive.trouble.is_empty()),
        ),
        ("muster_log_dropped_position", "The last record that only the archive has", archive.dropped_through as f64),
    ] {
        add_gauge(name, help, [], value);
    }
    for cause in ["publisher", "scheduler", "recovery"] {
        let overdue = if health.pruning_waits_for == cause { health.pruning_overdue_seconds } else { 0.0 };
        add_gauge(
            "muster_pruning_overdue_seconds",
            "How long pruning has been held back",
            [("waits_for", cause)],
            overdue,
        );
    }
}

pub fn measure_queues(overview: &Overview) {
    let mut queues = Vec::from_iter(&overview.queues);
    queues.sort_by_key(|queue| Reverse(queue.jobs.as_ref().map_or(0, |jobs| jobs.queued + jobs.leased)));
    for (rank, queue) in queues.into_iter().enumerate() {
        let labels = [("queue", if rank < QUEUES_MEASURED { &*queue.name } else { "" })];
        let queued = queue.jobs.as_ref().map_or(0, |jobs| jobs.queued);
        let leased = queue.jobs.as_ref().map_or(0, |jobs| jobs.leased);
        add_gauge("muster_queue_queued_jobs", "Jobs that wait in a queue", labels, queued as f64);
        add_gauge("muster_queue_leased_jobs", "Jobs of a queue that hold a lease", labels, leased as f64);
    }
    for share in largest_shares(overview, SHARES_MEASURED) {
        let labels = [("pool", &*share.pool), ("queue", &*share.queue)];
        add_gauge(
            "muster_queue_share_ratio",
            "What a queue has of a pool, by its dominant resource",
            labels,
            share.actual,
        );
        add_gauge("muster_queue_fair_share_ratio", "What a queue is due of a pool", labels, share.fair);
    }
}

pub fn measure_clusters(clusters: &[ClusterUse]) {
    let mut clusters = Vec::from_iter(clusters);
    clusters.sort_by_key(|cluster| Reverse(cluster.nodes));
    for (rank, cluster) in clusters.into_iter().enumerate() {
        let has_own_series = rank < CLUSTERS_MEASURED;
        let pool = ("pool", if has_own_series { &*cluster.pool } else { "" });
        let executor = ("executor", if has_own_series { &*cluster.executor } else { "" });
        for (state, nodes) in [("open", cluster.nodes - cluster.closed_nodes), ("closed", cluster.closed_nodes)] {
            add_gauge(
                "muster_nodes",
                "Nodes, by whether they take jobs",
                [pool, executor, ("state", state)],
                nodes.into(),
            );
        }
        let units = |thousandths: i64| thousandths as f64 / UNIT as f64;
        let stranded = units(cluster.stranded_gpus);
        add_gauge("muster_stranded_gpus", "Free GPUs that the jobs at hand cannot use", [pool, executor], stranded);
        for name in [CPU, MEMORY, GPU] {
            let labels = [pool, executor, ("resource", name)];
            let capacity = units(resources::amount(&cluster.capacity, name));
            let allocated = units(resources::amount(&cluster.allocated, name));
            add_gauge("muster_resource_capacity", "Cores, bytes or GPUs that jobs may use", labels, capacity);
            add_gauge("muster_resource_allocated", "Cores, bytes or GPUs that runs hold", labels, allocated);
        }
    }
}

/// Counts the queued jobs by their shape (their requests and constraints), for autoscalers.
pub fn measure_demand(snapshot: &Snapshot) -> Result<(), Error> {
    const NAME: &str = "muster_demand_jobs";
    const HELP: &str = "Queued jobs by what each asks for";
    let demand = demand::largest(snapshot, "", SHAPES_MEASURED)?;
    for Demand { shape, jobs } in demand.shapes {
        let shape = shape.unwrap_or_default();
        let amount = |resource| quantity::format(resources::amount(&shape.requests, resource));
        let selector: Vec<_> = shape.node_selector.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let labels = [
            ("cpu", amount(CPU)),
            ("memory", amount(MEMORY)),
            ("gpu", amount(GPU)),
            ("priority_class", shape.priority_class.clone()),
            ("node_selector", selector.join(",")),
        ];
        let labels =
            labels.each_ref().map(|(name, text)| (*name, &text[..text.floor_char_boundary(MAX_SHAPE_LABEL_BYTES)]));
        add_gauge(NAME, HELP, labels, jobs as f64);
    }
    add_gauge(NAME, HELP, [("cpu", "other")], demand.other_jobs as f64);
    Ok(())
}
