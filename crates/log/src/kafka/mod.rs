//! The log on Kafka, and what all Kafka clients of a cell (one installation of Muster) have in common.
//!
//! For any use of Kafka, start with [`KafkaCluster`], which makes clients from Muster's settings and the operator's
//! [`KafkaSettings`]. [`Topic`] lists a cell's topics, and [`TopicAdmin`] creates and checks them.
//! `sign_in` gets the tokens for brokers that want them.
//!
//! For the journal, start with `backend.rs`, which appends through `producer.rs` and reads through `reader.rs`.
//! `start.rs` drops its oldest records.

mod admin;
mod backend;
mod cluster;
mod creation;
mod errors;
mod flush;
mod offsets;
mod producer;
mod reader;
mod settings;
mod sign_in;
mod start;
mod topic;

pub use admin::TopicAdmin;
pub(crate) use backend::KafkaBackend;
pub use cluster::{KafkaCluster, KafkaConsumer, REQUEST_TIMEOUT, assign};
pub use errors::{ErrorRecorder, has_lost_its_place, no_answer_from};
pub use flush::flush;
pub use offsets::offsets_for_times;
pub use settings::KafkaSettings;
pub use topic::Topic;
