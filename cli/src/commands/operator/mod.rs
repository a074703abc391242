//! The commands of people who operate a cell, which is one installation of Muster: its queues, settings, nodes, users
//! and health. They talk to a running server.

mod auth;
mod config;
mod demand;
mod doctor;
mod events;
mod import;
mod nodes;
mod queue;
mod queue_tree;
mod recovery;
mod retry_policy;
mod status;
mod top;
mod upgrade;

pub use auth::AuthCommand;
pub use config::ConfigArgs;
pub use demand::DemandArgs;
pub use doctor::DoctorArgs;
pub use events::EventsCommand;
pub use import::ImportCommand;
pub use nodes::NodesArgs;
pub use queue::QueueArgs;
pub use recovery::{JOB_SET_COUNT_COLUMNS, RecoveryArgs};
pub use retry_policy::RetryPolicyCommand;
pub use status::StatusArgs;
pub use top::TopArgs;
pub use upgrade::UpgradeArgs;
