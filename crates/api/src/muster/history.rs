//! `muster.v1.History`, which answers questions about the past from the replica's index.

use muster_index::{Error, IndexView, LiveIndex};
use muster_proto::v1::history_server::History;
use muster_proto::v1::{
    ExportRequest, ExportedJobs, ExportedRuns, GetHistoryRequest, GetUsageRequest, HistoryPage, UsageReport,
};
use muster_query::history::history;
use muster_query::past::{Viewer, export_jobs, export_runs, usage};
use muster_replay::Error as JournalError;
use tonic::{Request, Status};

use crate::call::{AccessControl, Reply, StateReader, reply, to_status};

/// Serves `muster.v1.History` for one call.
pub struct HistoryHandler {
    pub access: AccessControl,
    pub reader: StateReader,
    pub index: LiveIndex,
}

impl HistoryHandler {
    /// Asks an index that has every record which was acknowledged before the call.
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&IndexView, &Viewer) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Status> {
        let present = self.reader.present().await?;
        let index = self.index.at(present.progress.position).await.map_err(index_status)?;
        let viewer = Viewer::of(self.access.caller().clone(), present);
        let answer = self.reader.run_as_scan(move || index.read(|view| question(view, &viewer))).await?;
        answer.map_err(index_status)
    }
}

#[tonic::async_trait]
impl History for HistoryHandler {
    async fn get_history(&self, request: Request<GetHistoryRequest>) -> Reply<HistoryPage> {
        reply(self.ask(move |view, viewer| history(view, viewer, request.get_ref())).await?)
    }

    async fn get_usage(&self, request: Request<GetUsageRequest>) -> Reply<UsageReport> {
        reply(self.ask(move |view, viewer| usage(view, viewer, request.get_ref())).await?)
    }

    async fn export_runs(&self, request: Request<ExportRequest>) -> Reply<ExportedRuns> {
        reply(self.ask(move |view, viewer| export_runs(view, viewer, request.get_ref())).await?)
    }

    async fn export_jobs(&self, request: Request<ExportRequest>) -> Reply<ExportedJobs> {
        reply(self.ask(move |view, viewer| export_jobs(view, viewer, request.get_ref())).await?)
    }
}

/// Clients retry `UNAVAILABLE`, by which time the index may have caught up or been built again.
pub(super) fn index_status(error: Error) -> Status {
    let message = error.to_string();
    match error {
        Error::Behind(_) | Error::Damaged(_) => Status::unavailable(message),
        Error::Denied(_) => Status::permission_denied(message),
        Error::Journal(JournalError::Fold(error)) => to_status(error),
        Error::Journal(JournalError::Invalid(_)) => Status::invalid_argument(message),
        Error::Journal(JournalError::Unknown(_) | JournalError::PartlyArchived { .. }) => Status::not_found(message),
        Error::Journal(JournalError::TooShort { .. } | JournalError::Archived { .. }) => Status::out_of_range(message),
        Error::Journal(_) | Error::Store(_) => Status::internal(message),
    }
}
