//! Describes the cluster's nodes to the Muster server.
//!
//! The server counts the room that Muster's own runs take. It cannot know of *foreign* pods, such as daemon sets and
//! other users' workloads, so each node is offered with only the capacity that those leave.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use k8s_openapi::api::core::v1::{self as k8s, Container, Pod, PodSpec, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use muster_model::command::runtime;
use muster_model::quantity::{self, UNIT};
use muster_model::resources::{self, Amounts, PODS, PodTotal};
use muster_model::{Invalid, node, spec};
use muster_proto::v1::{Node, NodeUpdate, Taint};

use super::pod_status;

/// Keeps a message small even if every node is as large as it may be.
const NODES_PER_UPDATE: usize = 200;

/// Kubernetes sets and lifts the taints with these prefixes itself, according to a node's health.
const HEALTH_TAINT_PREFIXES: [&str; 2] = ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/"];

/// The nodes that this executor offers, and the foreign pods in the cluster.
#[derive(Default)]
pub struct NodeTable {
    /// Each node has all the capacity that it can give to pods, with nothing subtracted.
    nodes: HashMap<String, Node>,
    /// The key is the pod's uid.
    foreign_pods: HashMap<String, ForeignPod>,
    /// The sum of the foreign pods' requests on each node.
    foreign_requests: HashMap<String, Amounts>,
    /// The nodes that have changed or gone since the server was last told.
    changed: HashSet<String>,
}

impl NodeTable {
    pub fn get(&self, name: &str) -> Option<&Node> {
        self.nodes.get(name)
    }

    pub fn put_node(&mut self, name: String, node: Node) {
        if self.nodes.get(&name) != Some(&node) {
            self.nodes.insert(name.clone(), node);
            self.changed.insert(name);
        }
    }

    pub fn remove_node(&mut self, name: String) {
        if self.nodes.remove(&name).is_some() {
            self.changed.insert(name);
        }
    }

    /// Removes every node but those with these names.
    pub fn retain_nodes(&mut self, names: &HashSet<String>) {
        for (name, _) in self.nodes.extract_if(|name, _| !names.contains(name)) {
            self.changed.insert(name);
        }
    }

    /// Records the room that the pod with this uid takes. `None` means that it takes none, or is not foreign.
    pub fn set_foreign_pod(&mut self, uid: String, pod: Option<ForeignPod>) {
        if self.foreign_pods.get(&uid) == pod.as_ref() {
            return;
        }
        if let Some(ForeignPod { node, requests }) = self.foreign_pods.remove(&uid) {
            let sum = self.foreign_requests.entry(node.clone()).or_default();
            resources::subtract(sum, &requests);
            if resources::amount(sum, PODS) == 0 {
                self.foreign_requests.remove(&node);
            }
            self.changed.insert(node);
        }
        if let Some(pod) = pod {
            resources::add(self.foreign_requests.entry(pod.node.clone()).or_default(), &pod.requests);
            self.changed.insert(pod.node.clone());
            self.foreign_pods.insert(uid, pod);
        }
    }

    /// Removes every foreign pod but those with these uids.
    pub fn retain_foreign_pods(&mut self, uids: &HashSet<String>) {
        let gone: Vec<_> = self.foreign_pods.keys().filter(|uid| !uids.contains(*uid)).cloned().collect();
        for uid in gone {
            self.set_foreign_pod(uid, None);
        }
    }

    /// Returns the messages that tell the server of all changes since the last call.
    pub fn take_updates(&mut self) -> Vec<NodeUpdate> {
        let changed = Vec::from_iter(self.changed.drain());
        changed.chunks(NODES_PER_UPDATE).map(|names| self.update_for(names)).collect()
    }

    fn update_for(&self, names: &[String]) -> NodeUpdate {
        let mut update = NodeUpdate::default();
        for name in names {
            let Some(mut node) = self.nodes.get(name).cloned() else {
                update.removed.push(name.clone());
                continue;
            };
            if let Some(requests) = self.foreign_requests.get(name) {
                resources::subtract(&mut node.capacity, requests);
            }
            node::drop_used_up(&mut node.capacity);
            update.put.push(node);
        }
        update
    }
}

/// The room that a pod which is not this executor's takes on its node.
#[derive(PartialEq)]
pub struct ForeignPod {
    node: String,
    requests: Amounts,
}

impl ForeignPod {
    /// Adds up the pod's requests by Kubernetes' rules. Returns `None` for a pod that has ended or has no node yet.
    pub fn from_pod(pod: &Pod) -> Option<Self> {
        if pod_status::has_ended(pod) {
            return None;
        }
        let spec = pod.spec.as_ref()?;
        let node = spec.node_name.clone()?;
        let mut requests = container_total(spec, |resources| &resources.requests);
        // Requests of the pod as a whole replace those of its containers.
        let of_pod = spec.resources.as_ref().and_then(|resources| resources.requests.as_ref());
        requests.extend(parse_amounts(of_pod, quantity::parse_request));
        resources::add(&mut requests, &parse_amounts(spec.overhead.as_ref(), quantity::parse_request));
        requests.insert(PODS.into(), UNIT);
        Some(Self { node, requests })
    }
}

/// Adds up the requests or the limits of a pod's containers, by Kubernetes' rule. `select` says which.
pub fn container_total(
    pod: &PodSpec,
    select: fn(&ResourceRequirements) -> &Option<BTreeMap<String, Quantity>>,
) -> Amounts {
    let amounts = |container: &Container| {
        parse_amounts(container.resources.as_ref().and_then(|all| select(all).as_ref()), quantity::parse_request)
    };
    let mut total = PodTotal::default();
    for container in &pod.containers {
        total.add_main(&amounts(container));
    }
    for container in pod.init_containers.iter().flatten() {
        total.add_init(amounts(container), container.restart_policy.as_deref() == Some("Always"));
    }
    total.amounts()
}

/// Reads Kubernetes' quantities. One that cannot be read is left out, so that the other resources stay in use.
pub fn parse_amounts(
    quantities: Option<&BTreeMap<String, Quantity>>,
    parse: fn(&str) -> Result<i64, Invalid>,
) -> Amounts {
    let quantities = quantities.into_iter().flatten();
    quantities.filter_map(|(name, Quantity(text))| Some((name.clone(), parse(text).ok()?.max(0)))).collect()
}

/// Turns a Kubernetes node into a Muster node, and fails if the server would refuse the result.
pub fn convert(source: k8s::Node, default_pool: &str) -> Result<Node, Invalid> {
    let node_spec = source.spec.unwrap_or_default();
    let status = source.status.unwrap_or_default();
    let is_ready =
        status.conditions.iter().flatten().any(|condition| condition.type_ == "Ready" && condition.status == "True");
    let mut unschedulable = node_spec.unschedulable == Some(true) || !is_ready;
    let mut taints = Vec::new();
    for taint in node_spec.taints.into_iter().flatten() {
        if taint.effect != "PreferNoSchedule"
            && HEALTH_TAINT_PREFIXES.iter().any(|prefix| taint.key.starts_with(prefix))
        {
            // These come and go. Passed on as taints, they would get jobs rejected for fitting no node.
            unschedulable = true;
        } else {
            taints.push(Taint { key: taint.key, value: taint.value.unwrap_or_default(), effect: taint.effect });
        }
    }
    let mut labels = source.metadata.labels.unwrap_or_default();
    labels.insert(runtime::LABEL.into(), runtime::KUBERNETES.into());
    let pool = labels.get(spec::POOL).map(String::as_str).filter(|pool| !pool.is_empty()).unwrap_or(default_pool);
    let node = Node {
        name: source.metadata.name.unwrap_or_default(),
        pool: pool.into(),
        unschedulable,
        taints,
        capacity: parse_amounts(status.allocatable.as_ref(), quantity::parse_capacity),
        labels,
        foreign_runs: 0,
    };
    node::check(&node)?;
    Ok(node)
}
