//! Shows the journal's records as JSON, for `muster log dump`.
//!
//! No record is applied to a state, so this also works on a journal that a server cannot get through. Start at
//! [`JournalDump`]. [`filter`] decides which records are shown, and [`json`] how.

mod filter;
mod json;

pub use filter::RecordFilter;
use muster_ingester::JournalClock;
use muster_ingester::chain::{ChainMismatch, ChainVerifier};
use muster_log::{Log, LogEntry};
use muster_model::Position;
use muster_proto::v1::Record;
use prost::Message;
use serde_json::{Value as Json, json};

use self::filter::RecordMatcher;
use self::json::record_to_json;
use crate::copy::progress_at_base;
use crate::error::Error;
use crate::period::Period;

/// Takes in the journal's records one by one, and gives a line for each that is wanted.
///
/// It also checks the hash chain: each record carries a hash of the journal as its writer had seen it. That can only be
/// done from the start, so the dump must be given every record of the log in order, whatever the period.
pub struct JournalDump {
    matcher: RecordMatcher,
    period: Period,
    shows_environment: bool,
    /// The journal's time, which unlike the log's never goes back.
    clock: JournalClock,
    chain: ChainVerifier,
    /// The first sign that the journal was altered.
    first_mismatch: Option<ChainMismatch>,
    /// The position of the last record so far that is not beyond the period's end.
    last_in_period: Position,
}

impl JournalDump {
    /// Fails if the period reaches back before the journal's base. With `shows_environment`, the lines have the
    /// values of environment variables, which may be secrets.
    pub fn new(log: &dyn Log, filter: RecordFilter, period: Period, shows_environment: bool) -> Result<Self, Error> {
        let base = progress_at_base(log)?;
        let earliest_named = period.just_before().unwrap_or(period.until);
        if base.position > 0 && !earliest_named.includes(base.position, base.time) {
            return Err(Error::Archived { base: base.position, time: base.time });
        }
        Ok(Self {
            matcher: RecordMatcher::new(filter),
            period,
            shows_environment,
            clock: JournalClock::from_progress(&base),
            chain: ChainVerifier::after(&base),
            first_mismatch: None,
            last_in_period: base.position,
        })
    }

    /// Fails if the records so far are not the ones that the journal's writers had seen.
    pub fn check_chain(&self) -> Result<(), Error> {
        self.first_mismatch.map_or(Ok(()), |mismatch| Err(mismatch.into()))
    }

    /// Whether no more records are needed: the period has ended, and a later record's hash has either confirmed all of
    /// it or shown an alteration.
    pub fn is_over(&self) -> bool {
        let (last_added, _) = self.chain.head();
        let is_settled = self.chain.intact() >= self.last_in_period || self.first_mismatch.is_some();
        last_added > self.last_in_period && is_settled
    }

    /// Takes in the next record. Returns its line, unless it is outside the period or does not pass the filter.
    pub fn add(&mut self, entry: &LogEntry) -> Option<Json> {
        self.clock = self.clock.after(entry);
        let checked = self.chain.add(entry);
        self.first_mismatch = self.first_mismatch.or(checked.err());
        if !self.period.until.includes(entry.position, self.clock.time) {
            return None;
        }
        self.last_in_period = entry.position;

        let kind = Record::kind_of(&entry.bytes);
        let is_early = self.period.just_before().is_some_and(|before| before.includes(entry.position, self.clock.time));
        let may_be_shown = !is_early && self.matcher.wants_kind(kind);
        if !may_be_shown && !self.matcher.must_see_kind(kind) {
            return None;
        }
        let record = Record::decode(&entry.bytes[..]);
        let is_match = self.matcher.matches(record.as_ref().unwrap_or(&Record::default()), &entry.bytes);
        if !(is_match && may_be_shown) {
            return None;
        }

        let time =
            jiff::Timestamp::from_millisecond(entry.time).map_or(entry.time.to_string(), |time| format!("{time:.3}"));
        let mut line = json!({"position": entry.position, "time": time, "kind": kind, "bytes": entry.bytes.len()});
        let record = record.map_err(|error| error.to_string());
        match record.and_then(|record| record_to_json(record, self.shows_environment)) {
            Ok(record) => line["record"] = record,
            // The bytes of an unreadable record are not shown, since they could hold environment values.
            Err(cause) => line["unreadable"] = cause.into(),
        }
        Some(line)
    }
}
