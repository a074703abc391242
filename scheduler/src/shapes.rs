//! Shapes in the form that a round computes with. A shape is a job's requests and constraints, which many jobs share.

use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use muster_model::change::NodeState;
use muster_model::job::ShapeId;
use muster_model::matching;
use muster_model::resources::{Amounts, amount};
use muster_proto::v1::{Node, PodConstraints, Shape, Toleration};

use crate::indexes::{FlavorIndex, NameTable, PriorityClassIndex, ResourceIndex, UserIndex};
use crate::resources::{self, PRIMARY_RESOURCES, PrimaryAmounts, ResourceList};

/// Tells indexed shapes apart in caches. Unlike a [`ShapeId`], it differs between a shape and its variants.
pub type ShapeKey = u64;

/// A shape whose names have been turned into indexes.
#[derive(Debug)]
pub struct IndexedShape {
    pub key: ShapeKey,
    /// The id of the job's own shape, also in a variant.
    pub id: ShapeId,
    pub spec: Arc<Shape>,
    /// Whether the scheduler derived this shape from the job's own, by adding tolerations or flavors, say.
    pub is_variant: bool,
    pub priority_class: PriorityClassIndex,
    /// The job's owner, if it takes turns with other users' jobs.
    pub user: Option<UserIndex>,
    /// What the job takes of a node.
    pub requests: ResourceList,
    /// What counts against the job's queue: its requests, and then its floating resources, which belong to no node.
    pub charge: ResourceList,
    /// The job's requests for GPU, CPU and memory.
    pub primary: PrimaryAmounts,
    /// For each resource that counts against a quota, the flavor that the job was given.
    pub flavors: Vec<(ResourceIndex, FlavorIndex)>,
    /// Whether the job has any term, required or preferred, that selects pods.
    pub selects_pods: bool,
    /// Whether the job has required anti-affinity.
    pub repels_pods: bool,
    pub has_preferences: bool,
    pub has_host_ports: bool,
    /// Whether a PreferNoSchedule taint rules a node out. Such a variant is only searched with, and no run has it.
    pub heeds_soft_taints: bool,
}

impl IndexedShape {
    pub fn constraints(&self) -> &PodConstraints {
        static NONE: LazyLock<PodConstraints> = LazyLock::new(PodConstraints::default);
        self.spec.constraints.as_ref().unwrap_or(&NONE)
    }

    /// Whether the job's selector, node affinity and tolerations allow the node, and the job may use its executor.
    pub fn allows(&self, state: &NodeState) -> bool {
        matching::allows(&self.spec, &state.node) && self.allows_executor(state) && !self.avoids(&state.node)
    }

    pub fn allows_executor(&self, state: &NodeState) -> bool {
        self.spec.executor.is_empty() || *self.spec.executor == *state.place.executor
    }

    pub fn avoids(&self, node: &Node) -> bool {
        self.heeds_soft_taints && matching::is_discouraged(&self.spec, node)
    }
}

/// The shapes that are in use, and the tables of the names that occur in them.
pub struct IndexedShapes {
    pub resources: NameTable,
    pub priority_classes: NameTable,
    pub flavors: NameTable,
    pub users: NameTable,
    by_id: HashMap<ShapeId, Arc<IndexedShape>>,
    last_key: ShapeKey,
    /// The number of shapes at which the unused ones are next removed.
    sweep_threshold: usize,
}

impl Default for IndexedShapes {
    fn default() -> Self {
        let mut resources = NameTable::default();
        for name in PRIMARY_RESOURCES {
            resources.intern(name);
        }
        Self {
            resources,
            priority_classes: NameTable::default(),
            flavors: NameTable::default(),
            users: NameTable::default(),
            by_id: HashMap::default(),
            last_key: 0,
            sweep_threshold: 0,
        }
    }
}

impl IndexedShapes {
    /// Returns the indexed form of the shape with this id, and makes it if there is none.
    pub fn intern(&mut self, id: ShapeId, spec: &Arc<Shape>) -> Arc<IndexedShape> {
        if let Some(shape) = self.by_id.get(&id) {
            return shape.clone();
        }
        let shape = Arc::new(self.index(id, spec.clone()));
        self.by_id.insert(id, shape.clone());
        shape
    }

    /// Makes a variant of a job's shape. The table does not keep it.
    pub fn variant(&mut self, original: &IndexedShape, spec: Shape) -> Arc<IndexedShape> {
        Arc::new(IndexedShape { is_variant: true, ..self.index(original.id, Arc::new(spec)) })
    }

    /// Makes the variant with which a search leaves out the nodes that ask the job to go elsewhere if it can.
    pub fn heeding_soft_taints(&mut self, shape: &IndexedShape) -> Arc<IndexedShape> {
        Arc::new(IndexedShape { heeds_soft_taints: true, ..self.index(shape.id, shape.spec.clone()) })
    }

    fn index(&mut self, id: ShapeId, spec: Arc<Shape>) -> IndexedShape {
        self.last_key += 1;
        let requests = self.resource_list(&spec.requests);
        let charge = resources::sum([&requests, &self.resource_list(&spec.floating)]);
        let priority_class = self.priority_classes.intern(&spec.priority_class);
        let primary = PRIMARY_RESOURCES.map(|name| amount(&spec.requests, name));
        let mut flavors = Vec::new();
        for (resource, flavor) in &spec.flavors {
            flavors.push((self.resources.intern(resource), self.flavors.intern(flavor)));
        }
        let constraints = spec.constraints.as_ref();
        let prefers_pods =
            constraints.is_some_and(|all| !all.preferred_pods.is_empty() || !all.preferred_spread.is_empty());
        IndexedShape {
            key: self.last_key,
            id,
            is_variant: false,
            priority_class,
            user: (!spec.user.is_empty()).then(|| self.users.intern(&spec.user)),
            requests,
            charge,
            primary,
            flavors,
            selects_pods: prefers_pods || matching::has_pod_rules(&spec),
            repels_pods: matching::has_anti_affinity(&spec),
            has_preferences: prefers_pods
                || !spec.obstructed.is_empty()
                || constraints.is_some_and(|all| !all.preferred_nodes.is_empty()),
            has_host_ports: !matching::host_ports(&spec).is_empty(),
            heeds_soft_taints: false,
            spec,
        }
    }

    /// Turns amounts by name into amounts by index, leaving out those that are not positive.
    pub fn resource_list(&mut self, amounts: &Amounts) -> ResourceList {
        let positive = amounts.iter().filter(|(_, amount)| **amount > 0);
        positive.map(|(name, &amount)| (self.resources.intern(name), amount)).collect()
    }

    /// Whether enough shapes have gathered to pay for a sweep.
    pub fn is_sweep_due(&self) -> bool {
        self.by_id.len() >= self.sweep_threshold
    }

    /// Forgets the shapes that no job, run or cache refers to.
    pub fn sweep(&mut self) {
        self.by_id.retain(|_, shape| Arc::strong_count(shape) > 1);
        self.sweep_threshold = 2 * self.by_id.len() + 1024;
    }
}

/// Returns the shape with those of the tolerations added that it does not have.
pub fn with_tolerations(spec: &Shape, tolerations: impl IntoIterator<Item = Toleration>) -> Shape {
    let mut tolerant = spec.clone();
    tolerant.tolerations.extend(tolerations.into_iter().filter(|toleration| !spec.tolerations.contains(toleration)));
    tolerant
}
