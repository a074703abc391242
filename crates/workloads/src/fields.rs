//! Says for every field of every kind whether Muster honours it, refuses it, or may safely ignore it, and refuses a
//! manifest that sets one of the second sort. The classes are in `fields.yaml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use muster_model::{Invalid, excerpt};
use serde::Deserialize;
use serde_json::Value;

use crate::kinds::ObjectKind;
use crate::warnings::Warnings;
use crate::{keys, schema};

static TABLE: LazyLock<FieldTable> =
    LazyLock::new(|| serde_saphyr::from_str(include_str!("fields.yaml")).expect("a test reads the table"));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FieldTable {
    types: BTreeMap<String, FieldClasses>,
    keys: FieldClasses,
}

/// The fields of one type, or the keys of labels and annotations. The two maps have the reason for each entry.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct FieldClasses {
    honoured: Vec<String>,
    passed_on: Vec<String>,
    harmless: BTreeMap<String, String>,
    refused: BTreeMap<String, String>,
}

impl FieldClasses {
    fn of_type(name: &str) -> Option<&'static Self> {
        let kubernetes_name = name.strip_prefix("k8s.io.").and_then(|rest| rest.rsplit('.').next());
        TABLE.types.get(&kubernetes_name.map_or_else(|| name.to_owned(), |short| format!("k8s.{short}")))
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.honoured.iter().chain(&self.passed_on).chain(self.harmless.keys()).chain(self.refused.keys())
    }

    fn honours(&self, name: &str) -> bool {
        self.honoured.iter().any(|honoured| honoured == name)
    }

    fn require_not_refused(&self, name: &str, path: &str) -> Result<(), Invalid> {
        self.refused.get(name).map_or(Ok(()), |reason| Err(Invalid(format!("{path} is not supported: {reason}"))))
    }
}

/// Fails for the first field, label or annotation of `document` that Muster can neither honour nor ignore.
pub fn refuse_unsupported(kind: &ObjectKind, document: &Value, warnings: &mut Warnings) -> Result<(), Invalid> {
    walk(schema::of_kind(kind), document, "", warnings)
}

fn walk(schema: &'static Value, value: &Value, path: &str, warnings: &mut Warnings) -> Result<(), Invalid> {
    let (type_name, schema) = schema::resolve(schema);
    if let Some(items) = value.as_array() {
        let walk_item = |(index, item)| walk(&schema["items"], item, &format!("{path}[{index}]"), warnings);
        return items.iter().enumerate().try_for_each(walk_item);
    }
    let classes = FieldClasses::of_type(type_name);
    for (name, field) in value.as_object().into_iter().flatten().filter(|(_, field)| is_set(field)) {
        let field_path = format!("{path}{}{}", if path.is_empty() { "" } else { "." }, excerpt(name));
        if path.ends_with("labels") || path.ends_with("annotations") {
            check_key(name, &field_path, warnings)?;
        } else if let Some(classes) = classes {
            classes.require_not_refused(name, &field_path)?;
            if classes.honours(name) {
                walk(&schema["properties"][name], field, &field_path, warnings)?;
            }
        } else if let Some(entry) = schema.get("additionalProperties") {
            walk(entry, field, &field_path, warnings)?;
        }
    }
    Ok(())
}

fn is_set(value: &Value) -> bool {
    !matches!(value, Value::Null) && value.as_array().is_none_or(|items| !items.is_empty()) && value != ""
}

fn check_key(key: &str, path: &str, warnings: &mut Warnings) -> Result<(), Invalid> {
    if key.starts_with(keys::KUEUE_PREFIX) && TABLE.keys.names().all(|known| known != key) {
        warnings.warn(format!("{path} is no label or annotation of Kueue's, and has no effect"));
    }
    TABLE.keys.require_not_refused(key, path)
}
