//! Finds the records that a request's `since` and `until` stand for.

use muster_index::{Error, IndexView};
use muster_model::{Invalid, Position, Time, excerpt, require};
use muster_replay::{Error as JournalError, Period, Until};

/// Writes a moment as a request has it.
pub fn moment_to_text(moment: Until) -> String {
    match moment {
        Until::End => String::new(),
        Until::Position(position) => position.to_string(),
        Until::Time(time) => time.to_exact_text(),
    }
}

pub(super) fn parse_period(since: &str, until: &str) -> Result<Period, Invalid> {
    Ok(Period { since: parse_moment("since", since)?, until: parse_moment("until", until)?.unwrap_or(Until::End) })
}

fn parse_moment(field: &str, text: &str) -> Result<Option<Until>, Invalid> {
    if text.is_empty() {
        return Ok(None);
    }
    let as_time = |_| text.parse::<jiff::Timestamp>().map(|time| Until::Time(Time(time.as_millisecond())));
    let moment = text.parse().map(Until::Position).or_else(as_time);
    let forms = "a position or a time like 2030-01-31T14:30:00Z";
    moment.map(Some).map_err(|_| Invalid(format!("{field} is {:?}, which is not {forms}", excerpt(text))))
}

/// The records of a period.
#[derive(Clone, Copy)]
pub(super) struct RecordSpan {
    /// The last record before the period, and the last within it. They are equal if it has none.
    pub after: Position,
    pub last: Position,
}

impl RecordSpan {
    pub fn of(view: &IndexView, period: Period) -> Result<Self, Error> {
        let after = period.just_before().map_or(Ok(view.progress().base), |moment| position_of(view, moment))?;
        let last = position_of(view, period.until)?;
        let is_in_order = match (period.since, period.until) {
            (Some(Until::Time(since)), Until::Time(until)) => since <= until,
            _ => after <= last,
        };
        require!(is_in_order, "the period ends before it begins");
        Ok(Self { after, last })
    }
}

/// Returns the last record that belongs to the moment.
fn position_of(view: &IndexView, moment: Until) -> Result<Position, Error> {
    let progress = view.progress();
    if progress.base > 0 && !moment.includes(progress.base, progress.base_time) {
        return Err(JournalError::Archived { base: progress.base, time: progress.base_time }.into());
    }
    match moment {
        Until::End => Ok(progress.position),
        Until::Position(wanted) if wanted > progress.position => {
            Err(JournalError::TooShort { wanted, end: progress.position }.into())
        }
        Until::Position(position) => Ok(position),
        Until::Time(time) => view.position_at(time),
    }
}
