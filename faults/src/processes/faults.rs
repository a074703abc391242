//! One thing after another is killed or paused.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use muster_client::v1::claim::Duty;
use rand::prelude::*;
use rustix::process::Signal;

use super::rig::{self, LEASE_TIMEOUT};
use super::{Trial, eventually};

/// Two of each, so that every role can fail over.
pub const ROLES: [&str; 4] = [
    "scheduler,intake,executor-api",
    "scheduler,intake,executor-api",
    "api,publisher,executor-api",
    "api,publisher,executor-api",
];

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill(Duty),
    PauseUntilReplaced(Duty),
    KillApiReplica,
    KillBroker,
    KillAllBrokers,
}

const FAULTS: [Fault; 7] = [
    Fault::Kill(Duty::Scheduler),
    Fault::Kill(Duty::Publisher),
    Fault::KillApiReplica,
    Fault::PauseUntilReplaced(Duty::Scheduler),
    Fault::PauseUntilReplaced(Duty::Publisher),
    Fault::KillBroker,
    Fault::KillAllBrokers,
];

impl Trial {
    /// Each round has every fault once.
    pub(super) async fn inflict_faults(&mut self, rounds: u32, say: &dyn Fn(&str)) -> Result<()> {
        for _ in 0..rounds {
            let mut faults = FAULTS;
            faults.shuffle(&mut self.random);
            for fault in faults {
                self.wait_for_progress().await?;
                say(&format!("{fault:?}"));
                self.inflict(fault).await.with_context(|| format!("{fault:?}"))?;
            }
        }
        Ok(())
    }

    pub(super) async fn replace(&mut self, duty: Duty, signal: Signal) -> Result<usize> {
        let leader = self.leader(duty).await?;
        self.rig.replicas[leader].signal(signal)?;
        eventually("another replica to take over", async || Ok(self.leader(duty).await? != leader)).await?;
        self.wait_for_progress().await.map(|()| leader)
    }

    async fn inflict(&mut self, fault: Fault) -> Result<()> {
        match fault {
            Fault::Kill(duty) => {
                let killed = self.replace(duty, Signal::KILL).await?;
                self.rig.replicas[killed].start().await
            }
            Fault::PauseUntilReplaced(duty) => {
                let paused = self.replace(duty, Signal::STOP).await?;
                self.rig.replicas[paused].signal(Signal::CONT)
            }
            Fault::KillApiReplica => {
                for index in [2, 3] {
                    self.rig.replicas[index].end(Signal::KILL).await?;
                    // It comes back from a checkpoint.
                    std::fs::remove_dir_all(self.rig.replicas[index].directory.join("state"))?;
                    self.wait_for_progress().await?;
                    self.rig.replicas[index].start().await?;
                }
                Ok(())
            }
            Fault::KillBroker => {
                let index = self.random.random_range(0..3);
                self.rig.brokers[index].end(Signal::KILL).await?;
                self.wait_for_progress().await?;
                self.rig.brokers[index].start().await
            }
            Fault::KillAllBrokers => {
                for broker in &mut self.rig.brokers {
                    broker.end(Signal::KILL).await?;
                }
                let outage = tokio::time::sleep(LEASE_TIMEOUT);
                let refusal = self.client.clone().with_patience(Duration::ZERO).status(false).await.err();
                ensure!(
                    refusal.as_ref().is_some_and(|error| error.is_transient()),
                    "with Kafka away, a call gave {refusal:?}"
                );
                outage.await;
                rig::start_all(&mut self.rig.brokers).await
            }
        }
    }
}
