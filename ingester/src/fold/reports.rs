//! Executors' reports. They may repeat, skip a phase or come late, and a run only ever moves forward.

use std::sync::Arc;

use muster_model::job::{Ending, JobState, RunEnd};
use muster_model::{JobId, RunId};
use muster_proto::v1::{RunDetail, RunReport, RunReports, run_report::Kind};

use super::Fold;
use super::transitions::set_state;
use crate::Error;
use crate::events::Happening;
use crate::store::rows::Proto;

impl Fold {
    pub(super) fn apply_reports(&mut self, RunReports { executor, reports }: RunReports) -> Result<(), Error> {
        for report in reports {
            let Some(run) = report.run.map(RunId::from) else { continue };
            let Some(job) = self.job(run.job())?.filter(|job| job.attempts() == run.attempt()) else { continue };
            if job.live_run().is_some_and(|live| executor.is_empty() || *live.place.executor == *executor) {
                let state = job.state;
                self.apply_report(run.job(), state, report)?;
            }
        }
        Ok(())
    }

    fn apply_report(&mut self, id: JobId, state: JobState, report: RunReport) -> Result<(), Error> {
        let kind = report.kind();
        let RunReport { pod_uid, detail, .. } = report;
        let detail = move || Arc::<RunDetail>::from(detail.unwrap_or_default());
        let because = |reason: &str| Arc::new(Ending { reason: reason.to_owned(), requestor: String::new() });
        let happening = match kind {
            Kind::Pending if state < JobState::Pending => {
                self.advance(id, JobState::Pending);
                Happening::Pending { pod_uid }
            }
            Kind::Running if state < JobState::Running => {
                self.advance(id, JobState::Running);
                Happening::Running { pod_uid }
            }
            Kind::Pending | Kind::Running | Kind::Unspecified => return Ok(()),
            Kind::Succeeded => {
                self.leave(id, JobState::Succeeded, RunEnd::Succeeded, None)?;
                Happening::Succeeded
            }
            Kind::Failed => {
                let detail = detail();
                self.leave(id, JobState::Failed, RunEnd::Failed, Some(because(&detail.message)))?;
                Happening::Failed { pod_uid, detail: Proto(detail) }
            }
            Kind::Returned => {
                let detail = detail();
                let end = RunEnd::Returned { attempted: detail.attempted };
                match detail.give_up_reason.as_str() {
                    "" => self.leave(id, JobState::Queued, end, None)?,
                    reason => self.leave(id, JobState::Failed, end, Some(because(reason)))?,
                }
                Happening::Returned { pod_uid, detail: Proto(detail) }
            }
            Kind::Preempted => return self.preempt_run(id, because(&detail().message), false, None),
            Kind::Ingress => {
                let detail = detail();
                let addresses: Vec<_> = detail.ingress_addresses.clone().into_iter().collect();
                let run = self.jobs.edit(id).job.runs.last_mut().expect("a live run");
                if std::mem::replace(&mut run.ingress_addresses, addresses) == run.ingress_addresses {
                    return Ok(());
                }
                Happening::Ingress { pod_uid, detail: Proto(detail) }
            }
            Kind::Utilisation => Happening::Utilisation { pod_uid, detail: Proto(detail()) },
        };
        self.tell(id, happening);
        Ok(())
    }

    fn advance(&mut self, id: JobId, state: JobState) {
        let job = self.jobs.edit(id).job;
        set_state(job, state, &mut self.progress);
        let run = job.runs.last_mut().expect("a live run");
        *(if state == JobState::Pending { &mut run.pending } else { &mut run.started }) = Some(self.progress.time);
    }
}
