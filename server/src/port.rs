//! The one port: gRPC, `/health` and `/metrics`.

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::service::{Routes, RoutesBuilder};
use tonic::transport::server::TcpIncoming;

use crate::Error;

/// How long calls in progress may go on after shutdown begins.
const DRAIN: Duration = Duration::from_secs(2);

/// Histograms keep every sample until this is done.
const METRICS_UPKEEP: Duration = Duration::from_secs(10);

/// The process has one recorder, whatever number of servers it runs.
pub fn metrics() -> &'static PrometheusHandle {
    static HANDLE: LazyLock<PrometheusHandle> = LazyLock::new(|| {
        let seconds = [0.0001, 0.001, 0.01, 0.1, 1.0, 10.0];
        let recorder = PrometheusBuilder::new().set_buckets(&seconds).expect("there are buckets").build_recorder();
        let handle = recorder.handle();
        if metrics::set_global_recorder(recorder).is_err() {
            tracing::warn!("this process already has a metrics recorder, so /metrics stays empty");
        }
        handle
    });
    &HANDLE
}

pub async fn serve(
    listener: TcpListener,
    address: SocketAddr,
    mut services: RoutesBuilder,
    metrics: &'static PrometheusHandle,
    shutdown: CancellationToken,
) -> Result<(), Error> {
    let (_reporter, health) = tonic_health::server::health_reporter();
    services.add_service(health);
    let router = (services.routes().into_axum_router())
        .route("/health", get(async || StatusCode::NO_CONTENT))
        .route("/metrics", get(async || metrics.render()))
        .fallback(unknown_path)
        .layer(axum::middleware::from_fn_with_state(address.ip().is_loopback(), muster_api::refuse_foreign_pages));
    let serving = tonic::transport::Server::builder()
        .accept_http1(true)
        .max_concurrent_streams(None)
        .http2_keepalive_interval(Some(Duration::from_secs(30)))
        .add_routes(Routes::from(router))
        .serve_with_incoming_shutdown(TcpIncoming::from(listener).with_nodelay(Some(true)), shutdown.cancelled());
    let keep_up = async {
        while tokio::time::timeout(METRICS_UPKEEP, shutdown.cancelled()).await.is_err() {
            metrics.run_upkeep();
        }
        tokio::time::sleep(DRAIN).await;
    };
    tokio::select! {
        served = serving => Ok(served?),
        () = keep_up => Ok(()),
    }
}

async fn unknown_path(request: axum::extract::Request) -> Response {
    let content_type = request.headers().get(header::CONTENT_TYPE);
    if content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc")) {
        tonic::Status::unimplemented("this server does not have that service").into_http()
    } else {
        (StatusCode::NOT_FOUND, "not found\n").into_response()
    }
}
