//! Pod specs pass through without loss.

use muster_proto::json::{Parsed, to_json};
use muster_proto::{EncodedPod, api, core, descriptors, networking};
use prost::{Message, Name};
use prost_reflect::{DynamicMessage, Kind, MapKey, MessageDescriptor, Value};
use serde_json::json;

fn parse<M: Name + Default>(json: serde_json::Value) -> Result<M, String> {
    serde_json::from_value::<Parsed<M>>(json).map(|parsed| parsed.0).map_err(|error| error.to_string())
}

fn filled(descriptor: &MessageDescriptor) -> DynamicMessage {
    let mut message = DynamicMessage::new(descriptor.clone());
    let fixed = match descriptor.name() {
        "IntOrString" => vec![("type", Value::I64(1)), ("strVal", Value::String("web".into()))],
        "Time" => vec![("seconds", Value::I64(1_700_000_000))],
        "FieldsV1" => vec![("Raw", Value::Bytes(r#"{"f:a":{}}"#.into()))],
        _ => Vec::new(),
    };
    if !fixed.is_empty() {
        fixed.into_iter().for_each(|(name, value)| message.set_field_by_name(name, value));
        return message;
    }
    for field in descriptor.fields() {
        let value = match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                Value::Map([(MapKey::String("key".into()), sample(&entry.map_entry_value_field().kind()))].into())
            }
            kind if field.is_list() => Value::List(vec![sample(&kind)]),
            kind => sample(&kind),
        };
        message.set_field(&field, value);
    }
    message
}

fn sample(kind: &Kind) -> Value {
    match kind {
        Kind::Message(message) => Value::Message(filled(message)),
        Kind::String => Value::String("7".into()),
        Kind::Bytes => Value::Bytes("bytes".into()),
        // Zero and false are the values that a careless converter drops.
        other => Value::default_value(other),
    }
}

fn survives_kubernetes_json<Ours, Theirs>()
where
    Ours: Name + Default + PartialEq + std::fmt::Debug,
    Theirs: serde::Serialize + serde::de::DeserializeOwned,
{
    let descriptor = descriptors().get_message_by_name(&Ours::full_name()).unwrap();
    let original: Ours = filled(&descriptor).transcode_to().unwrap();
    let theirs: Theirs = serde_json::from_value(to_json(&original).unwrap()).unwrap();
    let mut json = serde_json::to_value(theirs).unwrap();
    json.as_object_mut().unwrap().retain(|key, _| key != "apiVersion" && key != "kind");
    assert_eq!(parse::<Ours>(json).unwrap(), original);
}

#[test]
fn every_field_survives_the_trip_through_kubernetes_own_json_types() {
    use k8s_openapi::api as theirs;
    survives_kubernetes_json::<core::PodSpec, theirs::core::v1::PodSpec>();
    survives_kubernetes_json::<core::Service, theirs::core::v1::Service>();
    survives_kubernetes_json::<core::ConfigMap, theirs::core::v1::ConfigMap>();
    survives_kubernetes_json::<networking::Ingress, theirs::networking::v1::Ingress>();
}

#[test]
fn a_misspelt_key_is_named_with_a_suggestion() {
    let error = parse::<core::PodSpec>(json!({"containers": [{"comand": ["ls"]}]})).unwrap_err();
    assert_eq!(error, r#"unknown field "comand" in Container; did you mean "command"?"#);
}

#[test]
fn keys_match_in_any_case_but_only_once() {
    let request: api::JobSubmitRequest = parse(json!({"job_set_id": "a", "Jobs": [{"clientID": "c"}]})).unwrap();
    assert_eq!((request.job_set_id.as_str(), request.job_request_items[0].client_id.as_str()), ("a", "c"));
    let error = parse::<api::JobSubmitRequest>(json!({"jobSetId": "a", "job_set_id": "b"})).unwrap_err();
    assert_eq!(error, "jobSetId is given twice");
}

#[test]
fn fields_of_a_later_kubernetes_survive_decoding_and_patching() {
    let mut container = core::Container { name: Some("main".into()), ..Default::default() }.encode_to_vec();
    prost::encoding::string::encode(900, &"inside".to_owned(), &mut container);
    let mut bytes = core::PodSpec { priority: Some(3), ..Default::default() }.encode_to_vec();
    prost::encoding::bytes::encode(2, &container, &mut bytes);
    prost::encoding::fixed64::encode(901, &u64::from_le_bytes(*b"outside!"), &mut bytes);

    let mut pod = EncodedPod::decode(bytes.as_slice()).unwrap();
    assert_eq!(pod.encode_to_vec(), bytes);
    pod.patch_containers(&[Some(core::Container { image: Some("alpine".into()), ..Default::default() })], &[]);
    pod.patch(&core::PodSpec { hostname: Some("h".into()), ..Default::default() });
    pod.remove_priority();

    let expected = json!({"containers": [{"name": "main", "image": "alpine"}], "hostname": "h"});
    assert_eq!(to_json(&pod.to_pod_spec().unwrap()).unwrap(), expected);
    let text = String::from_utf8_lossy(&pod.encode_to_vec()).into_owned();
    assert!(text.contains("inside") && text.contains("outside!"));
}

#[test]
fn a_truncated_pod_is_an_error() {
    let bytes = core::PodSpec { hostname: Some("host".into()), ..Default::default() }.encode_to_vec();
    assert!(EncodedPod::decode(&bytes[..bytes.len() - 1]).is_err());
}
