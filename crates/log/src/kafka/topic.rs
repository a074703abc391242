//! The Kafka topics of a cell (one installation of Muster), and the settings that each needs so as to lose no message.

use std::collections::BTreeMap;

use crate::MAX_RECORD_BYTES;

/// The journal has a single partition, since Kafka orders messages only within one.
pub(super) const JOURNAL_PARTITION: i32 = 0;

/// The room that a message needs beside its value, for its key, its headers and Kafka's framing.
const FRAMING_BYTES: usize = 64 << 10;

/// The largest message that Muster writes.
pub(super) const MAX_MESSAGE_BYTES: usize = MAX_RECORD_BYTES + FRAMING_BYTES;

/// The largest gRPC request, as a message.
const MAX_SUBMIT_BYTES: usize = (32 << 20) + FRAMING_BYTES;

/// Brokers take at least this much by default. Muster cuts its own records so that they fit.
const LEAST_MESSAGE_BYTES: usize = 1 << 20;

/// The limits that hosted services put on `max.message.bytes`, from the highest down.
const COMMON_SIZE_LIMITS: [usize; 6] = [32 << 20, 20 << 20, 8 << 20, 4 << 20, 2 << 20, LEAST_MESSAGE_BYTES];

/// With this many replicas, of which two must have each message, no broker needs to flush it to its disk first.
pub(super) const FULL_REPLICATION: i32 = 3;

/// The name and the value of one of a topic's settings.
pub(super) type TopicSetting = (&'static str, &'static str);

const COMPACTION: TopicSetting = ("cleanup.policy", "compact");
const NO_SIZE_LIMIT: TopicSetting = ("retention.bytes", "-1");
const KEEP_FOR_A_WEEK: TopicSetting = ("retention.ms", "604800000");
const KEEP_FOREVER: TopicSetting = ("retention.ms", "-1");
const NO_COMPACTION: TopicSetting = ("cleanup.policy", "delete");
const APPEND_TIME: TopicSetting = ("message.timestamp.type", "LogAppendTime");
const CLEAN_ELECTION: TopicSetting = ("unclean.leader.election.enable", "false");

/// What a topic is for. A cell has one topic of each kind, and teams may add their own for submissions, receipts and
/// events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// The journal's records.
    Journal,
    /// Producers' requests to submit jobs.
    Submit,
    /// An answer to each submitted message, with its jobs' ids or the reason for its refusal.
    Receipts,
    /// What happens to jobs, for consumers.
    Events,
    /// How far each job set is, for consumers.
    JobSets,
    /// How far receipts and events have been published.
    Cursor,
    /// The messages by which replicas find out whether the leaders are alive.
    Leaders,
    /// Where the records are that the journal's topic has dropped.
    JournalStart,
}

/// How an existing topic is spread over the brokers.
#[derive(Clone, Copy)]
pub(super) struct TopicLayout {
    pub partitions: usize,
    /// How many brokers hold the first partition.
    pub replicas: usize,
}

impl Topic {
    /// The topics that every cell has. [`Self::JournalStart`] is made only when records are first dropped.
    pub const ALL: [Self; 7] =
        [Self::Journal, Self::Submit, Self::Receipts, Self::Events, Self::JobSets, Self::Cursor, Self::Leaders];

    /// Returns what follows the cell's prefix in the topic's name.
    pub(super) fn suffix(self) -> &'static str {
        match self {
            Self::Journal => "journal",
            Self::Submit => "submit",
            Self::Receipts => "receipts",
            Self::Events => "events",
            Self::JobSets => "job-sets",
            Self::Cursor => "cursor",
            Self::Leaders => "leaders",
            Self::JournalStart => "journal-start",
        }
    }

    /// Returns the settings that the topic must have, even if somebody else has created it.
    fn required_settings(self) -> &'static [TopicSetting] {
        match self {
            Self::Journal => &[NO_COMPACTION, KEEP_FOREVER, NO_SIZE_LIMIT, APPEND_TIME, CLEAN_ELECTION],
            Self::Submit | Self::Receipts | Self::Events => &[NO_COMPACTION],
            Self::Cursor | Self::JournalStart => &[COMPACTION],
            Self::JobSets | Self::Leaders => &[],
        }
    }

    /// Returns the settings that Muster chooses for a new topic, and that an operator may change.
    fn preferred_settings(self) -> &'static [TopicSetting] {
        match self {
            Self::Journal => &[],
            Self::JournalStart => &[CLEAN_ELECTION],
            // Kafka cannot know which messages Muster has read, so any expiry could lose some.
            Self::Submit => &[KEEP_FOREVER, NO_SIZE_LIMIT, APPEND_TIME, CLEAN_ELECTION],
            Self::Receipts | Self::Events => &[KEEP_FOR_A_WEEK, CLEAN_ELECTION],
            Self::JobSets => &[COMPACTION, ("segment.ms", "86400000"), CLEAN_ELECTION],
            Self::Cursor => &[("segment.ms", "3600000"), CLEAN_ELECTION],
            Self::Leaders => &[("retention.ms", "3600000"), ("segment.ms", "3600000")],
        }
    }

    /// Returns the settings for a new topic with this many replicas, except for its limit on the size of a message.
    pub(super) fn initial_settings(self, replicas: i32) -> Vec<TopicSetting> {
        let mut settings = [self.required_settings(), self.preferred_settings()].concat();
        if self != Self::Leaders {
            // acks=all does not fsync, so without enough replicas the disk must have each message before it counts.
            let is_replicated = replicas >= FULL_REPLICATION;
            settings.push(if is_replicated { ("min.insync.replicas", "2") } else { ("flush.messages", "1") });
        }
        settings
    }

    /// Returns the values of `max.message.bytes` to try for a new topic, from the best down.
    pub(super) fn size_limits_to_try(self) -> Vec<usize> {
        let best = if self == Self::Submit { MAX_SUBMIT_BYTES } else { MAX_MESSAGE_BYTES };
        [best].into_iter().chain(COMMON_SIZE_LIMITS.into_iter().filter(|&limit| limit < best)).collect()
    }

    pub(super) fn initial_partitions(self) -> i32 {
        if matches!(self, Self::Submit | Self::Receipts | Self::Events) { 8 } else { 1 }
    }

    /// Describes each way in which an existing topic is known to be unfit for this purpose. A setting that the broker
    /// does not report is no fault: hosted services hide those that they look after themselves, and Redpanda lacks some.
    pub(super) fn find_faults(self, settings: &ReportedSettings, layout: TopicLayout) -> Vec<String> {
        let mut faults = Vec::new();
        for &(name, wanted) in self.required_settings() {
            if let Some(found) = settings.text(name).filter(|&found| found != wanted) {
                faults.push(format!("{name} is {found}, not {wanted}"));
            }
        }
        if self == Self::Journal && layout.partitions != 1 {
            faults.push(format!("it has {} partitions, not 1", layout.partitions));
        }
        if matches!(self, Self::Journal | Self::Receipts | Self::Events)
            && let Some(limit) = settings.number("max.message.bytes").filter(|&limit| limit < LEAST_MESSAGE_BYTES)
        {
            faults.push(format!("max.message.bytes is {limit}, below {LEAST_MESSAGE_BYTES}"));
        }
        let is_replicated = layout.replicas >= FULL_REPLICATION as usize
            && settings.number("min.insync.replicas").is_none_or(|replicas| replicas >= 2);
        if self == Self::Journal && !is_replicated {
            // Redpanda flushes each message unless it is told to cache writes.
            if settings.text("write.caching") == Some("true") {
                faults.push("it needs three replicas, or else write.caching=false".into());
            } else if !settings.flushes_each_message() {
                faults.push("it needs three replicas with min.insync.replicas=2, or else flush.messages=1".into());
            }
        }
        faults
    }
}

/// The settings of an existing topic, as far as the broker reports them.
pub(super) struct ReportedSettings(pub BTreeMap<String, String>);

impl ReportedSettings {
    fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn number(&self, name: &str) -> Option<usize> {
        self.text(name)?.parse().ok()
    }

    /// A broker that has `min.insync.replicas` replicates as Kafka does, and flushes only if it is told to.
    fn flushes_each_message(&self) -> bool {
        self.text("flush.messages").map_or(self.text("min.insync.replicas").is_none(), |messages| messages == "1")
    }

    /// Returns the size of the largest value that a message of the topic may have.
    pub fn max_value_bytes(&self) -> usize {
        let limit = self.number("max.message.bytes").unwrap_or(LEAST_MESSAGE_BYTES);
        limit.min(MAX_MESSAGE_BYTES).saturating_sub(FRAMING_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMMON: &str =
        "cleanup.policy=delete retention.ms=-1 retention.bytes=-1 message.timestamp.type=LogAppendTime";

    fn reported(more: &str) -> ReportedSettings {
        let pairs = COMMON.split(' ').chain(more.split(' ')).filter_map(|pair| pair.split_once('='));
        ReportedSettings(pairs.map(|(name, value)| (name.into(), value.into())).collect())
    }

    fn journal_faults(replicas: usize, more: &str) -> String {
        Topic::Journal.find_faults(&reported(more), TopicLayout { partitions: 1, replicas }).join("; ")
    }

    #[test]
    fn a_journal_is_accepted_as_hosted_services_report_it() {
        let confluent = "min.insync.replicas=2 flush.messages=9223372036854775807 max.message.bytes=8388608 \
                         unclean.leader.election.enable=false";
        let redpanda = "write.caching=false max.message.bytes=1048576";
        for (replicas, settings) in [(3, confluent), (3, "max.message.bytes=8388608"), (3, redpanda), (1, redpanda)] {
            assert_eq!(journal_faults(replicas, settings), "", "{settings}");
        }
    }

    #[test]
    fn a_journal_that_is_known_to_be_unsafe_is_refused() {
        assert!(journal_faults(3, "unclean.leader.election.enable=true").contains("is true, not false"));
        assert!(journal_faults(3, "retention.bytes=268435456000").contains("retention.bytes"));
        assert!(journal_faults(3, "min.insync.replicas=1").contains("min.insync.replicas=2"));
        assert!(journal_faults(2, "min.insync.replicas=2 flush.messages=1000").contains("three replicas"));
        assert!(journal_faults(1, "write.caching=true").contains("write.caching=false"));
        assert!(journal_faults(3, "max.message.bytes=500000").contains("below 1048576"));
    }

    #[test]
    fn records_are_fitted_to_the_topic() {
        assert_eq!(reported("max.message.bytes=99999999").max_value_bytes(), MAX_RECORD_BYTES);
        assert_eq!(reported("max.message.bytes=8388608").max_value_bytes(), MAX_RECORD_BYTES - FRAMING_BYTES);
        assert_eq!(reported("").max_value_bytes(), LEAST_MESSAGE_BYTES - FRAMING_BYTES);
    }
}
