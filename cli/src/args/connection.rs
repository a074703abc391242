//! The global flags that say which server a client command talks to, and as whom.
//!
//! Flags and environment variables come first. What they leave open is taken from the configuration file of armadactl,
//! which is Armada's command-line client. That file holds *contexts*, each with a server's address and credentials.

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use muster_client::v1::Context;
use muster_client::{Client, Credentials, Security, printable};
use muster_model::files;
use muster_proto::json::Tolerated;

use crate::input::read_file;
use crate::output::print_note;

/// Where a server listens, and where clients look for one, unless they are told otherwise.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:50051";

/// How to reach a server and sign in to it.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct ConnectionArgs {
    /// The server to talk to, or several replicas with commas between them.
    ///
    /// `https://` in front of an address asks for TLS. The default is the server of armadactl's current context, or
    /// else 127.0.0.1:50051. A client command fails at once if no server is there, and keeps trying for a minute if
    /// the server goes away later.
    #[arg(long, global = true, env = "MUSTER_SERVER", value_name = "HOST:PORT")]
    server: Option<String>,
    /// Take the server and the credentials from this context of armadactl's configuration.
    #[arg(long, global = true, env = "MUSTER_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// The configuration file of armadactl, Armada's client, if it is not `~/.armadactl.yaml`.
    #[arg(long, global = true, env = "MUSTER_ARMADACTL_CONFIG", value_name = "FILE")]
    armadactl_config: Option<PathBuf>,
    /// Sign in with the token in this file.
    ///
    /// The file is read again each minute. Without this flag, the variable `MUSTER_TOKEN` signs in, or else
    /// `MUSTER_USER` with `MUSTER_PASSWORD`.
    #[arg(long, global = true, env = "MUSTER_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Use TLS, and trust the certificate authorities in this file instead of the system's.
    #[arg(long, global = true, env = "MUSTER_CA_CERT", value_name = "FILE")]
    pub ca_cert: Option<PathBuf>,
    /// Use TLS, and present this certificate to the server.
    #[arg(long, global = true, env = "MUSTER_CLIENT_CERT", requires = "client_key", value_name = "FILE")]
    client_cert: Option<PathBuf>,
    /// The private key that belongs to --client-cert.
    #[arg(long, global = true, env = "MUSTER_CLIENT_KEY", requires = "client_cert", value_name = "FILE")]
    client_key: Option<PathBuf>,
}

impl ConnectionArgs {
    /// Whether a flag or a variable says which server to talk to.
    pub fn names_server(&self) -> bool {
        self.server.is_some() || self.context.is_some()
    }

    /// Fails at once if no server answers.
    pub async fn connect(&self) -> Result<Client> {
        let (address, security) = self.resolve(self.explicit_credentials()?)?;
        Ok(Client::connect_with(&address, &security).await?)
    }

    /// Returns a client that connects at its first call, for an executor that may start before its server.
    pub fn connect_lazy(&self) -> Result<Client> {
        let (address, security) = self.resolve(self.explicit_credentials()?)?;
        Ok(Client::connect_lazy_with(&address, &security)?)
    }

    /// Connects to a second server, such as the Armada that is imported from. The credentials in flags and variables
    /// are meant for the first server, so the second gets only those of its own context.
    pub async fn connect_to_other(
        &self,
        server: Option<String>,
        context: Option<String>,
        ca_cert: Option<PathBuf>,
    ) -> Result<Client> {
        let second = Self { server, context, ca_cert, client_cert: None, client_key: None, ..self.clone() };
        let (address, security) = second.resolve(None)?;
        Ok(Client::connect_with(&address, &security).await?)
    }

    /// Returns the credentials that flags and environment variables give.
    fn explicit_credentials(&self) -> Result<Option<Credentials>> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        if let Some(file) = &self.token_file {
            return Ok(Some(Credentials::TokenFile(file.clone())));
        }
        if let Some(token) = variable("MUSTER_TOKEN") {
            return Ok(Some(Credentials::Token(token)));
        }
        let Some(user) = variable("MUSTER_USER") else { return Ok(None) };
        let password = variable("MUSTER_PASSWORD").context("MUSTER_USER needs MUSTER_PASSWORD")?;
        Ok(Some(Credentials::Basic { user, password }))
    }

    /// Returns the address to connect to and how to secure the connection, with armadactl's context filling the gaps.
    pub fn resolve(&self, credentials: Option<Credentials>) -> Result<(String, Security)> {
        let mut security = Security::default();
        security.ca_file = self.ca_cert.clone();
        security.identity_files = self.client_cert.clone().zip(self.client_key.clone());
        security.tls = self.ca_cert.is_some() || self.client_cert.is_some();
        security.credentials = credentials;

        let context = match &self.server {
            // The current context's credentials are for its own server. They go to another only if the user names it.
            Some(server) if self.context.is_none() => {
                self.read_context().ok().flatten().filter(|context| server_address(context) == server)
            }
            _ => self.read_context()?,
        };
        let Some(context) = context else {
            return Ok((self.server.clone().unwrap_or_else(|| DEFAULT_ADDRESS.into()), security));
        };
        let address = self.server.clone().unwrap_or_else(|| server_address(&context).into());
        // This is armadactl's own rule for when to use TLS.
        security.tls |= !context.force_no_tls && !address.contains("localhost");
        security.credentials = security.credentials.or_else(|| Credentials::of(context));
        Ok((address, security))
    }

    /// Reads the context that `--context` names, or else the current one. Returns `None` if armadactl has no
    /// configuration.
    fn read_context(&self) -> Result<Option<Context>> {
        let usual_path = || std::env::home_dir().map(|home| home.join(".armadactl.yaml")).filter(|path| path.exists());
        let Some(path) = self.armadactl_config.clone().or_else(usual_path) else {
            if let Some(name) = &self.context {
                bail!("there is no ~/.armadactl.yaml to take context {name:?} from");
            }
            return Ok(None);
        };
        let documents = read_file(&path, files::documents::<Tolerated<Context>>)?;
        let Some(Tolerated(mut top_level, unknown_keys)) = documents.into_iter().next() else { return Ok(None) };
        // The file has keys that only armadactl uses, so only a likely typo is worth a warning.
        for complaint in unknown_keys.iter().filter(|complaint| complaint.contains("did you mean")) {
            print_note(printable(&format!("warning: {}: {complaint}", path.display())));
        }

        let current = Some(&top_level.current_context).filter(|name| !name.is_empty());
        // A file may also have the keys of one context at its top level.
        let Some(name) = self.context.as_ref().or(current) else { return Ok(Some(top_level)) };
        let known_names: Vec<_> = top_level.contexts.keys().cloned().collect();
        match known_names.iter().find(|known| known.eq_ignore_ascii_case(name)) {
            Some(known) => Ok(top_level.contexts.remove(known)),
            None => bail!("{} has no context {name:?}; it has {}", path.display(), known_names.join(", ")),
        }
    }
}

fn server_address(context: &Context) -> &str {
    match context.armada_url.trim_start_matches("dns:///") {
        "" => "localhost:50051",
        url => url,
    }
}
