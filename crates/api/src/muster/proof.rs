//! `muster.v1.Proof`, which gives out the evidence for a job.

use std::sync::Arc;

use muster_model::job_reference::JobReference;
use muster_proof::evidence::{find_subject, gather};
use muster_proof::{CurrentHead, Error, HeadSigner, SigningOccasion};
use muster_proto::v1::proof_server::Proof;
use muster_proto::v1::{Evidence, GetEvidenceRequest, SignedHead};
use tonic::{Request, Status};

use super::history::{HistoryHandler, index_status};
use crate::call::{Reply, invalid_argument, reply};

/// Serves `muster.v1.Proof` for one call.
pub struct ProofHandler {
    pub history: HistoryHandler,
    pub signer: Option<Arc<HeadSigner>>,
}

#[tonic::async_trait]
impl Proof for ProofHandler {
    async fn get_evidence(&self, request: Request<GetEvidenceRequest>) -> Reply<Evidence> {
        let reference: JobReference = request.get_ref().job_id.parse().map_err(invalid_argument)?;
        let (job, last_record) = self.history.ask(move |index, viewer| find_subject(index, viewer, &reference)).await?;
        let signer = self.signer.as_ref().ok_or_else(|| {
            Status::failed_precondition(
                "this replica has no key to sign with; give every replica the same --signing-key",
            )
        })?;
        let current = signer.sign(SigningOccasion::Evidence(last_record)).await.map_err(signing_status)?;
        let CurrentHead { note, key, .. } = current;
        let public_key = key.public_key().to_string();
        let signed = SignedHead { note, handovers: key.handovers().into() };
        let file = self.history.ask(move |index, _| Ok(gather(index, job, signed, Some(&key)))).await?;
        reply(Evidence { file: file.map_err(signing_status)?, public_key })
    }
}

/// The causes name the server's files, which are its operator's business.
fn signing_status(error: Error) -> Status {
    const MESSAGE: &str = "this replica cannot sign; `muster status` shows its operator why";
    match error {
        Error::Index(error) => index_status(error),
        Error::Store { .. } => Status::unavailable(MESSAGE),
        _ => Status::failed_precondition(MESSAGE),
    }
}
