//! The flags that say where the journal, its archive and its checkpoints are stored, for servers and for the commands
//! that read the journal without a server.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use muster_log::archive::{Archive, ArchiveLog};
use muster_log::kafka::KafkaSettings;
use muster_log::{AccessMode, Error as LogError, Log, LogLocation};
use muster_replay::archive::check_archive;
use muster_replay::{CheckpointStore, Error as ReplayError};

use crate::input::read_file;
use crate::output::print_note;

/// Where the log that stores the journal is, and how to reach it.
#[derive(clap::Args)]
pub struct StorageArgs {
    /// The server's data directory.
    ///
    /// It holds the state, and also the journal if the log is embedded.
    #[arg(long, global = true, default_value = "muster-data", value_name = "DIR")]
    pub data: PathBuf,
    /// Where the journal is stored: `embedded`, or `kafka://HOST:PORT[,HOST:PORT]/PREFIX`.
    ///
    /// The embedded log is files in the data directory. On Kafka, the names of Muster's topics start with the prefix.
    #[arg(long, global = true, default_value = "embedded")]
    pub log: LogLocation,
    /// Where this journal's archive is: a directory, or `s3://BUCKET/FOLDER`.
    ///
    /// A server copies the journal there as it grows. Other commands read there what the log has dropped, and need the
    /// flag for that only if the archive has moved. If there is no log, they read the archive alone. S3 takes its
    /// credentials, region and endpoint from the usual `AWS_*` environment variables.
    #[arg(long, global = true, env = "MUSTER_ARCHIVE", value_name = "DIR|URL")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub archive: Option<String>,
    /// A file of librdkafka settings, such as those for TLS and SASL.
    ///
    /// It has one name=value on each line. Settings that Muster's guarantees rest on, such as `acks`, are passed over
    /// with a warning.
    #[arg(long, global = true, env = "MUSTER_KAFKA_CONFIG", value_name = "FILE")]
    kafka_config: Option<PathBuf>,
    /// One more librdkafka setting.
    ///
    /// Other users of this machine can see a command line, so secrets belong in the file of --kafka-config.
    #[arg(short = 'X', global = true, value_name = "NAME=VALUE")]
    kafka_settings: Vec<String>,
}

impl StorageArgs {
    /// Returns the settings of `--kafka-config`, with those of `-X` added.
    pub fn kafka_settings(&self) -> Result<KafkaSettings> {
        let mut settings = self.kafka_config.as_deref().map(read_kafka_settings).transpose()?.unwrap_or_default();
        for setting in &self.kafka_settings {
            settings.add(setting).context("-X")?;
        }
        Ok(settings)
    }

    /// Opens the journal: the log together with its archive, or for reading, the archive alone if there is no log.
    pub fn open_log(&self, access: AccessMode) -> Result<Arc<dyn Log>> {
        let opened = self.log.open_with_archive(&self.data, access, &self.kafka_settings()?, self.archive.as_deref());
        let Some(location) = &self.archive else { return Ok(opened?) };
        match opened {
            Err(LogError::Absent(no_log)) if access == AccessMode::Read => {
                let archived = Archive::open(location).and_then(ArchiveLog::open).context(no_log.clone())?;
                let end = archived.end()?;
                print_note(format_args!("{no_log}, so only the archive is read, which ends at position {end}"));
                Ok(Arc::new(archived))
            }
            opened => {
                let log = opened?;
                check_named_archive(location, &*log)?;
                Ok(log)
            }
        }
    }
}

/// Fails if the flags cannot mean what the user thinks. Other trouble with the archive is only mentioned, since the
/// command may not need the archive, and fails later if it does.
fn check_named_archive(location: &str, log: &dyn Log) -> Result<()> {
    let check = || -> Result<(), ReplayError> {
        let archive = Archive::open(location)?;
        archive.existing_manifest()?;
        check_archive(&archive, log)
    };
    match check() {
        Err(error @ (ReplayError::ForeignArchive(_) | ReplayError::Log(LogError::Absent(_)))) => Err(error.into()),
        Err(error @ ReplayError::OnlyArchiveLeft(_)) => Err(error.into()),
        Err(error) => {
            print_note(format_args!("warning: {error}"));
            Ok(())
        }
        Ok(()) => Ok(()),
    }
}

/// Reads a file of librdkafka settings.
pub fn read_kafka_settings(path: &Path) -> Result<KafkaSettings> {
    let mut settings = KafkaSettings::default();
    read_file(path, |bytes| settings.add_file(bytes))?;
    Ok(settings)
}

/// Where checkpoints are kept. A checkpoint is the whole state as one file, which saves reading the journal up to it.
#[derive(clap::Args)]
pub struct CheckpointArgs {
    /// Where this journal's checkpoints are kept: a directory, or `s3://BUCKET/FOLDER`.
    ///
    /// A checkpoint is the whole state as one file, so that the journal need not be read from its beginning. S3 takes
    /// its credentials, region and endpoint from the usual `AWS_*` environment variables.
    #[arg(long = "checkpoints", global = true, env = "MUSTER_CHECKPOINTS", value_name = "DIR|URL")]
    pub location: Option<String>,
}

impl CheckpointArgs {
    /// Returns `None` if the flag was not given.
    pub fn open(&self) -> Result<Option<CheckpointStore>> {
        Ok(self.location.as_deref().map(CheckpointStore::open).transpose()?)
    }
}
