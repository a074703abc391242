//! Kubernetes-style objects: what their manifests mean, which jobs a workload needs, and what its status is. Nothing
//! here does I/O or reads a clock. The API and the leader's controller load the state, call this crate, and write the
//! result to the journal.
//!
//! # Terms
//!
//! - An *object* is what a client creates with `kubectl apply` or `muster apply`. [`kinds`] lists the kinds.
//! - A *document* is an object as JSON, and a *manifest* is the part of it that the client writes.
//! - A *workload* is an object that runs pods, such as a Job, a Deployment or a Kubeflow training job. A CronJob, a
//!   JobSet and a TrainJob run theirs through other workloads, which they create and which are their *children*.
//! - A *member* is one pod of a workload. Each member is an ordinary Muster job, and a restart makes a new job.
//! - A *slot* is a workload's place for one member, such as "worker 3". It outlives the jobs that fill it.
//! - A *cluster* in a status is an executor: the agent that runs jobs on one group of nodes.
//!
//! # Where to start
//!
//! 1. [`revision`] turns a client's create, replace, patch or apply into the manifest to store. It uses [`patch`] to
//!    edit the document, and [`manifest`] to check the result. The private module `specs` has each kind's `spec`.
//! 2. [`reconcile`] compares a stored workload with its members, and decides which to start and stop. [`rollup`] adds
//!    up the status from each cluster's part.
//! 3. [`member`] gives one member its own name, labels and environment variables when it is leased or shown.
//! 4. `render`, [`table`] and [`selector`] show and select stored objects for readers.
//!
//! The kinds that run nothing are in [`cluster`] (the configuration), [`quotas`] and [`data`] (Secrets and ConfigMaps).
//! [`schema`] describes each kind's fields, and `fields.yaml` says which of them Muster honours.

pub mod cluster;
mod conditions;
pub mod data;
mod fields;
mod index_set;
mod keys;
pub mod kinds;
mod limits;
pub mod lookup;
pub mod manifest;
pub mod member;
mod names;
pub mod patch;
pub mod quotas;
pub mod reconcile;
pub mod render;
pub mod revision;
pub mod rollup;
pub mod schema;
pub mod selector;
mod specs;
pub mod table;
mod typed_json;
mod warnings;

pub use kinds::ObjectKind;
pub use limits::MAX_MEMBERS;
