//! Checks signed heads against a journal that an audit folds.
//!
//! The heads come from the store outside the log, and from the journal's own records. Three rules decide:
//!
//! - A head that contradicts the journal is a fault, unless it is a stranger's in a record, which any writer could add.
//! - Only a head of a trusted key vouches for anything, and at least one must.
//! - A stranger's head is a fault unless a trusted one covers it. That is how a cell goes on after losing its key,
//!   while nobody else can.

use std::collections::{BTreeMap, VecDeque};

use muster_index::{RecordEntry, TreeFrontier, TreeHash};
use muster_ingester::effects::RecordEffects;
use muster_ingester::{REPEAT_WINDOW, chain};
use muster_log::Log;
use muster_model::{Position, Time};
use muster_proto::v1::SignedHead;

use crate::head::{OTHER_JOURNAL, head_in_record};
use crate::{Error, Head, StoredHeads, TreeOrigin, TrustedKeys};

/// What heads need to know of some consecutive records. Spans that are folded side by side have one each.
#[derive(Default)]
pub struct SpanLeaves(Vec<SeenRecord>);

struct SeenRecord {
    position: Position,
    hash: chain::Hash,
    /// This is `None` for a record that was only hashed, and not folded.
    leaf: Option<TreeHash>,
    signed: Option<Box<SignedHead>>,
}

impl SpanLeaves {
    pub fn push(&mut self, effects: &RecordEffects) {
        let leaf = Some(RecordEntry::of(effects).leaf_hash());
        let signed = head_in_record(&effects.bytes).map(Box::new);
        self.0.push(SeenRecord { position: effects.position, hash: effects.hash, leaf, signed });
    }
}

/// A position of a journal, with all that it takes to check later heads from there.
#[derive(Clone, PartialEq)]
pub struct TreeMark {
    pub origin: TreeOrigin,
    pub hash: chain::Hash,
    pub tree: TreeFrontier,
}

impl TreeMark {
    pub fn position(&self) -> Position {
        self.origin.base + self.tree.size()
    }
}

/// Why a journal's heads do not vouch for it. The fault lies in the records from `first` to `last`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeadFault {
    pub first: Position,
    pub last: Position,
    pub cause: String,
}

/// What the heads say of a journal.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct HeadReport {
    pub fault: Option<HeadFault>,
    /// How many heads of trusted keys agree with the journal.
    pub heads_checked: u64,
    /// The position of the newest of those, and the journal's time there.
    pub signed_through: Position,
    pub signed_until: Time,
    /// What the heads leave open although they could have settled it, each in a few sentences.
    pub doubts: Vec<String>,
}

/// A head that waits for the audit to reach its position.
struct WaitingHead {
    head: Head,
    note: String,
    place: HeadPlace,
}

enum HeadPlace {
    File(String),
    Record(Position),
}

/// The check of one journal's heads, in progress.
pub struct HeadAudit {
    trusted: TrustedKeys,
    store_location: String,
    /// The position whose heads are compared next, and the hash there. The mark stops at the last folded record.
    position: Position,
    hash: chain::Hash,
    mark: TreeMark,
    /// A head comes after the records that it signs, so the newest records wait here before they are compared.
    recent: VecDeque<SeenRecord>,
    waiting: BTreeMap<Position, Vec<WaitingHead>>,
    /// The newest head that no trusted key has signed, with the position that a trusted one must reach to excuse it.
    stranger: Option<(Position, String)>,
    has_trusted_file: bool,
    /// Whether a head in the store signs records that this journal no longer has.
    has_lost_its_past: bool,
    report: HeadReport,
}

impl HeadAudit {
    /// `start` is the journal's base, or where an earlier audit with the same keys ended. The store must have been read
    /// before the log's end was, or a running server's newest head would seem to lie beyond that.
    pub fn new(mut trusted: TrustedKeys, stored: &StoredHeads, start: TreeMark) -> Self {
        trusted.follow(&stored.handovers);
        let mut audit = Self {
            trusted,
            store_location: stored.location.clone(),
            position: start.position(),
            hash: start.hash,
            report: HeadReport { signed_through: start.origin.base, ..Default::default() },
            mark: start,
            recent: VecDeque::new(),
            waiting: BTreeMap::new(),
            stranger: None,
            has_trusted_file: false,
            has_lost_its_past: false,
        };
        for (name, note) in &stored.notes {
            audit.add_head(note.clone(), HeadPlace::File(name.clone()));
        }
        audit
    }

    /// Takes the next records. Any that it has had already are passed over.
    pub fn absorb(&mut self, span: SpanLeaves) {
        span.0.into_iter().for_each(|record| self.add_record(record));
    }

    /// Follows the chain alone from the last record that was folded up to `end`, since later heads cover the folded
    /// records too. Also returns the mark from which the next audit can go on.
    pub fn finish(mut self, log: &dyn Log, end: Position) -> Result<(HeadReport, TreeMark), muster_log::Error> {
        let (mut position, mut hash) = self.last_seen();
        if position < end {
            let mut reader = log.read_after(position)?;
            while position < end {
                for entry in reader.next_nonempty_batch()?.into_iter().filter(|entry| entry.position <= end) {
                    position = entry.position;
                    hash = chain::extend(&hash, &entry);
                    let signed = head_in_record(&entry.bytes).map(Box::new);
                    self.add_record(SeenRecord { position, hash, leaf: None, signed });
                }
            }
        }
        while let Some(record) = self.recent.pop_front() {
            self.move_to(record);
        }
        self.check_waiting_heads();
        for WaitingHead { head, note, place } in std::mem::take(&mut self.waiting).into_values().flatten().rev() {
            let cause = format!("the journal ends at record {}, so it was cut short", self.position);
            self.judge(&head, &note, &place, Some((self.position + 1, cause.as_str())));
        }
        self.conclude();
        Ok((self.report, self.mark))
    }

    fn last_seen(&self) -> (Position, chain::Hash) {
        self.recent.back().map_or((self.position, self.hash), |record| (record.position, record.hash))
    }

    fn add_record(&mut self, mut record: SeenRecord) {
        if record.position <= self.last_seen().0 {
            return;
        }
        if let Some(signed) = record.signed.take() {
            self.trusted.follow(&signed.handovers);
            self.add_head(signed.note, HeadPlace::Record(record.position));
        }
        self.recent.push_back(record);
        if self.recent.len() as u64 > REPEAT_WINDOW {
            let oldest = self.recent.pop_front().expect("there are many");
            self.move_to(oldest);
        }
    }

    fn add_head(&mut self, note: String, place: HeadPlace) {
        match Head::unverified(&note) {
            Err(error) => self.distrust(&place, self.position, &error),
            Ok(head) if head.origin.journal != self.mark.origin.journal => {
                self.judge(&head, &note, &place, Some((1, OTHER_JOURNAL)));
            }
            Ok(head) => {
                let is_file = matches!(place, HeadPlace::File(_));
                self.has_lost_its_past |= is_file && head.origin.base < self.mark.origin.base;
                if head.position >= self.position {
                    self.waiting.entry(head.position).or_default().push(WaitingHead { head, note, place });
                } else if is_file && head.position > self.mark.origin.base {
                    // The earlier audit has compared this one.
                    self.judge(&head, &note, &place, None);
                }
            }
        }
    }

    fn move_to(&mut self, record: SeenRecord) {
        self.check_waiting_heads();
        self.position = record.position;
        self.hash = record.hash;
        if let Some(leaf) = record.leaf {
            self.mark.tree.push(leaf);
            self.mark.hash = record.hash;
        }
    }

    fn check_waiting_heads(&mut self) {
        for WaitingHead { head, note, place } in self.waiting.remove(&self.position).unwrap_or_default() {
            let root = (self.position == self.mark.position()).then(|| self.mark.tree.root());
            let cause = head.contradiction(self.mark.origin, &self.hash, root);
            let first = (self.report.signed_through + 1).min(head.position);
            self.judge(&head, &note, &place, cause.map(|cause| (first, cause)));
        }
    }

    /// A contradiction has the first record that may be at fault, and the cause.
    fn judge(&mut self, head: &Head, note: &str, place: &HeadPlace, contradiction: Option<(Position, &str)>) {
        let signature = self.trusted.open(note);
        let is_file = matches!(place, HeadPlace::File(_));
        if let Some((first, cause)) = contradiction
            && (is_file && matches!(signature, Err(Error::UnknownSigner(_))) || signature.is_ok())
        {
            let doubt = if signature.is_ok() { "" } else { ". That head is not of the key that was given" };
            let cause = format!("{} contradicts the journal: {cause}{doubt}", self.describe(place));
            self.report.fault.get_or_insert(HeadFault { first, last: head.position, cause });
        } else if let Err(error) = signature {
            self.distrust(place, head.position, &error);
        } else {
            self.report.heads_checked += 1;
            self.has_trusted_file |= is_file;
            if head.position >= self.report.signed_through {
                self.report.signed_through = head.position;
                self.report.signed_until = head.time;
            }
        }
    }

    fn distrust(&mut self, place: &HeadPlace, signed_position: Position, error: &Error) {
        let excused_at = match (place, error) {
            (HeadPlace::Record(position), _) => *position,
            (HeadPlace::File(_), Error::UnknownSigner(_)) => signed_position,
            // Nothing excuses a damaged file, since it may be all that is left of a head that told of a change.
            (HeadPlace::File(_), _) => Position::MAX,
        };
        if self.stranger.as_ref().is_none_or(|(newest, _)| excused_at > *newest) {
            self.stranger = Some((excused_at, format!("{} is not valid, for {error}", self.describe(place))));
        }
    }

    fn conclude(&mut self) {
        let location = &self.store_location;
        let stranger = self.stranger.take().filter(|(excused_at, _)| *excused_at > self.report.signed_through);
        let no_head = || format!("no signed head vouches for it, neither among its records nor in {location}");
        if let Some(cause) = stranger.map(|(_, cause)| cause).or_else(|| (self.report.heads_checked == 0).then(no_head))
        {
            let first = (self.report.signed_through + 1).min(self.position);
            self.report.fault.get_or_insert(HeadFault { first, last: self.position, cause });
        }
        if !self.has_trusted_file {
            self.report.doubts.push(format!(
                "No head of this key is in {location}, and those in the journal cannot show that it was not cut \
                 short. Name the cell's folder of heads with --heads."
            ));
        }
        if self.has_lost_its_past {
            self.report.doubts.push(format!(
                "The heads in {location} sign records that this journal lacks. It begins after record {}, with a \
                 state that no head vouches for. Audit the journal that has those records.",
                self.mark.origin.base
            ));
        }
    }

    fn describe(&self, place: &HeadPlace) -> String {
        match place {
            HeadPlace::File(name) => format!("the signed head {name} in {}", self.store_location),
            HeadPlace::Record(position) => format!("the signed head in record {position}"),
        }
    }
}
