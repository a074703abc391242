use std::io::IsTerminal;
use std::path::Path;

use anyhow::{Result, ensure};
use muster_auth::{hash_password, hash_token, new_token};
use muster_model::files;
use serde_json::json;

use crate::options::read_file;
use crate::output::Output;
use crate::target::Target;

#[derive(clap::Subcommand)]
pub enum Auth {
    /// Ask for a password, or read it from standard input, and print its passwordHash
    HashPassword,
    /// Print a new token for its holder, and the hash that goes under tokenHashes
    NewToken,
    /// Show who the server takes you to be, and your global permissions
    Whoami,
}

impl Auth {
    pub async fn run(self, target: &Target, output: Output) -> Result<()> {
        match self {
            Self::HashPassword => {
                let hash = hash_password(&read_password()?)?;
                output.result(&hash, json!({"passwordHash": hash}))
            }
            Self::NewToken => {
                let token = new_token();
                output.fields(&json!({"token": token, "hash": hash_token(&token)}))
            }
            Self::Whoami => {
                let identity = target.connect().await?.identity().await?;
                output.fields(
                    &json!({"name": identity.name, "groups": identity.groups, "permissions": identity.permissions}),
                )
            }
        }
    }
}

fn read_password() -> Result<String> {
    if std::io::stdin().is_terminal() {
        let password = rpassword::prompt_password("Password: ")?;
        ensure!(password == rpassword::prompt_password("Once more: ")?, "the two differ");
        return Ok(password);
    }
    read_file(Path::new("-"), |bytes| Ok(files::decode(bytes)?.lines().next().unwrap_or_default().to_owned()))
}
