//! The fuzz targets for what parses users' input. Each returns whether the input was accepted, and asserts what must
//! hold if it was, such as that printing and parsing again gives the same.

use muster_model::armada_config::ArmadaConfig;
use muster_model::object::Object;
use muster_model::{
    EventId, JobId, RecordId, RunId, Time, admission, array, config, dependency, files, node, quantity, queue,
};
use muster_proto::EncodedPod;
use muster_proto::api::{JobSubmitRequest, JobSubmitRequestItem, Queue};
use muster_proto::core::PodSpec;
use muster_proto::json::{Parsed, to_json};
use muster_simulator::inputs;
use muster_simulator::inputs::QueueSource;
use muster_workloads::manifest::Manifest;
use muster_workloads::patch::PatchType;
use muster_workloads::revision::{WriteRequest, WriteVerb};
use muster_workloads::selector::Selector;
use muster_workloads::{ObjectKind, revision};
use prost::Message;
use serde_json::{Value, json};

/// Amounts of resources, such as `500m` or `2Gi`.
pub fn quantities(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let Ok(request) = quantity::parse_request(&text) else { return false };
    let Ok(capacity) = quantity::parse_capacity(&text) else { return false };
    assert!(request < 0 || (0..=1).contains(&(request - capacity)), "one rounds up, and the other down");
    assert_eq!(quantity::parse_request(&quantity::format(request)), Ok(request));
    true
}

/// Ids, ranges of arrays, and lists of dependencies.
pub fn names(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let job = text.parse::<JobId>().inspect(|&id| assert_eq!(id.text().parse(), Ok(id)));
    let run = text.parse::<RunId>().inspect(|&id| assert_eq!(id.text().parse(), Ok(id)));
    let event = text.parse::<EventId>().inspect(|&id| assert_eq!(id.text().parse(), Ok(id)));
    let array = array::parse(&text).inspect(|array| {
        let last = array.tasks - 1;
        assert_eq!(array::task_with_index(array, array::index_of(array, last)), Some(last));
    });
    let dependencies = dependency::parse(&text, 0).inspect(|all| {
        let spelt: Vec<_> = all.iter().map(dependency::to_text).collect();
        assert_eq!(dependency::parse(&spelt.join(","), 0).as_ref(), Ok(all));
    });
    job.is_ok() || run.is_ok() || event.is_ok() || array.is_ok() || dependencies.is_ok()
}

/// Kubernetes-style selectors. The first line selects by labels, and the rest by fields.
pub fn selectors(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let (labels, fields) = text.split_once('\n').unwrap_or((&text, ""));
    let Ok(both) = Selector::parse(labels, fields) else { return false };
    let parts = [(labels, ""), ("", fields)].map(|(labels, fields)| Selector::parse(labels, fields).unwrap());
    for labels in [json!({}), json!({"app": "web"}), json!({"app": "db", "tier": ""})] {
        let document = json!({"metadata": {"name": "a", "labels": labels}});
        assert_eq!(both.matches(&document), parts.iter().all(|part| part.matches(&document)));
    }
    true
}

/// The simulator's files of nodes and of jobs.
pub fn traces(input: &[u8]) -> bool {
    let fleet = inputs::read_fleet(input);
    for (_, node) in fleet.iter().flat_map(|fleet| &fleet.nodes) {
        node::check(node).unwrap();
    }
    inputs::read_workload(input, QueueSource::User).is_ok() || fleet.is_ok()
}

/// A pod's spec, as text or as protobuf. One that parses goes on through admission, which validates a submission.
pub fn pods(input: &[u8]) -> bool {
    let from_text = files::parse_one::<PodSpec>(input).map(|pod| {
        let json = to_json(&pod).unwrap();
        let Parsed::<PodSpec>(again) = serde_json::from_value(json.clone()).unwrap();
        assert_eq!(to_json(&again).unwrap(), json);
        EncodedPod::from(&pod)
    });
    let Ok(pod) = from_text.or_else(|_| EncodedPod::decode(input)) else { return false };
    let job_request_items = vec![JobSubmitRequestItem { pod_spec: Some(pod), ..Default::default() }];
    let request = JobSubmitRequest { queue: "a".into(), job_set_id: "set".into(), job_request_items };
    let Ok(mut submit) = admission::admit(request, &config::defaults()) else { return false };
    assert!(submit.shapes[0].requests.values().all(|amount| (0..=quantity::MAX_AMOUNT).contains(amount)));
    let mut pod = submit.specs.remove(0).pod.unwrap();
    let containers = pod.container_counts();
    pod.remove_priority();
    pod.remove_environment_values();
    pod.remove_resources(|name| name == "cpu");
    let pod = pod.to_pod_spec().unwrap();
    assert_eq!((pod.containers.len(), pod.init_containers.len()), containers);
    assert!(pod.containers.iter().flat_map(|container| &container.env).all(|variable| variable.value.is_none()));
    // The pod may have a field that has no JSON form, but must not panic.
    let _ = to_json(&pod);
    true
}

/// A document in JSON, and after it a patch, which is applied in each of the three styles.
pub fn patches(input: &[u8]) -> bool {
    let mut values = serde_json::Deserializer::from_slice(input).into_iter::<Value>();
    let (Some(Ok(document)), Some(Ok(patch))) = (values.next(), values.next()) else { return false };
    let apply = |style: PatchType, document: &Value| {
        let mut patched = document.clone();
        style.apply(&mut patched, &patch).ok().map(|()| patched)
    };
    let merged = apply(PatchType::Merge, &document)
        .inspect(|once| assert_eq!(apply(PatchType::Merge, once).as_ref(), Some(once)));
    [merged, apply(PatchType::Json, &document), apply(PatchType::Strategic, &document)].iter().any(Option::is_some)
}

/// Kubernetes-style manifests of every kind.
pub fn manifests(input: &[u8]) -> bool {
    let documents = files::parse_values(input).unwrap_or_default();
    documents.into_iter().filter_map(apply_twice).count() > 0
}

/// Applying a manifest a second time must not change its spec. Returns `None` if the manifest is refused.
fn apply_twice(body: Value) -> Option<()> {
    let kind = ObjectKind::from_document(&body).ok()?;
    let name = body["metadata"]["name"].as_str()?.to_owned();
    let namespace = if kind.is_namespaced() { "default".into() } else { String::new() };
    let verb = WriteVerb::Apply { force: false };
    let write = WriteRequest { kind, namespace, name, verb, body, manager: "fuzz".into(), is_strict: false };
    let first = write.revise(None).ok()?;
    assert!(first.json.len() <= revision::MAX_MANIFEST_BYTES);
    Manifest::from_stored(kind.stored(), &first.json).unwrap();
    let key = kind.key(&write.namespace, &write.name);
    let stored = Object { manifest: first.json, ..Object::new(key, RecordId(1 << 32), Time(0)) };
    assert!(!write.revise(Some(&stored)).is_ok_and(|second| second.changes_spec));
    Some(())
}

/// A configuration in Muster's format or in that of Armada, another scheduler, or the settings of a queue.
pub fn settings(input: &[u8]) -> bool {
    let own = config::from_file(input).inspect(|settings| {
        let written = config::beyond_defaults(settings).unwrap().to_string();
        assert_eq!(config::from_file(written.as_bytes()).as_ref(), Ok(settings));
    });
    let mut armada = ArmadaConfig::default();
    let translated = armada.add_file(input).and_then(|()| armada.translate());
    let queue = files::parse_one::<Queue>(input).and_then(queue::admit);
    let queue = queue.inspect(|queue| assert_eq!(queue::admit(queue.clone()).as_ref(), Ok(queue)));
    own.is_ok() || translated.is_ok() || queue.is_ok()
}
