//! Checks a run from its events: each job succeeded exactly once, and no node was ever over capacity.

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;
use muster_client::api::event_message::Events;
use muster_client::{Event, Kind};
use muster_model::JobId;

use crate::fleet::{NODE_CORES, NODE_GIB, NODES};

const LIFE: [Kind; 6] = [Kind::Submitted, Kind::Queued, Kind::Leased, Kind::Pending, Kind::Running, Kind::Succeeded];

/// Thousandths of a core, and MiB.
pub type Size = [i32; 2];

#[derive(Default)]
pub struct Ledger {
    lives: HashMap<JobId, Life>,
    pub succeeded: usize,
}

#[derive(Default)]
struct Life {
    events: usize,
    node: usize,
    /// Milliseconds, by the server's clock.
    leased: i64,
    ended: i64,
}

impl Ledger {
    pub fn add(&mut self, event: &Event) -> Result<()> {
        let life = self.lives.entry(event.job_id().parse()?).or_default();
        ensure!(LIFE.get(life.events) == Some(&event.kind()), "an event is out of place: {event}");
        life.events += 1;
        let time = || event.created().map(|time| time.as_millisecond()).context("an event has no time");
        match event.body() {
            Some(Events::Leased(_)) => life.leased = time()?,
            Some(Events::Running(running)) => {
                let index = running.node_name.strip_prefix("node-").and_then(|index| index.parse().ok());
                life.node = index.filter(|&index| index < NODES).context("a job ran outside the fleet")?;
            }
            Some(Events::Succeeded(_)) => {
                life.ended = time()?;
                self.succeeded += 1;
            }
            _ => {}
        }
        Ok(())
    }

    pub fn merge(&mut self, other: Self) {
        self.lives.extend(other.lives);
    }

    pub fn check(mut self, submitted: impl Iterator<Item = (JobId, Size)>) -> Result<()> {
        let mut steps = vec![Vec::new(); NODES];
        for (id, size) in submitted {
            let Some(life) = self.lives.remove(&id).filter(|life| life.events == LIFE.len()) else {
                bail!("job {id} did not succeed exactly once");
            };
            // Within one millisecond, what ends sorts before what starts.
            steps[life.node].extend([(life.leased, size), (life.ended, size.map(|amount| -amount))]);
        }
        ensure!(self.lives.is_empty(), "{} jobs have events but were not submitted", self.lives.len());
        for (node, mut steps) in steps.into_iter().enumerate() {
            steps.sort_unstable();
            let mut used = [0_i64; 2];
            for (_, [cpu, memory]) in steps {
                used = [used[0] + i64::from(cpu), used[1] + i64::from(memory)];
                ensure!(used[0] <= NODE_CORES * 1000 && used[1] <= NODE_GIB << 10, "node-{node} was over capacity");
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Finished jobs of a whole node each, with their leased and ended times.
    fn check(spans: &[(i64, i64)], submitted: u128) -> Result<(), String> {
        let life = |&(leased, ended)| Life { events: LIFE.len(), node: 0, leased, ended };
        let ledger = Ledger { lives: (0..).map(JobId).zip(spans.iter().map(life)).collect(), succeeded: spans.len() };
        ledger.check((0..submitted).map(|id| (JobId(id), [32_000, 1]))).map_err(|error| error.to_string())
    }

    #[test]
    fn a_wrong_run_is_caught() {
        assert_eq!(check(&[(1, 2), (2, 3)], 2), Ok(()));
        assert!(check(&[(1, 3), (2, 4)], 2).unwrap_err().contains("over capacity"));
        assert!(check(&[(1, 2)], 2).unwrap_err().contains("exactly once"));
        assert!(check(&[(1, 2), (2, 3)], 1).unwrap_err().contains("not submitted"));
    }
}
