//! The calls that ask about the past.

use muster_proto::v1::history_client::HistoryClient;
use muster_proto::v1::{
    ExportRequest, ExportedJobs, ExportedRuns, GetHistoryRequest, GetUsageRequest, HistoryPage, UsageReport,
};

use crate::client::{Client, call};
use crate::error::Error;

/// Histories, usage and exports. They include jobs that have been pruned.
impl Client {
    /// Returns one page of who did what.
    pub async fn history_page(&self, request: GetHistoryRequest) -> Result<HistoryPage, Error> {
        call!(self, HistoryClient::get_history, request)
    }

    /// Adds up resource-hours.
    pub async fn usage(&self, request: GetUsageRequest) -> Result<UsageReport, Error> {
        call!(self, HistoryClient::get_usage, request)
    }

    /// Returns one page of the runs that ended in a period.
    pub async fn export_runs(&self, request: ExportRequest) -> Result<ExportedRuns, Error> {
        call!(self, HistoryClient::export_runs, request)
    }

    /// Returns one page of the jobs that finished in a period.
    pub async fn export_jobs(&self, request: ExportRequest) -> Result<ExportedJobs, Error> {
        call!(self, HistoryClient::export_jobs, request)
    }
}
