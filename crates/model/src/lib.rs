//! Muster's vocabulary: the types that all other crates share, with their validation and defaults. Nothing here does
//! I/O. Most messages that are stored or sent are generated from `proto/schema`, and this crate gives them their rules.
//!
//! # What users submit
//!
//! - A **job** is one pod that is to run to completion ([`job::Job`]). It is submitted to a **queue**, which is a
//!   team's share of the machines, and belongs to a **job set**, a name under which jobs are watched and cancelled
//!   together.
//! - A **run** is one attempt at a job, on one node ([`job::Run`]). It begins with a **lease**: the scheduler's
//!   decision that the job may use that node. A job that is retried has several runs.
//! - A **shape** is what placing a job depends on: its requests, its node constraints and its priority class. Many jobs
//!   have the same shape, so each shape is stored once and numbered ([`job::ShapeId`]).
//! - A **subqueue** is the waiting jobs of one queue that have one shape ([`change::Subqueue`]). If the first of them
//!   does not fit, none does, so the scheduler looks only at its front.
//! - A **gang** is a group of jobs that start together or not at all ([`gang`]).
//! - An **object** is a Kubernetes-style manifest, such as a Deployment or a Secret ([`object`]). One that runs pods is
//!   a **workload**, and its pods are jobs.
//!
//! # Where jobs run
//!
//! - A **node** is one machine. An **executor** is the agent that reports a group of nodes and runs jobs on them.
//! - A **pool** is a set of nodes that is shared out among the queues as a whole. The **fleet** is all nodes.
//!
//! # How Muster keeps track
//!
//! - The **journal** is the ordered list of **records** of all that has happened, and is the only source of truth. A
//!   record's [`Position`] is its number in that list.
//! - The **fold** applies the records, in order, to build the **state**. Every replica folds the same records and gets
//!   the same state, so the fold reads no clock and decides no policy.
//! - A **change** is what the fold tells the scheduler that a record did ([`change::Change`]).
//! - A **round** is one pass of the scheduler over the state. Its leases and preemptions become the next record.
//! - A [`Cause`] says why a job or a run ended, as a code that is put into words only when somebody reads it.
//!
//! # Where to start
//!
//! Read [`job`] and then [`change`]. [`admission`] turns a client's request into a record, and [`config`] has the
//! settings. Muster's API is that of the batch scheduler Armada, which is why many names that clients see are Armada's.

pub mod action;
pub mod admission;
pub mod armada_config;
pub mod array;
pub mod backlog;
mod cause;
pub mod change;
pub mod command;
pub mod config;
pub mod dependency;
pub mod devices;
pub mod failure;
pub mod files;
pub mod gang;
mod ids;
mod invalid;
pub mod job;
pub mod job_reference;
pub mod matching;
pub mod network;
pub mod node;
pub mod object;
pub mod priority;
pub mod privacy;
pub mod quantity;
pub mod queue;
pub mod quota;
pub mod rate_limit;
pub mod references;
pub mod resources;
pub mod retry;
pub mod run_options;
pub mod spec;
mod time;
pub mod trace;
pub mod usage;

use std::sync::Arc;

pub use cause::Cause;
pub use ids::{ArrayId, EventId, JobId, RecordId, RunId};
pub use invalid::{Invalid, MAX_NAME_BYTES, check_name, excerpt};
pub use time::Time;

/// A record's number in the journal. The first record is at 1, so 0 stands for the empty journal.
pub type Position = u64;

/// The name of a queue, job set, executor, node or pool. Many jobs share one, so it is cheap to clone.
pub type Name = Arc<str>;
