//! `muster doctor`, which checks one by one what a working installation needs. Each `check_…` function judges one part.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use muster_client::Client;
use muster_client::v1::{ArchiveHealth, CellHealth, CellStatus, NodeStatus, RoleHealth};
use muster_ingester::NEWEST_LEVEL;
use muster_log::kafka::{KafkaCluster, Topic, TopicAdmin};
use muster_log::{AccessMode, Error as LogError};
use serde_json::json;

use self::CheckOutcome::{Failed, Passed, Warning};
use super::nodes::is_cordoned;
use crate::args::{ConnectionArgs, StorageArgs};
use crate::output::{Printer, TableColumn, table_rows};

/// With less free space, RocksDB may be unable to flush its buffers.
const LEAST_FREE_BYTES: u64 = 256 << 20;
/// With less free space, RocksDB may be unable to compact.
const AMPLE_FREE_BYTES: u64 = 4 << 30;

/// A role or a clock that is off by this much is reported. The alerts that come with Muster use the same limit.
const LONGEST_LAG_SECONDS: f64 = 10.0;

const COLUMNS: &[TableColumn<CheckResult>] = &[
    TableColumn::new("CHECK", |result| result.name.clone()),
    TableColumn::new("VERDICT", |result| result.outcome.name().into()),
    TableColumn::new("DETAIL", |result| result.detail.clone()),
];

/// Check the log, Kafka's topics, the disk, the server, each role and the executors.
///
/// Run it on a replica's machine, with that replica's --data and --log. It changes nothing, and exits with 1 if a check
/// fails.
#[derive(clap::Args)]
pub struct DoctorArgs {
    #[command(flatten)]
    storage: StorageArgs,
}

impl DoctorArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let storage = &self.storage;
        let mut results = match storage.log.kafka_cluster(&storage.kafka_settings()?) {
            Some(cluster) => check_kafka(&cluster),
            None => vec![check_embedded_log(storage)],
        };
        results.push(check_disk(&storage.data).unwrap_or_else(|error| CheckResult::new("disk", Failed, error)));
        match connection.connect().await {
            Ok(client) => {
                results.extend(check_server(&client).await);
                results.extend(check_executors(&client).await);
            }
            Err(error) => results.push(CheckResult::new("server", Failed, error)),
        }

        // A failed check decides the exit status, even if printing fails too.
        let printed = print_results(&results, printer);
        let failed = results.iter().filter(|result| result.outcome == Failed).count();
        ensure!(failed == 0, "{failed} of {} checks failed", results.len());
        printed
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum CheckOutcome {
    Passed,
    Warning,
    Failed,
}

impl CheckOutcome {
    fn name(self) -> &'static str {
        match self {
            Passed => "ok",
            Warning => "warning",
            Failed => "failed",
        }
    }
}

/// One line of the report.
struct CheckResult {
    /// What was checked, such as "disk" or "executor east".
    name: String,
    outcome: CheckOutcome,
    detail: String,
}

impl CheckResult {
    fn new(name: impl Display, outcome: CheckOutcome, detail: impl Display) -> Self {
        // The alternate form makes an error show its causes too.
        Self { name: name.to_string(), outcome, detail: format!("{detail:#}") }
    }
}

fn print_results(results: &[CheckResult], printer: Printer) -> Result<()> {
    if !printer.is_json() {
        return printer.table(table_rows(COLUMNS, results));
    }
    for CheckResult { name, outcome, detail } in results {
        printer.line(json!({"check": name, "verdict": outcome.name(), "detail": detail}))?;
    }
    Ok(())
}

fn check_embedded_log(storage: &StorageArgs) -> CheckResult {
    match storage.log.open(&storage.data, AccessMode::Read).and_then(|log| log.end()) {
        Ok(end) => CheckResult::new("log", Passed, format!("the embedded log ends at position {end}")),
        Err(error @ LogError::Absent(_)) => {
            CheckResult::new("log", Warning, format!("{error}; give --data and --log as the server has them"))
        }
        Err(error) => CheckResult::new("log", Failed, error),
    }
}

fn check_kafka(cluster: &KafkaCluster) -> Vec<CheckResult> {
    // Connecting alone does not show that a broker answers, so this also asks a question.
    let connect = || {
        let admin = TopicAdmin::connect(cluster)?;
        admin.partitions(&cluster.topic_name(Topic::Journal)).map(|_| admin)
    };
    let admin = match connect() {
        Ok(admin) => admin,
        Err(error) => return vec![CheckResult::new("kafka", Failed, error)],
    };
    let mut results = vec![CheckResult::new("kafka", Passed, format!("{} answers", cluster.brokers))];
    for topic in Topic::ALL {
        let topic_name = cluster.topic_name(topic);
        let name = format!("topic {topic_name}");
        results.push(match admin.prepare(&[(topic, topic_name)], AccessMode::Append) {
            Ok(_) => CheckResult::new(name, Passed, "its settings lose no message"),
            Err(LogError::Absent(_)) => {
                CheckResult::new(name, Warning, "it is absent; a server that needs it will make it")
            }
            Err(error) => CheckResult::new(name, Failed, error),
        });
    }
    results
}

/// Checks the data directory, or if that does not exist yet, the directory in which a server would make it.
fn check_disk(data: &Path) -> Result<CheckResult> {
    let data = std::path::absolute(data)?;
    let directory = data.ancestors().find(|path| path.exists()).context("no directory above it exists")?;
    ensure!(directory.is_dir(), "{} is not a directory", directory.display());
    rustix::fs::access(directory, rustix::fs::Access::WRITE_OK)
        .with_context(|| format!("{} cannot be written", directory.display()))?;
    let disk = rustix::fs::statvfs(directory)?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    let total = disk.f_blocks.saturating_mul(disk.f_frsize);
    let detail = format!("{} has {} free of {}", directory.display(), HumanBytes(free), HumanBytes(total));
    Ok(CheckResult::new("disk", judge_free_space(free), detail))
}

fn judge_free_space(free_bytes: u64) -> CheckOutcome {
    match free_bytes {
        ..LEAST_FREE_BYTES => Failed,
        LEAST_FREE_BYTES..AMPLE_FREE_BYTES => Warning,
        _ => Passed,
    }
}

async fn check_server(client: &Client) -> Vec<CheckResult> {
    let status = match client.status(false).await {
        Ok(status) => status,
        Err(error) => return vec![CheckResult::new("server", Failed, anyhow::Error::from(error))],
    };
    let readiness = match status.health.as_ref().map_or("", |health| &health.replica_trouble) {
        "" => CheckResult::new("server", Passed, format!("it answers, at position {}", status.position)),
        cause => CheckResult::new("server", Failed, format!("it is not ready: {cause}")),
    };
    let mut results = vec![readiness, check_level(&status)];
    match &status.health {
        Some(health) => results.extend(check_health(health)),
        None => results.push(CheckResult::new("roles", Warning, "this replica's release does not report on them")),
    }
    results
}

/// Checks what concerns all replicas together: the roles, pruning, the archive, a recovery and the clock.
fn check_health(health: &CellHealth) -> Vec<CheckResult> {
    let mut results: Vec<_> = health.roles.iter().map(check_role).collect();
    let waited = health.pruning_overdue_seconds;
    results.push(match &*health.pruning_waits_for {
        "" => CheckResult::new("pruning", Passed, "nothing holds it back"),
        cause => CheckResult::new("pruning", Warning, format!("it has waited {waited:.0} s for the {cause}")),
    });
    results.extend(health.archive.as_ref().map(check_archive));
    if !health.index_trouble.is_empty() {
        results.push(CheckResult::new("index", Warning, &health.index_trouble));
    }
    if health.recovering {
        let detail = "the journal was restored, and nothing is scheduled; see `muster recovery`";
        results.push(CheckResult::new("recovery", Failed, detail));
    }
    let clock_error = health.log_clock_ahead_seconds.abs();
    if clock_error >= LONGEST_LAG_SECONDS {
        let detail = format!("the log's clock is {clock_error:.0} s off the journal's time");
        results.push(CheckResult::new("clock", Warning, detail));
    }
    results
}

fn check_archive(archive: &ArchiveHealth) -> CheckResult {
    let ArchiveHealth { location, behind_records, behind_seconds, trouble, .. } = archive;
    if !trouble.is_empty() {
        return CheckResult::new("archive", Failed, trouble);
    }
    let detail = format!("{location} is {behind_records} records and at most {behind_seconds:.0} s behind");
    CheckResult::new("archive", Passed, detail)
}

fn check_role(RoleHealth { role, replicas, behind_records, behind_seconds }: &RoleHealth) -> CheckResult {
    let lag = format!("it is {behind_records} records and {behind_seconds:.0} s behind");
    if replicas.is_empty() {
        return CheckResult::new(role, Failed, format!("no replica holds this role and makes progress; {lag}"));
    }
    let outcome = if *behind_seconds < LONGEST_LAG_SECONDS { Passed } else { Failed };
    CheckResult::new(role, outcome, format!("it is held by {}; {lag}", replicas.join(", ")))
}

/// Warns if the journal's format level is below the newest that the server or this binary knows.
fn check_level(status: &CellStatus) -> CheckResult {
    let level = status.level.max(1);
    let newest = status.newest_level.max(NEWEST_LEVEL);
    if level == newest {
        return CheckResult::new("level", Passed, format!("the journal is at level {level}, the newest"));
    }
    let advice = "run `muster upgrade` once every replica has the new release";
    CheckResult::new("level", Warning, format!("the journal is at level {level} of {newest}; {advice}"))
}

async fn check_executors(client: &Client) -> Vec<CheckResult> {
    let nodes = match client.nodes().await {
        Ok(nodes) => nodes,
        Err(error) => return vec![CheckResult::new("executors", Failed, error)],
    };
    if nodes.is_empty() {
        return vec![CheckResult::new(
            "executors",
            Failed,
            "none has a node, so no job can run; see `muster executor`",
        )];
    }
    let mut by_executor = BTreeMap::<&str, Vec<&NodeStatus>>::new();
    for node in &nodes {
        by_executor.entry(&node.executor).or_default().push(node);
    }
    by_executor.iter().map(|(executor, nodes)| check_executor(executor, nodes)).collect()
}

fn check_executor(executor: &str, nodes: &[&NodeStatus]) -> CheckResult {
    let name = format!("executor {executor}");
    if nodes[0].executor_silent {
        let detail = "it has left a lease unanswered, or been silent for executorTimeoutSeconds";
        return CheckResult::new(name, Failed, detail);
    }
    let open = nodes.iter().filter(|node| !is_cordoned(node)).count();
    let outcome = if open == 0 { Warning } else { Passed };
    CheckResult::new(name, outcome, format!("{open} of its {} nodes take jobs", nodes.len()))
}

#[test]
fn a_disk_that_is_nearly_full_is_named() {
    assert_eq!([100 << 20, 1 << 30, 1 << 40].map(judge_free_space), [Failed, Warning, Passed]);
}
