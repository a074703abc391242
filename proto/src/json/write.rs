use base64::prelude::*;
use prost::Name;
use prost_reflect::{DynamicMessage, Kind, MapKey, ReflectMessage, Value};
use serde_json::{Map, Value as Json, json};

use super::{FIELDS_V1, INT_OR_STRING, QUANTITY, TIME, TIMESTAMP, descriptor_of, embedded, is_kubernetes, key_of};

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error("the message is malformed: {0}")]
    Malformed(#[from] prost::DecodeError),
    #[error("{message} has a field numbered {number}, which this release does not know")]
    UnknownField { message: String, number: u32 },
    #[error("a time is out of range: {0}")]
    Time(#[from] jiff::Error),
    #[error("managed fields are not JSON: {0}")]
    ManagedFields(#[from] serde_json::Error),
}

/// Enums are names, times are RFC 3339, and 64-bit integers are numbers.
pub fn to_json<M: Name>(message: &M) -> Result<Json, WriteError> {
    message_to_json(&DynamicMessage::decode(descriptor_of::<M>(), message.encode_to_vec().as_slice())?)
}

fn message_to_json(message: &DynamicMessage) -> Result<Json, WriteError> {
    let descriptor = message.descriptor();
    if let Some(unknown) = message.unknown_fields().next() {
        return Err(WriteError::UnknownField { message: descriptor.name().to_owned(), number: unknown.number() });
    }
    let get = |name| message.get_field_by_name(name).expect("a field of a well-known message");
    Ok(match descriptor.full_name() {
        QUANTITY => json!(get("string").as_str()),
        INT_OR_STRING if get("type").as_i64() == Some(1) => json!(get("strVal").as_str()),
        INT_OR_STRING => json!(get("intVal").as_i32()),
        TIME | FIELDS_V1 if message.fields().next().is_none() => Json::Null,
        TIME | TIMESTAMP => {
            let (seconds, nanos) = (get("seconds").as_i64(), get("nanos").as_i32());
            json!(jiff::Timestamp::new(seconds.unwrap_or(0), nanos.unwrap_or(0))?.to_string())
        }
        FIELDS_V1 => serde_json::from_slice(get("Raw").as_bytes().map_or(&[][..], |raw| raw))?,
        _ => {
            let mut object = Map::new();
            for field in descriptor.fields() {
                // An enum's zero has a name that readers want to see, such as QUEUED.
                let named_zero =
                    matches!(field.kind(), Kind::Enum(_)) && !field.is_list() && !is_kubernetes(&descriptor);
                if !message.has_field(&field) && !named_zero {
                    continue;
                }
                match value_to_json(&field.kind(), &message.get_field(&field))? {
                    Json::Null => {}
                    Json::Object(inner) if embedded(&field).is_some() => object.extend(inner),
                    json => drop(object.insert(key_of(&field).to_owned(), json)),
                }
            }
            Json::Object(object)
        }
    })
}

fn value_to_json(kind: &Kind, value: &Value) -> Result<Json, WriteError> {
    Ok(match value {
        Value::Bool(value) => json!(value),
        Value::I32(value) => json!(value),
        Value::I64(value) => json!(value),
        Value::U32(value) => json!(value),
        Value::U64(value) => json!(value),
        Value::F32(value) => json!(value),
        Value::F64(value) => json!(value),
        Value::String(value) => json!(value),
        Value::Bytes(value) => json!(BASE64_STANDARD.encode(value)),
        Value::EnumNumber(number) => match kind.as_enum().and_then(|values| values.get_value(*number)) {
            Some(value) => json!(value.name()),
            None => json!(number),
        },
        Value::Message(message) => message_to_json(message)?,
        Value::List(items) => items.iter().map(|item| value_to_json(kind, item)).collect::<Result<_, _>>()?,
        Value::Map(entries) => {
            let kind = kind.as_message().expect("a map has entries").map_entry_value_field().kind();
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_by_key(|&(key, _)| key);
            let entries = entries.into_iter().map(|(key, value)| Ok((key_to_text(key), value_to_json(&kind, value)?)));
            Json::Object(entries.collect::<Result<_, WriteError>>()?)
        }
    })
}

fn key_to_text(key: &MapKey) -> String {
    match key {
        MapKey::Bool(key) => key.to_string(),
        MapKey::I32(key) => key.to_string(),
        MapKey::I64(key) => key.to_string(),
        MapKey::U32(key) => key.to_string(),
        MapKey::U64(key) => key.to_string(),
        MapKey::String(key) => key.clone(),
    }
}
