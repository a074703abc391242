//! The flags that `muster serve` and `muster up` share, and how they become the server's [`ServerOptions`].
//!
//! A *replica* is one server process. Several replicas can share one journal on Kafka.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use muster_auth::tls;
use muster_model::config;
use muster_proto::Dialect;
use muster_server::{ArchivePlan, CheckpointPlan, ServerOptions};

use crate::args::values::parse_duration;
use crate::args::{CheckpointArgs, ConnectionArgs, DEFAULT_ADDRESS, StorageArgs};
use crate::input::read_file;
use crate::logging;

/// Where a replica keeps its data, where it listens, and who may call it.
#[derive(clap::Args)]
pub struct ReplicaArgs {
    #[command(flatten)]
    storage: StorageArgs,
    /// The address on which to serve gRPC, REST, metrics and the web page. Port 0 takes a free port.
    #[arg(long, default_value = DEFAULT_ADDRESS, value_name = "HOST:PORT")]
    listen: String,
    /// The generation of Armada's API to answer as, where the two conflict: v0.22 or v0.4.
    #[arg(long, default_value_t, value_name = "VERSION")]
    dialect: Dialect,
    /// Listen on this address too, perhaps with another dialect, such as v0.4=127.0.0.1:50052.
    #[arg(long, value_parser = parse_listener, value_name = "[DIALECT=]HOST:PORT")]
    also_listen: Vec<ExtraListener>,
    /// The address at which other replicas reach this one, to fetch jobs' output.
    ///
    /// The default is the listening address, with this machine's host name in place of 0.0.0.0.
    #[arg(long, value_parser = parse_address, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// How long the replica that leads a role may be silent before this replica takes over.
    #[arg(long, default_value = "1s", value_parser = parse_duration, value_name = "DURATION")]
    leader_timeout: Duration,
    #[command(flatten)]
    checkpoints: CheckpointArgs,
    /// With --checkpoints, write a new checkpoint when the newest is this old.
    #[arg(long, default_value = "1h", value_parser = parse_duration, value_name = "DURATION")]
    checkpoint_interval: Duration,
    /// How many checkpoints to keep. Older ones are deleted.
    #[arg(long, default_value_t = 24, value_parser = clap::value_parser!(u16).range(1..), value_name = "NUMBER")]
    checkpoints_kept: u16,
    /// With --archive, copy new records to the archive this often.
    ///
    /// If the log is lost, the archive lacks at most the records of this last stretch of time.
    #[arg(long, default_value = "1m", env = "MUSTER_ARCHIVE_INTERVAL", value_parser = parse_duration)]
    #[arg(value_name = "DURATION")]
    archive_interval: Duration,
    /// Drop records from the log once they are this old, archived, and covered by a checkpoint.
    ///
    /// This takes --archive and --checkpoints. The archive is then the only place that has those records. Without this
    /// flag, the log keeps everything.
    #[arg(long, env = "MUSTER_LOG_RETENTION", value_parser = parse_duration, value_name = "DURATION")]
    log_retention: Option<Duration>,
    /// A file of settings.
    ///
    /// The settings in force are kept in the journal. Only those in which this file differs from the file that a server
    /// last brought are changed. So a restart does not undo `muster config apply`, and a line that you delete goes back
    /// to its default. Give all replicas the same file, or none.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    access: AccessArgs,
    #[command(flatten)]
    signing: SigningArgs,
}

impl ReplicaArgs {
    /// Returns the options for everything but the roles. The global `--ca-cert` in `connection` says which authorities
    /// to trust when this replica calls another.
    pub fn into_options(self, connection: &ConnectionArgs) -> Result<ServerOptions> {
        let kafka = self.storage.kafka_settings()?;
        ensure!(
            self.log_retention.is_none() || self.storage.archive.is_some() && self.checkpoints.location.is_some(),
            "--log-retention takes --archive and --checkpoints, since the log drops only what both of them have"
        );
        let mut options = ServerOptions::new(self.storage.data, self.listen, self.storage.log);
        options.kafka = kafka;
        options.advertise = self.advertise;
        options.leader_timeout = self.leader_timeout;
        let plan = |location| CheckpointPlan::new(location, self.checkpoint_interval, self.checkpoints_kept.into());
        options.checkpoints = self.checkpoints.location.map(plan);
        let plan = |location| ArchivePlan::new(location, self.archive_interval, self.log_retention);
        options.archive = self.storage.archive.map(plan);
        options.config = self.config.map(|path| read_file(&path, config::from_file)).transpose()?;
        options.dialect = self.dialect;
        let with_dialect = |listener: ExtraListener| (listener.dialect.unwrap_or(self.dialect), listener.address);
        options.also_listen = self.also_listen.into_iter().map(with_dialect).collect();
        options.set_log_level = Some(Arc::new(logging::set_level));
        options.replica_ca.clone_from(&connection.ca_cert);
        self.access.apply_to(&mut options);
        options.signing.key_file = self.signing.signing_key;
        options.signing.heads = self.signing.heads;
        options.signing.interval = self.signing.head_interval;
        Ok(options)
    }
}

/// The flags for signing the journal's heads.
#[derive(clap::Args)]
#[command(next_help_heading = "Signed heads")]
struct SigningArgs {
    /// The private key with which heads and evidence are signed.
    ///
    /// `muster key generate` makes one. A lone server makes one in --data by default. Replicas on Kafka need the same
    /// one, and sign nothing without it.
    #[arg(long, env = "MUSTER_SIGNING_KEY", value_name = "FILE")]
    signing_key: Option<PathBuf>,
    /// Where signed heads are kept outside the log: a directory, or `s3://BUCKET/FOLDER`.
    ///
    /// Choose a place that the log's writers cannot change. The default is the folder `heads` in --data.
    #[arg(long, env = "MUSTER_HEADS", value_name = "DIR|URL")]
    heads: Option<String>,
    /// Sign a head this often, if the journal has grown.
    #[arg(long, default_value = "1m", value_parser = parse_duration, value_name = "DURATION")]
    head_interval: Duration,
}

/// The flags for sign-in, secrets and TLS.
#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
struct AccessArgs {
    /// A file that says who may call, and what they may do.
    ///
    /// Without it, you and root may do everything from this machine, and nobody else may do anything.
    #[arg(long, env = "MUSTER_AUTH", value_name = "FILE")]
    auth: Option<PathBuf>,
    /// Start without --auth, although this journal's servers have required sign-in so far.
    #[arg(long, conflicts_with = "auth")]
    forget_sign_in: bool,
    /// Where the values of secrets are kept: a directory, or `s3://BUCKET/FOLDER`.
    ///
    /// A lone server keeps them in --data by default.
    #[arg(long, env = "MUSTER_SECRETS", value_name = "DIR|URL")]
    secrets: Option<String>,
    /// A file of the keys that secrets are encrypted with.
    ///
    /// `muster secret new-key` makes a key. A lone server makes one in --data by default.
    #[arg(long, env = "MUSTER_SECRETS_KEY", value_name = "FILE")]
    secrets_key: Option<PathBuf>,
    /// Let in other users and machines, although they need not sign in.
    ///
    /// Without --auth, they can then run any command on the executors.
    #[arg(long)]
    allow_unauthenticated: bool,
    /// Serve TLS with this certificate chain, in PEM.
    #[arg(long, requires = "tls_key", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The private key that belongs to --tls-cert.
    #[arg(long, requires = "tls_cert", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Sign in clients that present a certificate from the authorities in this file.
    ///
    /// The certificate's CN is the user's name, and its O fields are the user's groups.
    #[arg(long, requires = "tls_cert", value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,
    /// Turn away every connection that has no certificate from --tls-client-ca.
    #[arg(long, requires = "tls_client_ca")]
    tls_require_client_cert: bool,
    /// Let web pages of this origin make calls.
    #[arg(long = "cors-origin", value_name = "URL")]
    cors_origins: Vec<String>,
}

impl AccessArgs {
    fn apply_to(self, options: &mut ServerOptions) {
        options.tls = self.tls_cert.zip(self.tls_key).map(|(certificate, key)| {
            let mut files = tls::Files::new(certificate, key);
            files.client_ca = self.tls_client_ca;
            files.require_client_certificate = self.tls_require_client_cert;
            files
        });
        options.auth = self.auth;
        options.allow_unauthenticated = self.allow_unauthenticated;
        options.cors_origins = self.cors_origins;
        options.forget_sign_in = self.forget_sign_in;
        options.secrets = self.secrets;
        options.secrets_key = self.secrets_key;
    }
}

/// A value of `--also-listen`.
#[derive(Clone)]
struct ExtraListener {
    /// Without a dialect of its own, the listener has that of `--dialect`.
    dialect: Option<Dialect>,
    address: String,
}

fn parse_listener(text: &str) -> Result<ExtraListener, &'static str> {
    Ok(match text.split_once('=') {
        Some((dialect, address)) => ExtraListener { dialect: Some(dialect.parse()?), address: parse_address(address)? },
        None => ExtraListener { dialect: None, address: parse_address(text)? },
    })
}

fn parse_address(text: &str) -> Result<String, &'static str> {
    let is_valid = text
        .rsplit_once(':')
        .is_some_and(|(host, port)| !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok());
    if is_valid { Ok(text.into()) } else { Err("expected HOST:PORT") }
}
