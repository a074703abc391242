//! Converts between JSON and the typed parts of a manifest, and reports the path of whatever is wrong or unknown.

use std::borrow::Cow;

use muster_model::{Invalid, excerpt};
use muster_proto::json::{Schemas, Spelling, Tolerated, descriptor_of, to_json};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_ignored::Path;
use serde_json::Value;

use crate::warnings::Warnings;

/// How much of a path, or of serde's own message, an error quotes.
const MAX_QUOTED_BYTES: usize = 400;

/// One of Kubernetes' protobuf messages in its JSON form, for use as a field of a type that derives serde's traits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProtoJson<M>(pub M);

impl<'de, M: prost::Name + Default> Deserialize<'de> for ProtoJson<M> {
    /// Tolerates unknown keys, because [`read_json`] sees them go by and reports them with their whole paths.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Tolerated::deserialize(deserializer).map(|Tolerated(message, _)| Self(message))
    }
}

impl<M: prost::Name> Serialize for ProtoJson<M> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        to_json(&self.0).map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

impl<M: prost::Name> JsonSchema for ProtoJson<M> {
    fn schema_name() -> Cow<'static, str> {
        M::full_name().into()
    }

    /// The schema is a reference already, to a definition that is named after the message.
    fn inline_schema() -> bool {
        true
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schemas = Schemas { definitions: std::mem::take(generator.definitions_mut()) };
        let reference = schemas.of_message(&descriptor_of::<M>(), Spelling::Muster);
        *generator.definitions_mut() = schemas.definitions;
        reference.try_into().expect("a message's schema is a map")
    }
}

/// Reads `value` as a `T`, and adds its unknown fields to `warnings`. `root` is the path of `value` in its document. A
/// null reads as an empty map, and a field that is null counts as absent.
pub fn read_json<T: DeserializeOwned>(root: &str, value: &Value, warnings: &mut Warnings) -> Result<T, Invalid> {
    let mut value = if value.is_null() { Value::Object(Default::default()) } else { value.clone() };
    drop_nulls(&mut value);
    let mut on_unknown = |path: Path| warnings.unknown_field(format_path(root, &path).trim_start_matches('.').into());
    serde_path_to_error::deserialize(serde_ignored::Deserializer::new(value, &mut on_unknown)).map_err(|error| {
        let path = error.path().to_string();
        let path = if path == "." { String::new() } else { format!(".{path}") };
        let path = format!("{root}{}", shorten(&path));
        plain_error(path.trim_start_matches('.'), &error.inner().to_string())
    })
}

/// Rewords serde's message about the field at `path`, which speaks of Rust's types, for the author of a manifest.
fn plain_error(path: &str, message: &str) -> Invalid {
    if let Some(field) = message.strip_prefix("missing field ") {
        return Invalid(format!("{path}.{} is missing", field.trim_matches('`')).trim_start_matches('.').into());
    }
    if let Some((given, choices)) =
        message.strip_prefix("unknown variant ").and_then(|rest| rest.rsplit_once("`, expected "))
    {
        let choices: Vec<_> = choices.split('`').skip(1).step_by(2).filter(|choice| !choice.is_empty()).collect();
        return Invalid(format!("{path} is {:?}; it must be {}", excerpt(&given[1..]), choices.join(" or ")));
    }
    let mismatch = message.strip_prefix("invalid type: ").or(message.strip_prefix("invalid value: "));
    let Some((found, expected)) = mismatch.and_then(|rest| rest.rsplit_once(", expected ")) else {
        return Invalid(format!("{path}: {}", shorten(message)));
    };
    let found = match found.split_once(' ') {
        Some(("string", text)) => format!("the text {}", excerpt(text)),
        Some(("integer" | "boolean" | "floating", value)) => value.trim_start_matches("point ").replace('`', ""),
        _ if found == "sequence" => "a list".into(),
        _ if found == "map" => "a map".into(),
        _ => "empty".into(),
    };
    let expected = match expected {
        "u16" => "a whole number from 0 to 65535",
        "u32" | "u64" => "a whole number from 0 to 4294967295",
        "i32" | "i64" => "a whole number of at most 9 digits",
        "a boolean" => "true or false",
        "a string" | "string or map" | "map with a single key" => "a text",
        "a sequence" => "a list",
        _ if expected.starts_with("struct ") || expected.starts_with("the fields of ") => "a map",
        _ if expected.starts_with("enum ") || expected.starts_with("variant ") => "a text",
        _ => expected,
    };
    Invalid(format!("{path} is {found}; it must be {expected}"))
}

fn shorten(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_QUOTED_BYTES)]
}

/// Returns `part` as JSON, without its null fields.
pub fn write_json(part: &impl Serialize) -> Result<Value, Invalid> {
    let mut value = serde_json::to_value(part).map_err(|error| Invalid(error.to_string()))?;
    drop_nulls(&mut value);
    Ok(value)
}

/// Removes every field whose value is null, at any depth. Nulls in lists stay.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn format_path(root: &str, path: &Path) -> String {
    match path {
        Path::Root => root.to_owned(),
        Path::Seq { parent, index } => format!("{}[{index}]", format_path(root, parent)),
        Path::Map { parent, key } => format!("{}.{}", format_path(root, parent), excerpt(key)),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => {
            format_path(root, parent)
        }
    }
}

/// Returns how many maps and lists lie around the innermost value.
pub fn nesting_depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(nesting_depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(nesting_depth).max().unwrap_or(0),
        _ => 0,
    }
}
