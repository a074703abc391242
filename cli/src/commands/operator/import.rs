//! `muster import armada`, for moving from Armada, the scheduler whose API Muster speaks.
//!
//! Queues and retry policies are copied from one server to the other. Configuration files are translated by
//! [`ArmadaConfig`], and written as files for `muster serve`.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use muster_auth::hash_password;
use muster_client::Client;
use muster_client::api::Queue;
use muster_client::v1::AuthSettings;
use muster_model::armada_config::ArmadaConfig;
use muster_model::queue::initial as initial_queue;
use muster_proto::json::to_json;
use serde_json::{Value as Json, json};
use tonic::Code;

use crate::args::ConnectionArgs;
use crate::input::read_file;
use crate::output::{Printer, ignore_closed_stdout};

/// Take over queues and settings from another scheduler.
#[derive(clap::Subcommand)]
pub enum ImportCommand {
    Armada(ImportArmadaArgs),
}

/// Copy a running Armada's queues and retry policies, and translate its configuration.
///
/// Jobs are not copied. Queues and retry policies go to the server that --server names, and the configuration to files.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true).multiple(true).args(["from", "from_context", "config"]))]
pub struct ImportArmadaArgs {
    /// The address of Armada's server.
    #[arg(long, value_name = "HOST:PORT")]
    from: Option<String>,
    /// The context in armadactl's configuration that has Armada's address and credentials.
    #[arg(long, value_name = "NAME")]
    from_context: Option<String>,
    /// Reach Armada over TLS, and trust the certificate authorities in this file.
    #[arg(long, value_name = "FILE")]
    from_ca_cert: Option<PathBuf>,
    /// The configuration or the Helm values of Armada's scheduler or server.
    ///
    /// Each file is laid over those before it.
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Where to write the file for `muster serve --config`.
    #[arg(long, default_value = "muster.yaml", value_name = "FILE")]
    config_out: PathBuf,
    /// Where to write the file for `muster serve --auth`, if Armada's configuration has an `auth` block.
    #[arg(long, default_value = "muster-auth.yaml", value_name = "FILE")]
    auth_out: PathBuf,
    /// Replace queues, retry policies and files that exist and differ.
    #[arg(long)]
    overwrite: bool,
    /// Say what would be done, and change nothing.
    #[arg(long)]
    dry_run: bool,
}

impl ImportCommand {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let Self::Armada(args) = self;
        let mut importer = ArmadaImporter { overwrite: args.overwrite, dry_run: args.dry_run, printer, failures: 0 };
        if !args.config.is_empty() {
            importer.translate_configuration(&args.config, &args.config_out, &args.auth_out).await?;
        }
        if args.from.is_some() || args.from_context.is_some() {
            let armada = connection.connect_to_other(args.from, args.from_context, args.from_ca_cert).await;
            importer.copy_policies_and_queues(&armada.context("Armada")?, &connection.connect().await?).await?;
        }
        ensure!(importer.failures == 0, "{} could not be imported", importer.failures);
        Ok(())
    }
}

/// Imports one item after another, and reports on each. An item that fails is counted, and holds up no other.
struct ArmadaImporter {
    overwrite: bool,
    dry_run: bool,
    printer: Printer,
    failures: usize,
}

impl ArmadaImporter {
    /// The policies go first, because queues refer to them.
    async fn copy_policies_and_queues(&mut self, armada: &Client, muster: &Client) -> Result<()> {
        let policies = match armada.retry_policies().await {
            // Armada v0.4 has no retry policies.
            Err(error) if error.code() == Some(Code::Unimplemented) => Vec::new(),
            listed => listed.context("cannot list Armada's retry policies")?,
        };
        let queues = armada.queues().await.context("cannot list Armada's queues")?;

        let existing_policies = muster.retry_policies().await?;
        for policy in &policies {
            let existing = existing_policies.iter().find(|existing| existing.name == policy.name);
            let write = async { Ok(muster.put_retry_policy(policy.clone()).await?) };
            self.import_item("retry policy", &policy.name, existing, policy, write).await?;
        }
        let existing_queues = muster.queues().await?;
        for queue in &queues {
            let index = existing_queues.binary_search_by(|existing| existing.name.cmp(&queue.name)).ok();
            // The queue that the server made itself gives way, as long as nobody has changed it.
            let is_in_the_way = |existing: &&Queue| *existing == queue || **existing != initial_queue();
            let existing = index.map(|index| &existing_queues[index]).filter(is_in_the_way);
            self.import_item("queue", &queue.name, existing, queue, put_queue(muster, queue)).await?;
        }
        Ok(())
    }

    async fn translate_configuration(&mut self, sources: &[PathBuf], config_out: &Path, auth_out: &Path) -> Result<()> {
        let mut armada_config = ArmadaConfig::default();
        for path in sources {
            read_file(path, |bytes| armada_config.add_file(bytes))?;
        }
        let translation = armada_config.translate().context("the configuration cannot be translated")?;
        for name in &translation.without_effect {
            let json = json!({"kind": "setting", "name": name, "outcome": "no effect"});
            self.report(format!("setting {name}: no effect"), json)?;
        }
        for remark in &translation.remarks {
            self.report(format!("note: {remark}"), json!({"kind": "note", "outcome": remark}))?;
        }
        self.write_yaml_file(config_out, &translation.settings, 0o644).await?;
        if let Some(auth) = translation.auth {
            self.write_yaml_file(auth_out, &with_hashed_passwords(auth)?, 0o600).await?;
        }
        Ok(())
    }

    /// `mode` has the Unix permissions that a new file gets.
    async fn write_yaml_file(&mut self, path: &Path, message: &impl prost::Name, mode: u32) -> Result<()> {
        let existing = std::fs::read(path).ok();
        let yaml = serde_saphyr::to_string(&to_json(message)?)?.into_bytes();
        let write = async {
            let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(path)?;
            Ok(file.write_all(&yaml)?)
        };
        self.import_item("file", &path.display().to_string(), existing.as_ref(), &yaml, write).await
    }

    /// Runs `write` if `wanted` is not there yet and the flags allow it, and reports the outcome.
    async fn import_item<T: PartialEq>(
        &mut self,
        kind: &str,
        name: &str,
        existing: Option<&T>,
        wanted: &T,
        write: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let outcome = match existing {
            Some(existing) if existing == wanted => Ok("unchanged"),
            Some(_) if !self.overwrite => Err("it exists and differs; --overwrite replaces it".into()),
            _ if self.dry_run => Ok("would be imported"),
            _ => write.await.map(|()| "imported").map_err(|error| format!("{error:#}")),
        };
        match outcome {
            Ok(done) => {
                self.report(format!("{kind} {name}: {done}"), json!({"kind": kind, "name": name, "outcome": done}))
            }
            Err(cause) => {
                self.failures += 1;
                self.report(format!("{kind} {name}: {cause}"), json!({"kind": kind, "name": name, "error": cause}))
            }
        }
    }

    fn report(&self, text: String, json: Json) -> Result<()> {
        ignore_closed_stdout(self.printer.result(text, json))
    }
}

/// Stores the queue exactly as it is. Creating a queue makes the caller one of its owners, so even a new queue ends
/// with an update.
async fn put_queue(muster: &Client, queue: &Queue) -> Result<()> {
    match muster.update_queue(queue.clone()).await {
        Err(error) if error.code() == Some(Code::NotFound) => {
            muster.create_queue(queue.clone()).await?;
            Ok(muster.update_queue(queue.clone()).await?)
        }
        updated => Ok(updated?),
    }
}

/// Armada's configuration has passwords in the clear, and the file for Muster gets only their hashes.
fn with_hashed_passwords(mut auth: AuthSettings) -> Result<AuthSettings> {
    for (name, user) in auth.basic_auth.iter_mut().flat_map(|basic| &mut basic.users) {
        let password = std::mem::take(&mut user.password);
        user.password_hash = hash_password(&password).with_context(|| format!("user {name:?}"))?;
    }
    Ok(auth)
}
