//! Fetches a run's output (what it has printed) from the executor that holds it, and passes its input there.

use muster_executor_api::OutputRouter;
use muster_ingester::Journal;
use muster_model::job::Run;
use muster_model::run_options::MAX_INPUT_PIECE_BYTES;
use muster_proto::v1::{InputPiece, OutputQuery, OutputReply, WriteInputResponse};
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

/// Passes one piece on. Like [`fetch_output`], this checks no permission.
pub async fn send_input(
    outputs: &OutputRouter,
    journal: &Journal,
    metadata: &MetadataMap,
    run: &Run,
    piece: InputPiece,
) -> Result<WriteInputResponse, Status> {
    check_input_size(piece.data.len())?;
    if run.started.is_none() || run.ended.is_some() {
        return Ok(WriteInputResponse { next_offset: piece.offset, closed: run.ended.is_some() });
    }
    let outputs = outputs.on_behalf_of(metadata.get("authorization").cloned());
    let reply = outputs.send_input(journal, &run.place.executor, piece).await?;
    Ok(WriteInputResponse { next_offset: reply.next_offset, closed: !reply.may_grow })
}

pub fn check_input_size(bytes: usize) -> Result<(), Status> {
    if bytes > MAX_INPUT_PIECE_BYTES {
        let message = format!("the piece of input has {bytes} bytes; the limit is {MAX_INPUT_PIECE_BYTES}");
        return Err(Status::invalid_argument(message));
    }
    Ok(())
}
