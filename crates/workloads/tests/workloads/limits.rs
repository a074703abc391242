//! A write costs time and memory in proportion to its size, or is refused.

use muster_workloads::ObjectKind;
use muster_workloads::patch::PatchType;
use muster_workloads::revision::{Rejection, WriteRequest, WriteVerb};
use serde_json::{Value, json};

/// Returns why a write of a new object with this spec is refused, or an empty text if it is accepted.
fn refusal(resource: &str, verb: WriteVerb, spec: Value) -> String {
    let write = WriteRequest {
        kind: ObjectKind::from_resource(resource).unwrap(),
        namespace: "space".into(),
        name: "name".into(),
        verb,
        body: json!({"spec": spec}),
        manager: "test".into(),
        is_strict: true,
    };
    match write.revise(None) {
        Ok(_) => String::new(),
        Err(Rejection::Malformed(cause) | Rejection::Invalid(cause)) => cause.0,
        Err(other) => panic!("{other:?}"),
    }
}

/// Returns a map with so many fields, all with the same value.
fn map_of(fields: u32, value: &Value) -> Value {
    (0..fields).map(|index| (index.to_string(), value.clone())).collect()
}

#[test]
fn many_fields_under_a_long_key_are_refused() {
    let spec = |key: &str| json!({"affinity": {"podGroupAffinity": {"sortRules": {key: map_of(2000, &json!(1))}}}});
    for verb in [WriteVerb::Create, WriteVerb::Apply { force: false }] {
        assert_eq!(refusal("podgroups", verb, spec("short")), "");
        assert!(refusal("podgroups", verb, spec(&"k".repeat(50_000))).contains("too many fields"));
    }
}

#[test]
fn a_jobs_policies_have_kubernetes_limits() {
    let refusal_with = |policy: &str, rule: &Value, count: usize| {
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "alpine"}]});
        let mut spec = json!({"completionMode": "Indexed", "completions": 2, "template": {"spec": pod}});
        spec[policy] = json!({"rules": vec![rule.clone(); count]});
        refusal("jobs", WriteVerb::Create, spec)
    };
    let on_codes =
        |count: usize| json!({"action": "Ignore", "onExitCodes": {"operator": "In", "values": vec![1; count]}});
    for (policy, rule) in [("successPolicy", json!({"succeededCount": 1})), ("podFailurePolicy", on_codes(255))] {
        assert_eq!(refusal_with(policy, &rule, 20), "");
        assert!(refusal_with(policy, &rule, 21).contains("more than 20 rules"));
    }
    assert!(refusal_with("podFailurePolicy", &on_codes(256), 1).contains("more than 255 exit codes"));
}

/// If each removal searched or shifted the other entries, this test would take minutes.
#[test]
fn a_strategic_patch_removes_many_entries_in_one_pass() {
    const COUNT: u32 = 100_000;
    let names: Vec<_> = (1..COUNT).map(|index| index.to_string()).collect();
    let all = map_of(COUNT, &json!(1));
    let mut document = json!({"deleted": all, "retained": all, "list": (0..COUNT).collect::<Value>()});
    let patch = json!({
        "deleted": map_of(COUNT, &Value::Null),
        "retained": {"$retainKeys": names},
        "$deleteFromPrimitiveList/list": (1..COUNT).collect::<Value>(),
    });
    PatchType::Strategic.apply(&mut document, &patch).unwrap();
    assert_eq!((&document["deleted"], &document["list"]), (&json!({}), &json!([0])));
    assert!(document["retained"].as_object().unwrap().keys().eq(&names));
}
