//! The lists of a Kubernetes object whose items are matched by a key, and not by their position. Both strategic merge
//! patch and server-side apply merge such a list item by item, and replace any other list whole.

use serde_json::Value;

/// Returns the field that tells the `items` of a list apart, given the name of the field that holds the list.
pub fn merge_key(list: &str, items: &[Value]) -> Option<&'static str> {
    Some(match list {
        "replicatedJobs" => "name",
        // A Service's ports have another key than a container's.
        "ports" if items.iter().any(|item| item.get("port").is_some()) => "port",
        "containers" | "initContainers" | "ephemeralContainers" => "name",
        "env" | "volumes" | "imagePullSecrets" | "resourceClaims" | "schedulingGates" => "name",
        "ports" => "containerPort",
        "volumeMounts" => "mountPath",
        "volumeDevices" => "devicePath",
        "conditions" => "type",
        "hostAliases" => "ip",
        "ownerReferences" => "uid",
        "topologySpreadConstraints" => "topologyKey",
        _ => return None,
    })
}
