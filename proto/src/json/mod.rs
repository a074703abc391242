//! Messages as JSON or YAML, in the spelling of Kubernetes and of Armada's files.
//!
//! Presence is kept both ways, since `runAsUser: 0` and `storageClassName: ""` mean something.

mod read;
mod write;

use prost::Name;
use prost_reflect::{FieldDescriptor, MessageDescriptor};
pub use read::Parsed;
pub use write::{WriteError, to_json};

const QUANTITY: &str = "k8s.io.apimachinery.pkg.api.resource.Quantity";
const INT_OR_STRING: &str = "k8s.io.apimachinery.pkg.util.intstr.IntOrString";
const TIME: &str = "k8s.io.apimachinery.pkg.apis.meta.v1.Time";
const FIELDS_V1: &str = "k8s.io.apimachinery.pkg.apis.meta.v1.FieldsV1";
const TIMESTAMP: &str = "google.protobuf.Timestamp";

/// Whether a file may use this key for one of the message's fields.
pub fn has_field<M: Name>(key: &str) -> bool {
    descriptor_of::<M>().fields().any(|field| read::same_name(field.name(), key))
}

fn descriptor_of<M: Name>() -> MessageDescriptor {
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
