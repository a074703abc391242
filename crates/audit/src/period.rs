//! Turns the period that a user asks to audit, whose ends may be times, into positions of the journal.

use std::ops::RangeInclusive;

use muster_ingester::{JournalClock, Progress};
use muster_log::Log;
use muster_model::{Position, Time, require};
use muster_replay::{Error, Period, Until};

/// The positions of the period's records. `base` describes the state with which the journal begins, and `end` is the
/// position of its last record.
///
/// A period that holds no record is refused, since an audit of nothing would pass. Only a whole journal may be empty.
pub fn positions(
    log: &dyn Log,
    base: &Progress,
    end: Position,
    period: Period,
) -> Result<RangeInclusive<Position>, Error> {
    if let Some(Until::Position(wanted)) = period.since
        && wanted > end
    {
        return Err(Error::TooShort { wanted, end });
    }
    let first = match period.just_before() {
        Some(moment) => position_at(log, base, end, moment)? + 1,
        None => base.position + 1,
    };
    let last = position_at(log, base, end, period.until)?;
    let is_whole_journal = period.since.is_none() && period.until == Until::End;
    require!(first <= last || is_whole_journal, "the journal has no record in that span; it ends at position {end}");
    Ok(first..=last)
}

/// The position of the last record that is not later than `moment`.
fn position_at(log: &dyn Log, base: &Progress, end: Position, moment: Until) -> Result<Position, Error> {
    if base.position > 0 && !moment.includes(base.position, base.time) {
        return Err(Error::Archived { base: base.position, time: base.time });
    }
    match moment {
        Until::End => Ok(end),
        Until::Position(wanted) if wanted > end => Err(Error::TooShort { wanted, end }),
        Until::Position(wanted) => Ok(wanted),
        Until::Time(time) => position_at_time(log, base, end, time),
    }
}

/// Reads the journal from its beginning. Its time never goes back, so the first late record ends the search.
fn position_at_time(log: &dyn Log, base: &Progress, end: Position, time: Time) -> Result<Position, Error> {
    let mut reader = log.read_after(base.position)?;
    let mut position = base.position;
    let mut clock = JournalClock::from_progress(base);
    while position < end {
        for entry in reader.next_nonempty_batch()? {
            clock = clock.after(&entry);
            if entry.position > end || clock.time > time {
                return Ok(position);
            }
            position = entry.position;
        }
    }
    Ok(position)
}
