//! Every message that Muster stores or sends, generated from the `.proto` files in `schema/`.
//!
//! Start with `schema/muster/v1/journal.proto`, which lists every kind of record.
//!
//! - [`v1`] has the journal's records and Muster's own services, and [`state`] what a checkpoint holds.
//! - [`api`], [`executorapi`] and their neighbours are the protocol of Armada, the scheduler that Muster can replace.
//! - [`core`] and [`networking`] are Kubernetes' types. Inside our messages a pod stays encoded, as an [`EncodedPod`].
//! - [`json`] reads and writes any message as JSON or YAML.
//!
//! The gRPC clients and servers come with the feature `grpc`, so that crates which only store messages need no tonic.

#[cfg(feature = "grpc")]
mod codec;
mod decoded_size;
mod descriptors;
mod dialect;
mod encoded_fields;
mod encoded_pod;
mod extensions;
mod generated;
pub mod json;
pub mod kubernetes_body;
#[cfg(feature = "grpc")]
pub mod raw;
mod redaction;

pub use decoded_size::{TooHeavy, check_weight};
pub use descriptors::{DESCRIPTOR_SET, SCHEMA_FILES, descriptors};
pub use dialect::Dialect;
pub use encoded_fields::{Field, count_field, fields};
pub use encoded_pod::EncodedPod;
pub use generated::muster::{state, v1};
pub use generated::{api, armadaevents, binoculars, executorapi, jobservice, k8s, schedulerobjects};
pub use k8s::io::api::core::v1 as core;
pub use k8s::io::api::networking::v1 as networking;
pub use k8s::io::apimachinery::pkg::api::resource::Quantity;
pub use k8s::io::apimachinery::pkg::apis::meta::v1 as meta;

/// The largest gRPC message that a server or a client accepts, after decompression.
pub const MAX_MESSAGE_BYTES: usize = 32 << 20;

/// The key of the gRPC metadata that asks for the state at a past position.
pub const AT_POSITION: &str = "muster-at";

/// The key of the gRPC metadata with which a replica that lacks a service still says which format level it knows.
pub const NEWEST_LEVEL_KEY: &str = "muster-newest-level";

/// The key of the gRPC metadata with which a server asks an executor that attaches for its `Inventory` of runs.
pub const RECOVERING_KEY: &str = "muster-recovering";
