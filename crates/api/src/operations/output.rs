//! Fetches a run's output (what it has printed) from the executor that holds it.

use muster_executor_api::OutputRouter;
use muster_ingester::Journal;
use muster_model::job::Run;
use muster_proto::v1::{OutputQuery, OutputReply};
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

const PIECE_BYTES: u32 = 1 << 20;

/// Fetches one piece. This checks no permission, but the credentials in the call's `metadata` go along if the query has
/// to pass through another replica.
pub async fn fetch_output(
    outputs: &OutputRouter,
    journal: &Journal,
    metadata: &MetadataMap,
    run: &Run,
    query: OutputQuery,
) -> Result<OutputReply, Status> {
    let outputs = outputs.on_behalf_of(metadata.get("authorization").cloned());
    let is_absence =
        |status: &Status| status.code() == Code::NotFound || (status.code() == Code::Unavailable && query.follow);
    match outputs.fetch(journal, &run.place.executor, OutputQuery { max_bytes: PIECE_BYTES, ..query }).await {
        // A run that has not started has no output yet, which is not an error.
        Err(status) if is_absence(&status) && run.started.is_none() => {
            Ok(OutputReply { next_offset: query.offset, ..Default::default() })
        }
        answer => answer,
    }
}
