//! `muster explain`. The server words the reasons, and this file groups them by pool.

use anyhow::Result;
use muster_client::printable;
use muster_model::job_reference::JobReference;
use muster_proto::json::to_json;
use muster_proto::v1::reason::Code;

use crate::args::{AtArgs, ConnectionArgs};
use crate::output::Printer;

/// Say why a job waits, was placed, was preempted or is stuck.
#[derive(clap::Args)]
pub struct ExplainArgs {
    /// The id of a job or an array, the start of one, or ARRAY:INDEX for one task.
    job: JobReference,
    #[command(flatten)]
    at: AtArgs,
}

impl ExplainArgs {
    pub async fn run(self, connection: &ConnectionArgs, printer: Printer) -> Result<()> {
        let explanation = self.at.connect(connection).await?.explain(&self.job.to_string()).await?;
        if printer.is_json() {
            return printer.line(to_json(&explanation)?);
        }
        let id = printable(&explanation.job_id);
        if explanation.reasons.first().is_some_and(|reason| reason.code() == Code::Array) {
            printer.line(format_args!("{id} is an array."))?;
        } else {
            printer.line(format_args!("Job {id} is {}.", explanation.state().as_str_name().to_lowercase()))?;
        }
        for reasons in explanation.reasons.chunk_by(|reason, next| reason.pool == next.pool) {
            // A reason without a pool is about the job as a whole.
            let pool = &reasons[0].pool;
            let mut indent = "";
            if !pool.is_empty() {
                printer.line(format_args!("In pool {}:", printable(pool)))?;
                indent = "  ";
            }
            for reason in reasons {
                printer.line(format_args!("{indent}{}", printable(&reason.text)))?;
            }
        }
        Ok(())
    }
}
