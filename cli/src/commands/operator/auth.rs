//! `muster auth`. A server's file of users holds only hashes of passwords and tokens, and these commands make them.

use std::io::IsTerminal;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use muster_auth::{hash_password, hash_token, new_token};
use muster_client::Signer;
use muster_model::files;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::args::ConnectionArgs;
use crate::input::read_file;
use crate::output::Printer;

/// Make credentials for a server's --auth file, or show who you are to a server.
#[derive(clap::Subcommand)]
pub enum AuthCommand {
    /// Print the `passwordHash` for a password.
    ///
    /// On a terminal, the command asks for the password. Otherwise it reads the first line of standard input.
    HashPassword,
    /// Print a new token for its holder, and the hash that goes under `tokenHashes`.
    NewToken,
    /// Show who the server takes you to be, and your global permissions.
    Whoami,
    /// Print the server of armadactl's context and a current `authorization` header, as a line of JSON each second.
    ///
    /// The Python package runs this, so that every way to sign in is written once.
    #[command(hide = true)]
    Credentials {
        /// Print one line, without a header.
        #[arg(long)]
        no_sign_in: bool,
    },
}

impl AuthCommand {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        match self {
            Self::HashPassword => {
                let hash = hash_password(&read_password()?)?;
                printer.result(&hash, json!({"passwordHash": hash}))
            }
            Self::NewToken => {
                let token = new_token();
                printer.fields(&json!({"token": token, "hash": hash_token(&token)}))
            }
            Self::Whoami => {
                let caller = connection.connect().await?.identity().await?;
                printer
                    .fields(&json!({"name": caller.name, "groups": caller.groups, "permissions": caller.permissions}))
            }
            Self::Credentials { no_sign_in } => print_credentials(connection, no_sign_in, printer).await,
        }
    }
}

/// Goes on until nobody reads. A failure is a last line too, for the reader to report as its own.
async fn print_credentials(connection: &ConnectionArgs, no_sign_in: bool, printer: Printer) -> Result<()> {
    let (server, security) = match connection.resolve(None) {
        Ok(resolved) => resolved,
        Err(error) => return printer.line(json!({"error": format!("{error:#}")})),
    };
    let mut line = json!({"server": server, "tls": security.tls, "authorization": null});
    if no_sign_in {
        return printer.line(line);
    }
    // Ctrl-C reaches this process too, just when its reader needs the header to cancel jobs with.
    let _interrupts = signal(SignalKind::interrupt())?;
    let signer = security.credentials.map(Signer::new);
    loop {
        if let Some(signer) = &signer {
            match signer.header().await {
                Ok(header) => line["authorization"] = String::from_utf8_lossy(header.as_bytes()).as_ref().into(),
                Err(failure) => return printer.line(json!({"signInError": failure.message()})),
            }
        }
        printer.line(&line)?;
        tokio::time::sleep(Duration::from_secs(1)).await;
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
