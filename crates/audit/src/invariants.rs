//! Checks these invariants on what the fold really did:
//!
//! - **Capacity.** No run starts on a node that has no room or no pod slot for it, which `capacity` checks.
//! - **One live run.** No job has two runs at a time.
//! - **Whole gang.** A gang, which is jobs that must run together, starts with at least its minimum of members, and is
//!   preempted as a whole.
//! - **Hold** and **rerun**, which `user_holds` checks.
//!
//! The checker keeps its own accounts, and shares no arithmetic with the scheduler or the fold.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use muster_ingester::{FoldedBatch, Snapshot};
use muster_model::change::{Change, LiveRun, NodeState};
use muster_model::gang::{GangId, GangStatus};
use muster_model::job::NodeId;
use muster_model::{JobId, Position, RunId};
use muster_proto::api::Queue;
use muster_proto::v1::decision::Action;
use muster_proto::v1::{Round, lease};
use muster_replay::Error;

use crate::capacity::NodeAccounts;
use crate::limits::{Allocations, LimitChecker, PoolCapacities};
use crate::report::Discrepancy;
use crate::user_holds;

/// Follows the nodes and the live runs through a journal.
#[derive(Default)]
pub struct InvariantChecker {
    nodes: NodeAccounts,
    live_runs: HashMap<JobId, RunId>,
    gangs: HashMap<GangId, AuditedGang>,
    allocations: Allocations,
    /// Most cells have no limits, so the allocations are counted only from the first round that has one.
    counts_allocations: bool,
    queues_with_limits: HashSet<String>,
    /// Limit checkers share this, so it is copied only when a node changes between a round's reading and its landing.
    pool_capacities: Arc<PoolCapacities>,
}

#[derive(Default)]
struct AuditedGang {
    has_started: bool,
    live_runs: HashSet<RunId>,
}

impl InvariantChecker {
    /// Starts from a state whose runs are taken on trust, since a node may have shrunk under them.
    pub fn load(state: &Snapshot) -> Result<Self, Error> {
        let mut checker = Self::default();
        for change in state.queues()?.into_iter().map(Change::QueuePut).chain(state.fleet_as_changes()?) {
            let _ = checker.apply(&change);
        }
        for (id, _) in state.live_gangs()?.iter().filter(|(_, gang)| gang.status == GangStatus::Scheduled) {
            checker.gangs.entry(*id).or_default().has_started = true;
        }
        Ok(checker)
    }

    /// What the live runs hold.
    pub fn allocations(&self) -> &Allocations {
        &self.allocations
    }

    /// Makes the checker for the rounds that were decided on `state`, which must be the current one. Returns `None` if
    /// nothing is limited.
    pub fn limit_checker(&mut self, state: &Arc<Snapshot>) -> Result<Option<LimitChecker>, Error> {
        let Some(config) = &state.config else { return Ok(None) };
        let has_limits = !self.queues_with_limits.is_empty()
            || !config.floating_resources.is_empty()
            || config.priority_classes.values().any(|class| !class.maximum_resource_fraction_per_queue.is_empty())
            || config.pools.iter().any(|pool| !pool.maximum_resource_fraction_per_queue.is_empty());
        if has_limits && !self.counts_allocations {
            self.counts_allocations = true;
            state.live_runs()?.iter().for_each(|run| self.count_allocation(run, 1));
        }
        Ok(has_limits.then(|| LimitChecker::new(state.clone(), self.pool_capacities.clone())))
    }

    /// Takes in a batch of records, and returns the first invariant that it breaks. The batch has at most one round,
    /// which is `round`. Pass an empty round if it has none. No job that was submitted after `holds_through` is held.
    pub fn check_batch(
        &mut self,
        folded: &FoldedBatch,
        round: &Round,
        holds_through: Position,
    ) -> Result<Option<Discrepancy>, Error> {
        let victims = victims_of(round);
        let mut started_by_gang = BTreeMap::<GangId, Vec<RunId>>::new();
        let mut victim_by_gang = BTreeMap::new();
        for change in &folded.changes {
            match change {
                // An adopted run was started in a part of the journal that was lost. Its gang's members are found again
                // one executor at a time, so they do not start together.
                Change::RunStarted(LiveRun { gang: Some(gang), reason: lease::Reason::Adopted, .. }) => {
                    self.gangs.entry(*gang).or_default().has_started = true
                }
                Change::RunStarted(run @ LiveRun { gang: Some(gang), .. }) => {
                    started_by_gang.entry(*gang).or_default().push(run.id)
                }
                Change::RunEnded(run @ LiveRun { gang: Some(gang), .. })
                    if victims.contains(&run.id) && was_preempted(&folded.snapshot, run.id)? =>
                {
                    victim_by_gang.insert(*gang, run.id.job());
                }
                _ => {}
            }
            if let Err(discrepancy) = self.apply(change) {
                return Ok(Some(discrepancy));
            }
        }

        for (gang, victim) in victim_by_gang {
            // The same round may have started the gang again elsewhere.
            let new_runs: HashSet<RunId> = started_by_gang.get(&gang).into_iter().flatten().copied().collect();
            let live_runs = self.gangs.get(&gang).into_iter().flat_map(|gang| &gang.live_runs);
            if let Some(survivor) = live_runs.filter(|run| !new_runs.contains(*run)).min() {
                let cause = format!("it was preempted, and job {} of its gang runs on", survivor.job());
                return Ok(Some(Discrepancy::for_job(victim, "whole gang", cause)));
            }
        }
        for (id, runs) in started_by_gang {
            let minimum = folded.snapshot.gang(id)?.terms.0.minimum as usize;
            let gang = self.gangs.entry(id).or_default();
            let is_first_start = !gang.has_started;
            gang.has_started = true;
            if is_first_start && runs.len() < minimum {
                let cause = format!("its gang started with {} members, and needs {minimum}", runs.len());
                return Ok(Some(Discrepancy::for_job(runs[0].job(), "whole gang", cause)));
            }
        }
        user_holds::check_started_runs(&folded.snapshot, &folded.changes, holds_through)
    }

    fn apply(&mut self, change: &Change) -> Result<(), Discrepancy> {
        match change {
            Change::NodePut(state) => self.replace_node(state.place.id, Some(state)),
            Change::NodeRemoved(place) => self.replace_node(place.id, None),
            Change::QueuePut(queue) if has_limits(queue) => {
                self.queues_with_limits.insert(queue.name.clone());
            }
            Change::QueuePut(queue) => {
                self.queues_with_limits.remove(&queue.name);
            }
            Change::GangEnded(id) => {
                self.gangs.remove(id);
            }
            Change::RunStarted(run) => self.start_run(run)?,
            Change::RunEnded(run) => self.end_run(run)?,
            _ => {}
        }
        Ok(())
    }

    fn replace_node(&mut self, id: NodeId, new_state: Option<&NodeState>) {
        let capacities = Arc::make_mut(&mut self.pool_capacities);
        if let Some(old_state) = self.nodes.replace_node(id, new_state) {
            capacities.remove_node(&old_state);
        }
        if let Some(new_state) = new_state {
            capacities.add_node(new_state);
        }
    }

    fn count_allocation(&mut self, run: &LiveRun, sign: i128) {
        if self.counts_allocations {
            self.allocations.add(&run.place.pool, &run.queue, &run.shape, sign);
        }
    }

    fn start_run(&mut self, run: &LiveRun) -> Result<(), Discrepancy> {
        let job = run.id.job();
        let earlier_run = self.live_runs.insert(job, run.id);
        if let Some(gang) = run.gang {
            self.gangs.entry(gang).or_default().live_runs.insert(run.id);
        }
        self.count_allocation(run, 1);
        let has_room = self.nodes.start_run(run);
        if let Some(earlier_run) = earlier_run {
            let cause = format!("it was leased while its run {} was live", earlier_run.attempt());
            return Err(Discrepancy::for_job(job, "one live run", cause));
        }
        has_room.map_err(|cause| Discrepancy::for_job(job, "capacity", cause))
    }

    fn end_run(&mut self, run: &LiveRun) -> Result<(), Discrepancy> {
        let job = run.id.job();
        if self.live_runs.remove(&job) != Some(run.id) {
            let cause = format!("its run {} ended without being live", run.id.attempt());
            return Err(Discrepancy::for_job(job, "one live run", cause));
        }
        if let Some(gang) = run.gang.and_then(|id| self.gangs.get_mut(&id)) {
            gang.live_runs.remove(&run.id);
        }
        self.count_allocation(run, -1);
        self.nodes.end_run(run);
        Ok(())
    }
}

fn has_limits(queue: &Queue) -> bool {
    !queue.resource_limits.is_empty() || !queue.resource_limits_by_priority_class_name.is_empty()
}

/// The runs that the round asks to preempt.
fn victims_of(round: &Round) -> HashSet<RunId> {
    let victims = round.decisions.iter().filter_map(|decision| match decision.action.as_ref()? {
        Action::Preemption(preemption) => preemption.run.map(RunId::from),
        _ => None,
    });
    victims.collect()
}

/// A round's victim may have ended by itself just before the round landed.
fn was_preempted(state: &Snapshot, run: RunId) -> Result<bool, Error> {
    let Some(listed) = state.job(run.job())? else { return Ok(false) };
    Ok(listed.job.run(run.attempt()).and_then(|run| run.notes.as_ref()?.preempted_for).is_some())
}

#[cfg(test)]
mod tests {
    use muster_ingester::{Fold, Store, encode_record};
    use muster_log::LogEntry;
    use muster_model::job::{NodeLocation, ShapeId};
    use muster_model::resources::{GPU, PODS};
    use muster_model::{RecordId, Time, files};
    use muster_proto::v1::Shape;
    use muster_proto::v1::record::Body;

    use super::*;

    fn parse<M: prost::Name + Default>(yaml: &str) -> M {
        files::parse_one(yaml.as_bytes()).unwrap()
    }

    /// The fold refuses all of these, so no journal can bring them about.
    #[test]
    fn each_invariant_can_fail() {
        let place = Arc::new(NodeLocation { id: NodeId(1), executor: "e".into(), node: "n".into(), pool: "p".into() });
        let node =
            files::nodes::new_node("n".into(), [("cpu".into(), 2000), (GPU.into(), 2000), (PODS.into(), 3000)].into());
        let state = NodeState::new(place.clone(), node.into());
        let run = |job: u128, attempt, resource: &str, amount, device| LiveRun {
            id: JobId(job).run(attempt),
            queue: "q".into(),
            shape_id: ShapeId(job as u64),
            shape: Shape { requests: [(resource.into(), amount)].into(), needs_pod_slot: true, ..Default::default() }
                .into(),
            place: place.clone(),
            leased: Time(0),
            gang: None,
            device,
            reason: Default::default(),
            submitted: 0,
            is_ready: false,
        };
        // Starts the runs on the empty node, and gives the first job that breaks an invariant, with that invariant.
        let first_broken = |runs: &[LiveRun]| {
            let mut checker = InvariantChecker::default();
            let starts = runs.iter().cloned().map(Change::RunStarted);
            let mut changes = [Change::NodePut(state.clone())].into_iter().chain(starts);
            let discrepancy = changes.find_map(|change| checker.apply(&change).err())?;
            Some((discrepancy.job.unwrap().0, discrepancy.field))
        };
        assert_eq!(first_broken(&[run(1, 1, "cpu", 2000, 0), run(2, 1, GPU, 600, 1), run(3, 1, GPU, 1000, 0)]), None);
        assert_eq!(first_broken(&[run(1, 1, "cpu", 2000, 0), run(2, 1, "cpu", 1, 0)]), Some((2, "capacity")));
        assert_eq!(first_broken(&[run(1, 1, GPU, 600, 1), run(2, 1, GPU, 600, 1)]), Some((2, "capacity")));
        assert_eq!(
            first_broken(&[run(1, 1, GPU, 100, 1), run(2, 1, GPU, 100, 2), run(3, 1, GPU, 1000, 0)]),
            Some((3, "capacity"))
        );
        assert_eq!(first_broken(&[1, 2, 3, 4].map(|job| run(job, 1, "cpu", 1, 0))), Some((4, "capacity")));
        assert_eq!(first_broken(&[run(1, 1, "cpu", 1, 0), run(1, 2, "cpu", 1, 0)]), Some((1, "one live run")));
    }

    #[test]
    fn a_gang_that_starts_or_is_preempted_in_part_is_noticed() {
        let mut fold = Fold::open(Store::open_temporary(tempfile::tempdir().unwrap()).unwrap()).unwrap();
        let mut write = |body| {
            let progress = &fold.snapshot().progress;
            let position = progress.position + 1;
            let bytes = encode_record(RecordId(u128::from(position) << 32), progress, "", body);
            fold.apply(&[LogEntry { position, time: 0, bytes }]).unwrap()
        };
        write(Body::PutQueue(parse("queue: {name: q, priorityFactor: 1}")));
        write(Body::NodeChanges(parse("{executor: e, put: [{name: n, pool: p}]}")));
        let submit = "{queue: q, jobSet: s, specs: [{}], shapes: [{preemptible: true, requeueOnPreemption: true}], \
                      jobs: [{gang: 1}, {gang: 1}], gangs: [{id: g, cardinality: 2, minimum: 2}]}";
        let mut before = write(Body::Submit(parse(submit))).snapshot;
        let run = |index, attempt| format!("{{low: {}}}", RecordId(3 << 32).job(index).run(attempt).0);
        let starts =
            format!("[{{lease: {{job: {}}}}}, {{lease: {{job: {}}}, joinsPrevious: true}}]", run(0, 0), run(1, 0));
        let ends = format!(
            "[{{preemption: {{run: {}}}}}, {{preemption: {{run: {}}}, joinsPrevious: true}}]",
            run(0, 1),
            run(1, 1)
        );
        for decisions in [starts, ends] {
            let round: Round =
                parse(&format!("{{positionRead: 3, nodes: [{{executor: e, name: n}}], decisions: {decisions}}}"));
            let mut folded = write(Body::Round(round.clone()));
            let broken_invariant = |folded: &FoldedBatch| {
                let mut checker = InvariantChecker::load(&before).unwrap();
                checker.check_batch(folded, &round, 0).unwrap().map(|discrepancy| discrepancy.field)
            };
            assert_eq!(broken_invariant(&folded), None);

            let is_start_or_end = |change: &Change| matches!(change, Change::RunStarted(_) | Change::RunEnded(_));
            let first_member = folded.changes.iter().position(is_start_or_end).unwrap();
            folded.changes.remove(first_member);
            assert_eq!(broken_invariant(&folded), Some("whole gang"));
            before = folded.snapshot;
        }
    }
}
