//! Drops from the log the records that are old enough, archived in sealed spans, and covered by a checkpoint.
//!
//! Right before that, each span is read from the archive once more and compared with the log. The last record of the
//! last such span stays in the log, which recognises its archive by it.

use std::time::{Duration, Instant};

use muster_log::archive::ArchiveExtent;
use muster_model::Position;

use super::age::has_age;
use super::archiver::Archiver;
use super::cutter::SpanCutter;
use super::fit::forked;
use super::mender::SpanMender;
use crate::checkpoints::CheckpointStore;
use crate::error::Error;

/// How long the log keeps a record that it could drop.
pub struct LogRetention {
    period: Duration,
    checkpoints: CheckpointStore,
    /// The time of the last record of the span that is to go next, if that is known. It spares reading that span.
    next_time: Option<i64>,
}

impl LogRetention {
    pub fn new(period: Duration, checkpoints: CheckpointStore) -> Self {
        Self { period, checkpoints, next_time: None }
    }

    /// Drops what may go. It begins with no further span after `budget`, so that a backlog does not hold up archiving.
    pub fn drop_expired(&mut self, archiver: &Archiver, extent: ArchiveExtent, budget: Duration) -> Result<(), Error> {
        if self.next_time.is_some_and(|time| !has_age(time, self.period)) {
            return Ok(());
        }
        let mender = archiver.mender(extent);
        let SpanMender { archive, log, manifest, .. } = mender;
        let dropped_through = log.dropped_through()?;
        let is_first_drop = dropped_through == manifest.base;
        // The log's first record was compared when the span that it ends was dropped.
        let compared_through = if is_first_drop { dropped_through } else { dropped_through + 1 };
        let expired_through = self.compare_expired(&mender, compared_through, Instant::now() + budget)?;
        if expired_through <= dropped_through + 1 {
            return Ok(());
        }
        if is_first_drop {
            archiver.copy_base_checkpoint()?;
        }
        log.drop_through(expired_through - 1, &archive.link()?)?;
        tracing::info!("the log has dropped its records up to position {}, which the archive has", expired_through - 1);
        Ok(())
    }

    /// Compares the spans after `position` with the log for as long as they may go, and returns where the last ends.
    fn compare_expired(
        &mut self,
        mender: &SpanMender,
        mut position: Position,
        deadline: Instant,
    ) -> Result<Position, Error> {
        if position >= mender.sealed_through {
            return Ok(position);
        }
        let checkpointed_through = self.checkpoints.newest_position(mender.log)?;
        let mut cutter = None;
        while position < mender.sealed_through.min(checkpointed_through) {
            let span = mender.span_with(position + 1)?;
            let time = span.entries[span.entries.len() - 1].time;
            self.next_time = Some(time);
            if !has_age(time, self.period) || span.last() > checkpointed_through {
                break;
            }
            let cutter = match &mut cutter {
                Some(cutter) => cutter,
                empty => empty.insert(SpanCutter::after(mender.log, position, span.hash_at(position))?),
            };
            if cutter.next_span(span.last())?.hash != span.hash {
                return Err(forked(
                    mender.archive,
                    format!("the records from {} to {} differ", span.first, span.last()),
                ));
            }
            position = span.last();
            if Instant::now() >= deadline {
                break;
            }
        }
        Ok(position)
    }
}
