//! A typed client for Muster, the batch scheduler.
//!
//! A *job* is a Kubernetes pod to run once. It is submitted to a *queue*, which decides its share of the machines, as a
//! part of a [`JobSet`], whose events form one stream. This submits a job and follows it to its end:
//!
//! ```no_run
//! use muster_client::{Client, Error, Job, JobSet, unique_id};
//!
//! async fn say_hello() -> Result<(), Error> {
//!     let client = Client::connect("127.0.0.1:50051").await?;
//!     let set = JobSet::new("default", unique_id());
//!     let job = Job::command(["echo", "hello"]).resource("cpu", "100m").resource("memory", "64Mi");
//!     client.submit(&set, [job.client_id(unique_id())]).await?;
//!
//!     let mut watch = client.watch(&set);
//!     while let Some(event) = watch.next().await? {
//!         println!("{event}");
//!         if event.is_final() {
//!             break;
//!         }
//!     }
//!     Ok(())
//! }
//! ```
//!
//! # Where to look
//!
//! - [`Client`] has every call, and says what happens when a server is away.
//! - [`Job`] builds a job, and [`Watch`] gives its [`Event`]s.
//! - [`Security`] and [`Credentials`] set up TLS and signing in.
//! - [`api`], [`v1`] and [`core`] have the generated types of Armada's protocol, of Muster's own, and of Kubernetes.
//!   Armada is the scheduler whose protocol Muster speaks, so calls whose types are in [`api`] work against it too.
//!
//! In the source, `client.rs` has how a call is made, and the folder `calls` has the calls by subject.

#![warn(missing_docs)]

mod backoff;
mod calls;
mod channel;
mod client;
mod credentials;
mod endpoint;
mod error;
mod event;
mod job;
mod job_set;
mod security;
mod servers;
mod text;
mod watch;

pub use calls::JobChoice;
pub use channel::Channel;
pub use client::Client;
pub use credentials::{Credentials, Flow, Signer};
pub use error::Error;
pub use event::{Event, Kind};
pub use job::Job;
pub use job_set::JobSet;
pub use muster_proto::{api, core, v1};
pub use security::Security;
pub use servers::Route;
pub use text::{printable, unique_id};
pub use watch::Watch;
