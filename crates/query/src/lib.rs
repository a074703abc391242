//! Answers the questions that readers ask about jobs. Nothing here writes.
//!
//! The ingester stores what happened, in a form that is cheap to write. This crate turns that into what users see, at
//! the moment when they ask. So the wording of an event or an explanation can change without any change to stored data.
//!
//! Most questions are answered from a [`Snapshot`](muster_ingester::Snapshot), which is a read view of the state:
//!
//! - [`events`] gives a job set's events, to watchers and to the publisher. Start reading there.
//! - [`listing`] lists and counts jobs. It uses [`search`] to find them in the index, by queue, owner, state or node.
//! - [`references`] finds the job or array that somebody has named, and [`named_jobs`] says how far it has come.
//!   [`reruns`] chooses those of its jobs that can run again.
//! - [`spec`] gives one job's full spec, and [`pods`] shows workloads' members as Kubernetes' Pods.
//! - [`explain`] says why a job waits, was placed or was preempted.
//! - `scheduling_units`, [`quotas`] and [`recovery`] give the status of gangs, of quotas and of a recovery.
//! - [`permissions`] and [`client_ids`] are what a submission is checked against before it is written.
//!
//! Questions that reach back to pruned jobs are answered from the index of the past:
//!
//! - [`history`] says who did what to a job, a job set, a queue or a node, with [`diff`] to describe changed settings.
//! - [`past`] has usage reports and exports, and what they share with histories.

pub mod change_plan;
pub mod client_ids;
pub mod diff;
pub mod events;
pub mod explain;
pub mod history;
pub mod listing;
pub mod named_jobs;
pub mod past;
pub mod peers;
pub mod permissions;
pub mod pods;
pub mod quotas;
pub mod receipts;
pub mod recovery;
pub mod references;
pub mod reruns;
pub mod scheduling_units;
pub mod search;
pub mod spec;
