//! The OAuth flows by which an OpenID Connect provider gives a token.

use std::collections::HashMap;
use std::io::Write;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::*;
use muster_proto::v1::OpenIdSignIn;
use reqwest::Url;
use serde_json::Value as Json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::{Grant, TOKEN_KEPT, failure, kubernetes, web_client, web_failure};
use crate::printable;

/// How long a person may take to sign in.
const PERSON_PATIENCE: Duration = Duration::from_secs(600);
/// A browser opens connections that it never uses.
const REQUEST_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flow {
    /// An authorisation code with PKCE, which the browser brings to a local port.
    Browser,
    Device,
    Password,
    ClientCredentials,
    /// The pod's service account token stands for the client's secret.
    Kubernetes,
}

struct Provider<'a> {
    settings: &'a OpenIdSignIn,
    client: reqwest::Client,
    /// Its discovery document.
    endpoints: Json,
    scope: String,
}

pub async fn sign_in(flow: Flow, settings: &OpenIdSignIn, refresh_token: Option<String>) -> Result<Grant, Status> {
    let provider = Provider::discover(flow, settings).await?;
    let mut answer = Json::Null;
    if let Some(token) = &refresh_token {
        answer = provider.token("refresh_token", &[("refresh_token", token)]).await?;
    }
    if answer["access_token"].is_null() {
        let late = |_| failure("nobody signed in within ten minutes");
        answer = timeout(PERSON_PATIENCE, provider.follow(flow)).await.map_err(late)??;
    }
    let lifetime = answer["expires_in"].as_u64().map_or(TOKEN_KEPT, Duration::from_secs);
    let grant = Grant::new(format!("Bearer {}", text(&answer, "access_token")?), lifetime)?;
    Ok(Grant { refresh_token: answer["refresh_token"].as_str().map(String::from).or(refresh_token), ..grant })
}

/// A field of the provider's answer, or else the error that it gave.
fn text<'a>(answer: &'a Json, name: &str) -> Result<&'a str, Status> {
    answer[name].as_str().ok_or_else(|| match answer["error_description"].as_str().or(answer["error"].as_str()) {
        Some(error) => failure(format_args!("the provider says: {error}")),
        None => failure(format_args!("the provider gave no {name}")),
    })
}

fn tell_person(words: String) {
    let _ = writeln!(std::io::stderr(), "{}", printable(&words));
}

fn random_text() -> Result<String, Status> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).map_err(failure)?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

impl<'a> Provider<'a> {
    async fn discover(flow: Flow, settings: &'a OpenIdSignIn) -> Result<Self, Status> {
        let (client, url) = (web_client().build().map_err(web_failure)?, settings.provider_url.trim_end_matches('/'));
        let ask = client.get(format!("{url}/.well-known/openid-configuration"));
        let endpoints = async { ask.send().await?.error_for_status()?.json().await }.await.map_err(web_failure)?;
        let is_for_person = matches!(flow, Flow::Browser | Flow::Device);
        let implied = (is_for_person && !settings.scopes.iter().any(|scope| scope == "openid")).then_some("openid");
        let scope = settings.scopes.iter().map(String::as_str).chain(implied).collect::<Vec<_>>().join(" ");
        Ok(Self { settings, client, endpoints, scope })
    }

    async fn follow(&self, flow: Flow) -> Result<Json, Status> {
        let (OpenIdSignIn { username, password, .. }, scope) = (self.settings, ("scope", &*self.scope));
        match flow {
            Flow::Browser => self.by_browser().await,
            Flow::Device => self.by_device().await,
            Flow::Password => self.token("password", &[("username", username), ("password", password), scope]).await,
            Flow::ClientCredentials => self.token("client_credentials", &[scope]).await,
            Flow::Kubernetes => {
                let kind = ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
                let assertion = kubernetes::account_file("token")?;
                self.token("kubernetes", &[kind, ("client_assertion", assertion.trim()), scope]).await
            }
        }
    }

    /// A refusal is an answer too.
    async fn post(&self, endpoint: &str, fields: &[(&str, &str)]) -> Result<Json, Status> {
        let client = [("client_id", &*self.settings.client_id), ("client_secret", &self.settings.client_secret)];
        let fields: Vec<_> = fields.iter().chain(&client).filter(|(_, value)| !value.is_empty()).collect();
        let request = self.client.post(text(&self.endpoints, endpoint)?).form(&fields);
        let response = request.send().await.map_err(web_failure)?;
        let response = if response.status().is_server_error() { response.error_for_status() } else { Ok(response) };
        response.map_err(web_failure)?.json().await.map_err(web_failure)
    }

    async fn token(&self, grant: &str, fields: &[(&str, &str)]) -> Result<Json, Status> {
        self.post("token_endpoint", &[&[("grant_type", grant)], fields].concat()).await
    }

    async fn by_device(&self) -> Result<Json, Status> {
        let offer = self.post("device_authorization_endpoint", &[("scope", &self.scope)]).await?;
        let page = text(&offer, "verification_uri_complete").or_else(|_| text(&offer, "verification_uri"))?;
        tell_person(format!("To sign in, open {page} and confirm the code {}", text(&offer, "user_code")?));
        let (code, mut pause) = (text(&offer, "device_code")?, offer["interval"].as_u64().unwrap_or(5).clamp(1, 60));
        loop {
            sleep(Duration::from_secs(pause)).await;
            let answer = self.token("urn:ietf:params:oauth:grant-type:device_code", &[("device_code", code)]).await?;
            match answer["error"].as_str() {
                Some("authorization_pending") => {}
                Some("slow_down") => pause += 5,
                _ => return Ok(answer),
            }
        }
    }

    async fn by_browser(&self) -> Result<Json, Status> {
        let port = u16::try_from(self.settings.local_port).map_err(|_| failure("localPort is not a port"))?;
        let listener = TcpListener::bind(("127.0.0.1", port)).await;
        let listener = listener.map_err(|error| failure(format_args!("cannot listen on port {port}: {error}")))?;
        let back = format!("http://localhost:{}/auth/callback", listener.local_addr().map_err(failure)?.port());
        let (state, verifier) = (random_text()?, random_text()?);
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()));
        let query = [
            ("response_type", "code"),
            ("client_id", &self.settings.client_id),
            ("redirect_uri", &back),
            ("scope", &self.scope),
            ("state", &state),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ];
        let page = Url::parse_with_params(text(&self.endpoints, "authorization_endpoint")?, query).map_err(failure)?;
        tell_person(format!("To sign in, open {page}"));
        let brought = loop {
            match timeout(REQUEST_PATIENCE, receive(listener.accept().await.map_err(failure)?.0)).await {
                Ok(Ok(query)) if query.get("state") == Some(&state) => break Json::from_iter(query),
                _ => {}
            }
        };
        let fields = [("code", text(&brought, "code")?), ("redirect_uri", &back), ("code_verifier", &verifier)];
        self.token("authorization_code", &fields).await
    }
}

/// The query of the browser's request.
async fn receive(mut connection: tokio::net::TcpStream) -> std::io::Result<HashMap<String, String>> {
    let mut lines = BufReader::new((&mut connection).take(64 << 10)).lines();
    let first = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|line| !line.is_empty()) {}
    let page = "HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\nconnection: close\r\n\r\nGo back to your terminal.\n";
    connection.write_all(page.as_bytes()).await?;
    let query = first.split(' ').nth(1).and_then(|target| target.split_once('?')).map_or("", |(_, query)| query);
    Ok(form_urlencoded::parse(query.as_bytes()).into_owned().collect())
}
