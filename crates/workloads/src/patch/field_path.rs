//! Paths to the fields of a document, as Kubernetes' `managedFields` writes them.
//!
//! A path is a list of segments. `f:name` leads to the field `name` of a map, and `k:{"name":"x"}` to the item with
//! that key in a list whose items have keys. Any other list is a single value, with no paths into it.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{Invalid, require};
use serde_json::{Map, Value};

use super::list_keys::merge_key;

/// The segments from the root of a document to one field. In sorted order, a path is followed by all paths below it.
pub type FieldPath = Vec<String>;

/// The limit for all the paths of one document together.
const MAX_PATH_BYTES: usize = 64 << 20;

/// The top-level fields that identify the object.
const UNOWNED_FIELDS: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// The fields of `metadata` that identify the object or that the server sets.
const UNOWNED_METADATA: [&str; 7] =
    ["name", "namespace", "generation", "uid", "resourceVersion", "creationTimestamp", "managedFields"];

/// Returns whether the path ends at an item of a list.
pub fn is_list_item(path: &[String]) -> bool {
    path.last().is_some_and(|segment| segment.starts_with("k:"))
}

/// Returns whether the path ends at the field by which a list's item is known, such as a container's `name`.
pub fn is_item_key(path: &[String]) -> bool {
    matches!(path, [.., item, field] if item.starts_with(&format!("k:{{\"{}\":", &field[2..])))
}

/// Writes a path as kubectl shows it in a conflict, such as `.spec.containers[name="main"].image`.
pub fn format_path(path: &[String]) -> String {
    let format_segment = |segment: &String| match segment.split_at_checked(2).unwrap_or_default() {
        ("k:", key) => format!("[{}]", key.trim_matches(['{', '}']).replacen("\":", "=", 1).replacen('"', "", 1)),
        (_, field) => format!(".{field}"),
    };
    path.iter().map(format_segment).collect()
}

/// Refuses a document whose paths would take too much memory. A path repeats every key above its field, so the paths
/// can take the square of the document's size. A document must pass this before [`ownable_fields`] sees it.
pub fn check_path_sizes(document: &Value) -> Result<(), Invalid> {
    fn total_bytes(value: &Value, path: &mut FieldPath, path_bytes: usize) -> usize {
        let mut total = path_bytes;
        for (segment, child) in children(value, path) {
            let child_path_bytes = path_bytes + size_of::<String>() + segment.len();
            path.push(segment);
            total += total_bytes(child, path, child_path_bytes);
            path.pop();
        }
        total
    }
    let bytes = total_bytes(document, &mut Vec::new(), 0);
    require!(bytes <= MAX_PATH_BYTES, "the manifest has too many fields under long or deep keys");
    Ok(())
}

/// Returns everything in a document that a field manager can own, with its value. That is each innermost field, and
/// each item of a list with keys. An item stands only for its own presence, so its value is given as null.
pub fn ownable_fields(document: &Value) -> BTreeMap<FieldPath, &Value> {
    fn walk<'a>(value: &'a Value, path: &mut FieldPath, found: &mut BTreeMap<FieldPath, &'a Value>) {
        if value.is_null() {
            return;
        }
        let children = children(value, path);
        if is_list_item(path) {
            found.insert(path.clone(), &Value::Null);
        } else if children.is_empty() {
            found.insert(path.clone(), value);
        }
        for (segment, child) in children {
            path.push(segment);
            walk(child, path, found);
            path.pop();
        }
    }
    let mut found = BTreeMap::new();
    walk(document, &mut Vec::new(), &mut found);
    found.retain(|path, _| match path.as_slice() {
        [first, second, ..] if first == "f:metadata" => !UNOWNED_METADATA.contains(&&second[2..]),
        [first, ..] => !UNOWNED_FIELDS.contains(&&first[2..]),
        [] => false,
    });
    found
}

/// Removes the fields that `is_unwanted` picks, and each map or list that is left empty by that.
pub fn remove_fields(document: &mut Value, is_unwanted: impl Fn(&FieldPath) -> bool) {
    /// Returns whether `value` itself is to be removed.
    fn prune(value: &mut Value, path: &mut FieldPath, is_unwanted: &impl Fn(&FieldPath) -> bool) -> bool {
        if is_unwanted(path) {
            return true;
        }
        let segments = value.as_array().and_then(|items| item_segments(path, items));
        let mut stays = |segment: String, child: &mut Value| {
            path.push(segment);
            let is_removed = prune(child, path, is_unwanted);
            path.pop();
            !is_removed
        };
        match (value, segments) {
            (Value::Object(fields), _) if !fields.is_empty() => {
                fields.retain(|name, field| stays(format!("f:{name}"), field));
                fields.is_empty()
            }
            (Value::Array(items), Some(segments)) => {
                let mut segments = segments.into_iter();
                items.retain_mut(|item| stays(segments.next().unwrap_or_default(), item));
                items.is_empty()
            }
            _ => false,
        }
    }
    prune(document, &mut Vec::new(), &is_unwanted);
}

/// Returns the values directly inside the `value` at `path`, each with the segment that leads to it.
fn children<'a>(value: &'a Value, path: &[String]) -> Vec<(String, &'a Value)> {
    match value {
        Value::Object(fields) => fields.iter().map(|(name, field)| (format!("f:{name}"), field)).collect(),
        Value::Array(items) => item_segments(path, items).into_iter().flatten().zip(items).collect(),
        _ => Vec::new(),
    }
}

/// Returns the segment for each item of the list at `path`, if the items all have keys and those differ.
fn item_segments(path: &[String], items: &[Value]) -> Option<Vec<String>> {
    let key = merge_key(path.last()?.strip_prefix("f:")?, items)?;
    let segment =
        |item: &Value| Some(format!("k:{}", Value::Object(Map::from_iter([(key.into(), item.get(key)?.clone())]))));
    let segments: Vec<_> = items.iter().map(segment).collect::<Option<_>>()?;
    (BTreeSet::from_iter(&segments).len() == segments.len()).then_some(segments)
}
