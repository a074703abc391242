//! Rebuilds the state from the journal alone, with the same fold that servers use, and simulates.

pub mod simulate;

use std::collections::VecDeque;
use std::time::Duration;

pub use muster_ingester::chain::to_hex;
use muster_ingester::{Fold, Progress, REPEAT_WINDOW, Store, chain};
use muster_log::{Entry, Log};
use muster_model::{Position, Time};
use muster_proto::v1::Envelope;
use prost::Message;

/// How long the log may give nothing although it has more.
const READ_PATIENCE: Duration = Duration::from_secs(30);

/// The last record to fold.
#[derive(Clone, Copy, Debug)]
pub enum Until {
    End,
    Position(Position),
    /// The last one that was appended at or before this time.
    Time(Time),
}

pub struct Replayed {
    pub progress: Progress,
    /// Of the whole state.
    pub digest: chain::Hash,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Log(#[from] muster_log::Error),
    #[error(transparent)]
    Fold(#[from] muster_ingester::Error),
    #[error(transparent)]
    Invalid(#[from] muster_model::Invalid),
    #[error("cannot make a temporary directory for the state: {0}")]
    Scratch(#[from] std::io::Error),
    #[error("the journal ends at position {end}, before {wanted}")]
    TooShort { wanted: Position, end: Position },
    #[error(
        "the journal was altered after position {intact} and up to position {seen}: \
         the writer of record {witness} had folded something else"
    )]
    Altered { intact: Position, seen: Position, witness: Position },
}

/// Folds into a temporary directory. `report` gets the position reached and the position to reach.
pub fn replay(log: &dyn Log, until: Until, mut report: impl FnMut(Position, Position)) -> Result<Replayed, Error> {
    let end = log.end()?;
    let mut last = match until {
        Until::Position(wanted) if wanted > end => return Err(Error::TooShort { wanted, end }),
        Until::Position(wanted) => wanted,
        Until::End | Until::Time(_) => end,
    };
    let directory = tempfile::tempdir()?;
    let (mut fold, mut reader) = (Fold::open(Store::open(directory.path())?)?, log.read_after(0)?);
    let mut chain = Chain { position: 0, hashes: [chain::START].into(), intact: 0 };
    let mut silent_since = std::time::Instant::now();
    while chain.position < last {
        let mut entries = reader.next_batch(Duration::from_secs(1))?;
        if !entries.is_empty() {
            silent_since = std::time::Instant::now();
        } else if silent_since.elapsed() > READ_PATIENCE {
            return Err(
                muster_log::Error::Unavailable(format!("it does not give record {}", chain.position + 1)).into()
            );
        }
        if let Until::Time(Time(time)) = until
            && let Some(later) = entries.iter().find(|entry| entry.time > time)
        {
            last = last.min(later.position - 1);
        }
        entries.retain(|entry| entry.position <= last);
        entries.iter().try_for_each(|entry| chain.add(entry))?;
        if !entries.is_empty() {
            fold.apply(&entries)?;
        }
        report(chain.position, last);
    }
    Ok(Replayed { progress: fold.snapshot().progress.clone(), digest: fold.snapshot().digest()? })
}

/// Compares the hash that each record's writer had seen with the hash of the records as they are now.
struct Chain {
    position: Position,
    /// The newest first.
    hashes: VecDeque<chain::Hash>,
    intact: Position,
}

impl Chain {
    fn add(&mut self, entry: &Entry) -> Result<(), Error> {
        let Envelope { seen_position: seen, seen_hash, .. } = Envelope::decode(&entry.bytes[..]).unwrap_or_default();
        // What does not claim a hash is not one of Muster's records, and the fold refuses it.
        if seen_hash.len() == size_of::<chain::Hash>() {
            match self.position.checked_sub(seen).map(|age| self.hashes.get(age as usize)) {
                Some(Some(hash)) if hash[..] == seen_hash => self.intact = self.intact.max(seen),
                Some(None) => {}
                _ => return Err(Error::Altered { intact: self.intact, seen, witness: entry.position }),
            }
        }
        self.position = entry.position;
        self.hashes.push_front(chain::extend(&self.hashes[0], entry));
        self.hashes.truncate(REPEAT_WINDOW as usize);
        Ok(())
    }
}
