//! The flags that several commands share, and the parsers for the values of flags.
//!
//! A command that asks a server uses [`ConnectionArgs`], and [`AtArgs`] if it can ask about the past. A command that
//! reads the journal itself uses [`StorageArgs`], [`CheckpointArgs`] and [`PeriodArgs`]. One that can do either uses
//! [`PastSourceArgs`].

mod connection;
mod heads;
pub mod moment;
mod past;
mod past_source;
mod storage;
pub mod values;

pub use connection::{ConnectionArgs, DEFAULT_ADDRESS};
pub use heads::{read_heads, read_public_keys};
pub use muster_model::queue::DEFAULT_NAME as DEFAULT_QUEUE;
pub use past::{AtArgs, PeriodArgs};
pub use past_source::PastSourceArgs;
pub use storage::{CheckpointArgs, StorageArgs, read_kafka_settings};
