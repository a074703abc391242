//! Which server the client commands talk to, and as whom.

use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow, bail};
use muster_client::v1::Context;
use muster_client::{Client, Credentials, Security, printable};
use muster_model::files;
use muster_proto::json::Tolerated;

use crate::options::{DEFAULT_ADDRESS, read_file};
use crate::output::note;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Target {
    /// The server that client commands talk to, or several replicas with commas between them. https:// in front asks for
    /// TLS [default: that of armadactl's current context, or else 127.0.0.1:50051]
    #[arg(long, global = true, env = "MUSTER_SERVER", value_name = "HOST:PORT")]
    server: Option<String>,
    /// Take the server and the credentials from this context of armadactl's
    #[arg(long, global = true, env = "MUSTER_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// [default: ~/.armadactl.yaml]
    #[arg(long, global = true, env = "MUSTER_ARMADACTL_CONFIG", value_name = "FILE")]
    armadactl_config: Option<PathBuf>,
    /// Sign in with the token in this file. MUSTER_TOKEN, or MUSTER_USER with MUSTER_PASSWORD, also sign in
    #[arg(long, global = true, env = "MUSTER_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Use TLS, and trust these authorities instead of the system's
    #[arg(long, global = true, env = "MUSTER_CA_CERT", value_name = "FILE")]
    pub ca_cert: Option<PathBuf>,
    /// Use TLS, and present this certificate
    #[arg(long, global = true, env = "MUSTER_CLIENT_CERT", requires = "client_key", value_name = "FILE")]
    client_cert: Option<PathBuf>,
    /// The key of --client-cert
    #[arg(long, global = true, env = "MUSTER_CLIENT_KEY", requires = "client_cert", value_name = "FILE")]
    client_key: Option<PathBuf>,
}

impl Target {
    pub async fn connect(&self) -> Result<Client> {
        let (address, security) = self.resolve(self.own_credentials()?)?;
        Ok(Client::connect_with(&address, &security).await?)
    }

    pub fn connect_lazy(&self) -> Result<Client> {
        let (address, security) = self.resolve(self.own_credentials()?)?;
        Ok(Client::connect_lazy_with(&address, &security)?)
    }

    /// A second server. It gets no credentials but those of its context.
    pub async fn connect_to_other(
        &self,
        server: Option<String>,
        context: Option<String>,
        ca_cert: Option<PathBuf>,
    ) -> Result<Client> {
        let other = Self { server, context, ca_cert, client_cert: None, client_key: None, ..self.clone() };
        let (address, security) = other.resolve(None)?;
        Ok(Client::connect_with(&address, &security).await?)
    }

    fn own_credentials(&self) -> Result<Option<Credentials>> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        Ok(Some(match (&self.token_file, variable("MUSTER_TOKEN"), variable("MUSTER_USER")) {
            (Some(file), _, _) => Credentials::TokenFile(file.clone()),
            (_, Some(token), _) => Credentials::Token(token),
            (_, _, Some(user)) => Credentials::Basic {
                user,
                password: variable("MUSTER_PASSWORD").context("MUSTER_USER needs MUSTER_PASSWORD")?,
            },
            _ => return Ok(None),
        }))
    }

    fn resolve(&self, credentials: Option<Credentials>) -> Result<(String, Security)> {
        let mut security = Security::default();
        (security.ca_file, security.identity_files) =
            (self.ca_cert.clone(), self.client_cert.clone().zip(self.client_key.clone()));
        (security.tls, security.credentials) = (self.ca_cert.is_some() || self.client_cert.is_some(), credentials);
        // The current context's credentials are for its own server, so they go to no other.
        let is_asked_for = self.context.is_some() || self.armadactl_config.is_some() && self.server.is_none();
        let context = match self.server.as_ref().filter(|_| !is_asked_for) {
            Some(server) => self.read_context().ok().flatten().filter(|context| address_of(context) == server),
            None => self.read_context()?,
        };
        let Some(context) = context else {
            return Ok((self.server.clone().unwrap_or_else(|| DEFAULT_ADDRESS.into()), security));
        };
        let address = self.server.clone().unwrap_or_else(|| address_of(&context).into());
        // This is armadactl's rule.
        security.tls |= !context.force_no_tls && !address.contains("localhost");
        security.credentials = security.credentials.or_else(|| Credentials::of(context));
        Ok((address, security))
    }

    fn read_context(&self) -> Result<Option<Context>> {
        let usual = || std::env::home_dir().map(|home| home.join(".armadactl.yaml")).filter(|file| file.exists());
        let Some(file) = self.armadactl_config.clone().or_else(usual) else {
            self.context
                .iter()
                .try_for_each(|name| bail!("there is no ~/.armadactl.yaml to take context {name:?} from"))?;
            return Ok(None);
        };
        let documents = read_file(&file, files::documents::<Tolerated<Context>>)?;
        let Some(Tolerated(mut whole, unknown)) = documents.into_iter().next() else { return Ok(None) };
        // It has keys that only armadactl uses.
        for complaint in unknown.iter().filter(|complaint| complaint.contains("did you mean")) {
            note(printable(&format!("warning: {}: {complaint}", file.display())));
        }
        let Some(name) = self.context.as_ref().or(Some(&whole.current_context).filter(|name| !name.is_empty())) else {
            return Ok(Some(whole));
        };
        let names: Vec<_> = whole.contexts.keys().cloned().collect();
        let found =
            names.iter().find(|known| known.eq_ignore_ascii_case(name)).and_then(|name| whole.contexts.remove(name));
        found
            .map(Some)
            .ok_or_else(|| anyhow!("{} has no context {name:?}; it has {}", file.display(), names.join(", ")))
    }
}

fn address_of(context: &Context) -> &str {
    match context.armada_url.trim_start_matches("dns:///") {
        "" => "localhost:50051",
        url => url,
    }
}
