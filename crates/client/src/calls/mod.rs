//! The methods of [`Client`](crate::Client) that call the server, with one file for each subject.
//!
//! Each method builds a request and sends it with the `call!` macro of `client.rs`, which picks the server and repeats
//! the call while that is away. A method that must not arrive twice passes `send_once`, and says so in its comment.

mod cell;
mod commands;
mod history;
mod job_sets;
mod jobs;
mod named_jobs;
mod nodes;
mod objects;
mod proof;
mod queues;
mod retry_policies;

pub use named_jobs::JobChoice;
