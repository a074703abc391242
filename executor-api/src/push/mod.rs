//! Muster's own executor protocol, `muster.v1.Agent`. An executor opens one stream, says once what it has, and from
//! then on only differences travel.
//!
//! Start with [`PushService`], which shows the life of a stream. After the `hello`, three loops run side by side:
//!
//! - `assignments` sends new leases, and stops for the runs that have ended.
//! - `inbound` takes the executor's reports and node updates to the journal.
//! - `keepalive` exchanges keepalives with the executor, and writes its heartbeats.
//!
//! The loops share an `attachment`, which is the stream's place in the registry of executors.

mod assignments;
mod attachment;
mod hello;
mod inbound;
mod keepalive;
mod output_queries;
mod service;

pub(crate) use output_queries::{OUTPUT_TIMEOUT, StreamRequest, ask_executor, no_push_stream};
pub use service::PushService;
