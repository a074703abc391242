//! The call for proof that can be handed on.

use muster_proto::v1::proof_client::ProofClient;
use muster_proto::v1::{Evidence, GetEvidenceRequest};

use crate::client::{Client, call};
use crate::error::Error;

impl Client {
    /// Returns a file with a job's history, which anybody with the cell's public key can check.
    pub async fn evidence(&self, job: &str) -> Result<Evidence, Error> {
        call!(self, ProofClient::get_evidence, GetEvidenceRequest { job_id: job.into() })
    }
}
