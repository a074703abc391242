//! A runner for nodes that exist only on paper, for tests and benchmarks.
//!
//! Nothing is executed. A job takes as long as the `sleep` in its command says, or no time at all, and then succeeds.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use muster_model::RunId;
use muster_proto::v1::run_report::Kind;
use muster_proto::v1::{AssignedSpec, OutputQuery};
use prost::Message;
use tokio_util::task::AbortOnDropHandle;

use crate::lease::Lease;
use crate::runner::{OutputFuture, Reporter, Runner, StopFuture};

/// Reports each run as pending, running and succeeded, and does nothing else.
#[derive(Default)]
pub struct SimulatedRunner {
    /// For each run that sleeps, the task that will report its end.
    timers: HashMap<RunId, AbortOnDropHandle<()>>,
    /// Leases that share a spec tend to come together, so the latest spec's run time is remembered.
    latest: Option<TimedSpec>,
}

struct TimedSpec {
    spec: Arc<AssignedSpec>,
    run_time: Duration,
}

impl SimulatedRunner {
    fn run_time(&mut self, spec: Arc<AssignedSpec>) -> Duration {
        if let Some(latest) = &self.latest
            && Arc::ptr_eq(&latest.spec, &spec)
        {
            return latest.run_time;
        }
        let run_time = sleep_time_of_spec(&spec).unwrap_or_default();
        self.latest = Some(TimedSpec { spec, run_time });
        run_time
    }
}

impl Runner for SimulatedRunner {
    const HAS_EFFECTS: bool = false;

    fn start(&mut self, Lease { run, spec, .. }: Lease, reporter: &Reporter) {
        let run_time = self.run_time(spec);
        reporter.report(run, Kind::Pending, None);
        reporter.report(run, Kind::Running, None);
        if run_time.is_zero() {
            reporter.report(run, Kind::Succeeded, None);
            return;
        }
        let reporter = reporter.clone();
        let timer = tokio::spawn(async move {
            tokio::time::sleep(run_time).await;
            reporter.report(run, Kind::Succeeded, None);
        });
        self.timers.insert(run, AbortOnDropHandle::new(timer));
    }

    fn stop(&mut self, run: RunId) -> StopFuture {
        self.timers.remove(&run);
        Box::pin(async {})
    }

    fn output(&self, _: RunId, _: OutputQuery) -> OutputFuture {
        Box::pin(async { Err("the job ran on a simulated node, so it has no output".into()) })
    }

    async fn shut_down(self) {}
}

/// Returns how long the pod's first container sleeps, if it does.
fn sleep_time_of_spec(spec: &AssignedSpec) -> Option<Duration> {
    let encoded_pod = spec.spec.as_ref()?.pod.as_ref()?;
    // Decoding every pod would make this the slowest part of a benchmark.
    if !encoded_pod.encode_to_vec().array_windows().any(|bytes| bytes == b"sleep") {
        return None;
    }
    let pod = encoded_pod.to_pod_spec().ok()?;
    let container = pod.containers.first()?;
    sleep_time(container.command.iter().chain(&container.args).map(String::as_str))
}

/// Reads the word after the first `sleep` in a command line, even inside a shell script.
fn sleep_time<'a>(arguments: impl Iterator<Item = &'a str>) -> Option<Duration> {
    let words =
        arguments.flat_map(|argument| argument.split([' ', '\t', '\n', ';', '&'])).filter(|word| !word.is_empty());
    let time = words.skip_while(|word| word.rsplit('/').next() != Some("sleep")).nth(1)?;
    match time.parse::<f64>() {
        Ok(seconds) if seconds >= 0.0 => Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        _ => humantime::parse_duration(time).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_run_time_comes_from_sleep() {
        let seconds = |arguments: &[&str]| sleep_time(arguments.iter().copied()).map(|time| time.as_secs_f64());
        assert_eq!(seconds(&["sleep", "1.5"]), Some(1.5));
        assert_eq!(seconds(&["sh", "-c", "echo a; /bin/sleep 2m&& echo b"]), Some(120.0));
        assert_eq!(seconds(&["sleep", "infinity"]), Some(Duration::MAX.as_secs_f64()));
        assert_eq!(seconds(&["sleep", "$N"]), None);
        assert_eq!(seconds(&["true"]), None);
    }
}
