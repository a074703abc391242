//! Edits a pod that a job spec keeps as bytes.

use muster_proto::EncodedPod;
use muster_proto::core::PodSpec;

/// Decodes a pod, edits it and encodes it again. A pod that is absent or cannot be decoded is left alone.
pub fn edit_pod(encoded: &mut Option<EncodedPod>, edit: impl FnOnce(&mut PodSpec)) {
    if let Some(mut pod) = encoded.as_ref().and_then(|pod| pod.to_pod_spec().ok()) {
        edit(&mut pod);
        *encoded = Some(EncodedPod::from(&pod));
    }
}
