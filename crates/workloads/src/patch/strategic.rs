//! Kubernetes' strategic merge patch, which kubectl sends for the kinds that it has built in.
//!
//! It is like JSON Merge Patch, but merges some lists item by item, and keys that start with `$` are directives. The
//! work is kept in proportion to the sizes of the patch and the document, since both come from clients.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use super::list_keys::merge_key;

/// Merges `patch` into `target`.
pub fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(patch) = patch else { return target.clone_from(patch) };
    let mut fields = match target.take() {
        Value::Object(fields) if !discards_target(patch) => fields,
        _ => Map::new(),
    };
    if let Some(Value::Array(kept)) = patch.get("$retainKeys") {
        let kept: HashSet<&str> = kept.iter().filter_map(Value::as_str).collect();
        fields.retain(|name, _| kept.contains(name.as_str()));
    }
    // Fields are deleted in one pass, since each removal by itself would shift all later fields.
    fields.retain(|name, _| name.starts_with('$') || !patch.get(name).is_some_and(is_deletion));
    for (name, value) in patch.iter().filter(|(name, value)| !name.starts_with('$') && !is_deletion(value)) {
        match (value.as_array().and_then(|items| merge_key(name, items)), value) {
            (Some(key), Value::Array(items)) => merge_list(fields.entry(name).or_insert(Value::Null), items, key),
            _ => merge(fields.entry(name).or_insert(Value::Null), value),
        }
    }
    for (name, value) in patch {
        if let Some((directive, list_name)) = name.split_once('/')
            && let Some(listed) = value.as_array()
            && let Some(Value::Array(items)) = fields.get_mut(list_name)
        {
            apply_list_directive(directive, list_name, listed, items);
        }
    }
    *target = Value::Object(fields);
}

fn is_deletion(value: &Value) -> bool {
    value.is_null() || value["$patch"] == "delete"
}

/// Any `$patch` directive other than `merge`, such as `replace`, starts from an empty map.
fn discards_target(patch: &Map<String, Value>) -> bool {
    patch.get("$patch").and_then(Value::as_str).is_some_and(|directive| directive != "merge")
}

/// Carries out the entry `DIRECTIVE/LIST_NAME: listed` of a patch on the `items` of that list.
fn apply_list_directive(directive: &str, list_name: &str, listed: &[Value], items: &mut Vec<Value>) {
    match (directive, merge_key(list_name, listed)) {
        ("$deleteFromPrimitiveList", _) => {
            let unwanted: HashSet<String> = listed.iter().map(Value::to_string).collect();
            items.retain(|item| !unwanted.contains(&item.to_string()));
        }
        ("$setElementOrder", Some(key)) => {
            let positions = positions_by_key(key, listed);
            items.sort_by_cached_key(|item| positions.get(&item[key].to_string()).copied().unwrap_or(usize::MAX));
        }
        _ => {}
    }
}

fn positions_by_key(key: &str, items: &[Value]) -> HashMap<String, usize> {
    items.iter().enumerate().map(|(position, item)| (item[key].to_string(), position)).collect()
}

/// Merges each of `patches` into the item of `target` that has the same value in the field `key`, or else appends it.
fn merge_list(target: &mut Value, patches: &[Value], key: &str) {
    let is_replace_marker = |item: &Value| item["$patch"] == "replace" && item[key].is_null();
    let mut items = match target.take() {
        Value::Array(items) if !patches.iter().any(is_replace_marker) => items,
        _ => Vec::new(),
    };
    // An item is merged into only once, so that a patch may bring two items with one key, such as a TCP and a UDP port.
    let mut positions = positions_by_key(key, &items);
    for patch in patches.iter().filter(|patch| !is_replace_marker(patch)) {
        let position = positions.remove(&patch[key].to_string()).unwrap_or_else(|| {
            items.push(Value::Null);
            items.len() - 1
        });
        if patch["$patch"] == "delete" { items[position] = Value::Null } else { merge(&mut items[position], patch) }
    }
    items.retain(|item| !item.is_null());
    *target = Value::Array(items);
}
