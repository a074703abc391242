//! The flavors that a job could be given, whatever is in use.
//!
//! A flavor is a kind of node, such as spot instances, that a queue has quota for. A job gets one flavor for each of
//! its queue's resource groups that it takes from, and with it that flavor's node labels and tolerations.

use std::sync::Arc;

use muster_model::matching;
use muster_model::resources::PODS;
use muster_proto::v1::{Config, Flavor, Shape};
use smallvec::SmallVec;

use super::definitions::QuotaDefinitions;
use super::layout::{AccountLayout, QuotaCharge};
use crate::shapes::{IndexedShape, IndexedShapes, with_tolerations};

const MAX_COMBINATIONS: usize = 256;

/// One flavor for each resource group that a job takes from.
pub struct FlavorChoice {
    /// The job's shape with the flavors, their labels and their tolerations.
    pub shape: Arc<IndexedShape>,
    pub charges: Vec<QuotaCharge>,
    /// The node labels of the first topology that one of the flavors names, from coarse to fine.
    pub topology: Option<Arc<[String]>>,
}

/// A job's choices, in the order in which its queue lists the flavors, or why it has none.
pub type FlavorChoices = Result<Vec<FlavorChoice>, NoFlavorCause>;

/// Why a queue's quota has no flavor for a job.
pub enum NoFlavorCause {
    NoResourceGroups,
    /// The job asks for a resource that no group covers.
    Uncovered {
        resource: String,
    },
    /// Every flavor of this resource's group has a label or a taint that rules the job out.
    NoneMatches {
        resource: String,
    },
}

/// The flavors of one resource group that suit a job.
struct GroupOptions<'a> {
    /// The group's resources that the job takes.
    resources: Vec<String>,
    flavors: Vec<(String, &'a Flavor)>,
}

pub fn find_choices(
    shape: &IndexedShape,
    layout: &AccountLayout,
    definitions: &QuotaDefinitions,
    config: &Config,
    shapes: &mut IndexedShapes,
) -> FlavorChoices {
    check_coverage(shape, layout, config, shapes)?;
    let groups = options_by_group(shape, layout, definitions, shapes)?;
    let lengths: Vec<_> = groups.iter().map(|group| group.flavors.len()).collect();
    // Flavors that each suit the job may still contradict each other.
    let combine = |indexes: SmallVec<[usize; 4]>| {
        let mut spec = Shape::clone(&shape.spec);
        let mut topology = None;
        for (group, index) in groups.iter().zip(indexes) {
            let (name, flavor) = &group.flavors[index];
            spec = with_flavor(&spec, flavor)?;
            spec.flavors.extend(group.resources.iter().map(|resource| (resource.clone(), name.clone())));
            if topology.is_none() {
                topology = definitions.topology(&flavor.topology).map(|named| named.levels.as_slice().into());
            }
        }
        let shape = shapes.variant(shape, spec);
        Some(FlavorChoice { charges: layout.charges(&shape).collect(), shape, topology })
    };
    let choices: Vec<_> = combinations(&lengths).filter_map(combine).collect();
    if choices.is_empty() {
        return Err(NoFlavorCause::NoneMatches { resource: groups[groups.len() - 1].resources[0].clone() });
    }
    Ok(choices)
}

fn check_coverage(
    shape: &IndexedShape,
    layout: &AccountLayout,
    config: &Config,
    shapes: &IndexedShapes,
) -> Result<(), NoFlavorCause> {
    if layout.groups.is_empty() {
        return Err(NoFlavorCause::NoResourceGroups);
    }
    for &(resource, _) in &shape.charge {
        let name = shapes.resources.name(resource);
        // Jobs get these without asking, so a quota that was written for Kueue does not know of them.
        let is_implicit = name == PODS || config.default_job_limits.contains_key(name);
        let needs_quota = !is_implicit || layout.dropped.contains(&resource);
        if needs_quota && !layout.groups.iter().any(|group| group.resources.contains(&resource)) {
            return Err(NoFlavorCause::Uncovered { resource: name.to_owned() });
        }
    }
    Ok(())
}

/// Leaves out the groups that the job takes nothing from.
fn options_by_group<'a>(
    shape: &IndexedShape,
    layout: &AccountLayout,
    definitions: &'a QuotaDefinitions,
    shapes: &IndexedShapes,
) -> Result<Vec<GroupOptions<'a>>, NoFlavorCause> {
    let mut options = Vec::new();
    for group in &layout.groups {
        let taken = group.resources.iter().filter(|&&resource| layout.amount(shape, resource).is_some());
        let resources: Vec<_> = taken.map(|&resource| shapes.resources.name(resource).to_owned()).collect();
        let Some(first_resource) = resources.first() else { continue };
        let mut flavors = Vec::new();
        for name in group.flavors.iter().map(|&flavor| shapes.flavors.name(flavor)) {
            if let Some(flavor) = definitions.flavor(name)
                && with_flavor(&shape.spec, flavor).is_some()
            {
                flavors.push((name.to_owned(), flavor));
            }
        }
        if flavors.is_empty() {
            return Err(NoFlavorCause::NoneMatches { resource: first_resource.clone() });
        }
        options.push(GroupOptions { resources, flavors });
    }
    Ok(options)
}

/// Adds the flavor's labels and tolerations to the shape. Returns `None` if the job selects another value of one of
/// those labels, or does not tolerate the flavor's taints.
fn with_flavor(spec: &Shape, flavor: &Flavor) -> Option<Shape> {
    let mut spec = with_tolerations(spec, flavor.tolerations.iter().cloned());
    for (label, value) in &flavor.node_labels {
        let selected = spec.node_selector.entry(label.clone()).or_insert_with(|| value.clone());
        if selected != value {
            return None;
        }
    }
    let binding_taints = flavor.node_taints.iter().filter(|taint| taint.effect != "PreferNoSchedule");
    let taints: Vec<_> = binding_taints.cloned().collect();
    matching::untolerated(&spec.tolerations, &taints).is_none().then_some(spec)
}

/// Returns each way to choose one index from each of several lists with these lengths, in order. If those ways are too
/// many, returns only the first of every list, the second of every list, and so on.
pub fn combinations(lengths: &[usize]) -> impl Iterator<Item = SmallVec<[usize; 4]>> {
    let product = lengths.iter().fold(1, |product: usize, &length| product.saturating_mul(length));
    let is_exhaustive = product <= MAX_COMBINATIONS;
    let count = if is_exhaustive { product } else { lengths.iter().copied().max().unwrap_or(0).min(MAX_COMBINATIONS) };
    (0..count).map(move |number| {
        let mut indexes = SmallVec::new();
        let mut stride = product;
        for &length in lengths {
            stride /= length;
            indexes.push(if is_exhaustive { number / stride % length } else { number.min(length - 1) });
        }
        indexes
    })
}
