//! How a replica is to archive, and what it checks of the archive before it starts.

use std::time::Duration;

use muster_log::archive::Archive;
use muster_log::{Error as LogError, Log};
use muster_replay::Error;
use muster_replay::archive::check_archive;
use tokio_util::sync::CancellationToken;

/// A span that is not full is sealed after this many intervals, which is an hour by default.
const INTERVALS_PER_SPAN: u32 = 60;

/// A start waits this long for the archive, and then goes on without having checked it.
const START_TIMEOUT: Duration = Duration::from_secs(10);

/// Where the archive is, how stale it may be, and how long the log keeps what is archived.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ArchivePlan {
    /// A directory, or `s3://BUCKET/FOLDER`.
    pub location: String,
    pub interval: Duration,
    /// Without this, the log keeps every record. It has no effect unless checkpoints are written.
    pub log_retention: Option<Duration>,
}

impl ArchivePlan {
    pub fn new(location: String, interval: Duration, log_retention: Option<Duration>) -> Self {
        Self { location, interval, log_retention }
    }

    /// Opens the archive for calls that fail once `timeout` has passed.
    pub(super) fn open_for(&self, timeout: Duration) -> Result<Archive, Error> {
        let stop = CancellationToken::new();
        let archive = Archive::open_or_create(&self.location)?.cancelled_by(stop.clone());
        tokio::spawn(async move {
            tokio::time::sleep(timeout).await;
            stop.cancel();
        });
        Ok(archive)
    }

    /// Whether the archive has any journal. This blocks.
    pub(crate) fn has_journal(&self) -> Result<bool, Error> {
        Ok(self.open_for(START_TIMEOUT)?.manifest()?.is_some())
    }

    /// Fails if the archive is known not to be this log's. A store that is down or damaged is no reason not to start.
    pub(crate) fn check_fits(&self, log: &dyn Log) -> Result<(), Error> {
        match check_archive(&self.open_for(START_TIMEOUT)?, log) {
            Err(Error::Log(LogError::ArchiveUnavailable { .. } | LogError::ArchiveDamaged { .. })) => Ok(()),
            checked => checked,
        }
    }

    /// Only sealed spans are dropped, so a short retention makes short spans.
    pub(super) fn sealing_age(&self) -> Duration {
        (self.interval * INTERVALS_PER_SPAN).min(self.log_retention.unwrap_or(Duration::MAX))
    }
}
