//! Gives each message of one partition exactly once, also when the partition is no longer what it was.
//!
//! A message is *consumed* once the journal has its record. That record holds the message's *mark*: its offset and a
//! fingerprint of its time and bytes. Usually a reader just goes on after the last consumed message.
//!
//! But a partition can lose its tail in a failure of Kafka, or be deleted and filled again, with new messages or with
//! copies of the old ones. Neither a topic's id nor a leader's epoch tells those copies from new messages. So the
//! reader first fetches the last consumed message once more. If that has another mark or is gone, `resync.rs` works out
//! from the journal which messages to skip.

use muster_ingester::TakenMessages;
use muster_log::{Error, Log};
use muster_proto::v1::Mark;

use super::message::IntakeMessage;
use super::partition::Partition;
use super::resync::{ConsumedMessages, JournalSearch};

/// Reads the messages of a partition that have not been consumed.
pub struct PartitionReader<P> {
    pub partition: P,
    pub topic: String,
    pub index: i32,
    /// What had been consumed when the reader was opened. Whoever makes records of its messages adds them here.
    pub taken: TakenMessages,
    /// The messages after the last consumed one that had been consumed too when the reader was opened.
    taken_ahead: Vec<Mark>,
    phase: ReaderPhase,
    /// An unreadable message to hand out first. It stands for messages that were deleted before they were consumed, so
    /// that their loss gets a record and a receipt.
    loss_report: Option<IntakeMessage>,
    /// The messages still to come that must be skipped. There are none unless the partition has changed.
    consumed: ConsumedMessages,
}

enum ReaderPhase {
    /// The last consumed message is to come once more, to show that the partition is what it was.
    Confirming,
    /// The partition has changed. Its first message is to come, which shows how far back to search the journal.
    Searching,
    Reading,
}

impl<P: Partition> PartitionReader<P> {
    /// `taken` has the partition's consumed messages, as a state at the end of the journal knows them.
    pub fn open(mut partition: P, topic: String, index: i32, taken: TakenMessages) -> Result<Self, Error> {
        let offsets = partition.offsets()?;
        let mut loss_report = None;
        let (from, phase) = match taken.last() {
            Some(last) if offsets.contains(&last.offset) => (last.offset, ReaderPhase::Confirming),
            Some(last) if offsets.end <= last.offset => (offsets.start, ReaderPhase::Searching),
            // A gap of one offset is no sign of a loss, since a transaction's marker takes an offset too.
            Some(last) if offsets.start > last.offset + 2 => {
                let first = last.offset + 1;
                let end = offsets.start - 1;
                let reason =
                    format!("offsets {first} to {end} were deleted before they were read, with any messages there");
                tracing::error!("in partition {index} of {topic}, {reason}");
                loss_report = Some(IntakeMessage::unreadable(end, reason));
                (offsets.start, ReaderPhase::Reading)
            }
            _ => (offsets.start, ReaderPhase::Reading),
        };
        partition.seek(from)?;
        let taken_ahead = taken.ahead().collect();
        Ok(Self {
            partition,
            topic,
            index,
            taken,
            taken_ahead,
            phase,
            loss_report,
            consumed: ConsumedMessages::default(),
        })
    }

    /// Returns the next message to consume, if one has been fetched.
    pub fn next(&mut self, journal: &dyn Log) -> Result<Option<IntakeMessage>, Error> {
        if self.loss_report.is_some() {
            return Ok(self.loss_report.take());
        }
        while let Some(message) = self.partition.poll()? {
            match self.phase {
                ReaderPhase::Confirming => self.confirm(message.mark)?,
                ReaderPhase::Searching => self.resync(journal, &message)?,
                ReaderPhase::Reading => {
                    if self.consumed.should_skip(&message) || self.taken_ahead.contains(&message.mark) {
                        continue;
                    }
                    if self.consumed.may_be_before_base(&message) {
                        let reason =
                            "the topic has changed, and this message may have been taken before the journal began";
                        return Ok(Some(message.refused(reason)));
                    }
                    return Ok(Some(message));
                }
            }
        }
        Ok(None)
    }

    /// Goes on reading if `found` is the last consumed message, and otherwise goes back to the partition's start.
    fn confirm(&mut self, found: Mark) -> Result<(), Error> {
        // A message that could not be read has no fingerprint to compare.
        let is_same = |last: Mark| last == found || (last.fingerprint == 0 && last.offset == found.offset);
        if self.taken.last().is_some_and(is_same) {
            self.phase = ReaderPhase::Reading;
        } else {
            let start = self.partition.offsets()?.start;
            self.partition.seek(start)?;
            self.phase = ReaderPhase::Searching;
        }
        Ok(())
    }

    /// Finds out where to go on in a partition that has changed, and whose first message is now `first`.
    fn resync(&mut self, journal: &dyn Log, first: &IntakeMessage) -> Result<(), Error> {
        let Self { topic, index, .. } = self;
        let search = JournalSearch { journal, topic, partition_index: *index };
        let resume = search.find_resume_point(&mut self.partition, &self.taken, first)?;
        tracing::warn!(
            "partition {index} of {topic} has lost messages that were taken; the others are not taken again"
        );
        self.consumed = resume.consumed;
        self.partition.seek(resume.offset)?;
        self.phase = ReaderPhase::Reading;
        Ok(())
    }
}
