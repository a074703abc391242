//! A *head* says what a journal holds up to a position. The cell signs its text, which is a checkpoint in the sense of
//! <https://c2sp.org/tlog-checkpoint>:
//!
//! ```text
//! muster/JOURNAL/BASE
//! the number of leaves in the Merkle tree
//! the tree's root, in base64
//! position 1234
//! hash the chain's hash there, in hexadecimal
//! time 2026-05-01T12:00:00.123Z
//! ```
//!
//! The chain's hash covers the records' bytes. The root also covers what the records did, and lets one job's part in
//! that be proved without the rest. Nothing depends on who signs or when, so all replicas make the same text.

use std::fmt;
use std::str::FromStr;

use muster_index::IndexView;
use muster_ingester::chain;
use muster_model::{Invalid, Position, Time};
use muster_proto::v1::record::Body;
use muster_proto::v1::{Record, SignedHead};
use prost::Message;
use tlog_tiles::Hash;

use crate::{Error, unverified_text};

pub(crate) const OTHER_JOURNAL: &str = "the head is of another journal, since the first record differs";

/// Names a Merkle tree, which has a leaf for each record of one journal after its base.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TreeOrigin {
    /// The start of the chain's hash at position 1.
    pub journal: [u8; 16],
    pub base: Position,
}

impl TreeOrigin {
    pub fn new(identity: &chain::Hash, base: Position) -> Self {
        Self { journal: *identity.first_chunk().expect("a hash has 32 bytes"), base }
    }

    fn parse(text: &str) -> Option<Self> {
        let (journal, base) = text.strip_prefix("muster/")?.split_once('/')?;
        Some(Self { journal: hex::decode(journal).ok()?.try_into().ok()?, base: base.parse().ok()? })
    }
}

impl fmt::Display for TreeOrigin {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "muster/{}/{}", hex::encode(self.journal), self.base)
    }
}

/// What a journal holds up to `position`, which is after its base.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Head {
    pub origin: TreeOrigin,
    pub position: Position,
    /// The journal's time at that position.
    pub time: Time,
    pub hash: chain::Hash,
    pub root: Hash,
}

impl Head {
    /// Reads the head in a note, whoever has signed it.
    pub fn unverified(note: &str) -> Result<Self, Error> {
        Ok(unverified_text(note)?.parse()?)
    }

    /// Returns the head at a position that the index has.
    pub fn at(index: &IndexView, position: Position) -> Result<Self, muster_index::Error> {
        Ok(Self {
            origin: TreeOrigin::new(&index.progress().identity, index.progress().base),
            position,
            time: index.time_of(position)?,
            hash: index.chain_hash(position)?,
            root: index.tree_at(position)?.root(),
        })
    }

    /// Says how a journal contradicts this head, given what it has at the head's position.
    ///
    /// A journal whose past was cut off has another tree, so there the root says nothing.
    pub(crate) fn contradiction(
        &self,
        origin: TreeOrigin,
        hash: &chain::Hash,
        root: Option<Hash>,
    ) -> Option<&'static str> {
        if self.origin.journal != origin.journal {
            Some(OTHER_JOURNAL)
        } else if self.hash != *hash {
            Some("the records up to there are not those that were signed")
        } else if self.origin == origin && root.is_some_and(|root| root != self.root) {
            Some("the records are those that were signed, but the signed Merkle root is not what they give")
        } else {
            None
        }
    }

    pub fn tree_size(&self) -> u64 {
        self.position - self.origin.base
    }

    /// Lines that this release does not know are passed over.
    fn parse(text: &str) -> Option<Self> {
        let checkpoint = tlog_tiles::Checkpoint::from_bytes(text.as_bytes()).ok()?;
        let field = |name: &str| checkpoint.extension().lines().find_map(|line| line.strip_prefix(name));
        let head = Self {
            origin: TreeOrigin::parse(checkpoint.origin())?,
            position: field("position ")?.parse().ok()?,
            time: Time(field("time ")?.parse::<jiff::Timestamp>().ok()?.as_millisecond()),
            hash: chain::from_hex(field("hash ")?)?,
            root: *checkpoint.hash(),
        };
        // The library for proofs overflows on trees that no journal can reach.
        let is_possible = (1..1 << 62).contains(&checkpoint.size());
        (is_possible && head.position.checked_sub(head.origin.base) == Some(checkpoint.size())).then_some(head)
    }
}

impl fmt::Display for Head {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        writeln!(formatter, "{}\n{}\n{}", self.origin, self.tree_size(), self.root)?;
        writeln!(formatter, "position {}", self.position)?;
        writeln!(formatter, "hash {}", chain::to_hex(&self.hash))?;
        writeln!(formatter, "time {}", self.time.to_exact_text())
    }
}

impl FromStr for Head {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::parse(text).ok_or_else(|| Invalid("its text is not that of a journal's head".into()))
    }
}

pub(crate) fn is_head_record(record: &[u8]) -> bool {
    Record::kind_of(record) == "signedHead"
}

/// Returns the signed head in a record of the journal. It is empty if the record is a damaged one of that kind.
pub(crate) fn head_in_record(record: &[u8]) -> Option<SignedHead> {
    is_head_record(record).then(|| match Record::decode(record) {
        Ok(Record { body: Some(Body::SignedHead(signed)), .. }) => signed,
        _ => SignedHead::default(),
    })
}
