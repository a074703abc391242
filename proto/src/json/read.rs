use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

use base64::prelude::*;
use prost::{Message, Name};
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, Value};
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value as Json;

use super::{FIELDS_V1, INT_OR_STRING, QUANTITY, TIME, TIMESTAMP, descriptor_of, embedded, key_of};

/// A message read by any self-describing serde format.
///
/// Keys match in any letter case, with or without underscores. An unknown or repeated key is an error, except that
/// keys starting with `x-` are passed over, since they give YAML anchors a home. The schema drives the parser, so a
/// YAML scalar such as `1.10` stays the text it was wherever text is expected.
#[derive(Debug)]
pub struct Parsed<M>(pub M);

impl<'de, M: Name + Default> Deserialize<'de> for Parsed<M> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let message = deserializer.deserialize_map(Fields(descriptor_of::<M>()))?;
        M::decode(message.encode_to_vec().as_slice()).map(Self).map_err(de::Error::custom)
    }
}

struct Fields(MessageDescriptor);

impl<'de> Visitor<'de> for Fields {
    type Value = DynamicMessage;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "the fields of a {}", self.0.name())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<DynamicMessage, A::Error> {
        let mut message = DynamicMessage::new(self.0.clone());
        let mut seen = Vec::new();
        while let Some(place) = entries.next_key_seed(Key(&self.0))? {
            let Some(Place { within, field }) = place else {
                entries.next_value::<IgnoredAny>()?;
                continue;
            };
            if seen.contains(&field) {
                return Err(de::Error::custom(format!("{} is given twice", key_of(&field))));
            }
            if let Some(value) = entries.next_value_seed(Nullable(&field))? {
                let holder = match &within {
                    Some(outer) => message.get_field_mut(outer).as_message_mut().expect("an embedded message"),
                    None => &mut message,
                };
                holder.set_field(&field, value);
            }
            seen.push(field);
        }
        Ok(message)
    }
}

/// Where a key's value goes: a field of the message, or of a struct that Go embeds in it.
struct Place {
    within: Option<FieldDescriptor>,
    field: FieldDescriptor,
}

fn places(message: &MessageDescriptor) -> impl Iterator<Item = Place> {
    message.fields().flat_map(|field| {
        let inner: Vec<_> = embedded(&field).map_or_else(Vec::new, |inner| inner.fields().collect());
        let own = inner.is_empty().then(|| Place { within: None, field: field.clone() });
        own.into_iter().chain(inner.into_iter().map(move |inner| Place { within: Some(field.clone()), field: inner }))
    })
}

pub(super) fn same_name(left: &str, right: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(|&byte| byte != b'_').map(|byte| byte.to_ascii_lowercase())
    }
    letters(left).eq(letters(right))
}

struct Key<'a>(&'a MessageDescriptor);

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = Option<Place>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        let key = String::deserialize(deserializer)?;
        // armadactl's files wrap these messages slightly differently from the API.
        let wanted = match self.0.full_name() {
            "api.JobSubmitRequest" if same_name(&key, "jobs") => "job_request_items",
            "api.Queue" | "api.RetryPolicy" if same_name(&key, "apiVersion") || same_name(&key, "kind") => {
                return Ok(None);
            }
            _ if key.starts_with("x-") => return Ok(None),
            _ => &key,
        };
        if let Some(place) = places(self.0).find(|place| same_name(place.field.name(), wanted)) {
            return Ok(Some(place));
        }
        let likeness = |name: &str| strsim::jaro_winkler(&name.to_lowercase(), &key.to_lowercase());
        let nearest = places(self.0)
            .map(|place| key_of(&place.field).to_owned())
            .filter(|name| likeness(name) > 0.8)
            .max_by(|left, right| likeness(left).total_cmp(&likeness(right)));
        let hint = nearest.map(|name| format!("; did you mean {name:?}?")).unwrap_or_default();
        Err(de::Error::custom(format!("unknown field {key:?} in {}{hint}", self.0.name())))
    }
}

/// A field's value, where null means absent.
struct Nullable<'a>(&'a FieldDescriptor);

impl<'de> DeserializeSeed<'de> for Nullable<'_> {
    type Value = Option<Value>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for Nullable<'_> {
    type Value = Option<Value>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "a value for {}", key_of(self.0))
    }

    fn visit_none<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        if self.0.is_map() {
            deserializer.deserialize_map(Collection(self.0)).map(Some)
        } else if self.0.is_list() {
            deserializer.deserialize_seq(Collection(self.0)).map(Some)
        } else {
            Single(&self.0.kind()).deserialize(deserializer).map(Some)
        }
    }
}

struct Collection<'a>(&'a FieldDescriptor);

impl<'de> Visitor<'de> for Collection<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "a {} for {}", if self.0.is_map() { "map" } else { "list" }, key_of(self.0))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let kind = self.0.kind();
        let items = std::iter::from_fn(|| items.next_element_seed(Single(&kind)).transpose());
        items.collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let kind = self.0.kind();
        let Some(entry) = kind.as_message().filter(|entry| entry.is_map_entry()) else {
            return Err(de::Error::invalid_type(de::Unexpected::Map, &self));
        };
        let mut map = HashMap::new();
        while let Some(text) = entries.next_key::<String>()? {
            let key = match entry.map_entry_key_field().kind() {
                Kind::Int32 => MapKey::I32(text.parse().map_err(de::Error::custom)?),
                _ => MapKey::String(text),
            };
            map.insert(key, entries.next_value_seed(Single(&entry.map_entry_value_field().kind()))?);
        }
        Ok(Value::Map(map))
    }
}

struct Single<'a>(&'a Kind);

impl<'de> DeserializeSeed<'de> for Single<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Value, D::Error> {
        Ok(match self.0 {
            Kind::Bool => Value::Bool(bool::deserialize(input)?),
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Value::I32(number(input)?),
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => Value::I64(number(input)?),
            Kind::Uint32 | Kind::Fixed32 => Value::U32(number(input)?),
            Kind::Uint64 | Kind::Fixed64 => Value::U64(number(input)?),
            Kind::Float => Value::F32(number(input)?),
            Kind::Double => Value::F64(number(input)?),
            Kind::String => Value::String(String::deserialize(input)?),
            Kind::Bytes => {
                Value::Bytes(BASE64_STANDARD.decode(String::deserialize(input)?).map_err(de::Error::custom)?.into())
            }
            Kind::Enum(values) => {
                let given = Json::deserialize(input)?;
                // A name may leave out the prefix that repeats its enum's, as in "Retry" for RETRY_ACTION_RETRY.
                let known = values.values().find(|value| {
                    given.as_i64() == Some(value.number().into())
                        || given.as_str().is_some_and(|name| {
                            same_name(name, value.name())
                                || same_name(&format!("{}{name}", values.name()), value.name())
                        })
                });
                let known = known.ok_or_else(|| {
                    let names: Vec<_> = values.values().map(|value| value.name().to_owned()).collect();
                    de::Error::custom(format!("{given} is not one of {}", names.join(", ")))
                })?;
                Value::EnumNumber(known.number())
            }
            Kind::Message(message) => Value::Message(match message.full_name() {
                QUANTITY | INT_OR_STRING | TIME | TIMESTAMP | FIELDS_V1 => {
                    scalar_message(message, Json::deserialize(input)?).map_err(de::Error::custom)?
                }
                _ => input.deserialize_map(Fields(message.clone()))?,
            }),
        })
    }
}

/// A number may be in quotes, as protobuf's own JSON writes 64-bit integers.
fn number<'de, D: Deserializer<'de>, N: FromStr>(input: D) -> Result<N, D::Error> {
    let (text, kind) = (input.deserialize_any(NumberText)?, std::any::type_name::<N>());
    text.trim().parse().map_err(|_| match kind.as_bytes()[0] {
        b'f' => de::Error::custom(format!("{text} is not a number")),
        b'u' => de::Error::custom(format!("{text} is not a whole number from 0 that fits {} bits", &kind[1..])),
        _ => de::Error::custom(format!("{text} is not a whole number that fits {} bits", &kind[1..])),
    })
}

struct NumberText;

macro_rules! visit_as_text {
    ($($visit:ident: $kind:ty),*) => {$(
        fn $visit<E>(self, value: $kind) -> Result<String, E> {
            Ok(value.to_string())
        }
    )*};
}

impl Visitor<'_> for NumberText {
    type Value = String;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a number")
    }

    visit_as_text!(visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64, visit_str: &str);
}

/// One of the messages that JSON shows as something other than their fields.
fn scalar_message(descriptor: &MessageDescriptor, given: Json) -> Result<DynamicMessage, String> {
    let fields = match (descriptor.full_name(), given) {
        (QUANTITY, Json::Number(number)) => vec![("string", Value::String(number.to_string()))],
        (QUANTITY, Json::String(text)) => vec![("string", Value::String(text))],
        (INT_OR_STRING, Json::String(text)) => vec![("type", Value::I64(1)), ("strVal", Value::String(text))],
        (INT_OR_STRING, number @ Json::Number(_)) => {
            let number = i32::deserialize(number).map_err(|error| error.to_string())?;
            vec![("type", Value::I64(0)), ("intVal", Value::I32(number))]
        }
        (TIME | TIMESTAMP, Json::String(text)) => {
            let time: jiff::Timestamp = text.parse().map_err(|error| format!("{text:?} is not a time: {error}"))?;
            let nanos = Some(time.subsec_nanosecond()).filter(|&nanos| nanos != 0);
            let nanos = nanos.map(|nanos| ("nanos", Value::I32(nanos)));
            [("seconds", Value::I64(time.as_second()))].into_iter().chain(nanos).collect()
        }
        (FIELDS_V1, json) => vec![("Raw", Value::Bytes(json.to_string().into()))],
        (_, other) => return Err(format!("{other} is not a valid {}", descriptor.name())),
    };
    let mut message = DynamicMessage::new(descriptor.clone());
    for (name, value) in fields {
        message.set_field_by_name(name, value);
    }
    Ok(message)
}
