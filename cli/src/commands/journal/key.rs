//! `muster key`, which makes and rotates the keys with which a cell signs its heads, and an auditor their statements.

use std::path::PathBuf;

use anyhow::Result;
use muster_proof::SigningKey;
use serde_json::json;

use crate::output::Printer;

/// Make, show or rotate a key for signing.
///
/// Each of these prints the public key, which is what others need in order to check signatures.
#[derive(clap::Subcommand)]
pub enum KeyCommand {
    /// Write a new private key to a file that only you can read.
    Generate {
        /// The file, which must not exist.
        file: PathBuf,
    },
    /// Print the public key that belongs to a private one.
    Public {
        /// The private key's file.
        file: PathBuf,
    },
    /// Replace a private key by a new one, for which the old one vouches.
    ///
    /// Whoever has the old public key can go on using it. A server reads its key each time that it signs, so it needs no
    /// restart.
    Rotate {
        /// The private key's file. A lone server's is signing.key in its data directory.
        file: PathBuf,
    },
}

impl KeyCommand {
    pub fn run(self, printer: Printer) -> Result<()> {
        let key = match self {
            Self::Generate { file } => SigningKey::create(&file)?,
            Self::Public { file } => SigningKey::read(&file)?,
            Self::Rotate { file } => SigningKey::rotate(&file)?,
        };
        printer.result(key.public_key(), json!({"publicKey": key.public_key().to_string()}))
    }
}
