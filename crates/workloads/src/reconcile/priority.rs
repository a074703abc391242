//! The priority that a workload takes from a PriorityClass or a WorkloadPriorityClass.

use muster_model::excerpt;
use muster_model::object::Object;
use muster_proto::meta::ObjectMeta;
use muster_proto::v1::{Config, KubernetesPriority, Shape};

use super::hold::HoldReason;
use crate::kinds::{ObjectKind, PRIORITY_CLASS, WORKLOAD_PRIORITY_CLASS};
use crate::lookup::ObjectLookup;
use crate::manifest::Manifest;
use crate::specs::ObjectSpec;
use crate::specs::priority_class::PriorityClassFields;
use crate::{keys, names};

/// A priority on Kubernetes' scale, on which a pod without a class has 0.
#[derive(Clone, Copy, Debug)]
pub struct StatedPriority {
    pub value: i32,
    /// Whether the pods have a PriorityClass. A WorkloadPriorityClass alone concerns only the order and the quota.
    has_pod_class: bool,
    never_preempts: bool,
}

impl StatedPriority {
    /// Returns the priority of a workload whose pods name `pod_class`, or `None` if no object gives it one. A class of
    /// the configuration goes before an object of the same name.
    pub fn resolve(
        metadata: &ObjectMeta,
        pod_class: &str,
        config: &Config,
        objects: &dyn ObjectLookup,
    ) -> Result<Option<Self>, HoldReason> {
        let of_pods = match pod_class {
            "" => {
                let classes = objects.list(&PRIORITY_CLASS, "");
                let defaults = classes.iter().filter_map(read_class).filter(|class| class.global_default == Some(true));
                defaults.min_by_key(|class| class.value)
            }
            name if config.priority_classes.contains_key(name) => None,
            name => Some(find_class(&PRIORITY_CLASS, name, objects)?),
        };
        let of_workload = keys::value(metadata, keys::WORKLOAD_PRIORITY_CLASS);
        let of_workload = of_workload.map(|name| find_class(&WORKLOAD_PRIORITY_CLASS, name, objects)).transpose()?;
        Ok(of_workload.as_ref().or(of_pods.as_ref()).map(|class| Self {
            value: class.value,
            has_pod_class: of_pods.is_some(),
            never_preempts: of_pods.as_ref().is_none_or(PriorityClassFields::never_preempts),
        }))
    }

    /// Adds the priority to that of the configured class with which the shape was admitted.
    pub fn apply(self, shape: &mut Shape) {
        let base = shape.priority;
        shape.priority = base.saturating_add(self.value).max(0);
        shape.kubernetes_priority = Some(KubernetesPriority {
            base,
            yields_to_urgency: self.has_pod_class,
            never_preempts: self.never_preempts,
        });
    }
}

fn find_class(kind: &ObjectKind, name: &str, objects: &dyn ObjectLookup) -> Result<PriorityClassFields, HoldReason> {
    let object = names::check_subdomain("", name).ok().and_then(|()| objects.get(&kind.key("", name)));
    let missing = || HoldReason::new("PriorityClassNotFound", format!("There is no {} {:?}", kind.name, excerpt(name)));
    object.as_ref().and_then(read_class).ok_or_else(missing)
}

fn read_class(object: &Object) -> Option<PriorityClassFields> {
    match Manifest::of_object(object).ok()?.spec {
        ObjectSpec::PriorityClass(class) => Some(class),
        _ => None,
    }
}
