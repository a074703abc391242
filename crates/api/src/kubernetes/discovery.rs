//! The discovery documents, from which a Kubernetes client learns the server's version, API groups and resources. They
//! are all made from the table of kinds in `muster-workloads`.

use muster_workloads::kinds::{KINDS, KindFamily};
use serde_json::{Value, json};

use super::resources::{REVIEWS, verbs_of};

/// The release of Kubernetes whose pods Muster knows.
const MINOR_VERSION: &str = "35";

/// Returns the document at the path with these segments, or `None` if the path is not one of discovery.
pub fn document(path: &[&str]) -> Option<Value> {
    match *path {
        ["version"] => Some(json!({
            "major": "1", "minor": MINOR_VERSION,
            "gitVersion": format!("v1.{MINOR_VERSION}.0+muster-{}", env!("CARGO_PKG_VERSION")),
            "gitCommit": "", "gitTreeState": "", "buildDate": "", "goVersion": "", "compiler": "rustc", "platform": "",
        })),
        ["api"] => Some(json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []})),
        ["apis"] => Some(json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups().collect::<Value>()})),
        ["apis", name] => groups().find(|group| group["name"] == name),
        ["api", version] => resources("", version),
        ["apis", group, version] => resources(group, version),
        _ => None,
    }
}

/// Describes each named API group. The table of kinds lists a group's kinds together, with its preferred version first.
fn groups() -> impl Iterator<Item = Value> {
    let of_kinds = KINDS.chunk_by(|kind, next| kind.group == next.group).filter(|kinds| !kinds[0].group.is_empty());
    let of_kinds = of_kinds.map(|kinds| group(kinds[0].group, kinds.iter().map(|kind| kind.version).collect()));
    let of_reviews = REVIEWS.chunk_by(|review, next| review.group == next.group);
    of_kinds.chain(of_reviews.map(|reviews| group(reviews[0].group, vec!["v1"])))
}

fn group(name: &str, mut versions: Vec<&str>) -> Value {
    versions.dedup();
    let describe = |version| json!({"groupVersion": format!("{name}/{version}"), "version": version});
    let versions: Value = versions.into_iter().map(describe).collect();
    json!({"kind": "APIGroup", "apiVersion": "v1", "name": name, "versions": versions, "preferredVersion": versions[0]})
}

/// Lists the resources and subresources of one version of a group.
fn resources(group: &str, version: &str) -> Option<Value> {
    let kinds: Vec<_> = KINDS.iter().filter(|kind| kind.group == group && kind.version == version).collect();
    let mut resources = Vec::new();
    for kind in &kinds {
        resources.push(json!({
            "name": kind.resource, "singularName": kind.name.to_lowercase(), "namespaced": kind.is_namespaced(),
            "kind": kind.name, "verbs": verbs_of(kind).collect::<Value>(), "shortNames": kind.short_names,
            "categories": Vec::from_iter(kind.is_workload().then_some("all")),
        }));
        if kind.family == KindFamily::Cluster {
            resources.push(json!({
                "name": format!("{}/status", kind.resource), "singularName": "", "namespaced": false, "kind": kind.name,
                "verbs": ["get", "patch", "update"],
            }));
        } else if kind.family == KindFamily::Deployment {
            resources.push(json!({
                "name": format!("{}/scale", kind.resource), "singularName": "", "namespaced": true,
                "group": "autoscaling", "version": "v1", "kind": "Scale", "verbs": ["get", "patch", "update"],
            }));
        } else if kind.family == KindFamily::Pod {
            resources.push(json!({
                "name": "pods/log", "singularName": "", "namespaced": true, "kind": kind.name, "verbs": ["get"],
            }));
        }
    }
    for review in REVIEWS.iter().filter(|review| review.group == group && version == "v1") {
        resources.push(json!({
            "name": review.resource, "singularName": review.name.to_lowercase(), "namespaced": false,
            "kind": review.name, "verbs": ["create"],
        }));
    }
    let group_version = if group.is_empty() { version.into() } else { format!("{group}/{version}") };
    (!resources.is_empty()).then(|| {
        json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": group_version, "resources": resources})
    })
}
