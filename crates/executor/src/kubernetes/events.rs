//! Reads Kubernetes' events about a pod. Only those say what a kubelet is doing while it creates the containers.

use k8s_openapi::api::core::v1::{Event, Pod};
use kube::ResourceExt;
use kube::api::ListParams;

use super::api_server::ApiServer;
use super::failure;

/// One pod's events, the oldest first.
#[derive(Default)]
pub struct PodEvents(Vec<Event>);

impl PodEvents {
    /// Events that cannot be read count as none, since Kubernetes does not promise to keep them either.
    pub async fn fetch(api: &ApiServer, pod: &Pod) -> Self {
        let selector = ListParams::default().fields(&format!("involvedObject.uid={}", pod.uid().unwrap_or_default()));
        let listed = api.call(api.in_namespace_of::<Event>(pod).list(&selector)).await;
        let mut events = listed.map(|list| list.items).unwrap_or_default();
        // Their times are whole seconds. Within one, a kubelet warns before it goes on to pull.
        events.sort_by_key(|event| (event.last_timestamp.clone(), !is_warning(event)));
        Self(events)
    }

    /// Returns the latest warning, which may say why a volume is not mounted or a sandbox is not made.
    pub fn last_warning(&self, pod: &Pod) -> Option<String> {
        let last = self.0.iter().rfind(|event| is_warning(event))?;
        Some(format!("{}: {}", last.reason.as_ref()?, failure::redact(pod, last.message.as_ref()?)))
    }

    /// Returns whether the kubelet has warned of something, and has not got to an image since.
    pub fn show_trouble(&self) -> bool {
        let is_telling = |event: &&Event| match event.reason.as_deref() {
            Some("Pulling" | "Pulled") => true,
            Some("FailedScheduling") => false,
            _ => is_warning(event),
        };
        self.0.iter().rfind(is_telling).is_some_and(is_warning)
    }
}

fn is_warning(event: &Event) -> bool {
    event.type_.as_deref() == Some("Warning")
}
