//! Rebuilds the state from the journal alone, with the same fold that servers use. It also copies journals, keeps
//! checkpoints and simulates.

mod checkpoints;
pub mod copy;
mod replayer;
pub mod simulate;

pub use checkpoints::{Checkpoint, Checkpoints};
pub use muster_ingester::chain::to_hex;
use muster_ingester::{Progress, chain};
use muster_log::Log;
use muster_model::{Position, Time};
pub use replayer::{Replayer, seed};

/// The last record to fold.
#[derive(Clone, Copy, Debug)]
pub enum Until {
    End,
    Position(Position),
    /// The last one that was appended at or before this time.
    Time(Time),
}

impl Until {
    fn includes(self, position: Position, time: Time) -> bool {
        match self {
            Self::End => true,
            Self::Position(last) => position <= last,
            Self::Time(last) => time <= last,
        }
    }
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
    #[error("cannot use a temporary file or directory: {0}")]
    Scratch(#[from] std::io::Error),
    #[error("the journal ends at position {end}, before {wanted}")]
    TooShort { wanted: Position, end: Position },
    #[error("the journal begins at position {base}, at {time}; what came before is in its archive")]
    Archived { base: Position, time: Time },
    #[error(
        "the journal was altered after position {intact} and up to position {seen}: \
         the writer of record {witness} had folded something else"
    )]
    Altered { intact: Position, seen: Position, witness: Position },
    #[error("cannot use the checkpoints in {location}: {cause}")]
    Checkpoints { location: String, cause: String },
    #[error("the copy differs from its source; delete it and copy again")]
    BadCopy,
}

impl From<chain::Dispute> for Error {
    fn from(chain::Dispute { intact, seen, witness }: chain::Dispute) -> Self {
        Self::Altered { intact, seen, witness }
    }
}

/// Folds into a temporary directory. `report` gets the position reached and the position to reach.
pub fn replay(log: &dyn Log, until: Until, report: impl FnMut(Position, Position)) -> Result<Replayed, Error> {
    let replayer = Replayer::at(log, None, until, report)?;
    Ok(Replayed { progress: replayer.state().progress.clone(), digest: replayer.state().digest()? })
}
