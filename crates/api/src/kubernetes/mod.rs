//! Serves Muster's objects (workloads, secrets, config maps and settings) as a Kubernetes API server would, so that
//! `kubectl` and Kubernetes' client libraries work with them.
//!
//! This folder only translates, and `crate::objects` does the work. `routes` admits a request, `path` and `request`
//! parse it, and `handler` chooses what to do. Start reading there. `discovery` tells clients which kinds exist,
//! `pods` shows the members of workloads as Pods, and `reviews` tells callers what they may do.

mod body;
mod discovery;
mod format;
mod handler;
mod job_selector;
mod openapi;
mod path;
mod pods;
mod request;
mod resources;
mod reviews;
mod routes;
mod scale;
mod watch;

pub use handler::KubernetesHandler;
pub use routes::routes;
