use muster_proto::v1::cell_client::CellClient;
use muster_proto::v1::{CellStatus, GetStatusRequest, RefillEventsRequest};

use crate::connection::call;
use crate::{Client, Error};

impl Client {
    /// The journal's end and who leads. A digest takes a read of the whole state.
    pub async fn status(&self, digest: bool) -> Result<CellStatus, Error> {
        call!(self, CellClient::get_status, GetStatusRequest { digest })
    }

    /// Has every event after the position written to the events topic again. Gives the position of this request.
    pub async fn refill_events(&self, after_position: u64) -> Result<u64, Error> {
        Ok(call!(self, once, CellClient::refill_events, RefillEventsRequest { after_position })?.position)
    }
}
