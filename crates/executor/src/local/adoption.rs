//! Finds the runs that an earlier process of this executor has left, and sees each to its end.

use std::io;
use std::sync::Arc;

use super::cgroups::Cgroup;
use super::data_directory::DataDirectory;
use super::run::{SharedResources, report_outcome};
use super::run_control::RunControl;
use super::run_log::{RunLog, RunLogContents, RunRecord};
use super::supervisor::protocol::RunOutcome;
use super::supervisor_handle::SupervisorHandle;

/// A run whose outcome the server may still lack.
pub struct LeftRun {
    pub record: RunRecord,
    /// This is `None` if the run was still going when its log was read.
    pub outcome: Option<RunOutcome>,
    log: Arc<RunLog>,
    /// The cgroup of a run that was still going.
    cgroup: Option<Cgroup>,
}

/// Reads all run logs, and clears away what is left of the supervisors that have no run. This blocks.
pub fn find_left_runs(directory: &DataDirectory) -> io::Result<Vec<LeftRun>> {
    let mut left = Vec::new();
    for path in directory.run_logs() {
        let (log, RunLogContents { mut cgroup, runs }) = RunLog::reopen(path)?;
        for (record, outcome) in runs {
            let cgroup = cgroup.take_if(|_| outcome.is_none());
            left.push(LeftRun { record, outcome, log: log.clone(), cgroup });
        }
        if let Some(cgroup) = cgroup {
            cgroup.remove_with_roots();
        }
    }
    Ok(left)
}

impl LeftRun {
    /// Takes the run's devices and ports at once, so that no new run gets them. The future does the rest, as
    /// [`super::run::carry_out`] does for a new run.
    pub fn adopt(
        self,
        shared: Arc<SharedResources>,
        mut control: RunControl,
    ) -> impl Future<Output = Option<Arc<RunLog>>> {
        let Self { mut record, outcome, log, cgroup } = self;
        let gpus = outcome.is_none().then(|| shared.gpus.reclaim(&record.gpus));
        let member = record.training.take().map(|member| shared.training_jobs.rejoin(member, &shared.directory.work));
        async move {
            let outcome = match outcome {
                Some(outcome) => {
                    shared.note_lost_output(record.run, &outcome);
                    outcome
                }
                None => {
                    let settings = &shared.supervisors.settings;
                    let supervisor = SupervisorHandle::adopt(settings, log.clone(), cgroup, &record.limits).await;
                    shared.follow(supervisor, &record, &mut control).await
                }
            };
            drop((gpus, member));
            shared.remove_run_directory(record.run).await;
            report_outcome(outcome, &record, &mut control);
            Some(log)
        }
    }
}
