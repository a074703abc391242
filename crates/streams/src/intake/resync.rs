//! Finds the intake's place in a partition that has lost messages, or that was deleted and filled again.
//!
//! A message is *consumed* once the journal has its record. Each such record holds the *marks* of its messages, and
//! says how far the partition had been consumed before it. A mark is an offset and a fingerprint of the message's time
//! and bytes. The search follows that chain backwards through the journal, until it comes to a message that is still in
//! its place or that is older than the whole partition. The reader goes on from there, and skips the messages that the
//! search has passed.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use muster_ingester::TakenMessages;
use muster_log::{Error, Log};
use muster_model::{Position, Time};
use muster_proto::v1::{Mark, Source};
use prost::Message as _;

use super::message::IntakeMessage;
use super::partition::Partition;

/// A message is consumed after Kafka has appended it. This allows for clocks that disagree about that.
const CLOCK_SKEW_SECONDS: i64 = 3600;

/// The search first reads this many of the journal's last records, and twice as many each time that it goes back.
const FIRST_SPAN_RECORDS: u64 = 1024;

/// Where to go on in a partition, and what to skip from there on.
pub struct ResumePoint {
    pub offset: i64,
    pub consumed: ConsumedMessages,
}

/// Recognises the messages of a changed partition that have been consumed before.
#[derive(Default)]
pub struct ConsumedMessages {
    /// By fingerprint, how many such messages are still to come.
    by_fingerprint: HashMap<u64, u32>,
    /// These are known by their offsets and contents, because the partition has them under other times.
    retimed_copies: HashSet<RetimedCopy>,
    /// This is set if the chain leads on before the journal's base, where the search cannot follow it.
    before_base: Option<BaseBoundary>,
}

#[derive(PartialEq, Eq, Hash)]
struct RetimedCopy {
    offset: i64,
    content_hash: u64,
}

/// Messages up to this offset and before this time may have been consumed by records before the journal's base.
struct BaseBoundary {
    last_offset: i64,
    time: Time,
}

impl ConsumedMessages {
    /// Whether the message has been consumed before. Each record in the journal accounts for only one message with its
    /// fingerprint, so call this once for each message.
    pub fn should_skip(&mut self, message: &IntakeMessage) -> bool {
        if let Some(count @ 1..) = self.by_fingerprint.get_mut(&message.mark.fingerprint) {
            *count -= 1;
            return true;
        }
        self.retimed_copies.contains(&RetimedCopy { offset: message.mark.offset, content_hash: message.content_hash })
    }

    /// Whether only the journal that this one was made from could tell if the message has been consumed.
    pub fn may_be_before_base(&self, message: &IntakeMessage) -> bool {
        self.before_base
            .as_ref()
            .is_some_and(|boundary| message.mark.offset <= boundary.last_offset && message.time < boundary.time)
    }
}

/// Searches the journal for the records of one partition.
pub struct JournalSearch<'a> {
    pub journal: &'a dyn Log,
    pub topic: &'a str,
    pub partition_index: i32,
}

/// A point in the chain of a partition's records.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ChainPoint {
    /// This message had been consumed, and so had every one before it.
    through: Mark,
    /// The checksum of the later messages that had been consumed too, which is 0 if there were none.
    ahead: u64,
}

/// What a record says of its messages.
struct MessageLink {
    /// The mark and the hash of the content of each, in order.
    messages: Vec<(Mark, u64)>,
    before: Option<ChainPoint>,
    after: ChainPoint,
    /// When the record was appended.
    consumed_at: Time,
}

/// The one field of a record that the search needs, so that the jobs need not be decoded.
#[derive(prost::Message)]
struct RecordSource {
    #[prost(message, optional, tag = "6")]
    source: Option<Source>,
}

impl JournalSearch<'_> {
    /// Follows the chain back from what has been `taken`. `first` is the first message that the partition holds now.
    pub fn find_resume_point(
        &self,
        partition: &mut impl Partition,
        taken: &TakenMessages,
        first: &IntakeMessage,
    ) -> Result<ResumePoint, Error> {
        let mut consumed = ConsumedMessages::default();
        let mut possible_copies = HashSet::new();
        let mut last_consumed_at = None;
        // The point that the search has come back to. All that was consumed after it has been found.
        let mut wanted = taken.last().map(|through| ChainPoint { through, ahead: taken.ahead_checksum() });
        // The journal also has the records that were refused as out of order. One of those may end at a point of the
        // chain and lead nowhere, so every record that ends at a point which has been reached is followed.
        let mut reached: HashSet<_> = wanted.into_iter().collect();
        let mut found_marks = HashSet::new();
        // The records after this position have been searched, and the first of them has this time.
        let mut searched_after = self.journal.end()?;
        let mut searched_since = Time::NEVER;
        let mut span_records = FIRST_SPAN_RECORDS;

        while let Some(next) = wanted {
            if searched_after == self.journal.base() {
                if next.ahead == 0 && is_in_place(partition, next.through)? {
                    return Ok(ResumePoint { offset: next.through.offset + 1, consumed });
                }
                let last_offset = if next.ahead == 0 { next.through.offset } else { i64::MAX };
                consumed.before_base = Some(BaseBoundary { last_offset, time: searched_since });
                break;
            }
            let span_start = searched_after.saturating_sub(span_records).max(self.journal.base());
            let (links, span_time) = self.links_within(span_start..searched_after)?;
            let mut oldest_in_span = None;
            for link in links.into_iter().rev() {
                if wanted.is_none() || !reached.contains(&link.after) {
                    continue;
                }
                for &(mark, content_hash) in link.messages.iter().filter(|(mark, _)| found_marks.insert(*mark)) {
                    // A message that could not be read has 0 for both of its hashes.
                    if mark.fingerprint != 0 {
                        *consumed.by_fingerprint.entry(mark.fingerprint).or_default() += 1;
                    }
                    if content_hash != 0 {
                        possible_copies.insert(RetimedCopy { offset: mark.offset, content_hash });
                    }
                }
                last_consumed_at.get_or_insert(link.consumed_at);
                // The search can end only where no earlier record has a later message.
                oldest_in_span = link.before.is_none_or(|before| before.ahead == 0).then_some(link.messages[0].0);
                wanted = link.before;
                reached.extend(wanted);
            }
            if let Some(oldest) = oldest_in_span
                && oldest.fingerprint != 0
                && is_in_place(partition, oldest)?
            {
                return Ok(ResumePoint { offset: oldest.offset, consumed });
            }
            if span_time.plus_seconds(CLOCK_SKEW_SECONDS) < first.time {
                break;
            }
            searched_after = span_start;
            searched_since = span_time;
            span_records *= 2;
        }

        // A new topic has no message from before the last one was consumed. If this topic has, it is the old one,
        // filled again by a tool that gave its messages other times.
        if last_consumed_at.is_some_and(|consumed_at| first.time <= consumed_at) {
            consumed.retimed_copies = possible_copies;
        }
        Ok(ResumePoint { offset: first.mark.offset, consumed })
    }

    /// Reads the records after `span.start` up to and including `span.end`. Returns the links of this partition's
    /// records in order, and the time of the first record of any kind.
    fn links_within(&self, span: Range<Position>) -> Result<(Vec<MessageLink>, Time), Error> {
        let mut reader = self.journal.read_after(span.start)?;
        let mut position = span.start;
        let mut links = Vec::new();
        let mut first_time = None;
        while position < span.end {
            for entry in reader.next_nonempty_batch()?.into_iter().take_while(|entry| entry.position <= span.end) {
                let consumed_at = Time(entry.time);
                position = entry.position;
                first_time.get_or_insert(consumed_at);
                if let Ok(RecordSource { source: Some(source) }) = RecordSource::decode(entry.bytes)
                    && source.partition == self.partition_index
                    && source.topic == self.topic
                    && let Some(mark) = source.mark.filter(|_| !source.is_partial)
                {
                    let joined = source.joined.iter().filter_map(|message| Some((message.mark?, message.content)));
                    links.push(MessageLink {
                        messages: [(mark, source.content)].into_iter().chain(joined).collect(),
                        before: source.previous.map(|through| ChainPoint { through, ahead: source.ahead_before }),
                        after: ChainPoint { through: source.through.unwrap_or(mark), ahead: source.ahead_after },
                        consumed_at,
                    });
                }
            }
        }
        Ok((links, first_time.unwrap_or_default()))
    }
}

/// Whether the partition still has that very message at its offset.
fn is_in_place(partition: &mut impl Partition, mark: Mark) -> Result<bool, Error> {
    Ok(partition.offsets()?.contains(&mark.offset) && partition.peek(mark.offset)? == Some(mark))
}

#[cfg(test)]
mod tests {
    use muster_log::{LogEntry, MemoryLog};
    use muster_proto::v1::JoinedMessage;

    use super::super::message::FetchedMessage;
    use super::*;

    fn message(offset: i64) -> IntakeMessage {
        let payload = offset.to_string();
        let fetched = FetchedMessage { offset, time: Time(0), key: None, headers: &[], payload: payload.as_bytes() };
        IntakeMessage::read(fetched)
    }

    /// A partition that has lost all but its first message.
    struct ShortenedPartition;

    impl Partition for ShortenedPartition {
        fn offsets(&mut self) -> Result<Range<i64>, Error> {
            Ok(0..1)
        }

        fn seek(&mut self, _: i64) -> Result<(), Error> {
            Ok(())
        }

        fn poll(&mut self) -> Result<Option<IntakeMessage>, Error> {
            Ok(None)
        }

        fn is_at_end(&self) -> bool {
            true
        }

        fn peek(&mut self, offset: i64) -> Result<Option<Mark>, Error> {
            Ok((offset == 0).then(|| message(0).mark))
        }
    }

    #[test]
    fn a_refused_record_that_ends_on_the_chain_does_not_hide_the_earlier_messages() {
        // The last record is of a deposed leader, which grouped the messages otherwise and lost the record before.
        let groups = [vec![0], vec![1, 2], vec![2]];
        let entries = groups.into_iter().zip(1..).map(|(offsets, position)| {
            let joined = offsets[1..].iter().map(|&offset| Some(message(offset).mark));
            let source = Source {
                topic: "submit".into(),
                mark: Some(message(offsets[0]).mark),
                joined: joined.map(|mark| JoinedMessage { mark, ..Default::default() }).collect(),
                previous: (offsets[0] > 0).then(|| message(offsets[0] - 1).mark),
                through: offsets.last().map(|&last| message(last).mark),
                ..Default::default()
            };
            LogEntry { position, time: 0, bytes: RecordSource { source: Some(source) }.encode_to_vec().into() }
        });
        let search = JournalSearch { journal: &MemoryLog::new(entries), topic: "submit", partition_index: 0 };
        let taken = TakenMessages::new(Some(message(2).mark), []);
        let mut resume = search.find_resume_point(&mut ShortenedPartition, &taken, &message(0)).unwrap();
        assert!((resume.offset..3).all(|offset| resume.consumed.should_skip(&message(offset))));
        assert!(!resume.consumed.should_skip(&message(2)) && !resume.consumed.should_skip(&message(3)));
    }
}
