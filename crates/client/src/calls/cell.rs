//! Calls about a Muster installation as a whole: its status, its past, upgrades, and recovery after a restore.

use muster_proto::v1::cell_client::CellClient;
use muster_proto::v1::insight_client::InsightClient;
use muster_proto::v1::rewind_request::Moment;
use muster_proto::v1::{
    CellStatus, EndRecoveryRequest, GetOverviewRequest, GetRecoveryRequest, GetStatusRequest, Identity, Overview,
    RecoveryStatus, RefillEventsRequest, RewindRequest, Rewinding, UpgradeJournalRequest, UpgradeJournalResponse,
    WhoAmIRequest,
};
use tonic::Status;

use crate::client::{Client, call};
use crate::error::Error;

/// The cell, which is one Muster installation: its *journal*, the ordered records of all that has happened, and the
/// servers that read it. A *position* is the number of a record in the journal.
impl Client {
    /// Returns where the journal ends, which servers lead, and how many jobs are in each state.
    ///
    /// With `digest`, the answer also has a hash of the server's whole state, which takes a read of all of it.
    pub async fn status(&self, digest: bool) -> Result<CellStatus, Error> {
        call!(self, CellClient::get_status, GetStatusRequest { digest })
    }

    /// Returns the load of each queue that this client may watch, and of each cluster if it may see those.
    pub async fn overview(&self) -> Result<Overview, Error> {
        call!(self, InsightClient::get_overview, GetOverviewRequest {})
    }

    /// Returns who the server takes this client to be.
    pub async fn identity(&self) -> Result<Identity, Error> {
        call!(self, CellClient::who_am_i, WhoAmIRequest {})
    }

    /// Returns a client whose reads are answered as of a past moment. Events and jobs' output are still read as they
    /// are now, and its other calls act on the present.
    ///
    /// The server may need a while to rebuild that moment. `progress` gets each of its reports, and the last one has
    /// the moment that it found.
    pub async fn at(&self, moment: Moment, mut progress: impl FnMut(&Rewinding)) -> Result<Self, Error> {
        let mut reports = call!(self, CellClient::rewind, RewindRequest { moment: Some(moment) })?;
        while let Some(report) = reports.message().await.map_err(|status| self.interpret(status))? {
            progress(&report);
            if report.done {
                return Ok(self.reading_at(report.position));
            }
        }
        Err(Error::Status(Status::unavailable("the server stopped before it had reached that moment")))
    }

    /// Raises the journal's format level, which older releases may not be able to read. If some servers are not ready
    /// for that, the call fails and names them, unless `force` is set.
    pub async fn upgrade_journal(&self, force: bool) -> Result<UpgradeJournalResponse, Error> {
        call!(self, CellClient::upgrade_journal, UpgradeJournalRequest { force })
    }

    /// Returns what is known and what is in doubt since the journal was restored from a backup, or `None` if the cell
    /// is not recovering.
    pub async fn recovery(&self) -> Result<Option<RecoveryStatus>, Error> {
        Ok(call!(self, CellClient::get_recovery, GetRecoveryRequest {})?.recovery)
    }

    /// Lets scheduling go on after a restore. The jobs that are still in doubt may then run a second time.
    pub async fn end_recovery(&self) -> Result<(), Error> {
        call!(self, CellClient::end_recovery, EndRecoveryRequest {}).map(drop)
    }

    /// Has every event after a position written to Kafka's events topic again, and returns the position of this
    /// request. The call is sent only once.
    pub async fn refill_events(&self, after_position: u64) -> Result<u64, Error> {
        Ok(call!(self, send_once, CellClient::refill_events, RefillEventsRequest { after_position })?.position)
    }
}
