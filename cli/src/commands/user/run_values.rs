//! Parses the values of the flags of `muster run`.
//!
//! Many users come from Slurm, so its forms are either read as it reads them, or refused with the form to use.

use muster_model::quantity::UNIT;
use muster_model::run_options::FilePattern;
use muster_model::{Invalid, Time, array, require};

use crate::args::moment;
use crate::args::values::parse_amount;

/// No program runs in less, so a smaller amount was meant in another unit.
const MIN_MEMORY: i64 = (1 << 20) * UNIT;

/// Parses a quantity of memory, which may end in `B`.
pub fn parse_memory(text: &str) -> Result<i64, String> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let hint = match text[number.len()..].chars().next().map(|unit| unit.to_ascii_uppercase()) {
        Some(unit @ ('G' | 'T')) => format!("write {number}{unit}i"),
        _ => "write an amount such as 512Mi or 4Gi".into(),
    };
    match parse_amount(text.strip_suffix('B').unwrap_or(text)) {
        Ok(amount) if amount >= MIN_MEMORY => Ok(amount),
        Ok(_) => Err(format!("that is less than 1Mi, since a bare number counts bytes and m is a thousandth; {hint}")),
        Err(error) => Err(format!("{error}; {hint}")),
    }
}

/// Refuses a malformed `--array` early. The server gets the text itself.
pub fn check_array(text: &str) -> Result<String, Invalid> {
    // A limit alone goes with --each-line.
    if !text.starts_with('%') {
        array::parse(text)?;
    }
    Ok(text.into())
}

pub fn check_pattern(text: &str) -> Result<String, Invalid> {
    require!(!text.starts_with("~/"), "only a shell expands ~, so leave it outside the quotes");
    text.parse::<FilePattern>().map(|_| text.into())
}

/// A program may compute a time that has passed by now, and that holds nothing back. In a looser form it is a slip.
pub fn parse_begin(text: &str) -> Result<Time, String> {
    text.parse::<jiff::Timestamp>().map(|exact| Time(exact.as_millisecond())).or_else(|_| moment::parse_future(text))
}

/// Parses a duration into whole seconds, rounded up. It has units, or is `[DAYS-]HOURS:MINUTES:SECONDS`.
pub fn parse_seconds(text: &str) -> Result<u32, String> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let with_units = match clock.split(':').collect::<Vec<_>>()[..] {
        [hours, minutes, seconds] => format!("{days}d {hours}h {minutes}m {seconds}s"),
        _ => text.into(),
    };
    let duration = humantime::parse_duration(&with_units)
        .map_err(|_| "write a duration with its units, such as 90s, 30m or 1h30m, or as [DAYS-]HH:MM:SS")?;
    u32::try_from(duration.as_nanos().div_ceil(1_000_000_000)).map_err(|_| "it is too long".into())
}

pub fn parse_deadline(text: &str) -> Result<u32, String> {
    match parse_seconds(text)? {
        0 => Err("for no deadline, leave the flag out".into()),
        seconds => Ok(seconds),
    }
}

/// Parses `SIGNAL[@DURATION]`, where a bare number counts seconds, as in Slurm. Zero seconds stand for the default.
pub fn parse_warning(text: &str) -> Result<(String, u32), String> {
    let (signal, seconds) = match text.split_once('@') {
        Some((signal, before)) => (signal, before.parse::<u32>().or_else(|_| parse_seconds(before))?.max(1)),
        None => (text, 0),
    };
    if signal.is_empty() { Err("expected a signal, such as USR1".into()) } else { Ok((signal.into(), seconds)) }
}
