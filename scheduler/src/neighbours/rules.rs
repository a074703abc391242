//! Which nodes one job may use, given the pods that run now. These are the filters InterPodAffinity and
//! PodTopologySpread of Kubernetes' scheduler.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;

use muster_model::JobId;
use muster_model::job::NodeId;
use muster_model::spec::PodLabels;

use super::census::PodCensus;
use super::domains::{DomainCounts, DomainIndex, Domains};
use super::selector::PodSelector;
use crate::fleet::FleetView;
use crate::placed_run::PlacedRun;
use crate::shapes::IndexedShape;

/// All that binds one job. It is out of date as soon as a run starts or ends.
pub struct NeighbourRules {
    pod: Arc<PodLabels>,
    rules: Vec<DomainRule>,
    has_refused: Cell<bool>,
}

/// What a rule demands of the number of pods that it counts in a node's domain.
#[derive(Clone, Copy, PartialEq)]
pub enum RuleKind {
    /// There must be some.
    Affinity,
    /// There must be none.
    AntiAffinity,
    /// There must be none, where those count whose own anti-affinity selects the job.
    OthersAntiAffinity,
    /// With the job, there may be at most `max_skew` more than in the emptiest domain, which has `fewest`.
    Spread { max_skew: i64, fewest: i64 },
}

struct DomainRule {
    kind: RuleKind,
    /// Only the rule for others' anti-affinity has none.
    selector: Option<PodSelector>,
    selects_own_pod: bool,
    domains: Arc<Domains>,
    counts: DomainCounts,
}

impl NeighbourRules {
    /// Returns `None` if nothing binds the job. The census must have read its labels.
    pub fn new(census: &mut PodCensus, fleet: &FleetView, job: JobId, shape: &IndexedShape) -> Option<Self> {
        if !census.binds(job, shape) {
            return None;
        }
        let pod = census.labels_of(job).clone();
        let constraints = shape.constraints();
        let own_rule = |census: &mut PodCensus, kind, selector: PodSelector, domains: Arc<Domains>| DomainRule {
            kind,
            selects_own_pod: selector.selects(&pod),
            counts: domains.sum([census.selected(&selector)]),
            selector: Some(selector),
            domains,
        };

        let mut rules = Vec::new();
        for term in &constraints.affinity {
            // One pod must meet all of the terms.
            let selector = PodSelector::new(&constraints.affinity, &pod);
            let domains = census.domains.of_all_nodes(fleet, &term.topology_key);
            rules.push(own_rule(census, RuleKind::Affinity, selector, domains));
        }
        for term in &constraints.anti_affinity {
            let domains = census.domains.of_all_nodes(fleet, &term.topology_key);
            rules.push(own_rule(census, RuleKind::AntiAffinity, PodSelector::new([term], &pod), domains));
        }
        let keys: BTreeSet<_> = census.repelling(job).flat_map(|known| known.repelling.keys()).cloned().collect();
        for key in keys {
            let domains = census.domains.of_all_nodes(fleet, &key);
            let counts = domains.sum(census.repelling(job).filter_map(|known| known.repelling.get(&key)));
            let kind = RuleKind::OthersAntiAffinity;
            rules.push(DomainRule { kind, selector: None, selects_own_pod: false, domains, counts });
        }
        for constraint in &constraints.spread {
            let Some(term) = &constraint.term else { continue };
            let domains = census.domains.for_spread(fleet, shape, constraint, true);
            let selector = PodSelector::for_spread(term, &pod);
            let counts = domains.sum([census.selected(&selector)]);
            let has_empty_domain = counts.len() < domains.count.max(constraint.min_domains as usize);
            let fewest = if has_empty_domain { 0 } else { counts.values().copied().min().unwrap_or(0) };
            let kind = RuleKind::Spread { max_skew: constraint.max_skew.into(), fewest };
            let selects_own_pod = selector.selects(&pod);
            rules.push(DomainRule { kind, selector: Some(selector), selects_own_pod, domains, counts });
        }
        Some(Self { pod, rules, has_refused: Cell::new(false) })
    }

    pub fn admits(&self, node: NodeId) -> bool {
        self.note(self.first_refusal(node).is_none())
    }

    /// Whether the job could use the node once these runs, which may be on any nodes, have ended.
    pub fn admits_without(&self, census: &PodCensus, node: NodeId, gone: &[&PlacedRun]) -> bool {
        let mut gone_by_rule = Vec::new();
        for rule in &self.rules {
            let mut counts = DomainCounts::default();
            for run in gone {
                let weight = self.weight(census, rule, run);
                if let Some(domain) = rule.domains.of(run.node).filter(|_| weight > 0) {
                    *counts.entry(domain).or_default() += weight;
                }
            }
            gone_by_rule.push(counts);
        }
        self.note(self.first_refusal_without(node, &gone_by_rule).is_none())
    }

    fn note(&self, is_admitted: bool) -> bool {
        self.has_refused.set(self.has_refused.get() || !is_admitted);
        is_admitted
    }

    /// Whether the answer for some node has been no. If the job then found no place, one with other labels might.
    pub fn has_refused(&self) -> bool {
        self.has_refused.get()
    }

    /// Returns the first rule that keeps the job off the node, with its topology key.
    pub fn first_refusal(&self, node: NodeId) -> Option<(RuleKind, &str)> {
        self.first_refusal_without(node, &[])
    }

    /// `gone` has what to take from the counts of each rule, or is empty.
    fn first_refusal_without(&self, node: NodeId, gone: &[DomainCounts]) -> Option<(RuleKind, &str)> {
        let holds = |&(index, rule): &(usize, &DomainRule)| {
            let gone_here = gone.get(index);
            let count_in = |domain| rule.count_in(domain, gone_here);
            match (rule.kind, rule.domains.of(node)) {
                (RuleKind::AntiAffinity | RuleKind::OthersAntiAffinity, domain) => domain.map_or(0, count_in) == 0,
                (_, None) => false,
                (RuleKind::Affinity, Some(domain)) => count_in(domain) > 0 || self.is_first_without(gone),
                (RuleKind::Spread { max_skew, fewest }, Some(domain)) => {
                    let emptied = gone_here.into_iter().flat_map(|counts| counts.keys().copied());
                    count_in(domain) + i64::from(rule.selects_own_pod) - emptied.map(count_in).fold(fewest, i64::min)
                        <= max_skew
                }
            }
        };
        self.rules.iter().enumerate().find(|rule| !holds(rule)).map(|(_, rule)| (rule.kind, &*rule.domains.key))
    }

    /// The first of a group of pods that want each other's company may start anywhere, or none ever would.
    fn is_first_without(&self, gone: &[DomainCounts]) -> bool {
        let mut affinity = self.rules.iter().enumerate().filter(|(_, rule)| rule.kind == RuleKind::Affinity);
        affinity.all(|(index, rule)| {
            rule.selects_own_pod && rule.counts.keys().all(|&domain| rule.count_in(domain, gone.get(index)) == 0)
        })
    }

    /// If the job is the first of such a group, returns the finest domains, one of which the others must then share.
    pub(super) fn domains_to_found(&self) -> Option<&Domains> {
        let affinity = self.rules.iter().filter(|rule| rule.kind == RuleKind::Affinity);
        affinity.map(|rule| &*rule.domains).max_by_key(|domains| domains.count).filter(|_| self.is_first_without(&[]))
    }

    pub fn founds_a_group(&self) -> bool {
        self.domains_to_found().is_some()
    }

    /// Whether the end of this run could let the job onto the run's node.
    pub fn is_obstacle(&self, census: &PodCensus, run: &PlacedRun) -> bool {
        self.rules.iter().any(|rule| rule.kind != RuleKind::Affinity && self.weight(census, rule, run) > 0)
    }

    /// Whether the job's affinity selects this run.
    pub fn is_company(&self, census: &PodCensus, run: &PlacedRun) -> bool {
        self.rules.iter().any(|rule| rule.kind == RuleKind::Affinity && self.weight(census, rule, run) > 0)
    }

    /// The most jobs like this one that anti-affinity lets onto the node. Unless `may_preempt`, all runs stay.
    pub fn most_on(&self, node: NodeId, may_preempt: bool) -> usize {
        let repelling =
            self.rules.iter().filter(|rule| matches!(rule.kind, RuleKind::AntiAffinity | RuleKind::OthersAntiAffinity));
        let most = repelling.filter_map(|rule| {
            let is_taken = rule.count_in(rule.domains.of(node)?, None) > 0;
            if is_taken && !may_preempt { Some(0) } else { rule.selects_own_pod.then_some(1) }
        });
        most.min().unwrap_or(usize::MAX)
    }

    /// How much the run adds to the rule's count in its domain.
    fn weight(&self, census: &PodCensus, rule: &DomainRule, run: &PlacedRun) -> i64 {
        let other = census.labels_of(run.id.job());
        if let Some(selector) = &rule.selector {
            return selector.selects(other).into();
        }
        let terms = run.shape.constraints().anti_affinity.iter().filter(|term| term.topology_key == rule.domains.key);
        terms.filter(|&term| PodSelector::new([term], other).selects(&self.pod)).count() as i64
    }
}

impl DomainRule {
    fn count_in(&self, domain: DomainIndex, gone: Option<&DomainCounts>) -> i64 {
        let in_domain = |counts: &DomainCounts| counts.get(&domain).copied().unwrap_or(0);
        in_domain(&self.counts) - gone.map_or(0, in_domain)
    }
}
