//! Reports how much CPU and memory each pod really uses, going by the cluster's metrics server.
//!
//! The pods are sampled several times in each period. At the end of a period, each run gets one report with its peak
//! and its average. The totals go with the report of its end.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, ResourceExt};
use muster_model::resources::{self, Amounts, CPU, MEMORY};
use muster_model::{RunId, quantity};
use muster_proto::v1::RunDetail;
use muster_proto::v1::run_report::Kind;
use serde::Deserialize;

use super::api_server::{ApiServer, describe_error};
use super::cluster::SharedCluster;
use super::markers::{self, EXECUTOR_LABEL};
use super::nodes::parse_amounts;

const SAMPLES_PER_REPORT: u32 = 10;

/// Samples and reports without end. A cluster that has no metrics server gets one line in the log, and no reports.
pub async fn report_forever(cluster: Arc<SharedCluster>) {
    let sample_interval = cluster.settings.utilisation_interval / SAMPLES_PER_REPORT;
    let mut usages = HashMap::<RunId, PodUsage>::default();
    let mut has_logged_failure = false;
    loop {
        for _ in 0..SAMPLES_PER_REPORT {
            tokio::time::sleep(sample_interval).await;
            match sample_pods(&cluster.api, &cluster.settings.name).await {
                Ok(samples) => {
                    for (run, amounts) in samples {
                        let memory_bytes = (resources::amount(&amounts, MEMORY) / quantity::UNIT) as u64;
                        let usage = usages.entry(run).or_default();
                        usage.add_sample(amounts, sample_interval);
                        if let Some(total) = cluster.run_totals.lock().get_mut(&run) {
                            total.cpu_milliseconds = usage.cpu_milliseconds as u64;
                            total.peak_memory_bytes = total.peak_memory_bytes.max(memory_bytes);
                        }
                    }
                }
                Err(error) if !has_logged_failure => {
                    let cause = describe_error(&error);
                    tracing::info!("no utilisation is reported while metrics.k8s.io does not answer: {cause}");
                    has_logged_failure = true;
                }
                Err(_) => {}
            }
        }
        // Each run whose pod still exists gets its report, and the others are forgotten.
        usages.retain(|&run, usage| {
            let Some(pod) = cluster.runs.existing_pod(run) else { return false };
            if let Some(detail) = usage.end_period() {
                cluster.reporter.report_pod(run, pod.uid().unwrap_or_default(), Kind::Utilisation, Some(detail));
            }
            true
        });
    }
}

/// What one pod has used. All fields but the last cover only the current period.
#[derive(Default)]
struct PodUsage {
    peak: Amounts,
    sum: Amounts,
    sample_count: i64,
    /// The CPU time since this process first saw the pod.
    cpu_milliseconds: f64,
}

impl PodUsage {
    fn add_sample(&mut self, amounts: Amounts, interval: Duration) {
        resources::add(&mut self.sum, &amounts);
        self.cpu_milliseconds += resources::amount(&amounts, CPU) as f64 * interval.as_secs_f64();
        self.sample_count += 1;
        resources::raise(&mut self.peak, amounts);
    }

    /// Returns the period's report and starts a new period. A period without samples has no report.
    fn end_period(&mut self) -> Option<RunDetail> {
        let sample_count = take(&mut self.sample_count);
        if sample_count == 0 {
            return None;
        }
        let as_quantities = |amounts: Amounts, divisor: i64| {
            amounts.into_iter().map(|(resource, amount)| (resource, quantity::format(amount / divisor))).collect()
        };
        Some(RunDetail {
            max_usage: as_quantities(take(&mut self.peak), 1),
            average_usage: as_quantities(take(&mut self.sum), sample_count),
            cumulative_usage: as_quantities([(CPU.into(), self.cpu_milliseconds as i64)].into(), 1),
            ..Default::default()
        })
    }
}

/// One entry of `containers` in the metrics server's `PodMetrics`.
#[derive(Deserialize)]
struct ContainerMetrics {
    usage: BTreeMap<String, Quantity>,
}

/// Returns what each of the executor's runs is using now.
async fn sample_pods(api: &ApiServer, executor: &str) -> Result<Vec<(RunId, Amounts)>, kube::Error> {
    let kind = GroupVersionKind::gvk("metrics.k8s.io", "v1beta1", "PodMetrics");
    let metrics = Api::<DynamicObject>::all_with(api.client(), &ApiResource::from_gvk_with_plural(&kind, "pods"));
    let selector = ListParams::default().labels(&format!("{EXECUTOR_LABEL}={executor}"));
    let mut samples = Vec::new();
    for pod in api.call(metrics.list(&selector)).await? {
        let Some(run) = markers::run_of(&pod.metadata, executor) else { continue };
        let Ok(containers) = Vec::<ContainerMetrics>::deserialize(&pod.data["containers"]) else { continue };
        let mut total = Amounts::new();
        for container in containers {
            resources::add(&mut total, &parse_amounts(Some(&container.usage), quantity::parse_request));
        }
        samples.push((run, total));
    }
    Ok(samples)
}
