//! Reads sealed spans, and writes one that is damaged or missing again if the log still has its records.

use muster_ingester::chain::Hash;
use muster_log::archive::{Archive, ArchiveManifest, ArchiveSpan};
use muster_log::{Error as LogError, Log};
use muster_model::Position;

use super::cutter::SpanCutter;
use super::fit::{check_same_record, forked};
use crate::error::Error;

/// Gives sound spans for the positions up to `sealed_through`.
pub struct SpanMender<'a> {
    pub archive: &'a Archive,
    pub log: &'a dyn Log,
    pub manifest: &'a ArchiveManifest,
    pub sealed_through: Position,
}

impl SpanMender<'_> {
    /// Returns the sealed span that has the record at `position`.
    pub fn span_with(&self, position: Position) -> Result<ArchiveSpan, Error> {
        if let Ok(Some(span)) = self.archive.sealed_span(position) {
            return Ok(span);
        }
        let mut first = (self.manifest.base + 1).max(*self.archive.bounds_around(position)?.start());
        loop {
            let span = self.span_at(first)?;
            if span.last() >= position {
                return Ok(span);
            }
            first = span.last() + 1;
        }
    }

    /// Returns the journal's hash at a sealed position, or at the base. Fails if the log has another record there.
    pub fn hash_at(&self, position: Position) -> Result<Hash, Error> {
        if position <= self.manifest.base {
            return Ok(self.manifest.base_hash);
        }
        let span = self.span_with(position)?;
        check_same_record(self.archive, &span, self.log, position)?;
        Ok(span.hash_at(position))
    }

    fn span_at(&self, first: Position) -> Result<ArchiveSpan, Error> {
        let damage = match self.archive.sealed_span(first) {
            Ok(Some(span)) => return Ok(span),
            Ok(None) => self.archive.damaged(format_args!("the span that begins at position {first} is missing")),
            Err(damage @ LogError::ArchiveDamaged { .. }) => damage,
            Err(error) => return Err(error.into()),
        };
        match self.rewrite(first) {
            Ok(span) => {
                tracing::warn!("{damage}; it has been written again from the log");
                metrics::counter!("muster_archive_mended_spans_total").increment(1);
                Ok(span)
            }
            // The log has dropped these records, so it has only led back to the same damage.
            Err(Error::Log(LogError::ArchiveDamaged { .. } | LogError::Unusable(_))) => Err(damage.into()),
            Err(error) => Err(error),
        }
    }

    fn rewrite(&self, first: Position) -> Result<ArchiveSpan, Error> {
        let last = self.sealed_through.min(*self.archive.bounds_around(first)?.end());
        let span = SpanCutter::after(self.log, first - 1, self.hash_at(first - 1)?)?.next_span(last)?;
        let next = self.archive.span_with(span.last() + 1).ok();
        if next.is_some_and(|next| next.hash_at(span.last()) != span.hash) || !self.archive.seal(&span)? {
            return Err(forked(self.archive, format!("the records from {first} to {} differ", span.last())));
        }
        Ok(span)
    }
}
