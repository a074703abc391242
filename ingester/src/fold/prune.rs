//! Handles a `Prune` record, which takes finished submissions out of the state, with their jobs and events.
//!
//! Pruning scans and rewrites rows that no cache holds. So the fold commits its batch before and after this record, and
//! everything here can read the store.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use muster_model::gang::GangId;
use muster_model::{EventId, Position, RecordId, array};

use super::tables::gangs::GangTables;
use super::tables::job_sets::{JobSetTables, JobSetTally};
use super::transaction::Transaction;
use crate::error::Error;
use crate::store::facts::{FactBlock, FactKind};
use crate::store::keys::Table;
use crate::store::rows::{Closure, FinishedSubmission, JobPage, JobSetKey, PrunedEvents, SubmissionRow};
use crate::store::{IndexTerm, PageTerms};

/// The tables whose caches pruning has to keep up to date.
pub struct PruneHandler<'a> {
    pub tx: &'a mut Transaction,
    pub gangs: &'a mut GangTables,
    pub job_sets: &'a mut JobSetTables,
}

/// The submissions that have been deleted so far, and the rows that they shared with others.
#[derive(Default)]
struct PrunedSubmissions {
    records: HashSet<RecordId>,
    /// For each job set, the positions of the blocks that have facts about their jobs.
    fact_blocks: BTreeMap<JobSetKey, BTreeSet<Position>>,
    gangs: BTreeSet<GangId>,
}

impl PruneHandler<'_> {
    /// Prunes every submission whose last job ended at or before `through`.
    pub fn apply(&mut self, through: Position) -> Result<(), Error> {
        self.tx.check_past(through)?;
        let stored = self.tx.stored.clone();
        let after = self.tx.progress.pruned_through;

        let mut pruned = PrunedSubmissions::default();
        let mut finished = stored.scan_after(Table::Finished, after);
        while let Some((mut key, submission)) = finished.next::<FinishedSubmission>()? {
            let ended = key.number();
            if ended > through {
                break;
            }
            let record = RecordId(key.last_id());
            self.tx.batch.delete(&FinishedSubmission::key(ended, record));
            self.delete_submission(record, &submission, &mut pruned.gangs)?;
            self.collect_fact_blocks(record, submission, &mut pruned)?;
            pruned.records.insert(record);
        }

        for (set, positions) in &pruned.fact_blocks {
            if let Some(latest) = self.erase_facts(set, positions, &pruned.records)?
                && self.tx.level.is_at_least(2)
            {
                self.record_pruned_events(set, latest)?;
            }
        }
        for gang in pruned.gangs {
            self.gangs.prune_members(self.tx, gang, |member| pruned.records.contains(&member.record()))?;
        }

        let mut closures = stored.scan_after(Table::Closures, after);
        while let Some((mut key, (queue, job_set))) = closures.next()?
            && let position = key.number()
            && position <= through
        {
            self.job_sets.edit(&queue, &job_set, &stored)?.closure = Some(Closure { position, is_pruned: true });
            self.tx.batch.delete(&Table::Closures.key().number(position));
        }

        let mut outbox = stored.scan_after(Table::Outbox, after);
        while let Some((mut key, ())) = outbox.next()? {
            let position = key.number();
            if position > through {
                break;
            }
            self.tx.batch.delete(&Table::Outbox.key().number(position));
        }
        self.tx.progress.pruned_through = after.max(through);
        Ok(())
    }

    /// Deletes a submission, its jobs and their index rows, and adds the jobs' gangs to `gangs`.
    fn delete_submission(
        &mut self,
        record: RecordId,
        finished: &FinishedSubmission,
        gangs: &mut BTreeSet<GangId>,
    ) -> Result<(), Error> {
        let Transaction { stored, batch, progress, level, .. } = &mut *self.tx;
        let FinishedSubmission { queue, job_set, position, .. } = finished;
        let submission = stored.submission(record.job(0))?;
        let mut may_be_rerun = false;
        for index in (0..array::job_count(&submission.submit)).step_by(JobPage::JOBS as usize) {
            let first = record.job(index);
            let Some(page) = stored.get::<JobPage>(&JobPage::key(first))? else { continue };
            for (id, job) in page.jobs_from(first) {
                // An array's client id and external URI belong to its first task alone.
                let has_names = submission.submit.array.is_none() || id.index() == 0;
                let submitted = submission.job(id);
                if has_names && !submitted.client_id.is_empty() {
                    batch.delete(&Table::client_id(queue, &submitted.client_id));
                }
                if has_names && !submitted.external_job_uri.is_empty() {
                    batch.delete(&Table::external_uri(queue, job_set, &submitted.external_job_uri).id(id.0));
                }
                gangs.extend(job.gang);
                progress.jobs.leave(job.state);
                progress.jobs_pruned += 1;
            }
            let tally = JobSetTally::from_jobs(page.jobs.iter().flatten());
            self.job_sets.replace(queue, job_set, &tally, &JobSetTally::default(), stored)?;
            if level.is_at_least(2) {
                self.job_sets.edit(queue, job_set, stored)?.pruned.add(&tally.jobs);
            }
            may_be_rerun |= page.may_be_rerun();
            PageTerms::delete(first, &page, batch);
            batch.delete(&JobPage::key(first));
        }
        if may_be_rerun {
            batch.delete(&FinishedSubmission::position_key(record));
            batch.delete(&JobPage::counts_key(record));
        }
        for key in IndexTerm::submission_keys(queue, job_set, &submission.owner, *position) {
            batch.delete(&key);
        }
        for key in Table::bundle_uses(record, &submission.owner, &submission.submit) {
            batch.delete(&key);
        }
        batch.delete(&SubmissionRow::key(record));
        stored.database().submissions().remove(record);
        Ok(())
    }

    /// Lists the blocks that have facts about the submission's jobs, and deletes the index rows that led to them.
    fn collect_fact_blocks(
        &mut self,
        record: RecordId,
        FinishedSubmission { queue, job_set, position, .. }: FinishedSubmission,
        pruned: &mut PrunedSubmissions,
    ) -> Result<(), Error> {
        let positions = pruned.fact_blocks.entry(JobSetKey { queue, name: job_set }).or_default();
        positions.insert(position);
        let mentions = Table::Mentions.key().id(record.0);
        for later in self.tx.stored.scan(&mentions).collect(|mut key, ()| key.number())? {
            self.tx.batch.delete(&mentions.clone().number(later));
            positions.insert(later);
        }
        Ok(())
    }

    /// Erases the facts about the pruned submissions from a job set's blocks, and returns the id of the last event that
    /// has gone. An erased fact keeps its place in its block, since event ids count the places.
    fn erase_facts(
        &mut self,
        set: &JobSetKey,
        positions: &BTreeSet<Position>,
        records: &HashSet<RecordId>,
    ) -> Result<Option<EventId>, Error> {
        let mut latest = None;
        for &position in positions {
            let key = Table::Facts.within(&set.queue, &set.name).number(position);
            let Some(mut block) = self.tx.stored.get::<FactBlock>(&key)? else { continue };
            for (fact, index) in block.facts.iter_mut().zip(0..) {
                if records.contains(&fact.submission()) {
                    latest = Some(EventId { position, fact: index, sub: fact.kind.last_sub() });
                    fact.kind = FactKind::Pruned;
                }
            }
            let has_facts_left = block.facts.iter().any(|fact| !matches!(fact.kind, FactKind::Pruned));
            self.tx.batch.put_or_delete(&key, has_facts_left.then_some(&block));
        }
        Ok(latest)
    }

    /// Records how far a job set has lost events, so that a watch can tell whether it has missed any. A set without
    /// jobs needs no such row, since a watch of it cannot even find the event that it resumes after.
    fn record_pruned_events(&mut self, set: &JobSetKey, latest: EventId) -> Result<(), Error> {
        let key = Table::PrunedEvents.within(&set.queue, &set.name);
        let earlier = self.tx.stored.get::<PrunedEvents>(&key)?;
        if self.job_sets.has_jobs(set, &self.tx.stored)? {
            let latest = earlier.map_or(latest, |earlier| earlier.latest.max(latest));
            self.tx.batch.put(&key, &PrunedEvents { latest, pruned_at: self.tx.position() });
        } else if earlier.is_some() {
            self.tx.batch.delete(&key);
        }
        Ok(())
    }
}
