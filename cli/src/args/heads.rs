//! Reads the public keys and the signed heads that a command is given.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use muster_proof::{HEADS_DIRECTORY, HeadStore, PublicKey, StoredHeads};

/// Each argument is a key's text or a file. They are not parsed by clap, which would repeat a private key in its error.
pub fn read_public_keys(arguments: &[String]) -> Result<Vec<PublicKey>> {
    arguments.iter().map(|argument| PublicKey::from_argument(argument).context("--key")).collect()
}

/// Reads the heads in the folder that was named, or else those in the data directory, which may have none.
pub async fn read_heads(named: Option<&str>, data: &Path) -> Result<StoredHeads> {
    let location = named.map_or_else(|| data.join(HEADS_DIRECTORY).to_string_lossy().into_owned(), String::from);
    // Opening a store would make its directory, and a reader makes nothing.
    if !location.contains("://") && !Path::new(&location).try_exists().context(location.clone())? {
        ensure!(named.is_none(), "--heads: there is no directory {location}");
        return Ok(StoredHeads { location, ..Default::default() });
    }
    Ok(HeadStore::open(&location)?.read_all().await?)
}
