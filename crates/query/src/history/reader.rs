//! Replays the journal batch by batch, and gathers the lines of one subject's history.
//!
//! A record that changes a setting or a node says only what the new value is. So each such record is made to end its
//! batch, and the state from before the batch then shows the old value.

use muster_ingester::Snapshot;
use muster_log::{Log, LogEntry};
use muster_model::{JobId, Name, Position, Time};
use muster_proto::v1::record::Body;
use muster_proto::v1::{CloseJobSet, Record};
use muster_replay::{CheckpointStore, Error, Period, ReplayedBatch, Replayer, Until};
use prost::Message;

use super::jobs::JobLineFilter;
use super::line::HistoryLine;
use super::nodes::{NODE_RECORD_KINDS, node_lines};
use super::settings::{SettingScope, changes_a_setting, describe_setting_change, setting_in_object_change};
use super::subject::HistorySubject;
use crate::named_jobs::NamedJobs;

/// A job's id holds the time on its writer's clock, which is assumed to be no further ahead of the log's than this.
pub(super) const CLOCK_SKEW_SECONDS: i64 = 3600;

/// Reads the history of one subject, some lines at a time.
pub struct HistoryReader {
    subject: HistorySubject,
    replayer: Replayer,
    until: Until,
    job_filter: JobLineFilter,
    /// The queue whose changes belong in the history. A job's queue is known once the job has appeared.
    queue: Option<Name>,
    /// Whether the subject has been seen in the journal. Changes to the settings are shown only from then on.
    has_appeared: bool,
    /// Whether the subject is a job or an array that has finished. The settings do not concern it, unless it is rerun.
    is_finished: bool,
    /// Whether it has also succeeded or been pruned, so that nothing more can follow.
    has_ended: bool,
    /// If the journal's early records were moved to an archive, and the subject may have had a part in them, this is
    /// the position of the last of them. The history is then only partial.
    archived_through: Option<Position>,
}

impl HistoryReader {
    /// Replays the journal up to the start of the period. `on_progress` gets the position reached and the one to reach.
    pub fn open(
        log: &dyn Log,
        checkpoints: Option<&CheckpointStore>,
        subject: HistorySubject,
        period: Period,
        on_progress: impl FnMut(Position, Position),
    ) -> Result<Self, Error> {
        let replayer = match (&subject, period.since) {
            (&HistorySubject::Job(job), None) => replayer_before_job(log, checkpoints, job.first_job())?,
            _ => period.replayer(log, checkpoints, on_progress)?,
        };
        // This fails early if the period's end is not in the journal.
        replayer.goal(period.until)?;
        let state = replayer.state().clone();
        let queue = match &subject {
            HistorySubject::JobSet { queue, .. } | HistorySubject::Queue(queue) => Some(queue.as_str().into()),
            HistorySubject::Job(_) | HistorySubject::Node { .. } => None,
        };
        let has_appeared = match &subject {
            HistorySubject::Job(_) => false,
            HistorySubject::JobSet { queue, job_set } => !state.list_jobs(queue, job_set, None, 1)?.is_empty(),
            HistorySubject::Queue(queue) => state.queue(queue)?.is_some(),
            HistorySubject::Node { .. } => state.nodes()?.iter().any(|node| subject.is_node_at(&node.place)),
        };
        let mut history = Self {
            job_filter: JobLineFilter::new(subject.clone(), &state)?,
            subject,
            replayer,
            until: period.until,
            queue,
            has_appeared,
            is_finished: false,
            has_ended: false,
            archived_through: Some(log.base()).filter(|&base| base > 0 && period.since.is_none()),
        };
        history.look_up_job(&state)?;
        Ok(history)
    }

    /// The position of the last record that has been read.
    pub fn position(&self) -> Position {
        self.replayer.position()
    }

    /// The position at which the journal ended when the history was opened.
    pub fn journal_end(&self) -> Position {
        self.replayer.end
    }

    /// Reads one more batch of records, and returns its lines, which may be none. Returns `None` at the end.
    ///
    /// At the end it fails instead if the subject never appeared, or if part of its history may be in an archive.
    pub fn read(&mut self) -> Result<Option<Vec<HistoryLine>>, Error> {
        let before = self.replayer.state().clone();
        let is_about_a_node = matches!(self.subject, HistorySubject::Node { .. });
        let may_show_closing = matches!(self.subject, HistorySubject::JobSet { .. } | HistorySubject::Queue(_));
        let ends_batch = |entry: &LogEntry| {
            let kind = Record::kind_of(&entry.bytes);
            changes_a_setting(entry, kind)
                || may_show_closing && kind == "closeJobSet"
                || is_about_a_node && NODE_RECORD_KINDS.contains(&kind)
        };
        let batch = if self.has_ended { None } else { self.replayer.advance_through(self.until, ends_batch)? };
        let Some(batch) = batch else {
            return match self.archived_through {
                Some(base) => Err(Error::PartlyArchived { base }),
                None if self.has_appeared => Ok(None),
                None => Err(Error::Unknown(self.subject.to_string())),
            };
        };

        let had_appeared = self.has_appeared;
        self.look_up_job(&batch.folded.snapshot)?;
        if self.has_appeared && !had_appeared {
            // A job's history begins with its submission, so none of it is archived. The name of any other subject may
            // have been in use before.
            self.archived_through = None;
        }
        let is_job_yet_to_come = matches!(self.subject, HistorySubject::Job(_)) && !self.has_appeared;
        let mut lines =
            if is_job_yet_to_come { Vec::new() } else { self.job_filter.lines(&batch, before.progress.position)? };
        self.has_appeared |= !lines.is_empty();

        let last = batch.entries.last().expect("a batch has records");
        if !self.is_finished && ends_batch(last) && batch.accepted().any(|(entry, _)| entry.position == last.position) {
            lines.extend(self.lines_of_change(&before, &batch, last)?);
        }
        Ok(Some(lines))
    }

    /// If the subject is a job, learns from the state whether it exists, in which queue, and whether it has finished.
    fn look_up_job(&mut self, state: &Snapshot) -> Result<(), Error> {
        let HistorySubject::Job(id) = self.subject else { return Ok(()) };
        let Some(named) = NamedJobs::find(state, id)? else {
            self.has_ended = self.has_appeared;
            return Ok(());
        };
        let counts = named.counts(state)?.unwrap_or_default();
        self.has_appeared = true;
        self.is_finished = counts.unfinished() == 0;
        self.has_ended = self.is_finished && counts.unsuccessful() == 0;
        self.queue = Some(named.queue);
        Ok(())
    }

    /// Returns the lines for `entry`, which ends `batch` and changes a node or a setting, or closes a job set.
    fn lines_of_change(
        &mut self,
        before: &Snapshot,
        batch: &ReplayedBatch,
        entry: &LogEntry,
    ) -> Result<Vec<HistoryLine>, Error> {
        let Record { principal, body, .. } = Record::decode(&entry.bytes[..]).unwrap_or_default();
        let Some(body) = setting_in_object_change(entry).or(body) else { return Ok(Vec::new()) };
        let template =
            HistoryLine { position: entry.position, time: Time(entry.time), who: principal, ..Default::default() };
        if let Body::CloseJobSet(CloseJobSet { queue, job_set }) = &body {
            let was_open = before.job_set(queue, job_set)?.is_none_or(|row| row.closure.is_none());
            let is_concerned = was_open && self.job_filter.may_be_concerned_with(queue, job_set);
            self.has_appeared |= is_concerned;
            let queue = Some(queue.as_str().into());
            let line = HistoryLine { action: "closed", queue, job_set: Some(job_set.as_str().into()), ..template };
            return Ok(is_concerned.then_some(line).into_iter().collect());
        }
        let mut lines = node_lines(&self.subject, before, &batch.folded.changes, &body, &template)?;
        self.has_appeared |= !lines.is_empty();

        if let Some(change) = describe_setting_change(before, self.queue.as_deref(), body)? {
            if change.scope == SettingScope::QueueDefinition && matches!(self.subject, HistorySubject::Queue(_)) {
                self.has_appeared = true;
            }
            if self.has_appeared {
                let queue = if change.scope == SettingScope::Global { None } else { self.queue.clone() };
                lines.push(HistoryLine { action: change.action, detail: change.detail, queue, ..template });
            }
        }
        Ok(lines)
    }
}

/// Returns a replayer from before the job's submission: at a checkpoint that does not have the job yet if there is one,
/// and otherwise at the journal's beginning.
pub(super) fn replayer_before_job(
    log: &dyn Log,
    checkpoints: Option<&CheckpointStore>,
    job: JobId,
) -> Result<Replayer, Error> {
    let submitted = job.record().generated_at();
    let replayer = Replayer::near(log, checkpoints, Until::Time(submitted.plus_seconds(-CLOCK_SKEW_SECONDS)))?;
    let is_too_late = replayer.position() > log.base() && replayer.state().job(job)?.is_some();
    if is_too_late { Replayer::near(log, None, Until::End) } else { Ok(replayer) }
}
