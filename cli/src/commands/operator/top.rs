//! `muster top`, a view of the queues and nodes that keeps itself current.

use std::cmp::Reverse;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, ensure};
use console::{Term, truncate_str};
use muster_client::v1::{ClusterUse, NodeStatus, Overview};
use muster_client::{Client, printable};
use muster_model::Time;
use muster_model::resources::{CPU, GPU, MEMORY, amount};
use muster_proto::json::to_json;

use super::nodes::{NODE_COLUMNS, used_of_capacity};
use crate::args::ConnectionArgs;
use crate::args::moment::format_local;
use crate::args::values::parse_duration;
use crate::output::{Printer, TableColumn, table_rows, to_aligned_text};
use crate::signal::stop_signal;

/// A larger fleet is shown by its clusters, so that a refresh costs the same whatever the number of nodes.
const MOST_NODES: u32 = 40;
/// A server that takes longer than this to answer is said not to answer.
const PATIENCE: Duration = Duration::from_secs(3);

const QUEUE_HEADINGS: [&str; 7] = ["QUEUE", "STATUS", "QUEUED", "RUNNING", "SUCCEEDED", "FAILED", "SHARE"];

const CLUSTER_COLUMNS: &[TableColumn<ClusterUse>] = &[
    TableColumn::new("EXECUTOR", |cluster| cluster.executor.clone()),
    TableColumn::new("POOL", |cluster| cluster.pool.clone()),
    TableColumn::new("NODES", |cluster| cluster.nodes.to_string()),
    TableColumn::new("CLOSED", |cluster| cluster.closed_nodes.to_string()),
    TableColumn::new("CPU", |cluster| used_of_cluster(cluster, CPU)),
    TableColumn::new("MEMORY (GiB)", |cluster| used_of_cluster(cluster, MEMORY)),
    TableColumn::new("GPU", |cluster| used_of_cluster(cluster, GPU)),
];

/// Watch the queues and nodes, until Ctrl-C.
///
/// The busiest queues come first. A fleet of more than 40 nodes is shown by executor and pool. If the output is not a
/// terminal, or is JSON, the view is printed once.
#[derive(clap::Args)]
pub struct TopArgs {
    /// The time between two views.
    #[arg(long, default_value = "1s", value_parser = parse_duration, value_name = "DURATION")]
    interval: Duration,
}

impl TopArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        ensure!(!printer.is_csv(), "`muster top` has two tables, so it has no CSV form; `muster nodes` has one");
        let client = connection.connect().await?;
        if printer.is_json() {
            return printer.line(to_json(&client.overview().await?)?);
        }
        let mut view = CellView::fetch(&client).await?;
        let terminal = Term::buffered_stdout();
        if !terminal.is_term() {
            return printer.line(view.lines(usize::MAX).join("\n"));
        }
        let mut stop = pin!(stop_signal()?);
        let mut trouble = String::new();
        loop {
            draw(&terminal, &view, &trouble)?;
            let next = async {
                tokio::time::sleep(self.interval).await;
                tokio::time::timeout(PATIENCE, CellView::fetch(&client)).await
            };
            trouble = tokio::select! {
                () = &mut stop => return Ok(()),
                answer = next => match answer {
                    Ok(Ok(newer)) => {
                        view = newer;
                        String::new()
                    }
                    Ok(Err(error)) => format!("OUT OF DATE: {error}"),
                    Err(_) => "OUT OF DATE: the server does not answer".into(),
                },
            };
        }
    }
}

fn draw(terminal: &Term, view: &CellView, trouble: &str) -> Result<()> {
    let (height, width) = terminal.size();
    let heading = format!("{}  {}", format_local(view.fetched), printable(trouble));
    // The heading takes two lines, and the cursor rests on the last.
    let lines = view.lines(usize::from(height).saturating_sub(3));
    terminal.move_cursor_to(0, 0)?;
    terminal.clear_to_end_of_screen()?;
    for line in [heading, String::new()].iter().chain(&lines) {
        terminal.write_line(&truncate_str(line, width.into(), "…"))?;
    }
    Ok(terminal.flush()?)
}

/// What one refresh has fetched.
struct CellView {
    fetched: Time,
    overview: Overview,
    /// This is empty for a large fleet, and for a caller who may not see the nodes.
    nodes: Vec<NodeStatus>,
}

impl CellView {
    async fn fetch(client: &Client) -> Result<Self> {
        let overview = client.overview().await?;
        let node_count: u32 = overview.clusters.iter().map(|cluster| cluster.nodes).sum();
        let nodes = if (1..=MOST_NODES).contains(&node_count) { client.nodes().await? } else { Vec::new() };
        Ok(Self { fetched: Time::now(), overview, nodes })
    }

    /// Returns both tables in at most `height` lines. Each is sure of half of them.
    fn lines(&self, height: usize) -> Vec<String> {
        let queues = self.queue_rows();
        let machines: Vec<_> = match (&self.nodes[..], &self.overview.clusters[..]) {
            ([], []) => return fit(&queues, height),
            ([], clusters) => table_rows(CLUSTER_COLUMNS, clusters).collect(),
            (nodes, _) => table_rows(NODE_COLUMNS, nodes).collect(),
        };
        let mut lines = fit(&queues, height.saturating_sub(machines.len() + 1).max(height / 2));
        lines.push(String::new());
        lines.extend(fit(&machines, height.saturating_sub(lines.len())));
        lines
    }

    fn queue_rows(&self) -> Vec<Vec<String>> {
        let mut loads: Vec<_> = self.overview.queues.iter().collect();
        loads.sort_by_key(|load| Reverse(load.jobs.as_ref().map(|jobs| (jobs.leased, jobs.queued))));
        let rows = loads.into_iter().map(|load| {
            let jobs = load.jobs.clone().unwrap_or_default();
            let in_state = |state| jobs.by_state.get(state).copied().unwrap_or(0);
            let counts = [jobs.queued, jobs.leased, in_state("succeeded"), in_state("failed")];
            let mut row = vec![load.name.clone(), if load.cordoned { "cordoned" } else { "open" }.into()];
            row.extend(counts.map(|count| count.to_string()));
            row.push(self.shares_of(&load.name));
            row
        });
        std::iter::once(QUEUE_HEADINGS.map(String::from).into()).chain(rows).collect()
    }

    /// Returns a cell such as `75% of default (fair 50%)`.
    fn shares_of(&self, queue: &str) -> String {
        let shares = self.overview.shares.iter().filter(|share| share.queue == queue);
        let texts = shares
            .map(|share| format!("{:.0}% of {} (fair {:.0}%)", share.actual * 100.0, share.pool, share.fair * 100.0));
        texts.collect::<Vec<_>>().join(", ")
    }
}

/// Aligns as many of a table's rows as fit in `height` lines, and says how many are left out.
fn fit(rows: &[Vec<String>], height: usize) -> Vec<String> {
    let shown = if rows.len() <= height { rows.len() } else { height.saturating_sub(1) };
    let text = to_aligned_text(&rows[..shown]).unwrap_or_default();
    let rest = (shown < rows.len()).then(|| format!("and {} more", rows.len() - shown.max(1)));
    text.lines().map(String::from).chain(rest).collect()
}

fn used_of_cluster(cluster: &ClusterUse, resource: &str) -> String {
    used_of_capacity(resource, amount(&cluster.allocated, resource), amount(&cluster.capacity, resource))
}
