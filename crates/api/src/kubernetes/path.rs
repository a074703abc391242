//! Parses a path such as `/apis/apps/v1/namespaces/default/deployments/web/scale`.

use muster_model::object::ObjectRef;
use muster_workloads::ObjectKind;
use muster_workloads::kinds::{KINDS, KindFamily};

/// What a request's path names. A part that the path does not have is empty.
pub struct ResourcePath {
    pub kind: &'static ObjectKind,
    pub namespace: String,
    pub name: String,
    /// `status`, `scale` or `log`.
    pub subresource: String,
}

impl ResourcePath {
    /// Returns `None` if Muster serves nothing at the path with these segments.
    pub fn parse(segments: &[&str]) -> Option<Self> {
        if segments.contains(&"") {
            return None;
        }
        let (group, rest) = match segments {
            ["api", rest @ ..] => ("", rest),
            ["apis", group, rest @ ..] => (*group, rest),
            _ => return None,
        };
        let (&version, rest) = rest.split_first()?;
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", rest),
        };
        if rest.len() > 3 {
            return None;
        }
        let resource = *rest.first()?;
        let name = rest.get(1).copied().unwrap_or_default();
        let subresource = rest.get(2).copied().unwrap_or_default();

        let kind = KINDS.iter().find(|kind| (kind.group, kind.version, kind.resource) == (group, version, resource))?;
        // A namespaced kind can be listed across namespaces, but one object of it needs its namespace.
        let is_namespace_right =
            if kind.is_namespaced() { !namespace.is_empty() || name.is_empty() } else { namespace.is_empty() };
        let has_subresource = matches!(
            (subresource, kind.family),
            ("" | "status", _) | ("scale", KindFamily::Deployment) | ("log", KindFamily::Pod)
        );
        if !is_namespace_right || !has_subresource {
            return None;
        }
        Some(Self { kind, namespace: namespace.into(), name: name.into(), subresource: subresource.into() })
    }

    pub fn is_of_pods(&self) -> bool {
        self.kind.family == KindFamily::Pod
    }

    pub fn key(&self) -> ObjectRef {
        self.kind.key(&self.namespace, &self.name)
    }
}
