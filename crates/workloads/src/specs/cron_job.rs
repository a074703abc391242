//! The spec of a `batch/v1` CronJob, and the times that its schedule names. `reconcile::cron_job` acts on it.

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use muster_model::{Invalid, Time, excerpt, require};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::job::JobTemplate;
use crate::warnings::Warnings;

/// A Job's name has at most 63 bytes, and takes up to 11 of them for its time.
const MAX_NAME_BYTES: usize = 52;
const MAX_SCHEDULE_BYTES: usize = 1024;

/// The `spec` of a CronJob.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CronJobSpec {
    /// Cron's five fields, or a word such as `@hourly` or `@every 90m`.
    schedule: String,
    /// The zone in which the schedule is read, such as `Europe/Paris`. The default is UTC.
    time_zone: Option<String>,
    /// A Job that would start later than this after its time is left out.
    pub starting_deadline_seconds: Option<u32>,
    pub concurrency_policy: ConcurrencyPolicy,
    pub suspend: bool,
    pub successful_jobs_history_limit: Option<u32>,
    pub failed_jobs_history_limit: Option<u32>,
    pub job_template: JobTemplate,
}

/// What happens when a Job is due while an earlier one has not finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ConcurrencyPolicy {
    #[default]
    Allow,
    Forbid,
    Replace,
}

/// The times at which a CronJob is due.
pub enum CronSchedule {
    Calendar(Box<Cron>, TimeZone),
    /// So many milliseconds after the last time.
    Every(i64),
}

impl CronJobSpec {
    pub fn schedule(&self) -> Result<CronSchedule, Invalid> {
        let text = self.schedule.trim();
        let malformed = || {
            let wanted = "a minute, an hour, a day, a month and a weekday, as in \"30 2 * * 1-5\"";
            Invalid(format!("spec.schedule is {:?}; it must be {wanted}", excerpt(text)))
        };
        require!(text.len() <= MAX_SCHEDULE_BYTES, "spec.schedule is longer than {MAX_SCHEDULE_BYTES} bytes");
        require!(!text.contains("TZ="), "spec.schedule cannot name a time zone; that goes in spec.timeZone");
        if let Some(interval) = text.strip_prefix("@every ") {
            let seconds = interval.trim().parse::<SignedDuration>().map_err(|_| malformed())?.as_secs();
            // A Job is named after its minute, so there cannot be two in one.
            require!(seconds >= 60, "spec.schedule: @every must be at least a minute");
            return Ok(CronSchedule::Every(seconds.saturating_mul(1000)));
        }
        let zone = match self.time_zone.as_deref() {
            Some(name) => TimeZone::get(name).map_err(|_| {
                Invalid(format!("spec.timeZone is {:?}; it must be a zone such as Europe/Paris", excerpt(name)))
            })?,
            None => TimeZone::UTC,
        };
        // Kubernetes takes `5/15` for every fifteenth minute from the fifth, which the parser calls a sloppy range.
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true);
        Ok(CronSchedule::Calendar(parser.build().parse(&with_plain_stars(text)).map_err(|_| malformed())?.into(), zone))
    }

    /// Checks the spec of a CronJob called `name`.
    pub fn check(&self, name: &str, warnings: &mut Warnings) -> Result<(), Invalid> {
        require!(
            name.len() <= MAX_NAME_BYTES,
            "metadata.name: a CronJob's name has {MAX_NAME_BYTES} characters at most"
        );
        self.schedule()?;
        self.job_template.check("spec.jobTemplate", &job_name(name, Time(2_000_000_000_000)), warnings)
    }
}

/// Writes `*` for each field that Kubernetes takes for one. The spelling matters: a day and a weekday must both match if
/// either is a star, and otherwise only one of them.
fn with_plain_stars(schedule: &str) -> String {
    let has_star = |field: &str| field.split(',').any(|part| matches!(part, "*" | "?" | "*/1" | "?/1"));
    schedule.split_whitespace().map(|field| if has_star(field) { "*" } else { field }).collect::<Vec<_>>().join(" ")
}

/// Returns the name of the Job that is due at `time`. As in Kubernetes, it ends with the minutes since 1970.
pub fn job_name(cron_job: &str, time: Time) -> String {
    format!("{cron_job}-{}", time.0 / 60_000)
}

impl CronSchedule {
    /// Returns the latest time that is after `last` and not after `now`.
    pub fn latest_between(&self, last: Time, now: Time) -> Option<Time> {
        let latest = match self {
            Self::Every(interval) => Time(now.0 - (now.0 - last.0).rem_euclid(*interval)),
            Self::Calendar(cron, zone) => {
                let now = Timestamp::from_second(now.0 / 1000).ok()?.to_zoned_datetime(zone.clone());
                Time(cron.find_previous_occurrence(&now, true).ok()?.timestamp().as_millisecond())
            }
        };
        (latest > last).then_some(latest)
    }

    /// Returns the first time after `now`, given the `last` one.
    pub fn next_after(&self, last: Time, now: Time) -> Option<Time> {
        match self {
            Self::Every(interval) => {
                Some(Time(self.latest_between(last, now).unwrap_or(last).0.checked_add(*interval)?))
            }
            Self::Calendar(cron, zone) => {
                let now = Timestamp::from_second(now.0 / 1000).ok()?.to_zoned_datetime(zone.clone());
                Some(Time(cron.find_next_occurrence(&now, false).ok()?.timestamp().as_millisecond()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_and_a_weekday_must_both_match_if_either_is_a_star() {
        const DAY: i64 = 86_400_000;
        // The first of January 1970 was a Thursday.
        let cases = [("*", "TUE", 5), ("*/1", "TUE", 5), ("?", "2", 5), ("15", "*/1", 14), ("*/2", "TUE", 2)];
        for (day, weekday, days_later) in cases {
            let spec = CronJobSpec { schedule: format!("0 0 {day} * {weekday}"), ..Default::default() };
            assert_eq!(spec.schedule().unwrap().next_after(Time(0), Time(0)), Some(Time(days_later * DAY)), "{spec:?}");
        }
    }
}
