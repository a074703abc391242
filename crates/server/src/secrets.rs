//! Decides where a replica keeps the values of secrets. They are in a *vault* of encrypted files, because the journal
//! could never erase them.

use std::sync::Arc;
use std::time::Duration;

use muster_ingester::Journal;
use muster_model::Invalid;
use muster_secrets::{KeyFile, Vault};

use crate::{Error, ServerOptions};

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// There may be as many attachments as finished jobs, so they are gone through less often while no job is pruned.
const ROUNDS_BETWEEN_IDLE_SWEEPS: u64 = 60;

/// Opens the vault. A server that stands alone needs no flags, and uses its data directory. Replicas on Kafka have no
/// vault until they are given one that they all share.
pub fn open_vault(options: &ServerOptions) -> Result<Option<Arc<Vault>>, Error> {
    if !options.stands_alone() {
        match (&options.secrets, &options.secrets_key) {
            (Some(_), Some(_)) => {}
            (None, None) => return Ok(None),
            _ => {
                let advice = "on Kafka, give both --secrets and --secrets-key, the same to every replica";
                return Err(Invalid(advice.into()).into());
            }
        }
    }
    let keys = match &options.secrets_key {
        Some(path) => KeyFile::open(path.clone())?,
        None => KeyFile::created_on_demand(options.data.join("secrets.key")),
    };
    let vault = match &options.secrets {
        Some(location) => Vault::open(location, keys)?,
        None => Vault::in_directory(&options.data.join("secrets").to_string_lossy(), keys),
    };
    Ok(Some(Arc::new(vault)))
}

/// Erases, again and again, the files that a crash has left in the vault, and the attachments of pruned jobs.
pub async fn sweep_regularly(vault: Arc<Vault>, journal: Journal) {
    let mut pruned_at_last_sweep = 0;
    for round in 0u64.. {
        if let Err(error) = vault.sweep(&journal).await {
            tracing::warn!("cannot look for secrets that are left to erase: {error}");
        }
        let pruned = journal.snapshot().progress.jobs_pruned;
        if pruned != pruned_at_last_sweep || round.is_multiple_of(ROUNDS_BETWEEN_IDLE_SWEEPS) {
            match vault.attachments(&journal).sweep().await {
                Ok(()) => pruned_at_last_sweep = pruned,
                Err(error) => tracing::warn!("cannot look for attachments that are left to erase: {error}"),
            }
        }
        tokio::time::sleep(SWEEP_INTERVAL).await;
    }
}
