//! Where a log is, as the `--log` flag says it, and how to open it.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use muster_model::config::is_topic_name;

use crate::backend::LogBackend;
use crate::durable::DurableLog;
use crate::embedded::EmbeddedBackend;
use crate::joined::JoinedLog;
use crate::kafka::{KafkaBackend, KafkaCluster, KafkaSettings};
use crate::{AccessMode, ArchiveLink, BaseCheckpoint, Completeness, CopyWriter, Error, Log};

/// Kafka allows 249 characters in a topic's name, and the longest suffix needs some of them.
const MAX_PREFIX_BYTES: usize = 200;

/// Where a log is: `embedded`, or `kafka://HOST:PORT[,HOST:PORT]/PREFIX`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LogLocation {
    /// A database in the folder `log` of the data directory.
    Embedded,
    /// The topic `<prefix>.journal` on these brokers.
    Kafka { brokers: String, prefix: String },
}

impl LogLocation {
    /// Opens the log without any Kafka settings of the operator's. `data` is the data directory. This blocks.
    pub fn open(&self, data: &Path, access: AccessMode) -> Result<Arc<dyn Log>, Error> {
        self.open_with(data, access, &KafkaSettings::default())
    }

    /// Opens the log. `data` matters only to the embedded log, and `settings` only to Kafka. This blocks.
    pub fn open_with(&self, data: &Path, access: AccessMode, settings: &KafkaSettings) -> Result<Arc<dyn Log>, Error> {
        self.open_with_archive(data, access, settings, None)
    }

    /// Opens the log, and looks in `archive` for any records that it has dropped. Without that, or if they are not
    /// there, they are read from the archive that the log itself names. This blocks.
    pub fn open_with_archive(
        &self,
        data: &Path,
        access: AccessMode,
        settings: &KafkaSettings,
        archive: Option<&str>,
    ) -> Result<Arc<dyn Log>, Error> {
        let live = DurableLog::open(self.backend(data, access, settings)?)?;
        Ok(Arc::new(JoinedLog::new(live, archive)?))
    }

    /// Begins to fill this log, which must be empty, with the archive's records after `left_through` and up to
    /// `last_position`. Earlier ones are read from the archive, as if the log had dropped them.
    pub fn begin_after_archive(
        &self,
        data: &Path,
        settings: &KafkaSettings,
        archive: ArchiveLink,
        left_through: u64,
        last_position: u64,
    ) -> Result<CopyWriter, Error> {
        let backend = self.backend(data, AccessMode::Write, settings)?;
        CopyWriter::begin_after_archive(backend, archive, left_through, last_position)
    }

    /// Begins to fill this log, which must be empty, with a copy of another journal that ends at `last_position`. With
    /// a `checkpoint`, the copy has only the records after that.
    pub fn begin_copy(
        &self,
        data: &Path,
        settings: &KafkaSettings,
        checkpoint: Option<BaseCheckpoint>,
        last_position: u64,
        completeness: Completeness,
    ) -> Result<CopyWriter, Error> {
        CopyWriter::begin(self.backend(data, AccessMode::Write, settings)?, checkpoint, last_position, completeness)
    }

    /// Returns how to reach Kafka, or `None` for the embedded log.
    pub fn kafka_cluster(&self, settings: &KafkaSettings) -> Option<KafkaCluster> {
        let Self::Kafka { brokers, prefix } = self.clone() else { return None };
        Some(KafkaCluster { brokers, prefix, settings: settings.clone() })
    }

    fn backend(&self, data: &Path, access: AccessMode, settings: &KafkaSettings) -> Result<Box<dyn LogBackend>, Error> {
        Ok(match self.kafka_cluster(settings) {
            None => Box::new(EmbeddedBackend::open(&data.join("log"), access)?),
            Some(kafka) => Box::new(KafkaBackend::open(kafka, access)?),
        })
    }
}

impl FromStr for LogLocation {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "embedded" {
            return Ok(Self::Embedded);
        }
        let (brokers, prefix) = text
            .strip_prefix("kafka://")
            .and_then(|rest| rest.split_once('/'))
            .ok_or("expected embedded or kafka://HOST:PORT[,HOST:PORT]/PREFIX")?;
        for broker in brokers.split(',') {
            let (host, port) = broker.rsplit_once(':').unwrap_or_default();
            if host.is_empty() || port.parse::<u16>().is_err() {
                return Err(format!("the broker {broker:?} is not HOST:PORT"));
            }
        }
        if prefix.len() > MAX_PREFIX_BYTES || !is_topic_name(prefix) {
            return Err(format!("the prefix must be 1 to {MAX_PREFIX_BYTES} letters, digits, '.', '_' or '-'"));
        }
        Ok(Self::Kafka { brokers: brokers.to_owned(), prefix: prefix.to_owned() })
    }
}

impl fmt::Display for LogLocation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Embedded => formatter.write_str("embedded"),
            Self::Kafka { brokers, prefix } => write!(formatter, "kafka://{brokers}/{prefix}"),
        }
    }
}
