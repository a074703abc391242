//! Messages as JSON or YAML, in the spelling of Kubernetes, of Armada's files and of its REST gateway.
//!
//! Presence is kept both ways, since `runAsUser: 0` and `storageClassName: ""` mean something.

mod keys;
mod read;
mod scalars;
mod schema;
mod write;

pub use keys::{field_named, same_name};
use prost::Name;
use prost_reflect::{FieldDescriptor, MessageDescriptor};
pub use read::{Lenient, Parsed, Tolerated, read_leniently};
pub use schema::Schemas;
pub use write::{WriteError, encoded_to_json, to_json};

const QUANTITY: &str = "k8s.io.apimachinery.pkg.api.resource.Quantity";
const INT_OR_STRING: &str = "k8s.io.apimachinery.pkg.util.intstr.IntOrString";
const TIME: &str = "k8s.io.apimachinery.pkg.apis.meta.v1.Time";
const FIELDS_V1: &str = "k8s.io.apimachinery.pkg.apis.meta.v1.FieldsV1";
const TIMESTAMP: &str = "google.protobuf.Timestamp";
const DURATION: &str = "google.protobuf.Duration";
const NAMES: &str = "muster.v1.Names";

/// How a message is written. Every spelling can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// Enums are names, and times are RFC 3339.
    Muster,
    /// Go's encoding of Armada's structs: enums are numbers, and times are seconds and nanoseconds.
    Armada,
    /// The same in v0.4.26, where times are RFC 3339.
    OlderArmada,
}

pub fn descriptor_of<M: Name>() -> MessageDescriptor {
    crate::descriptors().get_message_by_name(&M::full_name()).expect("every generated message has a descriptor")
}

fn is_kubernetes(message: &MessageDescriptor) -> bool {
    message.package_name().starts_with("k8s.io.")
}

/// Go embeds these structs, so JSON shows their fields in the parent.
fn embedded(field: &FieldDescriptor) -> Option<MessageDescriptor> {
    let listed = matches!(
        field.name(),
        "volumeSource" | "localObjectReference" | "handler" | "ephemeralContainerCommon" | "ingressRuleValue"
    );
    if listed { field.kind().as_message().cloned() } else { None }
}

fn key_of(field: &FieldDescriptor) -> &str {
    if is_kubernetes(field.parent_message()) { field.name() } else { field.json_name() }
}

/// The key under which Go shows all of a message's fields, where it has one.
fn wrapper(message: &MessageDescriptor, spelling: Spelling) -> Option<&'static str> {
    (spelling != Spelling::Muster && message.full_name() == "api.StreamingQueueMessage").then_some("Event")
}
