//! Turns a request's body in Kubernetes' protobuf encoding into the JSON that a client could have sent instead.
//!
//! `kubectl create` and Go's clients use that encoding for Kubernetes' own kinds. The body names its kind, and
//! Kubernetes' published schema has the rest.

use std::sync::LazyLock;

use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, Value as ProtoValue};
use serde_json::{Value, json};

use crate::decoded_size::{TooHeavy, check_weight};
use crate::json::{Spelling, encoded_to_json};
use crate::k8s::io::apimachinery::pkg::runtime::Unknown;

const MAGIC_BYTES: &[u8] = b"k8s\0";

/// Go encodes a field that is no pointer even if it was never set, and the schema does not say which those are. These
/// are the numbers and flags among them. In any other a zero was meant, as in `backoffLimit` or `runAsUser`.
const UNSET_WHEN_ZERO: &str = "failureThreshold generation globalDefault healthCheckNodePort hostIPC hostNetwork \
    hostPID hostPort initialDelaySeconds minReadySeconds nodePort paused periodSeconds publishNotReadyAddresses \
    readOnly stdin stdinOnce successThreshold timeoutSeconds tty";

/// The only text that means something when it is empty.
const MEANT_WHEN_EMPTY: &str = "storageClassName";

static SCHEMA: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let descriptors: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/kubernetes_bodies.bin"));
    DescriptorPool::decode(descriptors).expect("the build script wrote valid descriptors")
});

/// Why a body has no JSON form.
#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the body is no object in Kubernetes' protobuf encoding")]
    Malformed,
    #[error("the body's kind has no protobuf encoding; send it as JSON or YAML")]
    UnknownKind,
    #[error(transparent)]
    TooHeavy(#[from] TooHeavy),
}

/// Returns the object as JSON, with its `apiVersion` and `kind`.
pub fn to_json(body: &[u8]) -> Result<Value, BodyError> {
    let envelope = body.strip_prefix(MAGIC_BYTES).and_then(|rest| Unknown::decode(rest).ok());
    let Some(Unknown { type_meta: Some(type_meta), raw, .. }) = envelope else { return Err(BodyError::Malformed) };
    let raw = raw.unwrap_or_default();
    let kind = type_meta.kind();
    let (group, version) = type_meta.api_version().split_once('/').unwrap_or(("core", type_meta.api_version()));
    let package = group.trim_end_matches(".k8s.io");
    // Options, such as those of a deletion, claim the group of whatever they are about.
    let names =
        [format!("k8s.io.api.{package}.{version}.{kind}"), format!("k8s.io.apimachinery.pkg.apis.meta.v1.{kind}")];
    let descriptor = names.iter().find_map(|name| SCHEMA.get_message_by_name(name)).ok_or(BodyError::UnknownKind)?;
    check_weight(|| Some(descriptor.clone()), &raw)?;
    let mut message = DynamicMessage::decode(descriptor.clone(), &raw[..]).map_err(|_| BodyError::Malformed)?;
    clear_unset_fields(&mut message);
    let Ok(Value::Object(fields)) = encoded_to_json(descriptor, &message.encode_to_vec(), Spelling::Muster) else {
        return Err(BodyError::Malformed);
    };
    let header = [("apiVersion".into(), json!(type_meta.api_version())), ("kind".into(), json!(kind))];
    Ok(Value::Object(header.into_iter().chain(fields).collect()))
}

fn clear_unset_fields(message: &mut DynamicMessage) {
    let mut unset = Vec::new();
    for (field, value) in message.fields_mut() {
        match value {
            ProtoValue::Message(inner) => clear_unset_fields(inner),
            ProtoValue::List(items) => {
                items.iter_mut().filter_map(ProtoValue::as_message_mut).for_each(clear_unset_fields)
            }
            ProtoValue::String(text) if text.is_empty() && field.name() != MEANT_WHEN_EMPTY => unset.push(field),
            _ if value.is_default_for_field(&field) && UNSET_WHEN_ZERO.split(' ').any(|name| name == field.name()) => {
                unset.push(field);
            }
            _ => {}
        }
    }
    unset.iter().for_each(|field| message.clear_field(field));
}
