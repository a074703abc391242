//! Narrows the nodes that a job could use down to those that it likes best. The usual search chooses among the rest.
//!
//! Nothing counts for more than staying clear of the places where the job's earlier runs could not start. Then, as in
//! Kubernetes, preferred node affinity, preferred pod affinity and preferred spread each give a score, which is scaled
//! so that the three count equally.

use std::cmp::Reverse;

use muster_model::job::NodeId;
use muster_model::{JobId, matching};

use super::census::PodCensus;
use super::domains::{DomainCounts, Domains};
use super::rules::NeighbourRules;
use super::selector::PodSelector;
use crate::fleet::FleetView;
use crate::shapes::IndexedShape;

/// What the best of the nodes gets for one kind of preference. The worst gets 0.
const FULL_SCORE: i64 = 1 << 20;

/// Removes all but the best of `nodes`, each of which could take the job. `company` is how many jobs start with it,
/// itself included.
pub fn keep_preferred(
    nodes: &mut Vec<NodeId>,
    census: &mut PodCensus,
    fleet: &FleetView,
    job: JobId,
    shape: &IndexedShape,
    rules: Option<&NeighbourRules>,
    company: usize,
) {
    keep_highest(nodes, |_, node| Reverse(count_obstacles(node, fleet, shape)));

    // The first of a group settles the domain for all, so that must hold those that are known, and should hold more.
    let founded = rules.and_then(NeighbourRules::domains_to_found);
    let room = founded.map(|domains| (domains, room_by_domain(nodes, domains, fleet, shape)));
    let room_around = |node| room.as_ref().map_or(0, |(domains, room)| count_around(node, domains, room).unwrap_or(0));
    keep_highest(nodes, |_, node| room_around(node).min(company as i64));

    let mut totals = vec![0; nodes.len()];
    add_scaled(&mut totals, &node_scores(nodes, fleet, shape));
    let mut scorer = PodScorer { census, fleet, job, shape };
    add_scaled(&mut totals, &scorer.by_affinity(nodes));
    add_scaled(&mut totals, &scorer.by_spread(nodes));
    keep_highest(nodes, |index, node| (totals[index], room_around(node)));
}

fn count_obstacles(node: NodeId, fleet: &FleetView, shape: &IndexedShape) -> usize {
    let obstructed = shape.spec.obstructed.iter().filter(|obstructed| {
        fleet.node(node).info.as_ref().map(|info| &info.state.place).is_some_and(|place| {
            *obstructed.executor == *place.executor && (obstructed.node.is_empty() || *obstructed.node == *place.node)
        })
    });
    obstructed.count()
}

fn room_by_domain(nodes: &[NodeId], domains: &Domains, fleet: &FleetView, shape: &IndexedShape) -> DomainCounts {
    domains.sum([&nodes.iter().map(|&node| (node, fleet.node(node).room.count_fitting(shape) as i64)).collect()])
}

/// Returns the number of the node's domain, unless the node is in none.
fn count_around(node: NodeId, domains: &Domains, counts: &DomainCounts) -> Option<i64> {
    Some(counts.get(&domains.of(node)?).copied().unwrap_or(0))
}

fn keep_highest<S: Ord>(nodes: &mut Vec<NodeId>, score: impl Fn(usize, NodeId) -> S) {
    let scored = || nodes.iter().enumerate().map(|(index, &node)| (score(index, node), node));
    let Some((highest, _)) = scored().max() else { return };
    *nodes = scored().filter(|(score, _)| *score == highest).map(|(_, node)| node).collect();
}

fn add_scaled(totals: &mut [i64], scores: &[i64]) {
    let lowest = scores.iter().copied().min().unwrap_or(0);
    let range = scores.iter().map(|score| score - lowest).max().unwrap_or(0).max(1);
    for (total, score) in totals.iter_mut().zip(scores) {
        *total += (score - lowest) * FULL_SCORE / range;
    }
}

fn node_scores(nodes: &[NodeId], fleet: &FleetView, shape: &IndexedShape) -> Vec<i64> {
    let mut scores = vec![0; nodes.len()];
    for preference in &shape.constraints().preferred_nodes {
        let Some(term) = &preference.term else { continue };
        for (score, &node) in scores.iter_mut().zip(nodes) {
            let holds = fleet.node(node).info.as_ref().is_some_and(|info| matching::term_holds(term, &info.state.node));
            *score += i64::from(holds) * i64::from(preference.weight);
        }
    }
    scores
}

/// Scores nodes for one job by the pods that run near them.
struct PodScorer<'a> {
    census: &'a mut PodCensus,
    fleet: &'a FleetView,
    job: JobId,
    shape: &'a IndexedShape,
}

impl PodScorer<'_> {
    fn by_affinity(&mut self, nodes: &[NodeId]) -> Vec<i64> {
        let mut scores = vec![0; nodes.len()];
        for term in &self.shape.constraints().preferred_pods {
            let selector = PodSelector::new([term], self.census.labels_of(self.job));
            let domains = self.census.domains.of_all_nodes(self.fleet, &term.topology_key);
            let counts = domains.sum([self.census.selected(&selector)]);
            for (score, &node) in scores.iter_mut().zip(nodes) {
                *score += count_around(node, &domains, &counts).unwrap_or(0) * i64::from(term.weight);
            }
        }
        scores
    }

    /// The fewer of the selected pods a node's domain has the better, and a node that is in no domain is the worst.
    fn by_spread(&mut self, nodes: &[NodeId]) -> Vec<i64> {
        let mut scores = vec![0; nodes.len()];
        for constraint in &self.shape.constraints().preferred_spread {
            let Some(term) = &constraint.term else { continue };
            let selector = PodSelector::for_spread(term, self.census.labels_of(self.job));
            let domains = self.census.domains.for_spread(self.fleet, self.shape, constraint, false);
            let counts = domains.sum([self.census.selected(&selector)]);
            let worst = counts.values().copied().max().unwrap_or(0) + 1;
            for (score, &node) in scores.iter_mut().zip(nodes) {
                *score -= count_around(node, &domains, &counts).unwrap_or(worst);
            }
        }
        scores
    }
}
