//! Handles a `RunReports` record, in which an executor says how its runs are getting on. This is where most jobs end.
//!
//! A run normally goes from leased through pending (its pod exists) and running to succeeded or failed. Reports may
//! repeat, skip a phase or come late, so a run only ever moves forward, and a report that no longer applies is passed
//! over. The fold does not decide whether a failed run is tried again: the record's writer has done that, and has put
//! the answer into the report.
//!
//! Each report that counts leaves a fact, which watchers and the publisher turn into the job's events.

use std::sync::Arc;

use muster_model::job::{JobState, RunEnd};
use muster_model::{Cause, JobId, RunId};
use muster_proto::state::cause::Kind as CauseKind;
use muster_proto::v1::run_report::Kind;
use muster_proto::v1::{RunDetail, RunReport};

use super::lifecycle::{JobEnd, JobTables, latest_notes, latest_run, system_termination};
use super::preemption::{PreemptionManner, preempt_with_gang};
use super::tables::fleet::FleetTables;
use super::transaction::Transaction;
use crate::error::Error;
use crate::store::facts::FactKind;
use crate::store::rows::Proto;

/// The tables that reports touch.
pub struct ReportHandler<'a> {
    pub tx: &'a mut Transaction,
    pub jobs: &'a mut JobTables,
    pub fleet: &'a mut FleetTables,
}

impl ReportHandler<'_> {
    /// Applies each report that is about a live run of this executor. An empty name matches every executor, since
    /// Armada's protocol does not say who reports.
    pub fn apply(&mut self, executor: &str, reports: impl IntoIterator<Item = RunReport>) -> Result<(), Error> {
        for report in reports {
            let Some(run) = report.run.map(RunId::from) else { continue };
            if report.kind() == Kind::Stopped {
                self.fleet.stopping.remove(self.tx, executor, run);
                continue;
            }
            let Some(job) = self.jobs.get(self.tx, run.job())? else { continue };
            let Some(live_run) = job.live_run().filter(|_| job.attempts() == run.attempt()) else { continue };
            if executor.is_empty() || *live_run.place.executor == *executor {
                let state = job.state;
                self.apply_report(run.job(), state, report)?;
            }
        }
        Ok(())
    }

    /// Applies one report to the live run of a job that is in `state`.
    fn apply_report(&mut self, id: JobId, state: JobState, report: RunReport) -> Result<(), Error> {
        let kind = report.kind();
        let RunReport { pod_uid, detail, .. } = report;
        if let Some(usage) = detail.as_ref().and_then(|detail| detail.usage)
            && self.tx.level.is_at_least(2)
        {
            // A report on a run that goes on has the peak of only its own period.
            let known = latest_run(self.jobs.edit(id)).usage.get_or_insert_default();
            known.peak_memory_bytes = known.peak_memory_bytes.max(usage.peak_memory_bytes);
            known.cpu_milliseconds = known.cpu_milliseconds.max(usage.cpu_milliseconds);
        }
        // Most reports need no detail, so it is allocated only on demand.
        let detail = move || Arc::<RunDetail>::from(detail.unwrap_or_default());
        match kind {
            // The run makes progress.
            Kind::TakenUp if state == JobState::Leased && self.tx.level.is_at_least(2) => {
                latest_run(self.jobs.edit(id)).is_taken_up = true;
            }
            Kind::Pending if state < JobState::Pending => {
                self.jobs.mark_pending(self.tx, id);
                self.jobs.add_fact(id, FactKind::Pending { pod_uid });
            }
            Kind::Waiting if state < JobState::Running => {
                latest_notes(self.jobs.edit(id)).cause = Cause::text(&detail().message);
            }
            Kind::Running if state < JobState::Running => {
                self.jobs.mark_running(self.tx, id)?;
                self.jobs.add_fact(id, FactKind::Running { pod_uid });
            }
            Kind::TakenUp | Kind::Pending | Kind::Waiting | Kind::Running | Kind::Stopped | Kind::Unspecified => {}

            // The run ends.
            Kind::Succeeded => {
                self.jobs.finish(self.tx, self.fleet, id, JobEnd::succeeded())?;
                self.jobs.add_fact(id, FactKind::Succeeded);
            }
            Kind::Failed => {
                let detail = detail();
                self.retry_or_fail(id, RunEnd::Failed, &detail)?;
                self.jobs.add_fact(id, FactKind::Failed { pod_uid, detail: Proto(detail) });
            }
            Kind::Returned => {
                let detail = detail();
                self.retry_or_fail(id, RunEnd::Returned { attempted: detail.attempted }, &detail)?;
                self.jobs.add_fact(id, FactKind::Returned { pod_uid, detail: Proto(detail) });
            }
            Kind::Expired => {
                let detail = detail();
                self.retry_or_fail(id, RunEnd::Expired, &detail)?;
                self.jobs.add_fact(id, FactKind::Expired { detail: Proto(detail) });
            }
            Kind::Preempted => {
                let termination = system_termination(Cause::text(&detail().message));
                preempt_with_gang(self.tx, self.jobs, self.fleet, id, termination, PreemptionManner::default())?;
            }

            // The run goes on, and the report only adds information.
            Kind::Ingress => self.record_ingress(id, pod_uid, detail()),
            Kind::Utilisation => {
                self.jobs.add_fact(id, FactKind::Utilisation { pod_uid, detail: Proto(detail()) });
            }
        }
        Ok(())
    }

    /// Ends a run that did not succeed. The job is queued again if the report says so, and otherwise fails.
    fn retry_or_fail(&mut self, id: JobId, run_end: RunEnd, detail: &RunDetail) -> Result<(), Error> {
        let notes = latest_notes(self.jobs.edit(id));
        notes.cause = if detail.disrupted {
            CauseKind::Disrupted(detail.message.clone()).into()
        } else {
            Cause::text(&detail.message)
        };
        notes.exit_codes = detail.containers.iter().map(|exit| (exit.name.clone(), exit.exit_code)).collect();
        notes.pod_conditions = detail.pod_conditions.clone().into_iter().collect();
        if detail.retry.is_some() {
            return self.jobs.requeue(self.tx, self.fleet, id, run_end, detail.retry);
        }
        let reason = if detail.give_up_reason.is_empty() { &detail.message } else { &detail.give_up_reason };
        self.jobs.finish(self.tx, self.fleet, id, JobEnd::failed(run_end, system_termination(Cause::text(reason))))
    }

    /// Stores the addresses at which the run's ports can be reached, unless the run has these already.
    fn record_ingress(&mut self, id: JobId, pod_uid: String, detail: Arc<RunDetail>) {
        let addresses: Vec<_> = detail.ingress_addresses.clone().into_iter().collect();
        let notes = latest_notes(self.jobs.edit(id));
        if notes.ingress_addresses != addresses {
            notes.ingress_addresses = addresses;
            self.jobs.add_fact(id, FactKind::Ingress { pod_uid, detail: Proto(detail) });
        }
    }
}
