//! Reads of job sets.

use std::ops::ControlFlow;

use super::keys::Table;
use super::{ClusterRow, JobSetRow, Snapshot};
use crate::Error;

impl Snapshot {
    pub fn job_set(&self, queue: &str, name: &str) -> Result<Option<JobSetRow>, Error> {
        self.get(&Table::JobSets.key().name(queue).name(name))
    }

    /// By executor.
    pub fn job_set_clusters(&self, queue: &str, name: &str) -> Result<Vec<(String, ClusterRow)>, Error> {
        self.scan(&Table::SetClusters.key().name(queue).name(name)).collect(|mut key, row| (key.name(), row))
    }

    /// Visits the sets that follow `after`, by queue and name. An empty queue matches all.
    pub fn for_each_job_set(
        &self,
        queue: &str,
        after: Option<(&str, &str)>,
        mut visit: impl FnMut(String, String, JobSetRow) -> Result<ControlFlow<()>, Error>,
    ) -> Result<(), Error> {
        let prefix = if queue.is_empty() { Table::JobSets.key() } else { Table::JobSets.key().name(queue) };
        let start = after.map(|(queue, name)| Table::JobSets.key().name(queue).name(name).bytes(&[0]));
        let mut rows = self.scan_from(&prefix, start.as_ref().unwrap_or(&prefix));
        while let Some((mut key, row)) = rows.next()? {
            let queue = if queue.is_empty() { key.name() } else { queue.to_owned() };
            if visit(queue, key.name(), row)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}
