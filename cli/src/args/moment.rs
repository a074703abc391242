//! Parses a moment as people type it: a position in the journal, or a time such as "last tuesday 3pm".
//!
//! The `parse_datetime` library reads most spellings. The code here refuses what that library would guess at, such as
//! `01/02/2030` or an hour that the clocks repeat, because a wrong guess would answer about the wrong moment.

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{Span, Timestamp, ZonedDateTime};
use muster_model::Time;
use muster_replay::Until;

const EXPECTED: &str =
    "expected a position, or a time such as \"2030-01-31 14:30\", \"last tuesday 3pm\" or \"2h ago\"";

/// Abbreviations that each stand for several time zones.
const AMBIGUOUS_ZONES: [&str; 8] = ["ADT", "AST", "BST", "CDT", "CST", "GST", "IST", "SST"];

/// Parses a position or a time. A time without a zone is in this machine's zone, or in that of `TZ`.
pub fn parse(text: &str) -> Result<Until, String> {
    match text.trim().parse() {
        Ok(position) => Ok(Until::Position(position)),
        Err(_) => Ok(Until::Time(Time(parse_time(text, &ZonedDateTime::now())?.as_millisecond()))),
    }
}

/// Works like [`parse`], and refuses a time that is more than a minute in the future.
pub fn parse_past(text: &str) -> Result<Until, String> {
    match parse(text)? {
        Until::Time(time) if time > Time::now().plus_seconds(60) => {
            Err(format!("{} is in the future", format_local(time)))
        }
        moment => Ok(moment),
    }
}

/// Parses a time that is yet to come, such as `+1h`, `18:00`, `friday 9am` or `@1900000000`.
pub fn parse_future(text: &str) -> Result<Time, String> {
    parse_after(text, &ZonedDateTime::now())
}

fn parse_after(text: &str, now: &ZonedDateTime) -> Result<Time, String> {
    let text = text.trim();
    let to_time = |time: Timestamp| Time(time.as_millisecond());
    let length = without_now(text).trim_start_matches("in ");
    if let Ok(span) = length.parse::<Span>() {
        if span.is_negative() {
            return Err(format!("{text} is in the past"));
        }
        return now.checked_add(span).map(|then| to_time(then.timestamp())).map_err(|error| error.to_string());
    }
    if let Ok(number) = length.parse::<u64>() {
        return Err(format!("{text} has no unit; write +{number}m, or @{number} for seconds since 1970"));
    }
    let time = parse_time(text, now)?;
    if time >= now.timestamp() {
        return Ok(to_time(time));
    }
    // A weekday or a time of day, without a date, is the next such.
    let names_date = text.contains(['-', '/', '@']) || text.split(' ').any(|word| word.parse::<u32>().is_ok());
    let later = match text.split(' ').next() {
        Some(word) if is_weekday(word) => Some(format!("next {text}")),
        Some(word) if !names_date && word.starts_with(|first: char| first.is_ascii_digit()) => {
            Some(format!("tomorrow {text}"))
        }
        Some("noon" | "midnight") if !names_date => Some(format!("tomorrow {text}")),
        _ => None,
    };
    let next = later.and_then(|text| parse_time(&text, now).ok()).filter(|&time| time >= now.timestamp());
    next.map(to_time).ok_or_else(|| format!("{} is in the past", format_local(to_time(time))))
}

/// Turns `now+1hour`, as Slurm and Grafana write it, into `+1hour`.
fn without_now(text: &str) -> &str {
    text.strip_prefix("now").filter(|rest| rest.starts_with(['+', '-'])).unwrap_or(text)
}

/// Writes a time in the local zone, in a form that [`parse`] reads back.
pub fn format_local(time: Time) -> String {
    let time = Timestamp::from_millisecond(time.0).unwrap_or_default();
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S%.3f %:z").to_string()
}

fn parse_time(text: &str, now: &ZonedDateTime) -> Result<Timestamp, String> {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if text.eq_ignore_ascii_case("now") {
        return Ok(now.timestamp());
    }
    if let Ok(exact) = text.parse::<Timestamp>() {
        return Ok(exact);
    }
    if let Ok(span) = without_now(&text).parse::<Span>() {
        if span.is_positive() {
            return Err(format!("{text:?} is a length of time; write \"{text} ago\""));
        }
        return now.checked_add(span).map(|then| then.timestamp()).map_err(|error| error.to_string());
    }

    let (mut words, zone) = normalise(&text, now)?;
    let today = now.timestamp().to_zoned_datetime(zone.clone()).date().at(0, 0, 0, 0);
    let time = parse_phrase(&words.join(" "), today, &zone)?;
    // To the library, a weekday alone is the next such day. A user who asks about the past means the last one.
    if let Some(index) = words.iter().position(|word| is_weekday(word))
        && time > now.timestamp()
        && (index == 0 || !words[index - 1].eq_ignore_ascii_case("next"))
    {
        words.insert(index, "last".into());
        return Ok(parse_phrase(&words.join(" "), today, &zone).unwrap_or(time));
    }
    Ok(time)
}

/// Rewrites `text` as words that the library reads in only one way. Also returns the zone that the text names, or else
/// the zone of `now`.
fn normalise(text: &str, now: &ZonedDateTime) -> Result<(Vec<String>, TimeZone), String> {
    let mut zone = now.time_zone().clone();
    let mut words = Vec::new();
    for word in text.split([' ', '[', ']']).filter(|word| !word.is_empty()) {
        let upper = word.to_uppercase();
        match &*upper {
            "AT" | "ON" => {}
            // The library would count these from the start of the day.
            relative
                if ["NOW", "HOUR", "MIN", "SEC"].iter().any(|part| relative.contains(part)) && !word.contains('/') =>
            {
                return Err(EXPECTED.into());
            }
            "NOON" => words.push("12:00".into()),
            "MIDNIGHT" => words.push("00:00".into()),
            abbreviation if AMBIGUOUS_ZONES.contains(&abbreviation) => {
                // An ambiguous abbreviation is clear enough if it is the name of the local zone.
                if now.strftime("%Z").to_string() != upper {
                    return Err(format!(
                        "{upper} names several zones; write an offset, or a name such as Asia/Kolkata"
                    ));
                }
                words.push(now.strftime("%z").to_string());
            }
            _ if word.contains('/') && word.starts_with(char::is_alphabetic) => {
                zone = TimeZone::get(word).map_err(|_| format!("there is no zone {word:?}"))?;
            }
            _ => words.push(to_iso_date(word, now.year())?.unwrap_or(word.into())),
        }
    }
    Ok((words, zone))
}

fn is_weekday(word: &str) -> bool {
    ["mon", "tue", "wed", "thu", "fri", "sat", "sun"].iter().any(|day| word.to_lowercase().starts_with(day))
}

/// Has the library read `text`, and places the result in `zone` unless the text has a zone of its own.
///
/// The library silently picks one reading of a time that the clocks show twice, so it is not told the zone. It reads
/// the text under two fixed offsets instead. If both readings are the same instant, the text has its own zone.
fn parse_phrase(text: &str, today: DateTime, zone: &TimeZone) -> Result<Timestamp, String> {
    let read_with_offset = |seconds| {
        let base = today.to_zoned_datetime(Offset::from_seconds(seconds).ok()?.to_time_zone()).ok()?;
        parse_datetime::parse_datetime_at_date(base, text).ok()?.into_zoned()
    };
    let readings = read_with_offset(0).zip(read_with_offset(60));
    let (in_utc, shifted) = readings.filter(|_| !text.is_empty()).ok_or(EXPECTED)?;
    if in_utc.timestamp() == shifted.timestamp() {
        return Ok(in_utc.timestamp());
    }
    let clock = in_utc.datetime();
    let in_zone = zone.to_ambiguous_timestamp(clock);
    match in_zone.offset() {
        AmbiguousOffset::Unambiguous { .. } => in_zone.compatible().map_err(|error| error.to_string()),
        AmbiguousOffset::Fold { before, after } => Err(format!(
            "the clocks showed {clock} twice that day; add {before} for the first time or {after} for the second"
        )),
        // A day alone means its start, also where the clocks skip midnight.
        AmbiguousOffset::Gap { .. } if clock.time() == jiff::civil::Time::midnight() => {
            in_zone.later().map_err(|error| error.to_string())
        }
        AmbiguousOffset::Gap { .. } => Err(format!("the clocks skipped {clock} that day")),
    }
}

/// Rewrites a date in numbers, such as `17.11.2026` or `11/17`, as year-month-day. Returns `None` for any other word.
fn to_iso_date(word: &str, this_year: i16) -> Result<Option<String>, String> {
    let word = word.trim_end_matches(',');
    let Some(separator) = word.chars().find(|letter| "/.-".contains(*letter)) else { return Ok(None) };
    let parts: Vec<_> = word.split(separator).collect();
    let Ok(numbers) = parts.iter().map(|part| part.parse()).collect::<Result<Vec<u16>, _>>() else { return Ok(None) };
    let (year, first, second) = match numbers[..] {
        [year, month, day] if parts[0].len() == 4 => return Ok(Some(format!("{year:04}-{month:02}-{day:02}"))),
        [first, second, year] if parts[2].len() == 4 => (year, first, second),
        [first, second] if separator == '/' => (this_year as u16, first, second),
        [_, _, _] => return Err(format!("{word} could be several days; write the year with four digits")),
        _ => return Ok(None),
    };
    let month_first = format!("{year:04}-{first:02}-{second:02}");
    let day_first = format!("{year:04}-{second:02}-{first:02}");
    // Nobody who puts the month first writes dots.
    if separator == '.' || first > 12 || first == second {
        Ok(Some(day_first))
    } else if second > 12 {
        Ok(Some(month_first))
    } else {
        Err(format!("{word} could be {month_first} or {day_first}; write the one that you mean"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads `text` on a Friday morning in Berlin.
    fn read(text: &str) -> Result<String, String> {
        parse_time(text, &"2026-11-20T09:00:00+01:00[Europe/Berlin]".parse().unwrap()).map(|time| time.to_string())
    }

    #[test]
    fn the_ordinary_spellings_give_the_same_time() {
        let spellings = [
            "2026-11-17T13:30:00Z",
            "2026-11-17t13:30z",
            "2026-11-17 14:30",
            "2026-11-17T14:30",
            "2026-11-17 14:30:00.000 +01:00",
            "2026-11-17 13:30 UTC",
            "2026-11-17 08:30:00 -0500",
            "2026/11/17 14:30",
            "17.11.2026 14:30",
            "17/11/2026 14:30",
            "11/17/2026 2:30 PM",
            "11/17/2026, 2:30\u{202f}PM",
            "11/17 14:30",
            "17-11-2026 14:30",
            "Nov 17 2026 2:30pm",
            "November 17, 2026 at 14:30",
            "17 Nov 14:30",
            "Tue, 17 Nov 2026 13:30:00 +0000",
            "Tue Nov 17 13:30:00 UTC 2026",
            "Tue Nov 17 14:30:00 CET 2026",
            "last tuesday 14:30",
            "Tuesday at 2:30pm",
            "14:30 tue",
            "2026-11-17 19:00 Asia/Kolkata",
            "2026-11-17T14:30+01:00[Europe/Berlin]",
            "@1794922200",
            "2 days 18 hours 30 minutes ago",
            "66h30m ago",
            "-3990m",
            "  2026-11-17   14:30 ",
        ];
        for text in spellings {
            assert_eq!(read(text).as_deref(), Ok("2026-11-17T13:30:00Z"), "{text}");
        }
    }

    #[test]
    fn days_in_words_and_partial_times_are_completed() {
        let cases = [
            ("now", "2026-11-20T08:00:00Z"),
            ("now-2h", "2026-11-20T06:00:00Z"),
            ("8am", "2026-11-20T07:00:00Z"),
            ("today", "2026-11-19T23:00:00Z"),
            ("yesterday", "2026-11-18T23:00:00Z"),
            ("yesterday at noon", "2026-11-19T11:00:00Z"),
            ("friday 3pm", "2026-11-13T14:00:00Z"),
            ("2026-07-01", "2026-06-30T22:00:00Z"),
            ("2026-10-25 02:30 +02", "2026-10-25T00:30:00Z"),
        ];
        for (text, time) in cases {
            assert_eq!(read(text).as_deref(), Ok(time), "{text}");
        }
    }

    #[test]
    fn a_time_to_come_is_the_next_of_its_kind() {
        let now = "2026-11-20T09:00:00+01:00[Europe/Berlin]".parse().unwrap();
        let read = |text| parse_after(text, &now).map(|time| Timestamp::from_millisecond(time.0).unwrap().to_string());
        let cases = [
            ("+90m", "2026-11-20T09:30:00Z"),
            ("in 2 hours", "2026-11-20T10:00:00Z"),
            ("now+13hours", "2026-11-20T21:00:00Z"),
            ("midnight", "2026-11-20T23:00:00Z"),
            ("18:00", "2026-11-20T17:00:00Z"),
            ("8:00", "2026-11-21T07:00:00Z"),
            ("friday 8am", "2026-11-27T07:00:00Z"),
            ("monday 8am", "2026-11-23T07:00:00Z"),
            ("@1900000000", "2030-03-17T17:46:40Z"),
        ];
        for (text, time) in cases {
            assert_eq!(read(text).as_deref(), Ok(time), "{text}");
        }
        for (text, cause) in [
            ("+30", "write +30m"),
            ("now + 2 hours", "expected"),
            ("2026-01-01 10:00", "in the past"),
            ("2h ago", "in the past"),
        ] {
            assert!(read(text).is_err_and(|error| error.contains(cause)), "{text}: {:?}", read(text));
        }
    }

    #[test]
    fn an_ambiguity_is_named() {
        let cases = [
            ("01/02/2026", "2026-01-02 or 2026-02-01"),
            ("3/4 10:00", "2026-03-04 or 2026-04-03"),
            ("26-11-17", "four digits"),
            ("2026-10-25 02:30", "twice that day; add +02 for the first time or +01"),
            ("2026-03-29 02:30", "skipped"),
            ("14:30 IST", "several zones"),
            ("14:30 Europe/Nowhere", "no zone"),
            ("2h", "2h ago"),
            ("2026-02-30", "expected"),
            ("last hour", "expected"),
            ("teatime", "expected"),
            ("", "expected"),
        ];
        for (text, cause) in cases {
            assert!(read(text).is_err_and(|error| error.contains(cause)), "{text}: {:?}", read(text));
        }
    }
}
