//! The steps that a replica takes once, after it has opened the journal and before it serves.

use std::env;
use std::sync::Arc;
use std::time::Duration;

use muster_auth::Authenticator;
use muster_ingester::{Error as StateError, Journal, NEWEST_LEVEL, Refusal};
use muster_log::AccessMode;
use muster_log::kafka::{KafkaCluster, Topic, TopicAdmin};
use muster_model::queue;
use muster_proto::v1::record::Body;
use muster_proto::v1::{Config, PutQueue, Upgrade};
use muster_streams::{recovery, topics};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use crate::{Error, ReplicaRole};

/// How often a replica that is catching up logs how far it is.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

/// Creates and checks the topics that the configuration and the roles need, so that producers and consumers find them
/// as soon as the replica is ready. On the embedded log there is nothing to do.
pub async fn prepare_topics(
    kafka: Option<KafkaCluster>,
    config: Option<Config>,
    roles: Vec<ReplicaRole>,
) -> Result<(), Error> {
    let Some(kafka) = kafka else { return Ok(()) };
    let prepare = move || -> Result<(), StateError> {
        if let Some(config) = &config {
            topics::check_names(&kafka, config)?;
            topics::prepare_team_topics(&kafka, config)?;
        }
        let is_needed = |topic: &Topic| roles.iter().any(|role| role.topics().contains(topic));
        let needed: Vec<_> =
            Topic::ALL.into_iter().filter(is_needed).map(|topic| (topic, kafka.topic_name(topic))).collect();
        Ok(TopicAdmin::connect(&kafka)?.prepare(&needed, AccessMode::Write).map(drop)?)
    };
    Ok(spawn_blocking(prepare).await??)
}

/// Waits until the state includes every record that the journal has now.
pub async fn catch_up(journal: &Journal) -> Result<(), StateError> {
    let end = journal.end().await?;
    loop {
        match tokio::time::timeout(PROGRESS_INTERVAL, journal.wait_for_position(end)).await {
            Ok(reached) => return reached.map(drop),
            Err(_) => tracing::info!("folding the journal: record {} of {end}", journal.snapshot().progress.position),
        }
    }
}

/// If the journal was restored from a backup, finds out from Kafka what happened after that backup.
pub async fn recover(
    journal: Journal,
    kafka: Option<KafkaCluster>,
    authenticator: Arc<Authenticator>,
) -> Result<(), Error> {
    let runtime = Handle::current();
    Ok(spawn_blocking(move || runtime.block_on(recovery::recover(&journal, kafka.as_ref(), &authenticator))).await??)
}

/// Raises the journal's format level to the newest that this release knows. That is safe only on the embedded log,
/// where no other replica could be too old to read on.
pub async fn raise_format_level(journal: &Journal) -> Result<(), StateError> {
    if journal.snapshot().progress.level < NEWEST_LEVEL {
        tracing::info!("raising the journal's format level to {NEWEST_LEVEL}");
        journal.write(Body::Upgrade(Upgrade { level: NEWEST_LEVEL })).await?;
    }
    Ok(())
}

/// Creates the default queue, unless it exists.
pub async fn ensure_default_queue(journal: &Journal) -> Result<(), StateError> {
    if journal.snapshot().queue(queue::DEFAULT_NAME)?.is_some() {
        return Ok(());
    }
    match journal.write(Body::PutQueue(PutQueue { queue: Some(queue::initial()), only_if_absent: true })).await {
        Ok(_) | Err(StateError::Refused(Refusal::Exists(_))) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Returns the author of the records that a replica writes because of its flags: `user@address`, where the user is
/// whoever started the process.
pub fn author(address: &str) -> String {
    let from_variable = |variable| env::var(variable).ok().filter(|user| !user.is_empty());
    let user = ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(from_variable);
    let user = user.unwrap_or_else(|| format!("uid-{}", rustix::process::getuid().as_raw()));
    format!("{user}@{address}")
}
