//! Keeps and adds up the time for which runs have held resources.
//!
//! A run is counted when it ends, since only then is it known whether its work was lost to a preemption. Its time goes
//! into the totals of each hour that it touched. A period is answered from three places:
//!
//! - Its whole hours come from those totals.
//! - The rest, at either end, comes from the runs themselves. They are filed by their length, because a run that is
//!   shorter than L and overlaps the period must have ended no later than L after it.
//! - The runs that are still live are counted in a table of their own.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use muster_ingester::effects::Ending;
use muster_model::job::{RunEnd, ShapeId};
use muster_model::resources::Amounts;
use muster_model::{Name, RecordId, Time};
use serde::{Deserialize, Serialize};

use crate::database::{RowReader, RowWriter};
use crate::error::Error;
use crate::rows::{SubmissionRow, Table, Term};
use crate::view::IndexView;

pub const MILLIS_PER_HOUR: i64 = 3_600_000;

/// Whom time is charged to.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct UsageAccount {
    pub queue: Name,
    pub user: Name,
    /// This is empty in totals that are not kept by job set.
    pub job_set: Name,
}

impl UsageAccount {
    fn of(submission: &SubmissionRow, by_job_set: bool) -> Self {
        let job_set = if by_job_set { submission.job_set.clone() } else { Name::default() };
        Self { queue: submission.queue.clone(), user: submission.owner.clone(), job_set }
    }
}

/// Thousandths of a resource times milliseconds. These are integers, so that no rounding error adds up.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct ResourceTime {
    pub kept: i128,
    pub lost_to_preemption: i128,
}

/// The time of one account, by resource.
#[derive(Default, Serialize, Deserialize)]
pub struct UsageTotals(pub BTreeMap<String, ResourceTime>);

impl UsageTotals {
    pub fn add(&mut self, more: Self) {
        for (resource, time) in more.0 {
            let total = self.0.entry(resource).or_default();
            total.kept += time.kept;
            total.lost_to_preemption += time.lost_to_preemption;
        }
    }

    fn add_runs(&mut self, requests: &Amounts, millis: RunMillis) {
        for (resource, &amount) in requests.iter().filter(|(_, amount)| **amount > 0) {
            let total = self.0.entry(resource.clone()).or_default();
            total.kept += i128::from(amount) * i128::from(millis.kept);
            total.lost_to_preemption += i128::from(amount) * i128::from(millis.lost);
        }
    }
}

/// The summed lengths of runs that have one submission and one shape.
#[derive(Clone, Copy, Default)]
struct RunMillis {
    kept: i64,
    lost: i64,
}

impl RunMillis {
    fn add(&mut self, millis: i64, was_preempted: bool) {
        *(if was_preempted { &mut self.lost } else { &mut self.kept }) += millis;
    }
}

/// Runs of one submission and one shape that were leased at the same time.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct RunGroup {
    pub submission: RecordId,
    pub shape: ShapeId,
    pub leased: Time,
}

/// A run that has ended, as far as usage is concerned.
pub(crate) struct CountedRun {
    group: RunGroup,
    ended: Time,
    was_preempted: bool,
}

impl CountedRun {
    /// Returns `None` if the ending is that of a queued job.
    pub fn of(ending: &Ending) -> Option<Self> {
        let run = ending.run.as_ref().filter(|_| ending.ends_run)?;
        let group = RunGroup { submission: ending.id.job().record(), shape: ending.shape, leased: run.leased };
        Some(Self { group, ended: run.ended, was_preempted: run.outcome == RunEnd::Preempted })
    }

    /// How many bits its milliseconds take.
    pub fn length_bits(&self) -> u32 {
        i64::BITS - (self.ended.0 - self.group.leased.0).max(0).leading_zeros()
    }

    fn millis_within(&self, period: &Range<i64>) -> i64 {
        overlap(self.group.leased.0..self.ended.0, period)
    }
}

fn overlap(run: Range<i64>, period: &Range<i64>) -> i64 {
    (run.end.min(period.end) - run.start.max(period.start)).max(0)
}

fn hour_of(millis: i64) -> i64 {
    millis.div_euclid(MILLIS_PER_HOUR)
}

fn hour_key(hour: i64) -> [u8; 8] {
    (hour ^ i64::MIN).to_be_bytes()
}

fn table_of_hours(by_job_set: bool) -> Table {
    if by_job_set { Table::HoursByJobSet } else { Table::HoursByUser }
}

/// Gives what is needed to charge the runs of one submission and shape.
pub(crate) type ChargeLookup<'a> =
    &'a mut dyn FnMut(RecordId, ShapeId) -> Result<(Arc<SubmissionRow>, Arc<Amounts>), Error>;

/// What has been counted since the last write.
#[derive(Default)]
pub(crate) struct PendingUsage {
    live_runs: HashMap<RunGroup, i64>,
    /// By hour, submission and shape.
    hours: HashMap<(i64, RecordId, ShapeId), RunMillis>,
}

impl PendingUsage {
    pub fn add_start(&mut self, group: RunGroup) {
        *self.live_runs.entry(group).or_default() += 1;
    }

    pub fn add_end(&mut self, run: &CountedRun) {
        let RunGroup { submission, shape, leased } = run.group;
        *self.live_runs.entry(run.group).or_default() -= 1;
        for hour in hour_of(leased.0)..=hour_of(run.ended.0) {
            let millis = run.millis_within(&(hour * MILLIS_PER_HOUR..(hour + 1) * MILLIS_PER_HOUR));
            if millis > 0 {
                self.hours.entry((hour, submission, shape)).or_default().add(millis, run.was_preempted);
            }
        }
    }

    /// Adds all of it to the rows in `stored`, and starts anew.
    pub fn write(&mut self, stored: &RowReader, batch: &mut RowWriter, look_up: ChargeLookup) -> Result<(), Error> {
        for (group, change) in self.live_runs.drain().filter(|(_, change)| *change != 0) {
            match stored.get::<i64>(Table::LiveRuns, &group)?.unwrap_or(0) + change {
                0 => batch.delete(Table::LiveRuns, &group),
                count => batch.put(Table::LiveRuns, &group, &count),
            }
        }
        let mut added = HashMap::<(bool, i64, UsageAccount), UsageTotals>::default();
        for ((hour, submission, shape), millis) in self.hours.drain() {
            let (submission, requests) = look_up(submission, shape)?;
            for by_job_set in [false, true] {
                let account = UsageAccount::of(&submission, by_job_set);
                added.entry((by_job_set, hour, account)).or_default().add_runs(&requests, millis);
            }
        }
        for ((by_job_set, hour, account), mut totals) in added {
            let table = table_of_hours(by_job_set);
            let key = (hour_key(hour), account);
            totals.add(stored.get(table, &key)?.unwrap_or_default());
            batch.put(table, &key, &totals);
        }
        Ok(())
    }
}

/// Returns the use of each account from `since` to `until`, which must lie within the index.
pub fn add_up(
    view: &IndexView,
    since: Time,
    until: Time,
    by_job_set: bool,
) -> Result<BTreeMap<UsageAccount, UsageTotals>, Error> {
    let progress = view.progress();
    let period = since.0..until.0;
    // No run lies before the journal's beginning or has ended after its end, so the hours around those count as whole.
    let is_from_beginning = progress.base == 0 && since <= view.first_time()?;
    let first_hour = hour_of(since.0 + if is_from_beginning { 0 } else { MILLIS_PER_HOUR - 1 });
    let end_hour = hour_of(until.0) + i64::from(until >= progress.time);

    let mut totals = BTreeMap::<UsageAccount, UsageTotals>::new();
    let mut runs = HashMap::<(RecordId, ShapeId), RunMillis>::default();
    if first_hour < end_hour {
        for row in
            view.rows().scan::<([u8; 8], UsageAccount), _>(table_of_hours(by_job_set), &(), &hour_key(first_hour))
        {
            let ((hour, account), hour_totals) = row?;
            if hour >= hour_key(end_hour) {
                break;
            }
            totals.entry(account).or_default().add(hour_totals);
        }
        add_ended_runs(view, since.0..first_hour * MILLIS_PER_HOUR, &mut runs)?;
        add_ended_runs(view, end_hour * MILLIS_PER_HOUR..until.0, &mut runs)?;
    } else {
        add_ended_runs(view, period.clone(), &mut runs)?;
    }
    for row in view.rows().scan::<RunGroup, i64>(Table::LiveRuns, &(), &()) {
        let (RunGroup { submission, shape, leased }, count) = row?;
        runs.entry((submission, shape)).or_default().add(count * overlap(leased.0..until.0, &period), false);
    }
    for ((submission, shape), millis) in runs.into_iter().filter(|(_, millis)| millis.kept + millis.lost > 0) {
        let account = UsageAccount::of(&*view.submission_of(submission)?, by_job_set);
        totals.entry(account).or_default().add_runs(&*view.requests(shape)?, millis);
    }
    Ok(totals)
}

/// Adds the part that lies in the period of each run that has ended.
fn add_ended_runs(
    view: &IndexView,
    period: Range<i64>,
    runs: &mut HashMap<(RecordId, ShapeId), RunMillis>,
) -> Result<(), Error> {
    if period.is_empty() {
        return Ok(());
    }
    let first = view.position_at(Time(period.start))? + 1;
    let mut positions = Vec::new();
    for bits in 1..i64::BITS - 1 {
        let mut postings = view.postings(&Term::RunLength(bits), first).peekable();
        if postings.peek().is_none() {
            continue;
        }
        let last = view.position_at(Time(period.end.saturating_add(1 << bits)))?;
        for position in postings.take_while(|position| position.as_ref().map_or(true, |&position| position <= last)) {
            positions.push(position?);
        }
    }
    positions.sort_unstable();
    positions.dedup();
    for position in positions {
        for run in view.endings(position)?.list.iter().filter_map(CountedRun::of) {
            let millis = run.millis_within(&period);
            if millis > 0 {
                runs.entry((run.group.submission, run.group.shape)).or_default().add(millis, run.was_preempted);
            }
        }
    }
    Ok(())
}
