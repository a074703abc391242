//! Turns one server's address into a connection.

use std::error::Error as _;
use std::net::IpAddr;
use std::time::Duration;

use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use muster_proto::api::submit_client::SubmitClient;
use tokio::time::timeout;
use tonic::transport::{self, Endpoint};

use crate::error::{Error, root_cause};
use crate::security::Security;

/// A server that was paused or cut off closes no connection, so only pings find that out.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A server that takes longer than this to answer the first call is busy, and has not hung up.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// Reads an address, and sets up TLS if the address or `security` asks for it. This does not connect.
pub fn parse(address: &str, security: &Security) -> Result<Endpoint, Error> {
    let default_scheme = if security.tls { "https" } else { "http" };
    let (scheme, authority) = address.split_once("://").unwrap_or((default_scheme, address));
    let endpoint = match Endpoint::from_shared(format!("{scheme}://{authority}")) {
        Ok(endpoint) if scheme == "http" && endpoint.uri().port_u16().is_some() => endpoint,
        Ok(endpoint) if scheme == "https" => endpoint
            .tls_config(security.tls_config()?)
            .map_err(|error| Error::Security(format!("cannot set up TLS: {}", root_cause(&error))))?,
        _ => return Err(Error::Address(address.into())),
    };
    Ok(endpoint
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT))
}

/// Returns a connection that is made at its first call.
pub fn connect_lazy(endpoint: &Endpoint) -> transport::Channel {
    match tunnel_to(endpoint.uri()) {
        Some(tunnel) => endpoint.connect_with_connector_lazy(tunnel),
        None => endpoint.connect_lazy(),
    }
}

/// Returns the way through the proxy that `HTTPS_PROXY` names, unless `NO_PROXY` exempts the server. A connection that
/// has no TLS, or stays on this machine, never takes a proxy.
fn tunnel_to(server: &Uri) -> Option<Tunnel<HttpConnector>> {
    let host = server.host()?.trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    if is_loopback || server.scheme_str() != Some("https") {
        return None;
    }
    let proxy = Matcher::from_env().intercept(server)?;
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let tunnel = Tunnel::new(proxy.uri().clone(), connector);
    Some(match proxy.basic_auth() {
        Some(credentials) => tunnel.with_auth(credentials.clone()),
        None => tunnel,
    })
}

/// Connects, or returns the cause of the failure. A server that wants TLS or a client certificate hangs up only after
/// the connection is made, so this makes a call too.
pub async fn connect_and_probe(endpoint: Endpoint) -> Result<transport::Channel, String> {
    let connection = match tunnel_to(endpoint.uri()) {
        Some(tunnel) => {
            let connected = endpoint.connect_with_connector(tunnel).await;
            connected.map_err(|error| format!("{}, by way of the proxy in HTTPS_PROXY", root_cause(&error)))?
        }
        None => endpoint.connect().await.map_err(|error| root_cause(&error))?,
    };
    let answer = timeout(PROBE_TIMEOUT, SubmitClient::new(connection.clone()).health(())).await;
    // A status that has a source was made by the transport. Any answer of the server's own will do.
    if let Ok(Err(status)) = answer
        && status.source().is_some()
    {
        let has_tls = endpoint.uri().scheme_str() == Some("https");
        let remedy = if has_tls { "a client certificate" } else { "TLS, as with https://" };
        return Err(format!("{}; it may need {remedy}", root_cause(&status)));
    }
    Ok(connection)
}
