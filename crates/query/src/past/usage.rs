//! Adds up resource-hours, for `muster usage`.
//!
//! A *run* is one attempt at a job. It counts with what it asked for, from its lease to its end, as far as that lies in
//! the period. The hours of preempted runs are kept apart, since their work was lost.

use std::collections::BTreeMap;

use muster_index::usage::{MILLIS_PER_HOUR, ResourceTime, UsageAccount, UsageTotals, add_up};
use muster_index::{Error, IndexView};
use muster_model::Name;
use muster_model::resources::{CPU, MEMORY, STORAGE};
use muster_proto::v1::{GetUsageRequest, UsageReport, UsageRow};
use muster_replay::Until;

use super::period::{RecordSpan, parse_period};
use super::viewer::Viewer;

/// The rows are in order of account, and then of resource.
pub fn usage(view: &IndexView, viewer: &Viewer, request: &GetUsageRequest) -> Result<UsageReport, Error> {
    let period = parse_period(&request.since, &request.until)?;
    let span = RecordSpan::of(view, period)?;
    let until = match period.until {
        Until::Time(until) => until.min(view.progress().time),
        _ => view.time_of(span.last)?,
    };
    let since = if let Some(Until::Time(since)) = period.since { since } else { view.time_of(span.after)? };
    let since = since.max(view.first_time()?).min(until);

    let mut groups = BTreeMap::<UsageAccount, UsageTotals>::new();
    for (UsageAccount { queue, user, job_set }, totals) in add_up(view, since, until, request.by_job_set)? {
        if viewer.may_see_jobs(&queue, &user)? {
            let queue = if request.by_queue || request.by_job_set { queue } else { Name::default() };
            let user = if request.by_user { user } else { Name::default() };
            groups.entry(UsageAccount { queue, user, job_set }).or_default().add(totals);
        }
    }
    let mut rows = Vec::new();
    for (account, UsageTotals(totals)) in groups {
        rows.extend(totals.into_iter().map(|(resource, time)| to_row(&account, resource, time)));
    }
    Ok(UsageReport { since: Some(since.into()), until: Some(until.into()), rows, is_limited: viewer.is_limited() })
}

fn to_row(account: &UsageAccount, resource: String, time: ResourceTime) -> UsageRow {
    let (unit, unit_size) = match resource.as_str() {
        CPU => ("cores", 1.0),
        name if name == MEMORY || name == STORAGE || name.starts_with("hugepages-") => ("GiB", f64::from(1 << 30)),
        _ => ("units", 1.0),
    };
    let to_hours = |sum: i128| sum as f64 / (1000.0 * unit_size * MILLIS_PER_HOUR as f64);
    UsageRow {
        queue: account.queue.to_string(),
        user: account.user.to_string(),
        job_set: account.job_set.to_string(),
        resource,
        unit: unit.into(),
        hours: to_hours(time.kept),
        lost_hours: to_hours(time.lost_to_preemption),
    }
}
