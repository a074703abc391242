//! The ways in which a log can fail. The variant tells a caller whether to try again.

/// A failure of the log, or of another call to Kafka.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the record would take {bytes} bytes, and the limit is {limit}; send less at once")]
    TooLarge { bytes: usize, limit: usize },
    /// The failure may pass, so the call is worth trying again.
    #[error("the log is unavailable: {0}")]
    Unavailable(String),
    /// The log does not exist, and the caller did not ask for it to be created.
    #[error("{0}")]
    Absent(String),
    /// The log is in use, or is set up in a way that could lose records. An operator has to mend that.
    #[error("{0}")]
    Unusable(String),
    /// Records that were acknowledged are missing or cannot be read.
    #[error("the log is damaged: {0}")]
    Damaged(String),
    /// The archive's store has refused a call or has not answered, which may pass.
    #[error("cannot use the archive in {location}: {cause}")]
    ArchiveUnavailable { location: String, cause: String },
    /// A file of the archive is missing, or does not hold what was written.
    #[error("the archive in {location} is damaged: {cause}")]
    ArchiveDamaged { location: String, cause: String },
}

impl Error {
    /// Returns the error for an append to a log that was opened for reading.
    pub(crate) fn read_only() -> Self {
        Self::Unusable("the log was opened for reading only".into())
    }

    /// Returns the error for a read of records that the journal has never had, since it was made from a state.
    pub(crate) fn before_base(base: u64) -> Self {
        Self::Unusable(format!(
            "the journal begins after position {base}; what came before is only in the journal that it was made from"
        ))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

/// Fails unless the record that was found has the number that was expected next.
pub(crate) fn check_no_gap(expected: u64, found: u64) -> Result<(), Error> {
    if expected == found {
        Ok(())
    } else {
        Err(Error::Damaged(format!("record {expected} is missing; the next is {found}")))
    }
}
