//! Archives the journal while the replica runs, and once more when it stops. `muster_replay::archive` does the work.
//!
//! No leader is needed for this, and no other part waits for it. So trouble with the archive never stops the cell. It
//! shows in the cell's health, and the log drops nothing that the archive lacks.

mod plan;

use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_ingester::{Error as StateError, Journal};
use muster_log::archive::{Archive, ArchiveExtent};
use muster_model::Position;
use muster_proto::v1::ArchiveHealth;
use muster_replay::archive::{ArchiveScrub, Archiver, LogRetention};
use muster_replay::{CheckpointStore, Error};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

pub use self::plan::ArchivePlan;

/// After a failure the next attempt comes no later than this.
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(10);

/// A clean stop waits this long for the archive, which is within the 30 s that Kubernetes gives a pod.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

/// Releases that fold only a lower format level cannot open a log that has dropped records.
const LEVEL_FOR_DROPPING: u32 = 2;

/// This replica's work on the archive, and what has come of it so far.
pub struct Archiving {
    plan: ArchivePlan,
    archive: Archive,
    journal: Journal,
    status: Mutex<ArchivingStatus>,
}

struct ArchivingStatus {
    archived_through: Position,
    /// The archive has all that the log had at this moment. At first it is when the replica started.
    complete_at: Instant,
    dropped_through: Position,
    trouble: Option<String>,
}

/// What the work keeps from one pass to the next.
struct ArchivingTools {
    archiver: Option<Archiver>,
    /// This is made by the first pass that has caught up with the log.
    scrub: Option<ArchiveScrub>,
    retention: Option<LogRetention>,
    /// Whether the log is known to name this archive, if it names any.
    is_linked: bool,
}

impl Archiving {
    /// Calls to the store fail once `shutdown` is cancelled.
    pub fn new(plan: ArchivePlan, journal: Journal, shutdown: CancellationToken) -> Result<Self, Error> {
        let archive = Archive::open_or_create(&plan.location)?.cancelled_by(shutdown);
        let status =
            ArchivingStatus { archived_through: 0, complete_at: Instant::now(), dropped_through: 0, trouble: None };
        Ok(Self { plan, archive, journal, status: Mutex::new(status) })
    }

    /// Describes the archive of a journal that has reached `position`.
    pub fn health(&self, position: Position) -> ArchiveHealth {
        let status = self.status.lock();
        let behind_records = position.saturating_sub(status.archived_through);
        ArchiveHealth {
            location: self.archive.location().into(),
            archived_through: status.archived_through,
            behind_records,
            behind_seconds: if behind_records > 0 { status.complete_at.elapsed().as_secs_f64() } else { 0.0 },
            dropped_through: status.dropped_through,
            trouble: status.trouble.clone().unwrap_or_default(),
        }
    }

    /// Makes a pass in each interval, until `shutdown`. This blocks its thread.
    pub async fn run(
        &self,
        checkpoints: Option<CheckpointStore>,
        shutdown: CancellationToken,
    ) -> Result<(), StateError> {
        let retention = self.plan.log_retention.zip(checkpoints);
        let retention = retention.map(|(period, checkpoints)| LogRetention::new(period, checkpoints));
        let mut tools = ArchivingTools { archiver: None, scrub: None, retention, is_linked: false };
        loop {
            let started_at = Instant::now();
            let trouble = self.make_pass(&mut tools).err().map(|error| error.to_string());
            if shutdown.is_cancelled() {
                return Ok(());
            }
            let pause =
                if trouble.is_some() { self.plan.interval.min(LONGEST_RETRY_PAUSE) } else { self.plan.interval };
            self.report(trouble);
            tokio::time::sleep_until((started_at + pause).into()).await;
        }
    }

    fn make_pass(&self, tools: &mut ArchivingTools) -> Result<(), Error> {
        let started_at = Instant::now();
        let log = self.journal.log();
        if tools.archiver.is_none() {
            tools.archiver = Archiver::new(self.archive.clone(), log.clone(), self.plan.sealing_age())?;
        }
        let Some(archiver) = &tools.archiver else { return Ok(()) };
        self.note_dropped_records()?;
        let extent = archiver.copy_out(|position| self.note_archived_through(position))?;
        self.status.lock().complete_at = started_at;

        // A replica that is often restarted should not always check the same spans.
        let random_start = || ArchiveScrub::starting_at(rand::random_range(0..=extent.sealed_through));
        let scrubbed = tools.scrub.get_or_insert_with(random_start).step(archiver, extent);
        if !tools.is_linked {
            archiver.link_log()?;
            tools.is_linked = true;
        }
        let dropped =
            tools.retention.as_mut().map_or(Ok(()), |retention| self.drop_expired(retention, archiver, extent));
        scrubbed.and(dropped)
    }

    fn drop_expired(
        &self,
        retention: &mut LogRetention,
        archiver: &Archiver,
        extent: ArchiveExtent,
    ) -> Result<(), Error> {
        self.journal.snapshot().progress.require_level(LEVEL_FOR_DROPPING, "--log-retention")?;
        retention.drop_expired(archiver, extent, self.plan.interval / 2)?;
        self.note_dropped_records()
    }

    fn note_archived_through(&self, position: Position) {
        let earlier = std::mem::replace(&mut self.status.lock().archived_through, position);
        if position < earlier {
            tracing::warn!("the archive has lost its records after position {position}, which are archived again");
            metrics::counter!("muster_archive_mended_spans_total").increment(1);
        }
    }

    fn note_dropped_records(&self) -> Result<(), Error> {
        let log = self.journal.log();
        let dropped_through = log.dropped_through()?;
        self.status.lock().dropped_through = if dropped_through > log.base() { dropped_through } else { 0 };
        Ok(())
    }

    /// Keeps the outcome of a pass for the cell's health, and logs it if it has changed.
    fn report(&self, trouble: Option<String>) {
        let mut status = self.status.lock();
        match (&status.trouble, &trouble) {
            (None, Some(cause)) => tracing::error!("archiving has failed, and is tried again: {cause}"),
            (Some(_), None) => tracing::info!("archiving works again"),
            _ => {}
        }
        status.trouble = trouble;
    }

    /// Archives the last records, after the replica's other parts have stopped. A failure loses nothing, since the log
    /// has those records, so it is only logged.
    pub async fn finish(self: Arc<Self>) {
        let copy_out = move || {
            let archive = self.plan.open_for(STOP_TIMEOUT)?;
            let archiver = Archiver::new(archive, self.journal.log().clone(), self.plan.sealing_age())?;
            archiver.map(|archiver| archiver.copy_out(drop)).transpose()
        };
        match spawn_blocking(copy_out).await {
            Ok(Ok(Some(extent))) => tracing::info!("the archive has the journal up to position {}", extent.end),
            Ok(Ok(None)) => {}
            Ok(Err(error)) => tracing::error!("the journal's last records were not archived: {error}"),
            Err(error) => tracing::error!("the journal's last records were not archived: {error}"),
        }
    }
}
