//! Decides with which key a replica signs the journal's heads, where it keeps them, and when it signs.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use muster_index::LiveIndex;
use muster_ingester::Journal;
use muster_model::require;
use muster_proof::{HEADS_DIRECTORY, HeadSigner, HeadStore, SigningKey, SigningOccasion};
use tokio::time::{sleep, timeout};

use crate::{Error, ServerOptions};

/// After a failure the next attempt comes no later than this.
const RETRY_PAUSE: Duration = Duration::from_secs(5);

/// How long a replica that stops waits for its last head.
const STOP_PATIENCE: Duration = Duration::from_secs(4);

/// How a replica signs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SigningPlan {
    /// Without a file, a server that stands alone makes its own key.
    pub key_file: Option<PathBuf>,
    /// A directory, or `s3://BUCKET/FOLDER`. The default is in the data directory.
    pub heads: Option<String>,
    pub interval: Duration,
}

impl Default for SigningPlan {
    fn default() -> Self {
        Self { key_file: None, heads: None, interval: Duration::from_secs(60) }
    }
}

/// Replicas on Kafka sign nothing until they are given a key that they all share, since an auditor has only one.
///
/// A flag that names something unusable ends the start. Damage to the server's own key or folder does not, since jobs
/// do not depend on them. It shows in the status instead.
pub fn open(options: &ServerOptions, journal: &Journal, index: &LiveIndex) -> Result<Option<Arc<HeadSigner>>, Error> {
    let plan = &options.signing;
    let key_file = match &plan.key_file {
        Some(path) => SigningKey::read(path).map(|_| path.clone())?,
        None if options.stands_alone() => {
            let path = options.data.join("signing.key");
            if let Err(error) = SigningKey::read_or_create(&path) {
                tracing::warn!("{error}");
            }
            path
        }
        None => {
            require!(plan.heads.is_none(), "on Kafka, --heads needs --signing-key, the same for every replica");
            return Ok(None);
        }
    };
    let store = match &plan.heads {
        Some(location) => HeadStore::open(location).map(|_| location.clone())?,
        None => options.data.join(HEADS_DIRECTORY).to_string_lossy().into_owned(),
    };
    Ok(Some(Arc::new(HeadSigner::new(journal.clone(), index.clone(), key_file, store))))
}

/// Signs at once, and then at each interval. This never returns.
pub async fn sign_regularly(signer: Arc<HeadSigner>, interval: Duration) {
    let mut occasion = SigningOccasion::Start;
    let mut reported = None;
    loop {
        let trouble = signer.sign(occasion).await.err().map(|error| error.to_string());
        if let Some(trouble) = &trouble {
            metrics::counter!("muster_signing_failures_total").increment(1);
            if reported.as_ref() != Some(trouble) {
                tracing::warn!("no head was signed: {trouble}");
            }
            sleep(interval.min(RETRY_PAUSE)).await;
        } else {
            occasion = SigningOccasion::Interval;
            sleep(interval).await;
        }
        reported = trouble;
    }
}

/// A failure here does not make the stop an unclean one, since the next start signs the same records.
pub async fn sign_before_stopping(signer: &HeadSigner) {
    match timeout(STOP_PATIENCE, signer.sign(SigningOccasion::Stop)).await {
        Ok(Ok(_)) => {}
        Ok(Err(error)) => tracing::warn!("no last head was signed: {error}"),
        Err(_) => tracing::warn!("no last head was signed within {} s", STOP_PATIENCE.as_secs()),
    }
}
