//! The JSON Schema of each kind, made from the types that read it. `kubectl explain` shows these, and `fields` walks
//! them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use muster_proto::core::{ConfigMap, NamespaceSpec, PersistentVolumeClaimSpec, PodSpec, Secret, ServiceSpec};
use muster_proto::meta::ObjectMeta;
use muster_proto::v1::quota_change::Kind as QuotaKind;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::kinds::{Framework, KindFamily, ObjectKind};
use crate::specs::cluster::ClusterSpec;
use crate::specs::companions::ServiceAccountFields;
use crate::specs::cron_job::CronJobSpec;
use crate::specs::deployment::DeploymentSpec;
use crate::specs::job::BatchJobSpec;
use crate::specs::job_set::JobSetSpec;
use crate::specs::kueue_workload::KueueWorkloadSpec;
use crate::specs::pod_group::PodGroupSpec;
use crate::specs::priority_class::PriorityClassFields;
use crate::specs::quotas::{ClusterQueue, Cohort, LocalQueueSpec, ResourceFlavor, Topology};
use crate::specs::trainer::{RuntimeSpec, TrainJobSpec};
use crate::specs::training::{FrameworkProfile, ReplicaSpec, TrainingOptions};
use crate::typed_json::ProtoJson;

const REFERENCE_PREFIX: &str = "#/definitions/";

struct KindSchemas {
    by_resource: BTreeMap<&'static str, Value>,
    definitions: Map<String, Value>,
}

static SCHEMAS: LazyLock<KindSchemas> = LazyLock::new(|| {
    let mut generator = SchemaSettings::draft07().into_generator();
    let mut by_resource: BTreeMap<_, _> =
        ObjectKind::all().map(|kind| (kind.resource, root(kind, &mut generator))).collect();
    let mut definitions = generator.take_definitions(false);
    by_resource.values_mut().chain(definitions.values_mut()).for_each(simplify);
    KindSchemas { by_resource, definitions }
});

/// Returns the schema of a whole object in the version in which its kind is stored. It refers to [`definitions`].
pub fn of_kind(kind: &ObjectKind) -> &'static Value {
    &SCHEMAS.by_resource[kind.resource]
}

/// Returns the schemas that others refer to as `#/definitions/NAME`.
pub fn definitions() -> &'static Map<String, Value> {
    &SCHEMAS.definitions
}

/// Follows a reference, and returns the name of the type with its schema. The name is empty if the type has none.
pub fn resolve(schema: &'static Value) -> (&'static str, &'static Value) {
    match referenced_name(schema) {
        Some(name) => (name, &definitions()[name]),
        None => (schema["title"].as_str().unwrap_or_default(), schema),
    }
}

fn referenced_name(schema: &Value) -> Option<&str> {
    schema["$ref"].as_str()?.strip_prefix(REFERENCE_PREFIX)
}

fn root(kind: &ObjectKind, generator: &mut SchemaGenerator) -> Value {
    use KindFamily as Family;
    let own = match kind.family {
        Family::Job => with_spec::<BatchJobSpec>(generator),
        Family::Deployment => with_spec::<DeploymentSpec>(generator),
        Family::Pod => with_spec::<ProtoJson<PodSpec>>(generator),
        Family::PodGroup => with_spec::<PodGroupSpec>(generator),
        Family::Training(framework) => json!({"spec": training_spec(framework, generator)}),
        Family::CronJob => with_spec::<CronJobSpec>(generator),
        Family::JobSet => with_spec::<JobSetSpec>(generator),
        Family::TrainJob => with_spec::<TrainJobSpec>(generator),
        Family::KueueWorkload => with_spec::<KueueWorkloadSpec>(generator),
        Family::Cluster => with_spec::<ClusterSpec>(generator),
        Family::Quota(QuotaKind::Flavor) => with_spec::<ResourceFlavor>(generator),
        Family::Quota(QuotaKind::Topology) => with_spec::<Topology>(generator),
        Family::Quota(QuotaKind::Cohort) => with_spec::<Cohort>(generator),
        Family::Quota(QuotaKind::Queue) => with_spec::<ClusterQueue>(generator),
        Family::LocalQueue => with_spec::<LocalQueueSpec>(generator),
        Family::PriorityClass | Family::WorkloadPriorityClass => properties::<PriorityClassFields>(generator),
        Family::TrainingRuntime | Family::ClusterTrainingRuntime => with_spec::<RuntimeSpec>(generator),
        Family::Namespace => with_spec::<ProtoJson<NamespaceSpec>>(generator),
        Family::Secret => properties::<ProtoJson<Secret>>(generator),
        Family::ConfigMap => properties::<ProtoJson<ConfigMap>>(generator),
        Family::Service => with_spec::<ProtoJson<ServiceSpec>>(generator),
        Family::ServiceAccount => properties::<ServiceAccountFields>(generator),
        Family::VolumeClaim => with_spec::<ProtoJson<PersistentVolumeClaimSpec>>(generator),
    };
    let metadata = generator.subschema_for::<ProtoJson<ObjectMeta>>();
    let mut fields = json!({"apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": metadata});
    for &field in kind.top_level_fields() {
        let status = || json!({"type": "object", "description": "What Muster reports of the object."});
        fields[field] = own.get(field).cloned().unwrap_or_else(status);
    }
    json!({"title": "Object", "type": "object", "properties": fields})
}

fn with_spec<T: JsonSchema>(generator: &mut SchemaGenerator) -> Value {
    json!({"spec": generator.subschema_for::<T>()})
}

fn properties<T: JsonSchema>(generator: &mut SchemaGenerator) -> Value {
    let reference = generator.subschema_for::<T>().to_value();
    generator.definitions()[referenced_name(&reference).expect("a struct has a definition")]["properties"].clone()
}

/// All kinds of training job share one type, of which each has only some fields.
fn training_spec(framework: Framework, generator: &mut SchemaGenerator) -> Value {
    let profile = FrameworkProfile::new(framework);
    let options = properties::<TrainingOptions>(generator);
    let mut fields = json!({profile.replica_specs_field: generator.subschema_for::<BTreeMap<String, ReplicaSpec>>()});
    for &field in ["runPolicy"].iter().chain(profile.extra_fields) {
        fields[field] = options[field].clone();
    }
    json!({"title": "TrainingJobSpec", "type": "object", "properties": fields})
}

/// Reduces a schema to the forms that Kubernetes' own have: a field is optional without being nullable, and a choice
/// of words is one `enum`.
fn simplify(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut().filter(|keywords| keywords.keys().any(|key| key != "default")) else {
        // This is how Kubernetes says that any value will do. `kubectl explain` fails on an empty schema.
        *schema = json!({"x-kubernetes-preserve-unknown-fields": true});
        return;
    };
    keywords.shift_remove("default");
    if let Some(Value::Array(choices)) = keywords.shift_remove("anyOf") {
        keywords.extend(choices.first().and_then(Value::as_object).cloned().unwrap_or_default());
    }
    if let Some(Value::Array(choices)) = keywords.shift_remove("oneOf") {
        let words_of =
            |choice: &Value| choice["enum"].as_array().cloned().unwrap_or_else(|| vec![choice["const"].clone()]);
        keywords.insert("type".into(), "string".into());
        keywords.insert("enum".into(), choices.iter().flat_map(words_of).collect());
    }
    if let Some(first) = keywords.get("type").and_then(|types| types.get(0)).cloned() {
        keywords.insert("type".into(), first);
    }
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(simplify),
            ("items" | "additionalProperties", value) => simplify(value),
            _ => {}
        }
    }
}
