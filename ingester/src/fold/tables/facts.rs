//! Gathers the facts of one record, and writes them with the record's entry in the outbox.
//!
//! A fact is one thing that happened to a job, such as a lease. Readers make events from facts. The outbox lists the
//! records whose events or receipt the publisher has to write to Kafka.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use muster_model::{JobId, Name, RecordId};

use crate::fold::record::RecordHeader;
use crate::fold::transaction::Transaction;
use crate::store::facts::{Fact, FactBlock, FactKind};
use crate::store::keys::Table;
use crate::store::rows::{JobSetKey, OutboxEntry, ReceiptRow};

/// The facts and the receipt of the record that is being folded.
#[derive(Default)]
pub struct PendingFacts {
    /// One block for each job set, in order of arrival. A round brings queues in order, so the rows need little
    /// sorting.
    blocks: IndexMap<JobSetKey, FactBlock, RandomState>,
    /// The index of the block that got the latest fact. The next fact is likely to be for that block too.
    latest_block: usize,
    /// A job set that the record has changed without any fact.
    set_without_facts: Option<JobSetKey>,
    /// The answer to the producer, if the record came from a submit topic.
    receipt: Option<ReceiptRow>,
    /// The queue and name of each job set that has got facts since the last `take_changed_job_sets`.
    changed_job_sets: Vec<(Name, Name)>,
}

impl PendingFacts {
    /// Returns the current record's block for a job set, which starts empty.
    pub fn block(&mut self, queue: &Name, job_set: &Name) -> &mut FactBlock {
        let latest = self.blocks.get_index(self.latest_block);
        if latest.is_none_or(|(set, _)| set.queue != *queue || set.name != *job_set) {
            let entry = self.blocks.entry(JobSetKey { queue: queue.clone(), name: job_set.clone() });
            self.latest_block = entry.index();
            entry.or_default();
        }
        &mut self.blocks[self.latest_block]
    }

    /// Adds a fact about a job that has had no run.
    pub fn add_without_run(&mut self, queue: &Name, job_set: &Name, job: JobId, kind: FactKind) {
        self.block(queue, job_set).facts.push(Fact::without_run(job, kind));
    }

    /// Records the submission of `count` consecutive jobs. If they follow those of the last fact, that fact grows.
    pub fn add_submitted(&mut self, queue: &Name, job_set: &Name, first: JobId, count: u32) {
        let facts = &mut self.block(queue, job_set).facts;
        match facts.last_mut() {
            Some(Fact { run, kind: FactKind::Submitted { count: earlier }, .. })
                if run.job().record() == first.record() && run.job().index() + *earlier == first.index() =>
            {
                *earlier += count;
            }
            _ => facts.push(Fact::without_run(first, FactKind::Submitted { count })),
        }
    }

    /// Has the job set's watchers and the publisher look at it, although it gets no fact.
    pub fn mention_without_facts(&mut self, set: JobSetKey) {
        self.set_without_facts = Some(set);
    }

    pub fn set_receipt(&mut self, receipt: ReceiptRow) {
        self.receipt = Some(receipt);
    }

    /// Writes what has been gathered for the record. `should_publish` is false if the topics have its events already.
    pub fn finish_record(&mut self, tx: &mut Transaction, record: &RecordHeader, should_publish: bool) {
        let position = tx.position();
        let time = tx.now();
        let mut job_sets = Vec::from_iter(self.set_without_facts.take().map(|set| (set.queue, set.name)));
        let mut mentioned: Vec<RecordId> = Vec::new();
        for (set, mut block) in std::mem::take(&mut self.blocks) {
            block.time = time;
            record.principal.clone_into(&mut block.requestor);
            tx.batch.put(&Table::Facts.within(&set.queue, &set.name).number(position), &block);
            let by_submission = block.facts.chunk_by(|fact, next| fact.submission() == next.submission());
            mentioned.extend(by_submission.map(|facts| facts[0].submission()));
            if let Some(effects) = &mut tx.effects {
                effects.facts.push((set.clone(), block));
            }
            job_sets.push((set.queue, set.name));
        }
        if let Some(effects) = &mut tx.effects {
            record.principal.clone_into(&mut effects.principal);
        }

        // Pruning finds a submission's later blocks through these rows, and its first block by its position.
        mentioned.sort_unstable();
        mentioned.dedup();
        for submission in mentioned.into_iter().filter(|&submission| submission != record.id) {
            tx.batch.put(&Table::Mentions.key().id(submission.0).number(position), &());
        }

        if !job_sets.is_empty() || self.receipt.is_some() {
            job_sets.sort();
            let entry = OutboxEntry { time, job_sets, receipt: self.receipt.take() };
            // Pruning goes by the outbox too, so a record with nothing to publish still gets an entry.
            let empty = OutboxEntry { time, job_sets: Vec::new(), receipt: None };
            tx.batch.put(&Table::Outbox.key().number(position), if should_publish { &entry } else { &empty });
            self.changed_job_sets.extend(entry.job_sets);
        }
    }

    pub fn take_changed_job_sets(&mut self) -> Vec<(Name, Name)> {
        std::mem::take(&mut self.changed_job_sets)
    }
}
