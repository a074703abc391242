//! Keeps web pages in the user's browser away from a server that trusts whoever can reach it.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, Uri, Version, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

/// Middleware. Its state says whether the server listens on loopback.
pub async fn refuse_foreign_pages(State(on_loopback): State<bool>, request: Request, next: Next) -> Response {
    match refusal(&request, on_loopback) {
        Some(cause) => (StatusCode::FORBIDDEN, cause).into_response(),
        None => next.run(request).await,
    }
}

fn refusal(request: &Request, on_loopback: bool) -> Option<&'static str> {
    let header = |name| request.headers().get(name).map(|value| value.as_bytes());
    let host = request.uri().authority().cloned().or_else(|| Authority::try_from(header(header::HOST)?).ok());
    // A page can have its own name resolve to loopback. Browsers speak no HTTP/2 without TLS, so gRPC clients may use
    // any name.
    if on_loopback && request.version() < Version::HTTP_2 && host.as_ref().is_some_and(|host| !is_loopback(host)) {
        return Some("the Host header must name this machine\n");
    }
    let is_own =
        |origin| Uri::try_from(origin).is_ok_and(|origin| host.is_some() && origin.authority() == host.as_ref());
    (!header(header::ORIGIN).is_none_or(is_own)).then_some("requests from pages of other origins are refused\n")
}

fn is_loopback(authority: &Authority) -> bool {
    let host = authority.host();
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
