//! A workload's members (its pods, each of which is a Muster job), and how they are started, stopped and restarted.
//!
//! Each member fills a *slot*, such as "worker 3", which outlives the member and counts its restarts. A slot is live
//! while it has an unfinished job, and vacant while it waits for one. A kind's rules mark it as succeeded or failed
//! when it needs no further job. Slots are addressed by their position in the list, which is called `slot_number` to
//! tell it from the `index` that a pod sees.

use std::collections::BTreeMap;

use muster_model::gang::GangStatus;
use muster_model::job::Job;
use muster_model::{JobId, Time};
use muster_proto::v1::slot::State as SlotState;
use muster_proto::v1::{Slot, Submit, SubmittedJob};

use super::gang::shares_gang;
use super::hold::HoldReason;
use super::input::ReconcileInput;
use super::member_exit::{ExitKind, MemberExit};
use super::submission::{self, StartTerms};
use super::timer::RequeueTimer;
use crate::rollup::UNPLACED;
use crate::specs::quotas::StopPolicy;

// As in Kubernetes, the delays double from the first to the longest, and a run of some length resets them.
const FIRST_BACKOFF_SECONDS: u32 = 10;
const MAX_RESTART_BACKOFF_SECONDS: u32 = 300;
const RUN_SECONDS_THAT_RESET_BACKOFF: u32 = 600;

/// A workload's slots, with the starts and stops that one reconciliation has decided so far.
pub struct Members<'a> {
    pub slots: Vec<Slot>,
    /// The jobs of the slots that were live when the reconciliation began.
    jobs: &'a BTreeMap<JobId, Job>,
    stopped: Vec<JobId>,
    stop_reason: String,
    /// On what terms new members start, or why none may.
    pub start_terms: Result<StartTerms, HoldReason>,
    submit: Option<Submit>,
    /// Why something that is due could not be started.
    pub hold: Option<HoldReason>,
}

/// What a reconciliation has made of a workload's members.
pub struct MemberChanges {
    pub slots: Vec<Slot>,
    /// The jobs to cancel.
    pub stopped: Vec<JobId>,
    /// A record has one reason for all of its stops, and this is the last one given.
    pub stop_reason: String,
    /// The jobs of the new members.
    pub submit: Option<Submit>,
    /// Why members that are due could not be started.
    pub hold: Option<HoldReason>,
}

/// Where a member that has not ended is, and how far it has come.
#[derive(Clone, Copy)]
pub struct LiveMember<'a> {
    /// The executor that has the member, or [`UNPLACED`] while it is queued.
    pub cluster: &'a str,
    pub leased: Option<Time>,
    pub running_since: Option<Time>,
}

impl<'a> Members<'a> {
    pub fn new(slots: Vec<Slot>, jobs: &'a BTreeMap<JobId, Job>, start_terms: Result<StartTerms, HoldReason>) -> Self {
        Self { slots, jobs, stopped: Vec::new(), stop_reason: String::new(), start_terms, submit: None, hold: None }
    }

    pub fn into_changes(self) -> MemberChanges {
        let Self { slots, stopped, stop_reason, submit, hold, .. } = self;
        MemberChanges { slots, stopped, stop_reason, submit, hold }
    }

    /// Returns whether anything new may start. If not, the workload is held, so ask only when something is due.
    pub fn may_start(&mut self) -> bool {
        self.hold = self.start_terms.as_ref().err().cloned();
        self.hold.is_none()
    }

    /// Returns whether any member has been given a node.
    pub fn has_placed_member(&self) -> bool {
        self.slots.iter().any(|slot| self.live_member(slot).is_some_and(|member| member.leased.is_some()))
    }

    /// Returns the member in a slot, if the slot is live.
    pub fn live_member(&self, slot: &Slot) -> Option<LiveMember<'a>> {
        let id = JobId::from(slot.job.filter(|_| slot.state() == SlotState::Live)?);
        let run = self.jobs.get(&id).and_then(Job::live_run);
        Some(LiveMember {
            cluster: run.map_or(UNPLACED, |run| &run.place.executor),
            leased: run.map(|run| run.leased),
            running_since: run.and_then(|run| run.started),
        })
    }

    pub fn is_running(&self, slot: &Slot) -> bool {
        self.live_member(slot).is_some_and(|member| member.running_since.is_some())
    }

    /// Returns the numbers of the live slots.
    pub fn live_slots(&self) -> Vec<usize> {
        (0..self.slots.len()).filter(|&slot_number| self.slots[slot_number].state() == SlotState::Live).collect()
    }

    /// Returns the numbers of the vacant slots whose back-off is over. None is due before `paused_until`.
    pub fn due_slots(&self, paused_until: Time, timer: &mut RequeueTimer) -> Vec<usize> {
        let mut due = Vec::new();
        for (slot_number, slot) in self.slots.iter().enumerate() {
            if slot.state() == SlotState::Vacant && timer.is_due(Time(slot.not_before).max(paused_until)) {
                due.push(slot_number);
            }
        }
        due
    }

    /// Makes the slots vacant whose members have ended. Returns each slot's number with its exit, earliest first.
    pub fn collect_exits(&mut self, now: Time) -> Vec<(usize, MemberExit)> {
        let mut exits = Vec::new();
        for slot_number in self.live_slots() {
            let slot = &mut self.slots[slot_number];
            let job = slot.job.and_then(|id| self.jobs.get(&id.into()));
            if job.is_none_or(|job| job.state.is_finished()) {
                let exit = MemberExit::from_job(job, now);
                slot.set_state(SlotState::Vacant);
                slot.cluster.clone_from(&exit.cluster);
                exits.push((slot_number, exit));
            }
        }
        exits.sort_by_key(|(_, exit)| exit.time);
        exits
    }

    /// Sets when a vacant slot is due again after `exit`. The first restart has no delay, and a cancellation does not
    /// add to the slot's `restarts`.
    pub fn schedule_restart(&mut self, slot_number: usize, exit: &MemberExit) {
        let slot = &mut self.slots[slot_number];
        if exit.started.is_some_and(|start| start.plus_seconds(RUN_SECONDS_THAT_RESET_BACKOFF) <= exit.time) {
            slot.quick_restarts = 0;
        }
        slot.not_before = exit.time.plus_seconds(backoff_seconds(slot.quick_restarts, MAX_RESTART_BACKOFF_SECONDS)).0;
        slot.quick_restarts = slot.quick_restarts.saturating_add(1);
        if exit.kind != ExitKind::Cancelled {
            slot.restarts = slot.restarts.saturating_add(1);
        }
    }

    /// Gives each of these vacant slots a new job. If that is not possible, the slots stay vacant and the workload is
    /// held. `gang_minimum` counts only if the workload is a gang by itself. Call this at most once.
    pub fn start(&mut self, slot_numbers: &[usize], gang_minimum: u32, input: &ReconcileInput) {
        if slot_numbers.is_empty() {
            return;
        }
        let has_restarted = self.slots.iter().any(|slot| slot.restarts > 0);
        let terms = self.start_terms.as_ref().map_err(HoldReason::clone);
        let mut submit =
            match terms.and_then(|terms| submission::one_job_per_role(input, terms, gang_minimum, has_restarted)) {
                Ok(submit) => submit,
                Err(hold) => {
                    self.hold = Some(hold);
                    return;
                }
            };
        let role_jobs = std::mem::take(&mut submit.jobs);
        for &slot_number in slot_numbers {
            let slot = &mut self.slots[slot_number];
            let has_role = |job: &&SubmittedJob| {
                submit.specs[job.spec as usize].membership.as_ref().is_some_and(|member| member.role == slot.role)
            };
            let Some(job) = role_jobs.iter().find(has_role) else { continue };
            slot.job = Some(input.id.job(submit.jobs.len() as u32).into());
            slot.set_state(SlotState::Live);
            submit.jobs.push(SubmittedJob { index: slot.index, ..job.clone() });
        }
        self.submit = Some(submit);
    }

    /// Cancels the slot's job, if it has one, and leaves the slot vacant.
    pub fn stop(&mut self, slot_number: usize, reason: &str) {
        let Some(member) = self.live_member(&self.slots[slot_number]) else { return };
        let slot = &mut self.slots[slot_number];
        slot.set_state(SlotState::Vacant);
        slot.cluster = member.cluster.into();
        self.stopped.extend(slot.job.map(JobId::from));
        self.stop_reason = reason.into();
    }

    pub fn stop_all(&mut self, reason: &str) {
        for slot_number in 0..self.slots.len() {
            self.stop(slot_number, reason);
        }
    }

    /// Removes the slots that `is_unwanted` picks by their number and content, and cancels their jobs. The slots after
    /// a removed one get new numbers.
    pub fn remove_slots(&mut self, reason: &str, is_unwanted: impl Fn(usize, &Slot) -> bool) {
        let mut keeps = Vec::with_capacity(self.slots.len());
        for slot_number in 0..self.slots.len() {
            let is_removed = is_unwanted(slot_number, &self.slots[slot_number]);
            if is_removed {
                self.stop(slot_number, reason);
            }
            keeps.push(!is_removed);
        }
        let mut keeps = keeps.into_iter();
        self.slots.retain(|_| keeps.next() == Some(true));
    }

    /// Carries out a LocalQueue's `stopPolicy`: `Hold` cancels the members that are still queued, and `HoldAndDrain`
    /// cancels all. Their slots are filled again when the policy is lifted.
    pub fn apply_stop_policy(&mut self, policy: StopPolicy, reason: &str) {
        match policy {
            StopPolicy::None => {}
            StopPolicy::Hold => self.stop_queued(reason),
            StopPolicy::HoldAndDrain => self.stop_where(reason, |_| true),
        }
    }

    /// Cancels the members that have no node.
    pub fn stop_queued(&mut self, reason: &str) {
        self.stop_where(reason, |job| !job.state.has_live_run());
    }

    /// Cancels the unfinished members whose jobs `is_unwanted` picks.
    pub fn stop_where(&mut self, reason: &str, is_unwanted: impl Fn(&Job) -> bool) {
        for slot_number in 0..self.slots.len() {
            let job = self.slots[slot_number].job.and_then(|id| self.jobs.get(&id.into()));
            if job.is_some_and(|job| !job.state.is_finished() && is_unwanted(job)) {
                self.stop(slot_number, reason);
            }
        }
    }

    /// A gang keeps the terms that its first member brought. So if the workload's own gang has not started and needs
    /// another `minimum`, its members are cancelled, and their replacements form a new gang.
    pub fn stop_gang_if_resized(&mut self, minimum: u32, input: &ReconcileInput) {
        let present_minimum = match input.gang.filter(|gang| gang.live > 0) {
            Some(gang) if gang.status == GangStatus::Pending => gang.minimum,
            Some(_) => return,
            None => 1,
        };
        if present_minimum != minimum.max(1) && !shares_gang(input.manifest) {
            self.stop_queued("Its workload's gang has another size now");
        }
    }
}

/// Returns the delay after so many failures: none after 0, and then 10 seconds, doubling up to `max_seconds`.
pub fn backoff_seconds(failures: u32, max_seconds: u32) -> u32 {
    failures.checked_sub(1).map_or(0, |doublings| (FIRST_BACKOFF_SECONDS << doublings.min(16)).min(max_seconds))
}
