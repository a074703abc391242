//! How one replica is set up. The flags of `muster serve` and `muster up` fill these options in.
//!
//! Settings that all replicas share, such as those for scheduling, are not here but in the journal.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use muster_auth::tls;
use muster_client::Security;
use muster_log::LogLocation;
use muster_log::kafka::{KafkaCluster, KafkaSettings};
use muster_proto::Dialect;
use muster_proto::v1::Config;
use muster_proto::v1::claim::Duty;

use crate::{ArchivePlan, CheckpointPlan, ReplicaRole, SigningPlan};

/// Changes which diagnostic messages the process logs.
pub type LogLevelSetter = Arc<dyn Fn(&str) + Send + Sync>;

/// Everything that a replica is started with.
#[derive(Clone)]
#[non_exhaustive]
pub struct ServerOptions {
    /// The directory for the state, and for the embedded log if that is used.
    pub data: PathBuf,
    /// The `HOST:PORT` of the main listener.
    pub listen: String,
    /// The `HOST:PORT` at which other replicas reach this one, if that is not where it listens.
    pub advertise: Option<String>,
    /// Where the journal is stored.
    pub log: LogLocation,
    pub kafka: KafkaSettings,
    /// The shared settings from `--config`. The journal takes over those that differ from the file with which a replica
    /// was last started.
    pub config: Option<Config>,
    /// This is called with the shared setting `logLevel` at the start, and whenever that changes.
    pub set_log_level: Option<LogLevelSetter>,
    pub roles: Vec<ReplicaRole>,
    pub checkpoints: Option<CheckpointPlan>,
    pub archive: Option<ArchivePlan>,
    pub signing: SigningPlan,
    /// How long a leader may be silent before this replica takes over.
    pub leader_timeout: Duration,
    /// Whether to listen beyond loopback, although callers need not sign in.
    pub allow_unauthenticated: bool,
    /// Which variant of Armada's API the main listener speaks.
    pub dialect: Dialect,
    /// More listeners, each with its dialect and its `HOST:PORT`.
    pub also_listen: Vec<(Dialect, String)>,
    /// The file that says who may do what. Without it, the user who started the replica and root may do everything.
    pub auth: Option<PathBuf>,
    /// Whether a replica without `auth` should take out of the journal that callers must sign in.
    pub forget_sign_in: bool,
    /// Where secrets' values are kept: a directory, or `s3://BUCKET/FOLDER`.
    pub secrets: Option<String>,
    /// The file with the keys that secrets' values are encrypted with.
    pub secrets_key: Option<PathBuf>,
    /// The TLS files, which serve every listener.
    pub tls: Option<tls::Files>,
    /// With TLS, the authorities of the other replicas' certificates, if they are not the system's.
    pub replica_ca: Option<PathBuf>,
    /// Web pages of these origins, such as `https://portal.example`, may make calls.
    pub cors_origins: Vec<String>,
    /// Whether an executor in this process will connect through `Server::own_client`, as under `muster up`.
    pub has_own_executor: bool,
}

impl ServerOptions {
    /// Returns the options for a replica with all roles, no sign-in, no TLS and no checkpoints.
    pub fn new(data: PathBuf, listen: String, log: LogLocation) -> Self {
        Self {
            data,
            listen,
            advertise: None,
            log,
            kafka: KafkaSettings::default(),
            config: None,
            set_log_level: None,
            roles: ReplicaRole::ALL.into(),
            checkpoints: None,
            archive: None,
            signing: SigningPlan::default(),
            leader_timeout: Duration::from_secs(1),
            allow_unauthenticated: false,
            dialect: Dialect::default(),
            also_listen: Vec::new(),
            auth: None,
            forget_sign_in: false,
            secrets: None,
            secrets_key: None,
            tls: None,
            replica_ca: None,
            cors_origins: Vec::new(),
            has_own_executor: false,
        }
    }

    pub(crate) fn state_directory(&self) -> PathBuf {
        self.data.join("state")
    }

    pub(crate) fn index_directory(&self) -> PathBuf {
        self.data.join(muster_index::DIRECTORY_NAME)
    }

    pub(crate) fn is_on_kafka(&self) -> bool {
        self.log != LogLocation::Embedded
    }

    /// Whether this is the cell's only server, which can keep its keys in its own data directory.
    pub(crate) fn stands_alone(&self) -> bool {
        !self.is_on_kafka() || self.has_own_executor
    }

    /// Returns how to reach Kafka, or `None` on the embedded log.
    pub(crate) fn kafka_cluster(&self) -> Option<KafkaCluster> {
        self.log.kafka_cluster(&self.kafka)
    }

    /// Returns how this replica secures its calls to other replicas. If it checks clients' certificates, it expects the
    /// others to do so too, and presents its own.
    pub(crate) fn security_towards_replicas(&self) -> Security {
        let mut security = Security::default();
        security.tls = self.tls.is_some();
        security.ca_file = self.replica_ca.clone();
        if let Some(files) = &self.tls
            && files.client_ca.is_some()
        {
            security.identity_files = Some((files.certificate.clone(), files.key.clone()));
        }
        security
    }

    /// Returns the duties that this replica can lead: those of its roles that have work on its kind of log.
    pub(crate) fn duties(&self) -> Vec<Duty> {
        let has_work = |role: &ReplicaRole| self.roles.contains(role) && (self.is_on_kafka() || !role.needs_kafka());
        ReplicaRole::ALL.into_iter().filter(has_work).filter_map(ReplicaRole::duty).collect()
    }

    /// Returns the address by which the other replicas know this one, whose main listener is bound to `bound`.
    pub(crate) fn advertised_address(&self, bound: SocketAddr) -> String {
        if let Some(advertise) = &self.advertise {
            advertise.clone()
        } else if bound.ip().is_unspecified() {
            format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), bound.port())
        } else {
            bound.to_string()
        }
    }
}
