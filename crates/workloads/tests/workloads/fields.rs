//! Every field of every kind is classed in `fields.yaml` as honoured, refused or harmless.

use std::collections::{BTreeMap, BTreeSet};

use muster_workloads::{ObjectKind, schema};
use serde_json::{Value, json};

use crate::manifests::yaml;

/// The classes of each field, by `TYPE.field`.
type Classes = BTreeMap<String, Vec<String>>;

fn listed_classes() -> Classes {
    let mut listed = Classes::new();
    for (type_name, classes) in yaml(include_str!("../../src/fields.yaml"))["types"].as_object().unwrap() {
        for (class, fields) in classes.as_object().unwrap() {
            let in_list = fields.as_array().into_iter().flatten().map(|field| field.as_str().unwrap());
            for field in in_list.chain(fields.as_object().into_iter().flatten().map(|(field, _)| field.as_str())) {
                listed.entry(format!("{type_name}.{field}")).or_default().push(class.clone());
            }
        }
    }
    listed
}

/// Adds the fields below `schema` to `found`. Only the class `honoured` leaves the fields inside one to be classed.
fn collect_fields(schema: &'static Value, listed: &Classes, found: &mut BTreeSet<String>) {
    let (type_name, schema) = schema::resolve(schema);
    for inner in ["items", "additionalProperties"].into_iter().filter_map(|keyword| schema.get(keyword)) {
        collect_fields(inner, listed, found);
    }
    let prefix = if type_name.starts_with("k8s.io.") { "k8s." } else { "" };
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let label = format!("{prefix}{}.{name}", type_name.rsplit('.').next().unwrap());
        if listed.get(&label).is_some_and(|classes| classes == &["honoured"]) {
            collect_fields(field, listed, found);
        }
        found.insert(label);
    }
}

/// Returns the fields that have not exactly one class, and then those that are listed although no schema has them.
fn faults(schemas: impl Iterator<Item = &'static Value>) -> [Vec<String>; 2] {
    let listed = listed_classes();
    let mut found = BTreeSet::new();
    schemas.for_each(|schema| collect_fields(schema, &listed, &mut found));
    let unclassed = found.iter().filter(|label| listed.get(*label).is_none_or(|classes| classes.len() != 1));
    [unclassed.cloned().collect(), listed.keys().filter(|label| !found.contains(*label)).cloned().collect()]
}

#[test]
fn every_field_of_every_kind_has_one_class_and_the_table_has_no_other_field() {
    let [unclassed, stale] = faults(ObjectKind::all().map(schema::of_kind));
    assert!(unclassed.is_empty() && stale.is_empty(), "without one class: {unclassed:?}\nin no kind: {stale:?}");
}

#[test]
fn a_new_field_is_found() {
    let schema = Box::new(json!({"title": "BatchJobSpec", "properties": {"suspend": {}, "novelty": {}}}));
    assert_eq!(faults([&*Box::leak(schema)].into_iter())[0], ["BatchJobSpec.novelty"]);
}
