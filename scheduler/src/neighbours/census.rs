//! The labels of the running pods, and of the waiting ones that rounds have come to.
//!
//! All of it but the number of repelling runs is a cache. It is made when a job first needs it, follows each start and
//! end from then on, and is dropped when it has gone unused for so long that making it again would cost no more.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use muster_model::backlog::Backlog;
use muster_model::job::NodeId;
use muster_model::spec::PodLabels;
use muster_model::{JobId, RunId, matching};

use super::domains::DomainCache;
use super::selector::{PodSelector, keys_read_by};
use super::selector_table::{NodeCounts, SelectorTable, SelectorUse, change_count};
use crate::fleet::FleetView;
use crate::placed_run::PlacedRun;
use crate::shapes::IndexedShape;

/// Even a small index is kept through so many starts and ends that nobody has looked at.
const MIN_IDLE_CHANGES: usize = 1024;

const LABELS_ARE_READ: &str = "labels are read before a job is placed";

/// Knows which pods run where. The ledger tells it of every run, tentative ones too.
#[derive(Default)]
pub struct PodCensus {
    /// How many runs have required anti-affinity, and so may keep any job away.
    repelling_runs: usize,
    index: Option<Box<LabelIndex>>,
    pub(super) domains: DomainCache,
}

#[derive(Default)]
struct LabelIndex {
    labels: HashMap<JobId, Arc<PodLabels>>,
    counted: HashMap<RunId, (NodeId, Arc<PodLabels>)>,
    /// The runs that are not counted yet, because their labels have not been read.
    unread: HashMap<RunId, PlacedRun>,
    selectors: SelectorTable,
    /// How often the anti-affinity of the counted runs reads each label.
    repelling_keys: HashMap<String, i64>,
    /// The number of starts and ends since the index was last needed.
    idle_changes: usize,
}

impl PodCensus {
    #[inline]
    pub fn add_run(&mut self, run: &PlacedRun) {
        self.repelling_runs += usize::from(run.shape.repels_pods);
        if let Some(index) = &mut self.index {
            index.add_run(run);
        }
    }

    #[inline]
    pub fn remove_run(&mut self, run: &PlacedRun) {
        self.repelling_runs -= usize::from(run.shape.repels_pods);
        if let Some(index) = &mut self.index {
            index.remove_run(run);
        }
    }

    /// Drops the labels of a job that has stopped waiting or running.
    #[inline]
    pub fn forget(&mut self, job: JobId) {
        if let Some(index) = &mut self.index {
            index.labels.remove(&job);
        }
    }

    /// Drops what has gone unused. This must not be called during a round.
    pub fn sweep(&mut self) {
        self.index.take_if(|index| index.idle_changes > index.counted.len() + index.unread.len() + MIN_IDLE_CHANGES);
        if let Some(index) = &mut self.index {
            index.selectors.sweep();
        }
    }

    /// Call this before the next search when a node has joined, left or changed.
    pub fn clear_domains(&mut self) {
        self.domains = DomainCache::default();
    }

    /// Whether labels can matter for where a job of this shape goes.
    #[inline]
    pub fn concerns(&self, shape: &IndexedShape) -> bool {
        shape.selects_pods || self.repelling_runs > 0
    }

    /// Reads the labels of the jobs and of all runs, if they can matter for any of the jobs. Call this before placing a
    /// job, or a gang's members.
    #[inline]
    pub fn read_labels<'a, B: Backlog>(
        &mut self,
        jobs: impl Iterator<Item = (JobId, &'a IndexedShape)> + Clone,
        fleet: &FleetView,
        backlog: &B,
    ) -> Result<(), B::Error> {
        if !jobs.clone().any(|(_, shape)| self.concerns(shape)) {
            return Ok(());
        }
        let index = self.index.get_or_insert_with(|| {
            let unread = fleet.runs().map(|run| (run.id, run.clone())).collect();
            Box::new(LabelIndex { unread, ..Default::default() })
        });
        index.read(jobs.map(|(job, _)| job), backlog)
    }

    /// Whether any pod could keep the job off a node, by the job's rules or by its own.
    pub fn binds(&self, job: JobId, shape: &IndexedShape) -> bool {
        matching::has_pod_rules(&shape.spec) || self.repelling(job).next().is_some()
    }

    /// Whether two jobs of this shape are sure to be allowed on the same nodes.
    pub fn are_alike(&self, shape: &IndexedShape, one: JobId, other: JobId) -> bool {
        let constraints = shape.constraints();
        let spread = constraints.spread.iter().flat_map(|constraint| &constraint.term);
        let own_keys =
            constraints.affinity.iter().chain(&constraints.anti_affinity).chain(spread).flat_map(keys_read_by);
        let [one, other] = [one, other].map(|job| self.labels_of(job));
        let repelling_keys = &self.index().repelling_keys;
        let others_keys = one.labels.keys().chain(other.labels.keys()).filter(|key| repelling_keys.contains_key(*key));
        one.namespace == other.namespace
            && own_keys.chain(others_keys).all(|key| one.labels.get(key) == other.labels.get(key))
    }

    fn index(&self) -> &LabelIndex {
        self.index.as_ref().expect(LABELS_ARE_READ)
    }

    pub(super) fn labels_of(&self, job: JobId) -> &Arc<PodLabels> {
        self.index().labels.get(&job).expect(LABELS_ARE_READ)
    }

    /// Returns the selectors by which runs keep the job away.
    pub(super) fn repelling(&self, job: JobId) -> impl Iterator<Item = &SelectorUse> {
        let selecting = (self.repelling_runs > 0).then(|| self.index().selectors.selecting(self.labels_of(job)));
        selecting.into_iter().flatten().filter(|known| !known.repelling.is_empty())
    }

    /// Returns how many of the selected pods each node has. The first call for a selector looks at every run.
    pub(super) fn selected(&mut self, selector: &PodSelector) -> &NodeCounts {
        let LabelIndex { counted, selectors, .. } = &mut **self.index.as_mut().expect(LABELS_ARE_READ);
        selectors.edit(selector).selected.get_or_insert_with(|| {
            let mut counts = NodeCounts::default();
            for (node, _) in counted.values().filter(|(_, pod)| selector.selects(pod)) {
                change_count(&mut counts, *node, 1);
            }
            counts
        })
    }
}

impl LabelIndex {
    fn read<B: Backlog>(&mut self, jobs: impl Iterator<Item = JobId>, backlog: &B) -> Result<(), B::Error> {
        for job in jobs.chain(self.unread.keys().map(|run| run.job())) {
            if let Entry::Vacant(unknown) = self.labels.entry(job) {
                unknown.insert(Arc::new(backlog.pod_labels(job)?));
            }
        }
        for run in std::mem::take(&mut self.unread).values() {
            self.add_run(run);
        }
        self.idle_changes = 0;
        Ok(())
    }

    fn add_run(&mut self, run: &PlacedRun) {
        self.idle_changes += 1;
        match self.labels.get(&run.id.job()).cloned() {
            Some(pod) => {
                self.count(run, &pod, 1);
                self.counted.insert(run.id, (run.node, pod));
            }
            None => drop(self.unread.insert(run.id, run.clone())),
        }
    }

    fn remove_run(&mut self, run: &PlacedRun) {
        self.idle_changes += 1;
        match self.counted.remove(&run.id) {
            Some((_, pod)) => self.count(run, &pod, -1),
            None => drop(self.unread.remove(&run.id)),
        }
    }

    fn count(&mut self, run: &PlacedRun, pod: &PodLabels, sign: i64) {
        self.selectors.count_pod(pod, run.node, sign);
        for term in &run.shape.constraints().anti_affinity {
            let selector = PodSelector::new([term], pod);
            let by_key = &mut self.selectors.edit(&selector).repelling;
            change_count(by_key.entry(term.topology_key.clone()).or_default(), run.node, sign);
            by_key.retain(|_, counts| !counts.is_empty());
            for requirement in selector.requirements() {
                change_count(&mut self.repelling_keys, requirement.key.clone(), sign);
            }
        }
    }
}
