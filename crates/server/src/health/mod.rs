//! How this replica is doing, and how all replicas together are.
//!
//! - `watchdog.rs` checks that this replica makes progress, which decides whether it is ready and may lead.
//! - `monitor.rs` reports who holds each role, how far behind that role is, and what holds pruning back.
//! - `observations.rs` keeps what the monitor has learnt from the other replicas' announcements.
//! - `topics.rs` adds what Kafka knows of the intake and the publisher.
//!
//! Each replica works all this out for itself. So the answer is there even when the role that it is about has gone.

mod monitor;
mod observations;
mod publisher_trend;
mod topics;
mod watchdog;

use std::sync::Arc;

use muster_index::LiveIndex;
use muster_ingester::{Error, Journal};

pub use self::monitor::HealthMonitor;
pub use self::observations::ANNOUNCEMENT_INTERVAL;
use crate::ServerOptions;
use crate::tasks::ReplicaTasks;

/// Starts the checks of the replica at `address`, and returns the monitor that they feed.
pub fn start(
    tasks: &mut ReplicaTasks,
    journal: &Journal,
    index: LiveIndex,
    address: &str,
    options: &ServerOptions,
) -> Result<Arc<HealthMonitor>, Error> {
    let monitor =
        HealthMonitor::new(journal.clone(), index, address.into(), options.roles.clone(), options.is_on_kafka());
    let monitor = Arc::new(monitor);
    tasks.spawn_background(monitor.watchdog.clone().watch_journal());
    // With the embedded log there is no other replica to hand over to, and every append tries the disk anyway.
    if let Some(kafka) = options.kafka_cluster() {
        let directory = options.state_directory();
        monitor
            .watchdog
            .start_disk_probe(&directory, tasks.shutdown())
            .map_err(|error| Error::Store(format!("cannot write in {}: {error}", directory.display())))?;
        let journal = journal.clone();
        let monitor = monitor.clone();
        tasks.spawn_on_own_thread(async move || topics::watch_topics(&journal, &kafka, &monitor).await);
    }
    Ok(monitor)
}
