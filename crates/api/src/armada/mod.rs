//! The services of Armada's protocol, a file and a handler for each. Start with `submit`.
//!
//! Armada is the batch scheduler whose clients Muster serves unchanged, so these handlers keep its codes and its
//! quirks. `Dialect::Older` stands for Armada v0.4.26, which differs from today's in a few answers.

mod binoculars;
mod encoded_stream;
mod events;
mod fleet;
mod job_service;
mod jobs;
mod queues;
mod reports;
mod retry_policies;
mod submit;
mod submit_errors;

pub use binoculars::BinocularsHandler;
pub use events::EventHandler;
pub use fleet::FleetHandler;
pub use job_service::JobServiceHandler;
pub use jobs::{JobsHandler, run_details};
pub use queues::QueueHandler;
pub use reports::SchedulerReportingHandler;
pub use retry_policies::RetryPolicyHandler;
pub use submit::{SubmitServiceHandler, trace_of};
