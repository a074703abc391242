//! The ids of journal records, jobs, runs and events.
//!
//! One record submits many jobs, and a job may have several runs (attempts). One 128-bit number identifies all three:
//!
//! ```text
//! | 96 bits: the record's UUIDv7 | 10 bits: attempt, 0 for a job | 22 bits: the job's index in the record |
//! ```
//!
//! So a run's id leads to its job, and a job's id to its submission, without any lookup table. An array's id is its
//! record's with 32 bits that no job has.

use std::fmt;
use std::str::FromStr;

use muster_proto::v1;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Invalid, Position, Time, excerpt, require};

/// How many characters the id of a job or an array has.
pub(crate) const ID_DIGITS: usize = 26;
const INDEX_BITS: u32 = 22;
const INDEX_MASK: u128 = (1 << INDEX_BITS) - 1;
const ATTEMPT_MASK: u128 = (RunId::MAX_ATTEMPT as u128) << INDEX_BITS;
/// Crockford's base 32, in which texts sort as their numbers do.
const ULID_DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";

/// The last bits of an array's id, which are written `0array`. They have an attempt, so they are never a job's.
const ARRAY_BITS: u128 = 10 << 20 | 24 << 15 | 24 << 10 | 10 << 5 | 30;

/// Defines a 128-bit id that converts to and from the protobuf message `Id`.
macro_rules! id_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(#[serde(with = "as_bytes")] pub u128);

        impl From<v1::Id> for $name {
            fn from(id: v1::Id) -> Self {
                Self(id.into())
            }
        }

        impl From<$name> for v1::Id {
            fn from(id: $name) -> Self {
                id.0.into()
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                fmt::Display::fmt(self, formatter)
            }
        }
    };
}

id_type! {
    /// Identifies a journal record. Its writer chooses the id, so that a record which is appended twice counts once.
    RecordId
}
id_type! {
    /// Identifies a job. It is shown as 26 lower-case ULID characters, as Armada shows job ids.
    JobId
}
id_type! {
    /// Identifies one attempt at a job. It is shown as a UUID.
    RunId
}

/// Identifies an array as a whole, by the record that submitted it. It is shown like a job's id, and ends in `0array`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ArrayId(pub RecordId);

impl ArrayId {
    /// Returns the array that the job is a task of, supposing that it is a task.
    pub fn of(task: JobId) -> Self {
        Self(task.record())
    }

    /// Returns the number that the id's text spells.
    pub fn bits(self) -> u128 {
        self.0.0 | ARRAY_BITS
    }

    /// Returns `None` unless the number is an array's id.
    pub fn from_bits(bits: u128) -> Option<Self> {
        (bits & (ATTEMPT_MASK | INDEX_MASK) == ARRAY_BITS).then_some(Self(RecordId::containing(bits)))
    }
}

impl RecordId {
    /// Returns the record that the id of any of its jobs, runs or arrays starts with.
    pub fn containing(bits: u128) -> Self {
        Self(bits & !(ATTEMPT_MASK | INDEX_MASK))
    }

    /// The most jobs that one record can submit.
    pub const MAX_JOBS: u32 = 1 << INDEX_BITS;

    /// The ids of a record's jobs and runs share this many leading bytes with the record's own.
    pub const BYTES: usize = 12;

    /// Returns a new id. Ids increase within a process, because the bits that are kept of the UUID hold the time and a
    /// counter with a random start.
    pub fn generate() -> Self {
        Self(Uuid::now_v7().as_u128() & !(ATTEMPT_MASK | INDEX_MASK))
    }

    /// Returns when the id was generated, by its writer's clock.
    pub fn generated_at(self) -> Time {
        Time((self.0 >> 80) as i64)
    }

    /// Returns whether the id is not zero, and leaves free the bits that its jobs and runs need.
    pub fn is_well_formed(self) -> bool {
        self.0 != 0 && self.0 & (ATTEMPT_MASK | INDEX_MASK) == 0
    }

    /// Returns the id of the record's job with this index, from 0.
    pub fn job(self, index: u32) -> JobId {
        JobId(self.0 + u128::from(index))
    }
}

impl JobId {
    /// Returns the id of the record that submitted the job.
    pub fn record(self) -> RecordId {
        RecordId(self.0 & !INDEX_MASK)
    }

    /// Returns the job's index in that record.
    pub fn index(self) -> u32 {
        (self.0 & INDEX_MASK) as u32
    }

    /// Returns the id of one of the job's runs. Attempts count from 1.
    pub fn run(self, attempt: u16) -> RunId {
        RunId(self.0 | u128::from(attempt) << INDEX_BITS)
    }

    /// Returns the same as `to_string`, but avoids the formatting machinery, which shows in the cost of an event.
    pub fn text(self) -> String {
        String::from_utf8(self.digits().into()).expect("the digits are ASCII")
    }

    /// Returns the id's text as ASCII, without allocating.
    pub fn digits(self) -> [u8; 26] {
        std::array::from_fn(|index| ULID_DIGITS[(self.0 >> (5 * (25 - index))) as usize & 31])
    }

    /// Returns the name that the job's pod has in every run, which is the one that Armada would give it.
    pub fn pod_name(self) -> String {
        ["armada-", &self.text(), "-0"].concat()
    }
}

impl RunId {
    pub const MAX_ATTEMPT: u16 = 1023;

    pub fn job(self) -> JobId {
        JobId(self.0 & !ATTEMPT_MASK)
    }

    pub fn attempt(self) -> u16 {
        ((self.0 & ATTEMPT_MASK) >> INDEX_BITS) as u16
    }

    /// Returns an executor's report on this run, without any detail.
    pub fn report(self, kind: v1::run_report::Kind) -> v1::RunReport {
        v1::RunReport { run: Some(self.into()), kind: kind.into(), ..Default::default() }
    }

    pub fn text(self) -> String {
        Uuid::from_u128(self.0).into()
    }

    /// Returns the id's text as ASCII, without allocating.
    pub fn digits(self) -> [u8; 36] {
        let mut digits = [0; 36];
        Uuid::from_u128(self.0).hyphenated().encode_lower(&mut digits);
        digits
    }
}

impl fmt::Display for RecordId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        Uuid::from_u128(self.0).fmt(formatter)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text())
    }
}

impl fmt::Display for ArrayId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        JobId(self.bits()).fmt(formatter)
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        Uuid::from_u128(self.0).fmt(formatter)
    }
}

impl FromStr for JobId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bits = Some(text).filter(|text| text.len() == ID_DIGITS).and_then(parse_digits);
        let malformed = || Invalid(format!("{:?} is not a job id, which has 26 ULID characters", excerpt(text)));
        let bits = bits.ok_or_else(malformed)?;
        require!(ArrayId::from_bits(bits).is_none(), "{text} is the id of an array, and not of one job");
        Ok(Self(bits))
    }
}

/// Reads ULID digits, in either case. Returns `None` for any other character, and for a number that is too large.
pub(crate) fn parse_digits(text: &str) -> Option<u128> {
    const DIGIT_VALUES: [u8; 256] = {
        let mut values = [u8::MAX; 256];
        let mut digit = 0;
        while digit < 32 {
            values[ULID_DIGITS[digit] as usize] = digit as u8;
            values[ULID_DIGITS[digit].to_ascii_uppercase() as usize] = digit as u8;
            digit += 1;
        }
        values
    };
    // 26 digits have 130 bits, so the check on the top bits refuses a text that would overflow.
    text.bytes().try_fold(0, |bits: u128, byte| {
        let value = DIGIT_VALUES[usize::from(byte)];
        (value != u8::MAX && bits >> 123 == 0).then(|| bits << 5 | u128::from(value))
    })
}

impl FromStr for RunId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let uuid = Uuid::try_parse(text);
        uuid.map(|uuid| Self(uuid.as_u128())).map_err(|_| Invalid(format!("{:?} is not a run id", excerpt(text))))
    }
}

/// Identifies an event within its job set. It is the same on every replica, and after the state has been rebuilt.
///
/// The state does not store events. It stores *facts*, each of which is one thing that a record did to a job, and the
/// events are made from those when they are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EventId {
    /// The journal position of the record that caused the event.
    pub position: Position,
    /// The fact's number among those that the record has for this job set.
    pub fact: u32,
    /// The event's number among those that are made from the fact.
    pub sub: u32,
}

impl EventId {
    pub fn text(self) -> String {
        let mut text = String::with_capacity(24);
        let mut digits = itoa::Buffer::new();
        text.push_str(digits.format(self.position));
        for part in [self.fact, self.sub] {
            text.push(':');
            text.push_str(digits.format(part));
        }
        text
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text())
    }
}

impl FromStr for EventId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parse = || {
            let (position, rest) = text.split_once(':')?;
            let (fact, sub) = rest.split_once(':')?;
            Some(Self { position: position.parse().ok()?, fact: fact.parse().ok()?, sub: sub.parse().ok()? })
        };
        parse().ok_or_else(|| Invalid(format!("{:?} is not an event id, which looks like 12:0:1", excerpt(text))))
    }
}

/// Stores an id as 16 bytes. Its bits are dense, so a varint would be both longer and slower.
mod as_bytes {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(bits: &u128, serializer: S) -> Result<S::Ok, S::Error> {
        bits.to_be_bytes().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u128, D::Error> {
        Deserialize::deserialize(deserializer).map(u128::from_be_bytes)
    }
}
